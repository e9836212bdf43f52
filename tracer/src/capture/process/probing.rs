//! Keeping a process's probes and settings in step with its code, and saying what they miss.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tracer_common::event::Library;
use tracer_common::process::{Identity, Settings};

use super::Tracee;
use super::code_map::Scan;
use crate::capture::probes::{Attached, Plan};
use crate::capture::{Shared, preflight};
use crate::model::{Mode, Severity};
use crate::sys::host;
use crate::sys::process::Proc;
use crate::sys::usage::paced;

const MAPPINGS_RESTRAINT: u64 = 300;

fn path_of(library: &Library) -> &Path {
    Path::new(OsStr::from_bytes(
        CStr::from_bytes_until_nul(&library.path).unwrap_or_default().to_bytes(),
    ))
}

impl Tracee {
    /// Reads the process's mappings, if it is still there. Returns whether it was.
    pub(super) fn scan(&mut self, shared: &mut Shared, scan: Scan) -> bool {
        let mappings = self.proc.mappings().unwrap_or_default();
        if mappings.is_empty() || !self.is_current(shared) {
            return false;
        }
        if self.code.scan(shared, &self.proc, mappings, scan) {
            let space = tracer_common::mix(self.identity.space, host::now());
            self.change_space(shared, space);
            shared.kernel.renew(self.record.pid, self.identity);
        }
        true
    }

    pub fn find_code(&mut self, shared: &mut Shared) {
        self.scan(shared, Scan::Add);
    }

    /// Finds and probes everything that is loaded, including what is loaded meanwhile.
    pub fn start(&mut self, shared: &mut Shared) {
        self.find_code(shared);
        while self.code.changed {
            self.sync(shared);
            self.find_code(shared);
        }
    }

    /// Looks for changes that no probe reports. Reading the mappings holds a lock of the job's.
    pub fn poll_mappings(&mut self, shared: &mut Shared) {
        let mut due = self.mappings_due;
        paced(&mut due, MAPPINGS_RESTRAINT, || {
            self.poll_libraries(shared);
            self.check_mappings(shared);
        });
        self.mappings_due = due;
    }

    /// For a process whose loader does not report to us.
    fn poll_libraries(&mut self, shared: &mut Shared) {
        let reported = self.probes.as_ref().is_some_and(|probes| {
            probes.mode != Mode::Pages
                && self
                    .code
                    .loaded()
                    .any(|(_, plan)| plan.loader_probe.is_some() && probes.covers(plan))
        });
        if !reported {
            self.scan(shared, Scan::Replace);
            self.sync(shared);
        }
    }

    pub fn change_space(&mut self, shared: &mut Shared, space: u64) {
        self.stacks.forget_rules(&mut shared.kernel, self.identity.space);
        self.identity.space = space;
    }

    /// A stack has come from `space`. If that is news, the report of an unload was lost.
    pub fn notice_space(&mut self, shared: &mut Shared, space: u64) {
        let is_latest = |now: Identity| (now.image, now.space) == (self.identity.image, space);
        if space != self.identity.space
            && shared.kernel.identity(self.record.pid).is_some_and(is_latest)
        {
            self.change_space(shared, space);
            self.scan(shared, Scan::Replace);
        }
    }

    pub fn on_program(&mut self, shared: &mut Shared, program: &Library) {
        self.code.started(shared, &self.proc, path_of(program), program.bias);
        if self.record.command.is_empty() {
            self.record.command = vec![path_of(program).display().to_string()];
        }
    }

    pub fn on_library(&mut self, shared: &mut Shared, library: &Library) {
        if !self.code.listed(shared, &self.proc, path_of(library), library.bias, library.dynamic) {
            self.scan(shared, Scan::Add);
        }
    }

    /// Probes the modules that have come since the last call, and tells the kernel what they hold.
    pub fn sync(&mut self, shared: &mut Shared) {
        if !std::mem::take(&mut self.code.changed) {
            return;
        }
        self.describe(shared);
        if !self.is_current(shared) {
            return;
        }
        // What a new process or program misses is in its `unseen`.
        let was_running =
            self.settings.generation != 0 && (self.code.has_listed || shared.mode == Mode::Pages);
        self.keep_detours(shared);
        let mut probes = self.probes.take().unwrap_or_else(|| self.no_probes_yet(shared));
        let added = self.attach_all(shared, &mut probes);
        self.tend_gate(shared, &mut probes);
        self.arm(shared, probes);
        for plan in added.iter().filter(|plan| was_running && plan.abort_message.is_none()) {
            let what = if plan.marker_probes.is_empty() { "allocator" } else { "markers" };
            if !plan.marker_probes.is_empty() || !plan.kinds.is_empty() {
                let text = format!(
                    "{} was loaded while recording. The first milliseconds of its {what} may be unseen.",
                    plan.binary.name()
                );
                shared.catalog.note(Severity::Info, text);
            }
        }
        self.watch_for_jvm(shared);
        if added.iter().any(|plan| !plan.registries.is_empty()) || !shared.options.probes {
            self.read_open_ops(shared);
        }
    }

