//! Choosing the instruction that a function's probe sits on.
//!
//! The kernel emulates a probed `push`, jump or `nop`. Anything else it single-steps, at over ten
//! times the cost. So the probe goes on the first emulated instruction that every call passes
//! exactly once, with its arguments and its caller's frame still to be found; else on the entry.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register,
};
use tracer_common::arch::reg;

use super::{Binary, MAX_FUNCTION_BYTES, Symbol};

const MAX_PROLOGUE: usize = 24;

/// What a probe must be able to do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    /// The positions of the arguments to read.
    pub arguments: [Option<u8>; 4],
    /// A return probe shares the site, so the return address must be on top of the stack.
    pub returns: bool,
    /// A call whose first argument is null may go unseen.
    pub skips_null: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProbeSite {
    pub address: u64,
    /// Where each of the needed arguments is, as an index into the saved registers.
    pub registers: [Option<u8>; 4],
    /// How far the stack has grown since the call.
    pub stack_words: u16,
    pub emulated: bool,
}

impl Binary {
    /// `None` if the symbol is not code.
    pub fn probe_site(&self, function: Symbol, needs: Needs) -> Option<ProbeSite> {
        let code = self.code(&Symbol { size: function.size.max(1), ..function }.range())?;
        Some(choose(code, function.address, needs))
    }
}

fn choose(code: &[u8], address: u64, needs: Needs) -> ProbeSite {
    // In a function too long to decode, a jump may lead back to any instruction but the first.
    let code = if code.len() > MAX_FUNCTION_BYTES { &[] } else { code };
    let body: Vec<Instruction> =
        Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().collect();
    let joins = |ip| body.iter().any(|other| other.near_branch_target() == ip);
    let mut state = State::at_entry();
    let entry = state.site(address, needs, false).expect("nothing is lost at the entry");
    // The test for null, in case nothing after it will do.
    let mut null_test = None;
    let mut previous: Option<&Instruction> = None;
    for instruction in body.iter().take(MAX_PROLOGUE) {
        if previous.is_some() && joins(instruction.ip()) {
            break;
        }
        let Some(site) = state.site(instruction.ip(), needs, true) else { break };
        let tests_null = instruction.mnemonic() == Mnemonic::Je
            && previous.is_some_and(|test| state.tests_first_argument(test));
        if needs.skips_null && tests_null && null_test.is_none() {
            null_test = Some(site);
        } else if is_emulated(instruction) {
            return site;
        } else if !state.pass(instruction) {
            break;
        }
        previous = Some(instruction);
    }
    null_test.unwrap_or(entry)
}

/// As in `branch_setup_xol_ops` and `push_setup_xol_ops` of Linux 6.1, less `call`.
fn is_emulated(instruction: &Instruction) -> bool {
    match instruction.code() {
        Code::Push_r64 => instruction.len() == 1 || instruction.op0_register() >= Register::R8,
        Code::Nopd => instruction.len() == 1,
        _ => instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near(),
    }
}

/// The registers that a probe can name, and their indices among the saved ones.
const REGISTERS: [(Register, u8); 15] = [
    (Register::RDI, reg::DI),
    (Register::RSI, reg::SI),
    (Register::RDX, reg::DX),
    (Register::RCX, reg::CX),
    (Register::R8, reg::R8),
    (Register::R9, reg::R9),
    (Register::RBP, reg::BP),
    (Register::RBX, reg::BX),
    (Register::RAX, reg::AX),
    (Register::R10, reg::R10),
    (Register::R11, reg::R11),
    (Register::R12, reg::R12),
    (Register::R13, reg::R13),
    (Register::R14, reg::R14),
    (Register::R15, reg::R15),
];

/// What the instructions so far have done.
struct State {
    /// For each of [`REGISTERS`], the argument that it holds.
    holds: [Option<u8>; REGISTERS.len()],
    stack_bytes: u64,
    info: InstructionInfoFactory,
}

impl State {
    fn at_entry() -> Self {
        let holds =
            std::array::from_fn(|index| (index < reg::ARGUMENTS.len()).then_some(index as u8));
        Self { holds, stack_bytes: 0, info: InstructionInfoFactory::new() }
    }

    fn index(register: Register) -> Option<usize> {
        REGISTERS.iter().position(|(known, _)| *known == register)
    }

