//! The library behind the `trace` binary.
//!
//! Data flows one way, and so do imports:
//! probes → ring buffer → `capture` → `recording` → `analysis` → `report`, `tui`.

pub mod analysis;
pub mod cli;
pub mod model;
pub mod recording;
pub mod report;
