//! Language runtimes whose frames are shown among the native ones.

pub mod jvm;
pub mod perf_map;
pub mod python;
