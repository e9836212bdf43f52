//! The loop around the step that the kernel shares.

use tracer_common::unwind::{Base, Cursor, MAX_NATIVE_FRAMES, Rule, Step};

use crate::model::Memory;

#[derive(Debug, Default)]
pub struct Walked {
    /// A word for each frame, innermost first: an address inside its current instruction, or for
    /// Java code a [`Word`](tracer_common::jvm::Word).
    pub frames: Vec<u64>,
    /// Whether the last frame is the thread's first.
    pub whole: bool,
    /// For each signal handler that is running, innermost first: the index of the frame that it
    /// interrupted, and the address of that frame's `ucontext`.
    pub interruptions: Vec<(usize, u64)>,
}

/// Continues a walk that has found `frames` so far and stands at `cursor`.
///
/// `frame_at` is told whether the frame was interrupted, and gives its rule and its word, or `None`
/// for an address that is not code. Where a thread was interrupted at such an address, a call has
/// just sent it there, so the caller is on top of the stack.
pub fn walk(
    frames: Vec<u64>,
    mut cursor: Cursor,
    mut memory: &dyn Memory,
    mut frame_at: impl FnMut(&Cursor, bool) -> Option<(Rule, u64)>,
) -> Walked {
    let mut interrupted = frames.is_empty();
    let mut walked = Walked { frames, ..Walked::default() };
    while walked.frames.len() < MAX_NATIVE_FRAMES as usize {
        let stray = interrupted.then_some((Rule::ENTRY, cursor.pc));
        let Some((rule, word)) = frame_at(&cursor, interrupted).or(stray) else { break };
        walked.frames.push(word);
        interrupted = rule.is(Base::Signal);
        if interrupted {
            walked.interruptions.push((walked.frames.len(), cursor.sp));
        }
        match rule.step(&mut cursor, &mut memory) {
            Step::Caller => {}
            end => {
                walked.whole = end == Step::Root;
                break;
            }
        }
    }
    walked
}
