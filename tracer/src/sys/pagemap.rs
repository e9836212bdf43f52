//! Which of a process's pages are in memory: `Documentation/admin-guide/mm/pagemap.rst`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::process::Proc;

pub struct PageMap(File);

/// What is behind one page.
#[derive(Clone, Copy, Debug)]
pub struct Page(u64);

impl Page {
    fn has(self, bit: u32) -> bool {
        self.0 >> bit & 1 != 0
    }

    pub fn is_swapped(self) -> bool {
        self.has(62)
    }

    /// In memory or in swap.
    pub fn exists(self) -> bool {
        self.has(63) || self.is_swapped()
    }

    /// A page of a file, or of shared memory.
    pub fn is_file(self) -> bool {
        self.has(61)
    }

    /// No other process maps it, and it is not the page of zeros.
    pub fn is_exclusive(self) -> bool {
        self.has(56)
    }
}

impl PageMap {
    pub fn open(process: &Proc) -> io::Result<Self> {
        File::open(process.path("pagemap")).map(Self)
    }

    /// `None` once the process has exited or called `exec`.
    pub fn page(&self, number: u64) -> Option<Page> {
        let mut entry = [0; 8];
        self.0.read_exact_at(&mut entry, number.checked_mul(8)?).ok()?;
        Some(Page(u64::from_le_bytes(entry)))
    }
}
