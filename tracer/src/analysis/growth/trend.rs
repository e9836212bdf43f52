//! Whether a curve that never falls is still rising at its end.

use crate::model::Nanos;

/// Fewer rises than this are events, not a trend.
pub const MIN_RISES: usize = 4;

/// A curve has levelled off once its last quarter gains less than this share of what the two
/// before it gained on average.
const LEVELLED: f64 = 0.35;

/// One step of a curve.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub value: u64,
    /// How long the process was at work in this step.
    pub work: Nanos,
    pub start: Nanos,
    pub end: Nanos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trend {
    /// By the wall clock, after the first quarter.
    pub per_second: f64,
    pub gained: u64,
    /// What it gained after the first quarter, which may have been warm-up.
    pub gained_late: u64,
    pub rises: usize,
    pub since: Nanos,
    pub until: Nanos,
    /// The time at work from its first rise to its end.
    pub work: Nanos,
}

impl Trend {
    /// Several trends as one, with the first one's other figures. Rates add up only as far as the
    /// trends were at the same time.
    pub fn sum<'a>(mut parts: impl Iterator<Item = &'a Self>) -> Self {
        let length = |trend: &Self| (trend.until - trend.since).max(1) as f64;
        let mut whole = parts.next().copied().unwrap_or_default();
        let mut growth = whole.per_second * length(&whole);
        for part in parts {
            growth += part.per_second * length(part);
            whole.per_second = whole.per_second.max(part.per_second);
            whole.gained = whole.gained.saturating_add(part.gained);
            (whole.since, whole.until) = (whole.since.min(part.since), whole.until.max(part.until));
        }
        Self { per_second: whole.per_second.max(growth / length(&whole)), ..whole }
    }
}

/// The level that a series never again fell below, at each step.
pub fn floor(values: &[u64]) -> Vec<u64> {
    let mut floor = values.to_vec();
    for at in (1..floor.len()).rev() {
        floor[at - 1] = floor[at - 1].min(floor[at]);
    }
    floor
}

/// The deepest fall from an earlier height.
pub fn deepest_fall(values: &[u64]) -> u64 {
    let mut highest = 0;
    let falls = values.iter().map(|&value| {
        highest = value.max(highest);
        highest - value
    });
    falls.max().unwrap_or(0)
}

/// The trend of a curve that starts from zero, if it has not levelled off.
pub fn rising(points: &[Point]) -> Option<Trend> {
    let points = &points[points.iter().position(|point| point.value > 0)?..];
    let before = |at: usize| at.checked_sub(1).map_or(0, |before| points[before].value);
    let rises: Vec<usize> = (0..points.len()).filter(|&at| points[at].value > before(at)).collect();
    if rises.len() < MIN_RISES {
        return None;
    }
    let mut elapsed = 0.0;
    let advance = |(at, point): (usize, &Point)| {
        // A step in which it rose was work, whatever else is known of it.
        elapsed +=
            if point.value > before(at) { point.end - point.start } else { point.work } as f64;
        elapsed
    };
    let clock: Vec<f64> = points.iter().enumerate().map(advance).collect();
    let value_at = |share: f64| {
        let time = share * elapsed;
        let at = clock.partition_point(|&end| end < time).min(points.len() - 1);
        let start = at.checked_sub(1).map_or(0.0, |before| clock[before]);
        let through = if clock[at] > start { (time - start) / (clock[at] - start) } else { 1.0 };
        before(at) as f64 + through * (points[at].value - before(at)) as f64
    };
    let [quarter, half, most, all] = [0.25, 0.5, 0.75, 1.0].map(value_at);
    let keeps_pace =
        half > quarter && most > half && all - most >= LEVELLED * (most - quarter) / 2.0;

    // A curve of few steps, such as a vector that doubles, may just be between two of them.
    let &[.., third, second, last] = rises.as_slice() else { return None };
    let recent = (points[last].value - points[third].value) as f64 / (clock[last] - clock[third]);
    let gap = (clock[last] - clock[second]).max(clock[second] - clock[third]);
    let overall = (all - quarter) / (0.75 * elapsed);
    let on_schedule = elapsed - clock[last] <= 2.2 * gap
        && clock[last] >= 0.45 * elapsed
        && most > quarter
        && recent >= 0.5 * overall;
    if !keeps_pace && !on_schedule {
        return None;
    }

    // The job may have stopped part of the way through the last rise's step.
    let to = if rises.len() > MIN_RISES { second } else { last };
    let late = rises.iter().copied().find(|&at| clock[at] >= 0.25 * elapsed);
    let from = late.unwrap_or(0).min(rises[rises.len() - MIN_RISES]);
    let seconds = (points[to].end - points[from].end).max(1) as f64 / 1e9;
    Some(Trend {
        per_second: (points[to].value - points[from].value) as f64 / seconds,
        gained: points[last].value,
        gained_late: (all - quarter) as u64,
        rises: rises.len(),
        since: points[0].start,
        until: points[last].end,
        work: elapsed as Nanos,
    })
}

/// As [`rising`], for the floor of a series, which has to gain clearly more than the series swings.
pub fn rising_floor(points: &[Point]) -> Option<Trend> {
    let values: Vec<u64> = points.iter().map(|point| point.value).collect();
    let lowered = points.iter().zip(floor(&values)).map(|(&point, value)| Point { value, ..point });
    let swing = deepest_fall(&values[values.len() / 4..]);
    let trend = rising(&lowered.collect::<Vec<_>>())?;
    // One tooth of a saw is a floor that rises too, but from late on, and no higher than the last.
    let is_tooth = trend.since > points[0].start && trend.gained / 2 < deepest_fall(&values);
    (trend.gained_late / 2 >= swing && !is_tooth).then_some(trend)
}
