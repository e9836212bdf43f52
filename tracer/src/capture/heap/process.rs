//! One process's live and recently freed blocks.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::blocks::{Blocks, Held};
use super::ledger::Ledger;
use super::ranges::{Cut, Ranges};
use crate::model::{Amount, Nanos, SiteId};

/// How many freed blocks are remembered, to explain a crash.
const RECENT_FREES: usize = 1 << 15;

/// The addresses that an allocator's blocks are told apart by. A pool's first block can have the
/// address of the `malloc` block that it is cut from, so each has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pool {
    Mappings,
    Blocks(u8),
}

/// Who freed a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freer {
    /// Only the address of the call is known.
    Caller(u64),
    Site(SiteId),
}

#[derive(Clone, Copy, Debug)]
pub struct Gone {
    pub address: u64,
    pub held: Held,
    pub by: Freer,
}

#[derive(Default)]
pub struct ProcessHeap {
    blocks: Vec<Blocks>,
    mappings: Ranges,
    /// By thread and pool: what a `realloc` or `mremap` in progress has taken out of the tables.
    /// It still counts as live, but another thread may be handed its address at any moment.
    moving: FxHashMap<(u32, Pool), Vec<Cut>>,
    recent: VecDeque<Gone>,
    /// Whether a freer's site is charged with what it frees.
    charges_freers: bool,
}

impl ProcessHeap {
    pub fn new(charges_freers: bool) -> Self {
        Self { charges_freers, ..Self::default() }
    }

    fn table(&mut self, index: u8) -> &mut Blocks {
        let index = usize::from(index);
        if index >= self.blocks.len() {
            self.blocks.resize_with(index + 1, Blocks::default);
        }
        &mut self.blocks[index]
    }

    fn settle(&mut self, ledger: &mut Ledger, cut: Cut, by: Freer) {
        let site = match by {
            Freer::Site(site) if self.charges_freers => Some(site),
            _ => None,
        };
        ledger.free(cut.held, cut.amount(), site);
        if self.recent.len() == RECENT_FREES {
            self.recent.pop_front();
        }
        self.recent.push_back(Gone { address: cut.address, held: cut.held, by });
    }

    fn take(&mut self, pool: Pool, address: u64, size: u64) -> Vec<Cut> {
        match pool {
            Pool::Mappings => self.mappings.remove(address..address.saturating_add(size)),
            Pool::Blocks(index) => Vec::from_iter(
                self.table(index).remove(address).map(|held| Cut::whole(address, held)),
            ),
        }
    }

    pub fn allocate(
        &mut self,
        ledger: &mut Ledger,
        pool: Pool,
        address: u64,
        size: u64,
        site: SiteId,
        time: Nanos,
    ) -> Held {
        match pool {
            Pool::Mappings => {
                self.free(ledger, pool, address, size, Freer::Site(site));
                let held = ledger.allocate(site, Amount::block(size), time);
                self.mappings.insert(address, held);
                held
            }
            Pool::Blocks(index) => {
                let held = ledger.allocate(site, Amount::block(size), time);
                if let Some(stale) = self.table(index).insert(address, held) {
                    ledger.unseen_frees += 1;
                    ledger.free(stale, stale.amount(), None);
                }
                held
            }
        }
    }

    /// Returns whether anything was known to be there.
    pub fn free(
        &mut self,
        ledger: &mut Ledger,
        pool: Pool,
        address: u64,
        size: u64,
        by: Freer,
    ) -> bool {
        let Pool::Blocks(index) = pool else {
            let cuts = self.take(pool, address, size);
            cuts.iter().for_each(|&cut| self.settle(ledger, cut, by));
            return !cuts.is_empty();
        };
        let held = self.table(index).remove(address);
        held.into_iter().for_each(|held| self.settle(ledger, Cut::whole(address, held), by));
        held.is_some()
    }

