//! Reporting the op that a thread enters or leaves. The collector keeps each thread's current one.

use tracer_common::arch::reg;
use tracer_common::event::{Op, Tag, op};
use tracer_common::probe::{Argument, Cookie};
use tracer_common::time::Counts;

use crate::helpers::{copy_user_bytes, copy_user_text};
use crate::ring::{self, Record, Urgency};
use crate::spans;
use crate::thread::Thread;
use crate::uprobes::argument;

/// The probe site of `trace_op.h`.
#[inline(always)]
pub fn marker(thread: &mut Thread) {
    let [event, depth, name, length, source, _] =
        reg::ARGUMENTS.map(|index| thread.arguments[usize::from(index)]);
    let (record, urgency) = begin(thread);
    (record.header.detail, record.header.extra) = (event as u16, depth as u32);
    record.body.source = source;
    record.body.length =
        if copy_user_bytes(&mut record.body.name, name, length) { length } else { 0 };
    record.send(urgency);
}

/// A library's own function for setting or clearing its context. These do not nest.
#[inline(always)]
pub fn context(thread: &mut Thread, cookie: Cookie) {
    let name = argument(thread, cookie, Argument::Pointer);
    let (record, urgency) = begin(thread);
    record.header.detail = if name == 0 { op::LEAVE } else { op::ENTER };
    record.body.source = cookie.function.into();
    record.body.length = copy_user_text(&mut record.body.name, name);
    record.send(urgency);
}

#[inline(always)]
fn begin(thread: &mut Thread) -> (&mut Record<Op>, Urgency) {
    let mut counts = Counts::default();
    let urgency = if spans::count(thread, &mut counts) { Urgency::Now } else { Urgency::Later };
    let record = thread.large.op();
    record.header = ring::header(Tag::Op, thread.ids);
    record.body.counts = counts;
    (record, urgency)
}
