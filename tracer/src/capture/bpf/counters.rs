//! Perf events that count for one thread, and that the programs read at each end of a span.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_map_type, perf_event_attr};
use rustc_hash::FxHashMap;
use tracer_common::time::{COUNTER_SLOTS, MAX_COUNTERS};

use super::syscalls::{PERF_FLAG_FD_CLOEXEC, create, descriptor};

/// The `type` and `config` of `perf_event_open`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: u32,
    pub config: u64,
}

impl Event {
    /// `PERF_TYPE_SOFTWARE`.
    pub const SOFTWARE: u32 = 1;

    /// Counts for thread `tid`, on one CPU or on all.
    fn open(self, tid: u32, cpu: Option<u16>) -> io::Result<OwnedFd> {
        // SAFETY: the structure holds only integers, and the kernel wants the unused ones zero.
        let mut event: perf_event_attr = unsafe { std::mem::zeroed() };
        (event.size, event.type_, event.config) =
            (size_of::<perf_event_attr>() as u32, self.kind, self.config);
        // The probes run in the kernel, and their work is not the span's.
        let user_only = (self.kind != Self::SOFTWARE).into();
        event.set_exclude_kernel(user_only);
        event.set_exclude_hv(user_only);
        let (cpu, no_group) = (cpu.map_or(-1, i32::from), -1);
        // SAFETY: the structure outlives the call, which returns a new descriptor.
        unsafe {
            descriptor(libc::syscall(
                libc::SYS_perf_event_open,
                &raw const event,
                tid,
                cpu,
                no_group,
                PERF_FLAG_FD_CLOEXEC,
            ))
        }
    }

    pub fn is_available(self) -> bool {
        self.open(std::process::id(), None).is_ok()
    }
}

pub struct Counters {
    /// Stands in for aya's `COUNTERS`, which it cuts down to one entry for each CPU.
    pub(super) events: OwnedFd,
    slots: HashMap<MapData, u32, u32>,
    /// Slots by TID. The map alone keeps their events open.
    taken: FxHashMap<u32, u32>,
    free: Vec<u32>,
}

impl Counters {
    pub(super) fn new(ebpf: &Ebpf) -> Result<Self> {
        // SAFETY: creating a map returns a descriptor, and takes no pointers.
        let events = unsafe {
            create(bpf_cmd::BPF_MAP_CREATE, |attributes| {
                let map = &mut attributes.__bindgen_anon_1;
                map.map_type = bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY as u32;
                (map.key_size, map.value_size) = (4, 4);
                map.max_entries = COUNTER_SLOTS * MAX_COUNTERS as u32;
            })
        }?;
        let Some(aya::maps::Map::HashMap(slots)) = ebpf.map("SLOTS") else {
            anyhow::bail!("no map SLOTS")
        };
        let slots =
            MapData::from_fd(slots.fd().as_fd().try_clone_to_owned()?).context("no map SLOTS")?;
        let slots = aya::maps::Map::HashMap(slots).try_into()?;
        Ok(Self {
            events,
            slots,
            taken: FxHashMap::default(),
            free: (0..COUNTER_SLOTS).rev().collect(),
        })
    }

    /// Puts an event in the map, or takes one out.
    fn set(&self, key: u32, event: Option<&OwnedFd>) -> bool {
        let value = event.map(AsRawFd::as_raw_fd);
        let command = if value.is_some() {
            bpf_cmd::BPF_MAP_UPDATE_ELEM
        } else {
            bpf_cmd::BPF_MAP_DELETE_ELEM
        };
        // SAFETY: the union holds only integers; the key and the value are of the map's sizes, and
        // outlive the call.
        unsafe {
            let mut attributes: bpf_attr = std::mem::zeroed();
            let entry = &mut attributes.__bindgen_anon_2;
            (entry.map_fd, entry.key) = (self.events.as_raw_fd() as u32, &raw const key as u64);
            entry.__bindgen_anon_1.value =
                value.as_ref().map_or(0, |value| std::ptr::from_ref(value) as u64);
            libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<bpf_attr>()) == 0
        }
    }

    /// Starts counting for a thread, unless that has been tried. An event that fails reads as zeros.
    pub fn open(&mut self, tid: u32, events: &[Event], cpu: Option<u16>) {
        if events.is_empty() || self.taken.contains_key(&tid) {
            return;
        }
        let slot = self.free.pop().unwrap_or(COUNTER_SLOTS);
        for (key, event) in
            (slot * MAX_COUNTERS as u32..).zip(events).filter(|_| slot < COUNTER_SLOTS)
        {
            self.set(key, event.open(tid, cpu).ok().as_ref());
        }
        self.taken.insert(tid, slot);
        let _ = self.slots.insert(tid, slot, 0);
    }

    pub fn close(&mut self, tid: u32) {
        let Some(slot) = self.taken.remove(&tid) else { return };
        let _ = self.slots.remove(&tid);
        if slot < COUNTER_SLOTS {
            for index in 0..MAX_COUNTERS as u32 {
                self.set(slot * MAX_COUNTERS as u32 + index, None);
            }
            self.free.push(slot);
        }
    }
}
