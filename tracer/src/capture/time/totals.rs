//! The count, the time and the histogram of each span's calls since the last tick.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::capture::catalog::{Catalog, OpId};
use crate::model::{Nanos, ProcessId, Record, SpanTotals};

/// A duration keeps this many leading bits, which leaves it within 0.8%.
const KEPT_BITS: u32 = 7;

#[derive(Default)]
struct Total {
    time: Nanos,
    longest: Nanos,
    histogram: BTreeMap<Nanos, u64>,
}

#[derive(Default)]
pub struct Totals(FxHashMap<OpId, Total>);

/// The middle of the range that `duration` is in.
fn rounded(duration: Nanos) -> Nanos {
    let step = 1 << (Nanos::BITS - duration.leading_zeros()).saturating_sub(KEPT_BITS);
    duration / step * step + step / 2
}

impl Totals {
    /// `uncounted` is the part of `duration` that no recursive call has added already.
    pub fn add(&mut self, name: OpId, duration: Nanos, uncounted: Nanos) {
        let total = self.0.entry(name).or_default();
        total.time += uncounted;
        total.longest = total.longest.max(duration);
        *total.histogram.entry(rounded(duration)).or_default() += 1;
    }

    pub fn flush(&mut self, catalog: &mut Catalog, process: ProcessId) {
        for (name, total) in self.0.drain() {
            catalog.record(Record::SpanTotals(SpanTotals {
                name: catalog.op_name(name).to_owned(),
                process,
                time: catalog.now,
                count: total.histogram.values().sum(),
                total: total.time,
                longest: total.longest,
                histogram: total.histogram.into_iter().collect(),
            }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_duration_is_rounded_by_under_one_percent(bits: u64, shift in 0..64) {
            let duration = bits >> shift;
            assert!(rounded(duration).abs_diff(duration) <= duration / 100);
        }
    }
}
