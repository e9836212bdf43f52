//! Plays the ticks back, keeping what each group of sites holds.

use super::scope::Scope;
use crate::model::{Amount, Nanos, Tick};

/// A time at which every site's holding is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub tick: usize,
    pub time: Nanos,
    /// The tick's peak, rather than its end.
    pub is_peak: bool,
}

/// Calls `visit` at each moment with the groups' totals over the processes that were running.
pub fn replay(
    scope: &Scope,
    group_of: &[Option<usize>],
    groups: usize,
    mut visit: impl FnMut(Moment, &[Amount]),
) {
    let recording = scope.recording;
    let mut group_of = group_of.to_vec();
    let mut live = vec![Amount::ZERO; group_of.len()];
    let mut totals = vec![Amount::ZERO; groups];
    let end_of = |site| Some((recording.process(scope.process_of(site)).ended?.0, site));
    let mut ending: Vec<(Nanos, usize)> = (0..live.len()).filter_map(end_of).collect();
    ending.sort_unstable_by(|a, b| b.cmp(a));

    for (index, tick) in recording.ticks.iter().enumerate() {
        for_each_change(tick, |site, gained, lost| {
            if let Some(group) = group_of[site] {
                let before = live[site];
                live[site] = before + gained - lost;
                totals[group] = totals[group] + live[site] - before;
            }
        });
        let peak = tick.peak.iter().map(|peak| (peak.time.min(tick.end), Some(&peak.sites)));
        for (time, differences) in peak.chain([(tick.end, None)]) {
            while let Some((_, site)) = ending.pop_if(|(end, _)| *end < time) {
                if let Some(group) = group_of[site].take() {
                    totals[group] -= live[site];
                }
            }
            let moment = Moment { tick: index, time, is_peak: differences.is_some() };
            let Some(differences) = differences else {
                visit(moment, &totals);
                continue;
            };
            let mut then = totals.clone();
            for row in differences {
                if let Some(group) = group_of[row.site.index()] {
                    then[group] = then[group] + row.amount - live[row.site.index()];
                }
            }
            visit(moment, &then);
        }
    }
}

/// Each group's greatest count and greatest size, at the moments that the recording has.
pub fn highs(scope: &Scope, group_of: &[Option<usize>], groups: usize) -> Vec<Amount> {
    let mut highs = vec![Amount::ZERO; groups];
    replay(scope, group_of, groups, |_, totals| {
        highs.iter_mut().zip(totals).for_each(|(high, &total)| *high = high.max(total));
    });
    highs
}

/// What each site held at a moment. Processes that had ended hold nothing.
pub fn held_at(scope: &Scope, moment: Moment) -> Vec<Amount> {
    let recording = scope.recording;
    let ticks = &recording.ticks[..recording.ticks.len().min(moment.tick + 1)];
    let mut held = live_after(ticks, recording.sites.len());
    let peak = ticks.last().and_then(|tick| tick.peak.as_ref()).filter(|_| moment.is_peak);
    for row in peak.iter().flat_map(|peak| &peak.sites) {
        held[row.site.index()] = row.amount;
    }
    for (site, held) in held.iter_mut().enumerate() {
        if recording.process(scope.process_of(site)).ended.is_some_and(|end| end.0 < moment.time) {
            *held = Amount::ZERO;
        }
    }
    held
}

/// What each site holds after these ticks, which begin with the recording's first.
pub fn live_after(ticks: &[Tick], sites: usize) -> Vec<Amount> {
    let mut live = vec![Amount::ZERO; sites];
    for tick in ticks {
        for_each_change(tick, |site, gained, lost| live[site] = live[site] + gained - lost);
    }
    live
}

/// Calls `change` with a site, what it gained and what it lost; all gains come first.
pub fn for_each_change(tick: &Tick, mut change: impl FnMut(usize, Amount, Amount)) {
    for row in &tick.allocated {
        change(row.site.index(), row.amount, Amount::ZERO);
    }
    for row in tick.freed.iter().chain(&tick.dropped) {
        change(row.site.index(), Amount::ZERO, row.amount);
    }
}
