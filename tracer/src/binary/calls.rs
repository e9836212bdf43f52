//! Where the calls of a function end, for timing them without touching their return addresses.

use iced_x86::{FlowControl, Instruction};

use super::{Binary, Symbol};

const CALL_OPCODE: u8 = 0xe8;
const CALL_BYTES: usize = 5;
/// The first bytes of VEX, EVEX and XOP encodings, and the prefixes that uprobes refuse.
const UNPROBEABLE: [u8; 9] = [0xc4, 0xc5, 0x62, 0x8f, 0xf0, 0x26, 0x2e, 0x36, 0x3e];

pub struct Endings {
    /// The function's own `ret` instructions.
    pub returns: Vec<u64>,
    /// Whether it may also end in another function, which it jumps to.
    pub has_tail_calls: bool,
}

impl Binary {
    /// As with [`Self::exits`], decoding and the unwind table must agree on a `ret`.
    pub fn endings(&self, function: Symbol) -> Endings {
        let parts = self.parts(function);
        let returns = self.frameless(&parts, FlowControl::Return).unwrap_or_default();
        let computed = self.frameless(&parts, FlowControl::IndirectBranch);
        let leaves = |it: Instruction| match it.flow_control() {
            FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                !parts.iter().any(|part| part.contains(&it.near_branch_target()))
            }
            _ => false,
        };
        let has_tail_calls = returns.is_empty()
            || computed.is_none_or(|jumps| !jumps.is_empty())
            || self.body(&parts).any(leaves);
        Endings { has_tail_calls, returns }
    }

    /// Whether `address` follows a call, by decoding from the start of its function, and is an
    /// instruction that the kernel can probe.
    pub fn is_return_site(&self, address: u64) -> bool {
        let call = address.wrapping_sub(1);
        let function = self.function_at(call).or_else(|| Some(self.symbol_at(call)?.range()));
        let Some(function) = function.filter(|function| function.contains(&address)) else {
            return false;
        };
        let follows_call = self
            .instructions(&function)
            .take_while(|it| !it.is_invalid() && it.ip() < address)
            .any(|it| {
                it.next_ip() == address
                    && matches!(it.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
            });
        follows_call
            && self
                .bytes_at(address)
                .and_then(<[u8]>::first)
                .is_some_and(|first| !UNPROBEABLE.contains(first))
    }

    /// Where this binary's direct calls of `functions` return to.
    pub fn return_sites(&self, functions: &[u64]) -> Vec<u64> {
        let Some((start, text)) = self.section(".text").filter(|_| !functions.is_empty()) else {
            return Vec::new();
        };
        let site = |at: usize| {
            let distance = i32::from_le_bytes(*text.get(at + 1..)?.first_chunk()?);
            let next = start.wrapping_add((at + CALL_BYTES) as u64);
            functions.contains(&next.wrapping_add_signed(distance.into())).then_some(next)
        };
        memchr::memchr_iter(CALL_OPCODE, text)
            .filter_map(site)
            .filter(|&site| self.is_return_site(site))
            .collect()
    }
}
