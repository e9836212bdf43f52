//! Following the dynamic loader, which calls `_dl_debug_state` around every change for the sake
//! of debuggers. Its list arrives in order with the stacks, so a library is known even if it is
//! unloaded, or the process gone, before the collector could read `/proc`.

use tracer_common::event::{Pair, Tag};
use tracer_common::mix;
use tracer_common::probe::Cookie;

use crate::helpers::{Body, copy_user_text, now, read_user, repeat};
use crate::maps;
use crate::ring::{self, Record, Urgency};
use crate::thread::Thread;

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
        thread.next_library = first;
        thread.walk.stack.body.space = identity.space;
        repeat::<_, NextLibrary>(MAX_LIBRARIES, thread);
        Record::new(Tag::LibrariesListed, thread.ids, Pair(0, 0)).send(Urgency::Now);
    }
}

struct NextLibrary;

impl Body<Thread> for NextLibrary {
    #[inline(always)]
    fn run(thread: &mut Thread) -> bool {
        // The public start of `struct link_map`.
        let [bias, path, dynamic, next]: [u64; 4] = read_user(thread.next_library);
        thread.next_library = next;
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
