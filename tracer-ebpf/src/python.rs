//! Adding the current thread's Python frames to a stack.
//!
//! A frame is its code's id and an instruction. The id is a hash of what names the code, not of
//! its address alone, which Python reuses. The first time an id is seen, the object's bytes go to
//! the collector, so the name is there even if the object or the process is gone by then.

use tracer_common::event::{Pair, Tag, end};
use tracer_common::kernel::Field;
use tracer_common::mix;
use tracer_common::process::Settings;
use tracer_common::python::{
    BYTES_DATA, LENGTH, Layout, MAX_LINE_TABLE, MAX_PYTHON_FRAMES, MAX_TEXT,
};

use crate::helpers::{Body, copy_user_bytes, read_user, repeat};
use crate::maps;
use crate::ring::{Record, Urgency};
use crate::stack::{push, send_ranges};
use crate::task::Task;
use crate::thread::Thread;

/// How many interpreters and thread states are searched for the thread's own.
const MAX_SEARCH: u32 = 8192;
/// In place of the next interpreter: the search has yet to read the first.
const NOT_BEGUN: u64 = 1;
/// Covers the fields of a code object, and the header of any string.
const HEADER_BYTES: u64 = 192;

#[repr(C)]
pub struct PythonWalk {
    layout: Layout,
    watches_code: u64,
    pub image: u64,
    /// The thread's `pthread_t`.
    pthread: u64,
    /// Its thread state when last seen. Checked before each use.
    pub state: u64,
    next_interpreter: u64,
    frame: u64,
    /// The code object being identified, and its id so far.
    code: u64,
    id: u64,
    tail: [u64; 8],
}

#[inline(always)]
pub fn walk(thread: &mut Thread) {
    let walk = &mut thread.python;
    let has_python =
        |settings: &&Settings| settings.image == walk.image && settings.python.interpreters != 0;
    let Some(settings) = maps::settings(thread.ids.pid).filter(has_python) else { return };
    walk.layout = settings.python;
    walk.watches_code = settings.watches_code.into();
    walk.pthread = Task::current().get(Field::TaskThreadPointer);
    walk.frame = 0;
    walk.next_interpreter = NOT_BEGUN;
    repeat::<_, FindFrame>(MAX_SEARCH, thread);
    if thread.python.frame != 0 {
        thread.walk.stack.body.python_end = end::CUT;
        repeat::<_, PythonFrame>(MAX_PYTHON_FRAMES - 1, thread);
    }
}

/// Tries the remembered thread state, then every one of every interpreter. The thread need not
/// hold the GIL, so the interpreter's own idea of the current one is no use.
struct FindFrame;

impl Body<Thread> for FindFrame {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        let (walk, layout) = (&thread.python, &thread.python.layout);
        if let Some(frame) = layout.current_frame(&mut Direct, walk.state, walk.pthread) {
            thread.python.frame = frame;
            return false;
        }
        let (mut state, mut interpreter) = (0, walk.next_interpreter);
        if interpreter == NOT_BEGUN {
            interpreter = read_user(layout.interpreters);
        } else if walk.state != 0 {
            state = read_user(walk.state + u64::from(layout.thread_next));
        }
        let more = state != 0 || interpreter != 0;
        if state == 0 && interpreter != 0 {
            state = read_user(interpreter + u64::from(layout.interpreter_threads));
            interpreter = read_user(interpreter + u64::from(layout.interpreter_next));
        }
        (thread.python.state, thread.python.next_interpreter) = (state, interpreter);
        more
    }
}

/// Reads single words, where a window would not be used twice. What cannot be read is zero.
struct Direct;

impl tracer_common::Words for Direct {
    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        Some(read_user(address))
    }
}

struct PythonFrame;

impl Body<Thread> for PythonFrame {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        let walk = &mut thread.python;
        let Some(frame) = walk.layout.read_frame(&mut thread.memory, walk.frame) else {
            return false;
        };
        (walk.frame, walk.code, walk.id) = (frame.previous, frame.code, 0);
        if frame.code != 0 {
            match maps::cached(cache_key(walk.image, frame.code)) {
                Some(id) if walk.watches_code != 0 => walk.id = id,
                _ => identify(thread),
            }
        }
        push(thread, thread.python.id);
        push(thread, frame.position.0);
        if thread.python.frame == 0 {
            thread.walk.stack.body.python_end = end::ROOT;
        }
        thread.python.frame != 0
    }
}

#[inline(always)]
fn cache_key(image: u64, code: u64) -> u64 {
    mix(!image, code)
}

/// The code object at `code` is being destroyed.
#[inline(always)]
pub fn forget_code(pid: u32, code: u64) {
    if let Some(identity) = maps::identity(pid) {
        maps::uncache(cache_key(identity.image, code));
    }
}

/// Works out the id of the frame's code, and sends the object if that is new.
#[inline(always)]
fn identify(thread: &mut Thread) {
    let walk = &mut thread.python;
    let first_line: u32 = read_user(walk.code + u64::from(walk.layout.code_first_line));
    walk.id = mix(mix(walk.image, walk.code), first_line.into());
    thread.walk.ranges[3] = [walk.code, walk.code + HEADER_BYTES];
    let [name, file, lines, _] = &mut thread.walk.ranges;
    add_part(walk, name, walk.layout.code_name, walk.layout.ascii_data.into(), MAX_TEXT * 4);
    add_part(walk, file, walk.layout.code_file, walk.layout.ascii_data.into(), MAX_TEXT * 4);
    add_part(walk, lines, walk.layout.code_lines, BYTES_DATA, MAX_LINE_TABLE);

    if !maps::was_sent(thread.python.id) {
        send_ranges(thread);
        if thread.walk.failed != 0 || !send_code(thread) {
            thread.walk.failed = 1;
            return;
        }
    }
    let walk = &thread.python;
    if walk.watches_code != 0 {
        maps::cache(cache_key(walk.image, walk.code), walk.id);
    }
}

#[inline(never)]
fn send_code(thread: &Thread) -> bool {
    let walk = &thread.python;
    let sent =
        Record::new(Tag::Code, thread.ids, Pair(walk.id, walk.code)).try_send(Urgency::Later);
    if sent {
        maps::mark_sent(walk.id);
    }
    sent
}

/// Hashes the length and the end of one of a code's name, file and line table.
#[inline(never)]
fn add_part(walk: &mut PythonWalk, range: &mut [u64; 2], field: u16, data: u64, max_bytes: u64) {
    let object: u64 = read_user(walk.code + u64::from(field));
    let length: u64 = read_user(object + LENGTH);
    let hashed = length.min(size_of_val(&walk.tail) as u64);
    walk.tail = [0; 8];
    copy_user_bytes(&mut walk.tail, object + data + length - hashed, hashed);
    walk.id = walk.tail.into_iter().fold(mix(walk.id, length), mix);
    // A character takes up to four bytes.
    let bytes = if data == BYTES_DATA { length } else { length << 2 };
    *range = [object, object + HEADER_BYTES + bytes.min(max_bytes)];
}
