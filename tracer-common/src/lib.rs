//! What the kernel programs and the collector share: the ring buffer's records, the maps' values,
//! and the stack walkers, which both sides run.

#![cfg_attr(not(test), no_std)]

pub mod arch;
pub mod event;
pub mod jvm;
pub mod kernel;
pub mod pages;
pub mod probe;
pub mod process;
pub mod python;
pub mod time;
pub mod unwind;

/// A process's memory, or a copy of parts of it.
pub trait Words {
    /// The eight bytes at `address`, which is a multiple of eight.
    fn word(&mut self, address: u64) -> Option<u64>;
}

/// Folds `word` into a running 64-bit hash.
#[inline(always)]
pub const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}
