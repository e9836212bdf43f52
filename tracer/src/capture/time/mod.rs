//! Where the time goes: CPU samples, waits, and timed calls with their counters.

mod counters;
mod ledger;
mod open;
mod profile;
mod spans;
mod totals;
mod waits;

use std::time::Duration;

use rustc_hash::FxHashMap;

pub use self::counters::{CounterName, CounterSet, DEFAULT_COUNTERS};
pub use self::ledger::TimeLedger;
use self::open::Calls;
use self::totals::Totals;
use self::waits::Waiting;
use super::Shared;
use super::process::Tracee;
use crate::model::Nanos;

#[derive(Clone, Debug, Default)]
pub struct TimeOptions {
    /// The CPU time between two samples of a thread, if there are to be any.
    pub sample_period: Option<Nanos>,
    pub wall: bool,
    pub span_threshold: Duration,
    pub counters: Vec<CounterName>,
    /// Whether every thread gets its perf events at the start, rather than at its first span.
    pub counts_at_once: bool,
    /// Perf events count only on this CPU, which makes them partial as multiplexing would.
    pub counter_cpu: Option<u16>,
}

/// What is being timed in one process.
#[derive(Default)]
pub struct Timing {
    /// By TID.
    waiting: FxHashMap<u32, Waiting>,
    calls: FxHashMap<u32, Calls>,
    totals: Totals,
    gil: waits::GilPlace,
}

impl Tracee {
    /// Records what is known by the end of a tick.
    pub fn close_time_tick(&mut self, shared: &mut Shared, end: Nanos) {
        // A thread that had woken and run for longer than this would have been sampled.
        let unseen = shared.options.time.sample_period.unwrap_or(0);
        for waiting in self.timing.waiting.values_mut() {
            waiting.charge_until(end.saturating_sub(unseen), &mut shared.times);
        }
        self.timing.totals.flush(&mut shared.catalog, self.record.id);
    }

    /// `runtime` is all the CPU time that the thread has had.
    pub fn end_thread_timing(&mut self, shared: &mut Shared, tid: u32, runtime: Nanos) {
        if let Some(waiting) = self.timing.waiting.remove(&tid) {
            waiting.end(shared.catalog.now, runtime, &mut shared.times);
        }
        if let Some(period) = shared.options.time.sample_period {
            shared.times.miss_thread(runtime % period);
        }
        self.timing.calls.remove(&tid);
        shared.kernel.counters.close(tid);
    }

    /// The process has ended, or the recording has.
    pub fn end_timing(&mut self, shared: &mut Shared) {
        for (_, waiting) in self.timing.waiting.drain() {
            waiting.cut_short(shared.catalog.now, &mut shared.times);
        }
        self.timing.calls.drain().for_each(|(tid, _)| shared.kernel.counters.close(tid));
        self.timing.totals.flush(&mut shared.catalog, self.record.id);
    }
}
