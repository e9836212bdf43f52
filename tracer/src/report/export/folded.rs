//! Folded stacks: `root;...;leaf VALUE`.

use std::io::{self, Write};

use crate::analysis::Scope;
use crate::analysis::view::Tree;
use crate::model::printable;

pub fn write(scope: &Scope, tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    let names: Vec<String> = tree.entries.iter().map(|entry| frame(&entry.label(scope))).collect();
    for (at, value) in tree.ends() {
        for (depth, entry) in tree.stack(at).into_iter().enumerate() {
            out.write_all(if depth > 0 { b";" } else { b"" })?;
            out.write_all(names[entry].as_bytes())?;
        }
        writeln!(out, " {value}")?;
    }
    Ok(())
}

/// A name that no reader of the format can take for a separator, a value or a comment.
pub fn frame(name: &str) -> String {
    let mut name = printable(name.trim()).replace(';', ",");
    let last_word =
        name.rfind(' ').filter(|at| name[at + 1..].chars().all(|c| c.is_ascii_digit() || c == '.'));
    if let Some(at) = last_word {
        name.replace_range(at..=at, "_");
    }
    if name.is_empty() || name.starts_with('#') {
        name.insert(0, '_');
    }
    name
}
