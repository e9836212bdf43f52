//! What a recording says about a job. Plain data, with no I/O.
//!
//! These types are also the file format: see `docs/recording-format.md` before changing one.
//! Every string in them may come from the job and is untrusted.

mod frame;
mod ids;
mod incident;
mod job;
mod memory;
mod record;
mod span;
mod text;
mod tick;

pub use frame::{Frame, Language, Node};
pub use ids::{FrameId, KindId, Nanos, ProcessId, SECOND, SiteId, StackId, ThreadId, TickId};
pub use incident::{
    Block, BlockState, Cause, Incident, OomKill, OpenFile, ProcessStatus, RecentOp, Sender,
    ThreadSnapshot,
};
pub use job::{
    Ending, Header, Kind, KindClass, Launch, Mode, ModeChange, Note, PAGE_FAULT, Process, Severity,
    Site, Snapshot, Thread,
};
pub use memory::Memory;
pub use record::{Record, Recording, UnknownId};
pub use span::{Counter, Span, SpanTotals};
pub use text::{Bytes, printable};
pub use tick::{Amount, Freed, High, Losses, Peak, SiteAmount, Tick, TimeSpent, Usage};
