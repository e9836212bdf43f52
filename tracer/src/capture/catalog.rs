//! Giving ids to what the collector comes across, and announcing each thing once.

use std::collections::HashSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::heap::{Ledger, Pool};
use super::namer::{Location, Message};
use crate::binary::Binary;
use crate::model::{
    Frame, Kind, KindId, Nanos, Note, Process, ProcessId, Record, Severity, Site, SiteId, StackId,
    Thread, ThreadId,
};

/// A job that puts a counter in its op names must not grow the recording without end.
const MAX_OPS: usize = 10_000;
/// Nor must one that waits on ever new files.
const MAX_WAITS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocationId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpId(u32);

/// What a cookie's `function` stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    pub kind: Kind,
    pub pool: Pool,
    pub sizes: Sizes,
    /// Whether its probes are of the costly sort.
    pub stepped: bool,
}

/// How a function's blocks are measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizes {
    AsAsked,
    /// Rounded up to whole pages.
    Pages,
    Fixed(u64),
    /// As asked. It passes larger requests on to another allocator, which reports them.
    UpTo(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteKey {
    pub thread: ThreadId,
    pub stack: StackId,
    pub function: u16,
    pub op: Option<OpId>,
}

/// What time is charged to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TimeKey {
    pub thread: ThreadId,
    pub stack: StackId,
    pub op: Option<OpId>,
    pub wait: Option<String>,
}

#[derive(Default)]
pub struct Catalog {
    pub outbox: Vec<Message>,
    /// The time of the event in hand.
    pub now: Nanos,
    /// The tracer is out of memory, and keeps no new stack of an allocation or a sample.
    pub full: bool,
    native: FxHashMap<(usize, u64), LocationId>,
    named: FxHashMap<Frame, LocationId>,
    stacks: FxHashMap<(StackId, LocationId), StackId>,
    /// Of each stack, from one.
    depths: Vec<u32>,
    functions: Vec<Function>,
    kinds: Vec<Kind>,
    sites: FxHashMap<SiteKey, SiteId>,
    time_sites: FxHashMap<TimeKey, SiteId>,
    waits: HashSet<String>,
    site_stacks: Vec<StackId>,
    op_ids: FxHashMap<String, OpId>,
    op_names: Vec<String>,
    processes: usize,
    thread_owners: Vec<ProcessId>,
    said: HashSet<String>,
}

impl Catalog {
    pub fn record(&mut self, record: Record) {
        self.outbox.push(Message::Record(record));
    }

    /// Tells the user something, once.
    pub fn note(&mut self, severity: Severity, text: String) {
        if self.said.insert(text.clone()) {
            self.record(Record::Note(Note { time: self.now, severity, text }));
        }
    }

    fn next_location(&self) -> LocationId {
        LocationId((self.native.len() + self.named.len()) as u32)
    }

    /// Binaries are never dropped, so their addresses identify them.
    pub fn native(&mut self, binary: &Arc<Binary>, address: u64, in_python: bool) -> LocationId {
        let next = self.next_location();
        *self.native.entry((Arc::as_ptr(binary).addr(), address)).or_insert_with(|| {
            self.outbox.push(Message::Location(Location::Native {
                binary: binary.clone(),
                address,
                in_python,
            }));
            next
        })
    }

    pub fn named(&mut self, frame: Frame) -> LocationId {
        let next = self.next_location();
        *self.named.entry(frame).or_insert_with_key(|frame| {
            self.outbox.push(Message::Location(Location::Named(frame.clone())));
            next
        })
    }

    /// The stack of these locations, innermost first. One that is not whole gets a root that says so.
    pub fn stack(&mut self, locations: &[LocationId], whole: bool) -> StackId {
        let cut = (!whole).then(|| self.named(Frame::cut()));
        cut.iter().chain(locations.iter().rev()).fold(StackId::EMPTY, |caller, &location| {
            let next = StackId::from_index(self.stacks.len() + 1);
            *self.stacks.entry((caller, location)).or_insert_with(|| {
                self.depths
                    .push(caller.index().checked_sub(1).map_or(0, |index| self.depths[index]) + 1);
                self.outbox.push(Message::Stack { caller, location: location.0 });
                next
            })
        })
    }

