//! Which stacks keep growing, and why the other large ones are no leak.
//!
//! Each stack is judged within one process. Growth that is spread too thinly for that is looked
//! for again by Python or Java line, by innermost function, and then in all that is left of the process.

pub mod activity;
mod history;
mod shape;
pub mod trend;

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use self::activity::Activities;
use self::history::{History, Rows};
pub use self::shape::Shape;
use self::shape::{Case, LEAST_GROWTH};
use self::trend::Trend;
use super::ops::OpId;
use super::paths::PathId;
use super::scope::Scope;
use crate::model::{Amount, KindClass, KindId, Launch, Nanos, PAGE_FAULT, ProcessId, SECOND};

/// Up to CPython 3.9, and since.
const ARENA_BYTES: [u64; 2] = [256 << 10, 1 << 20];

/// The course of one stack's memory.
#[derive(Clone, Debug)]
pub struct Finding {
    pub shape: Shape,
    pub path: PathId,
    pub op: OpId,
    pub kind: KindId,
    /// Its memory is pages that it took the fault for, rather than blocks that it allocated.
    pub by_first_touch: bool,
    /// Its memory is pages that blocks keep taking over from each other, so some may be free.
    pub shuffled: bool,
    /// Its memory is mappings that Python makes for its small objects.
    pub is_arena: bool,
    /// Above one if it is the sum of many stacks, of which `path` holds most.
    pub stacks: usize,
    /// With the bytes that each gained, most first.
    pub processes: Vec<(ProcessId, u64)>,
    /// All zero unless it grows.
    pub trend: Trend,
    /// At the end, or as its process began to shut down.
    pub held: Amount,
    pub peak_bytes: u64,
    pub oldest_age: Nanos,
    pub median_age: Nanos,
    /// How long its freed blocks lived, on average.
    pub mean_life: Nanos,
    pub any_freed: bool,
    pub freed_at_exit: bool,
    /// Its live bytes over its life, at up to 24 even times.
    pub outline: Vec<u64>,
}

#[derive(Default)]
pub struct Growth {
    /// Fastest first, but Python's arenas after its objects.
    pub suspects: Vec<Finding>,
    /// Large stacks that are no leak: growing backlogs first, then by size.
    pub others: Vec<Finding>,
}

struct Judge<'a> {
    scope: &'a Scope<'a>,
    activities: &'a Activities,
    rows: Rows,
    live: &'a dyn Fn(usize) -> u64,
}

impl Growth {
    /// Judges the sites that are `open`. `live` gives a site's bytes at the end.
    pub fn new(
        scope: &Scope,
        activities: &Activities,
        open: &[bool],
        live: &dyn Fn(usize) -> u64,
    ) -> Self {
        let judge = Judge { scope, activities, rows: Rows::new(scope, &activities.steps), live };
        let can_leak = |site: &usize| {
            let kind = scope.kind_of(*site);
            kind.is_some_and(|kind| kind.class != KindClass::FilePages)
        };
        let (mut dropped, sites): (Vec<usize>, Vec<usize>) = (0..open.len())
            .filter(|&site| open[site])
            .filter(can_leak)
            .partition(|&site| judge.rows.dropped[site].is_some());
        let (mut suspects, mut others, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        let (path, op) = (|site| scope.paths.of_site(site), |site| scope.ops.of_site(site));
        for group in judge.group(&sites, |site| (path(site), op(site))) {
            match judge.judge(&group) {
                Some(found) if found.shape.is_suspect() => suspects.push(found),
                Some(found) if found.shape == Shape::GrowingBacklog => others.push(found),
                found => {
                    others.extend(found);
                    rest.extend(group.into_iter().filter(|&site| !judge.is_start_up(site)));
                }
            }
        }
        dropped.retain(|&site| judge.was_mostly_seen(site));
        judge.add_clear_leaks(
            judge.group(&dropped, |site| (path(site), op(site))),
            1,
            2 * SECOND,
            &mut suspects,
        );
        let line = |site| {
            scope
                .paths
                .frames(path(site))
                .find(|id| scope.recording.frames[id.index()].is_managed())
        };
        let (managed, mut rest): (Vec<usize>, Vec<usize>) =
            rest.into_iter().partition(|&site| line(site).is_some());
        rest.extend(judge.add_clear_leaks(
            judge.group(&managed, |site| (line(site), op(site))),
            2,
            2 * SECOND,
            &mut suspects,
        ));
        let leaf = |site| (scope.paths.split(path(site)).map(|(_, frame)| frame), op(site));
        let rest = judge.add_clear_leaks(judge.group(&rest, leaf), 2, 2 * SECOND, &mut suspects);
        judge.add_clear_leaks(judge.group(&rest, |_| ()), 2, 20 * SECOND, &mut suspects);

        let (suspects, reused) = set_aside_reused(suspects);
        let (mut suspects, reused) = (across_processes(suspects), across_processes(reused));
        suspects.sort_by(|a, b| b.trend.per_second.total_cmp(&a.trend.per_second));
        // The objects in the arenas say more than the arenas do.
        if suspects.iter().any(|found| scope.recording.kind(found.kind).class == KindClass::Carved)
        {
            suspects.sort_by_key(|found| found.is_arena);
        }
        let listed = suspects.iter().take(100).chain(reused.iter().take(100));
        others.retain(|other| !listed.clone().any(|found| found.path == other.path));
        others.extend(reused);
        let size =
            |f: &Finding| if f.shape == Shape::Released { f.peak_bytes / 4 } else { f.peak_bytes };
        others.sort_by_key(|f| Reverse((f.shape == Shape::GrowingBacklog, size(f))));
        Self { suspects, others }
    }

    pub fn backlogs(&self) -> impl Iterator<Item = &Finding> {
        self.others.iter().take_while(|other| other.shape == Shape::GrowingBacklog)
    }

    pub fn reused(&self) -> impl Iterator<Item = &Finding> {
        self.others.iter().filter(|other| other.shape == Shape::Reused)
    }
}

impl Judge<'_> {
    /// Splits sites by process, kind and `key`, in the order of each group's first site.
    fn group<K: Hash + Eq>(&self, sites: &[usize], key: impl Fn(usize) -> K) -> Vec<Vec<usize>> {
        let mut groups: Vec<Vec<usize>> = Vec::new();
        let mut known = FxHashMap::default();
        for &site in sites {
            let key =
                (self.scope.process_of(site), self.scope.recording.sites[site].kind, key(site));
            let at = *known.entry(key).or_insert(groups.len());
            groups.resize(groups.len().max(at + 1), Vec::new());
            groups[at].push(site);
        }
        groups
    }

