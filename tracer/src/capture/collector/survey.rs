//! What tracing a process would see, for `trace doctor`.

use anyhow::Result;

use super::Collector;
use crate::capture::namer::Message;
use crate::capture::preflight;
use crate::model::{Mode, Record, Severity};
use crate::sys::process::Proc;

/// Something that works, or with a higher severity something that does not, and its mend.
pub struct Finding {
    pub severity: Severity,
    pub text: String,
}

impl Collector {
    pub fn survey(&mut self, process: Proc) -> Result<Vec<Finding>> {
        self.shared.mode = Mode::Exact;
        self.admit(process.pid, None)?;
        let mut findings = Vec::new();
        let mut found = |severity, text| findings.push(Finding { severity, text });
        for tracee in self.tracees.values_mut() {
            tracee.start(&mut self.shared);
            tracee.check_heap(&mut self.shared);
            for (_, plan) in tracee.code.loaded() {
                let name = plan.binary.name();
                if !plan.kinds.is_empty() {
                    found(
                        Severity::Info,
                        format!(
                            "{name} has {}",
                            Vec::from_iter(plan.kinds.iter().cloned()).join(", ")
                        ),
                    );
                }
                if !plan.marker_probes.is_empty() {
                    found(Severity::Info, format!("{name} has op markers"));
                }
                if plan.binary.is_program() && plan.python.is_none() && !plan.binary.has_names() {
                    let mend = "Install its debug symbols, or put its debug file beside it.";
                    found(
                        Severity::Warning,
                        format!(
                            "{name} is stripped, so most of its frames will read `{name}+offset`. {mend}"
                        ),
                    );
                }
            }
            for runtime in &tracee.record.runtimes {
                found(Severity::Info, format!("{runtime} frames are shown"));
            }
        }
        if let Some(hazard) = preflight::return_probe_hazard(&process) {
            found(Severity::Blind, format!("Exact mode is refused: {hazard}"));
        }
        for message in self.shared.catalog.outbox.drain(..) {
            if let Message::Record(Record::Note(note)) = message {
                found(note.severity, note.text);
            }
        }
        Ok(findings)
    }
}
