//! One step of a native stack walk.
//!
//! The collector boils a code address's `.eh_frame` entry down to a [`Rule`] of eight bytes. With
//! the rules in a map, the kernel walks a stack by a lookup and two loads a frame.

use bytemuck::{Pod, Zeroable};

use crate::Words;
use crate::arch::{Registers, reg, ucontext};

/// A stack is cut after this many native frames.
pub const MAX_NATIVE_FRAMES: u32 = 2048;

/// Where a walk stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    /// An address inside the frame's current instruction. For a frame that made a call this is
    /// one less than the return address, which may already belong to the next line or function.
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
    pub bx: u64,
}

impl Cursor {
    /// At the instruction that the thread was about to run.
    #[inline(always)]
    pub const fn interrupted(registers: &Registers) -> Self {
        Self {
            pc: registers.get(reg::IP),
            sp: registers.get(reg::SP),
            bp: registers.get(reg::BP),
            bx: registers.get(reg::BX),
        }
    }
}

/// How to find a frame's canonical frame address (CFA): its caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Base {
    /// There is no way to: the stack is cut here.
    Unknown,
    /// The thread's first frame.
    Root,
    Sp,
    Bp,
    Bx,
    /// Stored at `bp + offset`, in a function that realigns its stack. Saved registers are then
    /// counted from `bp` too.
    AtBp,
    /// The frame that a signal handler returns to. All registers are in its `ucontext`.
    Signal,
    /// In code that may be freed: the rule is kept under [`compiled_word`](crate::jvm::compiled_word).
    Guard,
    /// A frame of the JVM's interpreter that has made a call.
    Interpreted,
    /// One that was interrupted.
    Interpreting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub offset: i32,
    /// Where the caller's `bp` is, in words from the CFA, or [`Self::UNCHANGED`].
    pub bp: i8,
    pub bx: i8,
    base: u8,
    /// Non-zero in the evaluation loop of Python, whose own frames are then worth reading.
    pub evaluates: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor is now at the caller.
    Caller,
    Root,
    Cut,
}

/// The key of a code address's rule. `space` changes whenever addresses may change meaning.
#[inline(always)]
pub const fn rule_key(space: u64, pc: u64) -> u64 {
    crate::mix(space, pc)
}

impl Rule {
    pub const UNCHANGED: i8 = i8::MAX;
    /// At a function's first instruction.
    pub const ENTRY: Self = Self::new(Base::Sp, 8);
    pub const FRAME_POINTER: Self = Self { bp: -2, ..Self::new(Base::Bp, 16) };
    pub const ROOT: Self = Self::new(Base::Root, 0);
    pub const UNKNOWN: Self = Self::new(Base::Unknown, 0);

    pub const fn new(base: Base, offset: i32) -> Self {
        Self { offset, bp: Self::UNCHANGED, bx: Self::UNCHANGED, base: base as u8, evaluates: 0 }
    }

    #[inline(always)]
    pub const fn is(&self, base: Base) -> bool {
        self.base == base as u8
    }

    /// For a frame of this size that starts by pushing `bp`.
    pub const fn pushed(bytes: i32) -> Self {
        Self { bp: -2, ..Self::new(Base::Sp, bytes) }
    }

    /// The two words are `number` bytes from the code, and `alive` words from that.
    pub const fn guard(number: i32, alive: i8) -> Self {
        Self { bp: alive, ..Self::new(Base::Guard, number) }
    }

    pub const fn saving_bx(self, bx: i8) -> Self {
        Self { bx, ..self }
    }

    pub const fn interpreted(interrupted: bool) -> Self {
        let base = if interrupted { Base::Interpreting } else { Base::Interpreted };
        Self { base: base as u8, ..Self::FRAME_POINTER }
    }

    #[inline(always)]
    pub const fn interprets(&self) -> bool {
        self.base >= Base::Interpreted as u8
    }

    /// Moves `cursor` to the calling frame.
    #[inline(always)]
    pub fn step(&self, cursor: &mut Cursor, memory: &mut impl Words) -> Step {
        if self.is(Base::Root) {
            return Step::Root;
        }
        let moved = if self.is(Base::Signal) {
            leave_handler(cursor, memory)
        } else {
            self.leave_call(cursor, memory)
        };
        moved.unwrap_or(Step::Cut)
    }

