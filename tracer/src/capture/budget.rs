//! Auto mode's account of what its probes on allocators cost the job.
//!
//! The job earns its allowed overhead as time passes, and each event spends some. So a short burst
//! of allocations stays exact, and a high rate is caught within a few hundredths of a second.

use crate::model::Nanos;

/// What a probe's hit costs, and each frame of a walk: the benchmark's figures, rounded up.
const HIT: Nanos = 1_300;
const FRAME: Nanos = 60;
/// A probe on an instruction that the kernel cannot emulate, such as a `ret`.
const STEPPED_HIT: Nanos = 13_000;

/// The allowance of so much time is there at the start, and of so much can be saved up.
const ADVANCE: f64 = 0.3e9;
const SAVINGS: f64 = 5e9;

pub struct Budget {
    /// The allowed overhead: 0.05 for 5%.
    share: f64,
    credit: f64,
    time: Nanos,
    /// Since the credit was last as high as it has been.
    since: Nanos,
    spent: Nanos,
    allocations: u64,
}

/// How the job has been allocating lately.
#[derive(Debug, PartialEq)]
pub struct Rate {
    pub allocations_per_second: u64,
    /// The part of its time that exact tracing took.
    pub overhead: f64,
}

impl Budget {
    pub fn new(share: f64) -> Self {
        Self { share, credit: share * ADVANCE, time: 0, since: 0, spent: 0, allocations: 0 }
    }

    /// The same allowance, for other probes that start `now`.
    pub fn renewed(&self, now: Nanos) -> Self {
        Self { time: now, since: now, ..Self::new(self.share) }
    }

    pub fn share(&self) -> f64 {
        self.share
    }

    /// An allocation has two hits, and a stack of so many `frames`.
    pub fn spend(&mut self, now: Nanos, frames: Option<u32>, stepped: bool) {
        let earned = now.saturating_sub(self.time) as f64 * self.share;
        // After a pause that has earned what was spent, the rate is measured afresh.
        if earned > self.share * ADVANCE {
            (self.since, self.spent, self.allocations) = (now, 0, 0);
        }
        let cost = if stepped { STEPPED_HIT } else { HIT }
            + frames.map_or(0, |frames| HIT + Nanos::from(frames) * FRAME);
        self.credit = (self.credit + earned).min(self.share * SAVINGS) - cost as f64;
        self.time = self.time.max(now);
        self.spent += cost;
        self.allocations += u64::from(frames.is_some());
    }

    pub fn is_spent(&self) -> bool {
        self.credit < 0.0
    }

    pub fn rate(&self, now: Nanos) -> Rate {
        let elapsed = now.saturating_sub(self.since).max(self.spent).max(1) as f64;
        Rate {
            allocations_per_second: (self.allocations as f64 * 1e9 / elapsed) as u64,
            overhead: self.spent as f64 / elapsed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the budget runs out, at one allocation of 40 frames (5 µs) every `gap`.
    fn spent_at(budget: &mut Budget, from: Nanos, gap: Nanos) -> Option<Nanos> {
        (0..200_000).map(|index| from + index * gap).find(|&now| {
            budget.spend(now, Some(40), false);
            budget.is_spent()
        })
    }

    #[test]
    fn a_rate_within_the_budget_lasts_and_one_above_it_does_not() {
        assert_eq!(spent_at(&mut Budget::new(0.05), 0, 110_000), None);
        assert!(spent_at(&mut Budget::new(0.05), 0, 90_000).is_some());
        assert!(spent_at(&mut Budget::new(0.05), 0, 5_000).unwrap() < 20_000_000);
    }

    #[test]
    fn a_quiet_hour_buys_only_a_short_burst() {
        let (mut budget, hour) = (Budget::new(0.05), 3_600_000_000_000);
        let end = spent_at(&mut budget, hour, 10_000).unwrap();
        assert!((500_000_000..600_000_000).contains(&(end - hour)));
        assert!((99_000..101_000).contains(&budget.rate(end).allocations_per_second));
    }
}
