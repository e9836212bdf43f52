//! A process's JVM: finding it, and walking and naming its frames.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use tracer_common::event::Window;
use tracer_common::jvm::{Word, compiled_word, interpreted_word};
use tracer_common::unwind::{Base, Cursor, Rule, rule_key};

use super::Tracee;
use crate::capture::Shared;
use crate::capture::catalog::LocationId;
use crate::model::{Memory, Nanos, SECOND, Severity};
use crate::runtime::jvm::{Jvm, Method, Site, Unready};
use crate::sys::host;
use crate::sys::memory::LiveMemory;
use crate::sys::process::Mapping;
use crate::unwind::{MemoryCopy, PagedMemory};

/// A library with no JVM created from it is looked at less and less often, down to this.
const LONGEST_WAIT: Nanos = SECOND;
/// How many places in freed code keep their frames.
const MAX_FREED: usize = 1 << 18;

pub enum Java {
    Sought { since: Option<Nanos>, due: Nanos },
    Found(Box<Running>),
    Unsupported,
}

impl Default for Java {
    fn default() -> Self {
        Self::Sought { since: None, due: 0 }
    }
}

pub struct Running {
    jvm: Jvm,
    memory: JvmMemory,
    /// By word, innermost first: of stubs and of compiled code.
    locations: FxHashMap<u64, Vec<LocationId>>,
    /// The latest word of each address in compiled code.
    words: FxHashMap<u64, u64>,
    /// By address, each with the last epoch in which it is known to have been there.
    methods: FxHashMap<u64, (u64, Method)>,
}

/// The JVM's memory while it lives, and what is left of it afterwards.
struct JvmMemory {
    live: LiveMemory,
    remains: MemoryCopy,
    /// The library and the archives of classes. The kernel cannot send a page of these that the
    /// JVM has never touched, and such a page is as it is in the file.
    files: Vec<(Mapping, File)>,
}

impl Memory for JvmMemory {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        self.remains.read(address, into).or_else(|| self.live.read(address, into)).or_else(|| {
            let (mapping, file) = self.files.iter().find(|(it, _)| it.range.contains(&address))?;
            file.read_exact_at(into, mapping.offset + (address - mapping.range.start)).ok()
        })
    }
}

impl Java {
    pub fn name(&self) -> Option<String> {
        if let Self::Found(running) = self { Some(running.jvm.name()) } else { None }
    }

    pub fn has_code_at(&self, pc: u64) -> bool {
        matches!(self, Self::Found(running) if running.jvm.has_code_at(pc))
    }

    pub fn on_remains(&mut self, window: &Window) {
        if let Self::Found(running) = self {
            running.memory.remains.insert(window.address, bytemuck::bytes_of(&window.words));
        }
    }

    /// The frames of a word, innermost first, if it is the JVM's. `epoch` is that of its stack,
    /// or zero for the present.
    pub fn locate(
        &mut self,
        shared: &mut Shared,
        word: u64,
        epoch: u64,
    ) -> Option<Vec<LocationId>> {
        let Self::Found(running) = self else { return None };
        let frame = match Word::of(word) {
            Word::Address => return running.locations.get(&word).cloned(),
            Word::Compiled => match running.locations.get(&word) {
                Some(locations) => return Some(locations.clone()),
                None => None,
            },
            Word::Interpreted { method, bytecode } => running
                .method(method, epoch)
                .map(|method| method.frame(bytecode.and_then(|bits| method.index_of(bits)))),
        };
        Some(vec![shared.catalog.named(frame.unwrap_or_else(Method::unknown))])
    }
}

impl Running {
    /// The method that was at `address` in `epoch`. If classes have been unloaded since, what is
    /// there now counts only if it was there before too.
    fn method(&mut self, address: u64, epoch: u64) -> Option<&Method> {
        let now = |it: &Self| it.jvm.epoch(&it.memory);
        let epoch = if epoch == 0 { now(self)? } else { epoch };
        let known = self.methods.get(&address);
        if known.is_none_or(|(then, _)| *then != epoch) {
            let method = self.jvm.method(&self.memory, address)?;
            let unchanged = known.is_some_and(|(_, old)| *old == method);
            if !unchanged && now(self).is_some_and(|now| now != epoch) {
                return None;
            }
            self.methods.insert(address, (epoch, method));
        }
        self.methods.get(&address).map(|(_, method)| method)
    }

    fn word(&self, guard: Rule, pc: u64) -> u64 {
        compiled_word(guard, pc, |address| self.memory.u64(address).unwrap_or(0))
    }
}

