//! The marshalled dictionary that Python's `pstats` reads. Its call counts are sample counts.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::time::{Functions, visit_outermost};
use crate::model::printable;
use crate::report::drawing::Drawing;
use crate::report::units::seconds;

#[derive(Clone, Copy, Default)]
struct Stats {
    samples: u64,
    own: f64,
    cumulative: f64,
}

/// The drawing is of a time view, in nanoseconds.
pub fn write(drawing: &Drawing, out: &mut dyn Write) -> io::Result<()> {
    let Drawing { scope, tree, .. } = drawing;
    let functions = Functions::new(scope, tree);
    let function = |at: usize| functions.of_entry[tree.branches[at].entry];
    let mut samples = vec![0u64; tree.branches.len()];
    for (&at, weight) in tree.of_site.iter().zip(&drawing.weights) {
        samples[at] = samples[at].saturating_add(weight.count);
    }
    for (at, branch) in tree.branches.iter().enumerate().skip(1).rev() {
        samples[branch.parent] = samples[branch.parent].saturating_add(samples[at]);
    }
    let mut stats =
        vec![(Stats::default(), BTreeMap::<usize, Stats>::new()); functions.entries.len()];
    visit_outermost(tree, function, |at, outermost| {
        let branch = &tree.branches[at];
        let (whole, callers) = &mut stats[function(at)];
        let by_caller =
            (branch.parent != 0).then(|| callers.entry(function(branch.parent)).or_default());
        for stats in by_caller.into_iter().chain([whole]) {
            stats.own += seconds(branch.own);
            if outermost {
                stats.cumulative += seconds(branch.total);
                stats.samples = stats.samples.saturating_add(samples[at]);
            }
        }
    });

    let key = |out: &mut Vec<u8>, id: usize| {
        let entry = &tree.entries[functions.entries[id]];
        let frame = entry.frame(scope);
        out.extend(b")\x03");
        text(out, frame.and_then(|f| f.file.as_deref().or(f.module.as_deref())).unwrap_or("~"));
        integer(out, frame.and_then(|frame| frame.line).unwrap_or(0).into());
        text(out, &frame.map_or_else(|| entry.label(scope).into(), |frame| frame.name()));
    };
    let mut file = vec![b'{'];
    for (id, (whole, callers)) in stats.iter().enumerate().skip(1) {
        key(&mut file, id);
        tuple(&mut file, 5, whole);
        file.push(b'{');
        for (&caller, stats) in callers {
            key(&mut file, caller);
            tuple(&mut file, 4, stats);
        }
        file.push(b'0');
    }
    file.push(b'0');
    out.write_all(&file)
}

/// Begins a tuple of `length` with the four numbers that `pstats` keeps.
fn tuple(out: &mut Vec<u8>, length: u8, stats: &Stats) {
    out.extend([b')', length]);
    integer(out, stats.samples);
    integer(out, stats.samples);
    for time in [stats.own, stats.cumulative] {
        out.push(b'g');
        out.extend(time.to_le_bytes());
    }
}

fn integer(out: &mut Vec<u8>, value: u64) {
    out.push(b'i');
    out.extend(i32::try_from(value).unwrap_or(i32::MAX).to_le_bytes());
}

fn text(out: &mut Vec<u8>, text: &str) {
    let text = printable(text);
    out.push(b'u');
    out.extend((text.len() as u32).to_le_bytes());
    out.extend(text.as_bytes());
}
