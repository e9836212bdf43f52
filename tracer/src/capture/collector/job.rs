//! Which processes make up the job: those named, their descendants, and all that they start.

use anyhow::Result;
use tracer_common::event::Birth;
use tracer_common::process::Identity;

use super::Collector;
use crate::capture::clock::Clock;
use crate::capture::incident::text;
use crate::capture::namer::Message;
use crate::capture::process::Tracee;
use crate::model::{Cause, Ending, Header, Launch, Mode, ProcessId, Record, Severity};
use crate::sys::host;
use crate::sys::process::Proc;

impl Collector {
    /// Starts the recording, with these processes probed.
    pub fn begin(&mut self, launch: Launch, roots: &[Proc]) -> Result<()> {
        for root in roots {
            self.admit(root.pid, None)?;
        }
        // From its admission on, a process's forks are reported. Older children are found here.
        while launch == Launch::Attach && self.shared.options.probes && self.admit_children()? {}
        // Reading binaries can take a while. With that done, all probes go live together.
        self.tracees.values_mut().for_each(|tracee| tracee.find_code(&mut self.shared));
        self.shared.clock = Clock::start();
        let options = &self.shared.options;
        let header = Header {
            tool_version: env!("CARGO_PKG_VERSION").into(),
            host: host::name(),
            kernel: host::kernel_release(),
            started: self.shared.clock.started,
            launch,
            mode: self.shared.mode,
            op_patterns: options.op_patterns.clone(),
            free_stacks: options.free_stacks,
            cpu: options.time.sample_period.is_some(),
            wall: options.time.wall,
        };
        self.shared.catalog.outbox.insert(0, Message::Record(Record::Header(header)));
        self.choose_mode();
        self.advance(0);
        for tracee in self.tracees.values_mut() {
            tracee.start(&mut self.shared);
            tracee.check_heap(&mut self.shared);
        }
        if self.shared.mode == Mode::Pages {
            self.watch_faults()?;
        }
        self.require_gates(roots)?;
        self.start_timing(launch).inspect_err(|_| self.close_gates())
    }

    /// Returns whether the process was new.
    pub(super) fn admit(&mut self, pid: u32, parent: Option<ProcessId>) -> Result<bool> {
        let image = tracer_common::mix(host::now(), pid.into());
        let identity = Identity { image, space: image };
        let new = self.shared.kernel.admit(pid, identity)?;
        if new {
            let tracee = Tracee::new(
                &mut self.shared,
                pid,
                identity,
                Proc { pid, thread: pid }.name(),
                parent,
            );
            self.tracees.insert(pid, tracee);
        }
        Ok(new)
    }

    fn admit_children(&mut self) -> Result<bool> {
        let mut any = false;
        for (pid, parent) in Proc::parents() {
            let Some(parent) = self.tracees.get(&parent).map(|parent| parent.record.id) else {
                continue;
            };
            if pid != std::process::id() && Proc::find(pid).is_some() {
                any |= self.admit(pid, Some(parent))?;
            }
        }
        Ok(any)
    }

    fn follow(&mut self, mut tracee: Tracee) {
        if tracee.has_stale_probes() {
            tracee.reattach(&mut self.shared);
        }
        tracee.start(&mut self.shared);
        tracee.record.unseen = self.shared.clock.now().saturating_sub(tracee.record.started);
        tracee.publish(&mut self.shared);
        if let Some(previous) = self.tracees.insert(tracee.record.pid, tracee) {
            previous.end(&mut self.shared, None);
        }
    }

    pub(super) fn on_fork(&mut self, parent: u32, pid: u32, birth: &Birth) {
        let identity = Identity { image: birth.image, space: birth.image };
        let child = self.tracees[&parent].child(&mut self.shared, pid, identity, text(&birth.name));
        self.follow(child);
    }

    pub(super) fn on_exec(&mut self, pid: u32, birth: &Birth) {
        self.replace(pid, Identity { image: birth.image, space: birth.image }, text(&birth.name));
    }

