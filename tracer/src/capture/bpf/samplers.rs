//! Perf events on every thread of the job, and on no other.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use aya::programs::PerfEvent;
use aya::programs::perf_event::{PerfEventConfig, PerfEventLink, PerfEventScope, SamplePolicy};

use super::{Kernel, loaded};
use crate::sys::process::Proc;

/// How often the job's threads are tried before giving up on a moment when none is being born.
const ATTEMPTS: usize = 5;

/// Runs a program on an event of the job's threads, and of all threads and processes that they
/// start, until it is dropped.
pub struct Sampler {
    _links: Vec<PerfEventLink>,
    /// Threads that were born while it was being attached, and that may lack it.
    pub doubtful: usize,
}

impl Kernel {
    fn job_threads(&self) -> BTreeSet<u32> {
        self.processes().into_iter().flat_map(|pid| Proc { pid, thread: pid }.threads()).collect()
    }

    /// Runs the program `name` at every `period`th event of thread `tid`.
    pub(super) fn sample_thread(
        &mut self,
        name: &str,
        event: PerfEventConfig,
        period: u64,
        tid: u32,
        inherit: bool,
    ) -> Result<PerfEventLink> {
        let program: &mut PerfEvent = self.program(name)?;
        loaded(name, program.load())?;
        let scope = PerfEventScope::OneProcess { pid: tid, cpu: None };
        let link = program
            .attach(event, scope, SamplePolicy::Period(period), inherit)
            .context("the kernel refused a perf event")?;
        Ok(program.take_link(link)?)
    }

    /// Has a perf event's program verified now, rather than when it is first needed.
    pub fn prepare_sampler(&mut self, name: &str) -> Result<()> {
        loaded(name, self.program::<PerfEvent>(name)?.load())
    }

    /// Call it once the job's processes have been admitted.
    ///
    /// A thread that is born meanwhile may or may not inherit the event, and must not get it
    /// twice. So if there is one, everything is done again.
    pub fn sample_job(
        &mut self,
        name: &str,
        event: PerfEventConfig,
        period: u64,
    ) -> Result<Sampler> {
        self.prepare_sampler(name)?;
        let mut attempts = 1;
        loop {
            let threads = self.job_threads();
            let mut links = Vec::new();
            for &tid in &threads {
                match self.sample_thread(name, event, period, tid, true) {
                    Ok(link) => links.push(link),
                    Err(_) if !(Proc { pid: tid, thread: tid }).is_alive() => {}
                    Err(error) => return Err(error),
                }
            }
            let doubtful = self.job_threads().difference(&threads).count();
            if doubtful == 0 || attempts == ATTEMPTS {
                return Ok(Sampler { _links: links, doubtful });
            }
            attempts += 1;
        }
    }
}
