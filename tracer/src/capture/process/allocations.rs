//! Applying a process's allocator events to its heap.

use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Header, Heap, Tag};

use super::Tracee;
use crate::capture::Shared;
use crate::capture::catalog::{SiteKey, Sizes};
use crate::capture::heap::{Freer, Pool};
use crate::model::{RecentOp, SiteId};

impl Tracee {
    pub fn on_heap(&mut self, shared: &mut Shared, tag: Tag, header: &Header, event: &Heap) {
        let Some(function) = shared.catalog.function(header.detail) else { return };
        let (pool, sizes, tid, address) =
            (function.pool, function.sizes, header.tid, event.address);
        let size = match sizes {
            Sizes::AsAsked | Sizes::UpTo(_) => event.size,
            Sizes::Pages => event.size.checked_next_multiple_of(PAGE_BYTES).unwrap_or(0),
            Sizes::Fixed(size) => size,
        };
        match tag {
            Tag::Allocated if matches!(sizes, Sizes::UpTo(most) if size > most) => {
                self.heap.finish_move(&mut shared.ledger, tid, pool, Freer::Caller(0));
            }
            Tag::Allocated => {
                let site = self.site(shared, header, event.stack);
                let moved = self.heap.finish_move(&mut shared.ledger, tid, pool, Freer::Site(site));
                if pool != Pool::Mappings || moved != Some(false) || self.is_anonymous(address) {
                    self.heap.allocate(
                        &mut shared.ledger,
                        pool,
                        address,
                        size,
                        site,
                        shared.catalog.now,
                    );
                }
            }
            // `munmap` refuses an address inside a page.
            Tag::Freed if sizes == Sizes::Pages && !address.is_multiple_of(PAGE_BYTES) => {}
            Tag::Freed => {
                let by = if header.extra == 0 {
                    Freer::Site(self.site(shared, header, event.stack))
                } else {
                    Freer::Caller(event.stack)
                };
                let known = self.heap.free(&mut shared.ledger, pool, address, size, by);
                if pool == Pool::Blocks(0) {
                    self.threads.get(tid).last_free = Some((address, known));
                }
            }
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

    /// `mremap` does not say what it moved. One that we never saw mapped may be a file.
    fn is_anonymous(&self, address: u64) -> bool {
        let mappings = self.proc.mappings().unwrap_or_default();
        mappings.iter().any(|mapping| mapping.range.contains(&address) && mapping.inode == 0)
    }

    fn site(&mut self, shared: &mut Shared, header: &Header, stack: u64) -> SiteId {
        let (tid, time) = (header.tid, shared.catalog.now);
        let stack = self.stack(shared, tid, stack);
        if self.last_progress.is_none()
            && self.recent_ops.back().is_none_or(|last| last.stack != stack)
        {
            self.remember_op(RecentOp { time, tid, op: None, stack });
        }
        let thread = self.threads.id(&mut shared.catalog, &self.record, tid);
        let key =
            SiteKey { thread, stack, function: header.detail, op: self.current_op(tid, time) };
        shared.catalog.site(key, &mut shared.ledger)
    }
}
