//! Walking native stacks outside the kernel, and what that needs to know of a process.

mod copy;
mod space;
mod walk;

pub use copy::{MemoryCopy, PagedMemory};
pub use space::{AddressSpace, Module};
pub use walk::{Walked, walk};
