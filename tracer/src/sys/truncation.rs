//! Outliving a file that is cut short while it is mapped.
//!
//! Copying a new library over an old one does that. It ends the job with `SIGBUS`, and would end
//! the tracer the same way as it read the library to say why.

use std::ffi::c_void;
use std::sync::Once;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use tracer_common::arch::PAGE_BYTES;

/// From now on, a mapped page past the end of its file reads as zeros. That holds for the whole
/// process, since blazesym maps the same files by itself.
pub fn read_as_zeros() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let handler = SigHandler::SigAction(on_bus_error);
        let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
        // SAFETY: the handler makes system calls and nothing else.
        let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
    });
}

extern "C" fn on_bus_error(signal: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    let length = PAGE_BYTES as usize;
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel gives a valid `info`. The page that is replaced could not be read, and its
    // owner unmaps the new one with the rest. A write to it still faults.
    unsafe {
        let page = (*info).si_addr().map_addr(|address| address & !(length - 1));
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, length, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
