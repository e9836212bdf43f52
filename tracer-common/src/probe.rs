//! What a uprobe is for. It travels as the probe's 64-bit cookie, so one program serves them all.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Role {
    /// Frees `Pointer`, or with a `Size` that range.
    Release,
    /// Returns a block of `Size` times `Count` bytes, or stores it through `Out` and returns zero.
    /// With a `Pointer`, it replaces that block.
    Allocate,
    /// An `Allocate` whose block matters only if it [covers](crate::pages::covered) a sampled page.
    Cover,
    /// `mmap`: `Size`, with the protection as `Count` and the flags as `Out`.
    Map,
    /// `mremap`: `Pointer` and `Size`, with the old size as `Count`.
    Remap,
    /// `brk`.
    Break,
    /// `Pointer` is a new block of `Size` bytes: a constructor, or a report from inside the job.
    Acquire,
    /// A `ret` of a function that may throw. A return probe on it would end the job if it did.
    Exit,
    /// The dynamic loader's `_dl_debug_state`.
    Loader,
    /// Destroys the Python code object at `Pointer`.
    CodeFreed,
    /// The probe site of `trace_op.h`.
    Marker,
    /// Sets the thread's op to the C string at `Pointer`, or without one clears it.
    Context,
    /// An [`Edge`](crate::time::Edge) of a timed call.
    Span,
}

impl Role {
    /// Whether the function's result is needed too.
    pub const fn returns(self) -> bool {
        matches!(self, Self::Allocate | Self::Cover | Self::Map | Self::Remap | Self::Break)
    }
}

#[derive(Clone, Copy)]
pub enum Argument {
    Pointer,
    Size,
    Count,
    Out,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Cookie {
    pub role: u8,
    /// See [`Settings::generation`](crate::process::Settings::generation).
    pub generation: u8,
    /// The collector's number for the probed function. Events carry it back.
    pub function: u16,
    /// A [`Place`]; for [`Role::Loader`], the distance from the probe to `_r_debug`.
    pub operand: u32,
}

impl Cookie {
    #[inline(always)]
    pub const fn is(self, role: Role) -> bool {
        self.role == role as u8
    }
}

/// Where the arguments and the return address are when the probe fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub u32);

impl Place {
    /// In place of a register: the function has no such argument.
    pub const ABSENT: u8 = 15;

    /// `registers` is indexed by [`Argument`]. `stack_words` is how far the stack pointer has
    /// moved since the call. An `outer` function takes its memory from another probed one.
    pub const fn new(registers: [u8; 4], stack_words: u16, outer: bool) -> Self {
        let [a, b, c, d] = registers;
        let registers = a as u32 | (b as u32) << 4 | (c as u32) << 8 | (d as u32) << 12;
        Self(registers | (stack_words as u32 & 0x7fff) << 16 | (outer as u32) << 31)
    }

    #[inline(always)]
    pub const fn register(self, argument: Argument) -> u8 {
        (self.0 >> (argument as u32 * 4)) as u8 & 15
    }

    #[inline(always)]
    pub const fn has(self, argument: Argument) -> bool {
        self.register(argument) != Self::ABSENT
    }

    #[inline(always)]
    pub const fn stack_bytes(self) -> u64 {
        ((self.0 >> 16) & 0x7fff) as u64 * 8
    }

    /// Calls nest freely across layers; within one, only the outermost counts.
    #[inline(always)]
    pub const fn layer(self) -> usize {
        (self.0 >> 31) as usize
    }
}
