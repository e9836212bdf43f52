//! What some sites held over time, and how old their blocks grew.

use super::activity::{Activity, Steps};
use crate::analysis::scope::Scope;
use crate::model::{Amount, Nanos, TickId};

#[derive(Clone, Copy)]
struct Row {
    step: u16,
    /// For a free, the first and last step in which the blocks may have been born.
    born: Option<(u16, u16)>,
    amount: Amount,
}

/// The ticks' rows, sorted by site.
pub struct Rows {
    of_site: Vec<Vec<Row>>,
    pub allocated: Vec<u64>,
    /// For each site: the step in which its frees stopped being seen, if they did.
    pub dropped: Vec<Option<u16>>,
}

impl Rows {
    pub fn new(scope: &Scope, steps: &Steps) -> Self {
        let sites = scope.recording.sites.len();
        let mut rows = Self {
            of_site: vec![Vec::new(); sites],
            allocated: vec![0; sites],
            dropped: vec![None; sites],
        };
        for (index, tick) in scope.recording.ticks.iter().enumerate() {
            let step = steps.of_tick(index) as u16;
            for row in &tick.allocated {
                let site = row.site.index();
                rows.allocated[site] = rows.allocated[site].saturating_add(row.amount.bytes);
                rows.of_site[site].push(Row { step, born: None, amount: row.amount });
            }
            for row in &tick.freed {
                let (first, last) = row.born(TickId::from_index(index));
                let [first, last] = [first, last].map(|tick| steps.of_tick(tick.index()) as u16);
                let born = Some((first.min(last), last));
                rows.of_site[row.site.index()].push(Row { step, born, amount: row.amount });
            }
            tick.dropped.iter().for_each(|row| rows.dropped[row.site.index()] = Some(step));
        }
        rows
    }
}

/// Each list runs from the step `first` to the last one before the process shut down, or
/// before the sites' frees stopped being seen.
pub struct History {
    pub first: usize,
    pub live: Vec<Amount>,
    /// What is left at the end of each step's allocations.
    pub survivors: Vec<Amount>,
    /// The bytes of the blocks that outlived their step and were then freed.
    pub freed_later: u64,
    /// Of those blocks.
    pub mean_life: Nanos,
    pub longest_life: Nanos,
    pub any_freed: bool,
    /// What was left once the process had shut down.
    pub left_at_exit: Amount,
}

impl History {
    /// Absent if the sites never held `least` bytes before the process shut down.
    pub fn new(
        rows: &Rows,
        sites: &[usize],
        steps: &Steps,
        process: &Activity,
        least: u64,
    ) -> Option<Self> {
        let all = || sites.iter().flat_map(|&site| &rows.of_site[site]);
        let starts = sites.iter().filter_map(|&site| rows.of_site[site].first());
        let first = usize::from(starts.map(|row| row.step).min()?);
        let length = (process.final_step + 1).checked_sub(first)?;
        let mut survivors = vec![Amount::ZERO; length];
        let mut live = vec![Amount::ZERO; length];
        for row in all() {
            let side = if row.born.is_some() { &mut live } else { &mut survivors };
            *side.get_mut(usize::from(row.step) - first)? += row.amount;
        }
        let mut held = Amount::ZERO;
        for (live, &allocated) in live.iter_mut().zip(&survivors) {
            held = held + allocated - *live;
            *live = held;
        }
        let dropped = sites.iter().filter_map(|&site| rows.dropped[site]).map(usize::from);
        live.truncate(dropped.fold(process.last + 1, usize::min).saturating_sub(first));
        // Shutting down may have begun within a step that was mostly work.
        for _ in 0..2 {
            if process.ended && matches!(live[..], [.., a, b] if b.bytes < a.bytes) {
                live.pop();
            }
        }
        if live.iter().all(|live| live.bytes < least) {
            return None;
        }
        survivors.truncate(live.len());

        let (mut freed_later, mut byte_nanos, mut longest_life, mut any_freed) =
            (0u64, 0.0, 0, false);
        for row in all().filter(|row| usize::from(row.step) < first + live.len()) {
            let Some((from, to)) = row.born else { continue };
            let [from, to] = [from, to].map(|step| usize::from(step).max(first));
            any_freed = true;
            let mut owed = row.amount;
            for left in &mut survivors[from - first..=usize::from(row.step) - first] {
                (owed, *left) = (owed - *left, *left - owed);
                if owed.is_zero() {
                    break;
                }
            }
            let now = steps.ends[usize::from(row.step)];
            if to < usize::from(row.step) {
                longest_life = longest_life.max(now - steps.ends[from]);
                freed_later = freed_later.saturating_add(row.amount.bytes);
                byte_nanos +=
                    row.amount.bytes as f64 * (now - steps.ends[from.midpoint(to)]) as f64;
            }
        }
        let mean_life = (byte_nanos / freed_later.max(1) as f64) as Nanos;
        Some(Self {
            first,
            live,
            survivors,
            freed_later,
            mean_life,
            longest_life,
            any_freed,
            left_at_exit: held,
        })
    }

    /// The live bytes at up to `count` even times of its life.
    pub fn outline(&self, steps: &Steps, count: usize) -> Vec<u64> {
        let (start, ends) = (steps.start_of(self.first), &steps.ends[self.first..=self.last()]);
        let (length, count) = (ends[ends.len() - 1] - start, count.min(ends.len()) as u64);
        let time = |part: u64| start + length - length / count * (count - part);
        let at = |part| ends.partition_point(|&end| end < time(part));
        (1..=count).map(|part| self.live[at(part)].bytes).collect()
    }

    pub fn last(&self) -> usize {
        self.first + self.live.len() - 1
    }

    pub fn held(&self) -> Amount {
        self.live[self.live.len() - 1]
    }

    /// The step by whose end more than `share` of the surviving bytes had been born.
    pub fn born_by(&self, share: f64) -> usize {
        let all: f64 = self.survivors.iter().map(|left| left.bytes as f64).sum();
        let mut seen = 0.0;
        let reached = self.survivors.iter().position(|left| {
            seen += left.bytes as f64;
            seen > share * all
        });
        reached.map_or(self.last(), |at| self.first + at)
    }
}