    /// Whether a step down, rather than an exec, dropped it, and too late for the cheaper mode to
    /// show what became of its growth.
    fn was_mostly_seen(&self, site: usize) -> bool {
        let (scope, steps) = (self.scope, &self.activities.steps);
        let halfway = scope.start().midpoint(scope.recording.duration());
        self.rows.dropped[site].is_some_and(|step| steps.ends[usize::from(step)] >= halfway)
            && !scope.recording.process(scope.process_of(site)).was_replaced()
    }

    /// Adds the groups of at least `sites` that leak for `long` or more to `suspects`; returns the
    /// others' sites.
    fn add_clear_leaks(
        &self,
        groups: Vec<Vec<usize>>,
        sites: usize,
        long: Nanos,
        suspects: &mut Vec<Finding>,
    ) -> Vec<usize> {
        let mut rest = Vec::new();
        for group in groups {
            let leaks = |found: &Finding| {
                let Trend { rises, gained_late, since, until, .. } = found.trend;
                found.shape == Shape::Leak
                    && rises >= 8
                    && gained_late >= 512 << 10
                    && until - since >= long
            };
            match (group.len() >= sites).then(|| self.judge(&group)).flatten().filter(leaks) {
                Some(found) => suspects.push(found),
                None => rest.extend(group),
            }
        }
        rest
    }

    fn maps_arenas(&self, site: usize, held: Amount) -> bool {
        let recording = self.scope.recording;
        let caller = recording.stack(recording.sites[site].stack).next();
        let binary = caller.and_then(|frame| frame.module_name()).unwrap_or_default();
        self.scope.kind_of(site).is_some_and(|kind| kind.class == KindClass::Mapping)
            && binary.trim_start_matches("lib").starts_with("python")
            && held.bytes.checked_div(held.count).is_some_and(|size| ARENA_BYTES.contains(&size))
    }

    fn is_start_up(&self, site: usize) -> bool {
        self.scope.ops.context(&self.scope.recording.sites[site]).start_up
    }

