//! How frames, threads and processes are written.

use std::borrow::Cow;

use crate::model::{Frame, Language, Process, Thread};

/// The function's whole name and, where known, `(file:line)`.
pub fn label(frame: &Frame) -> String {
    with_place(&frame.name(), frame.file.as_deref(), frame.line)
}

/// As [`label`], for people: no template arguments, parameters or directories.
pub fn short_label(frame: &Frame) -> String {
    let file = frame.file.as_deref().map(|path| {
        let mut slashes = path.rmatch_indices('/').map(|(at, _)| at + 1);
        let generic = path.ends_with("/__init__.py") || path.ends_with("/mod.rs");
        &path[slashes.nth(usize::from(generic)).unwrap_or(0)..]
    });
    with_place(&short_name(frame), file, frame.line)
}

pub fn short_name(frame: &Frame) -> Cow<'_, str> {
    match (&frame.function, frame.language) {
        (Some(name), Language::Native | Language::Interpreter) => shorten(name),
        _ => frame.name(),
    }
}

fn with_place(name: &str, file: Option<&str>, line: Option<u32>) -> String {
    match (file, line) {
        (Some(file), Some(line)) => format!("{name} ({file}:{line})"),
        (Some(file), None) => format!("{name} ({file})"),
        (None, _) => name.to_owned(),
    }
}

/// Takes the template arguments, parameters and return type off a C++ or Rust name.
fn shorten(name: &str) -> Cow<'_, str> {
    const ANONYMOUS: &str = "(anonymous namespace)::";
    if !name.contains(['<', '(']) {
        return name.into();
    }
    let mut short = String::new();
    let mut rest = name;
    // Both are kept at hand, since searching at each space would take a long name for ever.
    let mut is_operator = false;
    let qualifiers = name.rsplit(['(', '<', ':']).next().map_or(0, str::len);
    while let Some(c) = rest.chars().next() {
        let mut taken = c.len_utf8();
        if rest.starts_with(ANONYMOUS) {
            taken = ANONYMOUS.len();
        } else if let Some(length) = operator_length(rest, &short) {
            taken = length;
            short.push_str(&rest[..length]);
            is_operator = true;
        } else if c == '<' || c == '(' && !short.ends_with('.') {
            let Some(length) = bracketed_length(rest) else { return name.into() };
            taken = length;
            if c == '<' && short.is_empty() {
                // Rust's `<Type as Trait>::method`.
                let inside = &rest[1..length - 1];
                let own = inside.split(" as ").next().unwrap_or(inside);
                short.push_str(own.split('<').next().unwrap_or(own));
            } else if c == '<' {
                short.truncate(short.trim_end().trim_end_matches("::").len());
                short.push_str("<…>");
            } else if rest[length..].starts_with(" const") {
                taken += " const".len();
            }
        } else if c == ' ' && !rest.starts_with(" [") && !short.ends_with("[clone") && !is_operator
        {
            // What came before was the return type, unless nothing but a qualifier follows.
            if rest.len() > qualifiers {
                short.clear();
            }
        } else {
            short.push(c);
            is_operator |= short.ends_with("operator");
        }
        rest = &rest[taken..];
    }
    if short.is_empty() { name.into() } else { short.into() }
}

/// The length of `operator<<` or the like at the start of `text`, whose brackets are no brackets.
fn operator_length(text: &str, before: &str) -> Option<usize> {
    let symbol = text.strip_prefix("operator")?;
    if before.ends_with(|c: char| c.is_alphanumeric() || c == '_') {
        return None;
    }
    let symbols = ["()", "<=>", "<<=", "<<", "<=", "<"];
    symbols.iter().find(|s| symbol.starts_with(**s)).map(|s| "operator".len() + s.len())
}

fn bracketed_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let (open, close) = if bytes[0] == b'<' { (b'<', b'>') } else { (b'(', b')') };
    let mut depth = 0usize;
    for (at, &byte) in bytes.iter().enumerate() {
        if byte == open {
            depth += 1;
        } else if byte == close && !(close == b'>' && bytes[at - 1] == b'-') {
            depth -= 1;
            if depth == 0 {
                return Some(at + 1);
            }
        }
    }
    None
}

pub fn thread_label(thread: &Thread) -> String {
    match thread.tid {
        0 => "other threads".into(),
        tid => format!("{} (thread {tid})", thread.name),
    }
}

pub fn process_label(process: &Process) -> String {
    match process.rank {
        Some(rank) => format!("{} (pid {}, rank {rank})", process.name, process.pid),
        None => format!("{} (pid {})", process.name, process.pid),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_keep_what_identifies_them() {
        for (long, short) in [
            ("at::_ops::mm::call(at::Tensor const&, at::Tensor const&)", "at::_ops::mm::call"),
            (
                "void std::vector<int, std::allocator<int> >::grow<int>(int&&)",
                "std::vector<…>::grow<…>",
            ),
            ("at::(anonymous namespace)::run(int) const", "at::run"),
            ("f(int)::{lambda(int)#1}::operator()(int) const", "f::{lambda#1}::operator()"),
            ("operator new(unsigned long)", "operator new"),
            ("std::ostream& operator<<(std::ostream&, X)", "operator<<"),
            ("<alloc::vec::Vec<T> as core::clone::Clone>::clone", "alloc::vec::Vec::clone"),
            ("core::ptr::drop_in_place::<fn() -> u8>", "core::ptr::drop_in_place<…>"),
            ("grow(int) [clone .cold]", "grow [clone .cold]"),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
            ("unbalanced<(", "unbalanced<("),
        ] {
            assert_eq!(shorten(long), short);
        }
    }
}
