//! The report of a crash, a kill, a hang or a dump.

use std::time::{Duration, UNIX_EPOCH};

use super::memory::{more, sized, stack_rows};
use super::page::Page;
use crate::analysis::Scope;
use crate::analysis::incident::{HeapThen, recent_ops, thread_op};
use crate::analysis::names::process_label;
use crate::analysis::ops::OpId;
use crate::analysis::quality::Quality;
use crate::model::{
    Block, BlockState, Cause, Incident, ProcessStatus, Recording, StackId, ThreadSnapshot,
};
use crate::report::units::{bytes, count, duration, plural};

/// Frames shown of a stack that is not the crashed thread's.
const DEPTH: usize = 48;

/// One sentence on what happened.
pub fn title(recording: &Recording, incident: &Incident) -> String {
    let who = process_label(recording.process(incident.process));
    let signal = incident.signal.as_deref().unwrap_or("a signal");
    match incident.cause {
        Cause::Crash => {
            let code = incident.code.as_ref().map(|code| format!(" ({code})"));
            let address = incident.fault_address.map(|address| format!(" at address {address:#x}"));
            format!(
                "{who} crashed with {signal}{}{}",
                code.unwrap_or_default(),
                address.unwrap_or_default()
            )
        }
        Cause::OomKill => {
            let oom = incident.oom.clone().unwrap_or_default();
            let limit = oom.limit.map(|limit| format!(" of {}", bytes(limit))).unwrap_or_default();
            match oom.cgroup {
                Some(cgroup) => format!(
                    "{who} was killed by the OOM killer: cgroup {cgroup} reached its limit{limit}"
                ),
                None if incident.oom.is_none() => format!("{who} was killed by the OOM killer"),
                None => format!(
                    "{who} was killed by the OOM killer: the host ran out of its memory{limit}"
                ),
            }
        }
        Cause::Killed => match &incident.sender {
            Some(by) if by.pid > 0 => format!(
                "{who} was killed with {signal} by {} (pid {}, uid {})",
                by.name, by.pid, by.uid
            ),
            Some(_) => format!(
                "{who} was killed with {signal} by the kernel or from outside this PID namespace"
            ),
            None => format!("{who} was killed with {signal}"),
        },
        Cause::Hang => format!("{who} hangs"),
        Cause::Dump => format!("Dump of {who}"),
    }
}

pub fn incident(page: &mut Page, scope: &Scope, incident: &Incident) {
    let recording = scope.recording;
    page.heading(title(recording, incident));
    let since_epoch = Duration::from_nanos(recording.header.started.saturating_add(incident.time));
    let clock = humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch);
    let into = format!(", {} into the recording", duration(incident.time));
    let into = if recording.ticks.len() > 1 { &into } else { "" };
    page.line(2, format!("At {clock} on {}{into}.", recording.header.host));
    if let Some(by) =
        incident.sender.as_ref().filter(|by| by.pid > 0 && incident.cause == Cause::Crash)
    {
        page.line(
            2,
            format!("The signal was sent by {} (pid {}, uid {}).", by.name, by.pid, by.uid),
        );
    }
    incident.explanation.iter().for_each(|sentence| page.paragraph(2, sentence));
    if incident.missing_threads > 0 {
        let threads = plural(incident.missing_threads.into(), "thread");
        page.line(2, format!("Warning: {threads} left no snapshot."));
    }
    let groups = alike(scope, incident);
    let crashed = groups.iter().take_while(|group| group[0].crashed).count();
    groups[..crashed].iter().for_each(|group| threads(page, scope, group));
    incident.block.iter().for_each(|one| block(page, scope, "The block", one, DEPTH));
    incident.neighbours.iter().for_each(|one| block(page, scope, "A neighbour", one, 16));
    if !incident.registers.is_empty() {
        page.heading("Registers");
        for row in incident.registers.chunks(4) {
            let cells: Vec<_> =
                row.iter().map(|(name, value)| format!("{name:>6} {value:016x}")).collect();
            page.line(0, cells.join(" "));
        }
    }
    // What held the memory is the answer to an OOM kill, and the threads are to all else.
    if incident.cause == Cause::OomKill {
        heap(page, scope, incident);
    }
    groups[crashed..].iter().for_each(|group| threads(page, scope, group));
    let recent = recent_ops(scope, incident);
    if !recent.is_empty() {
        page.heading("Most recent ops, oldest first");
        let rows = recent.iter().map(|op| {
            let before = duration(incident.time.saturating_sub(op.time));
            vec![before, op.tid.to_string(), op.name.to_owned()]
        });
        page.table(&["before", "thread", "<op"], rows);
    }
    if incident.cause != Cause::OomKill {
        heap(page, scope, incident);
    }
    incident.status.iter().for_each(|one| status(page, one));
}

