//! The time that each site has had in the current tick.

use std::collections::BTreeMap;

use crate::model::{Nanos, SiteId, Tick, TimeSpent};

const NOTABLE: Nanos = 50_000_000;

#[derive(Default)]
pub struct TimeLedger {
    on_cpu: BTreeMap<SiteId, TimeSpent>,
    off_cpu: BTreeMap<SiteId, TimeSpent>,
    sampled: Nanos,
    /// The threads that ended, and the CPU time that each had after its last sample.
    brief: (u64, Nanos),
}

fn add(rows: &mut BTreeMap<SiteId, TimeSpent>, site: SiteId, samples: u64, nanos: Nanos) {
    let row = rows.entry(site).or_insert(TimeSpent { site, samples: 0, nanos: 0 });
    row.samples += samples;
    row.nanos += nanos;
}

impl TimeLedger {
    pub fn sample(&mut self, site: SiteId, nanos: Nanos) {
        self.sampled += nanos;
        add(&mut self.on_cpu, site, 1, nanos);
    }

    /// A long wait is charged a tick at a time, and counts as a sample in the `first`.
    pub fn wait(&mut self, site: SiteId, nanos: Nanos, first: bool) {
        add(&mut self.off_cpu, site, first.into(), nanos);
    }

    pub fn miss_thread(&mut self, runtime: Nanos) {
        self.brief = (self.brief.0 + 1, self.brief.1 + runtime);
    }

    /// Says so if brief threads took a share of the time worth seeing with them.
    pub fn shortfall(&self) -> Option<String> {
        let (threads, nanos) = self.brief;
        (nanos > NOTABLE.max(self.sampled / 20)).then(|| format!(
            "{threads} threads and processes ended between two samples, so about {:.2} s of CPU time is missing. Raise --frequency.",
            nanos as f64 / 1e9
        ))
    }

    pub fn close_tick(&mut self, tick: &mut Tick) {
        tick.on_cpu = std::mem::take(&mut self.on_cpu).into_values().collect();
        tick.off_cpu = std::mem::take(&mut self.off_cpu).into_values().collect();
    }
}
