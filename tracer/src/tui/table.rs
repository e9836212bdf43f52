//! The rows of each tab, worked out from a recording.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::analysis::Scope;
use crate::analysis::heap::Heap;
use crate::analysis::names::{process_label, short_label, thread_label};
use crate::analysis::ops::OpId;
use crate::analysis::replay::live_after;
use crate::analysis::window::tick_at;
use crate::model::Nanos;
use crate::report::units::{bytes, count, seconds, signed_bytes};
use crate::report::wording::place;

/// A live view's growth is that of this long a past.
pub const RECENT: Nanos = 10_000_000_000;

/// A tab keeps this many of its first rows.
const MAX_ROWS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Ops,
    Stacks,
    Threads,
    Processes,
    Cpu,
    Wall,
    Spans,
    ThreadTime,
}

impl Tab {
    pub const ALL: [Self; 8] = [
        Self::Ops,
        Self::Stacks,
        Self::Threads,
        Self::Processes,
        Self::Cpu,
        Self::Wall,
        Self::Spans,
        Self::ThreadTime,
    ];

    pub fn name(self) -> &'static str {
        ["Ops", "Stacks", "Threads", "Processes", "CPU", "Wall", "Spans", "Thread time"]
            [self as usize]
    }

    /// The columns that rows can be sorted by.
    pub fn columns(self, inside: &Inside) -> &'static [&'static str] {
        match self {
            Self::Cpu | Self::Wall => &["own", "cumulative"],
            Self::ThreadTime => &["CPU", "wall"],
            Self::Spans if *inside != Inside::Nothing => &["duration", "start"],
            Self::Spans => &["total", "calls", "median", "p99", "longest"],
            _ => &["live", "growth/s", "blocks", "allocated", "calls"],
        }
    }
}

/// What a row leads to.
#[derive(Clone, Debug, PartialEq)]
pub enum Inside {
    Nothing,
    /// The stacks of a row of that tab, named by one of its sites.
    Stacks(Tab, usize),
    /// The frames of a site's stack.
    Frames(usize),
    /// What the last of these functions calls, each being called by the one before.
    Callees(Vec<String>),
    /// The logged calls of a span.
    Calls(String),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub name: String,
    pub cells: Vec<String>,
    pub inside: Inside,
}

pub struct Query<'a> {
    pub tab: Tab,
    pub inside: &'a Inside,
    pub sort: usize,
    /// Growth is measured from this time.
    pub since: Nanos,
}

pub fn rows(scope: &Scope, heap: &Heap, query: &Query) -> Vec<Row> {
    match (query.tab, query.inside) {
        (Tab::Cpu | Tab::Wall | Tab::Spans | Tab::ThreadTime, inside) => {
            let mut rows = super::time::rows(scope, heap, query.tab, inside);
            rows.sort_by(|a, b| {
                (b.0[query.sort], &b.0, &a.1.name).cmp(&(a.0[query.sort], &a.0, &b.1.name))
            });
            rows.into_iter().take(MAX_ROWS).map(|(_, row)| row).collect()
        }
        (_, &Inside::Frames(site)) => {
            let row = |frame| Row {
                name: short_label(frame),
                cells: Vec::new(),
                inside: Inside::Nothing,
            };
            scope.frames(scope.paths.of_site(site)).map(row).collect()
        }
        (_, &Inside::Stacks(tab, of)) => {
            let within = |site| key(scope, tab, site) == key(scope, tab, of);
            memory(scope, heap, query, Tab::Stacks, within)
        }
        (tab, _) => memory(scope, heap, query, tab, |_| true),
    }
}

fn key(scope: &Scope, tab: Tab, site: usize) -> impl Hash + Eq + use<> {
    match tab {
        Tab::Ops => (0, scope.ops.of_site(site)),
        Tab::Threads => (scope.recording.sites[site].thread.index(), OpId::NONE),
        Tab::Processes => (scope.process_of(site).index(), OpId::NONE),
        _ => (scope.paths.of_site(site).index(), scope.ops.of_site(site)),
    }
}

fn memory(
    scope: &Scope,
    heap: &Heap,
    query: &Query,
    tab: Tab,
    within: impl Fn(usize) -> bool,
) -> Vec<Row> {
    let recording = scope.recording;
    let earlier =
        &recording.ticks[..recording.ticks.len().min(tick_at(&recording.ticks, query.since) + 1)];
    let before = live_after(earlier, heap.sites.len());
    let elapsed =
        seconds(recording.duration() - earlier.last().map_or(0, |tick| tick.end)).max(1e-3);
    let mut groups: FxHashMap<_, (usize, [f64; 5])> = FxHashMap::default();
    for (site, own) in
        heap.sites.iter().enumerate().filter(|&(site, _)| scope.counted[site] && within(site))
    {
        let growth = (own.live.bytes as f64 - before[site].bytes as f64) / elapsed;
        let [live, blocks, allocated, calls] =
            [own.live.bytes, own.live.count, own.allocated.bytes, own.allocated.count]
                .map(|value| value as f64);
        let (_, sums) = groups.entry(key(scope, tab, site)).or_insert((site, [0.0; 5]));
        sums.iter_mut()
            .zip([live, growth, blocks, allocated, calls])
            .for_each(|(sum, more)| *sum += more);
    }
    let mut groups: Vec<_> =
        groups.into_values().filter(|(_, sums)| sums[3] + sums[4] > 0.0).collect();
    groups.sort_by(|a, b| b.1[query.sort].total_cmp(&a.1[query.sort]).then(a.0.cmp(&b.0)));
    let row = |(site, [live, growth, blocks, allocated, calls]): (usize, [f64; 5])| Row {
        name: name(scope, tab, site),
        cells: vec![
            bytes(live as u64),
            signed_bytes(growth as i64),
            count(blocks as u64),
            bytes(allocated as u64),
            count(calls as u64),
        ],
        inside: if tab == Tab::Stacks { Inside::Frames(site) } else { Inside::Stacks(tab, site) },
    };
    groups.into_iter().take(MAX_ROWS).map(row).collect()
}

fn name(scope: &Scope, tab: Tab, site: usize) -> String {
    let recording = scope.recording;
    match tab {
        Tab::Ops => scope.ops.name(scope.ops.of_site(site)).into(),
        Tab::Threads => thread_label(recording.thread(recording.sites[site].thread)),
        Tab::Processes => process_label(recording.process(scope.process_of(site))),
        _ => place(scope, scope.paths.of_site(site), scope.ops.of_site(site)),
    }
}
