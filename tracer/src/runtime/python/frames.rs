//! A thread's Python frames, and their places among its native ones.

use std::ops::Range;

use tracer_common::python::{MAX_PYTHON_FRAMES, Position, field};

use super::Interpreter;
use super::layouts::GilPlace;
use crate::model::Memory;

/// Bounds a list that the job may be changing, or have corrupted.
const MAX_THREAD_STATES: usize = 1 << 16;

/// Offsets in `struct _gil_runtime_state`, and its size.
const GIL_HOLDER: u64 = 8;
const GIL_LOCKED: u64 = 16;
const GIL_BYTES: u64 = 208;

#[derive(Clone, Copy, Debug)]
pub struct PythonFrame {
    /// The code object's id or address; zero for a frame that only marks an entry.
    pub code: u64,
    pub position: Position,
}

pub struct Gil {
    /// The `pthread_t` of the thread that holds it.
    pub holder: Option<u64>,
    /// A thread that waits for it waits on a futex in here.
    pub range: Range<u64>,
}

impl Interpreter {
    /// Every thread state of every interpreter.
    pub fn thread_states(&self, memory: &dyn Memory) -> Vec<u64> {
        let layout = self.layout();
        let list = move |first: Option<u64>, next: u16| {
            let following = move |item: &u64| memory.u64(item.wrapping_add(next.into()));
            std::iter::successors(first, following)
                .take_while(|&item| item != 0)
                .take(MAX_THREAD_STATES)
        };
        let threads = |interpreter| {
            list(
                field(&mut { memory }, interpreter, layout.interpreter_threads),
                layout.thread_next,
            )
        };
        list(memory.u64(layout.interpreters), layout.interpreter_next)
            .flat_map(threads)
            .take(MAX_THREAD_STATES)
            .collect()
    }

    /// The frames of a sleeping thread, innermost first, and whether they are all there.
    pub fn read_frames(
        &self,
        mut memory: &dyn Memory,
        states: &[u64],
        pthread: u64,
    ) -> (Vec<PythonFrame>, bool) {
        let layout = self.layout();
        let mut next =
            states.iter().find_map(|&state| layout.current_frame(&mut memory, state, pthread));
        let mut frames = Vec::new();
        while let Some(address) = next.filter(|_| frames.len() < MAX_PYTHON_FRAMES as usize) {
            let Some(frame) = layout.read_frame(&mut memory, address) else { break };
            frames.push(PythonFrame { code: frame.code, position: frame.position });
            next = Some(frame.previous).filter(|&previous| previous != 0);
        }
        (frames, next.is_none())
    }

    /// The GIL of the newest interpreter: the only one, in all but a few jobs.
    pub fn gil(&self, mut memory: &dyn Memory) -> Option<Gil> {
        let layout = self.layout();
        let gil = match self.build.version.gil {
            GilPlace::Runtime(offset) => self.runtime().wrapping_add(offset.into()),
            GilPlace::Interpreter(offset) => {
                let interpreter = memory.u64(layout.interpreters)?;
                field(&mut memory, interpreter, offset)?
            }
        };
        let state = memory.u64(gil.wrapping_add(GIL_HOLDER))?;
        let locked = memory.u32(gil.wrapping_add(GIL_LOCKED))? == 1;
        let holder = field(&mut memory, state, layout.thread_id).filter(|_| locked);
        Some(Gil { holder, range: gil..gil.saturating_add(GIL_BYTES) })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Mixed {
    Native(u64),
    Python(PythonFrame),
}

/// Puts the frames that each call of the evaluation loop runs just inside that call. All three
/// lists are innermost first. `whole` says that both inputs reach the thread's root.
pub fn interleave(
    native: &[u64],
    python: &[PythonFrame],
    whole: bool,
    evaluates: impl Fn(u64) -> bool,
) -> Vec<Mixed> {
    let mut calls = python.split_inclusive(|frame| frame.position.is_entry());
    // The loop links its first frame a little after it starts, and unlinks it a little before it
    // returns. A thread caught in between has a call of the loop with no frames.
    let loops = native.iter().filter(|&&address| evaluates(address)).count();
    let at_edge = native.iter().take(3).any(|&address| evaluates(address));
    let mut skip = whole && at_edge && loops == calls.clone().count() + 1;
    let mut mixed = Vec::with_capacity(native.len() + python.len());
    let add = |mixed: &mut Vec<Mixed>, call: &[PythonFrame]| {
        mixed.extend(call.iter().filter(|frame| frame.code != 0).copied().map(Mixed::Python));
    };
    for &address in native {
        if evaluates(address) && !std::mem::take(&mut skip) {
            add(&mut mixed, calls.next().unwrap_or_default());
        }
        mixed.push(Mixed::Native(address));
    }
    // Where the native stack is cut, the Python frames beyond it are still known.
    calls.for_each(|call| add(&mut mixed, call));
    mixed
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOP: u64 = 0;

    fn mix(native: &[u64], python: &[(u64, bool)], whole: bool) -> String {
        let frame = |&(code, entry): &(u64, bool)| PythonFrame {
            code,
            position: Position(u64::from(entry) << 32),
        };
        let python: Vec<_> = python.iter().map(frame).collect();
        let name = |item| match item {
            Mixed::Native(LOOP) => "loop".to_owned(),
            Mixed::Native(address) => format!("c{address}"),
            Mixed::Python(frame) => format!("py{}", frame.code),
        };
        interleave(native, &python, whole, |address| address == LOOP)
            .into_iter()
            .map(name)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_callback_sits_between_the_frames_of_two_calls() {
        let python = [(1, false), (2, true), (3, false), (0, true)];
        assert_eq!(mix(&[1, LOOP, 2, LOOP, 3], &python, true), "c1 py1 py2 loop c2 py3 loop c3");
    }

    #[test]
    fn a_call_that_has_no_frame_yet_takes_none() {
        assert_eq!(mix(&[LOOP, 2, LOOP], &[(1, true)], true), "loop c2 py1 loop");
    }

    #[test]
    fn python_frames_outlast_a_cut_native_stack() {
        assert_eq!(mix(&[LOOP, 2], &[(1, true), (2, true)], false), "py1 loop c2 py2");
    }
}