    fn no_probes_yet(&self, shared: &mut Shared) -> Attached {
        let covering = shared.mode == Mode::Pages && shared.budget.is_some();
        Attached::new(self.proc, shared.next_generation(), shared.mode, covering)
    }

    /// Puts a fresh set of probes in place of the old, with no gap between the two.
    pub fn reattach(&mut self, shared: &mut Shared) {
        let Some(proc) = Proc::find(self.record.pid).filter(|_| self.is_current(shared)) else {
            return;
        };
        self.proc = proc;
        let mut probes = self.no_probes_yet(shared);
        self.attach_all(shared, &mut probes);
        self.tend_gate(shared, &mut probes);
        let old = self.probes.take();
        self.arm(shared, probes);
        old.into_iter().for_each(|old| old.detach(&shared.kernel));
    }

    /// Thread `tid` has exited, and others go on.
    pub fn lose_thread(&mut self, shared: &mut Shared, tid: u32) {
        let Some(anchor) =
            self.probes.as_ref().map(|probes| probes.anchor).filter(|anchor| anchor.thread == tid)
        else {
            return;
        };
        // The tracepoint fires a moment before `/proc` shows it.
        let waited = host::now();
        while anchor.is_alive() && host::now() - waited < 100_000_000 {
            std::thread::yield_now();
        }
        self.reattach(shared);
        if !shared.kernel.uprobes.outlive_thread(&anchor)
            && shared.mode == Mode::Exact
            && self.is_current(shared)
        {
            let gap = shared.clock.now().saturating_sub(shared.catalog.now) as f64 / 1e6;
            let text = format!(
                "{} was unseen for {gap:.0} ms after the thread that held its probes exited. Blocks freed in that time look live.",
                self.label()
            );
            shared.catalog.note(Severity::Warning, text);
        }
    }

    /// Whether the probes hang on a thread that is gone, as after an exec by another thread.
    pub fn has_stale_probes(&self) -> bool {
        self.probes.as_ref().is_some_and(|probes| probes.anchor.thread != self.proc.thread)
    }

    /// Probes the place that a timed function which ends in another will return to.
    pub fn probe_return_site(&mut self, shared: &mut Shared, address: u64) {
        if let Some((module, probes)) = self
            .code
            .space
            .find(address)
            .zip(self.probes.as_mut())
            .filter(|_| shared.options.probes)
        {
            probes.add_return_site(
                &mut shared.kernel,
                self.code.plan(module),
                module.elf_address(address),
            );
        }
    }

    /// As [`Attached::add`], but minding the kernels whose return probes trip seccomp.
    fn add_if_safe(
        &self,
        shared: &mut Shared,
        probes: &mut Attached,
        plan: &Arc<Plan>,
    ) -> Result<bool> {
        let hooks_return =
            probes.mode == Mode::Exact && plan.heap_probes.iter().any(|probe| probe.hooks_return);
        let Some(risk) = hooks_return.then(preflight::return_probe_risk).flatten() else {
            return probes.add(&mut shared.kernel, plan);
        };
        preflight::return_probe_hazard(&self.proc).map_or(Ok(()), Err)?;
        let added = probes.add(&mut shared.kernel, plan)?;
        let mend = preflight::RETURN_PROBE_MEND;
        let text =
            format!("Exact mode is unsafe if the job may yet install a filter: {risk}. {mend}");
        shared.catalog.note(Severity::Warning, text);
        Ok(added)
    }

