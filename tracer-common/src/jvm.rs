//! HotSpot's frames in a stack of words, and what the kernel knows of a JVM.
//!
//! A native frame's word is its address. An address does not identify Java code: all interpreted
//! methods share the interpreter's, and compiled code is freed and its place reused. So these
//! frames get words with high bits that no address has.

use bytemuck::{Pod, Zeroable};

use crate::unwind::{Base, Cursor, Rule};
use crate::{Words, mix};

const INTERPRETED: u64 = 1 << 63;
const COMPILED: u64 = 1 << 62;
/// With `INTERPRETED`: the frame has not saved its place in the bytecode.
const UNPLACED: u64 = 1 << 61;
const METHOD_BITS: u64 = (1 << 44) - 1;

/// Slots of an interpreted frame, in bytes below its `bp`.
const METHOD_SLOT: u64 = 3 * 8;
const BYTECODE_SLOT: u64 = 8 * 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Address,
    /// One place in one compilation.
    Compiled,
    /// `bytecode` is the low bits of an address in the method's code, which is under 64 KiB.
    Interpreted {
        method: u64,
        bytecode: Option<u16>,
    },
}

impl Word {
    pub const fn of(word: u64) -> Self {
        if word & INTERPRETED != 0 {
            let bytecode = if word & UNPLACED == 0 { Some(word as u16) } else { None };
            Self::Interpreted { method: (word >> 16 & METHOD_BITS) << 3, bytecode }
        } else if word & COMPILED != 0 {
            Self::Compiled
        } else {
            Self::Address
        }
    }
}

/// The word of the interpreted frame at `cursor`, whose rule is `rule`.
#[inline(always)]
pub fn interpreted_word(rule: Rule, cursor: &Cursor, stack: &mut impl Words) -> u64 {
    let method = stack.word(cursor.bp.wrapping_sub(METHOD_SLOT)).unwrap_or(0);
    let place = if rule.is(Base::Interpreted) {
        stack.word(cursor.bp.wrapping_sub(BYTECODE_SLOT)).unwrap_or(0) & 0xffff
    } else {
        UNPLACED
    };
    INTERPRETED | (method >> 3 & METHOD_BITS) << 16 | place
}

/// The word of the compiled frame at `pc`, whose rule is a [`Base::Guard`]. It is a hash of two
/// words of the code's header: one has the number of the compilation, and the other changes when
/// the code is freed, which may leave the rest of the header as it was.
#[inline(always)]
pub fn compiled_word(guard: Rule, pc: u64, mut read: impl FnMut(u64) -> u64) -> u64 {
    let number = pc.wrapping_add_signed(guard.offset.into());
    let alive = number.wrapping_add_signed(i64::from(guard.bp) * 8);
    COMPILED | mix(mix(mix(0, pc), read(number)), read(alive)) >> 2
}

/// A part of the code cache.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CodeHeap {
    pub start: u64,
    pub end: u64,
    /// The address of a byte for each segment: how many to go back towards the start of its block.
    pub segments: u64,
}

/// In a code heap's map of segments.
pub const FREE_SEGMENT: u8 = 0xff;

/// Bytes that belong to a compiled method. Each member is the offset of a field of its header.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Region {
    /// A pointer to count from. Zero to count from the header itself.
    pub base: u32,
    /// Zero to start at the base.
    pub start: u32,
    pub end: u32,
}

impl Region {
    /// Its start and end, for the header at `blob`. `read` gives eight bytes at any address.
    #[inline(always)]
    pub fn locate(&self, blob: u64, mut read: impl FnMut(u64) -> u64) -> [u64; 2] {
        let mut field = |offset: u32| read(blob.wrapping_add(offset.into()));
        let base = if self.base == 0 { blob } else { field(self.base) };
        let start = if self.start == 0 { 0 } else { field(self.start) as u32 };
        [base.wrapping_add(start.into()), base.wrapping_add((field(self.end) as u32).into())]
    }
}

/// Where a running JVM keeps things: addresses, then offsets of fields and sizes of structures.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// A 32-bit counter that changes between the unloading of a class and the reuse of its memory.
    pub epoch: u64,
    pub code_start: u64,
    pub code_end: u64,
    pub heaps: [CodeHeap; 3],
    pub segment_shift: u32,
    pub block_bytes: u32,
    pub blob_size: u32,
    pub blob_header_size: u32,
    pub nmethod_bytes: u32,
    pub nmethod_method: u32,
    /// What a compiled method's code refers to, the methods that it inlines among them.
    pub metadata: Region,
    /// Holds the tables that lead from an address to methods and bytecodes.
    pub debug_info: Region,
    pub method_constant: u32,
    pub method_entry: u32,
    pub constant_pool: u32,
    pub constant_words: u32,
    pub constant_name: u32,
    pub pool_holder: u32,
    pub pool_source: u32,
    pub pool_bytes: u32,
    pub class_name: u32,
    pub symbol_length: u32,
}
