//! The Trace Event format, for Perfetto: spans, memory and incidents on one timeline.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::analysis::names::process_label;
use crate::analysis::quality::Quality;
use crate::analysis::replay::replay;
use crate::analysis::{Scope, spans};
use crate::model::{Nanos, ProcessId};
use crate::report::json::time::counters;
use crate::report::json::with;
use crate::report::text::incident::title;

/// Leaves out spans that lie inside `max_depth` others or more.
pub fn write(scope: &Scope, max_depth: Option<u32>, out: &mut dyn Write) -> io::Result<()> {
    let recording = scope.recording;
    let micros = |time: Nanos| time as f64 / 1e3;
    // A PID may recur, after `exec` or on another host; later uses get one above the kernel's range.
    let mut seen = rustc_hash::FxHashSet::default();
    let pids = recording
        .processes
        .iter()
        .map(|p| if seen.insert(p.pid) { p.pid } else { (1 << 22) + p.id.0 });
    let pids: Vec<u32> = pids.collect();
    let mut events: Vec<Value> = Vec::new();
    let mut add = |phase: &str, name: &str, process: ProcessId, rest: Value| {
        events.push(with(json!({"ph": phase, "name": name, "pid": pids[process.index()]}), rest));
    };
    for process in scope.processes() {
        add("M", "process_name", process.id, json!({"args": {"name": process_label(process)}}));
        if let Some(rank) = process.rank {
            add("M", "process_sort_index", process.id, json!({"args": {"sort_index": rank}}));
        }
    }
    let has = |process| scope.selection.has(recording.process(process));
    for thread in recording.threads.iter().filter(|thread| has(thread.process)) {
        add(
            "M",
            "thread_name",
            thread.process,
            json!({"tid": thread.tid, "args": {"name": thread.name}}),
        );
    }
    for span in spans::logged(scope).filter(|span| max_depth.is_none_or(|most| span.depth < most)) {
        let thread = recording.thread(span.thread);
        let memory = [("allocated_bytes", span.allocated_bytes), ("kept_bytes", span.kept_bytes)];
        let args =
            with(counters(span), memory.into_iter().filter(|(_, size)| size.is_some()).collect());
        let (start, length) = (micros(span.start), micros(span.duration));
        add(
            "X",
            &span.name,
            thread.process,
            json!({"tid": thread.tid, "ts": start, "dur": length, "args": args}),
        );
    }
    let process_of = |site: usize| scope.counted[site].then(|| scope.process_of(site).index());
    let group_of: Vec<_> = (0..recording.sites.len()).map(process_of).collect();
    let mut last = vec![0; recording.processes.len()];
    replay(scope, &group_of, last.len(), |moment, totals| {
        for (at, live) in totals.iter().enumerate() {
            if std::mem::replace(&mut last[at], live.bytes) != live.bytes {
                let rest = json!({"ts": micros(moment.time), "args": {"bytes": live.bytes}});
                add("C", "live", ProcessId::from_index(at), rest);
            }
        }
    });
    for tick in &recording.ticks {
        for usage in tick.usage.iter().filter(|usage| has(usage.process)) {
            add(
                "C",
                "resident",
                usage.process,
                json!({"ts": micros(tick.end), "args": {"bytes": usage.resident()}}),
            );
        }
    }
    for one in crate::report::incidents(scope) {
        let args = json!({"explanation": one.explanation.join(" ")});
        add(
            "i",
            &title(recording, one),
            one.process,
            json!({"ts": micros(one.time), "s": "p", "args": args}),
        );
    }
    for (one, process) in
        recording.snapshots.iter().zip(scope.processes().take(1).collect::<Vec<_>>().iter().cycle())
    {
        add(
            "i",
            &format!("snapshot {}", one.label),
            process.id,
            json!({"ts": micros(one.time), "s": "g"}),
        );
    }
    let warnings: Value = Quality::new(scope).warnings().collect();
    let file = json!({"displayTimeUnit": "ms", "otherData": {"warnings": warnings}, "traceEvents": events});
    crate::report::json::write(&file, false, out)
}
