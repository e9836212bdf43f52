//! The two programs behind every uprobe. The cookie says what the probed function is.

use core::ptr;

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as raw;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use tracer_common::arch::reg;
use tracer_common::probe::{Argument, Cookie, Place, Role};

use crate::helpers::{opaque, read_user};
use crate::maps::{self, config, count_lost};
use crate::thread::Thread;
use crate::{heap, loader, ops, python, spans};

#[uprobe]
fn enter(context: ProbeContext) -> u32 {
    if let Some((thread, cookie)) = begin(&context) {
        macro_rules! save {
            ($($index:literal)*) => { $(thread.arguments[$index] = register(&context, $index);)* };
        }
        save!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
        if cookie.role <= Role::Acquire as u8 {
            heap::enter(thread, cookie);
        } else if cookie.is(Role::Loader) {
            loader::changed(thread, cookie);
        } else if cookie.is(Role::CodeFreed) {
            python::forget_code(thread.ids.pid, argument(thread, cookie, Argument::Pointer));
        } else if cookie.is(Role::Marker) {
            ops::marker(thread);
        } else if cookie.is(Role::Context) {
            ops::context(thread, cookie);
        } else if cookie.is(Role::Span) {
            spans::cross(thread, cookie);
        }
        thread.set_busy(false);
    }
    0
}

/// Runs after a function's return, or with [`Role::Exit`] just before it.
#[uretprobe]
fn leave(context: RetProbeContext) -> u32 {
    if let Some((thread, cookie)) = begin(&context) {
        if cookie.is(Role::Exit) {
            thread.walk.start.pc = read_user(thread.walk.start.sp);
            thread.walk.start.sp += 8;
        }
        heap::leave(thread, cookie, register(&context, reg::AX));
        thread.set_busy(false);
    }
    0
}

/// If the probe is armed: the thread, with its place in `walk.start`.
#[inline(always)]
fn begin(context: &impl EbpfContext) -> Option<(&'static mut Thread, Cookie)> {
    if config(|config| &config.empty_probes) != 0 {
        return None;
    }
    let Some(thread) = Thread::current() else {
        count_lost();
        return None;
    };
    // SAFETY: the argument is this program's context.
    let cookie: Cookie = bytemuck::cast(unsafe { raw::bpf_get_attach_cookie(context.as_ptr()) });
    if maps::settings(thread.ids.pid)?.generation != cookie.generation.into() {
        return None;
    }
    thread.set_busy(true);
    thread.walk.start.pc = register(context, reg::IP);
    thread.walk.start.sp = register(context, reg::SP);
    thread.walk.start.bp = register(context, reg::BP);
    thread.walk.start.bx = register(context, reg::BX);
    Some((thread, cookie))
}

#[inline(always)]
fn register(context: &impl EbpfContext, index: u8) -> u64 {
    // SAFETY: a uprobe's context is a `pt_regs`. Volatile, since it must be read word by word.
    unsafe { ptr::read_volatile(context.as_ptr().cast::<u64>().add(index.into())) }
}

/// An argument of the probed function; zero if it has none of that meaning.
#[inline(always)]
pub fn argument(thread: &Thread, cookie: Cookie, which: Argument) -> u64 {
    thread.arguments[opaque(Place(cookie.operand).register(which).into()) as usize % 16]
}
