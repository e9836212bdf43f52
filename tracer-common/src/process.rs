//! The two map entries of a traced process, keyed by its PID. Each has one writer.

use bytemuck::{Pod, Zeroable};

use crate::python;

pub const MAX_PROCESSES: usize = 8192;

/// Created by the collector or at a fork, and from then on changed by the kernel.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    /// New at every fork and exec.
    pub image: u64,
    /// Also new whenever a library is unloaded. Part of the key of everything that is remembered
    /// about an address, so that nothing outlives the code that it described.
    pub space: u64,
}

/// Written by the collector. A forked child starts with a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    /// The image that the addresses here were found in.
    pub image: u64,
    pub python: python::Layout,
    /// The address of glibc's `__abort_msg`, or zero.
    pub abort_message: u64,
    /// Only uprobes of this generation act; zero silences them all. One write thus starts, stops
    /// or replaces a whole set of probes.
    pub generation: u32,
    /// Non-zero while a probe reports freed code objects, so that an address identifies one.
    pub watches_code: u32,
}
