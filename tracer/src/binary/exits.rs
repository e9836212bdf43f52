//! Following a function's jumps: to its cold parts, and to every instruction that it returns by.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use object::elf::{Rela64, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian as LE, slice_from_all_bytes};
use tracer_common::unwind::Rule;

use super::{Binary, MAX_FUNCTION_BYTES, Symbol};

/// A function that reaches more pieces than this by jumps alone is not worth following further.
const MAX_PIECES: usize = 32;
/// Nor is one with more returns, or computed jumps, than this. CPython has several hundred.
const MAX_EXITS: usize = 4096;
/// How many addresses of a function are looked up where there may be no unwind table, so that each
/// costs a pass over the symbols and the code.
const MAX_LOOKUPS: usize = 256;
const PLT_ENTRY_BYTES: u64 = 16;

impl Binary {
    pub fn instructions(&self, range: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'_> {
        let code = self.code(range).unwrap_or_default();
        let code = &code[..code.len().min(MAX_FUNCTION_BYTES)];
        Decoder::with_ip(64, code, range.start, DecoderOptions::NONE).into_iter()
    }

    /// The instructions of each piece, up to the first that is none.
    pub(super) fn body(&self, pieces: &[Range<u64>]) -> impl Iterator<Item = Instruction> {
        pieces.iter().flat_map(|piece| self.instructions(piece).take_while(|it| !it.is_invalid()))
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
        let (mut done, mut tried) = (0, Vec::new());
        let has = |pieces: &[Range<u64>], target| pieces.iter().any(|it| it.contains(&target));
        while let Some(piece) = pieces.get(done).cloned() {
            done += 1;
            for jump in self
                .instructions(&piece)
                .filter(|it| it.is_jcc_short_or_near() || it.is_jmp_short_or_near())
            {
                let target = jump.near_branch_target();
                if has(&pieces, target) || tried.contains(&target) {
                    continue;
                }
                if pieces.len() == MAX_PIECES || tried.len() == MAX_LOOKUPS {
                    return pieces;
                }
                tried.push(target);
                let target = self.through_plt(target).unwrap_or(target);
                if !has(&pieces, target) && wanted(target) {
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
    pub fn exits(&self, function: Symbol) -> Vec<u64> {
        self.frameless(&self.pieces(function, |_| true), FlowControl::Return).unwrap_or_default()
    }

    /// The instructions of a kind that run with the frame taken down; `None` if there are too many
    /// to look up.
    ///
    /// A probe in the middle of an instruction would corrupt the job. So one is only given where
    /// decoding and the unwind table agree.
    pub(super) fn frameless(&self, pieces: &[Range<u64>], kind: FlowControl) -> Option<Vec<u64>> {
        let found = self.body(pieces).filter(|it| it.flow_control() == kind);
        let mut found: Vec<u64> = found.map(|it| it.ip()).take(MAX_EXITS + 1).collect();
        let without_table = found.iter().filter(|&&address| self.function_at(address).is_none());
        if found.len() > MAX_EXITS || without_table.count() > MAX_LOOKUPS {
            return None;
        }
        found.retain(|&address| self.rule(address).offset == Rule::ENTRY.offset);
        Some(found)
    }
}
