//! Turning the current thread's stack into an id.
//!
//! The first pass only hashes the frames. If the collector has that id, as it nearly always does,
//! nothing more is needed. Otherwise a second pass sends them. A frame with no rule yet ends the
//! walk: the rest of the stack goes as a copy, and the collector finishes it and adds the rules.

use tracer_common::arch::RED_ZONE_BYTES;
use tracer_common::event::{
    self, FRAME_WORDS, Frames, LAST_STACK, NO_STACK, Tag, WINDOW_BYTES, end,
};
use tracer_common::jvm::{compiled_word, interpreted_word};
use tracer_common::kernel::Field;
use tracer_common::mix;
use tracer_common::time::SAMPLED;
use tracer_common::unwind::{Base, Cursor, MAX_NATIVE_FRAMES, Rule, Step, rule_key};

use crate::helpers::{Body, opaque, read_user, repeat};
use crate::jvm;
use crate::maps::{self, RULES};
use crate::python;
use crate::ring::{self, Record, Urgency};
use crate::task::Task;
use crate::thread::{Loaded, Thread};

/// The most of a stack that one event copies. The next event gets further.
const MAX_COPY_BYTES: u64 = 1 << 20;
/// How much is copied of a stack whose top is unknown, such as a coroutine's.
const BLIND_COPY_BYTES: u64 = 64 << 10;
/// A stack's top is no further than this from its pointer.
const MAX_STACK_BYTES: u64 = 1 << 30;

const PLAIN_RUN: u32 = 6;

#[repr(C)]
pub struct Walk {
    /// Where to begin. The caller sets it.
    pub start: Cursor,
    /// Non-zero to send a copy of the whole stack, however full the ring is. The caller sets it.
    pub verbatim: u32,
    sending: u32,
    /// Part of the stack did not fit in the ring.
    pub failed: u32,
    /// A frame of Python's evaluation loop was passed.
    evaluates: u32,
    /// The previous frame's address and rule, which a recursive call has again.
    last_pc: u64,
    last_rule: Rule,
    /// The ranges of memory that `send_ranges` is to send.
    pub ranges: [[u64; 2]; 4],
    pub stack: Record<event::Stack>,
    frames: Record<Frames>,
}

impl Walk {
    /// Room that is free between walks.
    #[inline(always)]
    pub fn scratch<const N: usize>(&mut self) -> &mut [u64; N] {
        const { assert!(N <= FRAME_WORDS) };
        // SAFETY: the array is at least that long.
        unsafe { &mut *self.frames.body.as_mut_ptr().cast() }
    }
}

/// The id of the stack at `thread.walk.start`, which the collector has by the time this returns.
#[inline(always)]
pub fn capture(thread: &mut Thread) -> u64 {
    let Some(identity) = maps::identity(thread.ids.pid) else { return NO_STACK };
    thread.walk.stack.body.space = identity.space;
    thread.python.image = identity.image;
    thread.walk.sending = thread.walk.verbatim;
    thread.walk.failed = 0;
    repeat::<_, Pass>(1, thread);
    thread.walk.verbatim = 0;
    if thread.walk.failed == 0 { thread.walk.stack.body.id } else { NO_STACK }
}

struct Pass;

impl Body<Thread> for Pass {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        thread.memory.forget();
        let walk = &mut thread.walk;
        walk.evaluates = 0;
        walk.last_pc = !walk.start.pc;
        walk.stack.body.id = walk.stack.body.space;
        walk.stack.body.cursor = walk.start;
        walk.stack.body.words = 0;
        walk.stack.body.epoch = 0;
        walk.stack.body.native_end = end::RESUME;
        if walk.verbatim == 0 {
            walk.stack.body.native_end = end::CUT;
            repeat::<_, NativeFrame>(MAX_NATIVE_FRAMES - 1, thread);
        }