    /// Returns whether anything was known to be there.
    pub fn begin_move(
        &mut self,
        ledger: &mut Ledger,
        tid: u32,
        pool: Pool,
        address: u64,
        size: u64,
    ) -> bool {
        // The end of the thread's previous move was lost.
        self.finish_move(ledger, tid, pool, Freer::Caller(0));
        let cuts = self.take(pool, address, size);
        let known = !cuts.is_empty();
        self.moving.insert((tid, pool), cuts);
        known
    }

    /// Frees what the thread was moving, if it was. Returns whether that was known.
    pub fn finish_move(
        &mut self,
        ledger: &mut Ledger,
        tid: u32,
        pool: Pool,
        by: Freer,
    ) -> Option<bool> {
        let cuts = self.moving.remove(&(tid, pool))?;
        cuts.iter().for_each(|&cut| self.settle(ledger, cut, by));
        ledger.older_frees += u64::from(cuts.is_empty() && pool == Pool::Blocks(0));
        Some(!cuts.is_empty())
    }

    pub fn cancel_move(&mut self, tid: u32, pool: Pool) {
        for cut in self.moving.remove(&(tid, pool)).unwrap_or_default() {
            match pool {
                Pool::Mappings => self.mappings.restore(cut),
                Pool::Blocks(index) => drop(self.table(index).insert(cut.address, cut.held)),
            }
        }
    }

    /// Stops counting every block, without counting any as freed.
    pub fn abandon(&mut self, ledger: &mut Ledger) {
        let mut all = std::mem::replace(self, Self::new(self.charges_freers));
        let cuts =
            all.mappings.remove(0..u64::MAX).into_iter().chain(all.moving.into_values().flatten());
        cuts.for_each(|cut| ledger.drop_block(cut.held, cut.amount()));
        all.blocks
            .iter()
            .flat_map(Blocks::iter)
            .for_each(|(_, held)| ledger.drop_block(held, held.amount()));
    }

    /// How many bytes are left of the block that was allocated at `address` as `held`.
    pub fn remaining(&self, pool: Pool, address: u64, held: Held) -> u64 {
        let Pool::Blocks(index) = pool else {
            let pieces = self.mappings.within(address..address.saturating_add(held.size));
            return pieces
                .filter(|piece| (piece.site, piece.born) == (held.site, held.born))
                .map(|piece| piece.size)
                .sum();
        };
        let now = self.blocks.get(usize::from(index)).and_then(|blocks| blocks.get(address));
        if now == Some(held) { held.size } else { 0 }
    }

    pub fn mappings(&self) -> impl Iterator<Item = (u64, Held)> {
        self.mappings.iter()
    }

    pub fn live(&self) -> impl Iterator<Item = (u64, Held)> {
        let moving = self.moving.values().flatten().map(|cut| (cut.address, cut.held));
        self.blocks.iter().flat_map(Blocks::iter).chain(self.mappings.iter()).chain(moving)
    }

