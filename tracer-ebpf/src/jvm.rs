//! What a JVM's stacks need beyond unwind rules.
//!
//! The collector names Java frames from the JVM's memory, which a dying process takes with it. So
//! each dying thread first sends the *remains*: whatever a word of its stack leads to, if that
//! word looks like a method or an address in the code cache. A wrong guess only sends too much.

use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::btf_map;
use bytemuck::{Pod, Zeroable};
use tracer_common::event::{REMAINS, Tag, WINDOW_BYTES};
use tracer_common::jvm::{FREE_SEGMENT, Layout};
use tracer_common::process::MAX_PROCESSES;
use tracer_common::{Words, mix};

use crate::helpers::{Body, opaque, read_user, repeat};
use crate::maps::{self, ON_DEMAND};
use crate::ring::{self, Urgency};
use crate::stack;
use crate::thread::Thread;

/// By image, written once by the collector.
#[btf_map]
static JVMS: HashMap<u64, Layout, MAX_PROCESSES, ON_DEMAND> = HashMap::new();

/// Bounds the time that a thread's death is delayed by.
const MAX_STEPS: u32 = 1 << 17;
const MAX_RANGE_BYTES: u64 = 1 << 20;
/// Covers the fixed part of any structure that is followed.
const HEADER_BYTES: u64 = 128;
const QUEUE: usize = 16;

#[inline(always)]
fn layout(image: u64) -> Option<&'static Layout> {
    // SAFETY: a value is never changed, and outlives the programs that were running at its removal.
    unsafe { JVMS.get(image) }
}

/// See [`Layout::epoch`]. The result has a bit above the counter's set, and is zero for no JVM.
#[inline(never)]
pub fn epoch(pid: u32) -> u64 {
    let layout = maps::identity(pid).and_then(|identity| layout(identity.image));
    layout.map_or(0, |layout| 1 << 32 | u64::from(read_user::<u32>(layout.epoch)))
}

/// The work that is left, most urgent first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Search {
    image: u64,
    /// Of this thread's claims. What another thread has claimed may not have been sent yet.
    salt: u64,
    /// Ranges to send.
    queue: [[u64; 2]; QUEUE],
    queued: u64,
    /// Going back through a code heap's map: the address of the current byte, or zero.
    segment: u64,
    segments: u64,
    heap: u64,
    /// A word that may be a method, or zero.
    method: u64,
    /// Words to look at: a compiled method's metadata, and the stack.
    metadata: [u64; 2],
    stack: [u64; 2],
}

impl Search {
    #[inline(always)]
    fn of(thread: &mut Thread) -> &mut Self {
        bytemuck::cast_mut(thread.walk.scratch::<{ size_of::<Search>() / 8 }>())
    }

    #[inline(always)]
    fn send(&mut self, start: u64, length: u64) {
        let index = opaque(self.queued) as usize % QUEUE;
        self.queue[index] = [start, start.wrapping_add(length.min(MAX_RANGE_BYTES))];
        self.queued += 1;
    }

    /// Whether this thread has yet to deal with the structure at `address`.
    #[inline(always)]
    fn claims(&self, address: u64) -> bool {
        let key = mix(self.salt, address);
        let new = !maps::was_sent(key);
        if new {
            maps::mark_sent(key);
        }
        new
    }
}

/// Sends what naming the Java frames at `thread.walk.start` will take.
#[inline(always)]
pub fn send_remains(thread: &mut Thread) {
    let Some(image) = maps::identity(thread.ids.pid).map(|identity| identity.image) else { return };
    let Some(layout) = layout(image) else { return };
    thread.walk.stack.body.cursor = thread.walk.start;
    stack::choose_stack_ranges(thread);
    thread.memory.forget();
    thread.memory.window.header = ring::header(Tag::Window, thread.ids);
    thread.memory.window.header.detail = REMAINS;
    let ([start, end], pc) = (thread.walk.ranges[0], thread.walk.start.pc);
    let salt = mix(!image, thread.ids.tid.into());
    let search = Search::of(thread);
    (search.image, search.salt, search.queued, search.segment) = (image, salt, 0, 0);
    (search.metadata, search.stack) = ([0; 2], [start & !7, end]);
    consider(search, layout, pc);
    repeat::<_, Advance>(MAX_STEPS, thread);
}

struct Advance;

