//! Following a function's jumps: to its cold parts, and to every instruction that it returns by.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use object::elf::{Rela64, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian as LE, slice_from_all_bytes};
use tracer_common::unwind::Rule;

use super::{Binary, Symbol};

/// A function that reaches more pieces than this by jumps alone is not worth following further.
const MAX_PIECES: usize = 32;
const PLT_ENTRY_BYTES: u64 = 16;

impl Binary {
    pub fn instructions(&self, range: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'_> {
        Decoder::with_ip(
            64,
            self.code(range).unwrap_or_default(),
            range.start,
            DecoderOptions::NONE,
        )
        .into_iter()
    }

    /// The binary's own function that the PLT entry at `entry` leads to. A library calls the
    /// functions that it exports this way too.
    fn through_plt(&self, entry: u64) -> Option<u64> {
        let mut start = self.instructions(&(entry..entry.saturating_add(PLT_ENTRY_BYTES)));
        let jump = start.find(|it| it.mnemonic() != Mnemonic::Endbr64)?;
        let slot = (jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand())
            .then(|| jump.ip_rel_memory_address())?;
        let relocations: &[Rela64<LE>] = slice_from_all_bytes(self.section(".rela.plt")?.1).ok()?;
        let symbols: &[Sym64<LE>] = slice_from_all_bytes(self.section(".dynsym")?.1).ok()?;
        let relocation = relocations.iter().find(|it| it.r_offset.get(LE) == slot)?;
        let symbol = symbols.get(relocation.r_sym(LE, false) as usize)?;
        (!symbol.is_undefined(LE)).then(|| symbol.st_value(LE))
    }

    /// `function`, and the pieces of code that it reaches by jumps to targets that are `wanted`.
    fn pieces(&self, function: Symbol, wanted: impl Fn(u64) -> bool) -> Vec<Range<u64>> {
        let mut pieces = vec![function.range()];
        let mut done = 0;
        while let Some(piece) = pieces.get(done).cloned() {
            done += 1;
            for jump in self
                .instructions(&piece)
                .filter(|it| it.is_jcc_short_or_near() || it.is_jmp_short_or_near())
            {
                let target = jump.near_branch_target();
                let target = self.through_plt(target).unwrap_or(target);
                let new = !pieces.iter().any(|known| known.contains(&target));
                if new && pieces.len() < MAX_PIECES && wanted(target) {
                    pieces.extend(self.function_at(target));
                }
            }
        }
        pieces
    }

    /// All the code that runs in the function's own frame. The compiler moves what is rarely
    /// run far away, where a stripped binary has no name for it.
    pub fn parts(&self, function: Symbol) -> Vec<Range<u64>> {
        self.pieces(function, |target| self.rule(target).offset != Rule::ENTRY.offset)
    }

    /// The `ret` instructions that end a call of `function`, its tail calls' included.
    ///
    /// A probe in the middle of an instruction would corrupt the job. So one is only given where
    /// decoding and the unwind table agree that the frame has just been taken down.
    pub fn exits(&self, function: Symbol) -> Vec<u64> {
        let pieces = self.pieces(function, |_| true);
        let decoded = pieces
            .iter()
            .flat_map(|piece| self.instructions(piece).take_while(|it| !it.is_invalid()));
        let returns =
            decoded.filter(|it| it.flow_control() == FlowControl::Return).map(|it| it.ip());
        returns.filter(|&address| self.rule(address).offset == Rule::ENTRY.offset).collect()
    }
}
