//! Charging samples and waits to the stacks of a process's threads.

use std::fs;

use rustc_hash::FxHashMap;
use tracer_common::arch::reg;
use tracer_common::event::{Pair, Pose};
use tracer_common::time::{SAMPLED, Switch};

use super::waits::{self, Waiting};
use crate::capture::Shared;
use crate::capture::catalog::TimeKey;
use crate::capture::incident::Stilled;
use crate::capture::process::Tracee;
use crate::model::{Nanos, SECOND, SiteId, StackId, ThreadId};
use crate::sys::memory::LiveMemory;

impl Tracee {
    pub fn on_sample(&mut self, shared: &mut Shared, tid: u32, &Pair(stack, runtime): &Pair) {
        let (now, period) = (shared.catalog.now, shared.options.time.sample_period.unwrap_or(0));
        let stack = self.sampled_stack(shared, tid, stack);
        let site = self.time_site(shared, tid, now, stack, None);
        shared.times.sample(site, period);
        if let Some(waiting) =
            self.timing.waiting.get_mut(&tid).filter(|waiting| waiting.since <= now)
        {
            waiting.sampled(now, runtime, period, &mut shared.times);
        }
    }

    pub fn on_switch(&mut self, shared: &mut Shared, tid: u32, time: Nanos, switch: &Switch) {
        let stack = self.sampled_stack(shared, tid, switch.stack);
        self.begin_wait(shared, tid, time, stack, switch);
    }

    fn begin_wait(
        &mut self,
        shared: &mut Shared,
        tid: u32,
        time: Nanos,
        stack: StackId,
        switch: &Switch,
    ) {
        // A wait that was read from outside can be later than the records in the ring.
        if self.timing.waiting.get(&tid).is_some_and(|waiting| waiting.since > time) {
            return;
        }
        if switch.call == libc::SYS_futex {
            self.find_gil(time);
        }
        let wait = waits::describe(switch, self.timing.gil.range.as_ref());
        let site = self.time_site(shared, tid, time, stack, Some(wait));
        if let Some(last) =
            self.timing.waiting.insert(tid, Waiting::new(site, time, switch.runtime))
        {
            last.end(time, switch.runtime, &mut shared.times);
        }
    }

    pub fn find_sleepers(&mut self, shared: &mut Shared, poses: &[Pose]) -> Vec<Stilled> {
        let asleep = poses.iter().filter(|pose| pose.pid == self.record.pid && pose.state != 0);
        self.read_stacks(shared, &asleep.copied().collect::<Vec<_>>())
    }

    /// Begins the waits of threads that were asleep at `time`, and by their poses `after` their
    /// stacks were read, still are. Any other will report its next wait itself.
    pub fn begin_waits(
        &mut self,
        shared: &mut Shared,
        sleepers: Vec<Stilled>,
        after: &FxHashMap<u32, Pose>,
        time: Nanos,
    ) {
        for Stilled { pose, stack } in sleepers {
            if after
                .get(&pose.tid)
                .is_none_or(|after| after.state == 0 || after.sleeps != pose.sleeps)
            {
                continue;
            }
            let mut switch = Switch {
                runtime: pose.runtime,
                state: pose.state as u32,
                call: pose.registers.get(reg::SYSCALL) as i64,
                argument: pose.registers.get(reg::SYSCALL_ARGUMENTS[0]),
                ..Switch::default()
            };
            if let Ok(target) =
                fs::read_link(self.proc.path(&format!("fd/{}", switch.argument as u32)))
            {
                waits::name_file(&mut switch, &target.to_string_lossy());
            }
            let stack = self.intern(shared, &stack);
            self.begin_wait(shared, pose.tid, time, stack, &switch);
        }
        self.stacks.forget_passing();
    }

    /// Ends the waits of threads whose exit was lost.
    pub fn check_waits(&mut self, shared: &mut Shared) {
        if !self.timing.waiting.is_empty() {
            let alive = self.proc.threads();
            let gone =
                self.timing.waiting.iter_mut().filter(|(tid, _)| alive.binary_search(tid).is_err());
            gone.for_each(|(_, waiting)| {
                waiting.sampled(shared.catalog.now, 0, 0, &mut shared.times)
            });
        }
    }

    fn find_gil(&mut self, now: Nanos) {
        let gil = &mut self.timing.gil;
        if let Some(python) =
            self.code.python.as_ref().filter(|_| gil.range.is_none() && now >= gil.due)
        {
            gil.range = LiveMemory::open(&self.proc)
                .ok()
                .and_then(|memory| Some(python.gil(&memory)?.range));
            gil.due = now + SECOND;
        }
    }

    fn sampled_stack(&mut self, shared: &mut Shared, tid: u32, id: u64) -> StackId {
        let stack = self.stack(shared, tid | SAMPLED, id);
        self.threads.remove(tid | SAMPLED);
        stack
    }

    /// The thread's entry in the recording. One that has hit no probe has not sent its name.
    pub(super) fn timed_thread(&mut self, shared: &mut Shared, tid: u32) -> ThreadId {
        if self.threads.get(tid).name.is_empty() {
            let name = self.proc.thread_name(tid).filter(|name| !name.is_empty());
            self.threads.get(tid).name = name.unwrap_or_else(|| self.record.name.clone());
        }
        self.threads.id(&mut shared.catalog, &self.record, tid)
    }

    fn time_site(
        &mut self,
        shared: &mut Shared,
        tid: u32,
        time: Nanos,
        stack: StackId,
        wait: Option<(String, Option<String>)>,
    ) -> SiteId {
        let (thread, op) = (self.timed_thread(shared, tid), self.current_op(tid, time));
        let wait = wait.map(|(call, object)| shared.catalog.wait(call, object));
        shared.catalog.time_site(TimeKey { thread, stack, op, wait }, &mut shared.ledger)
    }
}
