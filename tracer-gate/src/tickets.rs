//! The set of sampled blocks that are live.
//!
//! Only a block's owner adds or removes it, so no two threads ever race on one address.

use core::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

const FILTER_BITS: u32 = 20;
const SLOT_BITS: u32 = 19;
/// How far from its first slot a block may be.
const REACH: usize = 32;
const NEAR_BITS: u32 = 11;
const NEAR_REACH: usize = 8;
/// No block has either address.
const VACANT: u64 = 0;
const MOVING: u64 = 1;

/// How many sampled blocks have each hash. Nearly every call reads one zero here and no more.
static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; _];
/// Tried first, so that a small heap does not fault in the pages of the large table one by one.
static NEAR_SLOTS: [AtomicU64; (1 << NEAR_BITS) + NEAR_REACH] =
    [const { AtomicU64::new(VACANT) }; _];
static SLOTS: [AtomicU64; (1 << SLOT_BITS) + REACH] = [const { AtomicU64::new(VACANT) }; _];

/// Neighbouring blocks share a cache line.
#[inline(always)]
fn filter(block: u64) -> &'static AtomicU8 {
    &FILTER[(block >> 4 ^ block >> (4 + FILTER_BITS)) as usize % FILTER.len()]
}

fn slots(block: u64) -> impl Iterator<Item = &'static AtomicU64> {
    let first = |bits| (block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - bits)) as usize;
    let near = &NEAR_SLOTS[first(NEAR_BITS)..][..NEAR_REACH];
    near.iter().chain(&SLOTS[first(SLOT_BITS)..][..REACH])
}

#[inline(always)]
pub fn may_have(block: u64) -> bool {
    filter(block).load(Relaxed) != 0
}

/// A sampled block's place in the set. Its number is not given out again until it is returned.
pub struct Ticket {
    slot: &'static AtomicU64,
    block: u64,
}

impl Ticket {
    /// `None` if there is no room.
    pub fn issue(block: u64) -> Option<Self> {
        // Far enough from wrapping for every thread that may be here at once.
        if filter(block).load(Relaxed) >= 128 {
            return None;
        }
        let claim = |slot: &&AtomicU64| {
            slot.load(Relaxed) == VACANT
                && slot.compare_exchange(VACANT, block, AcqRel, Relaxed).is_ok()
        };
        let slot = slots(block).find(claim)?;
        filter(block).fetch_add(1, Relaxed);
        Some(Self { slot, block })
    }

    /// Hides the block from a thread that is handed its address next.
    pub fn take(block: u64) -> Option<Self> {
        if block <= MOVING || !may_have(block) {
            return None;
        }
        let slot = slots(block).find(|slot| slot.load(Relaxed) == block)?;
        slot.compare_exchange(block, MOVING, AcqRel, Relaxed).ok()?;
        Some(Self { slot, block })
    }

    pub fn number(&self) -> u64 {
        core::ptr::from_ref(self.slot).addr() as u64
    }

    pub fn put_back(self) {
        self.slot.store(self.block, Release);
    }

    pub fn give_up(self) {
        filter(self.block).fetch_sub(1, Relaxed);
        self.slot.store(VACANT, Release);
    }
}
