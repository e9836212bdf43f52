//! The report as JSON, as `docs/json.md` describes it.

pub(super) mod incident;
pub(super) mod time;

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Detail;
use super::text::memory::ending;
use super::units::seconds;
use super::wording::{advice, alerts, evidence, headline, place};
use crate::analysis::growth::Finding;
use crate::analysis::heap::{StackRow, Totals, stacks};
use crate::analysis::resident::Account;
use crate::analysis::time::Profile;
use crate::analysis::view::View;
use crate::analysis::window::windows;
use crate::analysis::{Findings, Scope, spans};
use crate::model::{Process, ProcessId, printable};

/// Writes a value and a newline, escaping also what JSON allows but a terminal acts on.
pub fn write(value: &Value, pretty: bool, out: &mut dyn Write) -> io::Result<()> {
    let acts =
        |c: char| c >= '\u{7f}' && printable(c.encode_utf8(&mut [0; 4])).len() > c.len_utf8();
    let text = if pretty { serde_json::to_string_pretty(value)? } else { value.to_string() };
    for part in text.split_inclusive(acts) {
        match part.chars().next_back().filter(|&c| acts(c)) {
            Some(c) => write!(out, "{}\\u{:04x}", &part[..part.len() - c.len_utf8()], c as u32)?,
            None => out.write_all(part.as_bytes())?,
        }
    }
    writeln!(out)
}

pub fn report(findings: &Findings, detail: Detail) -> Value {
    let (scope, recording, heap) = (findings.scope, findings.scope.recording, &findings.heap);
    let (header, limit) = (&recording.header, detail.top.saturating_mul(4));
    let kinds = findings.kinds.iter().map(|(id, own)| {
        let kind = recording.kind(*id);
        let facts = json!({
            "name": kind.name,
            "class": kind.class,
            "in_total": kind.class.in_total(),
            "sample_bytes": kind.sample_bytes,
        });
        with(facts, totals(own))
    });
    let ops = findings.ops.iter().enumerate().map(|(at, row)| {
        let [native, python, java] = row.by_caller;
        let samples =
            row.stacks.iter().filter(|_| at < limit).map(|stack| scope.labels(stack.path));
        let facts = json!({
            "name": scope.ops.name(row.op),
            "bytes_by_caller": {"native": native, "python": python, "java": java},
            "sample_stacks": samples.collect::<Value>(),
        });
        with(facts, totals(&row.totals))
    });
    let resources = findings.resources().map(|growth| {
        let facts = json!({"name": growth.name, "before": growth.before, "after": growth.after, "per_second": growth.per_second});
        with(facts, identity(scope, growth.process))
    });
    let outlier = findings.outlier.as_ref().map(|outlier| {
        with(
            json!({"bytes": outlier.bytes, "usual_bytes": outlier.usual_bytes}),
            identity(scope, outlier.process),
        )
    });
    let suppressed = findings.suppressed.iter();
    let suppressed = suppressed.map(
        |(pattern, live)| json!({"pattern": pattern, "count": live.count, "bytes": live.bytes}),
    );
    let snapshots = recording
        .snapshots
        .iter()
        .map(|one| json!({"seconds": seconds(one.time), "label": one.label}));
    let largest = stacks(scope, |site| heap.sites[site].live);
    let profile =
        |view| Profile::new(scope, heap, view).map(|p| time::profile(scope, &p, 5 * limit));
    let list = |all: &[Finding], limit| {
        all.iter().take(limit).map(|f| finding(findings, f)).collect::<Value>()
    };
    json!({
        "recording": {
            "host": header.host,
            "kernel": header.kernel,
            "tool_version": header.tool_version,
            "launch": header.launch,
            "started_unix_seconds": seconds(header.started),
            "from_seconds": seconds(scope.start()),
            "to_seconds": seconds(recording.duration()),
            "complete": recording.complete,
        },
        "verdict": verdict(findings),
        "heap": totals(&heap.total),
        "quality": quality(findings),
        "suspects": list(&findings.growth.suspects, 5 * limit),
        "not_suspects": list(&findings.growth.others, limit),
        "suppressed": {
            "count": findings.suppressed_total().count,
            "bytes": findings.suppressed_total().bytes,
            "patterns": suppressed.collect::<Value>(),
        },
        "resident": findings.account().as_ref().map(account),
        "resource_growth": resources.collect::<Value>(),
        "kinds": kinds.collect::<Value>(),
        "ops": ops.collect::<Value>(),
        "processes": scope.processes().map(|one| process(findings, one)).collect::<Value>(),
        "outlier": outlier,
        "stacks": largest.iter().take(limit).map(|row| stack_row(scope, row)).collect::<Value>(),
        "windows": detail.windows.map(|count| temporal(scope, count)),
        "snapshots": snapshots.collect::<Value>(),
        "cpu": profile(View::Cpu),
        "wall": profile(View::Wall),
        "spans": spans::totals(scope).iter().map(time::span_row).collect::<Value>(),
        "slowest_spans": spans::slowest(scope, limit).iter().map(|s| time::span(scope, s)).collect::<Value>(),
        "incidents": super::incidents(scope).map(|one| incident::incident(scope, one)).collect::<Value>(),
    })
}

