//! Tells a leak from warm-up, a cache, a sawtooth and a deallocator that lags.

use super::activity::{Activity, Steps};
use super::history::History;
use super::trend::{MIN_RISES, Point, Trend, deepest_fall, rising, rising_floor};
use crate::model::{Nanos, SECOND};

/// The least growth that is worth a word, if it came in many steps.
pub const LEAST_GROWTH: u64 = 16 << 10;

/// The same, if it came in few.
const LEAST_BRIEF_GROWTH: u64 = 256 << 10;

/// The same, for pages that blocks keep taking over from each other.
const LEAST_SHUFFLED_GROWTH: u64 = 8 << 20;

/// The least number of samples that an estimate of growth rests on.
const LEAST_SAMPLES: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It grows for as long as the job works.
    Leak,
    /// All the work that was seen fell within a few ticks, and this is what it kept.
    Burst,
    /// Every block is freed in its turn, but ever later.
    GrowingBacklog,
    /// Every block is freed in its turn, a steady time later.
    Backlog,
    /// Its pages pile up beside a larger leak, but may be freed heap that the leak fragments.
    Reused,
    WarmUp,
    /// It grew and then levelled off.
    Cache,
    Sawtooth,
    /// It rose once and was given back.
    Released,
    /// It began too late, or rose too seldom, to say.
    Undecided,
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "leak",
            Self::Burst => "burst",
            Self::GrowingBacklog => "growing_backlog",
            Self::Backlog => "backlog",
            Self::Reused => "reused",
            Self::WarmUp => "warm_up",
            Self::Cache => "cache",
            Self::Sawtooth => "sawtooth",
            Self::Released => "released",
            Self::Undecided => "undecided",
        }
    }

    pub fn is_suspect(self) -> bool {
        matches!(self, Self::Leak | Self::Burst)
    }
}

/// A history, with all else that bears on it.
pub struct Case<'a> {
    pub history: &'a History,
    pub steps: &'a Steps,
    pub process: &'a Activity,
    /// For each step, how long the process was at work.
    pub clock: &'a [Nanos],
    /// What is worth a word, if it came in many steps.
    pub least_growth: u64,
    pub sample_bytes: u64,
    /// Its pages stay with it after their block is freed, until another block covers them. So their
    /// age says nothing, and only a level that clearly rises does.
    pub shuffled: bool,
    /// The stack loads code or starts a runtime.
    pub start_up: bool,
    /// The process was watched from its start.
    pub seen_from_start: bool,
}

