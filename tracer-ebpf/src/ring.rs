//! Sending records to the collector.

use core::mem::size_of;
use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::RingBuf;
use aya_ebpf::helpers::generated as raw;
use aya_ebpf::macros::btf_map;
use bytemuck::Pod;
use tracer_common::event::{Header, Tag};

use crate::helpers::now;
use crate::maps::{config, count_lost};
use crate::task::Ids;

/// The collector sets its size.
#[btf_map]
static EVENTS: RingBuf<u64, 4096> = RingBuf::new();

#[repr(C)]
pub struct Record<T> {
    pub header: Header,
    pub body: T,
}

/// Waking the collector costs more than the rest of a probe, so it polls for most records.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Urgency {
    Later = BPF_RB_NO_WAKEUP,
    Now = BPF_RB_FORCE_WAKEUP,
}

#[inline(always)]
pub fn header(tag: Tag, ids: Ids) -> Header {
    Header { tag: tag as u16, detail: 0, extra: 0, pid: ids.pid, tid: ids.tid, time: now() }
}

impl<T: Pod> Record<T> {
    #[inline(always)]
    pub fn new(tag: Tag, ids: Ids, body: T) -> Self {
        Self { header: header(tag, ids), body }
    }

    /// Sends a part of something larger. Returns false if the ring is full.
    #[inline(always)]
    pub fn try_send(&self, urgency: Urgency) -> bool {
        let (ring, record) = (ptr::from_ref(&EVENTS), ptr::from_ref(self));
        // SAFETY: the length is that of the record, which the helper only reads.
        unsafe {
            raw::bpf_ringbuf_output(
                ring as _,
                record as _,
                size_of::<Self>() as u64,
                urgency as u64,
            ) == 0
        }
    }

    /// Sends an event, or counts it as lost.
    #[inline(always)]
    pub fn send(&self, urgency: Urgency) {
        if !self.try_send(urgency) {
            count_lost();
        }
    }
}

/// Whether bulky records would take room that events may need.
#[inline(always)]
pub fn is_crowded() -> bool {
    // SAFETY: the map is a ring buffer.
    let used =
        unsafe { raw::bpf_ringbuf_query(ptr::from_ref(&EVENTS) as _, BPF_RB_AVAIL_DATA.into()) };
    used > config(|config| &config.copy_limit).into()
}