/// Threads that would read the same, together. The crashed one is first, then the rarest.
fn alike<'a>(scope: &Scope, incident: &'a Incident) -> Vec<Vec<&'a ThreadSnapshot>> {
    let mut groups: Vec<Vec<&ThreadSnapshot>> = Vec::new();
    let mut known = rustc_hash::FxHashMap::default();
    for thread in &incident.threads {
        let frames = scope.selection.frames.apply(scope.recording, thread.stack);
        let key =
            (frames, thread.crashed, &thread.op, &thread.state, &thread.waits_on, thread.holds_gil);
        let at = *known.entry(key).or_insert(groups.len());
        groups.resize(groups.len().max(at + 1), Vec::new());
        groups[at].push(thread);
    }
    groups.sort_by_key(|group| (!group[0].crashed, group.len()));
    groups
}

fn threads(page: &mut Page, scope: &Scope, group: &[&ThreadSnapshot]) {
    let thread = group[0];
    let facts = [
        thread.crashed.then(|| "crashed".to_owned()),
        thread.state.clone(),
        thread.waits_on.as_ref().map(|what| format!("waits: {what}")),
        thread.holds_gil.then(|| "holds the GIL".to_owned()),
        thread_op(scope, thread).map(|op| format!("in {op}")),
    ];
    let facts: String = facts.into_iter().flatten().map(|fact| format!(", {fact}")).collect();
    let name = |thread: &&ThreadSnapshot| format!("{} \"{}\"", thread.tid, thread.name);
    if group.len() == 1 {
        page.heading(format!("Thread {}{facts}", name(&thread)));
    } else {
        page.heading(format!("{} threads with the same stack{facts}", group.len()));
        page.paragraph(2, group.iter().map(name).collect::<Vec<_>>().join(", "));
    }
    let frames = crate::analysis::incident::frames(scope, thread);
    page.stack(4, &frames, if thread.crashed { 4 * DEPTH } else { DEPTH });
}

fn block(page: &mut Page, scope: &Scope, title: &str, block: &Block, depth: usize) {
    let state = if block.state == BlockState::Live { "live" } else { "freed" };
    let distance = block.offset.unsigned_abs();
    let place = match block.offset {
        0 => "at its start".into(),
        ..0 => format!("{} before it", plural(distance, "byte")),
        _ if distance < block.size => format!("{} inside it", plural(distance, "byte")),
        _ => format!("{} past its end", plural(distance - block.size, "byte")),
    };
    let size = plural(block.size, "byte");
    page.heading(format!(
        "{title}: {size} at {:#x}, {state}; the address is {place}",
        block.address
    ));
    let mut stack = |title: &str, stack: StackId| {
        page.line(2, title);
        page.stack(4, &scope.selection.frames.apply(scope.recording, stack), depth);
    };
    stack("allocated at", block.allocated_at);
    block.freed_at.into_iter().for_each(|freed_at| stack("freed at", freed_at));
}

fn heap(page: &mut Page, scope: &Scope, incident: &Incident) {
    let quality = Quality::new(scope);
    if let Some(heap) = HeapThen::new(scope, incident) {
        page.heading(format!("Live memory then: {}", sized(scope, heap.total)));
        quality
            .estimate_note(heap.total.bytes)
            .into_iter()
            .for_each(|note| page.paragraph(2, note));
        if heap.ops.iter().any(|(op, _)| *op != OpId::NONE) {
            let rows = heap.ops.iter().take(8);
            let rows = rows.map(|(op, live)| {
                vec![bytes(live.bytes), count(live.count), scope.ops.name(*op).into()]
            });
            page.table(&["live", "blocks", "<op"], rows);
            more(page, heap.ops.len(), 8);
            page.gap();
        }
        stack_rows(page, scope, &heap.stacks, 5, 12);
    }
    for warning in quality.warnings() {
        page.gap();
        page.paragraph(0, format!("Warning: {warning}"));
    }
}

fn status(page: &mut Page, status: &ProcessStatus) {
    let usage = &status.usage;
    page.heading("Process");
    let limit = usage.cgroup_limit.map_or_else(|| "none".into(), bytes);
    let parts = [usage.anonymous, usage.file, usage.shared, usage.swapped].map(bytes);
    let [anonymous, file, shared, swapped] = parts;
    let rows = [
        ("command", status.command.join(" ")),
        ("directory", status.directory.clone().unwrap_or_default()),
        ("state", format!("{}, {}", status.state, plural(usage.threads.into(), "thread"))),
        ("uptime", duration(status.uptime)),
        ("CPU time", duration(usage.cpu)),
        (
            "resident",
            format!(
                "{} ({anonymous} anonymous, {file} file, {shared} shared)",
                bytes(usage.resident())
            ),
        ),
        ("swapped", swapped),
        ("cgroup limit", limit),
    ];
    rows.iter().for_each(|(name, value)| page.line(2, format!("{name:13} {value}")));
    let mut list = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            page.heading(title);
            lines.iter().for_each(|line| page.line(2, line));
        }
    };
    list("Children", status.children.iter().map(|(pid, name)| format!("{pid} {name}")).collect());
    list(
        "Open files",
        status.files.iter().map(|file| format!("{:>4} {}", file.fd, file.target)).collect(),
    );
    list(
        "Environment",
        status.environment.iter().map(|(name, value)| format!("{name}={value}")).collect(),
    );
}
