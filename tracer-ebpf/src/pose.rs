//! Finding where the threads of a live process are, without stopping any.

use core::ptr;

use aya_ebpf::bindings::{seq_file, task_struct};
use aya_ebpf::helpers::generated as raw;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use bytemuck::Zeroable;
use tracer_common::event::{Pose, Tag};
use tracer_common::kernel::Field;
use tracer_common::unwind::Cursor;

use crate::helpers::{copy_kernel, read_kernel};
use crate::maps;
use crate::ring::{self, Urgency};
use crate::stack;
use crate::task::{Task, copy_user_registers};
use crate::thread::Thread;

/// The kernel's `bpf_iter__task`.
#[repr(C)]
struct Iteration {
    /// Points to a structure that starts with the output file.
    meta: *const *mut seq_file,
    task: *mut task_struct,
}

#[inline(always)]
fn describe(pose: &mut Pose, task: Task) {
    pose.thread_pointer = task.get(Field::TaskThreadPointer);
    pose.sleeps = task.get(Field::TaskVoluntarySwitches);
    pose.runtime = task.get(Field::TaskRuntime);
    pose.state = task.get::<u32>(Field::TaskState).into();
    (pose.pid, pose.tid) = (task.pid(), task.tid());
}

/// Writes the [`Pose`] of every thread of the job. A sleeping thread's registers are exact, and
/// the collector reads its stack from outside.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn list_threads(iteration: &Iteration) -> i32 {
    let typed = iteration.task;
    if typed.is_null() {
        return 0;
    }
    let task = Task(read_kernel(ptr::from_ref(&typed) as u64));
    if maps::identity(task.pid()).is_none() || task.get::<u64>(Field::TaskMemory) == 0 {
        return 0;
    }
    let mut pose = Pose::zeroed();
    describe(&mut pose, task);
    // SAFETY: the pointers are the typed ones of the context, and the length is that of `pose`.
    unsafe {
        copy_kernel(&mut pose.registers, raw::bpf_task_pt_regs(typed) as u64);
        raw::bpf_seq_write(*iteration.meta, ptr::from_ref(&pose).cast(), size_of::<Pose>() as u32);
    }
    0
}

/// Sends the stack of a running thread from a timer's interrupt.
#[perf_event]
fn catch_running(_context: PerfEventContext) -> u32 {
    let Some(thread) = Thread::current().filter(|thread| thread.busy == 0) else { return 0 };
    let pose = &mut thread.large.pose().body;
    describe(pose, Task::current());
    copy_user_registers(&mut pose.registers);
    thread.walk.start = Cursor::interrupted(&pose.registers);
    thread.walk.verbatim = 1;
    let stack = stack::capture(thread);
    let record = thread.large.pose();
    record.header = ring::header(Tag::Pose, thread.ids);
    record.header.extra = stack as u32;
    record.try_send(Urgency::Now);
    0
}
