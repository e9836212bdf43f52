//! A snapshot of a process at its death, at a hang, or on request.

use serde::{Deserialize, Serialize};

use super::{Nanos, ProcessId, StackId, Usage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Crash,
    OomKill,
    Killed,
    Hang,
    #[default]
    Dump,
}

/// A tick ends at `time`, so the ticks up to it give the heap as it was then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    pub cause: Cause,
    pub time: Nanos,
    pub process: ProcessId,
    /// Such as `SIGSEGV`. If a handler ended the process, the fault that it was handling.
    pub signal: Option<String>,
    /// Such as `SEGV_MAPERR`.
    pub code: Option<String>,
    pub fault_address: Option<u64>,
    /// Sentences on what happened: what the address is, which handler ran, why it is a hang.
    pub explanation: Vec<String>,
    pub sender: Option<Sender>,
    pub oom: Option<OomKill>,
    /// Of the thread that crashed.
    pub registers: Vec<(String, u64)>,
    pub threads: Vec<ThreadSnapshot>,
    /// Threads that the process had and that left no snapshot.
    pub missing_threads: u32,
    /// Oldest first.
    pub recent_ops: Vec<RecentOp>,
    /// The block at the fault address, or the one being freed when the allocator aborted.
    pub block: Option<Block>,
    /// The blocks on either side of `block`.
    pub neighbours: Vec<Block>,
    /// For a process that still runs.
    pub status: Option<ProcessStatus>,
}

/// Who sent the signal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    /// Zero for the kernel, or a process outside the tracer's PID namespace.
    pub pid: u32,
    pub uid: u32,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OomKill {
    /// The cgroup whose limit was reached; absent if the host ran out.
    pub cgroup: Option<String>,
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadSnapshot {
    pub tid: u32,
    pub name: String,
    pub crashed: bool,
    pub stack: StackId,
    /// The op that a marker had set.
    pub op: Option<String>,
    /// Such as `sleeping`; for a process that still runs.
    pub state: Option<String>,
    /// Such as `read on pipe:[4026]`.
    pub waits_on: Option<String>,
    pub holds_gil: bool,
}

/// A marked op that began shortly before the incident, or with no markers a recent allocation,
/// whose op the analysis reads off `stack`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentOp {
    pub time: Nanos,
    pub tid: u32,
    pub op: Option<String>,
    pub stack: StackId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockState {
    #[default]
    Live,
    Freed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Block {
    pub state: BlockState,
    pub address: u64,
    pub size: u64,
    /// From the block's start to the address in question; negative before it.
    pub offset: i64,
    pub allocated_at: StackId,
    pub freed_at: Option<StackId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenFile {
    pub fd: i32,
    /// A path, or such as `tcp 127.0.0.1:5432 -> 127.0.0.1:40112 (established)`.
    pub target: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessStatus {
    pub state: String,
    pub uptime: Nanos,
    pub usage: Usage,
    pub directory: Option<String>,
    pub command: Vec<String>,
    /// Values that look like secrets are masked, unless the user asked for them.
    pub environment: Vec<(String, String)>,
    pub files: Vec<OpenFile>,
    /// The PID and name of each.
    pub children: Vec<(u32, String)>,
}
