//! An unwind rule for code that has no table, such as hand-written assembly, by following what
//! each instruction from the function's entry does to the stack.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess,
    Register,
};
use tracer_common::unwind::{Base, Rule};

/// Distances below the canonical frame address, in bytes.
#[derive(Clone, Copy)]
struct Frame {
    /// Unknown once the stack has been realigned, or has grown by a variable amount.
    sp: Option<i64>,
    /// Set while `bp` is the frame pointer.
    bp: Option<i64>,
    /// Where the caller's `bp` is saved.
    saved_bp: Option<i64>,
}

/// The rule at `address` in the function whose `code` begins at `start`.
pub fn rule(code: &[u8], start: u64, address: u64) -> Option<Rule> {
    let mut decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    let (mut seen, mut info) = (vec![false; code.len()], InstructionInfoFactory::new());
    let mut pending = vec![(start, Frame { sp: Some(8), bp: None, saved_bp: None })];
    while let Some((ip, frame)) = pending.pop() {
        let position = ip.wrapping_sub(start) as usize;
        if seen.get_mut(position).is_none_or(|seen| std::mem::replace(seen, true)) {
            continue;
        }
        decoder.set_position(position).ok()?;
        decoder.set_ip(ip);
        let instruction = decoder.decode();
        if (ip..instruction.next_ip()).contains(&address) {
            return frame.rule();
        }
        let Some(after) = frame.after(&instruction, &mut info) else { continue };
        let flow = instruction.flow_control();
        if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
            pending.push((instruction.near_branch_target(), after));
        }
        if matches!(
            flow,
            FlowControl::Next
                | FlowControl::ConditionalBranch
                | FlowControl::Call
                | FlowControl::IndirectCall
        ) {
            pending.push((instruction.next_ip(), after));
        }
    }
    None
}

impl Frame {
    fn rule(self) -> Option<Rule> {
        let (base, offset) = self
            .bp
            .map(|offset| (Base::Bp, offset))
            .or(self.sp.map(|offset| (Base::Sp, offset)))?;
        let mut rule = Rule::new(base, offset.try_into().ok()?);
        if let Some(saved) = self.saved_bp {
            rule.bp = (-saved / 8).try_into().ok()?;
        }
        Some(rule)
    }

    /// `None` if the caller's `bp` is lost.
    fn after(self, instruction: &Instruction, info: &mut InstructionInfoFactory) -> Option<Self> {
        use Register::{RBP, RSP};
        let grown = |bytes: i64| self.sp.map(|sp| sp.saturating_add(bytes));
        let immediate = || instruction.immediate(1) as i64;
        Some(match (instruction.code(), instruction.op0_register(), instruction.op1_register()) {
            _ if matches!(
                instruction.flow_control(),
                FlowControl::Call | FlowControl::IndirectCall
            ) =>
            {
                self
            }
            (Code::Push_r64, RBP, _) => {
                Self { sp: grown(8), saved_bp: self.saved_bp.or(grown(8)), ..self }
            }
            (Code::Pop_r64, RBP, _) => {
                Self { sp: self.saved_bp.map(|saved| saved - 8), bp: None, saved_bp: None }
            }
            (Code::Leaveq, ..) => Self { sp: self.bp.map(|bp| bp - 8), bp: None, saved_bp: None },
            (Code::Mov_rm64_r64 | Code::Mov_r64_rm64, RBP, RSP) if self.saved_bp.is_some() => {
                Self { bp: self.sp, ..self }
            }
            (Code::Mov_rm64_r64 | Code::Mov_r64_rm64, RSP, RBP) => Self { sp: self.bp, ..self },
            (Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32, RSP, _) => {
                Self { sp: grown(immediate()), ..self }
            }
            (Code::Add_rm64_imm8 | Code::Add_rm64_imm32, RSP, _) => {
                Self { sp: grown(-immediate()), ..self }
            }
            _ => {
                let used = info.info(instruction).used_registers();
                let writes = |register| {
                    let reads = |access| {
                        matches!(
                            access,
                            OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
                        )
                    };
                    used.iter().any(|used| {
                        used.register().full_register() == register && !reads(used.access())
                    })
                };
                let pushed = -i64::from(instruction.stack_pointer_increment());
                let sp = if pushed == 0 && writes(RSP) { None } else { grown(pushed) };
                let bp = if writes(RBP) { self.saved_bp.map(|_| None)? } else { self.bp };
                Self { sp, bp, ..self }
            }
        })
    }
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_are_entered_with_the_return_address_on_top(code in prop::collection::vec(any::<u8>(), 1..200), at in 0u64..200) {
            rule(&code, 0x1000, 0x1000 + at);
            prop_assert_eq!(rule(&code, 0x1000, 0x1000), Some(Rule::ENTRY));
        }
    }
}
