//! The gate of sampled mode: code that sits between a job and its allocator, and calls a probed
//! function only for a sampled block or its free.
//!
//! It stays for the life of the process and must be right with no tracer there. So it takes no
//! lock, makes no system call, and uses no thread-local storage, floating point or library. That
//! also leaves `errno` alone and makes it safe across `fork` and in signal handlers.

#![no_std]

#[path = "../../tracer/src/capture/gate/abi.rs"]
#[allow(dead_code, reason = "names and symbols are for the tracer")]
mod abi;
mod blocks;
mod countdown;
mod entries;
mod mappings;
mod report;
mod tickets;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::{Control, HOOK_COUNT};

static CONTROL: Control<AtomicU64> = Control {
    real: [const { AtomicU64::new(0) }; HOOK_COUNT],
    twin: [const { AtomicU64::new(0) }; HOOK_COUNT],
    allocator_start: AtomicU64::new(0),
    allocator_end: AtomicU64::new(0),
    sample_bytes: AtomicU64::new(0),
    seed: AtomicU64::new(0),
    dropped: AtomicU64::new(0),
};

/// Calls the function at `slot` with these word-sized arguments. Those that it lacks, it ignores.
macro_rules! call {
    ($slot:expr, $($argument:ident),*) => {{
        let address = $slot.load(core::sync::atomic::Ordering::Relaxed);
        // SAFETY: the tracer stores a C function's address in a slot before any call can reach
        // its hook, and the arguments are those that the job meant for that function.
        let function = unsafe { core::mem::transmute::<u64, extern "C" fn($($argument: u64),*) -> u64>(address) };
        function($($argument),*)
    }};
}
use call;

fn is_watched() -> bool {
    CONTROL.sample_bytes.load(Relaxed) != 0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Defined nowhere, so the gate does not link if any of it could panic.
        safe fn the_gate_must_not_panic() -> !;
    }
    the_gate_must_not_panic()
}
