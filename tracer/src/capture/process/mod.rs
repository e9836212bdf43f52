//! One program of the job: its code, probes, threads and heap.

mod allocations;
mod code_map;
mod detours;
mod gating;
mod java;
mod jit;
mod ops;
mod pages;
mod probing;
mod stacks;
mod threads;

use std::collections::VecDeque;

use tracer_common::process::{Identity, Settings};

use self::code_map::CodeMap;
use self::ops::Seed;
use self::pages::Pages;
pub use self::stacks::Captured;
use self::stacks::Stacks;
use self::threads::Threads;
use super::Shared;
use super::gate::{Gate, Samples};
use super::heap::ProcessHeap;
use super::incident::{Dying, secrets};
use super::probes::Attached;
use super::time::Timing;
use crate::model::{Ending, Nanos, Process, ProcessId, RecentOp, Record};
use crate::sys::process::Proc;
use crate::sys::usage::Meter;

/// The variables that launchers put a process's rank in, the most specific first.
const RANK_VARIABLES: [&str; 8] = [
    "RANK",
    "RANK_ID",
    "HOROVOD_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "SLURM_PROCID",
];

pub struct Tracee {
    pub record: Process,
    pub proc: Proc,
    pub identity: Identity,
    pub code: CodeMap,
    pub stacks: Stacks,
    pub threads: Threads,
    pub heap: ProcessHeap,
    pub timing: Timing,
    pub meter: Meter,
    pub dying: Dying,
    /// Marked ops, or without any the allocations at new stacks; oldest first.
    pub recent_ops: VecDeque<RecentOp>,
    /// When a marked op last ended, or the first was seen.
    pub last_progress: Option<Nanos>,
    pages: Pages,
    /// It shares pages with its parent until either writes to them.
    is_fork: bool,
    mappings_due: Nanos,
    seed: Option<Seed>,
    gate: Gate,
    samples: Samples,
    probes: Option<Attached>,
    settings: Settings,
}

impl Tracee {
    /// Announces a process. It has no probes until [`Self::sync`].
    pub fn new(
        shared: &mut Shared,
        pid: u32,
        identity: Identity,
        name: String,
        parent: Option<ProcessId>,
    ) -> Self {
        let proc = Proc::find(pid).unwrap_or(Proc { pid, thread: pid });
        let mut record =
            Process { pid, parent, name, started: shared.catalog.now, ..Process::default() };
        // A process that has already moved on must not be described as its successor.
        let command = secrets::mask_arguments(proc.arguments(), shared.options.secrets);
        let rank = rank(&proc.environment());
        if shared.kernel.identity(pid).is_some_and(|now| now.image == identity.image) {
            (record.command, record.rank) = (command, rank);
        }
        Self {
            record: shared.catalog.add_process(record),
            proc,
            identity,
            code: CodeMap::new(&proc),
            stacks: Stacks::new(&proc),
            threads: Threads::default(),
            heap: ProcessHeap::new(shared.options.free_stacks),
            timing: Timing::default(),
            meter: Meter::default(),
            dying: Dying::new(),
            recent_ops: VecDeque::new(),
            last_progress: None,
            pages: Pages::default(),
            is_fork: proc.is_fork(),
            mappings_due: 0,
            seed: None,
            gate: Gate::default(),
            samples: Samples::default(),
            probes: None,
            settings: Settings::default(),
        }
    }

    /// A child that this process has just forked. It has the same code, and none of the blocks.
    pub fn child(&self, shared: &mut Shared, pid: u32, identity: Identity, name: String) -> Self {
        let mut child = Self::new(shared, pid, identity, name, Some(self.record.id));
        child.code = self.code.clone();
        child.code.changed = true;
        child.is_fork = true;
        child.record.rank = self.record.rank;
        child.record.command.clone_from(&self.record.command);
        child
    }

    /// The program that this one has become by `exec`. Probes on files that both use stay live.
    pub fn replace(mut self, shared: &mut Shared, identity: Identity, name: String) -> Self {
        self.heap.abandon(&mut shared.ledger);
        self.samples.abandon(&mut shared.ledger);
        self.pages.abandon(shared);
        let (probes, Process { pid, parent, .. }) = (self.probes.take(), self.record.clone());
        let mut successor = Self { probes, ..Self::new(shared, pid, identity, name, parent) };
        successor.code.inherit_place(&self.code);
        self.end(shared, Some(Ending::Replaced));
        successor
    }

    pub fn label(&self) -> String {
        format!("{} ({})", self.record.name, self.record.pid)
    }

    /// Whether `/proc` still shows this program, rather than its successor or nothing.
    pub fn is_current(&self, shared: &Shared) -> bool {
        shared.kernel.identity(self.record.pid).is_some_and(|now| now.image == self.identity.image)
    }

    /// Whether it lives and is still this program. If not, a failure to reach it is no news.
    pub fn still_runs(&self, shared: &Shared) -> bool {
        self.proc.is_alive() && self.is_current(shared)
    }

    pub fn publish(&self, shared: &mut Shared) {
        shared.catalog.record(Record::Process(self.record.clone()));
    }

    /// Threads often name themselves after their first allocation.
    pub fn refresh_names(&mut self, shared: &mut Shared) {
        for tid in self.threads.listed_tids() {
            if let Some(name) = self.proc.thread_name(tid).filter(|_| self.is_current(shared)) {
                self.threads.rename(&mut shared.catalog, &self.record, tid, name);
            }
        }
    }

    /// Stops following it. Without an `ending`, it goes on running.
    pub fn end(mut self, shared: &mut Shared, ending: Option<Ending>) {
        self.end_timing(shared);
        self.stacks.forget_rules(&mut shared.kernel, self.identity.space);
        if let Some(probes) = self.probes.take() {
            probes.detach(&shared.kernel);
        }
        self.set_detours(shared, false);
        if self.code.jvm.is_some() {
            shared.kernel.remove_jvm(self.identity.image);
        }
        shared.kernel.dismiss(self.record.pid, self.identity.image);
        if let Some(ending) = ending {
            self.pages.settle_unseen(shared);
            shared.ledger.end_process(self.record.id);
            self.record.ended = Some((shared.catalog.now, ending));
            self.publish(shared);
        }
    }
}

fn rank(environment: &[(String, String)]) -> Option<u32> {
    RANK_VARIABLES
        .iter()
        .find_map(|wanted| environment.iter().find(|(name, _)| name == wanted)?.1.parse().ok())
}
