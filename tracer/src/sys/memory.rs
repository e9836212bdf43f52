//! Reading a running process's memory. The process does not stop.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::process::Proc;
use crate::model::Memory;

/// Bound to one address space: after an exec or an exit, every read fails.
pub struct LiveMemory(File);

impl LiveMemory {
    pub fn open(process: &Proc) -> io::Result<Self> {
        File::open(process.path("mem")).map(Self)
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(into, address).ok()
    }
}
