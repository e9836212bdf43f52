//! Sampled mode at the two ends of a recording.

use anyhow::Result;

use super::Collector;
use crate::capture::gate;
use crate::sys::launch::Held;
use crate::sys::process::Proc;

impl Collector {
    /// In sampled mode, gives a job that has not yet run room for its gate.
    pub fn preload_gate(&mut self, job: &Held, process: &Proc) -> Result<()> {
        let Some(gates) = &mut self.shared.gates else { return Ok(()) };
        gates.trust_own_filters();
        let refuse = |cause: &str| gate::refusal(&process.name(), cause);
        if !process.has_loader() {
            return Err(refuse(gate::STATIC));
        }
        gate::map_in_held(job, process, &gates.image).map_err(|error| refuse(&format!("{error:#}")))
    }

    /// Fails if a process that the user named cannot have a gate. For the others, a note does.
    pub(super) fn require_gates(&mut self, named: &[Proc]) -> Result<()> {
        let refusal = named.iter().find_map(|root| self.tracees.get(&root.pid)?.gate_refusal());
        refusal.map_or(Ok(()), |refusal| {
            self.close_gates();
            Err(refusal)
        })
    }

    pub(super) fn close_gates(&mut self) {
        self.tracees.values_mut().for_each(|tracee| tracee.close_gate(&mut self.shared));
    }
}
