//! The job and how it was watched: processes, threads, kinds of memory and call sites.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{KindId, Nanos, ProcessId, StackId, ThreadId};

/// How memory is observed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Exact,
    Sampled,
    Pages,
    Off,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exact => "exact",
            Self::Sampled => "sampled",
            Self::Pages => "pages",
            Self::Off => "off",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    /// The job was already running: what it allocated earlier is unseen.
    #[default]
    Attach,
    Run,
}

/// The first record of every recording.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub tool_version: String,
    pub host: String,
    pub kernel: String,
    /// When the recording began, since the Unix epoch.
    pub started: Nanos,
    pub launch: Launch,
    /// The mode at the start. Each [`ModeChange`] replaces it.
    pub mode: Mode,
    /// The `--op` patterns given while recording.
    pub op_patterns: Vec<String>,
    pub free_stacks: bool,
    pub cpu: bool,
    pub wall: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModeChange {
    pub time: Nanos,
    pub mode: Mode,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    /// It called `exec`. The new program is another [`Process`] with the same PID.
    Replaced,
    /// The event that said how was lost.
    Unknown,
}

/// One program in one process. A later record with the same id updates it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub id: ProcessId,
    pub pid: u32,
    pub parent: Option<ProcessId>,
    pub name: String,
    /// Its arguments, with secrets masked.
    pub command: Vec<String>,
    pub rank: Option<u32>,
    /// Such as `CPython 3.11`.
    pub runtimes: Vec<String>,
    pub started: Nanos,
    /// How long it ran after `started` before its probes were live.
    pub unseen: Nanos,
    /// What it holds at this time stays in the `live` view, but counts towards no later peak.
    pub ended: Option<(Nanos, Ending)>,
    /// Set only where the recordings of several hosts have been joined.
    #[serde(skip)]
    pub host: Option<String>,
}

impl Process {
    /// Whether it called `exec`.
    pub fn was_replaced(&self) -> bool {
        matches!(self.ended, Some((_, Ending::Replaced)))
    }
}

/// A later record with the same id updates it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub id: ThreadId,
    pub process: ProcessId,
    /// Zero for the entry that stands for all of a process's threads beyond the first few hundred.
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KindClass {
    /// An allocator that takes its memory from the system, such as `malloc`.
    #[default]
    Heap,
    /// The job's own anonymous `mmap` and `brk`.
    Mapping,
    /// Carved out of another kind, as a pool or pymalloc is.
    Carved,
    /// On an accelerator.
    Device,
    AnonymousPages,
    CopyOnWritePages,
    SharedPages,
    FilePages,
}

impl KindClass {
    /// What its amounts count.
    pub fn unit(self) -> &'static str {
        match self {
            Self::Heap | Self::Mapping | Self::Carved | Self::Device => "block",
            _ => "page",
        }
    }

    /// Whether it adds to the job's total: it is the host memory of no other kind, and the
    /// kernel cannot simply drop it.
    pub fn in_total(self) -> bool {
        !matches!(self, Self::Carved | Self::Device | Self::FilePages)
    }
}

/// A source of memory with its own statistics, such as `malloc` or `mmap`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Kind {
    pub name: String,
    pub class: KindClass,
    /// Set where amounts are estimates, from one sample per this many bytes on average. They are
    /// already scaled up; the standard error of `b` bytes is at most `sqrt(b * sample_bytes)`.
    pub sample_bytes: Option<u64>,
}

/// A [`Site`]'s `via` where no allocator function was seen.
pub const PAGE_FAULT: &str = "page fault";

/// What amounts are charged to: a stack on a thread, under a marked op.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    pub thread: ThreadId,
    /// Ends at the caller of `via`.
    pub stack: StackId,
    /// Absent where time is charged rather than memory.
    pub kind: Option<KindId>,
    /// The allocator function that was called, or what a thread off the CPU waited on.
    pub via: Option<String>,
    /// The op that a marker had set. Other ops are read off the stack by the analysis.
    pub op: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    /// Something is missing from the results. Shown beside every one.
    Warning,
    /// A process's memory could not be observed: an empty heap is no finding.
    Blind,
}

/// A sentence for the user about the recording's limits, with the mend if there is one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub time: Nanos,
    pub severity: Severity,
    pub text: String,
}

/// A moment that the user asked to keep. A tick ends exactly at it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub time: Nanos,
    pub label: String,
}
