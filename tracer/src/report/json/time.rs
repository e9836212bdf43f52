//! Profiles and spans as JSON.

use serde_json::{Value, json};

use crate::analysis::Scope;
use crate::analysis::spans::SpanRow;
use crate::analysis::time::Profile;
use crate::model::Span;
use crate::report::units::seconds;

pub fn profile(scope: &Scope, profile: &Profile, limit: usize) -> Value {
    let functions = profile.functions.iter().take(limit).map(|row| {
        json!({
            "name": row.frame.name(),
            "short_name": crate::analysis::names::short_name(row.frame),
            "file": row.frame.file,
            "own_seconds": seconds(row.own),
            "cumulative_seconds": seconds(row.cumulative),
        })
    });
    let lines = profile.lines.iter().take(limit).map(|(frame, time)| {
        json!({"name": frame.name(), "file": frame.file, "line": frame.line, "seconds": seconds(*time)})
    });
    let threads = profile.threads.iter().map(|&(id, time)| {
        let thread = scope.recording.thread(id);
        let pid = scope.recording.process(thread.process).pid;
        json!({"pid": pid, "tid": thread.tid, "name": thread.name, "seconds": seconds(time)})
    });
    let named = |name: &str, time| json!({"name": name, "seconds": seconds(time)});
    json!({
        "total_seconds": seconds(profile.tree.total()),
        "samples": profile.samples,
        "functions": functions.collect::<Value>(),
        "lines": lines.collect::<Value>(),
        "threads": threads.collect::<Value>(),
        "ops": profile.ops.iter().map(|&(op, time)| named(scope.ops.name(op), time)).collect::<Value>(),
        "waits": profile.waits.iter().take(limit).map(|&(wait, time)| named(wait, time)).collect::<Value>(),
    })
}

pub fn span_row(row: &SpanRow) -> Value {
    json!({
        "name": row.name,
        "count": row.count,
        "total_seconds": seconds(row.total),
        "p50_seconds": row.percentile(0.5).map(seconds),
        "p90_seconds": row.percentile(0.9).map(seconds),
        "p99_seconds": row.percentile(0.99).map(seconds),
        "max_seconds": seconds(row.longest),
    })
}

pub fn span(scope: &Scope, span: &Span) -> Value {
    let thread = scope.recording.thread(span.thread);
    let process = scope.recording.process(thread.process);
    let scaled = span.counters.iter().filter(|counter| counter.scaled);
    json!({
        "name": span.name,
        "start_seconds": seconds(span.start),
        "duration_seconds": seconds(span.duration),
        "depth": span.depth,
        "rank": process.rank,
        "pid": process.pid,
        "process": process.name,
        "tid": thread.tid,
        "thread": thread.name,
        "counters": counters(span),
        "scaled_counters": scaled.map(|counter| counter.name.as_str()).collect::<Value>(),
        "allocated_bytes": span.allocated_bytes,
        "kept_bytes": span.kept_bytes,
    })
}

pub fn counters(span: &Span) -> Value {
    let value = |value: Option<u64>| value.map_or("unavailable".into(), Value::from);
    span.counters.iter().map(|counter| (counter.name.clone(), value(counter.value))).collect()
}
