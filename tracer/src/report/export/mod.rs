//! Other tools' formats, a file each.

pub mod folded;
