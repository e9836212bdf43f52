//! What the rest of a recording adds to an incident.

use std::cmp::Reverse;

use super::heap::{StackRow, stacks};
use super::ops::OpId;
use super::paths::FrameFilter;
use super::replay::live_after;
use super::scope::Scope;
use crate::model::{Amount, Frame, Incident, Nanos, ThreadSnapshot};

/// What the incident's process held at the time. Lists are largest first.
pub struct HeapThen {
    pub total: Amount,
    pub ops: Vec<(OpId, Amount)>,
    pub stacks: Vec<StackRow>,
}

impl HeapThen {
    /// Absent if none of its memory was observed.
    pub fn new(scope: &Scope, incident: &Incident) -> Option<Self> {
        let ticks = &scope.recording.ticks;
        let ticks = &ticks[..ticks.partition_point(|tick| tick.end <= incident.time)];
        let live = live_after(ticks, scope.recording.sites.len());
        let own = |site| {
            if scope.process_of(site) == incident.process { live[site] } else { Amount::ZERO }
        };
        let stacks = stacks(scope, own);
        let mut ops: Vec<_> = scope.ops.ids().map(|op| (op, Amount::ZERO)).collect();
        stacks.iter().for_each(|row| ops[row.op.index()].1 += row.amount);
        ops.retain(|(_, live)| !live.is_zero());
        ops.sort_by_key(|(_, live)| Reverse(live.bytes));
        let total = ops.iter().map(|(_, live)| *live).reduce(|a, b| a + b)?;
        Some(Self { total, ops, stacks })
    }
}

/// A thread's shown frames, innermost first. The frame that crashed is never hidden by default.
pub fn frames<'a>(scope: &Scope<'a>, thread: &ThreadSnapshot) -> Vec<&'a Frame> {
    let filter = scope.selection.frames;
    let mut frames = filter.apply(scope.recording, thread.stack);
    let innermost = scope.recording.stack(thread.stack).next();
    if thread.crashed && filter == FrameFilter::Mixed && frames.first().copied() != innermost {
        frames.splice(..0, innermost);
    }
    frames
}

pub fn thread_op<'a>(scope: &'a Scope, thread: &'a ThreadSnapshot) -> Option<&'a str> {
    op_of(scope, &thread.op, thread.stack)
}

fn op_of<'a>(
    scope: &'a Scope,
    marked: &'a Option<String>,
    stack: crate::model::StackId,
) -> Option<&'a str> {
    let op = scope.ops.of_stack(stack);
    marked.as_deref().or((op != OpId::NONE).then(|| scope.ops.name(op)))
}

pub struct Recent<'a> {
    pub time: Nanos,
    pub tid: u32,
    pub name: &'a str,
}

/// The last few ops before the incident, oldest first. A run of the same one is its last.
pub fn recent_ops<'a>(scope: &'a Scope, incident: &'a Incident) -> Vec<Recent<'a>> {
    let named = incident.recent_ops.iter().rev().filter_map(|op| {
        Some(Recent { time: op.time, tid: op.tid, name: op_of(scope, &op.op, op.stack)? })
    });
    let mut recent: Vec<Recent> = named.collect();
    recent.dedup_by_key(|op| (op.tid, op.name));
    recent.truncate(16);
    recent.reverse();
    recent
}
