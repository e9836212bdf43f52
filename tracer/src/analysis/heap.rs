//! Totals of memory: for each site, and for the job, its ops, kinds and processes.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::ops::{Caller, OpId};
use super::paths::PathId;
use super::replay::{Moment, held_at, highs, replay};
use super::scope::Scope;
use crate::model::{Amount, KindId, ProcessId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub allocated: Amount,
    pub freed: Amount,
    pub live: Amount,
    /// Of a site: what it held at the job's peak. Of anything else: its own highest.
    pub peak: Amount,
}

pub struct Heap {
    pub sites: Vec<Totals>,
    pub total: Totals,
    /// When the total was highest, among the moments that have a breakdown by site.
    pub peak_moment: Moment,
}

pub struct OpRow {
    pub op: OpId,
    pub totals: Totals,
    /// Bytes allocated under each [`Caller`].
    pub by_caller: [u64; 3],
    /// Its largest stacks.
    pub stacks: Vec<StackRow>,
}

/// The sites that share a shown stack and an op.
#[derive(Clone, Debug)]
pub struct StackRow {
    pub path: PathId,
    pub op: OpId,
    pub amount: Amount,
    /// The largest of them.
    pub site: usize,
}

impl Heap {
    pub fn new(scope: &Scope) -> Self {
        let mut sites = vec![Totals::default(); scope.counted.len()];
        for tick in &scope.recording.ticks {
            for row in &tick.allocated {
                sites[row.site.index()].allocated += row.amount;
                sites[row.site.index()].live += row.amount;
            }
            for row in &tick.freed {
                sites[row.site.index()].freed += row.amount;
                sites[row.site.index()].live -= row.amount;
            }
            tick.dropped.iter().for_each(|row| sites[row.site.index()].live -= row.amount);
        }
        let all: Vec<_> = scope.counted.iter().map(|counted| counted.then_some(0)).collect();
        let (mut peak, mut peak_moment) = (Amount::ZERO, Moment::default());
        replay(scope, &all, 1, |moment, total| {
            if total[0].bytes > peak.bytes {
                peak_moment = moment;
            }
            peak = peak.max(total[0]);
        });
        for (site, held) in sites.iter_mut().zip(held_at(scope, peak_moment)) {
            site.peak = held;
        }
        let total = sum(&sites, &all, vec![peak.max(recorded_high(scope, None, None))])[0];
        Self { sites, total, peak_moment }
    }

    /// Next to nothing is left at the end, so that the peak says more.
    pub fn ends_empty(&self) -> bool {
        self.total.live.bytes <= self.total.peak.bytes / 100
    }

    /// Largest first: by live bytes, or if the heap ends empty by their peaks.
    pub fn ops(&self, scope: &Scope) -> Vec<OpRow> {
        let op_of = |site: usize| scope.counted[site].then(|| scope.ops.of_site(site).index());
        let totals = self.grouped(scope, scope.ops.count(), op_of);
        let row = |(op, totals)| OpRow { op, totals, by_caller: [0; 3], stacks: Vec::new() };
        let mut rows: Vec<OpRow> = scope.ops.ids().zip(totals).map(row).collect();
        for (site, totals) in self.sites.iter().enumerate() {
            if let Some(op) = op_of(site) {
                let caller: Caller = scope.ops.context(&scope.recording.sites[site]).caller;
                let bytes = &mut rows[op].by_caller[caller as usize];
                *bytes = bytes.saturating_add(totals.allocated.bytes);
            }
        }
        let holds: Vec<bool> = rows.iter().map(|row| row.totals.live.bytes > 0).collect();
        let size = |site: usize| match holds[scope.ops.of_site(site).index()] {
            true => self.sites[site].live,
            false => self.sites[site].allocated,
        };
        for stack in stacks(scope, size) {
            let samples = &mut rows[stack.op.index()].stacks;
            if samples.len() < 3 {
                samples.push(stack);
            }
        }
        rows.retain(|row| !row.totals.allocated.is_zero());
        let held = |totals: &Totals| if self.ends_empty() { totals.peak } else { totals.live };
        rows.sort_by_key(|row| Reverse((held(&row.totals).bytes, row.totals.allocated.bytes)));
        rows
    }

