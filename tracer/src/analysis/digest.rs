//! A recording as it stands, less its history: for what lives as long as a job of weeks does.

use super::replay::for_each_change;
use crate::model::{Amount, Freed, Record, Recording, SiteAmount, SiteId, Tick, TimeSpent};

/// All that has happened at one site.
#[derive(Clone, Copy, Default)]
pub struct SiteTotals {
    pub allocated: Amount,
    pub live: Amount,
    dropped: Amount,
    samples: u64,
}

#[derive(Default)]
pub struct Digest {
    /// It has no ticks, incidents, snapshots or spans.
    pub tables: Recording,
    /// Of the sites that there were at the last tick.
    pub sites: Vec<SiteTotals>,
    /// The sum of the ticks, without their rows.
    pub elapsed: Tick,
}

impl Digest {
    /// Takes the records of one recording, in order. Returns the tick, if that is what it was.
    pub fn apply(&mut self, record: &Record) -> Option<Tick> {
        if let Record::Incident(_) | Record::Snapshot(_) | Record::Span(_) | Record::SpanTotals(_) =
            record
        {
            return None;
        }
        self.tables.apply(record.clone()).ok()?;
        let tick = self.tables.ticks.pop()?;
        self.sites.resize(self.tables.sites.len(), SiteTotals::default());
        for_each_change(&tick, |site, gained, lost| {
            let totals = &mut self.sites[site];
            (totals.live, totals.allocated) =
                (totals.live + gained - lost, totals.allocated + gained);
        });
        tick.dropped.iter().for_each(|row| self.sites[row.site.index()].dropped += row.amount);
        for row in tick.on_cpu.iter().chain(&tick.off_cpu) {
            let samples = &mut self.sites[row.site.index()].samples;
            *samples = samples.saturating_add(row.samples);
        }
        let Tick { end, losses, .. } = &mut self.elapsed;
        *end = tick.end;
        losses.events = losses.events.saturating_add(tick.losses.events);
        losses.unseen_frees = losses.unseen_frees.saturating_add(tick.losses.unseen_frees);
        Some(tick)
    }

    /// Shows `look` the recording as if all its time were one tick.
    pub fn as_one_tick<T>(&mut self, look: impl FnOnce(&Recording) -> T) -> T {
        let mut tick = self.elapsed.clone();
        let some = |amount: Amount| (!amount.is_zero()).then_some(amount);
        for (site, totals) in (0..).map(SiteId).zip(&self.sites) {
            let gone = |amount| Freed { site, min_age: 0, max_age: 0, amount };
            let SiteTotals { allocated, live, dropped, samples } = *totals;
            tick.allocated.extend(some(allocated).map(|amount| SiteAmount { site, amount }));
            tick.freed.extend(some(allocated - live - dropped).map(gone));
            tick.dropped.extend(some(dropped).map(gone));
            tick.on_cpu.extend((samples > 0).then_some(TimeSpent { site, samples, nanos: 0 }));
        }
        self.tables.ticks = vec![Tick::default(), tick];
        let seen = look(&self.tables);
        self.tables.ticks.clear();
        seen
    }
}