    fn replace(&mut self, pid: u32, identity: Identity, name: String) {
        if let Some(old) = self.tracees.remove(&pid) {
            let new = old.replace(&mut self.shared, identity, name);
            self.follow(new);
        }
    }

    /// `status` is as `wait` gives it.
    pub(super) fn on_exit(&mut self, pid: u32, status: i32, oom_victim: bool) {
        let Some(mut tracee) = self.tracees.remove(&pid) else { return };
        let signal = status & 0x7f;
        if signal == 0 {
            return tracee.end(&mut self.shared, Some(Ending::Exited(status >> 8)));
        }
        // A job that ends its own workers is in good order.
        let dismissed = tracee.record.parent.is_some()
            && tracee
                .dying
                .sender(signal, pid)
                .is_some_and(|sender| self.tracees.contains_key(&sender));
        let incident = tracee.post_mortem(&mut self.shared, signal, oom_victim);
        let routine =
            incident.cause == Cause::Killed && (dismissed || tracee.was_interrupted(signal));
        tracee.end(&mut self.shared, Some(Ending::Signalled(signal)));
        if !routine {
            self.record_incident(incident);
        }
    }

    /// Makes up for a fork that was lost. As below, its event is first given a round to arrive.
    pub(super) fn adopt_strays(&mut self) {
        let mut strays = self.shared.kernel.processes();
        strays.retain(|pid| !self.tracees.contains_key(pid));
        let overdue = std::mem::replace(&mut self.strays, strays.clone());
        strays.retain(|pid| overdue.contains(pid));
        if strays.is_empty() {
            return;
        }
        let mut family: Vec<(u32, u32)> =
            Proc::parents().into_iter().filter(|(pid, _)| strays.contains(pid)).collect();
        family.sort_unstable();
        for (pid, parent) in family {
            let Some((proc, identity)) = Proc::find(pid).zip(self.shared.kernel.identity(pid))
            else {
                continue;
            };
            // The kernel takes the stacks that it has sent to be known.
            let identity =
                Identity { space: tracer_common::mix(identity.space, host::now()), ..identity };
            self.shared.kernel.renew(pid, identity);
            let parent = self.tracees.get(&parent).map(|parent| parent.record.id);
            let tracee = Tracee::new(&mut self.shared, pid, identity, proc.name(), parent);
            let text = format!(
                "The start of {} was lost, so it is unseen until it was found.",
                tracee.label()
            );
            self.shared.catalog.note(Severity::Warning, text);
            self.follow(tracee);
        }
    }

    /// Makes up for an exit or an exec that was lost, or that came before the process was admitted.
    pub(super) fn reconcile(&mut self) {
        let has_moved = |collector: &Self, tracee: &Tracee| {
            !tracee.is_current(&collector.shared) || Proc::find(tracee.record.pid).is_none()
        };
        let moved: Vec<ProcessId> = self
            .tracees
            .values()
            .filter(|tracee| has_moved(self, tracee))
            .map(|tracee| tracee.record.id)
            .collect();
        // Each is first given a round for its own event to arrive.
        let overdue = std::mem::replace(&mut self.moved, moved);
        let lost = self.tracees.values().filter(|tracee| {
            overdue.contains(&tracee.record.id) && self.moved.contains(&tracee.record.id)
        });
        for (pid, label) in
            lost.map(|tracee| (tracee.record.pid, tracee.label())).collect::<Vec<_>>()
        {
            match (Proc::find(pid), self.shared.kernel.identity(pid)) {
                (Some(proc), Some(identity)) => self.replace(pid, identity, proc.name()),
                // Unmapping a large process takes a while, and on older kernels its exit is reported after that.
                (None, Some(_)) if self.tracees[&pid].proc.is_exiting() => {}
                _ => {
                    self.shared.catalog.note(
                        Severity::Warning,
                        format!("{label} ended unseen, so how it ended is unknown."),
                    );
                    self.tracees
                        .remove(&pid)
                        .into_iter()
                        .for_each(|tracee| tracee.end(&mut self.shared, Some(Ending::Unknown)));
                }
            }
        }
    }
}
