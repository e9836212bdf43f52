//! The difference between two trees, whose stacks are matched by the names of their functions.
//!
//! Files, lines and offsets are ignored, so that two builds of a program compare.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::scope::Scope;
use super::view::{Branch, Entry, Tree};
use crate::model::Language;

#[derive(Clone, Copy)]
struct Node {
    parent: usize,
    key: usize,
    /// In each side's own tree: the largest branch with these names.
    branch: [Option<usize>; 2],
    own: [u64; 2],
}

/// A stack whose value differs.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// The side to read the stack from, and its branch there.
    pub side: usize,
    pub branch: usize,
    pub values: [u64; 2],
}

pub fn signed([before, after]: [u64; 2]) -> i64 {
    (i128::from(after) - i128::from(before)).clamp(-i128::from(i64::MAX), i64::MAX.into()) as i64
}

/// Every stack of either side, largest change first.
pub fn changes(sides: [(&Scope, &Tree); 2]) -> Vec<Change> {
    let mut keys: FxHashMap<String, usize> = FxHashMap::default();
    let mut nodes = vec![Node { parent: 0, key: 0, branch: [None; 2], own: [0; 2] }];
    let mut known: FxHashMap<(usize, usize), usize> = FxHashMap::default();
    for (side, (scope, tree)) in sides.into_iter().enumerate() {
        let key = |entry: &Entry| {
            let next = keys.len();
            *keys.entry(key(scope, entry)).or_insert(next)
        };
        let key_of: Vec<usize> = tree.entries.iter().map(key).collect();
        let mut node_of = vec![0];
        for (at, &Branch { parent, entry, own, .. }) in tree.branches.iter().enumerate().skip(1) {
            let new = Node {
                parent: node_of[parent],
                key: key_of[entry],
                branch: [None; 2],
                own: [0; 2],
            };
            let node = *known.entry((new.parent, new.key)).or_insert(nodes.len());
            nodes.resize(nodes.len().max(node + 1), new);
            node_of.push(node);
            let node = &mut nodes[node];
            node.own[side] = node.own[side].saturating_add(own);
            if node.branch[side].is_none_or(|largest| tree.branches[largest].own < own) {
                node.branch[side] = Some(at);
            }
        }
    }
    let change = |node: &Node| {
        let side = usize::from(node.own[1] > 0);
        Some(Change { side, branch: node.branch[side]?, values: node.own })
    };
    let mut changes: Vec<_> =
        nodes.iter().filter(|node| node.own != [0; 2]).filter_map(change).collect();
    changes.sort_by_key(|change| Reverse(signed(change.values).unsigned_abs()));
    changes
}

/// What an entry is matched by.
pub fn key(scope: &Scope, entry: &Entry) -> String {
    match entry.frame(scope) {
        Some(frame) if frame.language == Language::Python => {
            let file = frame.file.as_deref().and_then(|file| file.rsplit('/').next());
            format!("{} [{}]", frame.name(), file.unwrap_or_default())
        }
        Some(frame) if frame.function.is_none() && frame.language != Language::Cut => {
            format!("[{}]", frame.module_name().unwrap_or("unknown"))
        }
        Some(frame) => frame.name().into(),
        None => entry.label(scope),
    }
}

/// Each op's value on both sides, given those of the sites; largest change first.
pub fn ops(sides: [(&Scope, Vec<u64>); 2]) -> Vec<(String, [u64; 2])> {
    let mut ops: BTreeMap<&str, [u64; 2]> = BTreeMap::new();
    for (side, (scope, values)) in sides.iter().enumerate() {
        for (site, &value) in values.iter().enumerate().filter(|(_, value)| **value > 0) {
            let sum = &mut ops.entry(scope.ops.name(scope.ops.of_site(site))).or_default()[side];
            *sum = sum.saturating_add(value);
        }
    }
    let mut ops: Vec<_> = ops.into_iter().map(|(name, values)| (name.to_owned(), values)).collect();
    ops.sort_by_key(|(_, values)| Reverse(signed(*values).unsigned_abs()));
    ops
}
