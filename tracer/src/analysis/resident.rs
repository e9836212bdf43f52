//! What the kernel says of each process: why its resident memory grew, and what else did.

use super::growth::activity::Activities;
use super::growth::trend::{Point, Trend, rising_floor};
use super::replay::for_each_change;
use super::scope::Scope;
use crate::model::{KindClass, Nanos, ProcessId, Usage};

/// The change in a process's resident memory and swap, in bytes, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// What it had as the recording began.
    pub before: u64,
    pub after: u64,
    pub live_allocations: i64,
    /// Free memory that glibc's arenas keep. A lower bound.
    pub allocator_free: i64,
    pub mappings: i64,
    pub shared: i64,
    pub file: i64,
    /// Negative if memory was allocated but not touched, or was resident already.
    pub unexplained: i64,
    /// No part of the sum: each copy takes the place of a page that was resident too.
    pub copy_on_write: i64,
}

impl Account {
    pub fn growth(&self) -> i64 {
        signed(self.after) - signed(self.before)
    }

    /// The parts that sum to [`Self::growth`], each with its key and its name.
    pub fn parts(&self) -> [(&'static str, &'static str, i64); 6] {
        [
            ("live_allocations", "live allocations", self.live_allocations),
            ("allocator_free", "free, but held by the allocator", self.allocator_free),
            ("mappings", "direct mappings", self.mappings),
            ("shared", "shared pages", self.shared),
            ("file", "file pages", self.file),
            ("unexplained", "unexplained", self.unexplained),
        ]
    }

    pub fn sum(accounts: impl Iterator<Item = Self>) -> Option<Self> {
        accounts.reduce(|a, b| Self {
            before: a.before.saturating_add(b.before),
            after: a.after.saturating_add(b.after),
            live_allocations: a.live_allocations.saturating_add(b.live_allocations),
            allocator_free: a.allocator_free.saturating_add(b.allocator_free),
            mappings: a.mappings.saturating_add(b.mappings),
            shared: a.shared.saturating_add(b.shared),
            file: a.file.saturating_add(b.file),
            unexplained: a.unexplained.saturating_add(b.unexplained),
            copy_on_write: a.copy_on_write.saturating_add(b.copy_on_write),
        })
    }
}

/// Open files, sockets or threads that keep growing in number.
#[derive(Clone, Debug)]
pub struct ResourceGrowth {
    pub name: &'static str,
    pub process: ProcessId,
    pub before: u64,
    pub after: u64,
    pub per_second: f64,
}

pub struct Resident {
    pub process: ProcessId,
    pub account: Account,
    /// The last reading before it began to shut down.
    pub usage: Usage,
    pub peak: u64,
    /// Set if the memory that the kernel cannot drop is still growing.
    pub trend: Option<Trend>,
    pub resources: Vec<ResourceGrowth>,
}

#[derive(Clone, Copy, Default)]
struct Held {
    heap: u64,
    mappings: u64,
    pages: u64,
    copies: u64,
}

struct Reading<'a> {
    step: usize,
    time: Nanos,
    usage: &'a Usage,
    held: Held,
}

/// One for each selected process of which there are readings.
pub fn residents(scope: &Scope, activities: &Activities) -> Vec<Resident> {
    let recording = scope.recording;
    let mut held = vec![Held::default(); recording.processes.len()];
    let mut readings: Vec<Vec<Reading>> = recording.processes.iter().map(|_| Vec::new()).collect();
    let place = |site| (scope.process_of(site).index(), scope.kind_of(site).map(|kind| kind.class));
    let places: Vec<_> = (0..recording.sites.len()).map(place).collect();
    for (index, tick) in recording.ticks.iter().enumerate() {
        for_each_change(tick, |site, gained, lost| {
            let held = &mut held[places[site].0];
            let bytes = match places[site].1 {
                Some(KindClass::Heap) => &mut held.heap,
                Some(KindClass::Mapping) => &mut held.mappings,
                Some(KindClass::AnonymousPages) => &mut held.pages,
                Some(KindClass::CopyOnWritePages) => &mut held.copies,
                _ => return,
            };
            *bytes = bytes.saturating_add(gained.bytes).saturating_sub(lost.bytes);
        });
        let step = activities.steps.of_tick(index);
        // A process that is gone but not yet reaped has no memory left to read.
        for usage in tick.usage.iter().filter(|usage| usage.resident() > 0) {
            let (process, time) = (usage.process.index(), tick.end);
            if step <= activities.of(usage.process).last || readings[process].is_empty() {
                readings[process].push(Reading { step, time, usage, held: held[process] });
            }
        }
    }
    let resident = |process: &crate::model::Process| {
        let readings = &readings[process.id.index()];
        let busy = &activities.of(process.id).busy;
        let lasting = |usage: &Usage| (usage.resident() - usage.file).saturating_add(usage.swapped);
        Some(Resident {
            process: process.id,
            account: account(readings)?,
            usage: readings.last()?.usage.clone(),
            peak: readings.iter().map(|reading| reading.usage.resident()).max()?,
            trend: rising_floor(&points(readings, Some(busy), lasting))
                .filter(|trend| trend.gained_late >= 4 << 20),
            resources: resources(process.id, readings, busy),
        })
    };
    scope.processes().filter_map(resident).collect()
}

