//! The thread that names frames and hands records on. Reading debug information can take
//! seconds, which the thread that drains the ring does not have.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::Sink;
use crate::binary::{Binary, Symbolizer};
use crate::model::{Frame, FrameId, Incident, Language, Node, Record, StackId};
use crate::runtime::python;

/// The longest that a record waits to be written.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);

/// A place in the job's code. One native address can be several frames, by inlining.
pub enum Location {
    Native { binary: Arc<Binary>, address: u64, in_python: bool },
    Named(Frame),
}

/// The collector numbers locations from zero, and stacks of them from one. The stack ids in its
/// records are of those stacks; the namer replaces them with ids of stacks of frames.
pub enum Message {
    Location(Location),
    Stack { caller: StackId, location: u32 },
    Record(Record),
}

#[derive(Default)]
struct Namer {
    symbolizer: Symbolizer,
    frames: FxHashMap<Frame, FrameId>,
    nodes: FxHashMap<Node, StackId>,
    /// The frames of each location, outermost first.
    locations: Vec<Box<[FrameId]>>,
    /// The named stack of each of the collector's, from one.
    stacks: Vec<StackId>,
    ready: Vec<Record>,
}

/// Runs until the collector hangs up or the sink fails.
pub fn run(messages: &Receiver<Vec<Message>>, sink: &mut dyn Sink) -> anyhow::Result<()> {
    let mut namer = Namer::default();
    let mut due = Instant::now();
    loop {
        let received = messages.recv_timeout(FLUSH_INTERVAL / 4);
        let over = matches!(received, Err(RecvTimeoutError::Disconnected));
        for message in received.unwrap_or_default() {
            let urgent = matches!(message, Message::Record(Record::Incident(_) | Record::Note(_)));
            namer.take(message);
            if urgent {
                due = Instant::now();
            }
        }
        if !namer.ready.is_empty() && (over || Instant::now() >= due) {
            sink.write(std::mem::take(&mut namer.ready))?;
            due = Instant::now() + FLUSH_INTERVAL;
        }
        if over {
            return Ok(());
        }
    }
}

impl Namer {
    fn take(&mut self, message: Message) {
        match message {
            Message::Location(location) => {
                let frames =
                    self.name(location).into_iter().map(|frame| self.intern(frame)).collect();
                self.locations.push(frames);
            }
            Message::Stack { caller, location } => {
                let mut stack = self.named(caller);
                for &frame in &self.locations[location as usize] {
                    let (node, next) =
                        (Node { caller: stack, frame }, StackId::from_index(self.nodes.len() + 1));
                    stack = *self.nodes.entry(node).or_insert_with(|| {
                        self.ready.push(Record::Node(node));
                        next
                    });
                }
                self.stacks.push(stack);
            }
            Message::Record(mut record) => {
                match &mut record {
                    Record::Site(site) => site.stack = self.named(site.stack),
                    Record::Incident(incident) => {
                        stacks_of(incident).for_each(|stack| *stack = self.named(*stack))
                    }
                    _ => {}
                }
                self.ready.push(record);
            }
        }
    }

    fn named(&self, stack: StackId) -> StackId {
        stack.index().checked_sub(1).map_or(StackId::EMPTY, |index| self.stacks[index])
    }

    fn name(&mut self, location: Location) -> Vec<Frame> {
        match location {
            Location::Named(frame) => vec![frame],
            Location::Native { binary, address, in_python } => {
                let mut frames = self.symbolizer.frames(&binary, address);
                // What is inlined into plumbing is more of it.
                let mut hidden = false;
                for frame in frames.iter_mut().filter(|_| in_python) {
                    hidden |= python::is_plumbing(frame);
                    if hidden {
                        frame.language = Language::Interpreter;
                    }
                }
                frames
            }
        }
    }

    fn intern(&mut self, frame: Frame) -> FrameId {
        let next = FrameId::from_index(self.frames.len());
        *self.frames.entry(frame).or_insert_with_key(|frame| {
            self.ready.push(Record::Frame(frame.clone()));
            next
        })
    }
}

fn stacks_of(incident: &mut Incident) -> impl Iterator<Item = &mut StackId> {
    let blocks = incident.block.iter_mut().chain(&mut incident.neighbours);
    let blocks =
        blocks.flat_map(|block| [Some(&mut block.allocated_at), block.freed_at.as_mut()]).flatten();
    let threads = incident.threads.iter_mut().map(|thread| &mut thread.stack);
    threads.chain(incident.recent_ops.iter_mut().map(|op| &mut op.stack)).chain(blocks)
}
