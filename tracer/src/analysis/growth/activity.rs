//! When each process was at work, and when it began to shut down.
//!
//! Growth is judged on a clock that stops while the process is idle: memory that stays flat while
//! nothing runs has not levelled off.

use rustc_hash::FxHashMap;

use crate::analysis::scope::Scope;
use crate::model::{Amount, Nanos, ProcessId, ThreadId};

/// Ticks are joined into at most this many steps, which bounds the work for each stack.
const MAX_STEPS: usize = 1024;

/// Allocations a second, on any thread, that show a process to be at work.
const BUSY_RATE: f64 = 50.0;

/// Shutting down takes at most this long, or a third of the process's life.
const SHUTDOWN: Nanos = 3_000_000_000;

/// The recording's ticks in runs of equal number.
pub struct Steps {
    stride: usize,
    start: Nanos,
    pub ends: Vec<Nanos>,
}

impl Steps {
    pub fn new(scope: &Scope) -> Self {
        let ticks = &scope.recording.ticks;
        let stride = ticks.len().div_ceil(MAX_STEPS).max(1);
        let ends = ticks.chunks(stride).map(|run| run[run.len() - 1].end).collect();
        Self { stride, start: scope.start(), ends }
    }

    pub fn of_tick(&self, tick: usize) -> usize {
        tick / self.stride
    }

    pub fn start_of(&self, step: usize) -> Nanos {
        step.checked_sub(1).map_or(self.start, |before| self.ends[before])
    }

    pub fn length(&self, step: usize) -> Nanos {
        self.ends[step] - self.start_of(step)
    }
}

#[derive(Clone, Copy, Default)]
struct Work {
    allocated: Amount,
    freed: Amount,
    cpu: Nanos,
    single_threaded: bool,
    starting_up: bool,
    shutting_down: bool,
}

pub struct Activity {
    /// For each step, how much of it the process was at work.
    pub busy: Vec<Nanos>,
    /// Its time at work, start-up aside.
    pub total: Nanos,
    /// The first step in which it allocated.
    pub first: usize,
    /// The last step before it began to shut down.
    pub last: usize,
    /// The last step of its life.
    pub final_step: usize,
    pub ended: bool,
}

pub struct Activities {
    pub steps: Steps,
    processes: Vec<Activity>,
    /// The steps in which each thread allocated.
    threads: Vec<Vec<u16>>,
}

impl Activities {
    /// The recording has at least one tick.
    pub fn new(scope: &Scope) -> Self {
        let recording = scope.recording;
        let steps = Steps::new(scope);
        let mut work: Vec<Vec<Work>> = vec![Vec::new(); recording.processes.len()];
        let mut threads: Vec<Vec<u16>> = vec![Vec::new(); recording.threads.len()];
        let facts = |(at, site): (usize, &crate::model::Site)| {
            (scope.process_of(at).index(), site.thread.index(), scope.ops.context(site))
        };
        let sites: Vec<_> = recording.sites.iter().enumerate().map(facts).collect();
        let mut older_frees = vec![0u64; steps.ends.len()];
        let mut last_cpu: FxHashMap<ProcessId, (usize, Nanos)> = FxHashMap::default();
        for (index, tick) in recording.ticks.iter().enumerate() {
            let step = steps.of_tick(index);
            for row in &tick.allocated {
                let (process, thread, context) = sites[row.site.index()];
                let work = at(&mut work[process], step);
                work.allocated += row.amount;
                work.starting_up |= context.start_up;
                work.shutting_down |= context.shut_down;
                if threads[thread].last() != Some(&(step as u16)) {
                    threads[thread].push(step as u16);
                }
            }
            // Whose these are is unknown, but they count only where a process is about to end.
            older_frees[step] = tick.older_frees.saturating_add(older_frees[step]);
            for row in &tick.freed {
                at(&mut work[sites[row.site.index()].0], step).freed += row.amount;
            }
            for usage in &tick.usage {
                let Some((since, before)) = last_cpu.insert(usage.process, (step, usage.cpu))
                else {
                    continue;
                };
                let work = &mut work[usage.process.index()];
                let spanned = (since + 1).min(step)..=step;
                share_cpu(work, spanned.clone(), usage.cpu.saturating_sub(before));
                spanned.for_each(|step| work[step].single_threaded = usage.threads == 1);
            }
        }
        let activity = |(process, work): (&crate::model::Process, Vec<Work>)| {
            Activity::new(
                &steps,
                work,
                &older_frees,
                process.started,
                process.ended.map(|end| end.0),
            )
        };
        let processes = recording.processes.iter().zip(work).map(activity).collect();
        Self { steps, processes, threads }
    }

