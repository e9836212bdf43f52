//! A process's sampled blocks, each standing for all those that were passed over.

use rustc_hash::FxHashMap;

use crate::capture::heap::{Held, Ledger};
use crate::model::{Amount, Nanos, SiteId};

#[derive(Default)]
pub struct Samples {
    /// By ticket, with what each added to the ledger.
    live: FxHashMap<u64, (Held, Amount)>,
    taken: u64,
    /// How many were freed past the gate.
    pub vanished: u64,
}

/// One over the chance of being sampled, in blocks and in bytes. `dice` rounds the count up or
/// down in proportion, so that it too is unbiased.
fn weight(size: u64, mean: u64, dice: u64) -> Amount {
    let chance = -(-(size.max(1) as f64) / mean as f64).exp_m1();
    let fraction = (dice >> 11) as f64 / (1u64 << 53) as f64;
    Amount { count: (1.0 / chance + fraction) as u64, bytes: (size as f64 / chance).round() as u64 }
}

impl Samples {
    pub fn add(
        &mut self,
        ledger: &mut Ledger,
        ticket: u64,
        (size, mean): (u64, u64),
        site: SiteId,
        time: Nanos,
    ) {
        if self.remove(ledger, ticket, None) {
            ledger.unseen_frees += 1;
        }
        self.taken += 1;
        let amount = weight(size, mean, tracer_common::mix(time, self.taken));
        self.live.insert(ticket, (ledger.allocate(site, amount, time), amount));
    }

    /// Returns whether it was known. A parent's samples, and an earlier recording's, are not.
    pub fn remove(&mut self, ledger: &mut Ledger, ticket: u64, by: Option<SiteId>) -> bool {
        self.live.remove(&ticket).map(|(held, amount)| ledger.free(held, amount, by)).is_some()
    }

    /// Stops counting every block, without counting any as freed.
    pub fn abandon(&mut self, ledger: &mut Ledger) {
        self.live.drain().for_each(|(_, (held, amount))| ledger.drop_block(held, amount));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{KindId, ProcessId};

    const MEAN: u64 = 512 << 10;

    #[test]
    fn weights_are_unbiased_at_every_size() {
        for size in [1, 100, MEAN / 2, MEAN, 3 * MEAN, 1 << 40] {
            let chance = 1.0 - (-(size as f64) / MEAN as f64).exp();
            let weights = (0..1000).map(|step| weight(size, MEAN, u64::MAX / 1000 * step));
            let total = weights.fold(Amount::ZERO, |total, weight| total + weight);
            let expected = |total: u64| total as f64 / 1000.0 * chance;
            assert!((expected(total.count) - 1.0).abs() < 0.002, "count of {size}");
            assert!((expected(total.bytes) / size as f64 - 1.0).abs() < 0.002, "bytes of {size}");
        }
    }

    #[test]
    fn a_free_takes_back_what_its_block_added() {
        let (mut samples, mut ledger) = (Samples::default(), Ledger::default());
        let site = ledger.add_site(ProcessId(0), Some((KindId(0), true)));
        for ticket in 1..100 {
            samples.add(&mut ledger, ticket % 90, (ticket * 9000, MEAN), site, ticket);
        }
        assert_eq!(ledger.unseen_frees, 9);
        assert!((0..90).all(|ticket| samples.remove(&mut ledger, ticket, None)));
        assert_eq!(ledger.live(), Amount::ZERO);
    }
}
