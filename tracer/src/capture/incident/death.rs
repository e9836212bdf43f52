//! Gathering the threads of a dying process, and saying why it died.

use rustc_hash::FxHashMap;
use tracer_common::arch::{Registers, reg, ucontext};
use tracer_common::event::{Death, Header, LAST_STACK, Sent, SignalInfo};

use super::{signals, text};
use crate::capture::Shared;
use crate::capture::process::{Captured, Tracee};
use crate::model::{Cause, Incident, Memory, OomKill, Sender, ThreadSnapshot};
use crate::sys::host;

/// What is known so far of a process's end.
pub struct Dying {
    /// The last sender of each signal. Another process counts before the process itself, whose
    /// handler may raise the same signal again.
    senders: FxHashMap<i32, Sent>,
    threads: Vec<ThreadSnapshot>,
    /// The most threads that the process was seen to have as they died.
    expected_threads: u32,
    culprit: Option<Culprit>,
    /// A second or two ago, and since. An OOM kill from before that was some other process's.
    calm: [OomCounts; 2],
}

#[derive(Clone)]
struct OomCounts {
    /// On the whole host.
    kills: u64,
    /// Of each cgroup that limits the process, by name.
    breaches: Vec<(String, u64)>,
}

/// The thread that took the fatal signal.
pub(super) struct Culprit {
    pub death: Death,
    /// Where a handler ended the process, these two are of the fault that it was handling.
    pub info: SignalInfo,
    pub registers: Registers,
    /// The block that it last freed, and whether that was known to be live.
    pub last_free: Option<(u64, bool)>,
    in_handler: bool,
}

impl Dying {
    pub fn new() -> Self {
        let (senders, threads) = Default::default();
        let calm = OomCounts { kills: host::oom_kills(), breaches: Vec::new() };
        Self { senders, threads, expected_threads: 0, culprit: None, calm: [calm.clone(), calm] }
    }

    pub fn on_signal(&mut self, header: &Header, sent: &Sent) {
        let known = self.senders.entry(header.detail.into()).or_insert(*sent);
        if sent.by_kernel != 0 || sent.pid != header.pid {
            *known = *sent;
        }
    }

    /// The process that sent `signal`, if it was another.
    pub fn sender(&self, signal: i32, own_pid: u32) -> Option<u32> {
        self.senders
            .get(&signal)
            .filter(|sent| sent.by_kernel == 0 && sent.pid != own_pid)
            .map(|sent| sent.pid)
    }
}

/// The outermost fault whose handler is still running: its frame, signal and registers.
fn original_fault(captured: &Captured, death: &Death) -> Option<(usize, SignalInfo, Registers)> {
    captured.native.interruptions.iter().rev().find_map(|&(frame, context)| {
        let mut registers = Registers::default();
        for (slot, index) in (0..).zip(ucontext::ORDER) {
            registers.0[usize::from(index)] =
                captured.memory.u64(context.wrapping_add(ucontext::REGISTERS + slot * 8))?;
        }
        if (registers.get(reg::IP), registers.get(reg::SP)) == (death.handled.ip, death.handled.sp)
        {
            return Some((frame, death.handled.info, registers));
        }
        // The handler has faulted since, as the JVM's does when it probes memory for its report.
        let saved = captured
            .memory
            .bytes(context.wrapping_add(ucontext::SIGINFO), size_of::<SignalInfo>() as u64)?;
        let info: SignalInfo = bytemuck::pod_read_unaligned(&saved);
        let addresses = [
            captured.memory.u64(context.wrapping_add(ucontext::FAULT_ADDRESS))?,
            registers.get(reg::IP),
            0,
        ];
        let plausible = signals::is_fault(info.signal)
            && (1..=signals::SI_KERNEL).contains(&info.code)
            && addresses.contains(&info.address);
        plausible.then_some((frame, info, registers))
    })
}

impl Tracee {
    /// Call it every second or so, with the host's count of OOM kills.
    pub fn note_oom_counts(&mut self, kills: u64) {
        let dying = &mut self.dying;
        if dying.threads.is_empty() && !dying.senders.contains_key(&libc::SIGKILL) {
            let breaches =
                self.meter.limits.iter().filter_map(|it| Some((it.name.clone(), it.breaches()?)));
            dying.calm.rotate_left(1);
            dying.calm[1] = OomCounts { kills, breaches: breaches.collect() };
        }
    }

