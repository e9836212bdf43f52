//! The logged spans as JSON Lines.

use std::io::{self, Write};

use crate::analysis::{Scope, spans};
use crate::report::json;

/// Leaves out spans that lie inside `max_depth` others or more.
pub fn write(scope: &Scope, max_depth: Option<u32>, out: &mut dyn Write) -> io::Result<()> {
    let mut shown =
        spans::logged(scope).filter(|span| max_depth.is_none_or(|most| span.depth < most));
    shown.try_for_each(|span| json::write(&json::time::span(scope, span), false, out))
}
