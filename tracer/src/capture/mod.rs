//! Watching a job and turning what it does into records. Only this layer needs root.
//!
//! One thread drains the ring and keeps the totals (`collector`); another names the frames and
//! feeds the [`Sink`] (`namer`).

mod bpf;
mod budget;
mod catalog;
mod clock;
mod collector;
mod gate;
mod heap;
mod incident;
mod namer;
pub mod preflight;
mod probes;
mod process;
mod session;
mod time;

use std::sync::Arc;
use std::time::Duration;

use self::bpf::Kernel;
use self::budget::Budget;
use self::catalog::Catalog;
use self::clock::Clock;
pub use self::collector::{Finding, Progress};
use self::heap::Ledger;
pub use self::incident::secrets::Secrets;
pub use self::probes::{DeclaredAllocator, OpMarker, Wanted};
use self::probes::{Inspector, Plan};
pub use self::session::{Capture, Remote, Request, Session};
pub use self::time::{CounterName, DEFAULT_COUNTERS, TimeOptions};
use self::time::{CounterSet, TimeLedger};
use crate::model::{Mode, Record};

/// Where records go, in order, a batch at a time. An error ends the recording.
pub trait Sink: Send {
    fn write(&mut self, records: Vec<Record>) -> anyhow::Result<()>;
}

impl Sink for std::sync::mpsc::Sender<Vec<Record>> {
    fn write(&mut self, records: Vec<Record>) -> anyhow::Result<()> {
        // A receiver that has hung up has seen all that it wants.
        let _ = self.send(records);
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    /// In auto mode: the overhead, such as 0.05, above which exact steps down to pages.
    pub max_overhead: Option<f64>,
    /// The mean distance between samples, in sampled mode.
    pub sample_bytes: u64,
    pub wanted: Wanted,
    pub time: TimeOptions,
    pub op_patterns: Vec<String>,
    pub free_stacks: bool,
    pub secrets: Secrets,
    pub hang_timeout: Option<Duration>,
    /// The most anonymous memory that the tracer should take, in bytes.
    pub max_memory: u64,
    /// The size of the ring buffer: a power of two.
    pub ring_bytes: u32,
    /// Whether anything is put in the job or follows it. Without, the job can only be looked at.
    pub probes: bool,
    /// Probes that do nothing, as the floor of the benchmark.
    pub empty_probes: bool,
    /// Shrinks the kernel's maps of processes and of unwind rules, so that a test can fill them.
    pub map_entries: Option<u32>,
}

impl Options {
    /// For a look at a process that changes nothing in it.
    pub fn passive(secrets: Secrets) -> Self {
        Self {
            mode: Mode::Off,
            max_overhead: None,
            sample_bytes: 0,
            wanted: Wanted::default(),
            time: TimeOptions::default(),
            op_patterns: Vec::new(),
            free_stacks: false,
            secrets,
            hang_timeout: None,
            max_memory: u64::MAX,
            ring_bytes: 16 << 20,
            probes: false,
            empty_probes: false,
            map_entries: None,
        }
    }
}

/// What the processes of one job have in common.
struct Shared {
    options: Options,
    /// The mode now.
    mode: Mode,
    /// While auto mode has probes on allocators: on all of them, or in pages mode on aligned ones.
    budget: Option<Budget>,
    kernel: Kernel,
    clock: Clock,
    catalog: Catalog,
    ledger: Ledger,
    times: TimeLedger,
    counters: CounterSet,
    inspector: Inspector,
    vdso: Option<Arc<Plan>>,
    /// In sampled mode.
    gates: Option<gate::Gates>,
    generation: u8,
}

impl Shared {
    /// Never zero. It differs between a parent and its child because after `vfork` the two share
    /// their memory, and on older kernels each then hits the other's probes too.
    fn next_generation(&mut self) -> u8 {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.generation
    }
}
