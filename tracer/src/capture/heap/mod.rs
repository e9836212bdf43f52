//! Turning allocator events into totals. Plain code: no process or kernel is involved.

mod blocks;
mod ledger;
mod process;
mod ranges;

pub use blocks::Held;
pub use ledger::Ledger;
pub use process::{Freer, Gone, Pool, ProcessHeap};