    pub fn on_death(&mut self, shared: &mut Shared, header: &Header, death: &Death) {
        let last = self.threads.get(header.tid).incoming.last.take();
        let mut captured =
            last.filter(|_| u64::from(header.extra) == LAST_STACK).unwrap_or_default();
        let crashed = signals::is_crash(death.fatal.signal) && self.dying.culprit.is_none();
        if crashed {
            let mut culprit = Culprit {
                death: *death,
                info: death.fatal,
                registers: death.registers,
                last_free: self.threads.get(header.tid).last_free,
                in_handler: false,
            };
            if let Some((frame, info, registers)) = original_fault(&captured, death) {
                captured.native.frames.drain(..frame);
                culprit = Culprit { info, registers, in_handler: true, ..culprit };
            } else if (death.registers.get(reg::IP), death.registers.get(reg::SP))
                == (death.handled.ip, death.handled.sp)
            {
                // There was no room on the stack to start the handler, or it returned.
                culprit.info = death.handled.info;
            }
            self.dying.culprit = Some(culprit);
        }
        let op = self
            .current_op(header.tid, shared.catalog.now)
            .map(|op| shared.catalog.op_name(op).to_owned());
        let stack = self.intern(shared, &captured);
        self.dying.threads.push(ThreadSnapshot {
            tid: header.tid,
            name: text(&death.name),
            crashed,
            stack,
            op,
            ..ThreadSnapshot::default()
        });
        self.dying.expected_threads = self.dying.expected_threads.max(death.process_threads);
    }

    /// Whether the terminal's Ctrl-C, or a reader that went away, ended it: nothing to explain.
    pub fn was_interrupted(&self, signal: i32) -> bool {
        let by_kernel = self.dying.senders.get(&signal).is_some_and(|sent| sent.by_kernel != 0);
        (signal == libc::SIGINT && by_kernel)
            || (signal == libc::SIGPIPE && self.record.parent.is_some())
    }

    /// The incident of a process that `signal` has ended.
    pub fn post_mortem(&mut self, shared: &mut Shared, signal: i32, oom_victim: bool) -> Incident {
        let mut threads = std::mem::take(&mut self.dying.threads);
        threads.sort_by_key(|thread| (!thread.crashed, thread.tid));
        // A main thread that exited early still counts among the process's threads.
        let expected = self
            .dying
            .expected_threads
            .saturating_sub((self.proc.thread != self.proc.pid).into())
            .max(1);
        let mut incident = Incident {
            cause: Cause::Killed,
            time: shared.catalog.now,
            process: self.record.id,
            signal: Some(signals::name(signal)),
            missing_threads: expected.saturating_sub(threads.len() as u32),
            threads,
            recent_ops: self.recent_ops.drain(..).collect(),
            ..Incident::default()
        };
        let culprit = self.dying.culprit.take();
        let original = culprit.as_ref().map_or(signal, |culprit| culprit.info.signal);
        let is_fault = culprit.as_ref().is_some_and(|culprit| culprit.info.code > 0);
        let sent = self.dying.senders.get(&original).copied().filter(|_| !is_fault);
        let from_outside =
            sent.is_some_and(|sent| sent.by_kernel != 0 || sent.pid != self.record.pid);

        if signals::is_crash(signal) && !from_outside {
            incident.cause = Cause::Crash;
            culprit.iter().for_each(|culprit| self.explain_crash(shared, culprit, &mut incident));
        } else if signal == libc::SIGKILL
            && sent.is_none_or(|sent| sent.by_kernel != 0)
            && (oom_victim || host::oom_kills() > self.dying.calm[0].kills)
        {
            incident.cause = Cause::OomKill;
            incident.oom = Some(self.exhausted_limit());
        } else {
            incident.threads.iter_mut().for_each(|thread| thread.crashed = false);
            incident.signal = Some(signals::name(original));
            incident.sender = sent.map(|sent| match sent.by_kernel {
                0 => Sender { pid: sent.pid, uid: sent.uid, name: text(&sent.name) },
                _ => Sender { pid: 0, uid: 0, name: "the kernel".into() },
            });
        }
        incident
    }

    fn explain_crash(&mut self, shared: &mut Shared, culprit: &Culprit, incident: &mut Incident) {
        let SignalInfo { signal, code, address, .. } = culprit.info;
        incident.signal = Some(signals::name(signal));
        incident.code = Some(signals::code_name(signal, code));
        incident.registers = signals::named_registers(&culprit.registers);
        if signals::is_fault(signal) && code > 0 && code != signals::SI_KERNEL {
            incident.fault_address = Some(address);
        }
        self.explain_address(shared, culprit, incident);
        if culprit.in_handler {
            let fatal = signals::name(culprit.death.fatal.signal);
            incident.explanation.push(format!(
                "The job's own handler took this signal, and then ended the process with {fatal}."
            ));
        }
    }

    /// The cgroup whose limit was breached, or else the host.
    fn exhausted_limit(&self) -> OomKill {
        let mut limits = self.meter.limits.iter();
        let before = |name: &str| {
            self.dying.calm[0].breaches.iter().find(|it| it.0 == name).map_or(0, |it| it.1)
        };
        // A container's cgroup is removed with it.
        match limits.find(|limit| limit.breaches().is_none_or(|now| now > before(&limit.name))) {
            Some(limit) => OomKill { cgroup: Some(limit.name.clone()), limit: Some(limit.bytes) },
            None => OomKill { cgroup: None, limit: host::memory().map(|(total, _)| total) },
        }
    }
}
