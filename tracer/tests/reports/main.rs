//! Everything downstream of a recording, driven by made-up jobs with known answers.

mod consumers;
mod golden;
mod incidents;
mod job;
mod live;
mod page;
mod resident;
mod samples;
mod totals;
mod verdicts;
