//! Copies of pieces of a process's memory.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use tracer_common::event::WINDOW_BYTES;

use crate::model::Memory;

/// The pieces that the kernel sent.
#[derive(Default)]
pub struct MemoryCopy {
    windows: FxHashMap<u64, Box<[u8]>>,
}

impl MemoryCopy {
    /// Adds the `WINDOW_BYTES` bytes at an address that is a multiple of that.
    pub fn insert(&mut self, address: u64, bytes: &[u8]) {
        self.windows.insert(address, bytes.into());
    }
}

impl Memory for MemoryCopy {
    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let offset = address % WINDOW_BYTES;
            let available = self
                .windows
                .get(&(address - offset))?
                .get(offset as usize..)
                .filter(|rest| !rest.is_empty())?;
            let (part, rest) = into.split_at_mut(available.len().min(into.len()));
            part.copy_from_slice(&available[..part.len()]);
            address = address.checked_add(part.len() as u64)?;
            into = rest;
        }
        Some(())
    }
}

/// Copies pieces of a live process as they are needed, so that a walk costs few system calls.
pub struct PagedMemory<'a> {
    source: &'a dyn Memory,
    copy: RefCell<MemoryCopy>,
}

impl<'a> PagedMemory<'a> {
    pub fn new(source: &'a dyn Memory) -> Self {
        Self { source, copy: RefCell::default() }
    }
}

impl Memory for PagedMemory<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let mut copy = self.copy.borrow_mut();
        let windows = address - address % WINDOW_BYTES..address.checked_add(into.len() as u64)?;
        for start in windows.step_by(WINDOW_BYTES as usize) {
            if !copy.windows.contains_key(&start) {
                copy.insert(start, &self.source.bytes(start, WINDOW_BYTES)?);
            }
        }
        copy.read(address, into)
    }
}
