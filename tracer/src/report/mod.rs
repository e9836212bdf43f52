//! The outputs: text, JSON, flamegraphs, the HTML page and other tools' formats.

pub mod diff;
pub mod drawing;
pub mod export;
pub mod flamegraph;
pub mod html;
pub mod json;
pub mod metrics;
pub mod text;
pub mod units;
pub mod wording;

pub use json::incident::incident_json;
pub use text::{incident_text, summary};

use crate::analysis::Scope;
use crate::model::{Cause, Incident};

/// How much a report lists.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    /// The length of lists of stacks. Lists of shorter rows are a few times as long.
    pub top: usize,
    /// Adds the temporal report, with this many windows.
    pub windows: Option<usize>,
}

impl Default for Detail {
    fn default() -> Self {
        Self { top: 5, windows: None }
    }
}

/// Those of the selected processes.
fn incidents<'a>(scope: &Scope<'a>) -> impl Iterator<Item = &'a Incident> {
    let recording = scope.recording;
    recording.incidents.iter().filter(|one| scope.selection.has(recording.process(one.process)))
}

/// The same with deaths first, for where not all are shown.
fn gravest_incidents<'a>(scope: &Scope<'a>) -> Vec<&'a Incident> {
    let mut all: Vec<&Incident> = incidents(scope).collect();
    all.sort_by_key(|one| {
        (one.cause == Cause::Dump, one.cause == Cause::Hang, one.cause == Cause::Killed)
    });
    all
}
