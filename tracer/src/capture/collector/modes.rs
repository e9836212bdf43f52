//! Starting pages mode, and auto mode's choice between it and exact.

use anyhow::Result;
use aya::programs::perf_event::{PerfEventConfig, SoftwareEvent};

use super::Collector;
use crate::capture::budget::Budget;
use crate::capture::preflight;
use crate::model::{Bytes, Mode, ModeChange, Nanos, Record, SECOND, Severity};
use crate::sys::host;

pub const PAGE_PROGRAM: &str = "page_fault";

impl Collector {
    pub(super) fn watch_faults(&mut self) -> Result<()> {
        let sampler = self.shared.kernel.sample_job(
            PAGE_PROGRAM,
            PerfEventConfig::Software(SoftwareEvent::PageFaults),
            1,
        )?;
        if sampler.doubtful > 0 {
            let text = format!(
                "{} threads started during the attach, and their page faults may be unseen.",
                sampler.doubtful
            );
            self.shared.catalog.note(Severity::Warning, text);
        }
        if host::balances_numa() {
            let text = "Automatic NUMA balancing is on. Its faults make pages from before the attach count as new, so compare \
                        with the growth of RSS, or set kernel.numa_balancing to 0.";
            self.shared.catalog.note(Severity::Warning, text.into());
        }
        let aligned = self
            .shared
            .budget
            .as_ref()
            .map_or("", |_| ", or the last tensor or other aligned block on it");
        let text = format!(
            "Pages mode blames the code that first touched a page{aligned}. Where blocks take each other's place, that may \
             not be the one that stays: confirm it with a short run of --mode exact, or for Python of --mode sampled --pymalloc."
        );
        self.shared.catalog.note(Severity::Info, text);
        self.faults = Some(sampler);
        Ok(())
    }

    /// In auto mode: gives up on exact tracing if it is unsafe or would see no heap, before it has begun.
    pub(super) fn choose_mode(&mut self) {
        let blind = self.tracees.values().find(|tracee| !tracee.can_trace_exactly());
        let blind = blind.map(|it| format!("the allocator of {} cannot be probed", it.label()));
        let reason = preflight::return_probe_risk().or(blind);
        if let Some(reason) = reason.filter(|_| self.shared.budget.is_some()) {
            self.change_to_pages(reason, None);
        }
    }

    /// With a `budget`, aligned blocks stay probed for as long as that lasts.
    fn change_to_pages(&mut self, reason: String, budget: Option<Budget>) {
        (self.shared.mode, self.shared.budget) = (Mode::Pages, budget);
        let change = ModeChange { time: self.shared.catalog.now, mode: Mode::Pages, reason };
        self.shared.catalog.record(Record::ModeChange(change));
    }

    /// In auto mode: steps down if exact tracing has cost too much, or says once that it has not.
    pub(super) fn mind_budget(&mut self, last_chance: bool) {
        let Some(budget) = &self.shared.budget else { return };
        let now = self.shared.catalog.now;
        let (rate, allowed) = (budget.rate(now), (budget.share() * 1e6).round() / 1e4);
        let too_many = |what: &str| {
            format!(
                "the job makes {} {what} a second, and tracing each costs more than the {allowed}% of --max-overhead",
                rate.allocations_per_second
            )
        };
        let is_spent = budget.is_spent() && !last_chance;
        if self.shared.mode == Mode::Pages {
            if is_spent {
                self.stop_covering(&too_many("aligned allocations"));
            }
        } else if is_spent {
            self.step_down(too_many("allocations"), Some(budget.renewed(now)));
        } else if !self.announced && (now > SECOND || last_chance) {
            self.announced = true;
            let (rate, cost) = (rate.allocations_per_second, rate.overhead * 100.0);
            let text = format!(
                "Auto mode chose exact: {rate} allocations a second cost about {cost:.1}%, and --max-overhead is {allowed}%."
            );
            self.shared.catalog.note(Severity::Info, text);
        }
    }

    /// Keeps the tracer from becoming the host's next problem.
    pub(super) fn mind_memory(&mut self, now: Nanos) {
        if now < self.memory_due {
            return;
        }
        self.memory_due = now + SECOND;
        let (used, cap) = (host::own_memory(), self.shared.options.max_memory);
        // What a step down frees stays with the allocator, to be used again.
        if used <= cap.max(self.memory_excused) {
            return;
        }
        self.memory_excused = used;
        if self.shared.mode == Mode::Exact {
            let reason =
                format!("the tracer's own memory reached the {} of --max-memory", Bytes(cap));
            self.step_down(reason, None);
            self.memory_excused = host::own_memory() + cap / 8;
        } else {
            self.shared.catalog.full = true;
            let text = format!(
                "The tracer's own memory reached the {} of --max-memory, so stacks that are new from here on are not kept.",
                Bytes(cap)
            );
            self.shared.catalog.note(Severity::Warning, text);
        }
    }

    fn stop_covering(&mut self, reason: &str) {
        self.shared.budget = None;
        self.tracees.values_mut().for_each(|tracee| tracee.reattach(&mut self.shared));
        let text = format!(
            "From here on the pages of tensors are blamed on the op that first touched them, which may not be \
             the one that keeps them: {reason}. Raise that, or use --mode sampled."
        );
        self.shared.catalog.note(Severity::Warning, text);
    }

    fn step_down(&mut self, reason: String, budget: Option<Budget>) {
        self.change_to_pages(reason, budget);
        self.tracees.values_mut().for_each(|tracee| tracee.reattach(&mut self.shared));
        if let Err(error) = self.watch_faults() {
            self.shared
                .catalog
                .note(Severity::Blind, format!("Memory is unseen from here on: {error:#}."));
        }
        // Their frees will go unseen, so they must not stay to look like leaks.
        self.tracees.values_mut().for_each(|tracee| tracee.heap.abandon(&mut self.shared.ledger));
    }

    pub(super) fn check_pages(&mut self, thorough: bool) {
        if self.faults.is_some() {
            self.tracees
                .values_mut()
                .for_each(|tracee| tracee.check_pages(&mut self.shared, thorough));
        }
    }
}
