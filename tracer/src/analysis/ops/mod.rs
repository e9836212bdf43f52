//! Which op each site belongs to.
//!
//! A marker wins over `--op`, and `--op` over the built-in rules. Of nested `--op` functions the
//! innermost counts. Of nested library ops the outermost does, being the one that was asked for,
//! until a frame of the user's own Python code asks for another.

mod rules;

use rustc_hash::FxHashMap;

use super::names::short_name;
use super::pattern::Pattern;
use crate::model::{Frame, Language, Recording, Site};

/// The name of [`OpId::NONE`].
pub const NO_OP: &str = "(none)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId(u32);

impl OpId {
    pub const NONE: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The language of a stack's innermost frame that is not native.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Caller {
    #[default]
    Native,
    Python,
    Java,
}

/// What a stack's frames say about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    chosen: OpId,
    built_in: OpId,
    /// Library ops further in are the work of `built_in`.
    inside_op: bool,
    backward: bool,
    pub caller: Caller,
    pub start_up: bool,
    pub shut_down: bool,
    pub cut: bool,
}

#[derive(Clone, Copy)]
struct Meaning {
    chosen: OpId,
    /// Its op in a forward pass and in a backward one.
    built_in: Option<(OpId, OpId)>,
    users_python: bool,
    backward: bool,
    start_up: bool,
    shut_down: bool,
    language: Language,
}

pub struct Ops {
    patterns: Vec<Pattern>,
    names: Vec<String>,
    ids: FxHashMap<String, OpId>,
    of_frame: Vec<Meaning>,
    of_stack: Vec<Context>,
    of_site: Vec<OpId>,
}

impl Ops {
    /// `patterns` are added to those that were given while recording.
    pub fn new(recording: &Recording, patterns: &[String]) -> Self {
        let patterns = recording.header.op_patterns.iter().chain(patterns);
        let mut ops = Self {
            patterns: patterns.map(|text| Pattern::new(text)).collect(),
            names: vec![NO_OP.into()],
            ids: [(NO_OP.into(), OpId::NONE)].into_iter().collect(),
            of_frame: Vec::new(),
            of_stack: vec![Context::default()],
            of_site: Vec::new(),
        };
        ops.catch_up(recording);
        ops
    }

    /// Takes in what the recording has gained since the last call.
    pub fn catch_up(&mut self, recording: &Recording) {
        for frame in &recording.frames[self.of_frame.len()..] {
            let meaning = self.meaning(frame);
            self.of_frame.push(meaning);
        }
        for node in &recording.nodes[self.of_stack.len() - 1..] {
            let outer = self.of_stack[node.caller.index()];
            self.of_stack.push(enter(outer, self.of_frame[node.frame.index()]));
        }
        for site in &recording.sites[self.of_site.len()..] {
            let op = match &site.op {
                Some(marked) => self.intern(marked),
                None => self.of_stack(site.stack),
            };
            self.of_site.push(op);
        }
    }

    /// One more than the greatest id.
    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = OpId> + use<> {
        (0..self.names.len() as u32).map(OpId)
    }

    pub fn name(&self, op: OpId) -> &str {
        &self.names[op.index()]
    }

    pub fn of_site(&self, site: usize) -> OpId {
        self.of_site[site]
    }

    pub fn of_stack(&self, stack: crate::model::StackId) -> OpId {
        let context = self.of_stack[stack.index()];
        if context.chosen == OpId::NONE { context.built_in } else { context.chosen }
    }

    pub fn context(&self, site: &Site) -> Context {
        self.of_stack[site.stack.index()]
    }

    fn meaning(&mut self, frame: &Frame) -> Meaning {
        let mut chosen = OpId::NONE;
        if !self.patterns.is_empty() && frame.function.is_some() {
            // Parameter types are left out, or a class's name would match all that take it.
            let name = short_name(frame);
            let whole = frame.name();
            if self.patterns.iter().any(|p| p.matches(&name) || p.as_str() == whole) {
                chosen = self.intern(&name);
            }
        }
        let built_in = rules::op(frame).map(|name| {
            let suffix = if name.contains("Backward") { "" } else { " (backward)" };
            (self.intern(&name), self.intern(&format!("{name}{suffix}")))
        });
        Meaning {
            chosen,
            built_in,
            users_python: frame.language == Language::Python && !rules::is_library(frame),
            backward: rules::is_backward(frame),
            start_up: rules::is_start_up(frame),
            shut_down: rules::is_shut_down(frame),
            language: frame.language,
        }
    }

    fn intern(&mut self, name: &str) -> OpId {
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let id = OpId(self.names.len() as u32);
        self.names.push(name.to_owned());
        self.ids.insert(name.to_owned(), id);
        id
    }
}

fn enter(mut context: Context, frame: Meaning) -> Context {
    context.backward |= frame.backward;
    context.start_up |= frame.start_up;
    context.shut_down |= frame.shut_down;
    context.inside_op &= !frame.users_python;
    match frame.language {
        Language::Python => context.caller = Caller::Python,
        Language::Java => context.caller = Caller::Java,
        Language::Cut => context.cut = true,
        Language::Native | Language::Interpreter | Language::Jit => {}
    }
    if frame.chosen != OpId::NONE {
        context.chosen = frame.chosen;
    }
    if let Some((forward, backward)) = frame.built_in.filter(|_| !context.inside_op) {
        context.built_in = if context.backward { backward } else { forward };
        context.inside_op = true;
    }
    context
}