        let stack = &mut thread.walk.stack.body;
        if stack.epoch != 0 || stack.native_end == end::RESUME {
            stack.epoch = jvm::epoch(thread.ids.pid);
            stack.id = mix(stack.id, stack.epoch);
        }
        stack.native_words = stack.words;
        stack.python_end = end::ROOT;
        if thread.walk.evaluates != 0 || stack.native_end != end::ROOT {
            python::walk(thread);
        }

        let stack = &mut thread.walk.stack.body;
        let whole = stack.native_end != end::RESUME;
        stack.id = mix(stack.id, u64::from(stack.native_end << 8 | stack.python_end)) | 2;
        if thread.walk.sending != 0 {
            finish(thread);
            return false;
        }
        thread.walk.sending = 1;
        !(whole && maps::was_sent(stack.id))
    }
}

struct NativeFrame;

impl Body<Thread> for NativeFrame {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        if thread.walk.sending == 0 && pass_plain_frames(thread) {
            return true;
        }
        if thread.walk.stack.body.words >= MAX_NATIVE_FRAMES {
            return false;
        }
        let mut word = thread.walk.stack.body.cursor.pc;
        if word != thread.walk.last_pc {
            let Some(rule) = find_rule(rule_key(thread.walk.stack.body.space, word)) else {
                thread.walk.stack.body.native_end = end::RESUME;
                return false;
            };
            (thread.walk.last_pc, thread.walk.last_rule) = (word, rule);
        }
        let mut found = Some(thread.walk.last_rule);
        if let Some(guard) = found.filter(|rule| rule.is(Base::Guard)) {
            word = compiled_word(guard, word, read_user);
            let stack = &thread.walk.stack.body;
            found = find_rule(rule_key(stack.space, word));
            if found.is_none() {
                // Other code is here now, and the collector will replace the guard.
                maps::uncache(rule_key(stack.space, stack.cursor.pc));
            }
        }
        let Some(rule) = found else {
            thread.walk.stack.body.native_end = end::RESUME;
            return false;
        };
        if rule.interprets() {
            word = interpreted_word(rule, &thread.walk.stack.body.cursor, &mut thread.memory);
            thread.walk.stack.body.epoch = 1;
        }
        push(thread, word);
        thread.walk.evaluates |= u32::from(rule.evaluates);
        let step = rule.step(&mut thread.walk.stack.body.cursor, &mut thread.memory);
        if step == Step::Root {
            thread.walk.stack.body.native_end = end::ROOT;
        }
        step == Step::Caller
    }
}

/// Hashes up to [`PLAIN_RUN`] frames of the commonest sort without a call.
/// Returns whether it got through them all.
#[inline(always)]
fn pass_plain_frames(thread: &mut Thread) -> bool {
    let (walk, window) = (&mut thread.walk, &thread.memory.window.body);
    let stack = &mut walk.stack.body;
    let mut pass = || {
        let mut cursor = stack.cursor;
        if cursor.pc != walk.last_pc {
            walk.last_rule = bytemuck::cast(maps::cached(rule_key(stack.space, cursor.pc))?);
            walk.last_pc = cursor.pc;
        }
        let rule = walk.last_rule;
        if !rule.is(Base::Sp)
            || stack.words >= MAX_NATIVE_FRAMES
            || rule.step(&mut cursor, &mut Loaded(window)) != Step::Caller
        {
            return None;
        }
        walk.evaluates |= u32::from(rule.evaluates);
        (stack.id, stack.words, stack.cursor) =
            (mix(stack.id, stack.cursor.pc), stack.words + 1, cursor);
        Some(())
    };
    (0..PLAIN_RUN).all(|_| pass().is_some())
}

#[inline(always)]
fn find_rule(key: u64) -> Option<Rule> {
    let rule = maps::cached(key).or_else(|| {
        // SAFETY: the value is copied at once.
        let rule = *unsafe { RULES.get(key) }?;
        maps::cache(key, rule);
        Some(rule)
    })?;
    Some(bytemuck::cast(rule))
}

/// Adds a word to the stack.
#[inline(always)]
pub fn push(thread: &mut Thread, word: u64) {
    let stack = &mut thread.walk.stack.body;
    stack.id = mix(stack.id, word);
    stack.words += 1;
    if thread.walk.sending != 0 {
        queue(thread, word);
    }
}

