//! The tables of time: functions, lines, the call tree, threads and spans.

use super::memory::more;
use super::page::Page;
use crate::analysis::names::{short_label, short_name, thread_label};
use crate::analysis::ops::OpId;
use crate::analysis::spans;
use crate::analysis::time::Profile;
use crate::analysis::view::View;
use crate::analysis::{Findings, Scope};
use crate::model::{Nanos, Span};
use crate::report::units::{bytes, clip, count, duration, percent, plural};

/// A call tree has about this many lines for each row of a table.
const TREE_LINES_PER_ROW: usize = 4;

pub fn tables(page: &mut Page, findings: &Findings, top: usize) {
    let scope = findings.scope;
    for one in [View::Cpu, View::Wall]
        .into_iter()
        .filter_map(|view| Profile::new(scope, &findings.heap, view))
    {
        profile(page, scope, &one, top);
    }
    spans(page, scope, top);
}

/// The first few rows of each table that says most.
pub fn summary(page: &mut Page, findings: &Findings) {
    let scope = findings.scope;
    let mut section = |title: &str, total: Nanos, rows: Vec<(String, Nanos)>| {
        page.heading(format!("{title}: {}", duration(total)));
        page.table(
            &["", "<"],
            rows.into_iter().take(3).map(|(name, time)| vec![percent(time, total), name]),
        );
    };
    if let Some(cpu) = Profile::new(scope, &findings.heap, View::Cpu) {
        let total = cpu.tree.total();
        let managed = cpu.lines.iter().map(|(_, time)| *time).fold(0, Nanos::saturating_add);
        let is_managed = managed > total / 2;
        let lines = cpu.lines.iter().map(|(frame, time)| (short_label(frame), *time));
        let functions = cpu.functions.iter().map(|row| (short_name(row.frame).into(), row.own));
        section("CPU time", total, if is_managed { lines.collect() } else { functions.collect() });
    }
    if let Some(wall) = Profile::new(scope, &findings.heap, View::Wall) {
        let waits = wall.waits.iter().map(|(wait, time)| (format!("waiting: {wait}"), *time));
        section("Wall time over all threads", wall.tree.total(), waits.collect());
    }
    span_totals(page, scope, 3);
}

fn profile(page: &mut Page, scope: &Scope, profile: &Profile, top: usize) {
    let total = profile.tree.total();
    let title = if profile.view == View::Cpu { "CPU time" } else { "Wall time" };
    page.heading(format!(
        "{title}: {} over all threads, from {}",
        duration(total),
        plural(profile.samples, "sample")
    ));
    if total == 0 {
        return;
    }
    let timed = |time: Nanos| vec![duration(time), percent(time, total)];
    let functions = profile.functions.iter().take(top);
    page.table(
        &["own", "", "cumulative", "", "<function"],
        functions.map(|row| {
            [timed(row.own), timed(row.cumulative), vec![short_name(row.frame).into()]].concat()
        }),
    );
    let mut table = |title: &str, rows: Vec<(String, Nanos)>| {
        if !rows.is_empty() {
            page.gap();
            let shown = rows
                .iter()
                .take(top)
                .map(|(name, time)| [timed(*time), vec![name.clone()]].concat());
            page.table(&["time", "", title], shown);
        }
    };
    table(
        "<line",
        profile.lines.iter().take(top).map(|(f, time)| (short_label(f), *time)).collect(),
    );
    if profile.ops.iter().any(|(op, _)| *op != OpId::NONE) {
        table(
            "<op",
            profile.ops.iter().map(|&(op, time)| (scope.ops.name(op).into(), time)).collect(),
        );
    }
    table("<waiting on", profile.waits.iter().map(|&(wait, time)| (wait.into(), time)).collect());
    let threads = profile.threads.iter();
    table(
        "<thread",
        threads.map(|&(id, time)| (thread_label(scope.recording.thread(id)), time)).collect(),
    );
    let trees = [2, 5, 10, 20].map(|least| (least, call_tree(scope, profile, least)));
    let fits =
        trees.iter().find(|(_, lines)| lines.len() <= top.saturating_mul(TREE_LINES_PER_ROW));
    let (least, lines) = fits.unwrap_or(&trees[3]);
    page.gap();
    page.line(2, format!("call tree, down to {least}%"));
    lines.iter().for_each(|line| page.line(2, line));
}

