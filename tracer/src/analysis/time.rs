//! Where the time went: by function, line, thread, op and wait.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::heap::Heap;
use super::ops::OpId;
use super::scope::Scope;
use super::view::{Entry, Tree, View};
use crate::model::{Frame, Language, Nanos, ThreadId};

/// The distinct functions among a tree's entries, whatever the line.
pub struct Functions {
    /// The first entry of each.
    pub entries: Vec<usize>,
    pub of_entry: Vec<usize>,
}

impl Functions {
    pub fn new(scope: &Scope, tree: &Tree) -> Self {
        let mut known = FxHashMap::default();
        let mut entries = Vec::new();
        let function = |(at, entry): (usize, &Entry)| {
            let key = match entry.frame(scope) {
                // A native function's lines may lie in several files, through inlining.
                Some(frame) if frame.language == Language::Python => {
                    (frame.name().into_owned(), frame.file.as_deref())
                }
                Some(frame) => (frame.name().into_owned(), frame.module.as_deref()),
                None => (entry.label(scope), None),
            };
            *known.entry(key).or_insert_with(|| {
                entries.push(at);
                entries.len() - 1
            })
        };
        let of_entry = tree.entries.iter().enumerate().map(function).collect();
        Self { entries, of_entry }
    }
}

/// Calls `visit` on each branch but the root, saying if no ancestor has the same key. Summing
/// only those counts a recursive call once.
pub fn visit_outermost<K: Hash + Eq>(
    tree: &Tree,
    key: impl Fn(usize) -> K,
    mut visit: impl FnMut(usize, bool),
) {
    let children = tree.children();
    let mut open: FxHashMap<K, u32> = FxHashMap::default();
    let mut work: Vec<(usize, bool)> = children[0].iter().map(|&at| (at, true)).collect();
    while let Some((at, entering)) = work.pop() {
        let depth = open.entry(key(at)).or_default();
        if entering {
            visit(at, *depth == 0);
            *depth += 1;
            work.push((at, false));
            work.extend(children[at].iter().map(|&child| (child, true)));
        } else {
            *depth -= 1;
        }
    }
}

#[derive(Clone, Debug)]
pub struct FunctionRow<'a> {
    pub frame: &'a Frame,
    pub own: Nanos,
    pub cumulative: Nanos,
}

/// The `cpu` or the `wall` view, broken down. Every list is largest first.
pub struct Profile<'a> {
    pub view: View,
    pub samples: u64,
    pub tree: Tree,
    pub functions: Vec<FunctionRow<'a>>,
    /// Time by the innermost Python or Java line, native code under it included.
    pub lines: Vec<(&'a Frame, Nanos)>,
    pub threads: Vec<(ThreadId, Nanos)>,
    pub ops: Vec<(OpId, Nanos)>,
    pub waits: Vec<(&'a str, Nanos)>,
}

impl<'a> Profile<'a> {
    /// Absent if the view was not recorded.
    pub fn new(scope: &Scope<'a>, heap: &Heap, view: View) -> Option<Self> {
        view.check(scope).ok()?;
        let weights = view.weights(scope, heap);
        let values: Vec<u64> = weights.iter().map(|weight| weight.size).collect();
        let tree = Tree::new(scope, &values, &[]);
        let sites = &scope.recording.sites;
        let line_of = |site| {
            let managed = |frame: &&Frame| frame.is_managed();
            scope.frames(scope.paths.of_site(site)).find(managed)
        };
        Some(Self {
            view,
            samples: weights.iter().fold(0, |sum, weight| sum.saturating_add(weight.count)),
            functions: functions(scope, &tree),
            lines: ranked(&values, line_of),
            threads: ranked(&values, |site| Some(sites[site].thread)),
            ops: ranked(&values, |site| Some(scope.ops.of_site(site))),
            waits: ranked(&values, |site| sites[site].via.as_deref()),
            tree,
        })
    }
}

fn functions<'a>(scope: &Scope<'a>, tree: &Tree) -> Vec<FunctionRow<'a>> {
    let functions = Functions::new(scope, tree);
    let function_of = |at: usize| functions.of_entry[tree.branches[at].entry];
    let mut times = vec![(0u64, 0u64); functions.entries.len()];
    visit_outermost(tree, function_of, |at, outermost| {
        let branch = &tree.branches[at];
        // A wait is the own time of the function that waited.
        let is_frame = tree.entries[branch.entry].frame(scope).is_some();
        let own = &mut times[function_of(if is_frame { at } else { branch.parent })].0;
        *own = own.saturating_add(branch.own);
        if outermost {
            times[function_of(at)].1 = times[function_of(at)].1.saturating_add(branch.total);
        }
    });
    let row = |(&entry, (own, cumulative)): (&usize, _)| {
        Some(FunctionRow { frame: tree.entries[entry].frame(scope)?, own, cumulative })
    };
    let mut rows: Vec<_> = functions.entries.iter().zip(times).filter_map(row).collect();
    rows.sort_by_key(|row| Reverse((row.own, row.cumulative)));
    rows
}

fn ranked<K: Hash + Eq>(values: &[u64], key: impl Fn(usize) -> Option<K>) -> Vec<(K, u64)> {
    let mut sums: FxHashMap<K, (u64, usize)> = FxHashMap::default();
    for (site, &value) in values.iter().enumerate().filter(|(_, value)| **value > 0) {
        if let Some(key) = key(site) {
            let (sum, _) = sums.entry(key).or_insert((0, site));
            *sum = sum.saturating_add(value);
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(_, (sum, first))| (Reverse(sum), first));
    sums.into_iter().map(|(key, (sum, _))| (key, sum)).collect()
}