    #[inline(always)]
    fn leave_call(&self, cursor: &mut Cursor, memory: &mut impl Words) -> Option<Step> {
        let register = if self.is(Base::Sp) {
            cursor.sp
        } else if self.is(Base::Bx) {
            cursor.bx
        } else if self.is(Base::Unknown) {
            return None;
        } else {
            cursor.bp
        };
        let mut cfa = register.wrapping_add_signed(self.offset.into());
        let mut saved = cfa;
        if self.is(Base::AtBp) {
            saved = register;
            cfa = memory.word(cfa)?;
        }
        if cfa <= cursor.sp {
            return None;
        }
        if self.bx != Self::UNCHANGED {
            cursor.bx = memory.word(saved.wrapping_add_signed(i64::from(self.bx) * 8))?;
        }
        if self.bp != Self::UNCHANGED {
            cursor.bp = memory.word(saved.wrapping_add_signed(i64::from(self.bp) * 8))?;
        }
        let return_address = memory.word(cfa.wrapping_sub(8))?;
        cursor.pc = return_address.checked_sub(1)?;
        cursor.sp = cfa;
        if self.interprets() {
            // The interpreter stretches its caller's frame, and notes where that ended.
            cursor.sp = memory.word(cfa.wrapping_sub(24))?.max(cfa);
        }
        Some(Step::Caller)
    }
}

#[inline(always)]
fn leave_handler(cursor: &mut Cursor, memory: &mut impl Words) -> Option<Step> {
    let context = cursor.sp;
    cursor.bp = memory.word(context.wrapping_add(ucontext::BP))?;
    cursor.bx = memory.word(context.wrapping_add(ucontext::BX))?;
    cursor.sp = memory.word(context.wrapping_add(ucontext::SP))?;
    cursor.pc = memory.word(context.wrapping_add(ucontext::IP))?;
    Some(Step::Caller)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Stack(&'static [(u64, u64)]);

    impl Words for Stack {
        fn word(&mut self, address: u64) -> Option<u64> {
            self.0.iter().find(|(at, _)| *at == address).map(|(_, word)| *word)
        }
    }

    const START: Cursor = Cursor { pc: 1, sp: 0x100, bp: 0x140, bx: 7 };

    fn step(rule: Rule, stack: &'static [(u64, u64)]) -> (Step, Cursor) {
        let mut cursor = START;
        (rule.step(&mut cursor, &mut Stack(stack)), cursor)
    }

    #[test]
    fn a_call_frame_restores_what_it_saved() {
        let rule = Rule { bx: -2, ..Rule::new(Base::Sp, 32) };
        let caller = Cursor { pc: 0x4fff, sp: 0x120, bp: 0x140, bx: 9 };
        assert_eq!(step(rule, &[(0x110, 9), (0x118, 0x5000)]), (Step::Caller, caller));
    }

    #[test]
    fn a_realigned_frame_reads_its_cfa_from_the_stack() {
        let rule = Rule { bp: 0, ..Rule::new(Base::AtBp, -8) };
        let caller = Cursor { pc: 0x4fff, sp: 0x180, bp: 0x300, bx: 7 };
        let stack = &[(0x138, 0x180), (0x140, 0x300), (0x178, 0x5000)];
        assert_eq!(step(rule, stack), (Step::Caller, caller));
    }

    #[test]
    fn a_signal_frame_resumes_at_the_interrupted_instruction_on_any_stack() {
        let stack = &[(0x178, 1), (0x180, 2), (0x1a0, 0x40), (0x1a8, 0x5000)];
        let interrupted = Cursor { pc: 0x5000, sp: 0x40, bp: 1, bx: 2 };
        assert_eq!(step(Rule::new(Base::Signal, 0), stack), (Step::Caller, interrupted));
    }

    #[test]
    fn a_walk_that_would_go_backwards_or_read_nothing_is_cut() {
        assert_eq!(step(Rule::new(Base::Bx, 16), &[(15, 1)]).0, Step::Cut);
        assert_eq!(step(Rule::ENTRY, &[]).0, Step::Cut);
    }
}
