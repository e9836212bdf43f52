//! Making a recording smaller by joining its older ticks in pairs.
//!
//! Totals, the peak and every incident stay exact; only the times of old allocations blur. Done
//! again and again, it leaves old history evenly coarse, and the latest as it was.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use super::Writer;
use super::reader::{self, Damage};
use crate::model::{
    Amount, Freed, Nanos, ProcessId, Record, SiteAmount, SiteId, SpanTotals, Tick, TimeSpent,
};

/// This part of the ticks, the newest, is left alone.
const KEPT_PART: usize = 8;
/// No tick is made longer than so many of the file's average, or the oldest would swallow the rest.
const LONGEST: usize = 4;
/// Records are written on in batches of this many.
const BATCH: usize = 4096;

/// How the ticks in a file relate to those that the collector counts.
#[derive(Clone, Default)]
pub struct History {
    /// For each tick in the file: the collector's number of the first that it holds, and whether
    /// it must end where it does.
    ticks: Vec<(u32, bool)>,
    /// How many ticks the collector has closed.
    closed: u32,
}

impl History {
    /// Takes in a record on its way to the file, and puts a tick's ages in the file's terms.
    pub fn admit(&mut self, record: &mut Record) {
        match record {
            Record::Tick(tick) => {
                // The first tick is the baseline.
                self.ticks.push((self.closed, self.closed == 0));
                if self.ticks.len() <= self.closed as usize {
                    let age = |age: u32| {
                        (self.ticks.len() - self.count_until(self.closed.saturating_sub(age)))
                            as u32
                    };
                    for rows in [&mut tick.freed, &mut tick.dropped] {
                        let mut joined = ByAge::new();
                        add_ages(&mut joined, rows, age);
                        *rows = age_rows(joined);
                    }
                }
                self.closed += 1;
            }
            Record::Incident(_) => {
                self.ticks.last_mut().into_iter().for_each(|(_, pinned)| *pinned = true)
            }
            _ => {}
        }
    }

    /// How many of the file's ticks begin at or before the collector's tick `number`.
    fn count_until(&self, number: u32) -> usize {
        self.ticks.partition_point(|&(first, _)| first <= number)
    }

    /// Copies the recording that this describes, coarser. Returns the history of the copy.
    pub fn coarsen(&self, from: impl Read, to: &mut Writer<impl Write>) -> Result<Self, Damage> {
        let old = self.ticks.len() - self.ticks.len().div_ceil(KEPT_PART);
        let mut copy = Self { ticks: Vec::new(), closed: self.closed };
        let mut places = Vec::with_capacity(self.ticks.len());
        let longest = self.closed as usize * LONGEST / self.ticks.len().max(1);
        let mut open = false;
        for (index, &(first, pinned)) in self.ticks.iter().enumerate() {
            let end = self.ticks.get(index + 1).map_or(self.closed, |next| next.0);
            let joins =
                |last: &&mut (u32, bool)| open && index < old && (end - last.0) as usize <= longest;
            match copy.ticks.last_mut().filter(joins) {
                Some(last) => (last.1, open) = (pinned, false),
                None => {
                    copy.ticks.push((first, pinned));
                    open = !pinned;
                }
            }
            places.push(copy.ticks.len() as u32 - 1);
        }

        let mut joiner = Joiner { places: &places, old, ..Joiner::default() };
        let mut written: io::Result<()> = Ok(());
        reader::for_each(from, |record| {
            joiner.take(record);
            if joiner.ready.len() >= BATCH && written.is_ok() {
                written = to.write(&std::mem::take(&mut joiner.ready));
            }
        })?;
        joiner.flush_totals();
        written.and_then(|()| to.write(&joiner.ready)).map_err(Damage::Io)?;
        Ok(copy)
    }
}

type ByAge = BTreeMap<(SiteId, u32, u32), Amount>;

fn add_ages(into: &mut ByAge, rows: &[Freed], age: impl Fn(u32) -> u32) {
    rows.iter().for_each(|row| {
        *into.entry((row.site, age(row.min_age), age(row.max_age))).or_default() += row.amount
    });
}

fn age_rows(rows: ByAge) -> Vec<Freed> {
    rows.into_iter()
        .map(|((site, min_age, max_age), amount)| Freed { site, min_age, max_age, amount })
        .collect()
}

/// One row for each `key`, from those of two ticks.
fn join<R, K: Ord>(
    earlier: Vec<R>,
    later: Vec<R>,
    key: impl Fn(&R) -> K,
    add: impl Fn(R, R) -> R,
) -> Vec<R> {
    let mut rows = BTreeMap::new();
    for row in earlier.into_iter().chain(later) {
        let key = key(&row);
        let row = match rows.remove(&key) {
            Some(known) => add(known, row),
            None => row,
        };
        rows.insert(key, row);
    }
    rows.into_values().collect()
}

#[derive(Default)]
struct Joiner<'a> {
    /// The new index of each tick.
    places: &'a [u32],
    /// Ticks before this one may be joined.
    old: usize,
    seen: usize,
    /// The first of a pair.
    waiting: Option<Tick>,
    live: BTreeMap<SiteId, Amount>,
    totals: BTreeMap<(ProcessId, String), SpanTotals>,
    ready: Vec<Record>,
}

