//! What the page draws: one call tree for all views, and its values over time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::analysis::cohorts::Cohorts;
use crate::analysis::replay::replay;
use crate::analysis::view::{Tree, View};
use crate::analysis::{Findings, Scope};
use crate::report::units::{clip, seconds};

/// Only this many frames are kept; thinner ones count as their callers.
const MAX_BRANCHES: usize = 120_000;

/// The same for the ends of stacks, each of which has values over time.
const MAX_LEAVES: usize = 4000;

/// The steps in which a range of time can be chosen.
const BUCKETS: u128 = 100;

/// The ops that the timeline draws on their own.
const LAYERS: usize = 7;

/// Sums under keys of `N` numbers, written as one flat list.
#[derive(Default)]
struct Sums<const N: usize>(FxHashMap<[u32; N], u64>);

impl<const N: usize> Sums<N> {
    fn add(&mut self, key: [usize; N], value: u64) {
        let sum = self.0.entry(key.map(|part| part as u32)).or_default();
        *sum = sum.saturating_add(value);
    }

    fn flat(self) -> Vec<u64> {
        let mut rows: Vec<_> = self.0.into_iter().filter(|(_, value)| *value > 0).collect();
        rows.sort_unstable();
        rows.into_iter()
            .flat_map(|(key, value)| key.map(u64::from).into_iter().chain([value]))
            .collect()
    }
}

pub fn flames(findings: &Findings) -> Value {
    let scope = findings.scope;
    let recorded = |view: &View| {
        view.check(scope).is_ok() && (view.is_time() || findings.memory_was_recorded())
    };
    let views: Vec<_> = View::ALL
        .into_iter()
        .filter(recorded)
        .map(|v| (v, v.weights(scope, &findings.heap)))
        .collect();
    // A site matters as much as its greatest share of any view.
    let mut shares = vec![0u64; scope.recording.sites.len()];
    for (_, weights) in &views {
        let total: f64 = weights.iter().map(|weight| weight.size as f64).sum();
        for (share, weight) in shares.iter_mut().zip(weights).filter(|(_, weight)| weight.size > 0)
        {
            *share = (*share).max(1 + (1e12 * weight.size as f64 / total) as u64);
        }
    }
    let tree = Tree::new(scope, &shares, &[]);
    let cutoff = |mut values: Vec<u64>, keep: usize| match values.len().checked_sub(keep + 1) {
        Some(at) => *values.select_nth_unstable(at).1,
        None => 0,
    };
    let thinnest = cutoff(tree.branches.iter().map(|branch| branch.total).collect(), MAX_BRANCHES)
        .max(cutoff(tree.ends().map(|(_, own)| own).collect(), MAX_LEAVES));
    let (mut kept_as, mut nodes, mut names) =
        (vec![0], vec![0, 0], vec![json!(["all", "all", ""])]);
    let mut name_of = FxHashMap::default();
    for branch in &tree.branches[1..] {
        if branch.total <= thinnest {
            kept_as.push(kept_as[branch.parent]);
            continue;
        }
        let name = *name_of.entry(branch.entry).or_insert_with(|| {
            let entry = &tree.entries[branch.entry];
            let language = entry.frame(scope).map(|frame| frame.language);
            names.push(json!([
                clip(&entry.short_label(scope), 200),
                clip(&entry.label(scope), 600),
                language
            ]));
            names.len() - 1
        });
        kept_as.push(nodes.len() / 2);
        nodes.extend([kept_as[branch.parent], name]);
    }
    let (mut leaves, mut known) = (Vec::new(), FxHashMap::default());
    let leaf = |(site, &branch): (usize, &usize)| {
        let key = [kept_as[branch], scope.ops.of_site(site).index()];
        *known.entry(key).or_insert_with(|| {
            leaves.push(key);
            leaves.len() - 1
        })
    };
    let leaf_of: Vec<usize> = tree.of_site.iter().enumerate().map(leaf).collect();
    let whole = views.iter().map(|(view, weights)| {
        let mut sums = Sums::default();
        weights.iter().zip(&leaf_of).for_each(|(weight, &leaf)| sums.add([leaf], weight.size));
        json!([view.name(), sums.flat()])
    });
    let tables = json!({
        "names": names,
        "nodes": nodes,
        "leaves": leaves,
        "ops": scope.ops.ids().map(|op| scope.ops.name(op)).collect::<Value>(),
        "views": whole.collect::<Value>(),
    });
    crate::report::json::with(tables, over_time(scope, &leaf_of))
}

