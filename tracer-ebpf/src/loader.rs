//! Following the dynamic loader, which calls `_dl_debug_state` around every change for the sake
//! of debuggers. Its list arrives in order with the stacks, so a library is known even if it is
//! unloaded, or the process gone, before the collector could read `/proc`.

use tracer_common::event::{Pair, Tag};
use tracer_common::kernel::Field;
use tracer_common::mix;
use tracer_common::probe::Cookie;

use crate::helpers::{Body, copy_kernel_text, copy_user_text, now, read_kernel, read_user, repeat};
use crate::maps;
use crate::ring::{self, Record, Urgency};
use crate::task::{Task, address_of};
use crate::thread::Thread;

const AT_PHDR: u64 = 3;
const AT_ENTRY: u64 = 9;
const PT_DYNAMIC: u32 = 2;
const PT_PHDR: u32 = 6;
const DT_DEBUG: u32 = 21;
const MAX_ENTRIES: u32 = 1024;
const MAX_LIBRARIES: u32 = 8192;
/// Values of `r_debug.r_state`.
const RT_CONSISTENT: u32 = 0;
const RT_DELETE: u32 = 2;

#[inline(always)]
pub fn changed(thread: &mut Thread, cookie: Cookie) {
    let Some(identity) = maps::identity(thread.ids.pid) else { return };
    let r_debug = thread.walk.start.pc.wrapping_add_signed((cookie.operand as i32).into());
    let [_version, first, _breakpoint, state]: [u64; 4] = read_user(r_debug);
    if state as u32 == RT_DELETE {
        identity.space = mix(identity.space, now());
        Record::new(Tag::Unloading, thread.ids, Pair(identity.space, 0)).send(Urgency::Later);
    } else if state as u32 == RT_CONSISTENT {
        list(thread, first, identity.space);
        Record::new(Tag::LibrariesListed, thread.ids, Pair(0, 0)).send(Urgency::Now);
    }
}

#[inline(always)]
fn list(thread: &mut Thread, first: u64, space: u64) {
    thread.search.at = first;
    thread.walk.stack.body.space = space;
    repeat::<_, NextLibrary>(MAX_LIBRARIES, thread);
}

/// Says what a process has just started, since it may be gone before the collector looks.
#[inline(always)]
pub fn announce_program(thread: &mut Thread, path: u64) {
    let entry = auxiliary(AT_ENTRY);
    let record = thread.large.library();
    record.header = ring::header(Tag::Program, thread.ids);
    (record.body.bias, record.body.dynamic) = (entry, 0);
    copy_kernel_text(&mut record.body.path, path);
    record.try_send(Urgency::Later);
}

/// Sends the list of a dying process whose loader may have had no probe yet. As a debugger does,
/// it gets there by the program's headers and its dynamic section.
#[inline(always)]
pub fn list_unprobed(thread: &mut Thread) {
    let Some(identity) = maps::identity(thread.ids.pid) else { return };
    let headers = auxiliary(AT_PHDR);
    // `p_vaddr` is the third word of a header's seven.
    let mut address_of =
        |kind| read_user::<u64>(search(thread, headers, 56, kind).wrapping_add(16));
    let dynamic = headers.wrapping_sub(address_of(PT_PHDR)).wrapping_add(address_of(PT_DYNAMIC));
    let r_debug: u64 = read_user(search(thread, dynamic, 16, DT_DEBUG).wrapping_add(8));
    list(thread, read_user(r_debug.wrapping_add(8)), identity.space);
}

/// An entry of the current process's auxiliary vector, or zero.
#[inline(never)]
fn auxiliary(key: u64) -> u64 {
    let vector = address_of(Task::current().get(Field::TaskMemory), Field::MemoryVector);
    let mut entries = (0..24).map(|index| read_kernel::<[u64; 2]>(vector + index * 16));
    entries.find(|entry| entry[0] == key).map_or(0, |entry| entry[1])
}

/// The address of the first entry of a table in the job that starts with `tag`, or zero.
#[inline(never)]
fn search(thread: &mut Thread, table: u64, stride: u64, tag: u32) -> u64 {
    thread.search = Search { at: table, stride, tag: tag.into() };
    repeat::<_, Search>(MAX_ENTRIES, thread);
    thread.search.at
}

#[repr(C)]
pub struct Search {
    at: u64,
    stride: u64,
    tag: u64,
}

impl Body<Thread> for Search {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        let search = &mut thread.search;
        let found = u64::from(read_user::<u32>(search.at));
        if found == search.tag {
            return false;
        }
        search.at = if found == 0 { 0 } else { search.at + search.stride };
        found != 0
    }
}

struct NextLibrary;

impl Body<Thread> for NextLibrary {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        // The public start of `struct link_map`.
        let [bias, path, dynamic, next]: [u64; 4] = read_user(thread.search.at);
        thread.search.at = next;
        let id = mix(mix(thread.walk.stack.body.space, dynamic), path);
        if dynamic != 0 && !maps::was_sent(id) {
            let record = thread.large.library();
            record.header = ring::header(Tag::Library, thread.ids);
            (record.body.bias, record.body.dynamic) = (bias, dynamic);
            copy_user_text(&mut record.body.path, path);
            if record.try_send(Urgency::Later) {
                maps::mark_sent(id);
            }
        }
        next != 0
    }
}