/// The branches with `least` percent or more. The inside of a long chain of single calls is left out.
fn call_tree(scope: &Scope, profile: &Profile, least: u64) -> Vec<String> {
    let (tree, total) = (&profile.tree, profile.tree.total());
    let mut children = tree.children();
    children
        .iter_mut()
        .for_each(|list| list.retain(|&at| tree.branches[at].total >= total / (100 / least)));
    let mut shown = Vec::new();
    let mut work: Vec<(usize, usize)> = children[0].iter().rev().map(|&at| (at, 0)).collect();
    while let Some((first, depth)) = work.pop() {
        let only_child = |&at: &usize| (children[at].len() == 1).then(|| children[at][0]);
        let chain: Vec<usize> = std::iter::successors(Some(first), only_child).collect();
        let is_managed = |at: usize| {
            let frame = tree.entries[tree.branches[at].entry].frame(scope);
            frame.is_some_and(|frame| {
                matches!(
                    frame.language,
                    crate::model::Language::Python | crate::model::Language::Java
                )
            })
        };
        let mut lines: Vec<usize> =
            chain.iter().rev().copied().filter(|&at| is_managed(at)).take(4).collect();
        lines.extend(chain.iter().rev().take(4).chain([&first]));
        let mut skipped = "";
        for (place, &at) in chain.iter().enumerate() {
            if !lines.contains(&at) {
                skipped = "… ";
                continue;
            }
            let name = clip(&tree.entries[tree.branches[at].entry].short_label(scope), 100);
            let indent = "  ".repeat(depth.min(20) + usize::from(place > 0));
            let share = percent(tree.branches[at].total, total);
            shown.push(format!("{share:>6}  {indent}{}{name}", std::mem::take(&mut skipped)));
        }
        let below = depth + 1 + usize::from(chain.len() > 1);
        work.extend(children[chain[chain.len() - 1]].iter().rev().map(|&at| (at, below)));
    }
    shown
}

pub fn counters(span: &Span) -> String {
    let counter = |counter: &crate::model::Counter| match (counter.value, counter.scaled) {
        (None, _) => format!("{} unavailable", counter.name),
        (Some(value), false) => format!("{} {}", counter.name, count(value)),
        (Some(value), true) => format!("{} about {} (scaled)", counter.name, count(value)),
    };
    let memory = [("allocated", span.allocated_bytes), ("kept", span.kept_bytes)];
    let memory =
        memory.into_iter().filter_map(|(name, size)| Some(format!("{name} {}", bytes(size?))));
    span.counters.iter().map(counter).chain(memory).collect::<Vec<_>>().join(", ")
}

fn span_totals(page: &mut Page, scope: &Scope, top: usize) {
    let rows = spans::totals(scope);
    if !rows.is_empty() {
        page.heading("Spans");
        let row = |row: &spans::SpanRow| {
            let [p50, p90, p99] =
                [0.5, 0.9, 0.99].map(|p| row.percentile(p).map(duration).unwrap_or_default());
            vec![
                count(row.count),
                duration(row.total),
                p50,
                p90,
                p99,
                duration(row.longest),
                row.name.clone(),
            ]
        };
        let titles = ["calls", "total", "median", "p90", "p99", "longest", "<name"];
        page.table(&titles, rows.iter().take(top).map(row));
        more(page, rows.len(), top);
    }
}

fn spans(page: &mut Page, scope: &Scope, top: usize) {
    span_totals(page, scope, top);
    for (at, span) in spans::slowest(scope, top / 2).into_iter().enumerate() {
        if at == 0 {
            page.heading("Slowest calls");
        }
        let thread = scope.recording.thread(span.thread);
        let rank =
            scope.recording.process(thread.process).rank.map(|rank| format!(" of rank {rank}"));
        let (length, start, thread) =
            (duration(span.duration), duration(span.start), thread_label(thread));
        page.line(
            2,
            format!(
                "{length:>9}  {} at {start} on {thread}{}",
                span.name,
                rank.unwrap_or_default()
            ),
        );
        let counters = counters(span);
        if !counters.is_empty() {
            page.paragraph(13, counters);
        }
    }
}
