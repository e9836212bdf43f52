//! The records of time profiles and spans.

use bytemuck::{Pod, Zeroable};

/// Set in the TID of the records that make up a sample's stack. The sample may have cut into
/// another program that was halfway through sending one for the same thread.
pub const SAMPLED: u32 = 1 << 31;

/// A thread that is leaving its CPU.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Switch {
    pub stack: u64,
    /// All the CPU time that it has had.
    pub runtime: u64,
    /// The system call that it is in, else negative.
    pub call: i64,
    pub argument: u64,
    /// The kernel's task state: zero if it could go on running.
    pub state: u32,
    /// If `argument` is an open descriptor, the `st_mode` and the name of its file.
    pub file_mode: u32,
    pub file_name: [u8; 32],
}

/// What the kernel has counted for a thread since its birth.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Counts {
    pub minor_faults: u64,
    pub major_faults: u64,
    pub switches: u64,
    /// Its CPU time, as of the scheduler's last tick.
    pub runtime: u64,
    /// Numbers the thread's span and op records, so that a lost one shows.
    pub sequence: u64,
}

/// How many perf events a thread can have.
pub const MAX_COUNTERS: usize = 8;
/// How many threads can have them.
pub const COUNTER_SLOTS: u32 = 4096;

/// The kernel's `bpf_perf_event_value`. All zeros if the event could not be read.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Reading {
    pub count: u64,
    /// For how long the thread ran with the event open, and for how much of that it counted.
    pub enabled: u64,
    pub running: u64,
}

pub type Readings = [Reading; MAX_COUNTERS];

/// What a probe of [`Role::Span`](crate::probe::Role::Span) is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Edge {
    Entry,
    /// The entry of a function that may end by jumping to another.
    TailEntry,
    /// A `ret`.
    Return,
    /// The instruction after a call.
    Returned,
    /// `__cxa_begin_catch`.
    Catch,
    LongJump,
}

impl Edge {
    /// The `function` of a cookie, for the user's `name`th span.
    pub const fn pack(self, name: u16) -> u16 {
        name << 3 | self as u16
    }

    #[inline(always)]
    pub const fn is_in(self, packed: u16) -> bool {
        packed & 7 == self as u16
    }

    pub fn unpack(packed: u16) -> Option<(Self, u16)> {
        use Edge::{Catch, Entry, LongJump, Return, Returned, TailEntry};
        let edges = [Entry, TailEntry, Return, Returned, Catch, LongJump];
        Some((edges.into_iter().find(|edge| edge.is_in(packed))?, packed >> 3))
    }
}

/// A thread has passed an [`Edge`].
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Crossing {
    /// Where the call's return address is. A catch or a jump leaves every call at or below it.
    pub sp: u64,
    pub return_address: u64,
    pub counts: Counts,
}
