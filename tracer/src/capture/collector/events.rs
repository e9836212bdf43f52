//! Sending each record of the ring to the code that it is for.

use bytemuck::Pod;
use tracer_common::event::{Farewell, Header, LAST_STACK, Name, Pair, REMAINS, Stack, Tag};

use super::Collector;
use crate::capture::incident::{Stilled, text};
use crate::capture::process::Tracee;

/// The start of `bytes` as a `T`. The ring's records are aligned for any.
fn view<T: Pod>(bytes: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(bytes.get(..size_of::<T>())?).ok()
}

impl Collector {
    pub(super) fn handle(&mut self, record: &[u8]) {
        // A record of a process that is no longer followed has nowhere to go.
        let _: Option<()> = self.dispatch(record);
    }

    fn dispatch(&mut self, record: &[u8]) -> Option<()> {
        let (header, body) = record.split_at_checked(size_of::<Header>())?;
        let header: &Header = view(header)?;
        let (tag, tid) = (Tag::from_raw(header.tag)?, header.tid);
        self.advance(self.shared.clock.at(header.time));
        let (tracee, shared) = (self.tracees.get_mut(&header.pid)?, &mut self.shared);
        match tag {
            Tag::Allocated
            | Tag::Freed
            | Tag::Moving
            | Tag::MoveFailed
            | Tag::MovedAway
            | Tag::Overmapped => {
                tracee.on_heap(shared, tag, header, view(body)?);
            }
            Tag::PageFault => tracee.on_page_fault(shared, header, view(body)?),
            Tag::Covering => tracee.on_covering(shared, header, view(body)?),
            Tag::Frames => tracee.on_frames(header, view(body)?),
            Tag::Window if header.detail == REMAINS => tracee.stacks.java.on_remains(view(body)?),
            Tag::Window => tracee.on_window(tid, view(body)?),
            Tag::Stack => {
                let stack: &Stack = view(body)?;
                tracee.notice_space(shared, stack.space);
                tracee.on_stack(shared, tid, stack);
                tracee.sync(shared);
            }
            Tag::Code => {
                view(body).map(|&Pair(id, address)| tracee.on_code(shared, tid, id, address))?
            }
            Tag::ThreadSeen | Tag::ThreadExit => {
                tracee.threads.rename(
                    &mut shared.catalog,
                    &tracee.record,
                    tid,
                    text(view::<Name>(body)?),
                );
                if tag == Tag::ThreadExit {
                    tracee.end_thread_timing(shared, tid, view::<Farewell>(body)?.runtime);
                    tracee.threads.remove(tid);
                    if header.extra > 0 {
                        tracee.lose_thread(shared, tid);
                    }
                }
            }
            Tag::Fork => self.on_fork(header.pid, header.extra, view(body)?),
            Tag::Exec => self.on_exec(header.pid, view(body)?),
            Tag::Exit => view(body)
                .map(|&Pair(status, oom)| self.on_exit(header.pid, status as i32, oom != 0))?,
            Tag::Unloading => {
                tracee.change_space(shared, view::<Pair>(body)?.0);
                tracee.code.begin_unload();
            }
            Tag::Program => tracee.on_program(shared, view(body)?),
            Tag::Library => tracee.on_library(shared, view(body)?),
            Tag::LibrariesListed => {
                tracee.code.end_listing();
                tracee.revisit_gate(shared);
                tracee.sync(shared);
            }
            Tag::Op => match Tracee::snapshot_label(header, view(body)?) {
                Some(label) => {
                    tracee.time_op(shared, header, view(body)?, None);
                    self.snapshot(label);
                }
                None => tracee.on_op(shared, header, view(body)?),
            },
            Tag::Sample => tracee.on_sample(shared, tid, view(body)?),
            Tag::Switch => tracee.on_switch(shared, tid, shared.clock.at(header.time), view(body)?),
            Tag::Crossing => tracee.on_crossing(shared, header, view(body)?),
            Tag::Readings => tracee.on_readings(header, view(body)?),
            Tag::Signalled => tracee.dying.on_signal(header, view(body)?),
            Tag::Death => tracee.on_death(shared, header, view(body)?),
            Tag::Pose => {
                let stack = tracee
                    .threads
                    .get(tid)
                    .incoming
                    .last
                    .take()
                    .filter(|_| u64::from(header.extra) == LAST_STACK)?;
                self.caught.insert(tid, Stilled { pose: *view(body)?, stack: *stack });
            }
        }
        Some(())
    }
}
