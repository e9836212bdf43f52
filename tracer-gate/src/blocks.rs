//! The wrappers of an allocator's functions. `H` is the hook's place in the table.

use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{HOOKS, LARGEST_SMALL, Shape, event};
use crate::countdown::{self, Due, Step};
use crate::tickets::{self, Ticket};
use crate::{CONTROL, call, is_watched, report};

#[inline(always)]
fn requested(shape: Shape, a: u64, b: u64, c: u64) -> u64 {
    // An overflow is refused by the allocator, and then nothing is reported.
    match shape {
        Shape::Sized(1) | Shape::Realloc | Shape::SmallMalloc => b,
        Shape::Calloc => a.wrapping_mul(b),
        Shape::ReallocArray | Shape::SmallCalloc => b.wrapping_mul(c),
        Shape::PosixMemalign => c,
        _ => a,
    }
}

fn retire(ticket: Ticket, event: u64, hook: usize) {
    if is_watched() {
        report::send(event, hook, ticket.number(), 0);
    }
    ticket.give_up();
}

#[cold]
#[inline(never)]
extern "C" fn forget(block: u64, event: u64, hook: usize) -> u64 {
    if let Some(ticket) = Ticket::take(block) {
        retire(ticket, event, hook);
    }
    block
}

/// For every new block. A job that kept a pointer to the real `free` frees past the gate, and the
/// reuse of the address is the only sign.
#[inline(always)]
fn passed(block: u64) -> u64 {
    if tickets::may_have(block) { forget(block, event::VANISHED, 0) } else { block }
}

#[cold]
#[inline(never)]
fn sampled(block: u64, size: u64, hook: usize) -> u64 {
    if passed(block) != 0 {
        match Ticket::issue(block) {
            Some(ticket) => report::send(event::SAMPLED, hook, ticket.number(), size),
            None => drop(CONTROL.dropped.fetch_add(1, Relaxed)),
        }
    }
    block
}

#[inline(always)]
pub fn allocate<const H: usize>(a: u64, b: u64, c: u64) -> u64 {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly<const H: usize>(a: u64, b: u64, c: u64, due: Due) -> u64 {
        let size = requested(HOOKS[H].shape, a, b, c);
        let chosen = due.settle(size);
        let block = call!(CONTROL.real[H], a, b, c);
        if chosen { sampled(block, size, H) } else { passed(block) }
    }
    match countdown::count(requested(HOOKS[H].shape, a, b, c)) {
        Step::Passed => passed(call!(CONTROL.real[H], a, b, c)),
        Step::Due(due) => slowly::<H>(a, b, c, due),
    }
}

#[inline(always)]
pub fn allocate_into<const H: usize>(out: u64, alignment: u64, size: u64) -> u64 {
    let status = call!(CONTROL.real[H], out, alignment, size);
    if status as u32 == 0 {
        // SAFETY: the allocator has just stored the block there.
        let block = unsafe { (out as *const u64).read_unaligned() };
        if countdown::is_sampled(size) {
            sampled(block, size, H)
        } else {
            passed(block)
        };
    }
    status
}

#[inline(always)]
pub fn free<const H: usize>(block: u64, b: u64, c: u64) -> u64 {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly<const H: usize>(block: u64, b: u64, c: u64) -> u64 {
        forget(block, event::FREED, H);
        call!(CONTROL.real[H], block, b, c)
    }
    if tickets::may_have(block) {
        return slowly::<H>(block, b, c);
    }
    call!(CONTROL.real[H], block, b, c)
}

/// A free and a new request, which is sampled on its own account.
#[inline(always)]
pub fn reallocate<const H: usize>(old: u64, b: u64, c: u64) -> u64 {
    let shape = HOOKS[H].shape;
    let ticket = Ticket::take(old);
    let block = call!(CONTROL.real[H], old, b, c);
    if let Some(ticket) = ticket {
        let to_nothing = b == 0 || (shape == Shape::ReallocArray && c == 0);
        if block != 0 || to_nothing { retire(ticket, event::FREED, H) } else { ticket.put_back() }
    }
    let size = requested(shape, old, b, c);
    if countdown::is_sampled(size) { sampled(block, size, H) } else { passed(block) }
}

#[inline(always)]
fn is_small(size: u64) -> bool {
    (1..=LARGEST_SMALL).contains(&size)
}

/// What pymalloc passes on is sampled by the hook of `malloc`.
#[inline(always)]
pub fn allocate_small<const H: usize>(context: u64, b: u64, c: u64) -> u64 {
    match is_small(requested(HOOKS[H].shape, context, b, c)) {
        true => allocate::<H>(context, b, c),
        false => call!(CONTROL.real[H], context, b, c),
    }
}

#[inline(always)]
pub fn free_small<const H: usize>(context: u64, block: u64) -> u64 {
    if tickets::may_have(block) {
        forget(block, event::FREED, H);
    }
    call!(CONTROL.real[H], context, block)
}

#[inline(always)]
pub fn reallocate_small<const H: usize>(context: u64, old: u64, size: u64) -> u64 {
    let ticket = Ticket::take(old);
    let block = call!(CONTROL.real[H], context, old, size);
    if let Some(ticket) = ticket {
        if block != 0 { retire(ticket, event::FREED, H) } else { ticket.put_back() }
    }
    // A large block that shrinks stays with `realloc`, whose hook may just have sampled it.
    let chosen = is_small(size) && countdown::is_sampled(size) && !tickets::may_have(block);
    if chosen { sampled(block, size, H) } else { block }
}

/// A sampled block from the twin, or zero to have the caller jump to the real operator.
pub extern "C" fn try_new<const H: usize>(size: u64, alignment: u64) -> u64 {
    if !countdown::is_sampled(size) {
        return 0;
    }
    // A `std::nothrow_t` is empty, so any address will do as one.
    let tag = (&raw const CONTROL).addr() as u64;
    let aligned = matches!(HOOKS[H].shape, Shape::New { aligned: true, .. });
    let second = if aligned { alignment } else { tag };
    sampled(call!(CONTROL.twin[H], size, second, tag), size, H)
}
