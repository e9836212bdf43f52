//! The file format, as `docs/recording-format.md` describes it.
//!
//! After the magic and the version come chunks. Each is a length and one zstd frame with a
//! checksum, holding records in MessagePack. A chunk is written at once and stands alone, so a
//! file that ends anywhere opens up to its last whole chunk.

mod coarsen;
mod reader;
mod writer;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use coarsen::History;
pub use reader::{Damage, OpenError, open, read};
pub use writer::Writer;

const MAGIC: &[u8; 8] = b"\x89TRACE\r\n";

/// The format that this build writes. It reads this one and every earlier one.
pub const VERSION: u32 = 1;

/// The most that a chunk may hold, before compression or after.
const MAX_CHUNK_BYTES: usize = 256 << 20;

/// The writer packs no chunk to less than this part of its size. So the reader can refuse a file
/// of a few kilobytes that would fill any host's memory.
const MAX_PACKING: usize = 1024;

/// Whether a recording is there, which no output may replace.
pub fn is_at(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    // Opening a FIFO would wait for a writer.
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *MAGIC
}
