//! Statistics of timed calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::scope::Scope;
use crate::model::{Nanos, Span};

#[derive(Clone, Debug, Default)]
pub struct SpanRow {
    pub name: String,
    pub count: u64,
    pub total: Nanos,
    pub longest: Nanos,
    /// Calls by duration.
    histogram: BTreeMap<Nanos, u64>,
}

impl SpanRow {
    /// The duration that `share` of the calls did not exceed, to within 1%.
    pub fn percentile(&self, share: f64) -> Option<Nanos> {
        let calls: f64 = self.histogram.values().map(|&calls| calls as f64).sum();
        let mut seen = 0.0;
        let reached = self.histogram.iter().find(|(_, more)| {
            seen += **more as f64;
            seen >= share * calls
        });
        reached.map(|(&duration, _)| duration.min(self.longest))
    }
}

/// One row for each name, most time first. Totals are kept by process, not by thread.
pub fn totals(scope: &Scope) -> Vec<SpanRow> {
    let recording = scope.recording;
    let mut rows: BTreeMap<&str, SpanRow> = BTreeMap::new();
    for part in &recording.span_totals {
        if scope.selection.has(recording.process(part.process)) {
            let row = rows.entry(&part.name).or_default();
            row.count = row.count.saturating_add(part.count);
            row.total = row.total.saturating_add(part.total);
            row.longest = row.longest.max(part.longest);
            for &(duration, calls) in &part.histogram {
                let sum = row.histogram.entry(duration).or_default();
                *sum = sum.saturating_add(calls);
            }
        }
    }
    let mut rows: Vec<_> = rows.into_iter().map(|(n, r)| SpanRow { name: n.into(), ..r }).collect();
    rows.sort_by_key(|row| Reverse(row.total));
    rows
}

/// The selected calls that passed the threshold, in the order in which they ended.
pub fn logged<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Span> {
    let recording = scope.recording;
    recording.spans.iter().filter(move |span| {
        let thread = recording.thread(span.thread);
        scope.selection.has(recording.process(thread.process)) && scope.selection.has_thread(thread)
    })
}

pub fn slowest<'a>(scope: &Scope<'a>, limit: usize) -> Vec<&'a Span> {
    let mut spans: Vec<&Span> = logged(scope).collect();
    spans.sort_by_key(|span| Reverse(span.duration));
    spans.truncate(limit);
    spans
}
