//! Timed calls: marked ops and the functions named by `--span`.

use serde::{Deserialize, Serialize};

use super::{Nanos, ProcessId, ThreadId};

/// How far a counter advanced on the span's own thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    /// Absent where the machine lacks the counter.
    pub value: Option<u64>,
    /// It shared the hardware with others, so `value` is scaled up from part of the time.
    pub scaled: bool,
}

/// One call that took longer than the threshold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    pub name: String,
    pub thread: ThreadId,
    pub start: Nanos,
    pub duration: Nanos,
    /// How many spans of the thread enclose it.
    pub depth: u32,
    pub counters: Vec<Counter>,
    /// Absent where the mode does not see allocations.
    pub allocated_bytes: Option<u64>,
    /// The part of `allocated_bytes` that was still live when the span ended.
    pub kept_bytes: Option<u64>,
}

/// Every call of one name, however short, since the previous such record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpanTotals {
    pub name: String,
    pub process: ProcessId,
    pub time: Nanos,
    pub count: u64,
    /// A recursive call's time counts once.
    pub total: Nanos,
    pub longest: Nanos,
    /// `(duration, calls)`, with durations rounded to within 1%.
    pub histogram: Vec<(Nanos, u64)>,
}
