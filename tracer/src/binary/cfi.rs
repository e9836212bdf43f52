//! Unwind rules from `.eh_frame`, looked up on demand: nothing is read until an address needs it.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Operation, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, X86_64,
};
use object::elf::PT_GNU_EH_FRAME;
use tracer_common::unwind::{Base, Rule};

use super::{Binary, derive};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// A program's entry stub is no longer than this.
const ENTRY_STUB_BYTES: u64 = 96;
/// `mov rax, 15; syscall`: `rt_sigreturn`.
const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];

struct Entry<'a> {
    section: EhFrame<Slice<'a>>,
    bases: BaseAddresses,
    description: FrameDescriptionEntry<Slice<'a>>,
}

impl Binary {
    fn frame_entry(&self, address: u64) -> Option<Entry<'_>> {
        let cie = EhFrame::cie_from_offset;
        let Some(index) = self.segment_address(PT_GNU_EH_FRAME) else {
            // Static programs often lack the index.
            let (start, bytes) = self.section(".eh_frame")?;
            let (section, bases) =
                (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(start));
            let description = section.fde_for_address(&bases, address, cie).ok()?;
            return Some(Entry { section, bases, description });
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(index);
        let index = EhFrameHdr::new(self.bytes_at(index)?, LittleEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let (section, bases) =
            (EhFrame::new(self.bytes_at(start)?, LittleEndian), bases.set_eh_frame(start));
        let pointer = index.table()?.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = gimli::EhFrameOffset(pointer.checked_sub(start)? as usize);
        let description = section.fde_from_offset(&bases, offset, cie).ok()?;
        description.contains(address).then_some(Entry { section, bases, description })
    }

    /// The piece of a function that `address` is in, by the unwind table.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let description = self.frame_entry(address)?.description;
        Some(description.initial_address()..description.end_address())
    }

    /// How to leave the frame of the instruction at `address`.
    pub fn rule(&self, address: u64) -> Rule {
        match self.frame_entry(address) {
            Some(entry) => entry.rule(address).unwrap_or(Rule::UNKNOWN),
            None => self.rule_without_table(address),
        }
    }

    fn rule_without_table(&self, address: u64) -> Rule {
        if self
            .bytes_at(address.wrapping_add(1))
            .is_some_and(|code| code.starts_with(SIGNAL_RETURN))
        {
            return Rule::new(Base::Signal, 0);
        }
        if let Some(function) =
            self.symbol_at(address).filter(|symbol| symbol.address != self.entry())
        {
            let code = self.code(&function.range());
            return code
                .and_then(|code| derive::rule(code, function.address, address))
                .unwrap_or(Rule::UNKNOWN);
        }
        // The dynamic loader's entry, under every library's constructors, has no table.
        let in_stub = self.entry() != 0 && address.wrapping_sub(self.entry()) < ENTRY_STUB_BYTES;
        if in_stub && self.frame_entry(self.entry()).is_none() { Rule::ROOT } else { Rule::UNKNOWN }
    }
}

impl Entry<'_> {
    fn rule(&self, address: u64) -> Option<Rule> {
        if self.description.is_signal_trampoline() {
            return Some(Rule::new(Base::Signal, 0));
        }
        let mut context = UnwindContext::new();
        let row = self
            .description
            .unwind_info_for_address(&self.section, &self.bases, &mut context, address)
            .ok()?;
        match row.register(X86_64::RA) {
            Some(RegisterRule::Offset(-8)) => {}
            None | Some(RegisterRule::Undefined) => return Some(Rule::ROOT),
            Some(_) => return None,
        }
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (Base::Sp, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (Base::Bp, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBX, offset } => (Base::Bx, offset),
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => self.computed_cfa(expression, address)?,
        };
        let slot = |register: Register| {
            let bytes = match row.register(register) {
                None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => {
                    return Some(Rule::UNCHANGED);
                }
                Some(RegisterRule::Offset(bytes)) if base != Base::AtBp => bytes,
                Some(RegisterRule::Expression(expression)) if base == Base::AtBp => {
                    match self.operations(expression)?[..] {
                        [Operation::RegisterOffset { register: X86_64::RBP, offset, .. }] => offset,
                        _ => return None,
                    }
                }
                Some(_) => return None,
            };
            i8::try_from(bytes / 8).ok().filter(|&words| words != Rule::UNCHANGED)
        };
        let mut rule = Rule::new(base, offset.try_into().ok()?);
        rule.bp = slot(X86_64::RBP)?;
        // Only the loader's lazy binding finds its frame by `bx`, and what it calls is ordinary.
        rule.bx = slot(X86_64::RBX).unwrap_or(Rule::UNCHANGED);
        Some(rule)
    }

    fn operations(&self, expression: UnwindExpression<usize>) -> Option<Vec<Operation<Slice<'_>>>> {
        let mut operations =
            expression.get(&self.section).ok()?.operations(self.description.cie().encoding());
        std::iter::from_fn(|| operations.next().transpose()).take(16).collect::<Result<_, _>>().ok()
    }

    /// The two expressions that compilers and linkers write.
    fn computed_cfa(
        &self,
        expression: UnwindExpression<usize>,
        address: u64,
    ) -> Option<(Base, i64)> {
        use Operation::{Deref, RegisterOffset, UnsignedConstant};
        match self.operations(expression)?[..] {
            [RegisterOffset { register: X86_64::RBP, offset, .. }, Deref { .. }] => {
                Some((Base::AtBp, offset))
            }
            // A PLT entry, which pushes a word part of the way through.
            [
                RegisterOffset { register: X86_64::RSP, offset, .. },
                RegisterOffset { register: X86_64::RA, .. },
                UnsignedConstant { value: mask },
                Operation::And,
                UnsignedConstant { value: pushed },
                Operation::Ge,
                ..,
            ] => {
                Some((Base::Sp, offset.checked_add(if address & mask >= pushed { 8 } else { 0 })?))
            }
            _ => None,
        }
    }
}