    fn judge(&self, sites: &[usize]) -> Option<Finding> {
        let Self { scope, activities, rows, .. } = self;
        let (recording, steps) = (scope.recording, &activities.steps);
        // Those who count small objects expect small sums, and a job that is slowed by it makes few.
        let is_carved = scope.kind_of(*sites.first()?)?.class == KindClass::Carved;
        let least = if is_carved { LEAST_GROWTH / 8 } else { LEAST_GROWTH };
        if sites.iter().fold(0, |sum, &site| rows.allocated[site].saturating_add(sum)) < least {
            return None;
        }
        let main = *sites.iter().max_by_key(|&&site| ((self.live)(site), rows.allocated[site]))?;
        let process = recording.process(scope.process_of(main));
        let activity = activities.of(process.id);
        let history = History::new(rows, sites, steps, activity, least)?;
        let mut threads: Vec<_> = sites.iter().map(|&site| recording.sites[site].thread).collect();
        threads.sort_unstable();
        threads.dedup();
        let kind = recording.sites[main].kind?;
        let by_first_touch = recording.sites[main].via.as_deref() == Some(PAGE_FAULT);
        let by_cover = recording.kind(kind).class == KindClass::AnonymousPages && !by_first_touch;
        let case = Case {
            shuffled: by_cover && history.freed_later > history.held().bytes / 4,
            history: &history,
            steps,
            process: activity,
            clock: &activities.clock(process.id, &threads),
            least_growth: least,
            sample_bytes: recording.kind(kind).sample_bytes.unwrap_or(0),
            start_up: self.is_start_up(main),
            seen_from_start: process.started > scope.start()
                || recording.header.launch == Launch::Run && scope.start() < SECOND / 10,
        };
        let (mut shape, mut trend) = case.judge();
        // A helper that the job ran and outlived took its memory with it.
        let outlived = |(end, _): (Nanos, _)| {
            process
                .parent
                .is_some_and(|id| recording.process(id).ended.is_none_or(|own| own.0 > end))
        };
        if trend.rises > 0
            && trend.until - trend.since < SECOND / 2
            && process.ended.is_some_and(outlived)
        {
            (shape, trend) = (Shape::Released, Trend::default());
        }
        let mut paths: Vec<PathId> = sites.iter().map(|&site| scope.paths.of_site(site)).collect();
        paths.sort_unstable();
        paths.dedup();
        let (held, now) = (history.held(), steps.ends[history.last()]);
        let bytes = || history.live.iter().map(|live| live.bytes);
        Some(Finding {
            shape,
            path: scope.paths.of_site(main),
            op: scope.ops.of_site(main),
            kind,
            by_first_touch,
            shuffled: case.shuffled,
            is_arena: self.maps_arenas(main, held),
            stacks: paths.len(),
            processes: vec![(process.id, trend.gained)],
            trend,
            held,
            peak_bytes: bytes().max()?,
            oldest_age: now - steps.ends[history.born_by(0.0)],
            median_age: now - steps.ends[history.born_by(0.5)],
            mean_life: history.mean_life,
            any_freed: history.any_freed,
            freed_at_exit: activity.ended && history.left_at_exit.bytes < held.bytes / 2,
            outline: history.outline(steps, 24),
        })
    }
}

/// Splits off the shuffled suspects that gain less than a leak of the same process: its largest
/// suspect, or all that are not shuffled. Leaked blocks strand the freed heap between them, and
/// its pages stay with whichever block used them last.
fn set_aside_reused(suspects: Vec<Finding>) -> (Vec<Finding>, Vec<Finding>) {
    let mut leaks: FxHashMap<ProcessId, (u64, u64)> = FxHashMap::default();
    for found in &suspects {
        let (largest, sure) = leaks.entry(found.processes[0].0).or_default();
        *largest = found.trend.gained_late.max(*largest);
        if !found.shuffled {
            *sure = sure.saturating_add(found.trend.gained_late);
        }
    }
    let (mut reused, suspects): (Vec<_>, Vec<_>) = suspects.into_iter().partition(|found| {
        let (largest, sure) = leaks[&found.processes[0].0];
        found.shuffled && found.trend.gained_late < largest.max(sure)
    });
    reused.iter_mut().for_each(|found| found.shape = Shape::Reused);
    (suspects, reused)
}

/// Joins the suspects that are the same stack in different processes.
fn across_processes(mut suspects: Vec<Finding>) -> Vec<Finding> {
    suspects.sort_by_key(|found| (found.path, found.op, found.kind, Reverse(found.trend.gained)));
    let join = |same: &[Finding]| {
        let mut whole = same[0].clone();
        for part in &same[1..] {
            whole.processes.extend(&part.processes);
            whole.held += part.held;
            whole.peak_bytes = whole.peak_bytes.saturating_add(part.peak_bytes);
            whole.any_freed |= part.any_freed;
        }
        whole.trend = Trend::sum(same.iter().map(|part| &part.trend));
        whole
    };
    suspects.chunk_by(|a, b| (a.path, a.op, a.kind) == (b.path, b.op, b.kind)).map(join).collect()
}
