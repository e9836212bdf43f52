//! Starting the perf events of time profiles.

use anyhow::Result;
use aya::programs::perf_event::{PerfEventConfig, SoftwareEvent};

use super::Collector;
use crate::capture::TimeOptions;
use crate::capture::bpf::Kernel;
use crate::model::{Launch, Severity};

/// Each program that is needed, its event, and the events between two of its runs.
fn programs(options: &TimeOptions) -> impl Iterator<Item = (&'static str, SoftwareEvent, u64)> {
    let samples =
        options.sample_period.map(|period| ("cpu_sample", SoftwareEvent::TaskClock, period));
    samples.into_iter().chain(options.wall.then_some((
        "switched_out",
        SoftwareEvent::ContextSwitches,
        1,
    )))
}

/// Has the programs verified before the recording's clock starts.
pub fn prepare(kernel: &mut Kernel, options: &TimeOptions) -> Result<()> {
    programs(options).try_for_each(|(name, ..)| kernel.prepare_sampler(name))
}

impl Collector {
    /// Call it once the kernel knows the job's runtimes, so that the first stacks are whole.
    pub(super) fn start_timing(&mut self, launch: Launch) -> Result<()> {
        let options = self.shared.options.time.clone();
        for tracee in self.tracees.values_mut().filter(|_| options.counts_at_once) {
            tracee
                .proc
                .threads()
                .into_iter()
                .for_each(|tid| tracee.start_counting(&mut self.shared, tid));
        }
        for (name, event, period) in programs(&options) {
            let sampler =
                self.shared.kernel.sample_job(name, PerfEventConfig::Software(event), period)?;
            if sampler.doubtful > 0 {
                let text = format!(
                    "{} threads started during the attach, and their time may be unseen.",
                    sampler.doubtful
                );
                self.shared.catalog.note(Severity::Warning, text);
            }
            self.time_samplers.push(sampler);
        }
        if options.wall && launch == Launch::Attach { self.find_waits() } else { Ok(()) }
    }

    pub(super) fn stop_timing(&mut self) {
        self.tracees.values_mut().for_each(|tracee| tracee.end_timing(&mut self.shared));
        if let Some(text) = self.shared.times.shortfall() {
            self.shared.catalog.note(Severity::Warning, text);
        }
    }

    /// A thread that is blocked already may never leave a CPU again.
    fn find_waits(&mut self) -> Result<()> {
        let poses = self.shared.kernel.poses()?;
        let time = self.shared.clock.now();
        let sleepers: Vec<_> = self
            .tracees
            .values_mut()
            .map(|tracee| tracee.find_sleepers(&mut self.shared, &poses))
            .collect();
        let after = self.shared.kernel.poses()?.into_iter().map(|pose| (pose.tid, pose)).collect();
        for (tracee, sleepers) in self.tracees.values_mut().zip(sleepers) {
            tracee.begin_waits(&mut self.shared, sleepers, &after, time);
        }
        Ok(())
    }
}
