//! Two recordings, or two moments of one, compared: as text, JSON and a flamegraph.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::drawing::Drawing;
use super::flamegraph::{self, Captions};
use super::text::page::Page;
use crate::analysis::diff::{self, Change, signed};
use crate::analysis::names::short_name;
use crate::analysis::ops::NO_OP;
use crate::analysis::view::Entry;

pub struct Comparison<'a> {
    names: [String; 2],
    sides: [Drawing<'a>; 2],
    changes: Vec<Change>,
    ops: Vec<(String, [u64; 2])>,
}

impl<'a> Comparison<'a> {
    /// Both sides are of the same view.
    pub fn new(names: [String; 2], sides: [Drawing<'a>; 2]) -> Self {
        let changes = diff::changes(sides.each_ref().map(|side| (side.scope, &side.tree)));
        let values = |side: &Drawing| {
            side.weights.iter().map(|w| if side.counts { w.count } else { w.size }).collect()
        };
        let mut ops = diff::ops(sides.each_ref().map(|side| (side.scope, values(side))));
        ops.retain(|(_, [before, after])| before != after);
        Self { names, sides, changes, ops }
    }

    pub fn caveats(&self) -> Vec<String> {
        let of_side = |at: usize| {
            self.sides[at]
                .captions()
                .caveats
                .into_iter()
                .map(move |text| format!("{}: {text}", self.names[at]))
        };
        (0..2).flat_map(of_side).collect()
    }

    fn totals(&self) -> [u64; 2] {
        self.sides.each_ref().map(|side| side.tree.total())
    }

    fn differing(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().take_while(|change| change.values[0] != change.values[1])
    }

    /// Root first.
    fn stack(&self, change: &Change) -> impl DoubleEndedIterator<Item = &Entry> {
        let tree = &self.sides[change.side].tree;
        tree.stack(change.branch).into_iter().map(|entry| &tree.entries[entry])
    }

    fn change(&self, [before, after]: [u64; 2]) -> String {
        let amount = |value| self.sides[0].amount(value);
        let sign = if after < before { '-' } else { '+' };
        format!(
            "{sign}{} ({} to {})",
            amount(after.abs_diff(before)),
            amount(before),
            amount(after)
        )
    }

    fn title(&self) -> String {
        let [before, after] = &self.names;
        format!(
            "{} from {before} to {after}: {}",
            self.sides[0].view.name(),
            self.change(self.totals())
        )
    }

    pub fn text(&self, top: usize) -> String {
        let mut page = Page::default();
        page.line(0, self.title());
        self.caveats().iter().for_each(|caveat| page.paragraph(2, caveat));
        if self.ops.iter().any(|(name, _)| name != NO_OP) {
            page.heading("Ops");
            let rows = self
                .ops
                .iter()
                .take(top)
                .map(|(name, values)| vec![self.change(*values), name.clone()]);
            page.table(&["<", "<"], rows);
        }
        let all = self.differing().count();
        page.heading(if all == 0 {
            "No stack changed."
        } else {
            "Stacks (read from the innermost call)"
        });
        for change in self.differing().take(top) {
            page.line(2, self.change(change.values));
            let frames = self
                .stack(change)
                .rev()
                .filter_map(|entry| entry.frame(self.sides[change.side].scope));
            page.stack(6, &frames.collect::<Vec<_>>(), 8);
        }
        super::text::memory::more(&mut page, all, top);
        page.finish()
    }

    pub fn json(&self, top: usize) -> Value {
        let values = |values: [u64; 2]| json!({"before": values[0], "after": values[1], "change": signed(values)});
        let stacks = self.differing().take(top).map(|change| {
            let stack: Value = self
                .stack(change)
                .map(|entry| entry.label(self.sides[change.side].scope))
                .collect();
            super::json::with(values(change.values), json!({"stack": stack}))
        });
        let ops = self
            .ops
            .iter()
            .map(|(name, own)| super::json::with(values(*own), json!({"name": name})));
        json!({
            "view": self.sides[0].view.name(),
            "unit": self.sides[0].unit(),
            "total": values(self.totals()),
            "ops": ops.collect::<Value>(),
            "stacks": stacks.collect::<Value>(),
            "changed_stacks": self.differing().count(),
            "warnings": self.caveats(),
        })
    }

    /// Widths are the second side's; red grew and blue shrank.
    pub fn flamegraph(&self, out: &mut dyn Write) -> io::Result<()> {
        let names = self.sides.each_ref().map(|side| {
            let name = |entry: &Entry| match entry
                .frame(side.scope)
                .filter(|frame| frame.function.is_some())
            {
                Some(frame) => flamegraph::name(&short_name(frame)),
                None => flamegraph::name(&diff::key(side.scope, entry)),
            };
            side.tree.entries.iter().map(name).collect::<Vec<_>>()
        });
        let mut stacks: BTreeMap<String, [u64; 2]> = BTreeMap::new();
        for Change { side, branch, values } in &self.changes {
            let stack = self.sides[*side].tree.stack(*branch);
            let stack: Vec<&str> =
                stack.into_iter().map(|entry| names[*side][entry].as_str()).collect();
            let sums = stacks.entry(stack.join(";")).or_default();
            *sums = [0, 1].map(|at| sums[at].saturating_add(values[at]));
        }
        if self.totals()[1] == 0 {
            stacks.clear();
        }
        let captions =
            Captions { title: self.title(), caveats: self.caveats(), unit: self.sides[0].unit() };
        flamegraph::draw(stacks, &captions, out)
    }
}
