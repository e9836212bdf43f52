//! What to probe in a binary, and keeping a process's probes attached.

mod allocators;
mod attached;
mod declared;
mod names;
mod plan;
mod pymalloc;
mod spans;

pub use attached::Attached;
pub use declared::{DeclaredAllocator, OpMarker};
pub use plan::{Inspector, Plan, Wanted};
pub use pymalloc::{Pymalloc, TableEntry};