    pub fn of(&self, process: ProcessId) -> &Activity {
        &self.processes[process.index()]
    }

    /// For each step, how long the process, or any of these threads of it, was at work.
    pub fn clock(&self, process: ProcessId, threads: &[ThreadId]) -> Vec<Nanos> {
        let mut busy = self.of(process).busy.clone();
        for &step in threads.iter().flat_map(|thread| &self.threads[thread.index()]) {
            if let Some(busy) = busy.get_mut(usize::from(step)) {
                *busy = self.steps.length(step.into());
            }
        }
        busy
    }
}

fn at(work: &mut Vec<Work>, step: usize) -> &mut Work {
    if work.len() <= step {
        work.resize(step + 1, Work::default());
    }
    &mut work[step]
}

/// Gives CPU time to those of the steps that allocated, or else to all of them.
fn share_cpu(work: &mut Vec<Work>, steps: std::ops::RangeInclusive<usize>, cpu: Nanos) {
    at(work, *steps.end());
    let steps = &mut work[steps];
    let any_allocated = steps.iter().any(|work| !work.allocated.is_zero());
    let takes = |work: &Work| !any_allocated || !work.allocated.is_zero();
    let share = cpu / steps.iter().filter(|work| takes(work)).count() as u64;
    steps.iter_mut().filter(|work| takes(work)).for_each(|w| w.cpu = w.cpu.saturating_add(share));
}

impl Activity {
    fn new(
        steps: &Steps,
        mut work: Vec<Work>,
        older_frees: &[u64],
        started: Nanos,
        ended: Option<Nanos>,
    ) -> Self {
        let final_step = ended.map_or(usize::MAX, |end| steps.ends.partition_point(|&t| t < end));
        let final_step = final_step.max(work.len().saturating_sub(1)).min(steps.ends.len() - 1);
        work.resize(final_step + 1, Work::default());
        let busy = |(step, work): (usize, &Work)| {
            let length = steps.length(step);
            let allocates =
                work.allocated.count as f64 >= (BUSY_RATE * length as f64 / 1e9).max(1.0);
            let runs = work.single_threaded && work.cpu > 0;
            if allocates || runs { length } else { work.cpu.min(length) }
        };
        let busy: Vec<Nanos> = work.iter().enumerate().map(busy).collect();
        let mut last = final_step;
        if let Some(end) = ended {
            let earliest = end.saturating_sub(SHUTDOWN.max(end.saturating_sub(started) / 3));
            let floor = steps.ends.partition_point(|&time| time < earliest).max(1);
            for (work, &count) in work.iter_mut().zip(older_frees) {
                work.freed += Amount { count, bytes: 0 };
            }
            let by_count = shutdown_start(&work, floor, |amount| amount.count);
            last = by_count.min(shutdown_start(&work, floor, |amount| amount.bytes)) - 1;
            // Python waits for its other threads while it finalises, which may be for their whole life.
            last = (floor..last).find(|&step| work[step].shutting_down).unwrap_or(last);
        }
        let counted = busy.iter().zip(&work).take(last + 1).filter(|(_, work)| !work.starting_up);
        Self {
            total: counted.map(|(busy, _)| busy).sum(),
            first: work.iter().position(|work| !work.allocated.is_zero()).unwrap_or(0),
            busy,
            last,
            final_step,
            ended: ended.is_some(),
        }
    }
}

/// Where the final run of steps begins in which freeing most outweighs allocating.
fn shutdown_start(work: &[Work], floor: usize, measure: fn(Amount) -> u64) -> usize {
    let (mut start, mut best, mut sum) = (work.len(), 0.0, 0.0);
    for step in (floor..work.len()).rev() {
        sum += measure(work[step].freed) as f64 - 2.0 * measure(work[step].allocated) as f64;
        if sum > best {
            (start, best) = (step, sum);
        }
    }
    start
}
