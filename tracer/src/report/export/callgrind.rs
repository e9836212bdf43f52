//! Callgrind's format, for KCachegrind and `callgrind_annotate`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::analysis::time::{Functions, visit_outermost};
use crate::model::printable;
use crate::report::drawing::Drawing;

/// A function's costs by line: its own, or with a callee, that of the calls to it.
type Costs = BTreeMap<(u32, Option<usize>), u64>;

pub fn write(drawing: &Drawing, out: &mut dyn Write) -> io::Result<()> {
    let Drawing { scope, tree, .. } = drawing;
    let functions = Functions::new(scope, tree);
    let function = |at: usize| functions.of_entry[tree.branches[at].entry];
    let line = |at: usize| {
        tree.entries[tree.branches[at].entry].frame(scope).and_then(|f| f.line).unwrap_or(0)
    };
    let mut costs = vec![Costs::new(); functions.entries.len()];
    visit_outermost(tree, function, |at, outermost| {
        let branch = &tree.branches[at];
        let mut add = |at: usize, callee, cost: u64| {
            let sum = costs[function(at)].entry((line(at), callee)).or_default();
            *sum = sum.saturating_add(cost);
        };
        add(at, None, branch.own);
        // Readers sum a function's incoming calls, so a recursive one must add nothing.
        if branch.parent != 0 {
            add(branch.parent, Some(function(at)), if outermost { branch.total } else { 0 });
        }
    });

    writeln!(out, "# callgrind format\nversion: 1\ncreator: trace")?;
    for caveat in drawing.captions().caveats {
        writeln!(out, "desc: Note: {}", printable(&caveat))?;
    }
    writeln!(out, "positions: line\nevents: {}\nsummary: {}", drawing.unit(), tree.total())?;
    // A name is written out once, and after that by its number.
    let mut named = vec![false; costs.len()];
    let mut name = |out: &mut dyn Write, [file_key, name_key]: [&str; 2], id: usize| {
        if std::mem::replace(&mut named[id], true) {
            return writeln!(out, "{file_key}=({id})\n{name_key}=({id})");
        }
        let entry = &tree.entries[functions.entries[id]];
        let frame = entry.frame(scope);
        let file = frame.and_then(|f| f.file.as_deref().or(f.module.as_deref())).unwrap_or("???");
        let name = frame.map_or_else(|| entry.label(scope).into(), |frame| frame.name());
        writeln!(
            out,
            "{file_key}=({id}) {}\n{name_key}=({id}) {}",
            printable(file),
            printable(&name)
        )
    };
    for (id, costs) in costs.iter().enumerate().skip(1) {
        writeln!(out)?;
        name(out, ["fl", "fn"], id)?;
        for (&(line, callee), cost) in costs {
            if let Some(callee) = callee {
                name(out, ["cfl", "cfn"], callee)?;
                writeln!(out, "calls=1 0")?;
            }
            writeln!(out, "{line} {cost}")?;
        }
    }
    Ok(())
}
