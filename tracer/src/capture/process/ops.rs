//! The ops that markers have opened on each thread.

use rustc_hash::FxHashMap;
use tracer_common::event::{Header, Op, op};

use super::Tracee;
use crate::capture::Shared;
use crate::capture::catalog::OpId;
use crate::model::{Memory, Nanos, RecentOp, StackId};
use crate::sys::memory::LiveMemory;

/// How many ops an incident lists.
const RECENT_OPS: usize = 16;
/// As in `trace_op.h`: a record is a pointer to the next, a TID and a depth, then this many ops.
const RECORDED_OPS: u32 = 32;
const MAX_RECORDS: usize = 1 << 16;
const MAX_DEPTH: usize = 1024;

#[derive(Clone, Copy)]
struct Open {
    source: u64,
    depth: u32,
    op: OpId,
}

/// Innermost last.
#[derive(Default)]
pub struct OpenOps(Vec<Open>);

impl OpenOps {
    pub fn current(&self) -> Option<OpId> {
        self.0.last().map(|open| open.op)
    }

    /// Every event carries its depth, so one that was lost or skipped is made up for by the next.
    fn leave(&mut self, source: u64, depth: u32) {
        self.0.retain(|open| open.source != source || open.depth < depth);
    }

    fn enter(&mut self, open: Open) {
        self.leave(open.source, open.depth);
        if self.0.len() < MAX_DEPTH {
            self.0.push(open);
        }
    }
}

/// The ops that were open at `time`, read from the job's memory. They apply from the first event
/// after it, since the ring may still hold older ones.
pub struct Seed {
    time: Nanos,
    /// A TID, the source, and its ops.
    threads: Vec<(u32, u64, Vec<Open>)>,
}

pub fn name_of(op: &Op) -> String {
    String::from_utf8_lossy(&op.name[..op.name.len().min(op.length as usize)]).into_owned()
}

impl Tracee {
    pub fn on_op(&mut self, shared: &mut Shared, header: &Header, event: &Op) {
        let (source, depth, now) = (event.source, header.extra, shared.catalog.now);
        self.apply_seed(now);
        if self.last_progress.is_none() {
            self.recent_ops.clear();
        }
        let name = name_of(event);
        let entered =
            (header.detail == op::ENTER && !name.is_empty()).then(|| shared.catalog.op(&name));
        self.time_op(shared, header, event, entered);
        let ops = &mut self.threads.get(header.tid).ops;
        if let Some(op) = entered {
            // A library's context is set over the last one without being cleared.
            let replaces = ops.0.iter().any(|open| open.source == source && open.depth == depth);
            ops.enter(Open { source, depth, op });
            self.remember_op(RecentOp {
                time: now,
                tid: header.tid,
                op: Some(name),
                stack: StackId::EMPTY,
            });
            self.last_progress = self.last_progress.filter(|_| !replaces).or(Some(now));
        } else {
            ops.leave(source, depth);
            self.last_progress = Some(now);
        }
    }

    pub fn snapshot_label(header: &Header, event: &Op) -> Option<String> {
        (header.detail == op::SNAPSHOT).then(|| name_of(event))
    }

    pub(super) fn remember_op(&mut self, op: RecentOp) {
        if self.recent_ops.len() == RECENT_OPS {
            self.recent_ops.pop_front();
        }
        self.recent_ops.push_back(op);
    }

    pub fn current_op(&mut self, tid: u32, now: Nanos) -> Option<OpId> {
        self.apply_seed(now);
        self.threads.get(tid).ops.current()
    }

    fn apply_seed(&mut self, now: Nanos) {
        for (tid, source, open) in
            self.seed.take_if(|seed| seed.time <= now).into_iter().flat_map(|seed| seed.threads)
        {
            let ops = &mut self.threads.get(tid).ops;
            ops.leave(source, 0);
            open.into_iter().for_each(|open| ops.enter(open));
        }
    }

    /// Learns the ops that were entered before the probes were there.
    pub(super) fn read_open_ops(&mut self, shared: &mut Shared) {
        let Ok(memory) = LiveMemory::open(&self.proc) else { return };
        let tids: FxHashMap<u32, u32> = self
            .proc
            .threads()
            .into_iter()
            .filter_map(|tid| Some((self.proc.inner_tid(tid)?, tid)))
            .collect();
        let mut seed = Seed { time: shared.clock.now(), threads: Vec::new() };
        let heads = self.code.loaded().flat_map(|(module, plan)| {
            plan.registries.iter().map(|head| module.bias.wrapping_add(*head))
        });
        for head in heads {
            let records = std::iter::successors(memory.u64(head), |&record| memory.u64(record));
            for source in records.take_while(|&record| record != 0).take(MAX_RECORDS) {
                let field = |offset: u64| memory.u32(source.wrapping_add(offset));
                let Some((&tid, depth)) = field(8).and_then(|tid| tids.get(&tid)).zip(field(12))
                else {
                    continue;
                };
                let open = (0..depth.min(RECORDED_OPS)).filter_map(|depth| {
                    let entry = source.wrapping_add(16 + u64::from(depth) * 16);
                    let mut op: Op = bytemuck::Zeroable::zeroed();
                    op.length = memory.u64(entry.wrapping_add(8))?.min(op.name.len() as u64);
                    memory.read(memory.u64(entry)?, &mut op.name[..op.length as usize])?;
                    Some(Open { source, depth, op: shared.catalog.op(&name_of(&op)) })
                });
                seed.threads.push((tid, source, open.collect()));
            }
        }
        if seed.threads.iter().any(|(.., open)| !open.is_empty()) {
            self.last_progress.get_or_insert(seed.time);
        }
        self.seed = Some(seed);
    }
}
