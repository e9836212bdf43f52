//! Parts of a recording's time: `--from` and `--to`, and the temporal report.

use rustc_hash::FxHashMap;

use super::cohorts::Cohorts;
use super::heap::{StackRow, stacks};
use super::scope::Scope;
use crate::model::{Amount, Freed, Nanos, Note, Recording, Severity, Tick};

/// The tick whose end is nearest to `time`.
pub fn tick_at(ticks: &[Tick], time: Nanos) -> usize {
    let after = ticks.partition_point(|tick| tick.end <= time);
    match (after.checked_sub(1), ticks.get(after)) {
        (Some(before), Some(next)) if next.end - time < time - ticks[before].end => after,
        (before, _) => before.unwrap_or(0),
    }
}

/// Makes the recording what it would be had the tracer attached at `from` and left at `to`.
/// Both move to the nearest end of a tick.
pub fn narrow(recording: &mut Recording, from: Nanos, to: Nanos) {
    if recording.ticks.is_empty() {
        return;
    }
    let first = tick_at(&recording.ticks, from);
    let last = tick_at(&recording.ticks, to).max(first + 1).min(recording.ticks.len() - 1);
    let (from, mut to) = (recording.ticks[first].end, recording.ticks[last].end);
    if last + 1 == recording.ticks.len() {
        to = Nanos::MAX;
    }
    recording.ticks.truncate(last + 1);
    let mut text = format!(
        "Narrowed to {:.2} s to {:.2} s, the nearest times that the recording has",
        from as f64 / 1e9,
        recording.duration() as f64 / 1e9
    );
    if first > 0 {
        forget_before(recording, first);
        text.push_str(": earlier blocks are left out, and peaks between those times are unseen");
    }
    let inside = |time: Nanos| (first == 0 || time > from) && time <= to;
    recording.incidents.retain(|incident| inside(incident.time));
    recording.snapshots.retain(|snapshot| snapshot.time == from || inside(snapshot.time));
    recording.spans.retain(|span| inside(span.start.saturating_add(span.duration)));
    recording.span_totals.retain(|totals| inside(totals.time));
    recording.mode_changes.retain(|change| change.time <= to);
    for process in &mut recording.processes {
        process.ended.take_if(|(end, _)| *end > to);
    }
    recording.notes.push(Note { time: from, severity: Severity::Info, text: text + "." });
}

fn forget_before(recording: &mut Recording, first: usize) {
    let mut cohorts = Cohorts::new(recording.sites.len());
    let mut usage = FxHashMap::default();
    for (index, tick) in recording.ticks.iter_mut().enumerate() {
        cohorts.allocate(index, tick);
        let mut older = 0u64;
        for (rows, are_frees) in [(&mut tick.freed, true), (&mut tick.dropped, false)] {
            for row in std::mem::take(rows) {
                cohorts.free(index, &row, |born, amount| {
                    if born > first {
                        let age = (index - born) as u32;
                        rows.push(Freed { site: row.site, min_age: age, max_age: age, amount });
                    } else if are_frees {
                        older = older.saturating_add(amount.count);
                    }
                });
            }
        }
        tick.older_frees = tick.older_frees.saturating_add(older);
        (tick.peak, tick.highs) = (None, Vec::new());
        if index <= first {
            usage.extend(tick.usage.drain(..).map(|usage| (usage.process, usage)));
        }
    }
    let end = recording.ticks[first].end;
    let runs = |id| recording.process(id).ended.is_none_or(|(time, _)| time >= end);
    let usage = usage.into_values().filter(|usage| runs(usage.process)).collect();
    recording.ticks.splice(..=first, [Tick { end, usage, ..Tick::default() }]);
}

/// A stretch of time, and what became of the memory allocated in it.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub start: Nanos,
    pub end: Nanos,
    pub allocated: Amount,
    pub still_live: Amount,
    /// The stack that holds most of `still_live`.
    pub top: Option<StackRow>,
}

/// Up to `count` windows of about equal length.
pub fn windows(scope: &Scope, count: usize) -> Vec<Window> {
    let recording = scope.recording;
    let (start, length) = (scope.start(), recording.duration() - scope.start());
    let mut cohorts = Cohorts::new(recording.sites.len());
    let mut windows: Vec<Window> = Vec::new();
    let mut window_of = Vec::new();
    let mut open = None;
    for (index, tick) in recording.ticks.iter().enumerate() {
        cohorts.play(index, tick, |_, _, _| {});
        let elapsed = u128::from((tick.end - start).saturating_sub(1));
        let slot = elapsed * count as u128 / u128::from(length.max(1));
        let is_empty = windows.last().is_some_and(|last| last.start == last.end);
        if open.replace(slot) != Some(slot) && !is_empty {
            let start = windows.last().map_or(start, |last| last.end);
            windows.push(Window { start, ..Window::default() });
        }
        let at = windows.len() - 1;
        window_of.push(at);
        windows[at].end = tick.end;
        for row in tick.allocated.iter().filter(|row| scope.counted[row.site.index()]) {
            windows[at].allocated += row.amount;
        }
    }
    let mut left: Vec<FxHashMap<usize, Amount>> = vec![FxHashMap::default(); windows.len()];
    for site in (0..recording.sites.len()).filter(|&site| scope.counted[site]) {
        for (born, amount) in cohorts.survivors(site) {
            *left[window_of[born]].entry(site).or_default() += amount;
            windows[window_of[born]].still_live += amount;
        }
    }
    for (window, left) in windows.iter_mut().zip(left) {
        window.top =
            stacks(scope, |site| left.get(&site).copied().unwrap_or_default()).into_iter().next();
    }
    windows
}
