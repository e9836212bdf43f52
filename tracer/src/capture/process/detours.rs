//! Turning CPython's calls of pymalloc to where `--pymalloc` can see them, and back.

use std::io;

use super::Tracee;
use crate::capture::Shared;
use crate::capture::gate::Gate;
use crate::capture::probes::{Pymalloc, TableEntry};
use crate::model::{Memory, Mode, SECOND, Severity};
use crate::sys::patch::Patcher;

impl Tracee {
    /// Makes the detours while its heap is watched. The loader may not have filled the tables in
    /// yet, and Python fills them again as it starts, so this is repeated.
    pub fn keep_detours(&self, shared: &mut Shared) {
        self.set_detours(shared, shared.mode != Mode::Pages && shared.options.probes);
    }

    pub(super) fn set_detours(&self, shared: &mut Shared, wanted: bool) {
        if !shared.options.wanted.pymalloc {
            return;
        }
        for (module, plan) in self.code.loaded() {
            let Some(pymalloc) = &plan.pymalloc else { continue };
            let failure = match shared.mode {
                Mode::Sampled => self.detour_to_gate(shared, pymalloc, module.bias, wanted),
                _ => self.detour_to_probes(shared, pymalloc, module.bias, wanted),
            };
            if let Some((severity, cause)) = failure.filter(|_| wanted)
                && self.still_runs(shared)
            {
                let text = format!(
                    "--pymalloc cannot count the small objects of {}: {cause}.",
                    plan.binary.name()
                );
                shared.catalog.note(severity, text);
            }
        }
    }

    /// Returns what went wrong, with the mend.
    fn detour_to_gate(
        &self,
        shared: &Shared,
        pymalloc: &Pymalloc,
        bias: u64,
        wanted: bool,
    ) -> Option<(Severity, String)> {
        let Gate::Installed(gate) = &self.gate else { return None };
        if pymalloc.entries.is_empty() {
            let cause = "its tables of allocators were not found. Start the job with PYTHONMALLOC=malloc, or use --mode pages";
            return Some((Severity::Blind, cause.into()));
        }
        let wrapped = gate.wrap_pymalloc(&pymalloc.entries, bias, wanted && gate.is_open);
        let has_started = shared.catalog.now > self.record.started + SECOND;
        let cause = "the job has set an allocator of its own. With PYTHONMALLOC=malloc they are counted as malloc's; \
                     under tracemalloc, use --mode exact";
        (!wrapped && gate.is_open && has_started).then(|| (Severity::Warning, cause.into()))
    }

    fn detour_to_probes(
        &self,
        shared: &Shared,
        pymalloc: &Pymalloc,
        bias: u64,
        wanted: bool,
    ) -> Option<(Severity, String)> {
        let cause = if !pymalloc.can_be_probed() {
            "pymalloc is inlined where it cannot be probed".into()
        } else if pymalloc.inlined {
            let error = self.point_at_nops(shared, &pymalloc.entries, bias, wanted).err()?;
            format!("it cannot be made to call pymalloc ({error})")
        } else {
            return None;
        };
        Some((
            Severity::Blind,
            format!("{cause}. Use --mode sampled, or start the job with PYTHONMALLOC=malloc"),
        ))
    }

    fn point_at_nops(
        &self,
        shared: &Shared,
        entries: &[TableEntry],
        bias: u64,
        wanted: bool,
    ) -> io::Result<()> {
        let memory = Patcher::open(&self.proc)?;
        for entry in entries.iter().filter(|_| self.is_current(shared)) {
            let [slot, function, nop] =
                [entry.slot, entry.function, entry.nop.unwrap_or(entry.function)]
                    .map(|it| it.wrapping_add(bias));
            let (old, new) = if wanted { (function, nop) } else { (nop, function) };
            // An entry that the job has changed itself already fails the test for pymalloc.
            if memory.u64(slot) == Some(old) {
                memory.set(slot, new)?;
            }
        }
        Ok(())
    }
}
