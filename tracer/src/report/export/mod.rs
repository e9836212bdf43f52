//! Other tools' formats, a file each.

pub mod callgrind;
pub mod chrome;
pub mod folded;
pub mod pprof;
pub mod pstats;
pub mod spans;
pub mod speedscope;
