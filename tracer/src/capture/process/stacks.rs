//! Putting together the stacks that the kernel sends, finishing those that it could not, and
//! teaching it the rules that it lacked.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_common::event::{self, Frames, Header, LAST_STACK, Window, end};
use tracer_common::python::Position;
use tracer_common::unwind::{Cursor, Rule, rule_key};

use super::Tracee;
use super::code_map::Scan;
use super::java::Java;
use super::jit::Jit;
use crate::capture::Shared;
use crate::capture::bpf::Kernel;
use crate::capture::catalog::{Catalog, LocationId};
use crate::model::{Frame, Memory, Nanos, StackId};
use crate::runtime::python::{Code, Mixed, PythonFrame, interleave};
use crate::sys::host;
use crate::sys::process::Proc;
use crate::unwind::{self, MemoryCopy, Walked};

/// The mappings are read for an unknown address no more often than this.
const SCAN_INTERVAL: Nanos = 5_000_000;

const COPY_AS_FRAMES: u32 = 100;

/// A thread's stack, before it is named.
#[derive(Default)]
pub struct Captured {
    pub native: Walked,
    pub python: Vec<PythonFrame>,
    pub python_cut: bool,
    /// See [`event::Stack::epoch`].
    pub epoch: u64,
    /// What was copied of the thread's stack.
    pub memory: MemoryCopy,
}

/// The parts of a stack that a thread is sending.
#[derive(Default)]
pub struct Incoming {
    words: Vec<u64>,
    memory: MemoryCopy,
    /// What its next event means by `LAST_STACK`.
    pub last: Option<Box<Captured>>,
}

#[derive(Default)]
pub struct Stacks {
    /// By the kernel's ids: of this space, and of the one before, which events in flight may use.
    known: [FxHashMap<u64, StackId>; 2],
    /// Those that the kernel has for this space.
    pub(super) rules: FxHashMap<u64, Rule>,
    /// The addresses that it was told are no code.
    not_code: FxHashSet<u64>,
    codes: FxHashMap<u64, Code>,
    python_locations: FxHashMap<(u64, i32), Option<LocationId>>,
    /// The ids of the code objects that were read for one snapshot.
    passing: FxHashSet<u64>,
    last_scan: Nanos,
    pub java: Java,
    pub(super) jit: Jit,
}

impl Stacks {
    pub fn new(proc: &Proc) -> Self {
        Self { jit: Jit::new(proc), ..Self::default() }
    }

    /// How many frames the stack with the kernel's `id` has. One that came as a copy costs more
    /// than any that the kernel walks.
    pub fn depth(&self, catalog: &Catalog, id: u64) -> u32 {
        self.known[0].get(&id).map_or(COPY_AS_FRAMES, |&stack| catalog.depth(stack))
    }

    /// Drops the code objects that were read for a snapshot.
    pub fn forget_passing(&mut self) {
        let passing = std::mem::take(&mut self.passing);
        self.python_locations.retain(|(code, _), _| !passing.contains(code));
        passing.iter().for_each(|code| drop(self.codes.remove(code)));
    }

    /// Addresses are about to change their meaning.
    pub fn forget_rules(&mut self, kernel: &mut Kernel, space: u64) {
        let known = self.rules.drain().map(|(pc, _)| pc).chain(self.not_code.drain());
        known.for_each(|pc| kernel.remove_rule(rule_key(space, pc)));
        self.known = [FxHashMap::default(), std::mem::take(&mut self.known[0])];
    }
}

impl Tracee {
    pub fn on_frames(&mut self, header: &Header, frames: &Frames) {
        let words = &mut self.threads.get(header.tid).incoming.words;
        words.truncate(header.extra as usize);
        words.extend(frames.iter().take(header.detail.into()));
    }

    pub fn on_window(&mut self, tid: u32, window: &Window) {
        self.threads
            .get(tid)
            .incoming
            .memory
            .insert(window.address, bytemuck::bytes_of(&window.words));
    }

    pub fn on_code(&mut self, shared: &Shared, tid: u32, id: u64, address: u64) {
        let memory = std::mem::take(&mut self.threads.get(tid).incoming.memory);
        if !shared.catalog.full {
            self.read_code(&memory, id, address);
        }
    }

    /// Reads a code object for a snapshot, until [`Stacks::forget_passing`].
    pub fn read_passing_code(&mut self, memory: &dyn Memory, id: u64, address: u64) {
        if self.stacks.passing.insert(id) {
            self.read_code(memory, id, address);
        }
    }

    fn read_code(&mut self, memory: &dyn Memory, id: u64, address: u64) {
        let code = self.code.python.as_ref().and_then(|python| python.read_code(memory, address));
        self.stacks.codes.extend(code.map(|code| (id, code)));
    }