    fn site(&self, address: u64, needs: Needs, emulated: bool) -> Option<ProbeSite> {
        let mut registers = [None; 4];
        for (register, argument) in registers.iter_mut().zip(needs.arguments) {
            if argument.is_some() {
                *register =
                    Some(REGISTERS[self.holds.iter().position(|held| *held == argument)?].1);
            }
        }
        let reachable =
            self.stack_bytes == 0 || (!needs.returns && self.stack_bytes.is_multiple_of(8));
        let stack_words = i16::try_from(self.stack_bytes / 8).ok().filter(|_| reachable)? as u16;
        Some(ProbeSite { address, registers, stack_words, emulated })
    }

    fn tests_first_argument(&self, test: &Instruction) -> bool {
        test.code() == Code::Test_rm64_r64
            && test.op0_register() == test.op1_register()
            && Self::index(test.op0_register()).is_some_and(|index| self.holds[index] == Some(0))
    }

    /// Applies an instruction. Returns false if the probe cannot go beyond it.
    fn pass(&mut self, instruction: &Instruction) -> bool {
        if instruction.flow_control() != FlowControl::Next {
            return false;
        }
        let (to, from) = (instruction.op0_register(), instruction.op1_register());
        if to == Register::RSP
            && matches!(instruction.code(), Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32)
        {
            self.stack_bytes = self.stack_bytes.saturating_add(instruction.immediate(1));
            return true;
        }
        let copies =
            instruction.mnemonic() == Mnemonic::Mov && instruction.op1_kind() == OpKind::Register;
        let copied = Self::index(from).filter(|_| copies).and_then(|index| self.holds[index]);
        for used in self.info.info(instruction).used_registers() {
            if matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
            {
                continue;
            }
            let register = used.register().full_register();
            // The stack walk starts from these.
            if matches!(register, Register::RSP | Register::RBP | Register::RBX) {
                return false;
            }
            if let Some(index) = Self::index(register) {
                self.holds[index] = copied;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: [Option<u8>; 4] = [Some(0), None, None, None];
    const FREE: Needs = Needs { arguments: FIRST, returns: false, skips_null: true };
    const MALLOC: Needs = Needs { arguments: FIRST, returns: true, skips_null: false };

    fn site(code: &[u8], needs: Needs) -> (u64, Option<u8>, u16, bool) {
        let site = choose(code, 0x1000, needs);
        (site.address - 0x1000, site.registers[0], site.stack_words, site.emulated)
    }

    #[test]
    fn free_is_probed_after_its_test_for_null() {
        // test rdi,rdi; je +2; push rbp; pop rbp; ret
        let code = [0x48, 0x85, 0xff, 0x74, 2, 0x55, 0x5d, 0xc3];
        assert_eq!(site(&code, FREE), (5, Some(reg::DI), 0, true));
        assert_eq!(site(&code, MALLOC), (3, Some(reg::DI), 0, true));
    }

    #[test]
    fn an_argument_is_followed_into_another_register() {
        // endbr64; mov rax,rdi; xor edi,edi; push r12
        let code = [0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x89, 0xf8, 0x31, 0xff, 0x41, 0x54];
        assert_eq!(site(&code, MALLOC), (9, Some(reg::AX), 0, true));
    }

    #[test]
    fn a_lost_argument_means_the_entry() {
        // add rdi,15; push rbp
        assert_eq!(site(&[0x48, 0x83, 0xc7, 15, 0x55], MALLOC), (0, Some(reg::DI), 0, false));
        // mov eax,edi (half of it); xor edi,edi; push rbp
        assert_eq!(site(&[0x89, 0xf8, 0x31, 0xff, 0x55], MALLOC), (0, Some(reg::DI), 0, false));
    }

    #[test]
    fn a_return_probe_needs_the_stack_as_it_was() {
        // sub rsp,24; jne +0
        let code = [0x48, 0x83, 0xec, 24, 0x75, 0, 0xc3];
        assert_eq!(site(&code, FREE), (4, Some(reg::DI), 3, true));
        assert_eq!(site(&code, MALLOC), (0, Some(reg::DI), 0, false));
    }

    #[test]
    fn the_inside_of_a_loop_is_never_chosen() {
        // xor eax,eax; again: inc eax; jne again
        assert_eq!(
            site(&[0x31, 0xc0, 0xff, 0xc0, 0x75, 0xfc], MALLOC),
            (0, Some(reg::DI), 0, false)
        );
    }

    #[test]
    fn a_system_call_is_not_passed() {
        // mov eax,11; syscall; jae +0
        assert_eq!(
            site(&[0xb8, 11, 0, 0, 0, 0x0f, 0x05, 0x73, 0], FREE),
            (0, Some(reg::DI), 0, false)
        );
    }
}
