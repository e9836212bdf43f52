//! What the gate and the tracer agree on. `tracer-gate` compiles this file too.

/// What a wrapped function does with its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Returns a block whose size is the argument at this position.
    Sized(usize),
    Calloc,
    PosixMemalign,
    Realloc,
    ReallocArray,
    Free,
    /// Like `Sized(0)`, but it may throw. A sampled block comes from its twin, which does not.
    New {
        twin: &'static str,
        aligned: bool,
    },
    Map,
    Unmap,
    Remap,
    /// The functions of pymalloc, which take a context first.
    SmallMalloc,
    SmallCalloc,
    SmallRealloc,
    SmallFree,
}

pub struct Hook {
    pub symbol: &'static str,
    /// What reports call it.
    pub name: &'static str,
    pub shape: Shape,
    /// Wrapped only if an allocator other than the C library's defines it. Those of the C and
    /// C++ libraries call a function that is wrapped already.
    pub if_own: bool,
}

const fn standard(symbol: &'static str, shape: Shape) -> Hook {
    Hook { symbol, name: symbol, shape, if_own: false }
}

const fn own(symbol: &'static str, shape: Shape) -> Hook {
    Hook { if_own: true, ..standard(symbol, shape) }
}

const fn new(symbol: &'static str, twin: &'static str, aligned: bool) -> Hook {
    Hook { name: "operator new", ..own(symbol, Shape::New { twin, aligned }) }
}

const fn delete(symbol: &'static str) -> Hook {
    Hook { name: "operator delete", ..own(symbol, Shape::Free) }
}

/// No symbol has a space: these are reached through CPython's tables.
const fn small(name: &'static str, shape: Shape) -> Hook {
    Hook { name, ..standard("in a table", shape) }
}

pub const HOOK_COUNT: usize = 58;
/// From here are pymalloc's hooks, in the order of its tables.
pub const FIRST_SMALL: usize = HOOK_COUNT - 4;
/// pymalloc passes larger requests, and empty ones, on to `malloc`.
pub const LARGEST_SMALL: u64 = 512;

/// What frees comes first, and is put in place first.
pub const HOOKS: [Hook; HOOK_COUNT] = [
    standard("free", Shape::Free),
    standard("cfree", Shape::Free),
    standard("munmap", Shape::Unmap),
    own("free_sized", Shape::Free),
    own("free_aligned_sized", Shape::Free),
    own("dallocx", Shape::Free),
    own("sdallocx", Shape::Free),
    own("tc_free", Shape::Free),
    own("mi_free", Shape::Free),
    delete("_ZdlPv"),
    delete("_ZdaPv"),
    delete("_ZdlPvm"),
    delete("_ZdaPvm"),
    delete("_ZdlPvRKSt9nothrow_t"),
    delete("_ZdaPvRKSt9nothrow_t"),
    delete("_ZdlPvSt11align_val_t"),
    delete("_ZdaPvSt11align_val_t"),
    delete("_ZdlPvmSt11align_val_t"),
    delete("_ZdaPvmSt11align_val_t"),
    delete("_ZdlPvSt11align_val_tRKSt9nothrow_t"),
    delete("_ZdaPvSt11align_val_tRKSt9nothrow_t"),
    standard("realloc", Shape::Realloc),
    standard("mremap", Shape::Remap),
    own("reallocarray", Shape::ReallocArray),
    own("rallocx", Shape::Realloc),
    own("tc_realloc", Shape::Realloc),
    own("mi_realloc", Shape::Realloc),
    own("mi_realloc_aligned", Shape::Realloc),
    standard("malloc", Shape::Sized(0)),
    standard("calloc", Shape::Calloc),
    standard("posix_memalign", Shape::PosixMemalign),
    standard("aligned_alloc", Shape::Sized(1)),
    standard("memalign", Shape::Sized(1)),
    standard("valloc", Shape::Sized(0)),
    standard("pvalloc", Shape::Sized(0)),
    standard("mmap", Shape::Map),
    Hook { name: "mmap", ..standard("mmap64", Shape::Map) },
    own("mallocx", Shape::Sized(0)),
    own("tc_malloc", Shape::Sized(0)),
    own("tc_calloc", Shape::Calloc),
    own("tc_memalign", Shape::Sized(1)),
    own("mi_malloc", Shape::Sized(0)),
    own("mi_zalloc", Shape::Sized(0)),
    own("mi_calloc", Shape::Calloc),
    own("mi_malloc_aligned", Shape::Sized(0)),
    own("mi_zalloc_aligned", Shape::Sized(0)),
    new("_Znwm", "_ZnwmRKSt9nothrow_t", false),
    new("_Znam", "_ZnamRKSt9nothrow_t", false),
    new("_ZnwmRKSt9nothrow_t", "_ZnwmRKSt9nothrow_t", false),
    new("_ZnamRKSt9nothrow_t", "_ZnamRKSt9nothrow_t", false),
    new("_ZnwmSt11align_val_t", "_ZnwmSt11align_val_tRKSt9nothrow_t", true),
    new("_ZnamSt11align_val_t", "_ZnamSt11align_val_tRKSt9nothrow_t", true),
    new("_ZnwmSt11align_val_tRKSt9nothrow_t", "_ZnwmSt11align_val_tRKSt9nothrow_t", true),
    new("_ZnamSt11align_val_tRKSt9nothrow_t", "_ZnamSt11align_val_tRKSt9nothrow_t", true),
    small("PyObject_Malloc", Shape::SmallMalloc),
    small("PyObject_Calloc", Shape::SmallCalloc),
    small("PyObject_Realloc", Shape::SmallRealloc),
    small("PyObject_Free", Shape::SmallFree),
];

/// The gate's variable `trace_gate_control`. `T` is a 64-bit word.
#[repr(C)]
pub struct Control<T> {
    /// By hook: the function that it wraps, and for [`Shape::New`] the twin.
    pub real: [T; HOOK_COUNT],
    pub twin: [T; HOOK_COUNT],
    /// The allocator's code. What it maps is its heap, which is counted by the block.
    pub allocator_start: T,
    pub allocator_end: T,
    /// The mean distance between samples. Zero takes none.
    pub sample_bytes: T,
    pub seed: T,
    /// Samples that the gate had no room to remember, and so did not report.
    pub dropped: T,
}

/// A report is an address and a word: a size, with the hook and the event above it.
pub const SIZE_BITS: u32 = 48;
pub const EVENT_SHIFT: u32 = 56;

/// A sampled block goes by a ticket rather than its address, which another thread may be handed
/// before `realloc` has returned.
pub mod event {
    pub const SAMPLED: u64 = 1;
    pub const FREED: u64 = 2;
    /// The allocator has handed out its address again, so it was freed past the gate.
    pub const VANISHED: u64 = 3;
    pub const MAPPED: u64 = 4;
    pub const UNMAPPED: u64 = 5;
    pub const OVERMAPPED: u64 = 6;
    pub const MOVING: u64 = 7;
    pub const MOVE_FAILED: u64 = 8;
}
