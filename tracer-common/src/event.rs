//! The records of the ring buffer. It has one order for all CPUs, and the collector relies on it:
//! a free is sent before the memory is released and an allocation after it is taken, so the two
//! never cross at one address.

use bytemuck::{Pod, Zeroable};

use crate::arch::Registers;
use crate::time::Counts;
use crate::unwind::Cursor;

macro_rules! tags {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What a record is, and so which structure follows its [`Header`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        pub enum Tag { $($(#[$doc])* $name,)* }

        impl Tag {
            pub fn from_raw(raw: u16) -> Option<Self> {
                [$(Self::$name,)*].get(usize::from(raw)).copied()
            }
        }
    };
}

tags! {
    /// [`Heap`]. If the thread was moving a block, that one is gone.
    Allocated,
    /// [`Heap`]. For a function that takes no size, `size` is the address of the call.
    Freed,
    /// [`Heap`]: a block or range is being reallocated, and its address may be reused at once.
    Moving,
    /// [`Heap`]: the block that was moving stays where it was.
    MoveFailed,
    /// [`Heap`]: the block that was moving was freed, and nothing replaces it.
    MovedAway,
    /// [`Heap`]: a mapping that does not count as memory replaced this range.
    Overmapped,
    /// [`Heap`], with the fault's [flags](crate::pages::fault) as its size.
    PageFault,
    /// [`Heap`]: a block of [`Role::Cover`](crate::probe::Role::Cover). It has a stack if it
    /// covers a sampled page.
    Covering,
    /// [`Frames`], with the number of earlier words of the stack as `extra`.
    Frames,
    /// [`Window`], for the thread's next `Stack` or `Code`, unless `detail` is [`REMAINS`].
    Window,
    /// [`Stack`].
    Stack,
    /// [`Pair`]: the id and the address of a Python code object.
    Code,
    /// [`Name`]: the first record from a thread.
    ThreadSeen,
    /// [`Farewell`], with the number of threads that go on running as `extra`.
    ThreadExit,
    /// [`Birth`], with the child's PID as `extra`.
    Fork,
    /// [`Birth`].
    Exec,
    /// [`Pair`]: the wait status, and whether the OOM killer chose the process.
    Exit,
    /// [`Pair`]: the process's new space. Every library that stays is listed again.
    Unloading,
    /// [`Library`], with the entry point as its bias: what has just been started.
    Program,
    /// [`Library`].
    Library,
    /// [`Pair`], unused: the loader's list has been sent.
    LibrariesListed,
    /// [`Op`], with an [`op`] as `detail` and its depth as `extra`.
    Op,
    /// [`Pair`]: the stack of a running thread, and its CPU time.
    Sample,
    /// [`Switch`](crate::time::Switch).
    Switch,
    /// [`Crossing`](crate::time::Crossing), with the `function` of the probe's cookie as `detail`.
    Crossing,
    /// [`Readings`](crate::time::Readings), for the `Op` or `Crossing` whose sequence is `extra`.
    Readings,
    /// [`Sent`], with the signal as `detail`. The header names the receiving process.
    Signalled,
    /// [`Death`], with `LAST_STACK` or `NO_STACK` as `extra`.
    Death,
    /// [`Pose`], with `LAST_STACK` or `NO_STACK` as `extra`.
    Pose,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub tag: u16,
    /// In [`Heap`] records, the function of the probe's cookie.
    pub detail: u16,
    pub extra: u32,
    /// As the collector's PID namespace sees it.
    pub pid: u32,
    pub tid: u32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
}

/// In place of a stack's id: none was recorded.
pub const NO_STACK: u64 = 0;
/// In place of a stack's id: the one that this thread has just sent.
pub const LAST_STACK: u64 = 1;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Heap {
    pub address: u64,
    pub size: u64,
    pub stack: u64,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Pair(pub u64, pub u64);

pub const FRAME_WORDS: usize = 64;

/// Part of a stack, innermost first: a word for each native frame, then for each Python frame
/// its code's id and its position. `detail` words are in use.
pub type Frames = [u64; FRAME_WORDS];

pub const WINDOW_BYTES: u64 = 2048;

/// Marks a window that holds names for the frames of a dying JVM.
pub const REMAINS: u16 = 1;

/// An aligned piece of the job's memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub address: u64,
    pub words: [u64; WINDOW_BYTES as usize / 8],
}

/// How a walk ended.
pub mod end {
    pub const ROOT: u32 = 0;
    pub const CUT: u32 = 1;
    /// At a frame with no known rule. The collector goes on from the cursor, in a copy.
    pub const RESUME: u32 = 2;
}

/// Ends a stack that the collector has not seen before.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    pub id: u64,
    pub space: u64,
    /// Says which classes a JVM had, where the stack may have interpreted frames. Else zero.
    pub epoch: u64,
    pub cursor: Cursor,
    pub native_words: u32,
    pub words: u32,
    pub native_end: u32,
    pub python_end: u32,
}

pub type Name = [u8; 16];

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Farewell {
    pub name: Name,
    /// All the CPU time that the thread has had.
    pub runtime: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Birth {
    pub image: u64,
    pub name: Name,
}

/// An entry of the dynamic loader's list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Library {
    pub bias: u64,
    /// The address of its dynamic section.
    pub dynamic: u64,
    pub path: [u8; 512],
}

/// What an [`Op`] record says. The first three are the events of `trace_op.h`.
pub mod op {
    pub const ENTER: u16 = 1;
    pub const LEAVE: u16 = 2;
    pub const SNAPSHOT: u16 = 3;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Op {
    /// Tells apart the stacks of ops that one thread has in different libraries.
    pub source: u64,
    pub length: u64,
    pub name: [u8; 128],
    pub counts: Counts,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sent {
    pub pid: u32,
    pub uid: u32,
    /// Non-zero if the kernel sent it on its own account. The rest then means nothing.
    pub by_kernel: u64,
    pub name: Name,
}

/// The start of a `siginfo`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    pub padding: i32,
    pub address: u64,
}

/// A signal, and the instruction that it interrupted.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    pub info: SignalInfo,
    pub ip: u64,
    pub sp: u64,
}

/// A mapping; `end` is zero for none.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Area {
    pub start: u64,
    pub end: u64,
    pub flags: u64,
    pub file: [u8; 64],
}

/// A thread's last moment.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Death {
    pub registers: Registers,
    /// The signal that ends it: SIGKILL for a bystander.
    pub fatal: SignalInfo,
    /// The last fault that it passed to a handler.
    pub handled: Fault,
    /// The mapping at `area_of`.
    pub area: Area,
    pub area_of: u64,
    /// Non-zero if the search for `area` could be made.
    pub area_known: u32,
    pub process_threads: u32,
    /// The block that it last passed to `free` or `realloc`; zero if it is inside `malloc`.
    pub last_freed: u64,
    pub name: Name,
    /// Why the C library aborted.
    pub message: [u8; 160],
}

/// A thread of a process that goes on running.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Pose {
    pub registers: Registers,
    pub thread_pointer: u64,
    /// How often it has gone to sleep.
    pub sleeps: u64,
    /// Its CPU time.
    pub runtime: u64,
    /// The kernel's task state: zero while it runs or is ready to.
    pub state: u64,
    pub pid: u32,
    pub tid: u32,
}
