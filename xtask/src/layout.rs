//! The rules of the tree that no compiler checks: which way imports go, and how long a file is.

use std::fs;

use anyhow::{Result, ensure};

use crate::process::{Run, command, root};

/// What each folder of `tracer/src` may import besides itself and `model`.
const IMPORTS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("sys", &[]),
    ("binary", &["sys"]),
    ("unwind", &["binary"]),
    ("runtime", &["unwind", "binary"]),
    ("capture", &["sys", "binary", "unwind", "runtime"]),
    ("recording", &[]),
    ("analysis", &[]),
    ("report", &["analysis"]),
    ("tui", &["analysis", "report"]),
];
/// The wiring, which may import everything.
const UNRESTRICTED: &[&str] = &["cli", "lib", "main"];
/// Only `capture` knows about eBPF.
const EBPF_CRATES: &[&str] = &["aya", "aya_log", "aya_obj"];
const MAX_LINES: usize = 500;

pub fn check() -> Result<()> {
    let mut faults = Vec::new();
    for file in files_ending_in(&[".rs"])? {
        let source = fs::read_to_string(root().join(&file))?;
        if source.lines().count() > MAX_LINES {
            faults.push(format!("{file} has over {MAX_LINES} lines: split it by job"));
        }
        if let Some(module) = file.strip_prefix("tracer/src/") {
            faults.extend(
                import_faults(module, &source).into_iter().map(|it| format!("{file}: {it}")),
            );
        }
    }
    ensure!(faults.is_empty(), "{}\nThe rules are in xtask/src/layout.rs.", faults.join("\n"));
    Ok(())
}

/// The repository's files that git tracks or would track.
pub fn files_ending_in(endings: &[&str]) -> Result<Vec<String>> {
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let list = command("git").args(list).read()?;
    let files = list.split('\0').filter(|file| endings.iter().any(|end| file.ends_with(end)));
    Ok(files.filter(|file| root().join(file).is_file()).map(str::to_owned).collect())
}

/// `file` is a path from `tracer/src`. Unit tests may import what they like.
fn import_faults(file: &str, source: &str) -> Vec<String> {
    let module: Vec<&str> =
        file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    if UNRESTRICTED.contains(&module[0]) || module.iter().any(|name| name.ends_with("tests")) {
        return Vec::new();
    }
    let folder = module[0];
    let Some((_, allowed)) = IMPORTS.iter().find(|(name, _)| *name == folder) else {
        return vec![format!("`{folder}` has no row in the table of imports")];
    };
    let code = code_of(source);
    let mut faults: Vec<String> = ["crate::".to_owned(), "super::".repeat(module.len())]
        .iter()
        .flat_map(|top| code.match_indices(top.as_str()).map(|(at, top)| at + top.len()))
        .flat_map(|at| first_segments(&code[at..]))
        .filter(|name| ![folder, "model"].contains(name) && !allowed.contains(name))
        .map(|name| format!("`{folder}` may not import `{name}`"))
        .collect();
    if folder != "capture" {
        let paths = code.split(|c: char| !is_word(c) && c != ':');
        let crates = paths.filter_map(|path| Some(path.split_once("::")?.0));
        let used = crates.filter(|name| EBPF_CRATES.contains(name));
        faults.extend(used.map(|name| format!("only `capture` may use `{name}`")));
    }
    faults.sort();
    faults.dedup();
    faults
}

/// The source up to its test module, less comment lines.
fn code_of(source: &str) -> String {
    let before_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let lines = before_tests.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.collect::<Vec<_>>().join("\n")
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// `a` for the text `a::b`, and `a` and `c` for `{a::{b, x}, c}`.
fn first_segments(tree: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c| !is_word(c)).next().unwrap_or_default()
    }
    if !tree.starts_with('{') {
        return vec![word(tree)];
    }
    let (mut depth, mut names) = (0, Vec::new());
    for (at, c) in tree.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => names.push(word(&tree[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_an_upward_import_however_it_is_spelled() {
        for (file, source) in [
            ("unwind/walk.rs", "use crate::capture::Probe;"),
            ("unwind/walk.rs", "use crate::{binary::{Elf, Rule}, capture::Probe,};"),
            ("unwind/walk.rs", "fn f() { super::super::capture::start() }"),
            ("unwind/mod.rs", "use super::capture;"),
        ] {
            assert_eq!(import_faults(file, source), ["`unwind` may not import `capture`"]);
        }
        assert_eq!(import_faults("sys/a.rs", "use aya::Ebpf;"), ["only `capture` may use `aya`"]);
        assert_eq!(import_faults("utils.rs", "").len(), 1);
    }

    #[test]
    fn allows_downward_imports_comments_and_tests() {
        let source = "use crate::{binary::Elf, model::Frame};\nuse super::rule;\n\
                      /// See [`crate::capture`].\n#[cfg(test)]\nmod tests {\nuse crate::sys;\n}";
        assert!(import_faults("unwind/walk.rs", source).is_empty());
    }
}
