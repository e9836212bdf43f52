//! An incident as JSON.

use serde_json::{Value, json};

use crate::analysis::Scope;
use crate::analysis::incident::{HeapThen, frames, recent_ops, thread_op};
use crate::analysis::names::label;
use crate::model::{Block, Frame, Incident, ProcessStatus, Recording, StackId, ThreadSnapshot};
use crate::report::text::incident::title;
use crate::report::units::seconds;

/// One crash, kill, hang or dump, as it appears among a report's `incidents`.
pub fn incident_json(recording: &Recording, one: &Incident) -> Value {
    let scope = Scope::whole(recording);
    let mut value = incident(&scope, one);
    value["warnings"] = crate::analysis::quality::Quality::new(&scope).warnings().collect();
    value
}

pub fn incident(scope: &Scope, incident: &Incident) -> Value {
    let process = scope.recording.process(incident.process);
    let root_first = |frames: Vec<&Frame>| frames.into_iter().rev().map(label).collect::<Value>();
    let stack = |stack: StackId| root_first(scope.selection.frames.apply(scope.recording, stack));
    let thread = |thread: &ThreadSnapshot| {
        json!({
            "tid": thread.tid,
            "name": thread.name,
            "crashed": thread.crashed,
            "stack": root_first(frames(scope, thread)),
            "op": thread_op(scope, thread),
            "state": thread.state,
            "waits_on": thread.waits_on,
            "holds_gil": thread.holds_gil,
        })
    };
    let block = |block: &Block| {
        json!({
            "state": block.state,
            "address": block.address,
            "size": block.size,
            "offset": block.offset,
            "allocated_at": stack(block.allocated_at),
            "freed_at": block.freed_at.map(stack),
        })
    };
    let heap = HeapThen::new(scope, incident).map(|heap| {
        let op = |(op, live): &(_, crate::model::Amount)| {
            json!({"name": scope.ops.name(*op), "current_live": live.count, "current_live_bytes": live.bytes})
        };
        json!({
            "current_live": heap.total.count,
            "current_live_bytes": heap.total.bytes,
            "ops": heap.ops.iter().map(op).collect::<Value>(),
            "stacks": heap.stacks.iter().take(10).map(|row| super::stack_row(scope, row)).collect::<Value>(),
        })
    });
    let recent = recent_ops(scope, incident);
    let recent =
        recent.iter().map(|op| json!({"seconds": seconds(op.time), "tid": op.tid, "op": op.name}));
    json!({
        "cause": incident.cause,
        "summary": title(scope.recording, incident),
        "seconds": seconds(incident.time),
        "unix_seconds": seconds(scope.recording.header.started.saturating_add(incident.time)),
        "pid": process.pid,
        "name": process.name,
        "rank": process.rank,
        "signal": incident.signal,
        "code": incident.code,
        "fault_address": incident.fault_address,
        "explanation": incident.explanation,
        "sender": incident.sender,
        "oom": incident.oom,
        "registers": incident.registers.iter().cloned().collect::<Value>(),
        "threads": incident.threads.iter().map(thread).collect::<Value>(),
        "missing_threads": incident.missing_threads,
        "recent_ops": recent.collect::<Value>(),
        "block": incident.block.as_ref().map(block),
        "neighbours": incident.neighbours.iter().map(block).collect::<Value>(),
        "heap": heap,
        "status": incident.status.as_ref().map(status),
    })
}

fn status(status: &ProcessStatus) -> Value {
    let usage = &status.usage;
    let children = status.children.iter().map(|(pid, name)| json!({"pid": pid, "name": name}));
    json!({
        "state": status.state,
        "uptime_seconds": seconds(status.uptime),
        "cpu_seconds": seconds(usage.cpu),
        "resident_bytes": usage.resident(),
        "anonymous_bytes": usage.anonymous,
        "file_bytes": usage.file,
        "shared_bytes": usage.shared,
        "swapped_bytes": usage.swapped,
        "cgroup_limit_bytes": usage.cgroup_limit,
        "directory": status.directory,
        "command": status.command,
        "environment": status.environment.iter().cloned().collect::<Value>(),
        "files": status.files,
        "children": children.collect::<Value>(),
    })
}
