//! The loop around the step that the kernel shares.

use tracer_common::unwind::{Base, Cursor, MAX_NATIVE_FRAMES, Rule, Step};

use crate::model::Memory;

#[derive(Debug, Default)]
pub struct Walked {
    /// An address inside the current instruction of each frame, innermost first.
    pub frames: Vec<u64>,
    /// Whether the last frame is the thread's first.
    pub whole: bool,
    /// For each signal handler that is running, innermost first: the index of the frame that it
    /// interrupted, and the address of that frame's `ucontext`.
    pub interruptions: Vec<(usize, u64)>,
}

/// Continues a walk that has found `frames` so far and stands at `cursor`.
///
/// `rule_at` gives `None` for an address that is not code. Where a thread was interrupted at such
/// an address, a call has just sent it there, so the caller is on top of the stack.
pub fn walk(
    frames: Vec<u64>,
    mut cursor: Cursor,
    mut memory: &dyn Memory,
    mut rule_at: impl FnMut(u64) -> Option<Rule>,
) -> Walked {
    let mut interrupted = frames.is_empty();
    let mut walked = Walked { frames, ..Walked::default() };
    while walked.frames.len() < MAX_NATIVE_FRAMES as usize {
        let Some(rule) = rule_at(cursor.pc).or(interrupted.then_some(Rule::ENTRY)) else { break };
        walked.frames.push(cursor.pc);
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
