//! Making and undoing the detours that `--pymalloc` needs in an optimised CPython.

use std::io;

use super::Tracee;
use crate::capture::Shared;
use crate::capture::probes::{Detour, Pymalloc};
use crate::model::{Memory, Mode, Severity};
use crate::sys::patch::Patcher;

impl Tracee {
    /// Makes the detours while its heap is probed. The loader may not have filled the tables in
    /// yet, so this is repeated.
    pub fn keep_detours(&self, shared: &mut Shared) {
        self.set_detours(shared, shared.mode == Mode::Exact && shared.options.probes);
    }

    pub(super) fn set_detours(&self, shared: &mut Shared, wanted: bool) {
        if !shared.options.wanted.pymalloc {
            return;
        }
        for (module, plan) in self.code.loaded() {
            let cause = match &plan.pymalloc {
                None => continue,
                Some(Pymalloc::Inlined) => "has pymalloc inlined where it cannot be probed".into(),
                Some(Pymalloc::Reachable(detours)) => {
                    match self.write_detours(shared, detours, module.bias, wanted) {
                        Err(error) if self.proc.is_alive() && self.is_current(shared) => {
                            format!("cannot be made to call pymalloc ({error})")
                        }
                        _ => continue,
                    }
                }
            };
            if wanted {
                let text = format!(
                    "{} {cause}, so --pymalloc cannot count its small objects. \
                     Start the job with PYTHONMALLOC=malloc instead, or use --mode pages.",
                    plan.binary.name()
                );
                shared.catalog.note(Severity::Blind, text);
            }
        }
    }

    fn write_detours(
        &self,
        shared: &Shared,
        detours: &[Detour],
        bias: u64,
        wanted: bool,
    ) -> io::Result<()> {
        if detours.is_empty() {
            return Ok(());
        }
        let memory = Patcher::open(&self.proc)?;
        // Frees come last in a table, and must be seen before any allocation is.
        for detour in detours.iter().rev().filter(|_| self.is_current(shared)) {
            let [slot, function, nop] =
                [detour.slot, detour.function, detour.nop].map(|it| it.wrapping_add(bias));
            let (old, new) = if wanted { (function, nop) } else { (nop, function) };
            // An entry that the job has changed itself already fails the test for pymalloc.
            if memory.u64(slot) == Some(old) {
                memory.set(slot, new)?;
            }
        }
        Ok(())
    }
}