impl Body<Thread> for Advance {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        let Some(layout) = layout(Search::of(thread).image) else { return false };
        let search = Search::of(thread);
        if search.queued != 0 {
            return send_window(thread);
        } else if search.segment != 0 {
            find_blob(search, layout);
        } else if search.method != 0 {
            follow_method(search, layout);
        } else if search.metadata[0] < search.metadata[1] {
            search.method = read_user(search.metadata[0]);
            search.metadata[0] += 8;
        } else if search.stack[0] < search.stack[1] {
            let slot = search.stack[0];
            search.stack[0] += 8;
            let word = thread.memory.word(slot).unwrap_or(0);
            consider(Search::of(thread), layout, word);
        } else {
            return false;
        }
        true
    }
}

#[inline(always)]
fn send_window(thread: &mut Thread) -> bool {
    let search = Search::of(thread);
    let range = &mut search.queue[opaque(search.queued - 1) as usize % QUEUE];
    let start = range[0] & !(WINDOW_BYTES - 1);
    range[0] = start.saturating_add(WINDOW_BYTES);
    search.queued -= u64::from(range[0] >= range[1]);
    let key = mix(!search.image, start);
    if !maps::was_sent(key) && thread.memory.load(start) {
        // The stacks themselves matter more.
        if ring::is_crowded() || !thread.memory.window.try_send(Urgency::Later) {
            return false;
        }
        maps::mark_sent(key);
    }
    true
}

#[inline(never)]
fn consider(search: &mut Search, layout: &Layout, word: u64) {
    search.method = if word >> 47 == 0 && word >> 20 != 0 { word } else { 0 };
    for heap in &layout.heaps {
        if heap.start <= word && word < heap.end {
            (search.heap, search.segments, search.method) = (heap.start, heap.segments, 0);
            search.segment = heap.segments + ((word - heap.start) >> (layout.segment_shift & 31));
        }
    }
}

#[inline(never)]
fn find_blob(search: &mut Search, layout: &Layout) {
    let segment = core::mem::take(&mut search.segment);
    search.send(segment, 1);
    match read_user::<u8>(segment) {
        0 => {}
        FREE_SEGMENT => return,
        back => return search.segment = segment - u64::from(back),
    }
    let block = search.heap + ((segment - search.segments) << (layout.segment_shift & 31));
    let blob = block + u64::from(layout.block_bytes);
    if !search.claims(blob) {
        return;
    }
    let field = |offset: u32| blob + u64::from(offset);
    if u32::from(read_user::<u16>(field(layout.blob_header_size))) != layout.nmethod_bytes {
        return search.send(block, 2 * HEADER_BYTES);
    }
    search.send(block, u64::from(read_user::<u32>(field(layout.blob_size))) + HEADER_BYTES);
    search.method = read_user(field(layout.nmethod_method));
    let [start, end] = layout.debug_info.locate(blob, read_user);
    search.send(start, end.wrapping_sub(start));
    let [start, end] = layout.metadata.locate(blob, read_user);
    search.send(start, end.wrapping_sub(start));
    search.metadata = [start, end];
}

#[inline(never)]
fn follow_method(search: &mut Search, layout: &Layout) {
    let method = core::mem::take(&mut search.method);
    let at = |address: u64, offset: u32| address.wrapping_add(offset.into());
    if !method.is_multiple_of(8) {
        return;
    }
    let entry: u64 = read_user(at(method, layout.method_entry));
    if entry < layout.code_start || entry >= layout.code_end || !search.claims(method) {
        return;
    }
    search.send(method, HEADER_BYTES);
    let constant: u64 = read_user(at(method, layout.method_constant));
    search.send(constant, u64::from(read_user::<u16>(at(constant, layout.constant_words))) * 8);
    let pool: u64 = read_user(at(constant, layout.constant_pool));
    search.send(pool, HEADER_BYTES);
    let entry = |index: u16| at(pool, layout.pool_bytes + u32::from(index) * 8);
    send_symbol(search, layout, entry(read_user(at(constant, layout.constant_name))));
    send_symbol(search, layout, entry(read_user(at(pool, layout.pool_source))));
    send_symbol(search, layout, at(read_user(at(pool, layout.pool_holder)), layout.class_name));
}

#[inline(never)]
fn send_symbol(search: &mut Search, layout: &Layout, slot: u64) {
    search.send(slot, 8);
    let symbol: u64 = read_user(slot);
    let length: u16 = read_user(symbol.wrapping_add(layout.symbol_length.into()));
    search.send(symbol, u64::from(length) + 8);
}