impl Joiner<'_> {
    fn take(&mut self, record: Record) {
        let is_old = self.seen < self.old;
        match record {
            Record::Tick(tick) if self.seen < self.places.len() => self.take_tick(*tick),
            // No tick ends at it any longer.
            Record::Snapshot(_) if self.waiting.is_some() => {}
            // Its call stays in the totals.
            Record::Span(_) if is_old => {}
            Record::SpanTotals(totals) if is_old => {
                let key = (totals.process, totals.name.clone());
                let joined = self.totals.remove(&key).map(|earlier| join_totals(earlier, &totals));
                self.totals.insert(key, joined.unwrap_or(totals));
            }
            other => self.ready.push(other),
        }
    }

    fn flush_totals(&mut self) {
        self.ready.extend(std::mem::take(&mut self.totals).into_values().map(Record::SpanTotals));
    }

    fn take_tick(&mut self, mut tick: Tick) {
        let (index, places) = (self.seen, self.places);
        self.seen += 1;
        let earlier = self.waiting.take().unwrap_or_default();
        // A site that changes after the peak no longer ends the tick with what it held then.
        let mut peak = tick.peak.take();
        if peak.is_none()
            && let Some(mut kept) = earlier.peak
        {
            let changed = tick
                .allocated
                .iter()
                .map(|row| row.site)
                .chain(tick.freed.iter().chain(&tick.dropped).map(|row| row.site));
            let before = changed.map(|site| SiteAmount {
                site,
                amount: self.live.get(&site).copied().unwrap_or_default(),
            });
            kept.sites = join(kept.sites, before.collect(), |row| row.site, |first, _| first);
            peak = Some(kept);
        }
        tick.allocated.iter().for_each(|row| *self.live.entry(row.site).or_default() += row.amount);
        tick.freed
            .iter()
            .chain(&tick.dropped)
            .for_each(|row| *self.live.entry(row.site).or_default() -= row.amount);

        let ages = |earlier: &[Freed], later: &[Freed]| {
            let mut rows = ByAge::new();
            add_ages(&mut rows, earlier, |age| age);
            add_ages(&mut rows, later, |age| {
                places[index] - places[index.saturating_sub(age as usize)]
            });
            age_rows(rows)
        };
        let amounts = |a, b| {
            join(
                a,
                b,
                |row: &SiteAmount| row.site,
                |a, b| SiteAmount { amount: a.amount + b.amount, ..a },
            )
        };
        let times = |a, b| {
            join(
                a,
                b,
                |row: &TimeSpent| row.site,
                |a, b| TimeSpent { samples: a.samples + b.samples, nanos: a.nanos + b.nanos, ..a },
            )
        };
        tick.losses.events += earlier.losses.events;
        tick.losses.unseen_frees += earlier.losses.unseen_frees;
        let joined = Tick {
            end: tick.end,
            freed: ages(&earlier.freed, &tick.freed),
            dropped: ages(&earlier.dropped, &tick.dropped),
            allocated: amounts(earlier.allocated, tick.allocated),
            freed_by: amounts(earlier.freed_by, tick.freed_by),
            older_frees: earlier.older_frees + tick.older_frees,
            peak,
            highs: join(
                earlier.highs,
                tick.highs,
                |high| (high.process, high.kind),
                |_, later| later,
            ),
            on_cpu: times(earlier.on_cpu, tick.on_cpu),
            off_cpu: times(earlier.off_cpu, tick.off_cpu),
            usage: join(earlier.usage, tick.usage, |usage| usage.process, |_, later| later),
            losses: tick.losses,
        };
        if places.get(index + 1) == Some(&places[index]) {
            self.waiting = Some(joined);
        } else {
            self.ready.push(Record::Tick(Box::new(joined)));
            self.flush_totals();
        }
    }
}

fn join_totals(earlier: SpanTotals, later: &SpanTotals) -> SpanTotals {
    let add = |(duration, a): (Nanos, u64), (_, b)| (duration, a + b);
    SpanTotals {
        time: later.time,
        count: earlier.count + later.count,
        total: earlier.total + later.total,
        longest: earlier.longest.max(later.longest),
        histogram: join(earlier.histogram, later.histogram.clone(), |row| row.0, add),
        ..earlier
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SECOND;

    #[test]
    fn a_long_run_keeps_all_of_its_history_in_view() {
        let (mut history, mut file) = (History::default(), Vec::new());
        let mut batch = vec![Record::Header(Default::default())];
        for second in 0..20_000 {
            let mut record =
                Record::Tick(Box::new(Tick { end: second * SECOND, ..Tick::default() }));
            history.admit(&mut record);
            batch.push(record);
            if history.ticks.len() == 400 {
                let mut more = Writer::new(Vec::new()).unwrap();
                more.write(&std::mem::take(&mut batch)).unwrap();
                let start = if file.is_empty() { 0 } else { super::super::MAGIC.len() + 4 };
                file.extend(&more.into_inner()[start..]);
                let mut copy = Writer::new(Vec::new()).unwrap();
                history = history.coarsen(file.as_slice(), &mut copy).unwrap();
                file = copy.into_inner();
                assert!(history.ticks.len() < 360, "{} ticks are left", history.ticks.len());
            }
        }
        let ticks = reader::read(file.as_slice()).unwrap().ticks;
        let longest = ticks.windows(2).map(|pair| pair[1].end - pair[0].end).max().unwrap();
        assert!(longest <= 200 * SECOND, "{longest}");
    }
}