impl Case<'_> {
    pub fn judge(&self) -> (Shape, Trend) {
        let found = match self.shuffled {
            true => {
                self.net_growth().filter(|(_, trend)| trend.gained_late >= LEAST_SHUFFLED_GROWTH)
            }
            false => {
                let found = self.never_freed().map(|trend| (Shape::Leak, trend));
                found.or_else(|| self.net_growth()).or_else(|| self.burst())
            }
        };
        match found {
            Some((_, trend)) if self.is_warm_up(&trend) => (Shape::WarmUp, Trend::default()),
            Some((_, trend)) if self.is_too_young(&trend) => (Shape::Undecided, Trend::default()),
            Some(found) => found,
            None => (self.harmless(), Trend::default()),
        }
    }

    fn points(&self, values: impl Iterator<Item = u64>) -> Vec<Point> {
        let point = |(step, value)| Point {
            value,
            work: self.clock[step],
            start: self.steps.start_of(step),
            end: self.steps.ends[step],
        };
        (self.history.first..).zip(values).map(point).collect()
    }

    fn is_sizeable(&self, trend: &Trend) -> bool {
        let least =
            if trend.rises >= 2 * MIN_RISES { self.least_growth } else { LEAST_BRIEF_GROWTH };
        trend.gained_late >= least.max(self.sample_bytes.saturating_mul(LEAST_SAMPLES)) / 3 * 2
    }

    /// Blocks that have outlived every one that was freed keep piling up. Churn does not blur this.
    fn never_freed(&self) -> Option<Trend> {
        let history = self.history;
        history.survivors.iter().filter(|left| left.bytes > 0).nth(MIN_RISES - 1)?;
        let mut sum = 0u64;
        let mut points = self.points(history.survivors.iter().map(|left| {
            sum = sum.saturating_add(left.bytes);
            sum
        }));
        if history.any_freed {
            let worked_until = points.iter().rfind(|point| point.work > 0)?.start;
            points.retain(|point| point.end <= worked_until.saturating_sub(history.longest_life));
        }
        let trend = rising(&points).filter(|trend| self.is_sizeable(trend))?;
        (points.last()?.end - trend.since >= history.longest_life.saturating_mul(2))
            .then_some(trend)
    }

    /// More is allocated than freed, as when a buffer is reallocated ever larger.
    fn net_growth(&self) -> Option<(Shape, Trend)> {
        let history = self.history;
        // Most stacks end here, before anything is allocated for them.
        let floor = history.live.iter().rev().fold((u64::MAX, 0), |(lowest, levels), live| {
            (lowest.min(live.bytes), levels + usize::from(live.bytes < lowest))
        });
        if floor.1 < MIN_RISES {
            return None;
        }
        let points = self.points(history.live.iter().map(|live| live.bytes));
        let trend = rising_floor(&points).filter(|trend| self.is_sizeable(trend))?;
        let oldest = history.born_by(0.01);
        let [freed_up_to, waiting] = [history.first..oldest, oldest..history.last() + 1]
            .map(|steps| self.clock[steps].iter().sum::<Nanos>());
        let halfway =
            history.live[points.partition_point(|p| p.end < trend.since.midpoint(trend.until))];
        let queues = history.held().count
            >= 16.max(halfway.count.saturating_add(halfway.count / 4))
            && history.freed_later >= trend.gained / 8
            && freed_up_to >= waiting / 8
            && waiting >= freed_up_to / 20
            && history.last() - oldest >= 3;
        Some((if queues { Shape::GrowingBacklog } else { Shape::Leak }, trend))
    }

    /// Many blocks, kept from work that was over too soon to show a trend.
    fn burst(&self) -> Option<(Shape, Trend)> {
        let history = self.history;
        let held = Some(history.held()).filter(|held| held.count >= 16)?;
        let bytes = self.bytes();
        let (first, last) = (history.born_by(0.01), history.born_by(0.99));
        let (since, until) = (self.steps.start_of(first), self.steps.ends[last]);
        let after: Nanos = self.clock[last + 1..=history.last()].iter().sum();
        let worked = self.clock[first..=last].iter().filter(|&&work| work > 0).count();
        let fits = worked <= 2 * MIN_RISES
            && (last - first < 2 * MIN_RISES || until - since < SECOND)
            && after <= (self.steps.length(last).saturating_mul(2)).min(SECOND / 10)
            && held.bytes
                >= LEAST_BRIEF_GROWTH.max(self.sample_bytes.saturating_mul(LEAST_SAMPLES))
            && deepest_fall(&bytes) <= held.bytes / 4
            && (history.left_at_exit.bytes >= held.bytes / 2 || self.idles_after(last));
        let trend = Trend {
            per_second: held.bytes as f64 * 1e9 / (until - since).max(1) as f64,
            gained: held.bytes,
            gained_late: held.bytes,
            rises: last - first + 1,
            since,
            until,
            work: until - since,
        };
        fits.then_some((Shape::Burst, trend))
    }

    fn is_warm_up(&self, trend: &Trend) -> bool {
        let grew_for = trend.until - trend.since;
        let flat_for = self.steps.ends[self.history.last()].saturating_sub(trend.until);
        let came_first = self.seen_from_start && self.history.first <= self.process.first + 1;
        self.start_up && grew_for < 30 * SECOND
            || came_first && flat_for >= grew_for.saturating_mul(3).max(2 * SECOND)
    }

    /// It may be a piece of work that was under way when the recording ended.
    fn is_too_young(&self, trend: &Trend) -> bool {
        let last = self.steps.ends.partition_point(|&end| end < trend.until);
        trend.work < (self.process.total / 7).min(30 * SECOND) && !self.idles_after(last)
    }

    fn idles_after(&self, step: usize) -> bool {
        let idle = |step: usize| self.clock[step] < self.steps.length(step) / 4;
        (step + 1..=self.process.last).any(idle)
    }

    fn bytes(&self) -> Vec<u64> {
        self.history.live.iter().map(|live| live.bytes).collect()
    }

    fn harmless(&self) -> Shape {
        let (history, bytes) = (self.history, self.bytes());
        let peak = bytes.iter().copied().max().unwrap_or(0);
        let is_high = |value: &u64| *value > peak / 2;
        let teeth = bytes.chunk_by(|a, b| is_high(a) == is_high(b)).filter(|run| is_high(&run[0]));
        let (teeth, held) = (teeth.count(), history.held().bytes);
        let filled = history.first + bytes.iter().position(|&b| b >= peak - peak / 20).unwrap_or(0);
        let [before, after] = [0..filled + 1, filled + 1..history.last() + 1]
            .map(|steps| self.clock[steps].iter().sum::<Nanos>());
        if deepest_fall(&bytes) >= peak / 2 {
            let rose_again = held > peak / 8 && bytes[bytes.len() / 2..].iter().any(|&b| b < held);
            if teeth > 1 || rose_again { Shape::Sawtooth } else { Shape::Released }
        } else if history.freed_later >= held / 4 && history.freed_later > 0 {
            let in_turn =
                history.mean_life >= history.longest_life / 5 * 3 && history.held().count >= 8;
            if in_turn { Shape::Backlog } else { Shape::Cache }
        } else if self.start_up || after >= before.saturating_mul(3) && after > 0 {
            Shape::WarmUp
        } else if after > before / 8 {
            Shape::Cache
        } else {
            Shape::Undecided
        }
    }
}
