//! Reporting the page faults that may bring in a sampled page. It runs as each fault begins, and
//! for most does no more than a little arithmetic.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Heap, Tag};
use tracer_common::mix;
use tracer_common::pages::{AROUND, HUGE, fault, sampled_near};
use tracer_common::unwind::Cursor;

use crate::helpers::{copy_user, now};
use crate::maps::{self, config};
use crate::ring::{Record, Urgency};
use crate::task::copy_user_registers;
use crate::thread::Thread;
use crate::{area, stack};

const VM_SHARED: u64 = 0x8;
const VM_HUGETLB: u64 = 0x40_0000;
const VM_HUGEPAGE: u64 = 0x2000_0000;
const VM_NOHUGEPAGE: u64 = 0x4000_0000;

/// A region that takes this many faults within about 30 ms has small pages.
const SMALL_AFTER: u64 = 2;
const PERIOD_BITS: u32 = 25;

/// The thread's last fault.
#[repr(C)]
pub struct LastFault {
    page: u64,
    /// How many faults its region of a huge page's size has taken lately.
    faults: u64,
    /// The mapping that it was in, and whether that has a file and may have huge pages.
    start: u64,
    end: u64,
    flags: u64,
}

#[perf_event]
fn page_fault(context: PerfEventContext) -> u32 {
    let Some(thread) = Thread::current().filter(|thread| thread.busy == 0) else { return 0 };
    // SAFETY: this is the context of a perf event's program.
    let address = unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr };
    let page = address / PAGE_BYTES;
    let sampled = sampled_near(page);
    let first_in_region = count_fault(thread, page) < SMALL_AFTER;
    if !first_in_region && page ^ sampled >= AROUND {
        return 0;
    }

    thread.set_busy(true);
    if page == sampled
        || first_in_region
        || !(thread.last_fault.start..thread.last_fault.end).contains(&address)
    {
        look_up_mapping(thread, address);
    }
    let last = &thread.last_fault;
    let mut flags = last.flags;
    let region = page / HUGE * HUGE * PAGE_BYTES;
    if !first_in_region || region < last.start || region + HUGE * PAGE_BYTES > last.end {
        flags &= !fault::MAYBE_HUGE;
    }
    if page == sampled
        || (page ^ sampled < AROUND && flags & fault::FILE != 0 && !is_present(sampled))
    {
        flags |= fault::SAMPLED;
    }
    if flags & (fault::SAMPLED | fault::MAYBE_HUGE) != 0 {
        if is_present(page) {
            flags = if page == sampled { flags & !fault::MAYBE_HUGE | fault::PRESENT } else { 0 };
        }
        if flags != 0 {
            report(thread, address, flags);
        }
    }
    thread.set_busy(false);
    0
}

#[inline(always)]
fn is_present(page: u64) -> bool {
    copy_user(&mut 0u8, page * PAGE_BYTES)
}

/// Returns how many faults came lately before this one in its region. A huge page takes only one.
#[inline(always)]
fn count_fault(thread: &mut Thread, page: u64) -> u64 {
    let last = &mut thread.last_fault;
    let previous = core::mem::replace(&mut last.page, page);
    if previous == page || (previous ^ page < HUGE && last.faults >= SMALL_AFTER) {
        return last.faults;
    }
    let key = mix(mix(thread.ids.pid.into(), page / HUGE), now() >> PERIOD_BITS);
    last.faults = maps::cached(key).unwrap_or(0);
    maps::cache(key, last.faults + 1);
    last.faults
}

#[inline(always)]
fn look_up_mapping(thread: &mut Thread, address: u64) {
    let area = &mut thread.large.death().body.area;
    // If the mappings are locked, it is most likely anonymous memory, as most faults are.
    let known = area::find(address, area) && area.end != 0;
    let (mapping, has_file) = if known { (area.flags, area.file[0] != 0) } else { (0, false) };
    let by_default = config(|config| &config.huge_pages_always) != 0
        && !has_file
        && mapping & VM_NOHUGEPAGE == 0;
    let flag = |set: bool, flag: u64| if set { flag } else { 0 };
    let last = &mut thread.last_fault;
    (last.start, last.end) = (area.start, area.end);
    last.flags = flag(has_file, fault::FILE)
        | flag(mapping & VM_SHARED != 0, fault::SHARED)
        | flag(by_default || mapping & (VM_HUGEPAGE | VM_HUGETLB) != 0, fault::MAYBE_HUGE);
}

#[inline(always)]
fn report(thread: &mut Thread, address: u64, flags: u64) {
    let registers = &mut thread.large.pose().body.registers;
    copy_user_registers(registers);
    thread.walk.start = Cursor::interrupted(registers);
    let stack = stack::capture(thread);
    Record::new(Tag::PageFault, thread.ids, Heap { address, size: flags, stack })
        .send(Urgency::Later);
}