fn signed(bytes: u64) -> i64 {
    bytes.min(1 << 59) as i64
}

fn account(readings: &[Reading]) -> Option<Account> {
    let (first, last) = (readings.first()?, readings.last()?);
    let change = |part: fn(&Reading) -> u64| signed(part(last)) - signed(part(first));
    let total = |reading: &Reading| reading.usage.resident().saturating_add(reading.usage.swapped);
    let mut account = Account {
        before: signed(total(first)) as u64,
        after: signed(total(last)) as u64,
        live_allocations: change(|r| r.held.heap) + change(|r| r.held.pages),
        mappings: change(|reading| reading.held.mappings),
        shared: change(|reading| reading.usage.shared),
        file: change(|reading| reading.usage.file),
        copy_on_write: change(|reading| reading.held.copies),
        ..Account::default()
    };
    let rest = account.growth() - account.parts().iter().map(|part| part.2).sum::<i64>();
    // Only an observed heap can tell the arenas' free memory from their blocks.
    let arenas = readings
        .iter()
        .filter_map(|r| Some(signed(r.usage.allocator_resident?) - signed(r.held.heap)));
    if readings.iter().any(|reading| reading.held.heap > 0) && last.held.pages == 0 {
        let spare = arenas.clone().next_back().zip(arenas.clone().next()).map_or(0, |(b, a)| b - a);
        // Mappings may be reserved and never touched, so they do not limit this.
        account.allocator_free = spare.min(rest + account.mappings.max(0)).max(0);
    }
    account.unexplained = rest - account.allocator_free;
    Some(account)
}

/// A measure's excess over its first reading. Without `busy`, all time counts as work.
fn points(
    readings: &[Reading],
    busy: Option<&[Nanos]>,
    measure: impl Fn(&Usage) -> u64,
) -> Vec<Point> {
    let point = |pair: &[Reading]| {
        let (start, end) = (pair[0].time, pair[1].time);
        let steps = (pair[0].step + 1).min(pair[1].step)..=pair[1].step;
        let work = busy.and_then(|busy| busy.get(steps)).map(|busy| busy.iter().sum::<Nanos>());
        let value = measure(pair[1].usage).saturating_sub(measure(readings[0].usage));
        Point { value, work: work.unwrap_or(Nanos::MAX).min(end - start), start, end }
    };
    readings.windows(2).map(point).collect()
}

fn resources(process: ProcessId, readings: &[Reading], busy: &[Nanos]) -> Vec<ResourceGrowth> {
    type Measure = fn(&Usage) -> u64;
    let measures: [(&str, Measure); 3] = [
        ("open files", |usage| usage.open_files.saturating_sub(usage.sockets).into()),
        ("sockets", |usage| usage.sockets.into()),
        ("threads", |usage| usage.threads.into()),
    ];
    let growth = |(name, measure): (&'static str, Measure)| {
        let (before, after) = (measure(readings.first()?.usage), measure(readings.last()?.usage));
        let trend = |busy, least| {
            rising_floor(&points(readings, busy, measure))
                .filter(|trend| trend.gained_late >= least)
        };
        // A pool that fills and then waits looks like growth that stopped with the work.
        let per_second = trend(None, 8).or_else(|| trend(Some(busy), 50))?.per_second;
        Some(ResourceGrowth { name, process, before, after, per_second })
    };
    measures.into_iter().filter_map(growth).collect()
}