    /// Newest first.
    pub fn recently_freed(&self) -> impl Iterator<Item = &Gone> {
        self.recent.iter().rev()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{KindId, ProcessId, SiteAmount};

    const MALLOC: Pool = Pool::Blocks(0);
    const ANYONE: Freer = Freer::Caller(0);

    fn setup() -> (ProcessHeap, Ledger, [SiteId; 2]) {
        let mut ledger = Ledger::default();
        let sites = [(); 2].map(|()| ledger.add_site(ProcessId(0), Some((KindId(0), true))));
        (ProcessHeap::default(), ledger, sites)
    }

    fn amount(count: u64, bytes: u64) -> Amount {
        Amount { count, bytes }
    }

    #[test]
    fn an_address_reused_during_a_realloc_belongs_to_its_new_owner() {
        let (mut heap, mut ledger, [a, b]) = setup();
        heap.allocate(&mut ledger, MALLOC, 0x10, 100, a, 0);
        heap.begin_move(&mut ledger, 1, MALLOC, 0x10, 0);
        heap.allocate(&mut ledger, MALLOC, 0x10, 7, b, 0);
        assert_eq!(heap.finish_move(&mut ledger, 1, MALLOC, ANYONE), Some(true));
        heap.allocate(&mut ledger, MALLOC, 0x90, 200, a, 0);
        assert_eq!((ledger.live(), ledger.unseen_frees), (amount(2, 207), 0));
    }

    #[test]
    fn a_failed_move_leaves_the_block_as_it_was() {
        for pool in [MALLOC, Pool::Mappings] {
            let (mut heap, mut ledger, [a, _]) = setup();
            heap.allocate(&mut ledger, pool, 0x1000, 0x3000, a, 0);
            heap.begin_move(&mut ledger, 1, pool, 0x1000, 0x1000);
            heap.cancel_move(1, pool);
            assert!(heap.free(&mut ledger, pool, 0x1000, 0x3000, ANYONE));
            assert_eq!(ledger.close_tick(1).freed[0].amount, amount(1, 0x3000));
        }
    }

    #[test]
    fn a_mapping_counts_as_freed_with_its_last_piece() {
        let (mut heap, mut ledger, [a, _]) = setup();
        heap.allocate(&mut ledger, Pool::Mappings, 0x1000, 0x5000, a, 0);
        let mut unmap = |address, size| {
            heap.free(&mut ledger, Pool::Mappings, address, size, ANYONE);
            ledger.live()
        };
        assert_eq!(unmap(0x2000, 0x1000), amount(1, 0x4000));
        assert_eq!(unmap(0, 0x4000), amount(1, 0x2000));
        assert_eq!(unmap(0x4000, 0x9000), Amount::ZERO);
    }

    #[test]
    fn the_peak_keeps_what_each_site_held_at_that_moment() {
        let (mut heap, mut ledger, [a, b]) = setup();
        heap.allocate(&mut ledger, MALLOC, 0x10, 5 << 30, a, 3);
        heap.free(&mut ledger, MALLOC, 0x10, 0, ANYONE);
        heap.allocate(&mut ledger, MALLOC, 0x10, 40, b, 4);
        let peak = ledger.close_tick(9).peak.unwrap();
        let rows = [
            SiteAmount { site: a, amount: amount(1, 5 << 30) },
            SiteAmount { site: b, amount: Amount::ZERO },
        ];
        assert_eq!((peak.time, peak.sites.as_slice()), (3, rows.as_slice()));
        assert!(ledger.close_tick(10).peak.is_none());
    }

    #[test]
    fn a_lost_free_shows_when_the_address_is_handed_out_again() {
        let (mut heap, mut ledger, [a, _]) = setup();
        assert!(!heap.free(&mut ledger, MALLOC, 0x10, 0, ANYONE));
        heap.allocate(&mut ledger, MALLOC, 0x20, 8, a, 0);
        heap.allocate(&mut ledger, MALLOC, 0x20, 9, a, 0);
        let tick = ledger.close_tick(1);
        assert_eq!((tick.losses.unseen_frees, ledger.live()), (1, amount(1, 9)));
    }

    #[test]
    fn old_blocks_share_rows_that_span_their_ages() {
        let (mut heap, mut ledger, [a, _]) = setup();
        for address in 0..1000 {
            heap.allocate(&mut ledger, MALLOC, address, 1, a, 0);
            ledger.close_tick(0);
        }
        (0..1000).for_each(|address| assert!(heap.free(&mut ledger, MALLOC, address, 0, ANYONE)));
        let rows = ledger.close_tick(0).freed;
        assert!(rows.len() < 120);
        assert!(
            rows.iter().all(|row| row.amount.count <= u64::from(row.max_age - row.min_age) + 1)
        );
        assert_eq!(rows.iter().map(|row| row.amount.count).sum::<u64>(), 1000);
    }
}