pub(super) fn with(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

pub(super) fn verdict(findings: &Findings) -> Value {
    let ((leaked, rate), left) = (findings.leaked(), findings.time_left());
    json!({
        "result": findings.verdict().name(),
        "summary": headline(findings),
        "alerts": alerts(findings),
        "advice": advice(findings),
        "suspects": findings.growth.suspects.len(),
        "leaked_bytes": leaked,
        "bytes_per_second": rate,
        "seconds_to_limit": left.map(|left| left.seconds),
        "headroom_bytes": left.map(|left| left.headroom),
        "cgroup_limit_bytes": left.and_then(|left| left.cgroup_limit),
    })
}

fn quality(findings: &Findings) -> Value {
    let quality = &findings.quality;
    let notes =
        quality.notes.iter().map(|(severity, text)| json!({"severity": severity, "text": text}));
    json!({
        "mode": quality.mode,
        "lost_events": quality.lost_events,
        "incomplete_stacks": quality.incomplete_stacks,
        "stacks": quality.stacks,
        "unseen_frees": quality.unseen_frees,
        "older_frees": quality.older_frees,
        "blind": quality.blind,
        "estimated": quality.sample_bytes.is_some(),
        "sample_bytes": quality.sample_bytes,
        "live_bytes_standard_error": quality.error_of(findings.heap.total.live.bytes),
        "notes": notes.collect::<Value>(),
    })
}

pub(super) fn totals(totals: &Totals) -> Value {
    json!({
        "total_allocations": totals.allocated.count,
        "total_deallocations": totals.freed.count,
        "total_bytes_allocated": totals.allocated.bytes,
        "total_bytes_deallocated": totals.freed.bytes,
        "current_live": totals.live.count,
        "current_live_bytes": totals.live.bytes,
        "peak_live": totals.peak.count,
        "peak_live_bytes": totals.peak.bytes,
    })
}

fn finding(findings: &Findings, found: &Finding) -> Value {
    let scope = findings.scope;
    let kind = scope.recording.kind(found.kind);
    let processes = found.processes.iter();
    let processes =
        processes.map(|&(id, gained)| with(identity(scope, id), json!({"growth_bytes": gained})));
    json!({
        "stack": scope.labels(found.path),
        "op": scope.ops.name(found.op),
        "kind": kind.name,
        "place": place(scope, found.path, found.op),
        "pattern": found.shape.name(),
        "evidence": evidence(scope, found),
        "bytes_per_second": found.trend.per_second,
        "growth_bytes": found.trend.gained,
        "standard_error_bytes": kind.sample_bytes.and(findings.quality.error_of(found.held.bytes)),
        "live": found.held.count,
        "live_bytes": found.held.bytes,
        "peak_bytes": found.peak_bytes,
        "oldest_age_seconds": seconds(found.oldest_age),
        "median_age_seconds": seconds(found.median_age),
        "freed_at_exit": found.freed_at_exit,
        "stacks": found.stacks,
        "processes": processes.collect::<Value>(),
    })
}

fn identity(scope: &Scope, process: ProcessId) -> Value {
    let process = scope.recording.process(process);
    json!({"pid": process.pid, "rank": process.rank})
}

pub(super) fn process(findings: &Findings, process: &Process) -> Value {
    let resident = findings.resident(process.id);
    let facts = json!({
        "pid": process.pid,
        "parent_pid": process.parent.map(|parent| findings.scope.recording.process(parent).pid),
        "rank": process.rank,
        "name": process.name,
        "command": process.command,
        "runtimes": process.runtimes,
        "state": ending(process),
        "started_seconds": seconds(process.started),
        "ended_seconds": process.ended.map(|(time, _)| seconds(time)),
        "unseen_seconds": seconds(process.unseen),
        "resident": resident.map(|resident| account(&resident.account)),
        "peak_resident_bytes": resident.map(|resident| resident.peak),
    });
    with(facts, totals(&findings.processes[process.id.index()]))
}

fn account(account: &Account) -> Value {
    let whole = json!({
        "before_bytes": account.before,
        "after_bytes": account.after,
        "growth_bytes": account.growth(),
        "copy_on_write_bytes": account.copy_on_write,
    });
    with(
        whole,
        account
            .parts()
            .into_iter()
            .map(|(key, _, bytes)| (format!("{key}_bytes"), bytes))
            .collect(),
    )
}

fn stack_row(scope: &Scope, row: &StackRow) -> Value {
    json!({
        "stack": scope.labels(row.path),
        "op": scope.ops.name(row.op),
        "via": scope.recording.sites[row.site].via,
        "count": row.amount.count,
        "bytes": row.amount.bytes,
    })
}

fn temporal(scope: &Scope, count: usize) -> Value {
    let window = |window: crate::analysis::window::Window| {
        json!({
            "from_seconds": seconds(window.start),
            "to_seconds": seconds(window.end),
            "allocations": window.allocated.count,
            "allocated_bytes": window.allocated.bytes,
            "still_live": window.still_live.count,
            "still_live_bytes": window.still_live.bytes,
            "top": window.top.map(|row| stack_row(scope, &row)),
        })
    };
    windows(scope, count).into_iter().map(window).collect()
}
