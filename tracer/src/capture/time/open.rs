//! The timed calls that one thread is inside, and the blocks that it has allocated in them.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::time::{Counts, Readings};

use super::counters::Moment;
use crate::capture::catalog::OpId;
use crate::capture::heap::{Held, Pool, ProcessHeap};
use crate::model::Nanos;

/// Calls nested deeper than this are not timed.
const MAX_OPEN: usize = 1 << 16;
const MIN_JOURNAL: usize = 1024;
/// A call that keeps more blocks than this, such as a whole training run, loses count of them.
const MAX_JOURNAL: usize = 1 << 19;

/// What tells a call's end from those of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// A marked op's place on one of the thread's stacks of ops.
    Marked { source: u64, depth: u32 },
    /// A function's frame.
    Native { sp: u64, return_address: u64, has_tail_calls: bool },
}

pub struct Open {
    pub name: OpId,
    pub identity: Identity,
    pub start: Nanos,
    pub moment: Moment,
    /// The thread's `counted` time of this name, then.
    counted: Nanos,
    /// How many bytes and blocks the thread had allocated, if they were being seen.
    allocated: Option<(u64, u64)>,
}

struct Block {
    ordinal: u64,
    pool: Pool,
    address: u64,
    held: Held,
}

#[derive(Default)]
pub struct Calls {
    /// Outermost first.
    pub open: Vec<Open>,
    sequence: Option<u64>,
    /// For the record with this sequence number.
    pub readings: Option<(u32, Box<Readings>)>,
    /// While any call is open: the time that the ended calls of each name have covered.
    counted: FxHashMap<OpId, Nanos>,
    bytes: u64,
    blocks: u64,
    /// Those that may still be live, oldest first.
    journal: Vec<Block>,
    journal_limit: usize,
    /// The journal lacks blocks with ordinals below this.
    forgotten: u64,
}

impl Calls {
    /// Takes in a record's counts. Returns them, and how many open calls were given up on because
    /// an earlier record was lost: it may have been the end of any.
    pub fn observe(&mut self, counts: Counts) -> (Moment, usize) {
        let in_order =
            self.sequence.replace(counts.sequence).is_none_or(|last| last + 1 == counts.sequence);
        let readings =
            self.readings.take().filter(|(sequence, _)| *sequence == counts.sequence as u32);
        let lost = if in_order { 0 } else { self.open.drain(..).count() };
        (Moment { counts, readings: readings.map(|(_, readings)| readings) }, lost)
    }

    pub fn begin(
        &mut self,
        name: OpId,
        identity: Identity,
        start: Nanos,
        moment: Moment,
        sees_heap: bool,
    ) {
        if self.open.is_empty() {
            self.counted.clear();
            self.journal.clear();
        }
        if self.open.len() < MAX_OPEN {
            let counted = self.counted.get(&name).copied().unwrap_or(0);
            let allocated = sees_heap.then_some((self.bytes, self.blocks));
            self.open.push(Open { name, identity, start, moment, counted, allocated });
        }
    }

    /// The part of a call's `duration` that no call of the same name inside it has covered. Working
    /// from the inside keeps a call that never ends from hiding later ones.
    pub fn uncounted(&mut self, call: &Open, duration: Nanos) -> Nanos {
        let counted = self.counted.entry(call.name).or_default();
        let uncounted = duration.saturating_sub(counted.saturating_sub(call.counted));
        *counted += uncounted;
        uncounted
    }

    pub fn allocated(&mut self, heap: &ProcessHeap, pool: Pool, address: u64, held: Held) {
        self.journal.push(Block { ordinal: self.blocks, pool, address, held });
        self.blocks += 1;
        self.bytes += held.size;
        if self.journal.len() > self.journal_limit.max(MIN_JOURNAL) {
            self.live_since(heap, 0);
            if self.journal.len() > MAX_JOURNAL {
                self.journal.drain(..self.journal.len() - MAX_JOURNAL / 2);
                self.forgotten = self.journal[0].ordinal;
            }
            self.journal_limit = self.journal.len() * 2;
        }
    }

    /// The bytes that were allocated during `call`, and how many of them are still live.
    pub fn memory(&mut self, heap: &ProcessHeap, call: &Open) -> Option<(u64, Option<u64>)> {
        let (bytes, blocks) = call.allocated?;
        Some((
            self.bytes - bytes,
            (blocks >= self.forgotten).then(|| self.live_since(heap, blocks)),
        ))
    }

    /// Also drops the blocks since `ordinal` that have been freed.
    fn live_since(&mut self, heap: &ProcessHeap, ordinal: u64) -> u64 {
        let first = self.journal.partition_point(|block| block.ordinal < ordinal);
        let mut recent = self.journal.split_off(first);
        let (mut seen, mut live) = (FxHashSet::default(), 0);
        recent.reverse();
        // Only the last block at an address can be the one that is there now.
        recent.retain(|block| {
            let is_last = seen.insert((block.pool, block.address));
            let bytes =
                if is_last { heap.remaining(block.pool, block.address, block.held) } else { 0 };
            live += bytes;
            bytes > 0
        });
        self.journal.extend(recent.into_iter().rev());
        live
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::catalog::Catalog;
    use crate::capture::heap::Ledger;
    use crate::model::ProcessId;

    #[test]
    fn a_call_that_keeps_too_many_blocks_loses_count_and_spoils_no_inner_one() {
        let (mut heap, mut ledger, mut calls) =
            (ProcessHeap::default(), Ledger::default(), Calls::default());
        let (site, name) = (ledger.add_site(ProcessId(0), None), Catalog::default().op("op"));
        let many = 3 * MAX_JOURNAL as u64;
        for (depth, addresses) in [(0, 0..many), (1, many..many + 10)] {
            calls.begin(name, Identity::Marked { source: 0, depth }, 0, Moment::default(), true);
            for address in addresses {
                let held = heap.allocate(&mut ledger, Pool::Blocks(0), address, 1, site, 0);
                calls.allocated(&heap, Pool::Blocks(0), address, held);
            }
        }
        assert!(calls.journal.len() <= 2 * MAX_JOURNAL);
        for expected in [(10, Some(10)), (many + 10, None)] {
            let call = calls.open.pop().unwrap();
            assert_eq!(calls.memory(&heap, &call), Some(expected));
        }
    }
}
