//! What is left of each tick's allocations.

use std::collections::VecDeque;

use crate::model::{Amount, Freed, Tick, TickId};

/// For each site, the ticks of which it still holds something, oldest first.
pub struct Cohorts(Vec<VecDeque<(u32, Amount)>>);

impl Cohorts {
    pub fn new(sites: usize) -> Self {
        Self(vec![VecDeque::new(); sites])
    }

    /// Plays a tick, calling `gone` with a site, a tick of birth and what went away of it.
    pub fn play(&mut self, index: usize, tick: &Tick, mut gone: impl FnMut(usize, usize, Amount)) {
        self.allocate(index, tick);
        for row in tick.freed.iter().chain(&tick.dropped) {
            self.free(index, row, |born, amount| gone(row.site.index(), born, amount));
        }
    }

    pub fn allocate(&mut self, index: usize, tick: &Tick) {
        for row in &tick.allocated {
            self.0[row.site.index()].push_back((index as u32, row.amount));
        }
    }

    /// Where the row leaves the age open, the oldest blocks are taken to have gone.
    pub fn free(&mut self, index: usize, row: &Freed, mut gone: impl FnMut(usize, Amount)) {
        let cohorts = &mut self.0[row.site.index()];
        let first = row.born(TickId::from_index(index)).0.0;
        let start = cohorts.partition_point(|&(born, _)| born < first);
        let mut owed = row.amount;
        // An earlier guess may have emptied the ticks that this row names: go on past them.
        for at in (start..cohorts.len()).chain((0..start).rev()) {
            let (born, left) = &mut cohorts[at];
            let taken = owed - (owed - *left);
            if !taken.is_zero() {
                *left -= taken;
                owed -= taken;
                gone(*born as usize, taken);
            }
            if owed.is_zero() {
                break;
            }
        }
        while cohorts.pop_back_if(|(_, left)| left.is_zero()).is_some() {}
        while cohorts.pop_front_if(|(_, left)| left.is_zero()).is_some() {}
    }

    /// A site's ticks of birth, with what is left of each.
    pub fn survivors(&self, site: usize) -> impl Iterator<Item = (usize, Amount)> {
        let left = self.0[site].iter().filter(|(_, left)| !left.is_zero());
        left.map(|&(born, left)| (born as usize, left))
    }
}
