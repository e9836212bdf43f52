//! Reporting the page faults that may bring in a sampled page. It runs as each fault begins, and
//! for most does no more than a little arithmetic.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use tracer_common::arch::PAGE_BYTES;
use tracer_common::event::{Heap, Tag};
use tracer_common::kernel::Field;
use tracer_common::mix;
use tracer_common::pages::{AROUND, HUGE, STRIDE, fault, sampled_in_region, sampled_near};
use tracer_common::unwind::Cursor;

use crate::helpers::{Body, copy_user, now, repeat};
use crate::maps::{self, config};
use crate::ring::{Record, Urgency};
use crate::task::{Task, copy_user_registers};
use crate::thread::Thread;
use crate::{area, stack};

const VM_SHARED: u64 = 0x8;
const VM_HUGETLB: u64 = 0x40_0000;
const VM_HUGEPAGE: u64 = 0x2000_0000;
const VM_NOHUGEPAGE: u64 = 0x4000_0000;

/// A region that takes this many faults within about 30 ms has small pages.
const SMALL_AFTER: u32 = 2;
const PERIOD_BITS: u32 = 25;

/// The thread's last fault.
#[repr(C)]
pub struct LastFault {
    page: u64,
    /// How many faults its region of a huge page's size has taken lately.
    faults: u32,
    /// The mapping that it was in, and the sizes of all mappings then.
    flags: u32,
    start: u64,
    end: u64,
    sizes: u64,
    may_be_huge: u16,
    /// A bit for each sampled page of the region, and the next to be looked at.
    wanted: u16,
    index: u16,
}

#[perf_event]
fn page_fault(context: PerfEventContext) -> u32 {
    let Some(thread) = Thread::current() else {
        maps::count_lost();
        return 0;
    };
    if thread.busy != 0 {
        return 0;
    }
    // SAFETY: this is the context of a perf event's program.
    let address = unsafe { (*context.as_ptr().cast::<bpf_perf_event_data>()).addr };
    let page = address / PAGE_BYTES;
    let sampled = sampled_near(page);
    // Reading through a file whose pages are cached in larger units skips many at each fault.
    let strides = (AROUND + 1..=HUGE).contains(&page.wrapping_sub(thread.last_fault.page));
    let first_in_region = count_fault(thread, page) < SMALL_AFTER;
    let near = page ^ sampled < AROUND;
    if !first_in_region && !near && !strides {
        return 0;
    }

    thread.set_busy(true);
    let last = &thread.last_fault;
    let in_doubt = page == sampled || !(last.start..last.end).contains(&address);
    if first_in_region || (in_doubt && !recall_mapping(&mut thread.last_fault, address)) {
        look_up_mapping(thread, address);
    }
    let last = &thread.last_fault;
    let (mut flags, has_file) = (u64::from(last.flags), u64::from(last.flags) & fault::FILE != 0);
    let own = 1 << (page % HUGE / STRIDE);
    let mut samples = if page == sampled { own } else { 0 };
    let wide = (first_in_region && last.may_be_huge != 0) || (strides && has_file);
    if samples != 0 || wide || (near && has_file) {
        if is_present(page) {
            flags |= fault::PRESENT;
        } else if wide || samples == 0 {
            let last = &mut thread.last_fault;
            (last.index, last.wanted) =
                (0, if wide { (1 << (HUGE / STRIDE)) - 1 } else { own as u16 });
            repeat::<_, KeepAbsent>((HUGE / STRIDE) as u32, last);
            samples |= u64::from(last.wanted);
        }
    }
    if samples != 0 {
        report(thread, address, flags | samples << fault::SAMPLES_SHIFT);
    }
    thread.set_busy(false);
    0
}

/// Sets `wanted` to those of its pages that are in the mapping, and absent. It is a loop for the
/// verifier's sake: unrolled, each of the 256 outcomes would be followed to the program's end.
struct KeepAbsent;

impl Body<LastFault> for KeepAbsent {
    #[inline(always)]
    fn run(fault: &mut LastFault) -> bool {
        let index = u64::from(fault.index) % (HUGE / STRIDE);
        let page = sampled_in_region(fault.page, index);
        let within = (fault.start..fault.end).contains(&(page * PAGE_BYTES));
        if fault.wanted >> index & 1 != 0 && (!within || is_present(page)) {
            fault.wanted ^= 1 << index;
        }
        fault.index += 1;
        index + 1 < HUGE / STRIDE
    }
}

#[inline(always)]
fn is_present(page: u64) -> bool {
    copy_user(&mut 0u8, page * PAGE_BYTES)
}

/// Returns how many faults came lately before this one in its region. A huge page takes only one.
#[inline(always)]
fn count_fault(thread: &mut Thread, page: u64) -> u32 {
    let last = &mut thread.last_fault;
    let previous = core::mem::replace(&mut last.page, page);
    if previous == page || (previous ^ page < HUGE && last.faults >= SMALL_AFTER) {
        return last.faults;
    }
    let key = mix(mix(thread.ids.pid.into(), page / HUGE), now() >> PERIOD_BITS);
    last.faults = maps::cached(key).unwrap_or(0) as u32;
    maps::cache(key, u64::from(last.faults) + 1);
    last.faults
}

#[inline(always)]
fn mapping_sizes() -> u64 {
    let task = Task::current();
    task.memory(Field::MemoryMapped) << 32 ^ task.memory(Field::MemoryPrivate)
}

/// Returns whether the mapping is known without a lookup. Where this runs with interrupts off, a
/// lookup takes an interrupt to release its lock, which costs as much as ten faults.
#[inline(always)]
fn recall_mapping(last: &mut LastFault, address: u64) -> bool {
    let task = Task::current();
    let heap = task.memory(Field::MemoryHeap)..task.memory(Field::MemoryBreak);
    if heap.contains(&address) {
        (last.start, last.end, last.flags, last.may_be_huge) = (heap.start, heap.end, 0, 0);
        return true;
    }
    (last.start..last.end).contains(&address) && last.sizes == mapping_sizes()
}

#[inline(always)]
fn look_up_mapping(thread: &mut Thread, address: u64) {
    let area = &mut thread.large.death().body.area;
    // If the mappings are locked, it is most likely anonymous memory, as most faults are. Its page
    // may be a huge one, and the collector finds out.
    let known = area::find(address, area) && area.end != 0;
    let (mapping, has_file) = if known { (area.flags, area.file[0] != 0) } else { (0, false) };
    let by_default = config(|config| &config.huge_pages_always) != 0
        && !has_file
        && mapping & VM_NOHUGEPAGE == 0;
    let flag = |set: bool, flag: u64| if set { flag } else { 0 };
    let last = &mut thread.last_fault;
    let region = address & !(HUGE * PAGE_BYTES - 1);
    (last.start, last.end) =
        if known { (area.start, area.end) } else { (region, region + HUGE * PAGE_BYTES) };
    last.flags =
        (flag(has_file, fault::FILE) | flag(mapping & VM_SHARED != 0, fault::SHARED)) as u32;
    last.sizes = if known { mapping_sizes() } else { 0 };
    let has_room = last.end - last.start >= HUGE * PAGE_BYTES;
    last.may_be_huge =
        (has_room && (!known || by_default || mapping & (VM_HUGEPAGE | VM_HUGETLB) != 0)).into();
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
