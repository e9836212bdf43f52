//! Changing a running process's memory, read-only pages included. The process does not stop.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, fcntl};

use super::process::Proc;
use crate::model::Memory;

/// Bound to one address space: after an exec or an exit, everything fails.
pub struct Patcher(File);

impl Patcher {
    pub fn open(process: &Proc) -> io::Result<Self> {
        OpenOptions::new().read(true).write(true).open(process.path("mem")).map(Self)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    pub fn set(&self, address: u64, word: u64) -> io::Result<()> {
        self.write(address, &word.to_le_bytes())
    }

    /// Replaces an aligned word if it is `old`.
    ///
    /// Nothing compares and swaps in another process. At real-time priority the two steps are a
    /// few microseconds apart, which is less than unloading a library and mapping another takes.
    pub fn swap(&self, address: u64, old: u64, new: u64) {
        let matches = || address.is_multiple_of(8) && self.u64(address) == Some(old);
        if matches() {
            without_preemption(|| {
                if matches() {
                    // It fails only if the word has just been unmapped.
                    let _ = self.set(address, new);
                }
            });
        }
    }
}

impl Memory for Patcher {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(into, address).ok()
    }
}

/// As far as the host allows.
fn without_preemption(work: impl FnOnce()) {
    let set = |policy, sched_priority| {
        // SAFETY: the parameters outlive the call, which changes only this thread.
        unsafe { libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority }) == 0 }
    };
    // SAFETY: it takes no pointers.
    let policy = unsafe { libc::sched_getscheduler(0) };
    let raised = ![libc::SCHED_FIFO, libc::SCHED_RR].contains(&policy) && set(libc::SCHED_FIFO, 1);
    work();
    if raised {
        set(policy, 0);
    }
}

/// Locks the byte at `index` until `file` is closed. Returns false if another has it.
pub fn claim(file: &File, index: u32) -> bool {
    let lock = libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: index.into(),
        l_len: 1,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&lock)).is_ok()
}