#[inline(never)]
fn queue(thread: &mut Thread, word: u64) {
    let index = opaque(u64::from(thread.walk.stack.body.words - 1)) as usize % FRAME_WORDS;
    thread.walk.frames.body[index] = word;
    if index == FRAME_WORDS - 1 {
        send_frames(thread, FRAME_WORDS as u32);
    }
}

#[inline(always)]
fn send_frames(thread: &mut Thread, count: u32) {
    let walk = &mut thread.walk;
    walk.frames.header = ring::header(Tag::Frames, thread.ids);
    walk.frames.header.detail = count as u16;
    walk.frames.header.extra = walk.stack.body.words - count;
    walk.failed |= u32::from(!walk.frames.try_send(Urgency::Later));
}

/// Sends what is left of the stack.
#[inline(never)]
fn finish(thread: &mut Thread) {
    send_frames(thread, thread.walk.stack.body.words % FRAME_WORDS as u32);
    let resumes = thread.walk.stack.body.native_end == end::RESUME;
    if resumes {
        thread.walk.stack.body.id = LAST_STACK;
        if thread.walk.verbatim != 0 || !ring::is_crowded() {
            choose_stack_ranges(thread);
            send_ranges(thread);
        }
    }
    let walk = &mut thread.walk;
    walk.stack.header = ring::header(Tag::Stack, thread.ids);
    // Each event comes as a copy until the collector has added the rules. But nearly every sample
    // is at a new address, so waking it for those would gain nothing.
    let urgent = resumes && thread.ids.tid & SAMPLED == 0;
    if walk.failed != 0 || !walk.stack.try_send(if urgent { Urgency::Now } else { Urgency::Later })
    {
        walk.failed = 1;
    } else if !resumes {
        maps::mark_sent(walk.stack.body.id);
    }
}

/// From the cursor to the top of its stack; and if that is a signal handler's own, the one that
/// the handler interrupted.
#[inline(never)]
pub fn choose_stack_ranges(thread: &mut Thread) {
    let task = Task::current();
    let mut sp = thread.walk.stack.body.cursor.sp;
    thread.walk.ranges = [[0; 2]; 4];
    let base: u64 = task.get(Field::TaskAltStack);
    let size: u64 = task.get(Field::TaskAltStackSize);
    if sp.wrapping_sub(base) < size {
        thread.walk.ranges[1] = [sp - RED_ZONE_BYTES, (base + size).min(sp + MAX_COPY_BYTES)];
        sp = thread.interrupted_sp;
    }
    // The C library puts a thread's control block at the top of its stack.
    let to_thread = task.get::<u64>(Field::TaskThreadPointer).wrapping_sub(sp);
    let to_start = task.memory(Field::MemoryStack).wrapping_add(8).wrapping_sub(sp);
    let length = to_thread.min(to_start);
    let length =
        if length < MAX_STACK_BYTES { length.min(MAX_COPY_BYTES) } else { BLIND_COPY_BYTES };
    thread.walk.ranges[0] = [sp.wrapping_sub(RED_ZONE_BYTES), sp + length];
}

/// Sends the windows that cover `walk.ranges`, leaving out those that are not resident.
#[inline(always)]
pub fn send_ranges(thread: &mut Thread) {
    thread.memory.window.header = ring::header(Tag::Window, thread.ids);
    repeat::<_, NextWindow>((3 * MAX_COPY_BYTES / WINDOW_BYTES) as u32, thread);
}

struct NextWindow;

impl Body<Thread> for NextWindow {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        let Some(range) = thread.walk.ranges.iter_mut().find(|[from, to]| from < to) else {
            return false;
        };
        let start = range[0] & !(WINDOW_BYTES - 1);
        range[0] = start.saturating_add(WINDOW_BYTES);
        if thread.memory.load(start) && !thread.memory.window.try_send(Urgency::Later) {
            thread.walk.failed = 1;
            return false;
        }
        true
    }
}
