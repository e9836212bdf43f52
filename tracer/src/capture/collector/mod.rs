//! The loop that drains the ring, closes ticks and serves requests.

mod events;
mod gates;
mod job;
mod modes;
mod snapshots;
mod survey;
mod time;

use std::os::fd::AsFd;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use rustc_hash::FxHashMap;

pub use self::survey::Finding;
use super::bpf::{Kernel, Ring, Sampler, Setup};
use super::budget::Budget;
use super::catalog::Catalog;
use super::clock::{self, Clock};
use super::gate::Gates;
use super::heap::Ledger;
use super::incident::{HangWatch, Stilled};
use super::namer::Message;
use super::probes::Inspector;
use super::process::Tracee;
use super::time::{CounterSet, TimeLedger};
use super::{Options, Request, Shared};
use crate::model::{Amount, Cause, Mode, Nanos, ProcessId, Record, SECOND, Severity, Usage};
use crate::sys::host;

/// How long the collector sleeps when the ring is empty, in milliseconds.
const POLL_INTERVAL: u8 = 10;
/// The same outside exact mode, where the ring fills slowly and waking is most of what it costs.
const IDLE_INTERVAL: u8 = 50;
/// How many records it takes before it looks up from the ring.
const BATCH: usize = 20_000;
/// A reading of `/proc` belongs to a tick if it is taken this soon after its end.
const FRESH: Nanos = 100_000_000;

/// How a capture stands, for a status line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub mode: Mode,
    pub processes: usize,
    pub allocations: u64,
    pub live: Amount,
    pub lost_events: u64,
}

pub struct Collector {
    /// Taken out while its records are being handled.
    ring: Option<Ring>,
    shared: Shared,
    /// By PID.
    tracees: FxHashMap<u32, Tracee>,
    tick_end: Nanos,
    housekeeping_due: Nanos,
    allocations: u64,
    lost_events: u64,
    hang: Option<HangWatch>,
    /// In pages mode.
    faults: Option<Sampler>,
    time_samplers: Vec<Sampler>,
    /// Auto mode has said that it stays exact.
    announced: bool,
    /// How much memory the tracer may hold before its cap is looked at again.
    memory_excused: u64,
    memory_due: Nanos,
    /// Processes that were seen to have ended or called `exec`, with no event yet.
    moved: Vec<ProcessId>,
    /// Processes that the kernel was seen to follow, with no event yet.
    strays: Vec<u32>,
    /// Running threads that have sent their stacks for a snapshot.
    caught: FxHashMap<u32, Stilled>,
}

impl Collector {
    pub fn new(options: Options) -> Result<Self> {
        let Options { ring_bytes, free_stacks, empty_probes, map_entries, .. } = options;
        let counters = CounterSet::new(&options.time.counters)?;
        let perf_counters = counters.events.len() as u32;
        let (mut kernel, ring) = Kernel::load(Setup {
            ring_bytes,
            free_stacks,
            perf_counters,
            empty_probes,
            map_entries,
        })?;
        if options.probes {
            kernel.uprobes.prepare()?;
            kernel.watch_lifecycle()?;
        }
        if options.max_overhead.is_some() {
            kernel.prepare_sampler(modes::PAGE_PROGRAM)?;
        }
        time::prepare(&mut kernel, &options.time)?;
        let hang = options.hang_timeout.map(|timeout| HangWatch::new(timeout.as_nanos() as Nanos));
        let mut shared = Shared {
            mode: options.mode,
            budget: options.max_overhead.map(Budget::new),
            inspector: Inspector::new(options.wanted.clone()),
            options,
            kernel,
            clock: Clock::start(),
            catalog: Catalog::default(),
            ledger: Ledger::default(),
            times: TimeLedger::default(),
            counters,
            vdso: None,
            gates: None,
            generation: 0,
        };
        if shared.mode == Mode::Sampled {
            shared.gates = Some(Gates::new(&mut shared.inspector, &mut shared.catalog)?);
        }
        let (tracees, moved, strays, caught) = Default::default();
        Ok(Self {
            ring: Some(ring),
            shared,
            tracees,
            tick_end: 0,
            housekeeping_due: 0,
            allocations: 0,
            lost_events: 0,
            hang,
            faults: None,
            time_samplers: Vec::new(),
            announced: false,
            memory_excused: 0,
            memory_due: 0,
            moved,
            strays,
            caught,
        })
    }

    pub fn progress(&self) -> Progress {
        let Self { allocations, lost_events, .. } = *self;
        Progress {
            mode: self.shared.mode,
            processes: self.tracees.len(),
            allocations,
            live: self.shared.ledger.live(),
            lost_events,
        }
    }

    pub fn run(
        mut self,
        requests: &Receiver<Request>,
        namer: &Sender<Vec<Message>>,
        progress: &Mutex<Progress>,
    ) {
        let send = |collector: &mut Self| {
            let messages = std::mem::take(&mut collector.shared.catalog.outbox);
            messages.is_empty() || namer.send(messages).is_ok()
        };
        while send(&mut self) && !self.tracees.is_empty() {
            let now = self.shared.clock.now();
            let caught_up = self.drain(BATCH);
            self.mind_budget(false);
            if caught_up {
                self.check_pages(false);
                self.advance(now);
                self.keep_house(now);
            }
            self.mind_memory(now);
            *progress.lock().unwrap_or_else(PoisonError::into_inner) = self.progress();
            match requests.try_recv() {
                Ok(Request::Stop) => break,
                Ok(Request::Dump) => self.dump(Cause::Dump, None),
                Ok(Request::Snapshot(label)) => {
                    self.catch_up();
                    self.snapshot(label);
                }
                Err(_) if caught_up => self.wait(self.nap(now)),
                Err(_) => {}
            }
        }
        self.finish();
        send(&mut self);
    }

