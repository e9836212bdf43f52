//! Taking each thread's snapshot as a signal ends the process.
//!
//! Every thread passes `signal_deliver` on its way out, with its registers saved and the memory
//! still mapped. Nothing here delays the death by more than the copy.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::arch::{Registers, reg};
use tracer_common::event::{Fault, Sent, SignalInfo, Tag};
use tracer_common::kernel::Field;
use tracer_common::unwind::Cursor;

use crate::helpers::{copy_kernel, copy_user_text, read_kernel, read_user};
use crate::jvm;
use crate::maps::{self, count_lost};
use crate::ring::{self, Record, Urgency};
use crate::task::{Ids, Task, address_of, copy_user_registers};
use crate::thread::Thread;
use crate::{area, loader, stack};

const SIGABRT: u32 = 6;
const SIGKILL: u32 = 9;
/// SIGILL, SIGTRAP, SIGBUS, SIGFPE and SIGSEGV.
const FAULTS: u64 = 1 << 4 | 1 << 5 | 1 << 7 | 1 << 8 | 1 << 11;
/// Ignored or stopping by default: SIGCHLD to SIGURG, and SIGWINCH.
const HARMLESS: u64 = 0x7f << 17 | 1 << 28;
const SIG_DFL: u64 = 0;
/// What the kernel passes in place of a `siginfo` when it is the sender itself.
const SEND_SIG_PRIV: u64 = 1;

#[inline(always)]
fn is_among(signal: u32, set: u64) -> bool {
    signal < 64 && set >> signal & 1 != 0
}

#[raw_tracepoint(tracepoint = "signal_generate")]
fn signal_sent(context: RawTracePointContext) -> u32 {
    let (signal, info, receiver): (u32, u64, u64) =
        (context.arg(0), context.arg(1), context.arg(2));
    if is_among(signal, HARMLESS) {
        return 0;
    }
    let pid = Task(receiver).pid();
    if maps::identity(pid).is_none() {
        return 0;
    }
    // Codes above zero are the kernel's.
    let by_kernel = info == SEND_SIG_PRIV || read_kernel::<SignalInfo>(info).code > 0;
    if by_kernel && is_among(signal, FAULTS) {
        return 0;
    }
    let sender = Task::current();
    let sent = Sent {
        pid: sender.pid(),
        uid: aya_ebpf::helpers::bpf_get_current_uid_gid() as u32,
        by_kernel: by_kernel.into(),
        name: sender.get(Field::TaskName),
    };
    let mut record = Record::new(Tag::Signalled, Ids { pid, tid: 0 }, sent);
    record.header.detail = signal as u16;
    record.try_send(Urgency::Later);
    0
}

#[raw_tracepoint(tracepoint = "signal_deliver")]
fn signal_taken(context: RawTracePointContext) -> u32 {
    let (signal, info, action): (u32, u64, u64) = (context.arg(0), context.arg(1), context.arg(2));
    let task = Task::current();
    if maps::identity(task.pid()).is_none() {
        return 0;
    }
    // The other threads of a process that calls `exit` or `exec` get SIGKILL too.
    if signal == SIGKILL && task.shared::<u32>(Field::SignalExitCode) & 0x7f == 0 {
        return 0;
    }
    let handled = read_kernel::<u64>(action) != SIG_DFL;
    if !handled && is_among(signal, HARMLESS) {
        return 0;
    }
    let Some(thread) = Thread::current() else {
        count_lost();
        return 0;
    };
    if !handled {
        loader::list_unprobed(thread);
    }
    let death = &mut thread.large.death().body;
    copy_user_registers(&mut death.registers);
    copy_kernel(&mut death.fatal, info);
    death.fatal.signal = signal as i32;
    if handled {
        remember(thread);
    } else {
        snapshot(thread);
    }
    0
}

/// The job may well survive this signal, so it costs no more than a note.
#[inline(always)]
fn remember(thread: &mut Thread) {
    let task = Task::current();
    let death = &thread.large.death().body;
    let (ip, sp) = (death.registers.get(reg::IP), death.registers.get(reg::SP));
    if sp.wrapping_sub(task.get(Field::TaskAltStack)) < task.get(Field::TaskAltStackSize) {
        // Inside a handler: the first fault is the one that matters.
        return;
    }
    thread.interrupted_sp = sp;
    let signal = death.fatal.signal as u32;
    if signal == SIGABRT || (death.fatal.code > 0 && is_among(signal, FAULTS)) {
        thread.handled = Fault { info: death.fatal, ip, sp };
    }
}

#[inline(always)]
fn snapshot(thread: &mut Thread) {
    let registers: &Registers = &thread.large.death().body.registers;
    thread.walk.start = Cursor::interrupted(registers);
    jvm::send_remains(thread);
    thread.walk.verbatim = 1;
    let stack = stack::capture(thread);

    let task = Task::current();
    let record = thread.large.death();
    record.header = ring::header(Tag::Death, thread.ids);
    record.header.extra = stack as u32;
    let death = &mut record.body;
    death.handled = thread.handled;
    let call = &thread.memory.calls[0];
    death.last_freed = if call.sp == 0 { thread.last_freed } else { call.pointer };
    let message = maps::settings(thread.ids.pid).map_or(0, |settings| settings.abort_message);
    // Its text follows a 32-bit size.
    copy_user_text(&mut death.message, read_user::<u64>(message).wrapping_add(4));
    death.process_threads = task.shared(Field::SignalThreads);
    copy_kernel(&mut death.name, address_of(task.0, Field::TaskName));
    let faulted = death.fatal.code > 0 && death.fatal.address != 0;
    death.area_of = if faulted { death.fatal.address } else { death.handled.info.address };
    death.area_known = 0;
    if death.fatal.signal as u32 != SIGKILL {
        death.area_known = area::find(death.area_of, &mut death.area).into();
    }
    record.send(Urgency::Now);
}
