//! The file format, as `docs/recording-format.md` describes it.
//!
//! After the magic and the version come chunks. Each is a length and one zstd frame with a
//! checksum, holding records in MessagePack. A chunk is written at once and stands alone, so a
//! file that ends anywhere opens up to its last whole chunk.

mod coarsen;
mod reader;
mod writer;

pub use coarsen::History;
pub use reader::{Damage, OpenError, open, read};
pub use writer::Writer;

const MAGIC: &[u8; 8] = b"\x89TRACE\r\n";

/// The format that this build writes. It reads this one and every earlier one.
pub const VERSION: u32 = 1;

/// The most that a chunk may hold, before compression or after.
const MAX_CHUNK_BYTES: usize = 256 << 20;
