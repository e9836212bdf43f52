//! The rule of compiled code that was interrupted while it built or took down its frame.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use tracer_common::unwind::Rule;

fn decode(code: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::new(64, code, DecoderOptions::NONE).into_iter()
}

/// After `code`, which is the start of a method.
pub fn entering(code: &[u8]) -> Rule {
    let mut rule = Rule::ENTRY;
    for instruction in decode(code) {
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Push, Register::RBP) => rule = Rule::pushed(16),
            (Mnemonic::Sub, Register::RSP) => {
                let bytes = instruction.try_immediate(1).unwrap_or(0) as i32;
                rule.offset = rule.offset.wrapping_add(bytes);
            }
            _ => {}
        }
    }
    rule
}

/// Before `code`, if that is the rest of an epilogue: `pop rbp`, a poll for a safepoint, `ret`.
pub fn leaving(code: &[u8]) -> Option<Rule> {
    let mut rule = Rule::ENTRY;
    for instruction in decode(code) {
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Pop, Register::RBP) => rule = Rule::pushed(16),
            (Mnemonic::Cmp, _) if instruction.memory_base() == Register::R15 => {}
            (Mnemonic::Ja | Mnemonic::Jne, _) => {}
            (Mnemonic::Ret, _) => return Some(rule),
            _ => break,
        }
    }
    None
}

/// For a stub that keeps a frame pointer, after `code`. The one that guards a method's entry pushes
/// a word before it builds its frame.
pub fn in_stub(code: &[u8]) -> Rule {
    const ENTER: &[u8] = b"\x55\x48\x8b\xec";
    const PUSH_MINUS_ONE: &[u8] = b"\x68\xff\xff\xff\xff";
    let mut rule = Rule::FRAME_POINTER;
    if memchr::memmem::rfind(code, ENTER).is_some_and(|at| code[..at].ends_with(PUSH_MINUS_ONE)) {
        (rule.offset, rule.bp) = (rule.offset + 8, rule.bp - 1);
    }
    rule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_grows_with_each_instruction_of_the_prologue() {
        // mov [rsp-0x14000], eax; push rbp; sub rsp, 0x30
        let code = b"\x89\x84\x24\x00\xc0\xfe\xff\x55\x48\x83\xec\x30";
        assert_eq!([7, 8, 12].map(|end| entering(&code[..end]).offset), [8, 16, 64]);
    }

    #[test]
    fn a_word_below_a_stubs_return_address_is_passed_over() {
        let barrier = b"\x68\xff\xff\xff\xff\x55\x48\x8b\xec\x53";
        assert_eq!((in_stub(barrier).offset, in_stub(barrier).bp), (24, -3));
        assert_eq!(in_stub(&[&barrier[..], &barrier[5..]].concat()), Rule::FRAME_POINTER);
    }

    #[test]
    fn a_frame_is_whole_until_the_stack_pointer_has_moved() {
        // add rsp, 0x30; pop rbp; cmp rsp, [r15+0x28]; ja; ret
        let code = b"\x48\x83\xc4\x30\x5d\x49\x3b\x67\x28\x77\x01\xc3";
        let offsets = [0, 4, 5, 11].map(|start| leaving(&code[start..]).map(|rule| rule.offset));
        assert_eq!(offsets, [None, Some(16), Some(8), Some(8)]);
    }
}
