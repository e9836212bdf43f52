//! Applying a process's allocator events to its heap.

use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Header, Heap, Tag};

use super::Tracee;
use crate::capture::Shared;
use crate::capture::catalog::{SiteKey, Sizes};
use crate::capture::gate;
use crate::capture::heap::{Freer, Pool};
use crate::model::{Mode, RecentOp, SiteId};

impl Tracee {
    pub fn on_heap(&mut self, shared: &mut Shared, tag: Tag, header: &Header, event: &Heap) {
        // After a step down, the ring still holds the last events of exact mode.
        let function = shared.catalog.function(header.detail);
        if header.detail == gate::FUNCTION {
            return self.on_gate_report(shared, header, event);
        }
        let Some(function) = function.filter(|_| shared.mode != Mode::Pages) else { return };
        let (pool, sizes, tid, address) =
            (function.pool, function.sizes, header.tid, event.address);
        let in_total = function.kind.class.in_total();
        let size = match sizes {
            Sizes::AsAsked | Sizes::UpTo(_) => event.size,
            Sizes::Pages => event.size.checked_next_multiple_of(PAGE_BYTES).unwrap_or(0),
            Sizes::Fixed(size) => size,
        };
        if let Some(budget) = &mut shared.budget {
            let frames =
                (tag == Tag::Allocated).then(|| self.stacks.depth(&shared.catalog, event.stack));
            budget.spend(shared.catalog.now, frames, function.stepped);
        }
        match tag {
            Tag::Allocated if matches!(sizes, Sizes::UpTo(most) if size > most) => {
                self.heap.finish_move(&mut shared.ledger, tid, pool, Freer::Caller(0));
            }
            Tag::Allocated => {
                let site = self.site(shared, header, event.stack);
                let moved = self.heap.finish_move(&mut shared.ledger, tid, pool, Freer::Site(site));
                if pool != Pool::Mappings || moved != Some(false) || self.is_anonymous(address) {
                    let held = self.heap.allocate(
                        &mut shared.ledger,
                        pool,
                        address,
                        size,
                        site,
                        shared.catalog.now,
                    );
                    if in_total {
                        self.time_allocation(tid, pool, address, held);
                    }
                }
            }
            // `munmap` refuses an address inside a page.
            Tag::Freed if sizes == Sizes::Pages && !address.is_multiple_of(PAGE_BYTES) => {}
            Tag::Freed => self.on_free(shared, header, event, pool, size),
            Tag::Overmapped => {
                self.heap.free(&mut shared.ledger, pool, address, size, Freer::Caller(0));
            }
            Tag::Moving => {
                let known = self.heap.begin_move(&mut shared.ledger, tid, pool, address, size);
                self.threads.get(tid).last_free = Some((address, known));
            }
            Tag::MoveFailed => self.heap.cancel_move(tid, pool),
            Tag::MovedAway => {
                let site = self.site(shared, header, event.stack);
                self.heap.finish_move(&mut shared.ledger, tid, pool, Freer::Site(site));
            }
            _ => {}
        }
    }

    fn on_free(
        &mut self,
        shared: &mut Shared,
        header: &Header,
        event: &Heap,
        pool: Pool,
        size: u64,
    ) {
        let caller = if pool == Pool::Mappings { 0 } else { event.size };
        let by = if shared.options.free_stacks {
            Freer::Site(self.site(shared, header, event.stack))
        } else {
            Freer::Caller(caller)
        };
        let known = self.heap.free(&mut shared.ledger, pool, event.address, size, by);
        if pool != Pool::Blocks(0) {
            return;
        }
        // As a thread exits, glibc passes the blocks in its cache to `free` a second time.
        let in_libc = || {
            self.code
                .space
                .find(caller)
                .is_some_and(|module| self.code.plan(module).abort_message.is_some())
        };
        let doubtful = !known && in_libc();
        let thread = self.threads.get(header.tid);
        thread.last_free = Some((event.address, known));
        if doubtful {
            thread.doubtful_frees += 1;
        } else {
            shared.ledger.older_frees +=
                std::mem::take(&mut thread.doubtful_frees) + u64::from(!known);
        }
    }

    /// Frees the mappings that the job has given back by a system call of its own making.
    pub fn check_mappings(&mut self, shared: &mut Shared) {
        if self.heap.mappings().next().is_none() {
            return;
        }
        let mapped = self.proc.mappings().unwrap_or_default();
        if !self.still_runs(shared) {
            return;
        }
        for pair in mapped.windows(2).filter(|pair| pair[0].range.end < pair[1].range.start) {
            let (start, end) = (pair[0].range.end, pair[1].range.start);
            self.heap.free(
                &mut shared.ledger,
                Pool::Mappings,
                start,
                end - start,
                Freer::Caller(0),
            );
        }
    }

    /// `mremap` does not say what it moved. One that we never saw mapped may be a file.
    fn is_anonymous(&self, address: u64) -> bool {
        let mappings = self.proc.mappings().unwrap_or_default();
        mappings.iter().any(|mapping| mapping.range.contains(&address) && mapping.inode == 0)
    }

    pub(super) fn site(&mut self, shared: &mut Shared, header: &Header, stack: u64) -> SiteId {
        let key = self.site_key(shared, header, stack);
        shared.catalog.site(key, &mut shared.ledger)
    }

    pub(super) fn site_key(&mut self, shared: &mut Shared, header: &Header, stack: u64) -> SiteKey {
        let (tid, time) = (header.tid, shared.catalog.now);
        let stack = self.stack(shared, tid, stack);
        if self.last_progress.is_none()
            && self.recent_ops.back().is_none_or(|last| last.stack != stack)
        {
            self.remember_op(RecentOp { time, tid, op: None, stack });
        }
        let thread = self.threads.id(&mut shared.catalog, &self.record, tid);
        SiteKey { thread, stack, function: header.detail, op: self.current_op(tid, time) }
    }
}