    fn attach_all(&self, shared: &mut Shared, probes: &mut Attached) -> Vec<Arc<Plan>> {
        let mut added = Vec::new();
        if !shared.options.probes {
            return added;
        }
        for (_, plan) in self.code.loaded() {
            let result = self.add_if_safe(shared, probes, plan);
            if let Err(error) = probes.add_spans(&mut shared.kernel, plan)
                && self.still_runs(shared)
            {
                let text = format!(
                    "Spans in {} of {} are not timed: {error:#}.",
                    plan.binary.name(),
                    self.label()
                );
                shared.catalog.note(Severity::Warning, text);
            }
            match result {
                Ok(true) => added.push(plan.clone()),
                Ok(false) => {}
                Err(_) if !self.still_runs(shared) => {}
                Err(error) => {
                    let severity = if plan.has_heap && probes.mode == Mode::Exact {
                        Severity::Blind
                    } else {
                        Severity::Warning
                    };
                    let text = format!(
                        "{} of {} is not probed: {error:#}",
                        plan.binary.name(),
                        self.label()
                    );
                    shared.catalog.note(severity, text.replace('\n', " "));
                }
            }
        }
        added
    }

    fn arm(&mut self, shared: &mut Shared, probes: Attached) {
        let python = self.code.python.as_ref();
        let watches = |plan: &Arc<Plan>| {
            let is_ours = matches!((&plan.python, python), (Some(Ok(build)), Some(python)) if Arc::ptr_eq(build, &python.build));
            is_ours && plan.code_probe.is_some() && probes.covers(plan)
        };
        let abort_message = self
            .code
            .loaded()
            .find_map(|(module, plan)| Some(module.bias.wrapping_add(plan.abort_message?)));
        let settings = Settings {
            image: self.identity.image,
            python: python.map(|python| python.layout()).unwrap_or_default(),
            abort_message: abort_message.unwrap_or(0),
            generation: probes.generation.into(),
            watches_code: (probes.watches_code()
                && self.code.loaded().any(|(_, plan)| watches(plan)))
            .into(),
        };
        self.probes = Some(probes);
        self.configure(shared, settings);
    }

    /// Silences every probe at once.
    pub fn disarm(&mut self, shared: &mut Shared) {
        self.configure(shared, Settings { generation: 0, watches_code: 0, ..self.settings });
    }

    fn configure(&mut self, shared: &mut Shared, settings: Settings) {
        if std::mem::replace(&mut self.settings, settings) != settings
            && let Err(error) = shared.kernel.configure(self.record.pid, settings)
        {
            shared
                .catalog
                .note(Severity::Blind, format!("{} is not traced: {error:#}.", self.label()));
        }
    }

    /// Records the runtimes that it has, and what cannot be seen in it.
    fn describe(&mut self, shared: &mut Shared) {
        for (_, plan) in self.code.loaded() {
            if let Some(Err(unsupported)) = &plan.python {
                shared.catalog.note(Severity::Warning, unsupported.to_string());
            }
            if let Some(allocator) = plan.hidden_allocator.filter(|_| shared.mode == Mode::Exact) {
                // A library's private allocator leaves the rest of the heap in view.
                let severity =
                    if plan.binary.is_program() { Severity::Blind } else { Severity::Warning };
                let text = format!(
                    "{} has {allocator} built in, which trace cannot probe: its blocks are unseen. Use --mode pages, which works with any allocator.",
                    plan.binary.name()
                );
                shared.catalog.note(severity, text);
            }
        }
        let runtimes = self.code.python.iter().map(|python| python.build.name());
        let runtimes = Vec::from_iter(runtimes.chain(self.stacks.java.name()));
        if self.record.runtimes != runtimes {
            self.record.runtimes = runtimes;
            self.publish(shared);
        }
    }

    /// Whether exact mode would see its general-purpose heap.
    pub fn can_trace_exactly(&self) -> bool {
        let hidden = |plan: &Plan| plan.hidden_allocator.is_some() && plan.binary.is_program();
        self.code.loaded().any(|(_, plan)| plan.has_heap)
            && !self.code.loaded().any(|(_, plan)| hidden(plan))
    }

    /// Says so if it has no allocator to probe. Call it once its libraries have had time to load.
    pub fn check_heap(&self, shared: &mut Shared) {
        if shared.mode != Mode::Exact
            || self.code.loaded().any(|(_, plan)| plan.has_heap || plan.hidden_allocator.is_some())
        {
            return;
        }
        let text = match preflight::architecture(&self.proc) {
            Err(error) => format!("{error:#}").replace('\n', " "),
            Ok(()) => format!(
                "No allocator found in {}, so its heap is unseen: it is static and stripped, or uses no malloc. \
                 Use --mode pages, which works with any allocator, or a build with symbols.",
                self.label()
            ),
        };
        shared.catalog.note(Severity::Blind, text);
    }
}
