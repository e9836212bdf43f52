//! The counters that a span can carry, and how far each moved during one.
//!
//! Faults and context switches are the kernel's own counts for the thread, which cost nothing to
//! keep and are there from its birth. The others are perf events.

use std::str::FromStr;

use tracer_common::time::{Counts, MAX_COUNTERS, Reading, Readings};

use crate::capture::bpf::Event;
use crate::model::{Counter, Nanos};

pub const DEFAULT_COUNTERS: &str = "cycles,instructions,LLC-loads,LLC-load-misses,page-faults";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Faults,
    MinorFaults,
    MajorFaults,
    Switches,
    Perf(Event),
}

// The numbers are those of `linux/perf_event.h`.
const fn hardware(config: u64) -> Source {
    Source::Perf(Event { kind: 0, config })
}

const fn software(config: u64) -> Source {
    Source::Perf(Event { kind: Event::SOFTWARE, config })
}

/// A thread's CPU time moves only at the scheduler's ticks, so it says nothing of a shorter span.
const SEVERAL_TICKS: Nanos = 40_000_000;

const CACHE_EVENT: u32 = 3;
const RAW_EVENT: u32 = 4;
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// By operation, then by result.
const ACCESSES: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

const NAMED: [(&str, Source); 18] = [
    ("cycles", hardware(0)),
    ("instructions", hardware(1)),
    ("cache-references", hardware(2)),
    ("cache-misses", hardware(3)),
    ("branches", hardware(4)),
    ("branch-misses", hardware(5)),
    ("bus-cycles", hardware(6)),
    ("stalled-cycles-frontend", hardware(7)),
    ("stalled-cycles-backend", hardware(8)),
    ("ref-cycles", hardware(9)),
    ("cpu-clock", software(0)),
    ("task-clock", software(1)),
    ("cpu-migrations", software(4)),
    ("alignment-faults", software(7)),
    ("page-faults", Source::Faults),
    ("minor-faults", Source::MinorFaults),
    ("major-faults", Source::MajorFaults),
    ("context-switches", Source::Switches),
];
const ALIASES: [(&str, &str); 5] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

/// A counter, as `perf list` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CounterName {
    name: String,
    source: Source,
}

fn cache_events() -> impl Iterator<Item = CounterName> {
    (0..).zip(CACHES).flat_map(|(cache, prefix)| {
        (0..).zip(ACCESSES.into_iter().flatten()).map(move |(access, suffix): (u64, _)| {
            CounterName {
                name: format!("{prefix}-{suffix}"),
                source: Source::Perf(Event {
                    kind: CACHE_EVENT,
                    config: cache | (access / 2) << 8 | (access % 2) << 16,
                }),
            }
        })
    })
}

impl FromStr for CounterName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = ALIASES.iter().find(|(alias, _)| *alias == text).map_or(text, |(_, name)| name);
        let named = NAMED.iter().map(|&(name, source)| Self { name: name.into(), source });
        let raw = || {
            let config = u64::from_str_radix(text.strip_prefix('r')?, 16).ok()?;
            Some(Self {
                name: text.into(),
                source: Source::Perf(Event { kind: RAW_EVENT, config }),
            })
        };
        named.chain(cache_events()).find(|known| known.name.eq_ignore_ascii_case(text)).or_else(raw).ok_or_else(|| {
            let names = NAMED.map(|(name, _)| name).join(", ");
            format!("no such counter\nGive a cache event such as LLC-load-misses, a raw one such as r01c2, or one of {names}.")
        })
    }
}

/// A thread's counters at one moment.
#[derive(Clone, Default)]
pub struct Moment {
    pub counts: Counts,
    /// Absent until its perf events have been opened.
    pub readings: Option<Box<Readings>>,
}

/// The counters of a recording.
pub struct CounterSet {
    names: Vec<CounterName>,
    /// The perf events among them that this machine has, in the order of [`Readings`].
    pub events: Vec<Event>,
}

impl CounterSet {
    /// Context switches are always among them.
    pub fn new(wanted: &[CounterName]) -> anyhow::Result<Self> {
        let switches = CounterName { name: "context-switches".into(), source: Source::Switches };
        let (mut names, mut events) = (Vec::<CounterName>::new(), Vec::new());
        for name in wanted.iter().chain([&switches]) {
            if names.iter().all(|known| known.source != name.source) {
                names.push(name.clone());
                if let Source::Perf(event) = name.source {
                    events.push(event);
                }
            }
        }
        anyhow::ensure!(
            events.len() <= MAX_COUNTERS,
            "--counters names {} perf events, and a thread can have {MAX_COUNTERS}\nLeave some out. Faults and context switches are not among them.",
            events.len()
        );
        events.retain(|event| event.is_available());
        Ok(Self { names, events })
    }

