//! The tables of memory: totals, kinds, ops, processes, stacks and windows of time.

use super::page::Page;
use crate::analysis::heap::{StackRow, Totals, stacks};
use crate::analysis::names::process_label;
use crate::analysis::ops::OpId;
use crate::analysis::window::windows;
use crate::analysis::{Findings, Scope};
use crate::model::{Amount, Ending, KindClass, Mode, Process};
use crate::report::units::{bytes, count, duration, percent, plural, signed_bytes};
use crate::report::wording::place;

const TOTALS: [&str; 5] = ["live", "blocks", "peak", "allocated", "calls"];

fn cells(totals: &Totals) -> Vec<String> {
    let Totals { live, peak, allocated, .. } = totals;
    vec![
        bytes(live.bytes),
        count(live.count),
        bytes(peak.bytes),
        bytes(allocated.bytes),
        count(allocated.count),
    ]
}

/// Such as `2.0 KiB in 3 blocks`.
pub fn sized(scope: &Scope, amount: Amount) -> String {
    let class = if scope.recording.mode() == Mode::Pages {
        KindClass::AnonymousPages
    } else {
        KindClass::Heap
    };
    format!("{} in {}", bytes(amount.bytes), plural(amount.count, class.unit()))
}

pub fn totals(page: &mut Page, findings: &Findings) {
    let total = &findings.heap.total;
    if !findings.memory_was_recorded() || findings.quality.blind && total.allocated.is_zero() {
        return;
    }
    let estimated = if findings.quality.sample_bytes.is_some() { " (estimated)" } else { "" };
    page.heading(format!(
        "Memory{estimated}: {} live, {} at the peak",
        sized(findings.scope, total.live),
        bytes(total.peak.bytes)
    ));
    page.line(
        2,
        format!(
            "{} allocated, {} freed",
            sized(findings.scope, total.allocated),
            sized(findings.scope, total.freed)
        ),
    );
}

pub fn kinds(page: &mut Page, findings: &Findings) {
    let recording = findings.scope.recording;
    let apart = |id| !recording.kind(id).class.in_total();
    if findings.kinds.len() < 2 && !findings.kinds.iter().any(|(id, _)| apart(*id)) {
        return;
    }
    page.heading("Kinds");
    let row = |(id, totals): &(_, Totals)| {
        let aside = if apart(*id) { " (not in the job's total)" } else { "" };
        [cells(totals), vec![format!("{}{aside}", recording.kind(*id).name)]].concat()
    };
    page.table(&[&TOTALS[..], &["<kind"]].concat(), findings.kinds.iter().map(row));
}

/// Such as `80% Python, 20% native`.
pub fn callers(by_caller: [u64; 3]) -> String {
    let all: f64 = by_caller.iter().map(|&bytes| bytes as f64).sum();
    let shares =
        [(1, "Python"), (2, "Java"), (0, "native")].into_iter().filter_map(|(at, name)| {
            let share = (100.0 * by_caller[at] as f64 / all).round();
            (share >= 1.0).then(|| format!("{share}% {name}"))
        });
    shares.collect::<Vec<_>>().join(", ")
}

pub fn ops(page: &mut Page, findings: &Findings, top: usize) {
    let scope = findings.scope;
    if findings.ops.iter().all(|row| row.op == OpId::NONE && row.by_caller[1..] == [0, 0]) {
        return;
    }
    page.heading("Ops");
    let row = |row: &crate::analysis::heap::OpRow| {
        let sample = row.stacks.first().map(|stack| place(scope, stack.path, OpId::NONE));
        let rest =
            [scope.ops.name(row.op).into(), callers(row.by_caller), sample.unwrap_or_default()];
        [cells(&row.totals), rest.into()].concat()
    };
    let titles = [&TOTALS[..], &["<op", "<called from", "<mostly at"]].concat();
    page.table(&titles, findings.ops.iter().take(top).map(row));
    more(page, findings.ops.len(), top);
}

pub fn ending(process: &Process) -> String {
    match process.ended {
        None => "running".into(),
        Some((_, Ending::Exited(status))) => format!("exited with {status}"),
        Some((_, Ending::Signalled(signal))) => format!("ended by signal {signal}"),
        Some((_, Ending::Unknown)) => "ended".into(),
        Some((_, Ending::Replaced)) => "called exec".into(),
    }
}