    pub fn on_stack(&mut self, shared: &mut Shared, tid: u32, stack: &event::Stack) {
        let Incoming { mut words, memory, .. } =
            std::mem::take(&mut self.threads.get(tid).incoming);
        if words.len() != stack.words as usize || stack.native_words > stack.words {
            return;
        }
        let python = words.split_off(stack.native_words as usize);
        let python = python
            .as_chunks()
            .0
            .iter()
            .map(|&[code, position]| PythonFrame { code, position: Position(position) });
        let native = match stack.native_end {
            end::RESUME => self.walk(shared, words, stack.cursor, &memory),
            other => Walked { frames: words, whole: other == end::ROOT, interruptions: Vec::new() },
        };
        let captured = Captured {
            native,
            python: python.collect(),
            python_cut: stack.python_end != end::ROOT,
            epoch: stack.epoch,
            memory,
        };
        if shared.catalog.full && stack.id != LAST_STACK {
            return;
        }
        if stack.id == LAST_STACK {
            self.threads.get(tid).incoming.last = Some(Box::new(captured));
        } else {
            let id = self.intern(shared, &captured);
            self.stacks.known[0].insert(stack.id, id);
        }
    }

    /// The stack that an event of thread `tid` refers to.
    pub fn stack(&mut self, shared: &mut Shared, tid: u32, id: u64) -> StackId {
        let known = match id {
            LAST_STACK if !shared.catalog.full => self
                .threads
                .get(tid)
                .incoming
                .last
                .take()
                .map(|captured| self.intern(shared, &captured)),
            _ => self.stacks.known.iter().find_map(|known| known.get(&id).copied()),
        };
        known.unwrap_or_else(|| shared.catalog.unknown_stack())
    }

    pub fn walk(
        &mut self,
        shared: &mut Shared,
        frames: Vec<u64>,
        cursor: Cursor,
        memory: &dyn Memory,
    ) -> Walked {
        unwind::walk(frames, cursor, memory, |cursor, interrupted| {
            let pc = cursor.pc;
            if self.code.jvm.is_some() && self.code.space.find(pc).is_none() {
                self.find_jvm(shared);
                if self.stacks.java.has_code_at(pc) {
                    return self.java_frame(shared, cursor, interrupted, memory);
                }
            }
            Some((self.rule_at(shared, pc)?, pc))
        })
    }

    /// The rule of a code address. The kernel gets it too.
    fn rule_at(&mut self, shared: &mut Shared, pc: u64) -> Option<Rule> {
        if let Some(&rule) = self.stacks.rules.get(&pc) {
            return Some(rule);
        }
        let mut found = self.find_rule(pc);
        if found.is_none() && host::now() - self.stacks.last_scan >= SCAN_INTERVAL {
            let alive = self.scan(shared, Scan::Add);
            self.stacks.last_scan = host::now();
            found = self.find_rule(pc);
            if alive && found.is_none() {
                // It is not code. Without this, every such stack would come as a copy.
                shared.kernel.add_rule(rule_key(self.identity.space, pc), Rule::UNKNOWN);
                self.stacks.not_code.insert(pc);
            }
        }
        let rule = found?;
        shared.kernel.add_rule(rule_key(self.identity.space, pc), rule);
        self.stacks.rules.insert(pc, rule);
        Some(rule)
    }

    fn find_rule(&mut self, pc: u64) -> Option<Rule> {
        let Some(module) = self.code.space.find(pc) else {
            return (self.code.is_generated(pc) || self.is_jit_code(pc))
                .then_some(Rule::FRAME_POINTER);
        };
        let address = module.elf_address(pc);
        module.binary.code(&(address..address.saturating_add(1)))?;
        let mut rule = module.binary.rule(address);
        rule.evaluates = self.evaluates(pc).into();
        Some(rule)
    }

    fn evaluates(&self, pc: u64) -> bool {
        self.code.python.as_ref().is_some_and(|python| python.evaluates(pc))
    }

    pub fn intern(&mut self, shared: &mut Shared, captured: &Captured) -> StackId {
        let whole = captured.native.whole && !captured.python_cut;
        let mixed =
            interleave(&captured.native.frames, &captured.python, whole, |pc| self.evaluates(pc));
        let innermost = captured.native.frames.first().copied();
        let mut locations = Vec::with_capacity(mixed.len());
        for frame in mixed {
            match frame {
                Mixed::Native(pc) if self.is_gate_frame(shared, pc, Some(pc) == innermost) => {}
                Mixed::Native(word) => {
                    match self.stacks.java.locate(shared, word, captured.epoch) {
                        Some(java) => locations.extend(java),
                        None => {
                            self.note_shown(word);
                            locations.push(self.native_location(shared, word));
                        }
                    }
                }
                Mixed::Python(frame) => locations.extend(self.python_location(shared, frame)),
            }
        }
        shared.catalog.stack(&locations, whole)
    }

    pub fn native_location(&self, shared: &mut Shared, pc: u64) -> LocationId {
        match self.code.space.find(pc) {
            Some(module) => shared.catalog.native(
                &module.binary,
                module.elf_address(pc),
                self.code.plan(module).python.is_some(),
            ),
            None => shared.catalog.named(self.stacks.jit.frame(pc)),
        }
    }

    pub fn python_frame(&self, frame: PythonFrame) -> Option<Frame> {
        self.code.python.as_ref()?.frame(self.stacks.codes.get(&frame.code), frame.position)
    }

    fn python_location(&mut self, shared: &mut Shared, frame: PythonFrame) -> Option<LocationId> {
        let key = (frame.code, frame.position.instruction());
        if let Some(&location) = self.stacks.python_locations.get(&key) {
            return location;
        }
        let location = self.python_frame(frame).map(|frame| shared.catalog.named(frame));
        self.stacks.python_locations.insert(key, location);
        location
    }
}
