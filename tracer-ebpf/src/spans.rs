//! Reporting the beginnings and ends of timed calls, with the thread's counters. The collector
//! pairs them. No return address is ever replaced, so a timed function may throw.

use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY;
use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::helpers::generated as raw;
use aya_ebpf::macros::btf_map;
use tracer_common::event::Tag;
use tracer_common::kernel::Field;
use tracer_common::mix;
use tracer_common::probe::{Argument, Cookie, Place};
use tracer_common::time::{COUNTER_SLOTS, Counts, Crossing, Edge, MAX_COUNTERS, Reading};

use crate::helpers::read_user;
use crate::maps::{self, ON_DEMAND, config};
use crate::ring::{self, Record, Urgency};
use crate::task::Task;
use crate::thread::Thread;
use crate::uprobes::argument;

/// Where glibc and musl keep the stack pointer in a `jmp_buf`.
const SAVED_SP: u64 = 6 * 8;
/// glibc scrambles it with the word here in the thread's control block, and rotates it.
const POINTER_GUARD: u64 = 0x30;
const GUARD_ROTATION: u32 = 17;
const MAX_JUMP_BYTES: u64 = 1 << 30;

/// A map definition as BTF spells it: each number is the length of an array.
#[repr(C)]
struct PerfEvents {
    r#type: *const [i32; BPF_MAP_TYPE_PERF_EVENT_ARRAY as usize],
    key_size: *const [i32; 4],
    value_size: *const [i32; 4],
}

// SAFETY: the pointers are null, and only their types are ever looked at.
unsafe impl Sync for PerfEvents {}

/// `MAX_COUNTERS` events for each slot.
#[btf_map]
static COUNTERS: PerfEvents =
    PerfEvents { r#type: ptr::null(), key_size: ptr::null(), value_size: ptr::null() };

/// Each thread's slot, by TID. One that is out of range means that it will get none.
#[btf_map]
static SLOTS: HashMap<u32, u32, { 16 * COUNTER_SLOTS as usize }, ON_DEMAND> = HashMap::new();

#[inline(never)]
pub fn cross(thread: &mut Thread, cookie: Cookie) {
    let mut sp = thread.walk.start.sp + Place(cookie.operand).stack_bytes();
    let mut return_address = read_user(sp);
    if Edge::Returned.is_in(cookie.function) {
        (sp, return_address) = (sp - 8, thread.walk.start.pc);
    } else if Edge::LongJump.is_in(cookie.function) {
        sp = jump_target(argument(thread, cookie, Argument::Pointer), sp) - 8;
    }
    // The collector must probe a new caller's next instruction before the call gets there.
    let caller = mix(thread.ids.pid.into(), return_address);
    let mut urgency = Urgency::Later;
    if Edge::TailEntry.is_in(cookie.function) && !maps::was_sent(caller) {
        maps::mark_sent(caller);
        urgency = Urgency::Now;
    }
    let mut record = Record::new(
        Tag::Crossing,
        thread.ids,
        Crossing { sp, return_address, counts: Counts::default() },
    );
    record.header.detail = cookie.function;
    if count(thread, &mut record.body.counts) {
        urgency = Urgency::Now;
    }
    record.send(urgency);
}

/// The stack pointer after a `longjmp` from `sp`; if that is on another stack, `sp`.
#[inline(always)]
fn jump_target(buffer: u64, sp: u64) -> u64 {
    let saved: u64 = read_user(buffer + SAVED_SP);
    let guard: u64 =
        read_user(Task::current().get::<u64>(Field::TaskThreadPointer) + POINTER_GUARD);
    let targets = [saved.rotate_right(GUARD_ROTATION) ^ guard, saved];
    targets.into_iter().find(|target| target.wrapping_sub(sp) < MAX_JUMP_BYTES).unwrap_or(sp)
}

/// Fills in `counts`, and sends the readings of the thread's perf events, which uses
/// `thread.large`. Returns whether the collector has yet to open those.
#[inline(never)]
pub fn count(thread: &mut Thread, counts: &mut Counts) -> bool {
    let task = Task::current();
    thread.crossings += 1;
    counts.sequence = thread.crossings;
    counts.minor_faults = task.get(Field::TaskMinorFaults);
    counts.major_faults = task.get(Field::TaskMajorFaults);
    counts.switches =
        task.get::<u64>(Field::TaskVoluntarySwitches) + task.get::<u64>(Field::TaskForcedSwitches);
    let events = config(|config| &config.perf_counters) as usize;
    if events == 0 {
        return false;
    }
    counts.runtime = task.get(Field::TaskRuntime);
    // SAFETY: the value is copied at once.
    let Some(&slot) = (unsafe { SLOTS.get(thread.ids.tid) }) else { return true };
    if slot < COUNTER_SLOTS {
        let record = thread.large.readings();
        record.header = ring::header(Tag::Readings, thread.ids);
        record.header.extra = counts.sequence as u32;
        for (index, reading) in record.body.iter_mut().enumerate().take(events) {
            let (map, key) = (ptr::from_ref(&COUNTERS), slot as usize * MAX_COUNTERS + index);
            // SAFETY: the length is that of `reading`, which the helper fills or zeroes.
            unsafe {
                raw::bpf_perf_event_read_value(
                    map as _,
                    key as u64,
                    ptr::from_mut(reading).cast(),
                    size_of::<Reading>() as u32,
                )
            };
        }
        record.try_send(Urgency::Later);
    }
    false
}