impl Tracee {
    /// Looks whether a JVM has started, unless it has just looked. The kernel must know of one
    /// before it dies, and must not be given rules for its code as if it were any other.
    pub fn watch_for_jvm(&mut self, shared: &mut Shared) {
        if matches!(self.stacks.java, Java::Sought { due, .. } if host::now() >= due) {
            self.find_jvm(shared);
        }
    }

    pub(super) fn find_jvm(&mut self, shared: &mut Shared) {
        let Java::Sought { since, due } = &mut self.stacks.java else { return };
        let Some((exports, bias)) = self.code.jvm else { return };
        let now = host::now();
        *due = now + ((now - *since.get_or_insert(now)) / 16).min(LONGEST_WAIT);
        let Some(live) = LiveMemory::open(&self.proc).ok().filter(|_| self.is_current(shared))
        else {
            return;
        };
        let find = || Jvm::find(&PagedMemory::new(&live), exports, bias);
        // The first reading may have begun while the tables were being filled in.
        let found = find().and_then(|_| find()).and_then(|jvm| {
            let added = shared.kernel.add_jvm(self.identity.image, jvm.layout);
            added.map(|()| jvm).map_err(|_| Unready::NotStarted)
        });
        match found {
            Ok(jvm) => {
                let memory =
                    JvmMemory { live, remains: MemoryCopy::default(), files: self.jvm_files() };
                let (locations, words, methods) = Default::default();
                self.record.runtimes.push(jvm.name());
                self.stacks.java =
                    Java::Found(Box::new(Running { jvm, memory, locations, words, methods }));
                self.publish(shared);
            }
            Err(Unready::NotStarted) => {}
            Err(Unready::Lacks(what)) => {
                self.stacks.java = Java::Unsupported;
                let text = format!(
                    "The JVM of {} does not describe {what}, so its Java frames have no names. \
                     trace knows HotSpot 17 and 25.",
                    self.label()
                );
                shared.catalog.note(Severity::Warning, text);
            }
        }
    }

    fn jvm_files(&self) -> Vec<(Mapping, File)> {
        let is_wanted = |mapping: &Mapping| {
            let is_archive = mapping.path.extension().is_some_and(|it| it == "jsa" || it == "aot");
            is_archive || (mapping.path.ends_with("libjvm.so") && mapping.permissions[1] != b'w')
        };
        let mappings = self.proc.mappings().unwrap_or_default().into_iter().filter(is_wanted);
        mappings.filter_map(|it| self.proc.open_mapped(&it).ok().map(|file| (it, file))).collect()
    }

    /// The rule and the word of a frame in the JVM's code cache. The kernel gets the rule too.
    pub(super) fn java_frame(
        &mut self,
        shared: &mut Shared,
        cursor: &Cursor,
        interrupted: bool,
        mut stack: &dyn Memory,
    ) -> Option<(Rule, u64)> {
        let Java::Found(running) = &mut self.stacks.java else { return None };
        let (pc, space, rules) = (cursor.pc, self.identity.space, &mut self.stacks.rules);
        let mut found = |rule: Rule| {
            Some((
                rule,
                if rule.interprets() { interpreted_word(rule, cursor, &mut stack) } else { pc },
            ))
        };
        match rules.get(&pc) {
            Some(&guard) if guard.is(Base::Guard) => {
                let word = running.word(guard, pc);
                if let Some(&rule) = rules.get(&word) {
                    return Some((rule, word));
                }
            }
            Some(&rule) => return found(rule),
            None => {}
        }
        let site = running.jvm.site(&running.memory, pc, interrupted)?;
        if let Some(freed) = running.words.remove(&pc) {
            // Its frames stay known for a while, since stacks in the ring may have it.
            rules.remove(&freed);
            shared.kernel.remove_rule(rule_key(space, freed));
        }
        let mut teach = |key: u64, rule: Rule| {
            shared.kernel.add_rule(rule_key(space, key), rule);
            rules.insert(key, rule);
        };
        match site {
            Site::Interpreter(rule) => {
                teach(pc, rule);
                found(rule)
            }
            Site::Stub(rule, frame) => {
                teach(pc, rule);
                running.locations.insert(pc, vec![shared.catalog.named(frame)]);
                found(rule)
            }
            Site::Compiled { guard, rule, frames } => {
                let word = running.word(guard, pc);
                teach(word, rule);
                teach(pc, guard);
                if running.locations.len() >= MAX_FREED + running.words.len() {
                    let is_stub = |word: u64| Word::of(word) == Word::Address;
                    running.locations.retain(|&word, _| is_stub(word) || rules.contains_key(&word));
                }
                let locations = frames.into_iter().map(|frame| shared.catalog.named(frame));
                running.locations.insert(word, locations.collect());
                running.words.insert(pc, word);
                Some((rule, word))
            }
        }
    }
}
