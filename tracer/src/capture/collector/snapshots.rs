//! Moments that are kept: snapshots of the heap, dumps of the threads, and hangs.

use anyhow::Result;
use rustc_hash::FxHashMap;
use tracer_common::event::Pose;

use super::{BATCH, Collector, POLL_INTERVAL};
use crate::capture::incident::Stilled;
use crate::model::{Cause, Incident, Nanos, Record, Severity, Snapshot};
use crate::sys::{host, usage};

/// How long running threads get to be caught, in each round.
const CATCH_WAIT: Nanos = 60_000_000;
const ROUNDS: usize = 5;

impl Collector {
    pub(super) fn snapshot(&mut self, label: String) {
        let time = self.shared.catalog.now;
        self.check_pages(true);
        self.close_tick(time);
        self.shared.catalog.record(Record::Snapshot(Snapshot { time, label }));
    }

    pub(super) fn record_incident(&mut self, incident: Incident) {
        let time = self.shared.catalog.now;
        self.close_tick(time);
        self.shared.catalog.record(Record::Incident(Box::new(Incident { time, ..incident })));
    }

    fn pids(&self) -> Vec<u32> {
        let mut pids: Vec<u32> = self.tracees.keys().copied().collect();
        pids.sort_by_key(|pid| self.tracees[pid].record.id);
        pids
    }

    /// Records a dump of every process.
    pub(super) fn dump(&mut self, cause: Cause, explanation: Option<String>) {
        for pid in self.pids() {
            self.catch_up();
            let stilled = self.still(pid);
            let Some(tracee) = self.tracees.get_mut(&pid) else { continue };
            match stilled {
                Ok((threads, missing_threads)) => {
                    let incident = tracee.dump(&mut self.shared, cause, &threads);
                    tracee.stacks.forget_passing();
                    self.record_incident(Incident {
                        explanation: explanation.iter().cloned().collect(),
                        missing_threads,
                        ..incident
                    });
                }
                Err(error) => self
                    .shared
                    .catalog
                    .note(Severity::Warning, format!("No dump of {}: {error:#}", tracee.label())),
            }
        }
    }

    pub(super) fn watch_for_hang(&mut self, now: Nanos) {
        let Some(mut watch) = self.hang.take_if(|watch| watch.is_due(now)) else { return };
        let finding = match self.tracees.values().filter_map(|tracee| tracee.last_progress).max() {
            Some(progress) => watch.look_at_ops(now, progress),
            None => {
                let cpu = self.tracees.keys().filter_map(|&pid| usage::cpu_time(pid)).sum();
                watch.look_at_stacks(now, cpu, || self.signature())
            }
        };
        self.hang = Some(watch);
        if finding.is_some() {
            self.dump(Cause::Hang, finding);
        }
    }

    fn signature(&mut self) -> u64 {
        self.pids().into_iter().fold(0, |hash, pid| {
            let (threads, _) = self.still(pid).unwrap_or_default();
            let Some(tracee) = self.tracees.get_mut(&pid) else { return hash };
            let signature = tracee.signature(&threads);
            tracee.stacks.forget_passing();
            tracer_common::mix(hash, signature)
        })
    }

    fn poses(&mut self, pid: u32) -> Result<Vec<Pose>> {
        let mut poses = self.shared.kernel.poses()?;
        poses.retain(|pose| pose.pid == pid);
        Ok(poses)
    }

    /// A true stack of each thread of a process, by TID, and how many threads gave none.
    ///
    /// A sleeping thread is read from outside, and that stands if it slept throughout. A running
    /// one sends its own from a timer's interrupt.
    fn still(&mut self, pid: u32) -> Result<(Vec<Stilled>, u32)> {
        let mut done: FxHashMap<u32, Stilled> = FxHashMap::default();
        let mut pending = self.poses(pid)?;
        self.caught.clear();
        // They stay armed over the rounds, for threads that run only in short bursts.
        let mut timers = FxHashMap::default();
        for round in 0..ROUNDS {
            let (running, asleep): (Vec<Pose>, Vec<Pose>) =
                pending.iter().partition(|pose| pose.state == 0);
            for pose in if round == 0 { &running } else { &pending } {
                timers.entry(pose.tid).or_insert_with(|| self.shared.kernel.catch(pose.tid).ok());
            }
            let Some(tracee) = self.tracees.get_mut(&pid) else { break };
            let read = tracee.read_stacks(&mut self.shared, &asleep);
            let after: FxHashMap<u32, Pose> =
                self.poses(pid)?.into_iter().map(|pose| (pose.tid, pose)).collect();
            let slept = |before: &Pose| {
                after
                    .get(&before.tid)
                    .is_some_and(|after| after.state != 0 && after.sleeps == before.sleeps)
            };
            done.extend(
                read.into_iter()
                    .filter(|thread| slept(&thread.pose))
                    .map(|thread| (thread.pose.tid, thread)),
            );

            let deadline = host::now() + CATCH_WAIT;
            loop {
                self.drain(BATCH);
                for (tid, thread) in self.caught.drain() {
                    timers.remove(&tid);
                    done.entry(tid).or_insert(thread);
                }
                if running.iter().all(|pose| done.contains_key(&pose.tid)) || host::now() > deadline
                {
                    break;
                }
                self.wait(POLL_INTERVAL);
            }
            pending = pending
                .iter()
                .filter(|pose| !done.contains_key(&pose.tid))
                .filter_map(|pose| after.get(&pose.tid).copied())
                .collect();
            if pending.is_empty() {
                break;
            }
        }
        let mut threads: Vec<Stilled> = done.into_values().collect();
        threads.sort_by_key(|thread| (thread.pose.tid != pid, thread.pose.tid));
        Ok((threads, pending.len() as u32))
    }
}
