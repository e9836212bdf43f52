//! The kernel programs of `trace`.
//!
//! They only read the job. Loop state lives in the thread's storage rather than on the stack:
//! the verifier does not track map contents, so it checks each loop body once.

#![no_std]
#![no_main]

mod area;
mod death;
mod heap;
mod helpers;
mod jvm;
mod lifecycle;
mod loader;
mod maps;
mod ops;
mod pages;
mod pose;
mod profile;
mod python;
mod ring;
mod spans;
mod stack;
mod task;
mod thread;
mod uprobes;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