    pub fn between(&self, start: &Moment, end: &Moment, duration: Nanos) -> Vec<Counter> {
        let moved =
            |count: fn(&Counts) -> u64| count(&end.counts).checked_sub(count(&start.counts));
        let counter = |CounterName { name, source }: &CounterName| {
            let (value, scaled) = match *source {
                Source::Faults => {
                    (moved(|counts| counts.minor_faults + counts.major_faults), false)
                }
                Source::MinorFaults => (moved(|counts| counts.minor_faults), false),
                Source::MajorFaults => (moved(|counts| counts.major_faults), false),
                Source::Switches => (moved(|counts| counts.switches), false),
                Source::Perf(event) => {
                    let index = self.events.iter().position(|&known| known == event);
                    let reading = |moment: &Moment| Some(moment.readings.as_ref()?[index?]);
                    let estimate = reading(end).and_then(|end| {
                        estimate(reading(start), end, moved(|counts| counts.runtime)?, duration)
                    });
                    (estimate.map(|(value, _)| value), estimate.is_some_and(|(_, scaled)| scaled))
                }
            };
            Counter { name: name.clone(), value, scaled }
        };
        self.names.iter().map(counter).collect()
    }
}

/// How far an event moved, and whether that is scaled up from part of the time. Without a `start`
/// it was opened during the span, of whose CPU time, `runtime`, it must have seen half.
fn estimate(
    start: Option<Reading>,
    end: Reading,
    runtime: Nanos,
    duration: Nanos,
) -> Option<(u64, bool)> {
    let from = start.unwrap_or_default();
    let (count, running) =
        (end.count.checked_sub(from.count)?, end.running.checked_sub(from.running)?);
    let mut enabled = end.enabled.checked_sub(from.enabled)?;
    if start.is_none() {
        let runtime = if duration < SEVERAL_TICKS { duration } else { runtime };
        // If it is older than the span, the reading at the start was lost.
        enabled =
            (enabled * 2 >= runtime && enabled <= duration).then_some(enabled.max(runtime))?;
    }
    let value = (u128::from(count) * u128::from(enabled)).checked_div(running.into())?;
    Some((value.try_into().ok()?, running < enabled || start.is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(count: u64, enabled: u64, running: u64) -> Reading {
        Reading { count, enabled, running }
    }

    #[test]
    fn an_event_is_scaled_by_the_time_within_the_span_that_it_counted() {
        let start = Some(reading(1000, 500, 100));
        assert_eq!(estimate(start, reading(1070, 600, 200), 0, 0), Some((70, false)));
        assert_eq!(estimate(start, reading(1070, 600, 125), 0, 0), Some((280, true)));
        assert_eq!(estimate(start, reading(1000, 600, 100), 0, 0), None);
        assert_eq!(estimate(Some(Reading::default()), Reading::default(), 0, 0), None);
    }

    #[test]
    fn an_event_opened_late_is_scaled_only_if_it_saw_half() {
        assert_eq!(estimate(None, reading(90, 90, 90), 100, 100), Some((100, true)));
        assert_eq!(estimate(None, reading(40, 40, 40), 100, 100), None);
        // No tick fell in the span, or the event is older than the span.
        assert_eq!(estimate(None, reading(90, 90, 90), 0, 100), Some((100, true)));
        assert_eq!(estimate(None, reading(900, 900, 900), 100, 100), None);
        let (ran, slept) = (SEVERAL_TICKS, 10 * SEVERAL_TICKS);
        assert_eq!(estimate(None, reading(7, ran, ran), ran, slept), Some((7, true)));
    }

    #[test]
    fn names_are_those_of_perf() {
        let source = |text: &str| text.parse::<CounterName>().ok().map(|name| name.source);
        let event = |kind, config| Some(Source::Perf(Event { kind, config }));
        assert_eq!(source("LLC-load-misses"), event(3, 0x1_0002));
        assert_eq!(source("dTLB-stores"), event(3, 0x103));
        assert_eq!(source("r01c2"), event(4, 0x1c2));
        assert_eq!(source("cs"), Some(Source::Switches));
        assert_eq!(source("rabbits"), None);
    }
}
