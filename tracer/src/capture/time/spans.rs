//! Pairing the beginnings and ends of marked ops and of the functions named by `--span`.
//!
//! A function's call is known by where its return address is. Stacks grow down, so whatever reaches
//! that place or a higher one is no longer inside the call.

use tracer_common::event::{Header, Op, op};
use tracer_common::time::{Counts, Crossing, Edge, Readings};

use super::counters::Moment;
use super::open::{Calls, Identity};
use crate::capture::Shared;
use crate::capture::catalog::OpId;
use crate::capture::heap::{Held, Pool};
use crate::capture::process::Tracee;
use crate::model::{Mode, Nanos, Record, Severity, Span};

/// A thread, at a record that may begin or end its calls.
struct Passage {
    tid: u32,
    time: Nanos,
    moment: Moment,
}

/// What a record means for an open call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// It is still open, and so is everything outside it.
    Encloses,
    Unrelated,
    Ends,
    /// It ended at some unknown time.
    Missed,
}

fn native_fate(open: Identity, same_name: bool, edge: Edge, crossing: &Crossing) -> Fate {
    let Identity::Native { sp, return_address, has_tail_calls } = open else {
        return Fate::Unrelated;
    };
    let same_call = sp == crossing.sp && return_address == crossing.return_address;
    match edge {
        _ if sp > crossing.sp => Fate::Encloses,
        Edge::Entry | Edge::TailEntry if same_call && has_tail_calls && !same_name => {
            Fate::Encloses
        }
        Edge::Catch | Edge::LongJump => Fate::Ends,
        Edge::Return if sp == crossing.sp => Fate::Ends,
        // The instruction after a call may itself be a probed `ret`, whose probe can fire first.
        Edge::Return if sp + 8 == crossing.sp && has_tail_calls => Fate::Ends,
        Edge::Returned if same_call => Fate::Ends,
        _ => Fate::Missed,
    }
}

impl Tracee {
    fn calls(&mut self, tid: u32) -> &mut Calls {
        self.timing.calls.entry(tid).or_default()
    }

    pub fn start_counting(&mut self, shared: &mut Shared, tid: u32) {
        self.calls(tid);
        shared.kernel.counters.open(tid, &shared.counters.events, shared.options.time.counter_cpu);
    }

    pub fn on_readings(&mut self, header: &Header, readings: &Readings) {
        self.calls(header.tid).readings = Some((header.extra, Box::new(*readings)));
    }

    fn pass(&mut self, shared: &mut Shared, header: &Header, counts: Counts) -> Passage {
        let (moment, lost) = self.calls(header.tid).observe(counts);
        if lost > 0 {
            let text = "Spans that were open when events were lost are left out. Raise --buffer.";
            shared.catalog.note(Severity::Warning, text.into());
        }
        if moment.readings.is_none() {
            self.start_counting(shared, header.tid);
        }
        Passage { tid: header.tid, time: shared.clock.at(header.time), moment }
    }

    pub fn on_crossing(&mut self, shared: &mut Shared, header: &Header, crossing: &Crossing) {
        let Some((edge, index)) = Edge::unpack(header.detail) else { return };
        let has_tail_calls = edge == Edge::TailEntry;
        if has_tail_calls {
            self.probe_return_site(shared, crossing.return_address);
        }
        let name = shared
            .options
            .wanted
            .spans
            .get(usize::from(index))
            .filter(|_| has_tail_calls || edge == Edge::Entry);
        let name = name.map(|name| shared.catalog.op(name));
        let passage = self.pass(shared, header, crossing.counts);
        self.close(shared, &passage, |open, open_name| {
            native_fate(open, Some(open_name) == name, edge, crossing)
        });
        if let Some(name) = name {
            let identity = Identity::Native {
                sp: crossing.sp,
                return_address: crossing.return_address,
                has_tail_calls,
            };
            self.begin(shared, passage, name, identity);
        }
    }

    /// `entered` is the op that the record begins, if any.
    pub fn time_op(
        &mut self,
        shared: &mut Shared,
        header: &Header,
        event: &Op,
        entered: Option<OpId>,
    ) {
        let passage = self.pass(shared, header, event.counts);
        if header.detail == op::SNAPSHOT {
            return;
        }
        self.close(shared, &passage, |open, _| match open {
            Identity::Marked { source, depth } if source == event.source => {
                if depth < header.extra { Fate::Encloses } else { Fate::Ends }
            }
            _ => Fate::Unrelated,
        });
        if let Some(name) = entered {
            self.begin(
                shared,
                passage,
                name,
                Identity::Marked { source: event.source, depth: header.extra },
            );
        }
    }

    fn begin(&mut self, shared: &Shared, passage: Passage, name: OpId, identity: Identity) {
        self.calls(passage.tid).begin(
            name,
            identity,
            passage.time,
            passage.moment,
            shared.mode == Mode::Exact,
        );
    }

    /// Closes open calls from the innermost out, as `fate` says.
    fn close(
        &mut self,
        shared: &mut Shared,
        passage: &Passage,
        fate: impl Fn(Identity, OpId) -> Fate,
    ) {
        for depth in (0..self.calls(passage.tid).open.len()).rev() {
            let open = &self.calls(passage.tid).open[depth];
            match fate(open.identity, open.name) {
                Fate::Encloses => break,
                Fate::Unrelated => {}
                Fate::Ends => self.end_call(shared, passage, depth),
                Fate::Missed => {
                    let name = self.calls(passage.tid).open.remove(depth).name;
                    let text = format!(
                        "The end of some calls of `{}` was not seen, so they are left out of its spans.",
                        shared.catalog.op_name(name)
                    );
                    shared.catalog.note(Severity::Warning, text);
                }
            }
        }
    }

    fn end_call(&mut self, shared: &mut Shared, passage: &Passage, depth: usize) {
        let calls = self.timing.calls.entry(passage.tid).or_default();
        let call = calls.open.remove(depth);
        let duration = passage.time.saturating_sub(call.start);
        self.timing.totals.add(call.name, duration, calls.uncounted(&call, duration));
        if u128::from(duration) < shared.options.time.span_threshold.as_nanos() {
            return;
        }
        let memory = calls.memory(&self.heap, &call);
        let memory = memory.filter(|_| {
            shared.mode == Mode::Exact && self.code.loaded().any(|(_, plan)| plan.has_heap)
        });
        let span = Span {
            name: shared.catalog.op_name(call.name).to_owned(),
            thread: self.timed_thread(shared, passage.tid),
            start: call.start,
            duration,
            depth: depth as u32,
            counters: shared.counters.between(&call.moment, &passage.moment, duration),
            allocated_bytes: memory.map(|(allocated, _)| allocated),
            kept_bytes: memory.and_then(|(_, kept)| kept),
        };
        shared.catalog.record(Record::Span(span));
    }

    /// Thread `tid` has allocated a block that is part of the job's total.
    pub fn time_allocation(&mut self, tid: u32, pool: Pool, address: u64, held: Held) {
        if let Some(calls) = self.timing.calls.get_mut(&tid).filter(|calls| !calls.open.is_empty())
        {
            calls.allocated(&self.heap, pool, address, held);
        }
    }
}
