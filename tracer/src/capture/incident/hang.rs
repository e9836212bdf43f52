//! Deciding that a job has stopped making progress.

use crate::model::Nanos;

/// The job is looked at this many times within the timeout, so that a busy one is not mistaken
/// for a stuck one by chance.
const LOOKS: u64 = 24;
const MIN_INTERVAL: Nanos = 20_000_000;

pub struct HangWatch {
    timeout: Nanos,
    next_look: Nanos,
    /// When the job was last known to move.
    moved: Nanos,
    cpu: Nanos,
    cpu_when_moved: Nanos,
    signature: Option<u64>,
    /// One hang gets one dump.
    reported: bool,
}

impl HangWatch {
    pub fn new(timeout: Nanos) -> Self {
        Self {
            timeout,
            next_look: 0,
            moved: 0,
            cpu: 0,
            cpu_when_moved: 0,
            signature: None,
            reported: false,
        }
    }

    pub fn is_due(&mut self, now: Nanos) -> bool {
        let due = now >= self.next_look;
        if due {
            self.next_look = now + (self.timeout / LOOKS).max(MIN_INTERVAL);
        }
        due
    }

    /// For a job with markers, whose last op ended at `progress`. Returns why it is hung, once.
    pub fn look_at_ops(&mut self, now: Nanos, progress: Nanos) -> Option<String> {
        if progress > self.moved {
            (self.moved, self.reported) = (progress, false);
        }
        self.verdict(now, "No marked op has ended")
    }

    /// For any other job. Its stacks are only read if it has used any `cpu` since the last look.
    pub fn look_at_stacks(
        &mut self,
        now: Nanos,
        cpu: Nanos,
        signature: impl FnOnce() -> u64,
    ) -> Option<String> {
        if std::mem::replace(&mut self.cpu, cpu) != cpu || self.signature.is_none() {
            let signature = signature();
            if self.signature.replace(signature) != Some(signature) {
                (self.moved, self.cpu_when_moved, self.reported) = (now, cpu, false);
            }
        }
        self.verdict(
            now,
            if cpu == self.cpu_when_moved {
                "The job has used no CPU"
            } else {
                "No thread's stack has changed"
            },
        )
    }

    fn verdict(&mut self, now: Nanos, finding: &str) -> Option<String> {
        let still = now.saturating_sub(self.moved);
        (still >= self.timeout && !std::mem::replace(&mut self.reported, true))
            .then(|| format!("{finding} for {:.1} s.", still as f64 / 1e9))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::model::SECOND;

    #[test]
    fn a_hang_is_reported_once_and_again_after_the_job_has_moved() {
        let mut watch = HangWatch::new(2 * SECOND);
        let stacks = [1, 2, 2, 2, 2, 3, 3, 3];
        let hung: Vec<u64> = (0..)
            .zip(stacks)
            .filter(|&(at, stack)| watch.look_at_stacks(at * SECOND, at, || stack).is_some())
            .map(|(at, _)| at)
            .collect();
        assert_eq!(hung, [3, 7]);
    }

    #[test]
    fn an_idle_job_is_not_read_again() {
        let mut watch = HangWatch::new(SECOND);
        assert_eq!(watch.look_at_stacks(0, 5, || 1), None);
        assert_eq!(
            watch.look_at_stacks(SECOND, 5, || unreachable!()).unwrap(),
            "The job has used no CPU for 1.0 s."
        );
    }
}