pub fn processes(page: &mut Page, findings: &Findings, top: usize) {
    let mut processes: Vec<&Process> = findings.scope.processes().collect();
    if processes.len() < 2 {
        return;
    }
    let totals = |process: &Process| &findings.processes[process.id.index()];
    let size = |process: &Process| {
        let resident = findings.resident(process.id).map(|resident| resident.account.after);
        (totals(process).live.bytes, totals(process).peak.bytes, resident)
    };
    processes.sort_by_key(|process| std::cmp::Reverse(size(process)));
    let unrecorded = if findings.memory_was_recorded() { 0 } else { TOTALS.len() };
    page.heading("Processes");
    let row = |process: &&Process| {
        let account = findings.resident(process.id).map(|resident| resident.account);
        let resident =
            account.map(|account| [bytes(account.after), signed_bytes(account.growth())]);
        let rest = [process_label(process), ending(process)];
        [cells(totals(process)), resident.unwrap_or_default().into(), rest.into()]
            .concat()
            .split_off(unrecorded)
    };
    let titles = [&TOTALS[unrecorded..], &["resident", "change", "<process", "<state"]].concat();
    page.table(&titles, processes.iter().take(top).map(row));
    more(page, processes.len(), top);
}

/// The stacks that hold most at the end or, if all was freed, at the peak.
pub fn largest(page: &mut Page, findings: &Findings, top: usize, depth: usize) {
    let (scope, heap) = (findings.scope, &findings.heap);
    let at_end = !heap.ends_empty();
    let rows =
        stacks(scope, |site| if at_end { heap.sites[site].live } else { heap.sites[site].peak });
    if !rows.is_empty() {
        page.heading(if at_end { "Largest live stacks" } else { "Largest stacks at the peak" });
        stack_rows(page, scope, &rows, top, depth);
    }
}

pub fn stack_rows(page: &mut Page, scope: &Scope, rows: &[StackRow], top: usize, depth: usize) {
    let all = rows.iter().fold(Amount::ZERO, |sum, row| sum + row.amount).bytes;
    for row in rows.iter().take(top) {
        let via = scope.recording.sites[row.site].via.as_ref().map(|via| format!(" by {via}"));
        let op = (row.op != OpId::NONE).then(|| format!(" for {}", scope.ops.name(row.op)));
        let (via, op) = (via.unwrap_or_default(), op.unwrap_or_default());
        page.line(
            2,
            format!("{} ({}){via}{op}", sized(scope, row.amount), percent(row.amount.bytes, all)),
        );
        page.stack(6, &scope.frames(row.path).collect::<Vec<_>>(), depth);
    }
}

pub fn temporal(page: &mut Page, scope: &Scope, wanted: usize) {
    page.heading("Over time: what each window allocated, and how much of it is still live");
    let row = |window: crate::analysis::window::Window| {
        vec![
            duration(window.start),
            duration(window.end),
            bytes(window.allocated.bytes),
            count(window.allocated.count),
            bytes(window.still_live.bytes),
            percent(window.still_live.bytes, window.allocated.bytes),
            window.top.map(|top| place(scope, top.path, top.op)).unwrap_or_default(),
        ]
    };
    let titles = ["from", "to", "allocated", "calls", "still live", "share", "<mostly at"];
    page.table(&titles, windows(scope, wanted).into_iter().map(row));
}

pub fn snapshots(page: &mut Page, scope: &Scope, top: usize) {
    let snapshots = &scope.recording.snapshots;
    if !snapshots.is_empty() {
        page.heading("Snapshots (compare two with `trace diff FILE@1 FILE@2`)");
        let rows = snapshots.iter().zip(1..).take(top);
        let rows =
            rows.map(|(one, at)| vec![format!("@{at}"), duration(one.time), one.label.clone()]);
        page.table(&["", "time", "<label"], rows);
        more(page, snapshots.len(), top);
    }
}

pub fn more(page: &mut Page, all: usize, shown: usize) {
    if all > shown {
        page.line(2, format!("… and {} more", all - shown));
    }
}
