//! What a user types for a flag, or writes in a file.

use std::cell::RefCell;

use tracer::analysis::pattern::Pattern;
use tracer::analysis::suppressions::Suppressions;
use tracer::capture::DeclaredAllocator;

/// The words after `trace`, one a line. They are parsed, and never acted on.
pub fn flags(input: &[u8]) {
    thread_local!(static COMMAND: RefCell<clap::Command> = tracer::cli::command().into());
    let words = format!("trace\n{}", String::from_utf8_lossy(input));
    let _ = COMMAND.with_borrow_mut(|command| command.try_get_matches_from_mut(words.split('\n')));
}

/// A file of suppressions. Its patterns are tried on each other.
pub fn suppressions(file: &[u8]) {
    let mut rules = Suppressions::default();
    if let Err(error) = rules.add(file) {
        assert!(!error.to_string().is_empty());
    }
    for (pattern, other) in rules.patterns.iter().zip(rules.patterns.iter().rev()) {
        pattern.matches(other.as_str());
        assert!(Pattern::whole(other.as_str()).matches(other.as_str()));
    }
}

/// A TOML file of allocators.
pub fn allocators(file: &[u8]) {
    if let Err(error) = DeclaredAllocator::parse_file(&String::from_utf8_lossy(file)) {
        assert!(!error.to_string().is_empty());
    }
}
