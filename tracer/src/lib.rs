//! The library behind the `trace` binary.
//!
//! Data flows one way, and so do imports:
//! probes → ring buffer → `capture` → `recording` → `analysis` → `report`, `tui`.

pub mod analysis;
pub mod binary;
pub mod capture;
pub mod cli;
pub mod model;
pub mod recording;
pub mod report;
pub mod runtime;
pub mod sys;
pub mod tui;
pub mod unwind;
