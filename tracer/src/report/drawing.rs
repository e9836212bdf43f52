//! One view of a recording, ready for a flamegraph or an export.

use super::flamegraph::Captions;
use super::text::subject;
use super::units::{bytes, count, duration};
use crate::analysis::Scope;
use crate::analysis::heap::Heap;
use crate::analysis::quality::Quality;
use crate::analysis::view::{Grouping, Tree, View, Weight};

pub struct Drawing<'a> {
    pub scope: &'a Scope<'a>,
    pub heap: Heap,
    pub view: View,
    /// The tree holds counts rather than sizes.
    pub counts: bool,
    pub groups: Vec<Grouping>,
    pub weights: Vec<Weight>,
    pub tree: Tree,
}

impl<'a> Drawing<'a> {
    pub fn new(scope: &'a Scope<'a>, view: View, counts: bool, groups: &[Grouping]) -> Self {
        let heap = Heap::new(scope);
        let weights = view.weights(scope, &heap);
        let values: Vec<u64> =
            weights.iter().map(|w| if counts { w.count } else { w.size }).collect();
        let tree = Tree::new(scope, &values, groups);
        Self { scope, heap, view, counts, groups: groups.into(), weights, tree }
    }

    pub fn unit(&self) -> &'static str {
        match (self.view.is_time(), self.counts) {
            (false, false) => "bytes",
            (false, true) => "blocks",
            (true, false) => "ns",
            (true, true) => "samples",
        }
    }

    /// A value of the tree, with its unit.
    pub fn amount(&self, value: u64) -> String {
        match (self.counts, self.view.is_time()) {
            (true, _) => format!("{} {}", count(value), self.unit()),
            (false, true) => duration(value),
            (false, false) => bytes(value),
        }
    }

    pub fn captions(&self) -> Captions {
        let size = self.weights.iter().fold(0, |sum, weight| weight.size.saturating_add(sum));
        let mut caveats = Quality::new(self.scope).caveats(self.scope, self.view, size);
        if self.view == View::Peak && size < self.heap.total.peak.bytes {
            let peak = bytes(self.heap.total.peak.bytes);
            caveats.push(format!(
                "The true peak was {peak}; this is the highest moment whose stacks are known."
            ));
        }
        let total = self.amount(self.tree.total());
        let title = format!("{}: {total} — {}", self.view.name(), subject(self.scope));
        Captions { title, caveats, unit: self.unit() }
    }
}
