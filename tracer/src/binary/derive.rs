//! Unwind rules for a function that has no table, from its instructions.
//!
//! The kernels of MKL and OpenBLAS are written by hand, and are where a numerical job spends its
//! time. Every path from the entry is followed, keeping track of where the frame is.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess,
    Register,
};
use tracer_common::unwind::{Base, Rule};

use super::MAX_FUNCTION_BYTES;

/// The registers that a rule can count from.
const BASES: [(Register, Base); 3] =
    [(Register::RSP, Base::Sp), (Register::RBP, Base::Bp), (Register::RBX, Base::Bx)];
const SP: usize = 0;
const BP: usize = 1;
const BX: usize = 2;

/// What one of [`BASES`] holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Callers,
    /// The address so far below the CFA.
    Below(i64),
    Unknown,
}

impl Value {
    fn plus(self, bytes: i64) -> Self {
        match self {
            Self::Below(distance) => Self::Below(distance.wrapping_sub(bytes)),
            _ => Self::Unknown,
        }
    }
}

/// Before an instruction.
#[derive(Clone, Copy)]
struct Frame {
    values: [Value; 3],
    /// Where the caller's value of each is kept.
    saved: [Value; 3],
}

fn index(register: Register) -> Option<usize> {
    BASES.iter().position(|(base, _)| *base == register)
}

impl Frame {
    const AT_ENTRY: Self = Self {
        values: [Value::Below(8), Value::Callers, Value::Callers],
        saved: [Value::Unknown; 3],
    };

    fn value(&self, register: Register) -> Value {
        index(register).map_or(Value::Unknown, |index| self.values[index].plus(0))
    }

    fn address(&self, it: &Instruction) -> Value {
        let base =
            if it.memory_index() == Register::None { it.memory_base() } else { Register::None };
        self.value(base).plus(it.memory_displacement64() as i64)
    }

    fn store(&mut self, register: Register, at: Value) {
        if let Some(index) = index(register).filter(|&index| self.values[index] == Value::Callers) {
            self.saved[index] = at;
        }
    }

    fn load(&self, register: Register, at: Value) -> Value {
        let restores =
            at != Value::Unknown && index(register).is_some_and(|index| self.saved[index] == at);
        if restores { Value::Callers } else { Value::Unknown }
    }

    fn after(self, it: &Instruction, info: &mut InstructionInfoFactory) -> Self {
        let (mut next, to, from) = (self, it.op0_register(), it.op1_register());
        if matches!(it.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            return next;
        }
        for used in info.info(it).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
                && let Some(index) = index(used.register().full_register())
            {
                next.values[index] = Value::Unknown;
            }
        }
        if it.stack_pointer_increment() != 0 {
            next.values[SP] = self.values[SP].plus(it.stack_pointer_increment().into());
        }
        let result = match it.code() {
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 => {
                self.value(to).plus(it.immediate(1) as i64)
            }
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => {
                self.value(to).plus(-(it.immediate(1) as i64))
            }
            Code::Lea_r64_m => self.address(it),
            Code::Mov_r64_rm64 if from == Register::None => self.load(to, self.address(it)),
            Code::Mov_r64_rm64 | Code::Mov_rm64_r64 if to != Register::None => self.value(from),
            Code::Pop_r64 => self.load(to, self.values[SP]),
            Code::Mov_rm64_r64 => {
                next.store(from, self.address(it));
                return next;
            }
            Code::Push_r64 => {
                next.store(to, next.values[SP]);
                return next;
            }
            Code::Leaveq => {
                next.values[SP] = self.values[BP].plus(8);
                next.values[BP] = self.load(Register::RBP, self.values[BP]);
                return next;
            }
            _ => return next,
        };
        if let Some(index) = index(to) {
            next.values[index] = result;
        }
        next
    }

    fn rule(&self) -> Option<Rule> {
        let base = |(&value, (_, base))| match value {
            Value::Below(distance) => Some(Rule::new(base, distance.try_into().ok()?)),
            _ => None,
        };
        let mut rule = self.values.iter().zip(BASES).find_map(base)?;
        let slot = |index: usize| match (self.values[index], self.saved[index]) {
            (Value::Callers, _) => Some(Rule::UNCHANGED),
            (_, Value::Below(distance)) => i8::try_from(-(distance / 8)).ok(),
            _ => None,
        };
        (rule.bp, rule.bx) = (slot(BP)?, slot(BX).unwrap_or(Rule::UNCHANGED));
        Some(rule)
    }
}