    /// In milliseconds: until about the end of the tick.
    fn nap(&self, now: Nanos) -> u8 {
        let longest = if self.shared.mode == Mode::Exact { POLL_INTERVAL } else { IDLE_INTERVAL };
        let left = self.tick_end.saturating_sub(now).div_ceil(SECOND / 1000);
        left.clamp(POLL_INTERVAL.into(), longest.into()) as u8
    }

    fn wait(&self, milliseconds: u8) {
        if let Some(ring) = &self.ring {
            // A signal only makes the wait shorter.
            let _ = poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], milliseconds);
        }
    }

    /// Handles up to `limit` records. Returns whether that emptied the ring.
    fn drain(&mut self, limit: usize) -> bool {
        let Some(mut ring) = self.ring.take() else { return true };
        let emptied = (0..limit).any(|_| ring.next().map(|record| self.handle(&record)).is_none());
        self.ring = Some(ring);
        emptied
    }

    /// Handles everything that has happened until now.
    fn catch_up(&mut self) {
        let now = self.shared.clock.now();
        while self.shared.catalog.now < now && !self.drain(BATCH) {}
        self.advance(now);
    }

    /// Moves the time on, closing the tick if it has ended.
    fn advance(&mut self, time: Nanos) {
        if time >= self.tick_end {
            // A collector that is behind would otherwise put the pages of many ticks in one.
            self.check_pages(false);
            self.close_tick(self.tick_end);
            self.tick_end = clock::tick_end(time);
        }
        self.shared.catalog.now = self.shared.catalog.now.max(time);
    }

    fn close_tick(&mut self, end: Nanos) {
        let mut tick = self.shared.ledger.close_tick(end);
        self.tracees.values_mut().for_each(|tracee| tracee.close_time_tick(&mut self.shared, end));
        self.shared.times.close_tick(&mut tick);
        let lost_events = self.shared.kernel.lost_events();
        tick.losses.events = lost_events - std::mem::replace(&mut self.lost_events, lost_events);
        self.allocations += tick.allocated.iter().map(|row| row.amount.count).sum::<u64>();
        if end == 0 || self.shared.clock.now() < end + FRESH {
            let usage = |tracee: &mut Tracee| {
                let sees_heap = matches!(self.shared.mode, Mode::Exact | Mode::Sampled);
                let usage = tracee.meter.read(&tracee.proc, sees_heap);
                let usage = usage.filter(|_| tracee.is_current(&self.shared))?;
                Some(Usage { process: tracee.record.id, ..usage })
            };
            tick.usage = self.tracees.values_mut().filter_map(usage).collect();
        }
        self.shared.catalog.record(Record::Tick(Box::new(tick)));
    }

    /// What is done once a second or so, when the ring is empty.
    fn keep_house(&mut self, now: Nanos) {
        self.watch_for_hang(now);
        for tracee in self.tracees.values_mut() {
            tracee.keep_detours(&mut self.shared);
            tracee.watch_for_jvm(&mut self.shared);
            tracee.poll_perf_map(&mut self.shared);
        }
        if now < self.housekeeping_due {
            return;
        }
        self.housekeeping_due = now + SECOND;
        for text in self.shared.kernel.complaints() {
            self.shared.catalog.note(Severity::Warning, text);
        }
        self.reconcile();
        self.adopt_strays();
        let oom_kills = host::oom_kills();
        for tracee in self.tracees.values_mut() {
            tracee.note_oom_counts(oom_kills);
            tracee.poll_mappings(&mut self.shared);
            tracee.check_gate(&mut self.shared);
            tracee.refresh_names(&mut self.shared);
            tracee.check_waits(&mut self.shared);
            if now > tracee.record.started + SECOND {
                tracee.check_heap(&mut self.shared);
            }
        }
    }

    fn finish(&mut self) {
        self.tracees.values_mut().for_each(|tracee| tracee.disarm(&mut self.shared));
        self.shared.options.probes = false;
        self.close_gates();
        self.catch_up();
        self.check_pages(true);
        self.tracees.values_mut().for_each(|tracee| tracee.check_mappings(&mut self.shared));
        self.faults = None;
        self.mind_budget(true);
        self.shared.ledger.older_frees +=
            self.tracees.values().map(|tracee| tracee.threads.doubtful_frees()).sum::<u64>();
        self.stop_timing();
        self.close_tick(self.shared.catalog.now);
        for name in std::mem::take(&mut self.shared.inspector.missing) {
            let text = format!(
                "No function `{name}` was found in the job, so it was not probed. Check its name with `nm -C`."
            );
            self.shared.catalog.note(Severity::Warning, text);
        }
        for (_, mut tracee) in self.tracees.drain() {
            tracee.refresh_names(&mut self.shared);
            tracee.end(&mut self.shared, None);
        }
        self.shared.catalog.record(Record::End);
    }
}
