//! How long a thread was off the CPU, and what for.
//!
//! Only its leaving is reported. The wait is the time until it next leaves, less the CPU time that
//! it has had in between, so it includes waiting for a CPU after being woken.

use std::ops::Range;

use tracer_common::time::Switch;

use super::TimeLedger;
use crate::capture::incident::text;
use crate::capture::incident::waits::{call_name, takes_descriptor};
use crate::model::{Nanos, SiteId};

/// Bits of the kernel's task state.
const UNINTERRUPTIBLE: u32 = 2;
const STOPPED: u32 = 4 | 8;

/// A thread's latest wait, which may be over.
pub struct Waiting {
    site: SiteId,
    pub since: Nanos,
    /// The thread's CPU time then.
    runtime: Nanos,
    charged: Nanos,
    /// Once the thread has been seen running again: the longest that the wait can have been.
    at_most: Option<Nanos>,
}

impl Waiting {
    pub fn new(site: SiteId, since: Nanos, runtime: Nanos) -> Self {
        Self { site, since, runtime, charged: 0, at_most: None }
    }

    fn length(&self, now: Nanos, runtime: Nanos) -> Nanos {
        now.saturating_sub(self.since).saturating_sub(runtime.saturating_sub(self.runtime))
    }

    fn charge(&mut self, total: Nanos, ledger: &mut TimeLedger) {
        if total > self.charged {
            ledger.wait(self.site, total - self.charged, self.charged == 0);
            self.charged = total;
        }
    }

    /// Unless it has been seen running, it was still waiting at `time`.
    pub fn charge_until(&mut self, time: Nanos, ledger: &mut TimeLedger) {
        if self.at_most.is_none() {
            self.charge(time.saturating_sub(self.since), ledger);
        }
    }

    /// The first sample since. A running thread's `runtime` lags, so this is only a bound. It keeps
    /// time that a hypervisor steals later from counting as part of the wait.
    pub fn sampled(&mut self, now: Nanos, runtime: Nanos, period: Nanos, ledger: &mut TimeLedger) {
        let ran = runtime.saturating_sub(self.runtime);
        self.charge_until(now.saturating_sub(period.max(ran)), ledger);
        self.at_most.get_or_insert(self.length(now, runtime));
    }

    pub fn end(mut self, now: Nanos, runtime: Nanos, ledger: &mut TimeLedger) {
        self.charge(self.length(now, runtime).min(self.at_most.unwrap_or(Nanos::MAX)), ledger);
    }

    pub fn cut_short(mut self, now: Nanos, ledger: &mut TimeLedger) {
        self.charge(self.at_most.unwrap_or(now.saturating_sub(self.since)), ledger);
    }
}

/// Where a process has the GIL.
#[derive(Default)]
pub struct GilPlace {
    pub range: Option<Range<u64>>,
    /// Until it is found, when to look again.
    pub due: Nanos,
}

/// What a thread waits on: a system call or a state, and then its object if it has one.
pub fn describe(switch: &Switch, gil: Option<&Range<u64>>) -> (String, Option<String>) {
    if switch.state & STOPPED != 0 {
        return ("being stopped".into(), None);
    } else if switch.state == 0 || switch.call < 0 {
        let faults = switch.state & UNINTERRUPTIBLE != 0;
        return (if faults { "a page fault" } else { "a free CPU" }.into(), None);
    }
    let object = match switch.file_mode & libc::S_IFMT {
        _ if switch.call == libc::SYS_futex => {
            gil.filter(|gil| gil.contains(&switch.argument)).map(|_| "the GIL".into())
        }
        _ if !takes_descriptor(switch.call) => None,
        libc::S_IFIFO => Some("a pipe".into()),
        libc::S_IFSOCK => Some("a socket".into()),
        _ => Some(text(&switch.file_name)).filter(|name| !name.is_empty()),
    };
    (call_name(switch.call), object)
}

/// Fills in the file of a `switch` from the target of its link in `/proc`. Asking the file itself
/// could block on the very file system that the thread waits for.
pub fn name_file(switch: &mut Switch, target: &str) {
    switch.file_mode = match target.split_once(':') {
        Some(("pipe", _)) => libc::S_IFIFO,
        Some(("socket", _)) => libc::S_IFSOCK,
        _ => libc::S_IFREG,
    };
    let name = target.trim_start_matches("anon_inode:").rsplit('/').next().unwrap_or_default();
    let room = switch.file_name.len() - 1;
    switch.file_name.iter_mut().zip(name.bytes().take(room)).for_each(|(to, from)| *to = from);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Tick;

    /// The waits and their time in a tick.
    fn close(ledger: &mut TimeLedger) -> (u64, Nanos) {
        let mut tick = Tick::default();
        ledger.close_tick(&mut tick);
        tick.off_cpu.first().map_or((0, 0), |row| (row.samples, row.nanos))
    }

    #[test]
    fn a_wait_over_several_ticks_adds_up_to_the_time_not_spent_running() {
        let (mut ledger, mut waiting) = (TimeLedger::default(), Waiting::new(SiteId(0), 100, 7));
        waiting.charge_until(150, &mut ledger);
        assert_eq!(close(&mut ledger), (1, 50));
        waiting.end(200, 12, &mut ledger);
        assert_eq!(close(&mut ledger), (0, 45));
    }

    #[test]
    fn a_wait_stops_growing_once_its_thread_is_sampled() {
        let (mut ledger, mut waiting) = (TimeLedger::default(), Waiting::new(SiteId(0), 0, 0));
        waiting.sampled(100, 8, 10, &mut ledger);
        waiting.charge_until(5000, &mut ledger);
        assert_eq!(close(&mut ledger), (1, 90));
        waiting.end(9000, 8000, &mut ledger);
        assert_eq!(close(&mut ledger), (0, 2));
    }
}