/// The rule at `address` in the function whose `code` begins at `entry`. There is none if no path
/// gets there, or if one returns with the stack other than it was: the symbol is then no entry.
pub fn rule(code: &[u8], entry: u64, address: u64) -> Option<Rule> {
    let offset = address.checked_sub(entry)?;
    if offset == 0 {
        return Some(Rule::ENTRY);
    }
    let mut seen = vec![false; Some(code.len()).filter(|&bytes| bytes <= MAX_FUNCTION_BYTES)?];
    let (mut info, mut found) = (InstructionInfoFactory::new(), None);
    let mut paths = vec![(0, Frame::AT_ENTRY)];
    while let Some((start, mut frame)) = paths.pop() {
        for it in Decoder::with_ip(
            64,
            code.get(start as usize..).unwrap_or_default(),
            start,
            DecoderOptions::NONE,
        ) {
            if it.is_invalid() || std::mem::replace(&mut seen[it.ip() as usize], true) {
                break;
            }
            if (it.ip()..it.next_ip()).contains(&offset) {
                found = Some(frame);
            }
            match it.flow_control() {
                FlowControl::Return if matches!(frame.values[SP], Value::Below(bytes) if bytes != 8) =>
                {
                    return None;
                }
                FlowControl::Return
                | FlowControl::IndirectBranch
                | FlowControl::Exception
                | FlowControl::Interrupt => break,
                FlowControl::UnconditionalBranch => {
                    paths.push((it.near_branch_target(), frame));
                    break;
                }
                _ => frame = frame.after(&it, &mut info),
            }
            if it.flow_control() == FlowControl::ConditionalBranch {
                paths.push((it.near_branch_target(), frame));
            }
        }
    }
    found?.rule()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_frame_is_followed_through_branches_and_its_epilogue() {
        // push rbx; sub rsp,16; je +5; call +0; add rsp,16; pop rbx; ret
        let code = [
            0x53, 0x48, 0x83, 0xec, 16, 0x74, 5, 0xe8, 0, 0, 0, 0, 0x48, 0x83, 0xc4, 16, 0x5b, 0xc3,
        ];
        let offsets = [0, 1, 11, 16, 17].map(|address| rule(&code, 0, address).unwrap().offset);
        assert_eq!(offsets, [8, 16, 32, 16, 8]);
    }

    #[test]
    fn a_realigned_stack_needs_a_frame_pointer() {
        // push rbp; mov rbp,rsp; and rsp,-64; nop
        let code = [0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xe4, 0xc0, 0x90];
        assert_eq!(rule(&code, 0, 8), Some(Rule::FRAME_POINTER));
        assert_eq!(rule(&code[4..], 0, 4), None);
    }

    #[test]
    fn registers_saved_by_moves_are_found_on_every_path() {
        let code = [
            0x48, 0x83, 0xec, 0x20, // sub rsp,32
            0x48, 0x89, 0x6c, 0x24, 0x08, // mov [rsp+8],rbp
            0x31, 0xed, // xor ebp,ebp
            0x74, 0x05, // je +5
            0x48, 0x83, 0xc4, 0x20, 0xc3, // add rsp,32; ret
            0x90, 0xeb, 0xf8, // nop; jmp -8
        ];
        assert_eq!(rule(&code, 0, 0), Some(Rule::ENTRY));
        assert_eq!(rule(&code, 0, 4), Some(Rule::new(Base::Sp, 40)));
        let body = rule(&code, 0, 18).unwrap();
        assert_eq!((body.is(Base::Sp), body.offset, body.bp), (true, 40, -4));
    }

    #[test]
    fn a_realigned_stack_is_counted_from_the_register_that_kept_the_old_one() {
        // push rbx; mov rbx,rsp; and rsp,-64; nop; mov rsp,rbx; pop rbx; ret
        let code =
            [0x53, 0x48, 0x89, 0xe3, 0x48, 0x83, 0xe4, 0xc0, 0x90, 0x48, 0x89, 0xdc, 0x5b, 0xc3];
        let body = rule(&code, 0, 8).unwrap();
        assert_eq!((body.is(Base::Bx), body.offset, body.bx), (true, 16, -2));
        assert_eq!(rule(&code, 0, 13), Some(Rule::ENTRY));
    }

    #[test]
    fn code_that_is_entered_with_a_frame_gets_no_rule() {
        // nop; pop rbx; ret
        assert_eq!(rule(&[0x90, 0x5b, 0xc3], 0, 1), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_are_entered_with_the_return_address_on_top(code in prop::collection::vec(any::<u8>(), 1..200), at in 0u64..200) {
            rule(&code, 0x1000, 0x1000 + at);
            prop_assert_eq!(rule(&code, 0x1000, 0x1000), Some(Rule::ENTRY));
        }
    }
}
