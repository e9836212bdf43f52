//! The snapshot of a process that goes on running. No thread is stopped or woken for it.

use std::hash::{DefaultHasher, Hash, Hasher};

use tracer_common::event::Pose;
use tracer_common::unwind::Cursor;

use super::{status, waits};
use crate::capture::Shared;
use crate::capture::process::{Captured, Tracee};
use crate::model::{Cause, Incident, Memory, ThreadSnapshot};
use crate::sys::host;
use crate::sys::memory::LiveMemory;
use crate::unwind::PagedMemory;

/// A thread, and its stack at that moment.
pub struct Stilled {
    pub pose: Pose,
    pub stack: Captured,
}

impl Tracee {
    /// Reads the stacks of threads from outside. Each is right if its thread did not run meanwhile.
    pub fn read_stacks(&mut self, shared: &mut Shared, poses: &[Pose]) -> Vec<Stilled> {
        let Ok(live) = LiveMemory::open(&self.proc) else { return Vec::new() };
        let memory = PagedMemory::new(&live);
        let python = self.code.python.clone();
        let states =
            python.as_ref().map(|python| python.thread_states(&memory)).unwrap_or_default();
        // An address names a code object only for now, so each reading has its own ids.
        let reading = host::now();
        let read = |&pose: &Pose| {
            let native =
                self.walk(shared, Vec::new(), Cursor::interrupted(&pose.registers), &memory);
            let frames = python
                .as_ref()
                .map(|python| python.read_frames(&memory, &states, pose.thread_pointer));
            let (mut frames, whole) = frames.unwrap_or((Vec::new(), true));
            for frame in frames.iter_mut().filter(|frame| frame.code != 0) {
                let address = frame.code;
                frame.code = tracer_common::mix(reading, address);
                self.read_passing_code(&memory, frame.code, address);
            }
            Stilled {
                pose,
                stack: Captured {
                    native,
                    python: frames,
                    python_cut: !whole,
                    ..Captured::default()
                },
            }
        };
        poses.iter().map(read).collect()
    }

    /// Equal for two moments at which every thread is at the same Python lines or, without any, in
    /// the same native calls.
    pub fn signature(&self, threads: &[Stilled]) -> u64 {
        let mut hasher = DefaultHasher::new();
        for Stilled { pose, stack } in threads {
            pose.tid.hash(&mut hasher);
            stack
                .python
                .iter()
                .filter(|frame| frame.code != 0)
                .for_each(|&frame| self.python_frame(frame).hash(&mut hasher));
            if let ([], [leaf, callers @ ..]) = (&stack.python[..], &stack.native.frames[..]) {
                let module = self.code.space.find(*leaf);
                module
                    .and_then(|module| module.binary.function_at(module.elf_address(*leaf)))
                    .hash(&mut hasher);
                callers.hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    pub fn dump(&mut self, shared: &mut Shared, cause: Cause, threads: &[Stilled]) -> Incident {
        let memory = LiveMemory::open(&self.proc).ok();
        let memory = memory.as_ref().map(|memory| memory as &dyn Memory);
        let gil =
            self.code.python.as_ref().zip(memory).and_then(|(python, memory)| python.gil(memory));
        let holds_gil =
            |pose: &Pose| gil.as_ref().is_some_and(|gil| gil.holder == Some(pose.thread_pointer));
        let status = status::read(&self.proc, self.record.id, shared.options.secrets);
        let proc = self.proc;
        let scene = waits::Scene {
            proc: &proc,
            memory,
            files: &status.files,
            gil: gil.as_ref().map(|gil| {
                (
                    gil.range.clone(),
                    threads.iter().map(|thread| thread.pose).find(holds_gil).map(|pose| pose.tid),
                )
            }),
            tids: threads
                .iter()
                .filter_map(|thread| Some((proc.inner_tid(thread.pose.tid)?, thread.pose.tid)))
                .collect(),
        };
        let snapshot = |Stilled { pose, stack }: &Stilled| ThreadSnapshot {
            tid: pose.tid,
            name: proc.thread_name(pose.tid).unwrap_or_default(),
            crashed: false,
            stack: self.intern(shared, stack),
            op: self
                .current_op(pose.tid, shared.clock.now())
                .map(|op| shared.catalog.op_name(op).to_owned()),
            state: Some(waits::state(pose).into()),
            waits_on: scene.wait_of(pose),
            holds_gil: holds_gil(pose),
        };
        let threads = threads.iter().map(snapshot).collect();
        let recent_ops = self.recent_ops.iter().cloned().collect();
        Incident {
            cause,
            process: self.record.id,
            threads,
            recent_ops,
            status: Some(status),
            ..Incident::default()
        }
    }
}
