//! The stream that capture produces, and the tables that it adds up to.

use serde::{Deserialize, Serialize};

use super::{
    Frame, Header, Incident, Kind, KindId, Mode, ModeChange, Nanos, Node, Note, Process, ProcessId,
    Site, SiteId, Snapshot, Span, SpanTotals, StackId, Thread, ThreadId, Tick,
};

/// One addition to a recording. It refers only to ids that earlier records defined.
///
/// Frames, kinds, sites and ticks take the next id of their table, from zero; nodes from one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Header(Header),
    Frame(Frame),
    Node(Node),
    Kind(Kind),
    Process(Process),
    Thread(Thread),
    Site(Site),
    Tick(Box<Tick>),
    ModeChange(ModeChange),
    Note(Note),
    Snapshot(Snapshot),
    Incident(Box<Incident>),
    Span(Span),
    SpanTotals(SpanTotals),
    /// The tracer ended the recording in good order.
    End,
}

/// A record referred to something that no earlier one defined.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("it refers to a {0} that it does not define")]
pub struct UnknownId(&'static str);

/// Everything recorded so far. Filled through [`Self::apply`], every id in it is valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub header: Header,
    pub frames: Vec<Frame>,
    /// The node of stack `n` is at `n - 1`.
    pub nodes: Vec<Node>,
    pub kinds: Vec<Kind>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub sites: Vec<Site>,
    pub ticks: Vec<Tick>,
    pub mode_changes: Vec<ModeChange>,
    pub notes: Vec<Note>,
    pub snapshots: Vec<Snapshot>,
    pub incidents: Vec<Incident>,
    pub spans: Vec<Span>,
    pub span_totals: Vec<SpanTotals>,
    /// False while it is being written, and if the tracer was killed or the file cut.
    pub complete: bool,
}

impl Recording {
    /// Adds a record, or refuses it and changes nothing.
    pub fn apply(&mut self, record: Record) -> Result<(), UnknownId> {
        self.check(&record)?;
        match record {
            Record::Header(header) => self.header = header,
            Record::Frame(frame) => self.frames.push(frame),
            Record::Node(node) => self.nodes.push(node),
            Record::Kind(kind) => self.kinds.push(kind),
            Record::Process(process) => put(&mut self.processes, process.id.index(), process),
            Record::Thread(thread) => put(&mut self.threads, thread.id.index(), thread),
            Record::Site(site) => self.sites.push(site),
            Record::Tick(mut tick) => {
                tick.end = tick.end.max(self.duration());
                self.ticks.push(*tick);
            }
            Record::ModeChange(change) => self.mode_changes.push(change),
            Record::Note(note) => self.notes.push(note),
            Record::Snapshot(snapshot) => self.snapshots.push(snapshot),
            Record::Incident(incident) => self.incidents.push(*incident),
            Record::Span(span) => self.spans.push(span),
            Record::SpanTotals(totals) => self.span_totals.push(totals),
            Record::End => self.complete = true,
        }
        Ok(())
    }

    pub fn duration(&self) -> Nanos {
        self.ticks.last().map_or(0, |tick| tick.end)
    }

    /// The mode at the end.
    pub fn mode(&self) -> Mode {
        self.mode_changes.last().map_or(self.header.mode, |change| change.mode)
    }

    /// The frames of a stack, innermost first.
    pub fn stack(&self, mut id: StackId) -> impl Iterator<Item = &Frame> {
        std::iter::from_fn(move || {
            let node = self.nodes[id.index().checked_sub(1)?];
            id = node.caller;
            Some(&self.frames[node.frame.index()])
        })
    }

    pub fn site(&self, id: SiteId) -> &Site {
        &self.sites[id.index()]
    }

    pub fn kind(&self, id: KindId) -> &Kind {
        &self.kinds[id.index()]
    }

    pub fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.index()]
    }

    pub fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.index()]
    }

    fn check(&self, record: &Record) -> Result<(), UnknownId> {
        let stack = |id: StackId| below(id.index(), self.nodes.len() + 1, "stack");
        let kind = |id: KindId| below(id.index(), self.kinds.len(), "kind");
        let process = |id: ProcessId| below(id.index(), self.processes.len(), "process");
        let thread = |id: ThreadId| below(id.index(), self.threads.len(), "thread");
        let site = |id: SiteId| below(id.index(), self.sites.len(), "site");
        match record {
            Record::Node(node) => {
                stack(node.caller)?;
                below(node.frame.index(), self.frames.len(), "frame")
            }
            Record::Process(new) => {
                new.parent.into_iter().try_for_each(process)?;
                below(new.id.index(), self.processes.len() + 1, "process")
            }
            Record::Thread(new) => {
                process(new.process)?;
                below(new.id.index(), self.threads.len() + 1, "thread")
            }
            Record::Site(new) => {
                thread(new.thread)?;
                stack(new.stack)?;
                new.kind.into_iter().try_for_each(kind)
            }
            Record::Tick(tick) => {
                let at_peak = tick.peak.iter().flat_map(|peak| &peak.sites);
                let amounts = tick.allocated.iter().chain(&tick.freed_by).chain(at_peak);
                amounts.map(|row| row.site).try_for_each(site)?;
                tick.freed.iter().chain(&tick.dropped).try_for_each(|row| site(row.site))?;
                tick.on_cpu.iter().chain(&tick.off_cpu).try_for_each(|row| site(row.site))?;
                tick.highs.iter().filter_map(|high| high.process).try_for_each(process)?;
                tick.highs.iter().filter_map(|high| high.kind).try_for_each(kind)?;
                tick.usage.iter().try_for_each(|usage| process(usage.process))
            }
            Record::Incident(incident) => {
                process(incident.process)?;
                incident.threads.iter().try_for_each(|thread| stack(thread.stack))?;
                incident.recent_ops.iter().try_for_each(|op| stack(op.stack))?;
                incident.block.iter().chain(&incident.neighbours).try_for_each(|block| {
                    stack(block.allocated_at)?;
                    block.freed_at.into_iter().try_for_each(stack)
                })
            }
            Record::Span(span) => thread(span.thread),
            Record::SpanTotals(totals) => process(totals.process),
            Record::Header(_)
            | Record::Frame(_)
            | Record::Kind(_)
            | Record::ModeChange(_)
            | Record::Note(_)
            | Record::Snapshot(_)
            | Record::End => Ok(()),
        }
    }
}

fn below(index: usize, limit: usize, table: &'static str) -> Result<(), UnknownId> {
    if index < limit { Ok(()) } else { Err(UnknownId(table)) }
}

fn put<T>(table: &mut Vec<T>, index: usize, value: T) {
    match table.get_mut(index) {
        Some(entry) => *entry = value,
        None => table.push(value),
    }
}
