//! What a recording means: totals, ops, growth and profiles. No I/O, and no formatting.
//!
//! A [`Scope`] is a recording with the user's selection; [`Findings`] is all that a report says
//! of it, and a [`view::Tree`] is what a flamegraph or an export draws.

pub mod cohorts;
pub mod diff;
pub mod digest;
pub mod findings;
pub mod growth;
pub mod heap;
pub mod incident;
pub mod merge;
pub mod names;
pub mod ops;
pub mod outlier;
pub mod paths;
pub mod pattern;
pub mod quality;
pub mod replay;
pub mod resident;
pub mod scope;
pub mod spans;
pub mod suppressions;
pub mod time;
pub mod view;
pub mod window;

pub use findings::{Findings, Verdict};
pub use scope::{Scope, Selection};