    /// Every kind with a selected site, whether or not it adds to the total.
    pub fn kinds(&self, scope: &Scope) -> Vec<(KindId, Totals)> {
        let sites = &scope.recording.sites;
        let kind_of =
            |site: usize| Some(sites[site].kind.filter(|_| scope.selected[site])?.index());
        let totals = self.grouped(scope, scope.recording.kinds.len(), kind_of);
        let used = totals.into_iter().enumerate().filter(|(_, kind)| !kind.allocated.is_zero());
        let row = |(at, mut totals): (usize, Totals)| {
            let kind = KindId::from_index(at);
            totals.peak = totals.peak.max(recorded_high(scope, None, Some(kind)));
            (kind, totals)
        };
        used.map(row).collect()
    }

    /// Indexed by process.
    pub fn processes(&self, scope: &Scope) -> Vec<Totals> {
        let process_of = |site: usize| scope.counted[site].then(|| scope.process_of(site).index());
        let mut totals = self.grouped(scope, scope.recording.processes.len(), process_of);
        totals.iter_mut().for_each(|totals| totals.peak = totals.peak.max(totals.live));
        if scope.selection.keeps_threads_and_ops() && scope.selection.kinds.is_empty() {
            for high in scope.recording.ticks.iter().flat_map(|tick| &tick.highs) {
                if let (Some(process), None) = (high.process, high.kind) {
                    let peak = &mut totals[process.index()].peak;
                    *peak = high.amount.max(*peak);
                }
            }
        }
        totals
    }

    fn grouped(
        &self,
        scope: &Scope,
        groups: usize,
        group_of: impl Fn(usize) -> Option<usize>,
    ) -> Vec<Totals> {
        let group_of: Vec<_> = (0..self.sites.len()).map(group_of).collect();
        sum(&self.sites, &group_of, highs(scope, &group_of, groups))
    }
}

/// The counted stacks that have any of `amount`, largest first.
pub fn stacks(scope: &Scope, amount: impl Fn(usize) -> Amount) -> Vec<StackRow> {
    let mut rows: FxHashMap<(PathId, OpId), StackRow> = FxHashMap::default();
    for site in (0..scope.counted.len()).filter(|&site| scope.counted[site]) {
        let own = amount(site);
        if !own.is_zero() {
            let (path, op) = (scope.paths.of_site(site), scope.ops.of_site(site));
            let empty = StackRow { path, op, amount: Amount::ZERO, site };
            let row = rows.entry((path, op)).or_insert(empty);
            row.amount += own;
            if own.bytes > amount(row.site).bytes {
                row.site = site;
            }
        }
    }
    let mut rows: Vec<StackRow> = rows.into_values().collect();
    rows.sort_unstable_by_key(|row| (Reverse(row.amount.bytes), row.site));
    rows
}

fn sum(sites: &[Totals], group_of: &[Option<usize>], peaks: Vec<Amount>) -> Vec<Totals> {
    let mut groups: Vec<_> =
        peaks.into_iter().map(|peak| Totals { peak, ..<_>::default() }).collect();
    for (site, group) in sites.iter().zip(group_of) {
        if let Some(group) = group.map(|group| &mut groups[group]) {
            group.allocated += site.allocated;
            group.freed += site.freed;
            group.live += site.live;
        }
    }
    groups
}

/// The highest that the collector saw between ticks, of any part that lies wholly within the
/// selection and within `process` and `kind`.
fn recorded_high(scope: &Scope, process: Option<ProcessId>, kind: Option<KindId>) -> Amount {
    let (recording, selection) = (scope.recording, &scope.selection);
    if !selection.keeps_threads_and_ops() {
        return Amount::ZERO;
    }
    let mut kind_counts = vec![false; recording.kinds.len()];
    for (site, _) in recording.sites.iter().zip(&scope.counted).filter(|(_, counted)| **counted) {
        site.kind.into_iter().for_each(|kind| kind_counts[kind.index()] = true);
    }
    let all_processes =
        process.is_none() && recording.processes.iter().all(|one| selection.has(one));
    let highs = recording.ticks.iter().flat_map(|tick| &tick.highs);
    highs
        .filter(|high| match high.process {
            None => all_processes,
            Some(id) => process.is_none_or(|p| p == id) && selection.has(recording.process(id)),
        })
        .filter(|high| match (high.kind, kind) {
            (_, Some(_)) => high.kind == kind,
            (Some(part), None) => kind_counts[part.index()],
            (None, None) => selection.kinds.is_empty(),
        })
        .fold(Amount::ZERO, |most, high| most.max(high.amount))
}
