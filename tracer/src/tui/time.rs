//! The rows of the tabs about time.

use rustc_hash::FxHashMap;

use super::table::{Inside, Row, Tab};
use crate::analysis::heap::Heap;
use crate::analysis::names::{short_name, thread_label};
use crate::analysis::time::{Profile, visit_outermost};
use crate::analysis::view::View;
use crate::analysis::{Scope, spans};
use crate::model::{Nanos, ThreadId};
use crate::report::text::time::counters;
use crate::report::units::{count, duration};

/// A row, with the values that it is sorted by.
type Ranked = (Vec<u64>, Row);

pub fn rows(scope: &Scope, heap: &Heap, tab: Tab, inside: &Inside) -> Vec<Ranked> {
    let profile = |view| Profile::new(scope, heap, view);
    match (tab, inside) {
        (Tab::Spans, Inside::Calls(name)) => calls(scope, name),
        (Tab::Spans, _) => spans::totals(scope).into_iter().map(span_totals).collect(),
        (Tab::ThreadTime, _) => threads(scope, [View::Cpu, View::Wall].map(profile)),
        _ => match (profile(if tab == Tab::Cpu { View::Cpu } else { View::Wall }), inside) {
            (None, _) => Vec::new(),
            (Some(profile), Inside::Callees(path)) => callees(scope, &profile, path),
            (Some(profile), _) => {
                let rows = profile.functions.iter();
                rows.map(|row| function(&[], &short_name(row.frame), [row.own, row.cumulative]))
                    .collect()
            }
        },
    }
}

fn function(callers: &[String], name: &str, times: [Nanos; 2]) -> Ranked {
    let inside = Inside::Callees([callers, &[name.to_owned()]].concat());
    (times.into(), Row { name: name.into(), cells: times.map(duration).into(), inside })
}

/// What the last function of `path` calls, where it was reached by the rest of `path`.
fn callees(scope: &Scope, profile: &Profile, path: &[String]) -> Vec<Ranked> {
    let tree = &profile.tree;
    let names: Vec<String> = (tree.entries.iter())
        .map(|entry| {
            entry.frame(scope).map_or_else(|| entry.label(scope), |it| short_name(it).into())
        })
        .collect();
    let name = |at: usize| &names[tree.branches[at].entry];
    let callee = |at: usize| {
        let mut callers =
            std::iter::successors(Some(at), |&at| Some(tree.branches[at].parent)).skip(1);
        let mut wanted = path.iter().rev();
        wanted
            .all(|it| callers.next().is_some_and(|at| at != 0 && name(at) == it))
            .then(|| name(at))
    };
    let mut times: FxHashMap<&String, [Nanos; 2]> = FxHashMap::default();
    visit_outermost(tree, callee, |at, outermost| {
        if let Some([own, all]) = callee(at).map(|name| times.entry(name).or_default()) {
            *own = own.saturating_add(tree.branches[at].own);
            *all = all.saturating_add(if outermost { tree.branches[at].total } else { 0 });
        }
    });
    times.into_iter().map(|(name, times)| function(path, name, times)).collect()
}

fn threads(scope: &Scope, profiles: [Option<Profile>; 2]) -> Vec<Ranked> {
    let mut times: FxHashMap<ThreadId, [Nanos; 2]> = FxHashMap::default();
    for (column, profile) in profiles.iter().enumerate() {
        for &(thread, time) in profile.iter().flat_map(|profile| &profile.threads) {
            times.entry(thread).or_default()[column] = time;
        }
    }
    let row = |(thread, times): (ThreadId, [Nanos; 2])| {
        let cell = |(time, profile): (&Nanos, &Option<_>)| {
            profile.as_ref().map_or(String::new(), |_| duration(*time))
        };
        let (name, cells) = (
            thread_label(scope.recording.thread(thread)),
            times.iter().zip(&profiles).map(cell).collect(),
        );
        (times.into(), Row { name, cells, inside: Inside::Nothing })
    };
    times.into_iter().map(row).collect()
}

fn span_totals(row: spans::SpanRow) -> Ranked {
    let [median, p99] = [0.5, 0.99].map(|share| row.percentile(share).unwrap_or(0));
    let values = vec![row.total, row.count, median, p99, row.longest];
    let mut cells: Vec<String> = values.iter().map(|&time| duration(time)).collect();
    cells[1] = count(row.count);
    (values, Row { inside: Inside::Calls(row.name.clone()), name: row.name, cells })
}

fn calls(scope: &Scope, name: &str) -> Vec<Ranked> {
    let calls = spans::logged(scope).filter(|span| span.name == name).map(|span| {
        let name =
            format!("{}: {}", thread_label(scope.recording.thread(span.thread)), counters(span));
        let times = [span.duration, span.start];
        (times.into(), Row { name, cells: times.map(duration).into(), inside: Inside::Nothing })
    });
    calls.collect()
}
