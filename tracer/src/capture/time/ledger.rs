//! The time that each site has had in the current tick.

use std::collections::BTreeMap;

use crate::model::{Nanos, SiteId, Tick, TimeSpent};

#[derive(Default)]
pub struct TimeLedger {
    on_cpu: BTreeMap<SiteId, TimeSpent>,
    off_cpu: BTreeMap<SiteId, TimeSpent>,
}

fn add(rows: &mut BTreeMap<SiteId, TimeSpent>, site: SiteId, samples: u64, nanos: Nanos) {
    let row = rows.entry(site).or_insert(TimeSpent { site, samples: 0, nanos: 0 });
    row.samples += samples;
    row.nanos += nanos;
}

impl TimeLedger {
    pub fn sample(&mut self, site: SiteId, nanos: Nanos) {
        add(&mut self.on_cpu, site, 1, nanos);
    }

    /// A long wait is charged a tick at a time, and counts as a sample in the `first`.
    pub fn wait(&mut self, site: SiteId, nanos: Nanos, first: bool) {
        add(&mut self.off_cpu, site, first.into(), nanos);
    }

    pub fn close_tick(&mut self, tick: &mut Tick) {
        tick.on_cpu = std::mem::take(&mut self.on_cpu).into_values().collect();
        tick.off_cpu = std::mem::take(&mut self.off_cpu).into_values().collect();
    }
}