/// `lives` has a leaf, the buckets of birth and death, and bytes; the others a leaf, a bucket and
/// a value.
fn over_time(scope: &Scope, leaf_of: &[usize]) -> Value {
    let recording = scope.recording;
    let length = u128::from(recording.duration() - scope.start()).max(1);
    let (mut edges, mut bucket_of, mut open) = (vec![seconds(scope.start())], Vec::new(), None);
    let (mut lives, mut freed_by) = (Sums::default(), Sums::default());
    let (mut cpu, mut wall) = (Sums::default(), Sums::default());
    let mut cohorts = Cohorts::new(leaf_of.len());
    for (index, tick) in recording.ticks.iter().enumerate() {
        let slot = u128::from((tick.end - scope.start()).saturating_sub(1)) * BUCKETS / length;
        let is_empty = matches!(edges[..], [.., start, end] if start == end);
        if open.replace(slot) != Some(slot) && !is_empty {
            edges.push(0.0);
        }
        let bucket = edges.len() - 2;
        edges[bucket + 1] = seconds(tick.end);
        bucket_of.push(bucket);
        cohorts.play(index, tick, |site, born, amount| {
            if scope.counted[site] {
                lives.add([leaf_of[site], bucket_of[born], bucket], amount.bytes);
            }
        });
        for row in tick.freed_by.iter().filter(|row| scope.counted[row.site.index()]) {
            freed_by.add([leaf_of[row.site.index()], bucket], row.amount.bytes);
        }
        for (rows, sums) in [(&tick.on_cpu, &mut cpu), (&tick.off_cpu, &mut wall)] {
            let rows = rows.iter().filter(|row| scope.selected[row.site.index()]);
            rows.for_each(|row| sums.add([leaf_of[row.site.index()], bucket], row.nanos));
        }
    }
    for site in (0..leaf_of.len()).filter(|&site| scope.counted[site]) {
        for (born, left) in cohorts.survivors(site) {
            lives.add([leaf_of[site], bucket_of[born], edges.len()], left.bytes);
        }
    }
    json!({
        "edges": edges,
        "lives": lives.flat(),
        "freedBy": recording.header.free_stacks.then(|| freed_by.flat()),
        "onCpu": cpu.flat(),
        "offCpu": wall.flat(),
    })
}

/// Rows of a time, the resident total, and each layer's live bytes.
pub fn timeline(findings: &Findings) -> Value {
    let (scope, recording) = (findings.scope, findings.scope.recording);
    let mut ops: Vec<_> = findings.ops.iter().collect();
    ops.sort_by_key(|row| std::cmp::Reverse(row.totals.peak.bytes));
    let mut layers: Vec<&str> = ops.iter().take(LAYERS).map(|row| scope.ops.name(row.op)).collect();
    layers.extend((ops.len() > LAYERS).then_some("other ops"));
    let layer = |site: usize| {
        let own = ops.iter().take(LAYERS).position(|row| row.op == scope.ops.of_site(site));
        own.or(layers.len().checked_sub(1)).filter(|_| scope.counted[site])
    };
    let group_of: Vec<_> = (0..recording.sites.len()).map(layer).collect();
    let stride = recording.ticks.len().div_ceil(1000).max(1);
    let (mut rows, mut resident) = (Vec::new(), BTreeMap::new());
    replay(scope, &group_of, layers.len(), |moment, totals| {
        let usage = recording.ticks[moment.tick].usage.iter().filter(|usage| usage.resident() > 0);
        resident.extend(usage.map(|usage| (usage.process, usage.resident() as f64)));
        resident.retain(|&id, _| {
            let process = recording.process(id);
            scope.selection.has(process) && process.ended.is_none_or(|end| end.0 >= moment.time)
        });
        let is_due = moment.tick % stride == 0 || moment.tick + 1 == recording.ticks.len();
        if is_due && !moment.is_peak || moment == findings.heap.peak_moment {
            let head = [seconds(moment.time), resident.values().sum()];
            rows.push(
                head.into_iter()
                    .chain(totals.iter().map(|live| live.bytes as f64))
                    .collect::<Value>(),
            );
        }
    });
    json!({"layers": layers, "rows": rows})
}
