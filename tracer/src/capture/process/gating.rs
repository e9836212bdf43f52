//! Keeping a process's gate in step with its code, and applying what the gate reports.

use anyhow::Result;
use tracer_common::event::{Header, Heap};

use super::Tracee;
use super::code_map::Scan;
use crate::capture::Shared;
use crate::capture::gate::{self, Context, Gate, Installed, Reach, Report};
use crate::capture::probes::{Attached, Plan};
use crate::model::{Mode, Nanos, SECOND, Severity};
use crate::sys::patch::Patcher;

/// A few blocks vanish in any job: those freed while the gate was being put in.
const MANY_VANISHED: u64 = 16;
const LOADING_TIME: Nanos = 2 * SECOND;

impl Tracee {
    /// Installs the gate if that can now be done, and probes it.
    pub(super) fn tend_gate(&mut self, shared: &mut Shared, probes: &mut Attached) {
        if shared.mode != Mode::Sampled || !shared.options.probes {
            return;
        }
        let outcome = self.install_gate(shared).and_then(|()| self.open_gate(shared, probes));
        if let Err(error) = outcome {
            self.close_gate(shared);
            // It is told later, unless the process turns out to have been on its way out.
            self.gate = Gate::Refused(format!("{error:#}"));
        }
    }

    fn install_gate(&mut self, shared: &mut Shared) -> Result<()> {
        if !matches!(self.gate, Gate::Pending) {
            return Ok(());
        }
        let memory = Patcher::open(&self.proc)?;
        // Checked after the opening, which binds `memory` to one program.
        let current = self.is_current(shared);
        let Some(gates) = shared.gates.as_mut().filter(|_| current) else { return Ok(()) };
        let context = Context { process: &self.proc, memory, space: &self.code.space };
        if let Some(installed) = Installed::new(context, gates)? {
            self.gate = Gate::Installed(Box::new(installed));
            self.scan(shared, Scan::Add);
        }
        Ok(())
    }

    fn open_gate(&mut self, shared: &mut Shared, probes: &mut Attached) -> Result<()> {
        let (Gate::Installed(gate), Some(gates)) = (&mut self.gate, &mut shared.gates) else {
            return Ok(());
        };
        probes.add_gate(&mut shared.kernel, &gate.file, &gates.image.probes)?;
        let mut reach = Reach::Allocator;
        if !gate.is_open {
            let plan = self.code.plan(gate.allocator());
            let kind = plan.kinds.iter().find(|kind| *kind != "mmap").map_or("malloc", |it| it);
            gate.open(kind, shared.options.sample_bytes, &mut shared.catalog)?;
            reach = if shared.catalog.now == 0 { Reach::Variables } else { Reach::Tables };
        }
        gate.redirect(&self.code.space, &mut gates.linkages, reach);
        self.keep_detours(shared);
        self.describe_unseen(shared);
        Ok(())
    }

    /// For when the loader has finished a change, which may have brought no new module.
    pub fn revisit_gate(&mut self, shared: &mut Shared) {
        if let Some(mut probes) = self.probes.take() {
            self.tend_gate(shared, &mut probes);
            self.probes = Some(probes);
        }
    }

    /// Once a second: catches a binding that was under way while the calls were being turned.
    pub fn check_gate(&mut self, shared: &mut Shared) {
        if matches!(self.gate, Gate::Pending) {
            self.revisit_gate(shared);
        }
        self.tell_of_missing_gate(shared);
        let label = self.label();
        let (Gate::Installed(gate), Some(gates)) = (&mut self.gate, &mut shared.gates) else {
            return;
        };
        gate.rounds += 1;
        if gate.is_open && gate.rounds.is_power_of_two() {
            let settled = shared.catalog.now > self.record.started + SECOND;
            let reach = if settled { Reach::Variables } else { Reach::Tables };
            gate.redirect(&self.code.space, &mut gates.linkages, reach);
        }
        if gate.has_overflowed() {
            let text = format!(
                "{label} has more sampled blocks than the gate can hold, so its figures are too low. Raise --sample-bytes."
            );
            shared.catalog.note(Severity::Warning, text);
        }
    }

    /// Gives the process its own calls back.
    pub fn close_gate(&mut self, shared: &mut Shared) {
        if !matches!(&self.gate, Gate::Installed(gate) if gate.is_open) {
            return self.tell_of_missing_gate(shared);
        }
        self.check_gate(shared);
        self.set_detours(shared, false);
        self.scan(shared, Scan::Add);
        if let (Gate::Installed(gate), Some(gates)) = (&mut self.gate, &mut shared.gates) {
            gate.close(&self.code.space, &mut gates.linkages);
        }
    }