    pub fn depth(&self, stack: StackId) -> u32 {
        stack.index().checked_sub(1).map_or(0, |index| self.depths[index])
    }

    pub fn unknown_stack(&mut self) -> StackId {
        self.stack(&[], false)
    }

    pub fn add_function(&mut self, function: Function) -> u16 {
        let index =
            self.functions.iter().position(|known| *known == function).unwrap_or_else(|| {
                self.functions.push(function);
                self.functions.len() - 1
            });
        index as u16
    }

    pub fn function(&self, id: u16) -> Option<&Function> {
        self.functions.get(usize::from(id))
    }

    /// A kind enters the recording with its first site.
    fn kind(&mut self, kind: Kind) -> KindId {
        KindId::from_index(self.kinds.iter().position(|known| *known == kind).unwrap_or_else(
            || {
                self.kinds.push(kind.clone());
                self.record(Record::Kind(kind));
                self.kinds.len() - 1
            },
        ))
    }

    pub fn site(&mut self, key: SiteKey, ledger: &mut Ledger) -> SiteId {
        if let Some(&site) = self.sites.get(&key) {
            return site;
        }
        let Function { name, kind, .. } = self.functions[usize::from(key.function)].clone();
        let in_total = kind.class.in_total();
        let kind = self.kind(kind);
        let site = ledger.add_site(self.thread_owners[key.thread.index()], Some((kind, in_total)));
        let op = key.op.map(|op| self.op_name(op).to_owned());
        self.record(Record::Site(Site {
            thread: key.thread,
            stack: key.stack,
            kind: Some(kind),
            via: Some(name),
            op,
        }));
        self.sites.insert(key, site);
        self.site_stacks.push(key.stack);
        site
    }

    pub fn time_site(&mut self, key: TimeKey, ledger: &mut Ledger) -> SiteId {
        if let Some(&site) = self.time_sites.get(&key) {
            return site;
        }
        let site = ledger.add_site(self.thread_owners[key.thread.index()], None);
        let TimeKey { thread, stack, op, wait } = key.clone();
        let op = op.map(|op| self.op_name(op).to_owned());
        self.record(Record::Site(Site { thread, stack, kind: None, via: wait, op }));
        self.time_sites.insert(key, site);
        self.site_stacks.push(stack);
        site
    }

    /// The name of a wait in `call`.
    pub fn wait(&mut self, call: String, object: Option<String>) -> String {
        match object.map(|object| format!("{call} on {object}")) {
            Some(name) if self.waits.contains(&name) => name,
            Some(name) if self.waits.len() < MAX_WAITS => {
                self.waits.insert(name.clone());
                name
            }
            _ => call,
        }
    }

    pub fn stack_of(&self, site: SiteId) -> StackId {
        self.site_stacks[site.index()]
    }

    pub fn op(&mut self, name: &str) -> OpId {
        if let Some(&op) = self.op_ids.get(name) {
            return op;
        }
        let name = if self.op_names.len() < MAX_OPS { name } else { "(further ops)" };
        *self.op_ids.entry(name.to_owned()).or_insert_with(|| {
            self.op_names.push(name.to_owned());
            OpId(self.op_names.len() as u32 - 1)
        })
    }

    pub fn op_name(&self, op: OpId) -> &str {
        &self.op_names[op.0 as usize]
    }

    pub fn add_process(&mut self, process: Process) -> Process {
        let process = Process { id: ProcessId::from_index(self.processes), ..process };
        self.processes += 1;
        self.record(Record::Process(process.clone()));
        process
    }

    pub fn add_thread(&mut self, process: ProcessId, tid: u32, name: String) -> ThreadId {
        let id = ThreadId::from_index(self.thread_owners.len());
        self.thread_owners.push(process);
        self.record(Record::Thread(Thread { id, process, tid, name }));
        id
    }
}
