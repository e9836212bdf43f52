//! The maps, and the lookups that more than one program makes.

use core::ptr;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::macros::btf_map;
use tracer_common::kernel::Config;
use tracer_common::process::{Identity, MAX_PROCESSES, Settings};

pub const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

#[btf_map]
pub static IDENTITIES: HashMap<u32, Identity, MAX_PROCESSES> = HashMap::new();

#[btf_map]
pub static SETTINGS: HashMap<u32, Settings, MAX_PROCESSES> = HashMap::new();

/// Unwind rules by `rule_key`, added by the collector.
#[btf_map]
pub static RULES: HashMap<u64, u64, { 1 << 19 }, ON_DEMAND> = HashMap::new();

#[btf_map]
static LOST: PerCpuArray<u64, 1> = PerCpuArray::new();

const CACHE_SLOTS: usize = 1 << 16;

/// A direct-mapped cache: an array lookup costs a fraction of a hash map's. A slot holds
/// `key ^ value` and `value`, so that one torn by two writers matches no key.
#[btf_map]
static CACHE: Array<[u64; 2], CACHE_SLOTS> = Array::new();

const SENT_SLOTS: usize = 1 << 18;

/// The ids of stacks, code objects and libraries that the collector has, two to a slot. One that
/// is pushed out is merely sent again.
#[btf_map]
static SENT: Array<[u64; 2], SENT_SLOTS> = Array::new();

#[unsafe(no_mangle)]
static CONFIG: Config = Config {
    offsets: [0; _],
    pid_namespace: 0,
    free_stacks: 0,
    perf_counters: 0,
    empty_probes: 0,
    huge_pages_always: 0,
    copy_limit: 0,
};

/// A field of the configuration that the collector wrote before loading.
#[inline(always)]
pub fn config(field: impl FnOnce(&Config) -> &u32) -> u32 {
    // SAFETY: a reference is valid to read. Volatile, because the initial value is replaced.
    unsafe { ptr::read_volatile(field(&CONFIG)) }
}

#[inline(always)]
pub fn identity(pid: u32) -> Option<&'static mut Identity> {
    // SAFETY: the map is preallocated, so its values stay valid while the program runs.
    IDENTITIES.get_ptr_mut(pid).map(|value| unsafe { &mut *value })
}

#[inline(always)]
pub fn settings(pid: u32) -> Option<&'static Settings> {
    // SAFETY: the map is preallocated, so its values stay valid while the program runs.
    unsafe { SETTINGS.get(pid) }
}

#[inline(always)]
pub fn count_lost() {
    if let Some(count) = LOST.get_ptr_mut(0) {
        // SAFETY: an array's value is aligned and never goes away.
        unsafe { *count += 1 }
    }
}

/// A slot that other CPUs use at the same time.
#[derive(Clone, Copy)]
struct Slot(*mut [u64; 2]);

impl Slot {
    #[inline(always)]
    fn of<const N: usize>(map: &Array<[u64; 2], N>, key: u64) -> Option<Self> {
        map.get_ptr_mut((key >> 40) as u32 % N as u32).map(Self)
    }

    #[inline(always)]
    fn get(self) -> [u64; 2] {
        // SAFETY: an array's value never goes away, and every reader checks what it finds.
        unsafe { [0, 1].map(|index| ptr::read_volatile(self.0.cast::<u64>().add(index))) }
    }

    #[inline(always)]
    fn set(self, words: [u64; 2]) {
        // SAFETY: as in `get`.
        unsafe { *self.0 = words }
    }
}

#[inline(always)]
pub fn cached(key: u64) -> Option<u64> {
    let [check, value] = Slot::of(&CACHE, key)?.get();
    (check ^ value == key).then_some(value)
}

#[inline(always)]
pub fn cache(key: u64, value: u64) {
    if let Some(slot) = Slot::of(&CACHE, key) {
        slot.set([key ^ value, value]);
    }
}

#[inline(always)]
pub fn uncache(key: u64) {
    if let Some(slot) = Slot::of(&CACHE, key) {
        slot.set([0, 0]);
    }
}

#[inline(always)]
pub fn was_sent(id: u64) -> bool {
    Slot::of(&SENT, id).map(Slot::get).is_some_and(|[newer, older]| newer == id || older == id)
}

/// Call this only once the record is in the ring: other threads will refer to it.
#[inline(always)]
pub fn mark_sent(id: u64) {
    if let Some(slot) = Slot::of(&SENT, id) {
        slot.set([id, slot.get()[0]]);
    }
}
