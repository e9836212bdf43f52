//! Choosing blocks: a Poisson process over the bytes that are asked for.
//!
//! The distance to the next sample is exponential, and so has no memory: any counter may serve
//! any request. Each thread takes one by its stack's address. Two that race on one lose a
//! subtraction at worst.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::CONTROL;

#[repr(align(64))]
struct Counter {
    left: AtomicU64,
    /// The mean that `left` was drawn with, or zero.
    mean: AtomicU64,
}

const COUNT: usize = 4096;
/// While nothing is sampled, a thread looks this often whether that has changed.
const IDLE_BYTES: u64 = 16 << 10;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
/// ln 2, with 32 bits after the point.
const LN_2: u64 = 0xb172_17f8;

static COUNTERS: [Counter; COUNT] =
    [const { Counter { left: AtomicU64::new(0), mean: AtomicU64::new(0) } }; COUNT];

#[inline(always)]
fn counter() -> &'static Counter {
    let sp: u64;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, nostack, preserves_flags)) };
    // The stack pointer differs by depth, but seldom in these bits.
    &COUNTERS[((sp >> 18).wrapping_mul(GOLDEN) >> (64 - COUNT.ilog2())) as usize]
}

/// What became of a request's first look at its counter.
pub enum Step {
    Passed,
    Due(Due),
}

#[repr(transparent)]
pub struct Due(&'static Counter);

#[inline(always)]
pub fn count(size: u64) -> Step {
    let counter = counter();
    let left = counter.left.load(Relaxed);
    if size < left {
        counter.left.store(left - size, Relaxed);
        return Step::Passed;
    }
    Step::Due(Due(counter))
}

impl Due {
    /// Whether the request is sampled. It may not be if the counter had yet to be drawn.
    pub fn settle(self, size: u64) -> bool {
        let mean = CONTROL.sample_bytes.load(Relaxed);
        let sampled = mean != 0 && (self.0.mean.load(Relaxed) == mean || size >= draw(mean));
        self.0.mean.store(mean, Relaxed);
        self.0.left.store(if mean == 0 { IDLE_BYTES } else { draw(mean) }, Relaxed);
        sampled
    }
}

#[inline(always)]
pub fn is_sampled(size: u64) -> bool {
    match count(size) {
        Step::Passed => false,
        Step::Due(due) => due.settle(size),
    }
}

/// An exponential variate, rounded up: a request of `n` bytes reaches it with probability
/// `1 - exp(-n / mean)`.
#[inline(never)]
fn draw(mean: u64) -> u64 {
    // SplitMix64.
    let mut bits = CONTROL.seed.fetch_add(GOLDEN, Relaxed);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits = (bits ^ bits >> 31) | 1;

    // The binary logarithm of `bits / 2^64`. Each squaring gives one bit of the fraction.
    let zeros = bits.leading_zeros();
    let (mut mantissa, mut fraction) = (bits << zeros >> 32, 0u64);
    for _ in 0..24 {
        let square = mantissa * mantissa;
        let carry = square >> 63;
        (mantissa, fraction) = (square >> (31 + carry), fraction << 1 | carry);
    }
    let minus_log = (u64::from(zeros + 1) << 24) - fraction;
    ((u128::from(minus_log * LN_2) * u128::from(mean)) >> 56) as u64 + 1
}