    fn tell_of_missing_gate(&self, shared: &mut Shared) {
        let overdue = shared.catalog.now > self.record.started + LOADING_TIME;
        let cause = match &self.gate {
            Gate::Refused(cause) => cause,
            Gate::Pending if overdue && shared.mode == Mode::Sampled => {
                "it has loaded no C library"
            }
            _ => return,
        };
        if self.still_runs(shared) {
            let text = gate::refusal(&self.label(), cause).to_string().replace('\n', " ");
            shared.catalog.note(Severity::Blind, format!("A heap is unseen: {text}"));
        }
    }

    /// Why it has no gate, if it cannot have one.
    pub fn gate_refusal(&self) -> Option<anyhow::Error> {
        let Gate::Refused(cause) = &self.gate else { return None };
        Some(gate::refusal(&self.label(), cause))
    }

    /// Names the allocators that calls reach without passing the gate.
    fn describe_unseen(&self, shared: &mut Shared) {
        let Gate::Installed(gate) = &self.gate else { return };
        for (module, plan) in self.code.loaded().filter(|(it, _)| !it.is_same(gate.allocator())) {
            let name = plan.binary.name();
            if let Some(allocator) = private_allocator(plan) {
                let severity =
                    if module.binary.is_program() { Severity::Blind } else { Severity::Warning };
                let text = format!(
                    "{name} has its own {allocator}, which sampled mode cannot wrap: its blocks are unseen, and only the memory that it maps is counted. Use --mode pages, which works with any allocator."
                );
                shared.catalog.note(severity, text);
            }
            if plan.kinds.contains("cuda") {
                let text = "Sampled mode does not see GPU memory. Use --mode exact for that.";
                shared.catalog.note(Severity::Info, text.into());
            }
        }
    }

    pub(super) fn on_gate_report(&mut self, shared: &mut Shared, header: &Header, event: &Heap) {
        let (Gate::Installed(gate), Some((hook, report))) =
            (&self.gate, Report::decode(event.size))
        else {
            return;
        };
        let Some(function) = gate.function(hook) else { return };
        let (header, ticket) = (&Header { detail: function, ..*header }, event.address);
        match report {
            Report::Mapping { tag, size } => {
                self.on_heap(shared, tag, header, &Heap { size, ..*event })
            }
            Report::Sampled { size } => {
                let site = self.site(shared, header, event.stack);
                let sizes = (size, shared.options.sample_bytes);
                self.samples.add(&mut shared.ledger, ticket, sizes, site, shared.catalog.now);
            }
            Report::Freed => {
                let by = shared.options.free_stacks.then(|| self.site(shared, header, event.stack));
                self.samples.remove(&mut shared.ledger, ticket, by);
            }
            Report::Vanished => {
                let known = self.samples.remove(&mut shared.ledger, ticket, None);
                self.samples.vanished += u64::from(known);
                if known && self.samples.vanished == MANY_VANISHED {
                    let text = format!(
                        "{} frees some blocks past the gate, as through a pointer to `free` that it took earlier. Each looks live until its address is used again. Confirm a leak with --mode exact.",
                        self.label()
                    );
                    shared.catalog.note(Severity::Warning, text);
                }
            }
        }
    }

    /// Whether a frame is the gate's and not worth showing: any but the one that a thread was
    /// interrupted in.
    pub(super) fn is_gate_frame(&self, shared: &Shared, pc: u64, innermost: bool) -> bool {
        let (Gate::Installed(gate), Some(gates)) = (&self.gate, &shared.gates) else {
            return false;
        };
        let offset = pc.wrapping_sub(gate.base);
        gates.image.plan.binary.extent().contains(&offset)
            && (!innermost || gates.image.reporting.contains(&offset))
    }
}

/// The C library's, which another allocator has replaced, is not one. Nor is the mimalloc that
/// CPython carries, and uses only in free-threaded builds.
fn private_allocator(plan: &Plan) -> Option<&str> {
    let idle =
        |kind: &str| kind == "pymalloc" || kind == "mimalloc" && matches!(plan.python, Some(Ok(_)));
    let named = plan.kinds.iter().find(|kind| kind.ends_with("malloc") && !idle(kind));
    let named = named.filter(|_| plan.has_heap && !plan.kinds.contains("mmap"));
    named.map(String::as_str).or(plan.hidden_allocator)
}
