//! Which pages stand for a process's memory in pages mode.
//!
//! It is addresses that are sampled, not faults. So every fault on a sampled page is seen, and one
//! that is given back and touched again is never left with its first owner.

use core::ops::Range;

use crate::arch::PAGE_BYTES;
use crate::mix;

/// One page is sampled in each aligned run of this many.
pub const STRIDE: u64 = 64;
/// The aligned run of pages that one read of a file may map.
pub const AROUND: u64 = 16;
/// The pages of a huge page.
pub const HUGE: u64 = 512;

/// The sampled page of the run that `page` is in. Its place differs from run to run, so that no
/// layout of the job's can fall in step with it.
#[inline(always)]
pub const fn sampled_near(page: u64) -> u64 {
    let run = page / STRIDE;
    run * STRIDE + (mix(mix(0, run), 0) >> 20) % STRIDE
}

/// The `index`th sampled page of the huge-page-sized region that `page` is in.
#[inline(always)]
pub const fn sampled_in_region(page: u64, index: u64) -> u64 {
    sampled_near(page / HUGE * HUGE + index * STRIDE)
}

/// The runs whose sampled page has its middle in this block. One byte stands for the page, so a
/// block of any size gets its fair chance.
#[inline(always)]
pub const fn covered(address: u64, size: u64) -> Range<u64> {
    first_run_from(address)..first_run_from(address.saturating_add(size))
}

#[inline(always)]
const fn first_run_from(address: u64) -> u64 {
    let page = address / PAGE_BYTES;
    page / STRIDE + (sampled_near(page) * PAGE_BYTES + PAGE_BYTES / 2 < address) as u64
}

/// What the kernel knew as a fault began.
pub mod fault {
    /// The page was there to be read, so this is a write that needs a copy.
    pub const PRESENT: u64 = 1;
    pub const FILE: u64 = 2;
    pub const SHARED: u64 = 4;
    /// From this bit up: which of the sampled pages in the fault's huge-page-sized region it may
    /// bring in, the lowest first. Each of them is absent, or is the page that faulted.
    pub const SAMPLES_SHIFT: u32 = 8;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_in_a_run_is_sampled_about_equally_often() {
        let mut counts = [0; STRIDE as usize];
        (0..64_000).for_each(|run| {
            counts[(sampled_near((0x7f0_0000 + run) * STRIDE) % STRIDE) as usize] += 1
        });
        assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
    }

    #[test]
    fn blocks_side_by_side_cover_each_sampled_page_once() {
        let bytes = 100 * STRIDE * PAGE_BYTES;
        for size in [64, 4096, 102_400, bytes] {
            let runs = (bytes..2 * bytes).step_by(size as usize).flat_map(|at| covered(at, size));
            assert!(runs.eq(100..200), "{size}");
        }
    }
}
