//! Following calls of allocator functions.

use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Heap, NO_STACK, Tag};
use tracer_common::kernel::Field;
use tracer_common::pages::covered;
use tracer_common::probe::{Argument, Cookie, Place, Role};

use crate::helpers::read_user;
use crate::maps::config;
use crate::ring::{Record, Urgency};
use crate::stack;
use crate::task::Task;
use crate::thread::Thread;
use crate::uprobes::argument;

const MAP_FIXED: u64 = 0x10;
const MAP_ANONYMOUS: u64 = 0x20;
const MAP_FAILED: u64 = u64::MAX;

/// A call whose result is awaited.
#[repr(C)]
pub struct Call {
    /// Where its return address is. Zero for no call.
    pub sp: u64,
    pub return_address: u64,
    cookie: Cookie,
    pub pointer: u64,
    size: u64,
    count: u64,
    out: u64,
}

impl Call {
    /// Whether the function of `cookie`, entered with `sp`, is only this call's way of doing its
    /// job. A call that `longjmp` left never returns, so the stack must still show it.
    ///
    /// A function that may throw has no trampoline. An allocator that it calls reports in its
    /// place, which is right even if that is reached by a jump that could not be followed.
    #[inline(always)]
    fn encloses(&self, sp: u64, cookie: Cookie) -> bool {
        if sp > self.sp {
            return false;
        }
        let slot: u64 = read_user(self.sp);
        if slot == self.return_address {
            return sp < self.sp && (cookie.is(Role::Map) || cookie.is(Role::Break));
        }
        slot != 0 && slot.is_multiple_of(PAGE_BYTES)
    }
}

#[inline(always)]
fn call_of(thread: &mut Thread, cookie: Cookie) -> &mut Call {
    let [inner, outer] = &mut thread.memory.calls;
    if Place(cookie.operand).layer() == 0 { inner } else { outer }
}

#[inline(always)]
pub fn enter(thread: &mut Thread, cookie: Cookie) {
    let place = Place(cookie.operand);
    let sp = thread.walk.start.sp + place.stack_bytes();
    if call_of(thread, cookie).encloses(sp, cookie) {
        return;
    }
    let pointer = argument(thread, cookie, Argument::Pointer);
    let size = argument(thread, cookie, Argument::Size);
    if cookie.is(Role::Release) || cookie.is(Role::Acquire) {
        if pointer != 0 {
            report_at_entry(thread, cookie, sp, pointer, size);
        }
        return;
    }

    let count = argument(thread, cookie, Argument::Count);
    let out = argument(thread, cookie, Argument::Out);
    let call = call_of(thread, cookie);
    *call = Call { sp, return_address: read_user(sp), cookie, pointer, size, count, out };
    if cookie.is(Role::Break) {
        call.pointer = Task::current().memory(Field::MemoryBreak);
    } else if pointer != 0 {
        let old_size = if cookie.is(Role::Remap) { count } else { 0 };
        event(
            thread,
            Tag::Moving,
            cookie,
            Heap { address: pointer, size: old_size, stack: NO_STACK },
        )
        .send(Urgency::Later);
    }
}

#[inline(always)]
fn report_at_entry(thread: &mut Thread, cookie: Cookie, sp: u64, address: u64, size: u64) {
    let acquires = cookie.is(Role::Acquire);
    if !acquires && Place(cookie.operand).layer() == 0 {
        // One deallocator that hands its argument on to another frees it once.
        let function = u64::from(cookie.function) + 1;
        let by_another = thread.last_freed_by != 0 && thread.last_freed_by != function;
        if size == 0 && thread.last_freed == address && by_another {
            return;
        }
        if size == 0 {
            (thread.last_freed, thread.last_freed_by) = (address, function);
        }
    }
    let (caller, mut stack) = (read_user::<u64>(sp).wrapping_sub(1), NO_STACK);
    if acquires || config(|config| &config.free_stacks) != 0 {
        thread.walk.start.pc = caller;
        thread.walk.start.sp = sp + 8;
        stack = stack::capture(thread);
    }
    // A free's caller alone costs one read, and explains most uses after it.
    let size = if acquires || Place(cookie.operand).has(Argument::Size) { size } else { caller };
    let tag = if acquires { Tag::Allocated } else { Tag::Freed };
    event(thread, tag, cookie, Heap { address, size, stack }).send(Urgency::Later);
}

#[inline(always)]
pub fn leave(thread: &mut Thread, cookie: Cookie, result: u64) {
    let (pc, sp) = (thread.walk.start.pc, thread.walk.start.sp);
    let call = call_of(thread, cookie);
    if call.sp + 8 != sp || (cookie.is(Role::Exit) && call.return_address != pc) {
        return;
    }
    call.sp = 0;
    // After a tail call, the first return probe to fire is that of the inner function.
    let cookie = call.cookie;
    let Some((tag, address, size)) = outcome(call, result) else { return };
    thread.last_freed_by = 0;
    let mut stack = NO_STACK;
    let needs_stack = match tag {
        Tag::Overmapped | Tag::MoveFailed => false,
        Tag::Covering => !covered(address, size).is_empty(),
        _ => true,
    };
    if needs_stack {
        thread.walk.start.pc -= 1;
        stack = stack::capture(thread);
    }
    event(thread, tag, cookie, Heap { address, size, stack }).send(Urgency::Later);
}

/// What a finished call did, and to which address and size.
#[inline(always)]
fn outcome(call: &Call, result: u64) -> Option<(Tag, u64, u64)> {
    let place = Place(call.cookie.operand);
    let covers = call.cookie.is(Role::Cover);
    if call.cookie.is(Role::Allocate) || covers {
        let mut address = result;
        if place.has(Argument::Out) {
            address = if result as u32 == 0 { read_user(call.out) } else { 0 };
        }
        let count = if place.has(Argument::Count) { call.count } else { 1 };
        return match (address, call.pointer) {
            (0, 0) => None,
            (0, _) if call.size == 0 || count == 0 => Some((Tag::MovedAway, 0, 0)),
            (0, _) => Some((Tag::MoveFailed, 0, 0)),
            _ if covers => Some((Tag::Covering, address, call.size)),
            _ => Some((Tag::Allocated, address, call.size.wrapping_mul(count))),
        };
    }
    if call.cookie.is(Role::Break) {
        let (old, new) = (call.pointer, Task::current().memory(Field::MemoryBreak));
        let tag = if new > old { Tag::Allocated } else { Tag::Freed };
        return (old != new).then_some((tag, old.min(new), old.abs_diff(new)));
    }
    if call.cookie.is(Role::Remap) {
        let tag = if result == MAP_FAILED { Tag::MoveFailed } else { Tag::Allocated };
        return Some((tag, result, call.size));
    }
    // A mapping without any access only reserves addresses.
    let (protection, flags) = (call.count as u32, call.out);
    if result == MAP_FAILED {
        None
    } else if flags & MAP_ANONYMOUS != 0 && protection != 0 {
        Some((Tag::Allocated, result, call.size))
    } else {
        (flags & MAP_FIXED != 0).then_some((Tag::Overmapped, result, call.size))
    }
}

#[inline(always)]
fn event(thread: &Thread, tag: Tag, cookie: Cookie, heap: Heap) -> Record<Heap> {
    let mut record = Record::new(tag, thread.ids, heap);
    record.header.detail = cookie.function;
    record
}
