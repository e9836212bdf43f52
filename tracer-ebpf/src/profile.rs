//! Sampling running threads, and reporting where each leaves its CPU.
//!
//! These programs cut into others, and one runs under the scheduler's lock, where nothing may be
//! allocated. So they walk in scratch space of the CPU's rather than in the thread's own. The
//! kernel never runs one perf event's program inside another's.

use aya_ebpf::EbpfContext;
use aya_ebpf::btf_maps::PerCpuArray;
use aya_ebpf::macros::{btf_map, perf_event};
use aya_ebpf::programs::PerfEventContext;
use bytemuck::Zeroable;
use tracer_common::arch::{MAX_INSTRUCTION_BYTES, PAGE_BYTES, Registers, TRAP, reg};
use tracer_common::event::{Pair, Tag};
use tracer_common::kernel::Field;
use tracer_common::mix;
use tracer_common::time::{SAMPLED, Switch};
use tracer_common::unwind::Cursor;

use crate::helpers::{copy_kernel, copy_kernel_text, read_kernel, read_user};
use crate::ring::{Record, Urgency};
use crate::task::{Task, copy_user_registers, read};
use crate::thread::Thread;
use crate::{maps, stack};

const PF_EXITING: u32 = 4;
/// The return probes' trampoline is no longer than this, and pushes no more.
const TRAMPOLINE_BYTES: u64 = 32;

#[btf_map]
static SCRATCH: PerCpuArray<[u64; size_of::<Thread>() / 8], 1> = PerCpuArray::new();

#[perf_event]
fn cpu_sample(context: PerfEventContext) -> u32 {
    // SAFETY: the context of a perf event's program starts with the interrupted registers.
    let ip = unsafe { context.as_ptr().cast::<i64>().add(reg::IP.into()).read_volatile() };
    if let Some(thread) = stand_in(ip < 0) {
        let stack = capture(thread);
        let runtime = Task::current().get(Field::TaskRuntime);
        Record::new(Tag::Sample, thread.ids, Pair(stack, runtime)).send(Urgency::Later);
    }
    0
}

#[perf_event]
fn switched_out(_context: PerfEventContext) -> u32 {
    if let Some(thread) = stand_in(true) {
        let stack = capture(thread);
        send_switch(thread, stack);
    }
    0
}

#[inline(always)]
fn registers(thread: &mut Thread) -> &mut Registers {
    &mut thread.large.pose().body.registers
}

/// Scratch space that is set up as the current thread's.
#[inline(always)]
fn stand_in(in_kernel: bool) -> Option<&'static mut Thread> {
    let task = Task::current();
    if task.get::<u32>(Field::TaskFlags) & PF_EXITING != 0 {
        return None;
    }
    // SAFETY: an array's value never goes away, and this CPU runs nothing else that uses it.
    let words = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    // A read that fails fills its target with zeros.
    copy_kernel(words, 0);
    // SAFETY: it is as large as a `Thread`, for which any bytes are valid.
    let thread: &mut Thread = unsafe { &mut *words.as_mut_ptr().cast() };
    thread.ids = task.ids();
    copy_user_registers(registers(thread));
    thread.walk.start = Cursor::interrupted(registers(thread));
    if let Some(own) = Thread::existing() {
        thread.walk.start.pc = undo_uprobe(thread.walk.start.pc, in_kernel);
        let [inner, outer] = own.memory.calls.each_ref().map(|call| (call.sp, call.return_address));
        follow_call(thread, 0, inner);
        follow_call(thread, 1, nested_call(inner.0).filter(|_| outer.0 == 0).unwrap_or(outer));
    }
    Some(thread)
}

/// A probed instruction is replaced by a trap, which leaves the thread one byte further on, and
/// may then be run from a copy elsewhere.
#[inline(always)]
fn undo_uprobe(pc: u64, in_kernel: bool) -> u64 {
    let probing: u64 = Task::current().get(Field::TaskProbing);
    let copy: u64 = read(probing, Field::ProbingCopy);
    if copy != 0 && pc.wrapping_sub(copy) <= MAX_INSTRUCTION_BYTES {
        read::<u64>(probing, Field::ProbingAddress) + (pc - copy)
    } else {
        pc - u64::from(in_kernel && read_user::<u8>(pc - 1) == TRAP)
    }
}

/// The place and the value of the return address of a probed call inside the one at `sp`, such as
/// `malloc`'s own `mmap`. It is not reported, so only the kernel has them.
#[inline(always)]
fn nested_call(sp: u64) -> Option<(u64, u64)> {
    let innermost: u64 = read(Task::current().get(Field::TaskProbing), Field::ProbingReturns);
    let slot: u64 = read(innermost, Field::ReturnSlot);
    (slot != 0 && slot != sp).then(|| (slot, read(innermost, Field::ReturnAddress)))
}

/// A return probe hides its function's caller, and then has the thread pass through a trampoline,
/// which starts a page.
#[inline(always)]
fn follow_call(thread: &mut Thread, layer: usize, call: (u64, u64)) {
    let to = &mut thread.memory.calls[layer];
    (to.sp, to.return_address) = call;
    let start = &mut thread.walk.start;
    if start.pc % PAGE_BYTES >= TRAMPOLINE_BYTES || to.return_address == 0 {
        return;
    }
    // Once the call has been reported, the real address is on the stack again.
    let top: [u64; 3] = read_user(start.sp);
    let restored = (0..3).find(|&index| top[index] == to.return_address);
    let slot = restored.map_or(to.sp, |index| start.sp + index as u64 * 8);
    if (slot + 8).wrapping_sub(start.sp) <= TRAMPOLINE_BYTES {
        (start.pc, start.sp) = (to.return_address - 1, slot + 8);
    }
}

#[inline(always)]
fn capture(thread: &mut Thread) -> u64 {
    // Finding a thread among Python's takes a search, so the answer is kept.
    let key = mix(0, thread.ids.tid.into());
    thread.python.state = maps::cached(key).unwrap_or(0);
    thread.ids.tid |= SAMPLED;
    let stack = stack::capture(thread);
    thread.ids.tid &= !SAMPLED;
    if thread.python.state != 0 {
        maps::cache(key, thread.python.state);
    }
    stack
}

#[inline(never)]
fn send_switch(thread: &mut Thread, stack: u64) {
    let task = Task::current();
    let mut record = Record::new(Tag::Switch, thread.ids, Switch::zeroed());
    let (switch, registers) = (&mut record.body, registers(thread));
    switch.stack = stack;
    switch.runtime = task.get(Field::TaskRuntime);
    switch.state = task.get(Field::TaskState);
    switch.call = registers.get(reg::SYSCALL) as i64;
    switch.argument = registers.get(reg::SYSCALL_ARGUMENTS[0]);
    let table: u64 = read(task.get(Field::TaskFiles), Field::FilesTable);
    let descriptor = switch.argument as u32;
    if switch.state != 0 && descriptor < read(table, Field::TableLength) {
        let file: u64 =
            read_kernel(read::<u64>(table, Field::TableFiles) + u64::from(descriptor) * 8);
        switch.file_mode = read::<u16>(read(file, Field::FileInode), Field::InodeMode).into();
        copy_kernel_text(
            &mut switch.file_name,
            read(read(file, Field::FileEntry), Field::EntryName),
        );
    }
    record.send(Urgency::Later);
}
