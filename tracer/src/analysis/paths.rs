//! Stacks as they are shown: some frames hidden, and equal names merged.

use rustc_hash::FxHashMap;

use super::names::label;
use crate::model::{Frame, FrameId, Language, Recording, StackId};

/// Parts of the names of an interpreter's functions that do nothing but pass a call on.
const CALL_PLUMBING: [&str; 9] = [
    "PyEval_",
    "ectorcall",
    "PyObject_Call",
    "FastCall",
    "MakeTpCall",
    "call_function",
    "cfunction_call",
    "do_call_core",
    "function_code_fastcall",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum FrameFilter {
    /// All but the interpreter's own, which stay only where they end a stack
    #[default]
    Mixed,
    /// Python and Java frames only
    Python,
    /// Native frames only, the interpreter's among them
    Native,
    /// Every frame
    All,
}

impl FrameFilter {
    fn shows(self, frame: &Frame) -> bool {
        match (self, frame.language) {
            (Self::All, _) | (_, Language::Cut) => true,
            (Self::Mixed, language) => language != Language::Interpreter,
            (Self::Python, _) => frame.is_managed(),
            (Self::Native, _) => !frame.is_managed(),
        }
    }

    /// Whether a hidden frame is shown after all when no shown frame is inside it. There, a name
    /// such as `list_resize` says what was being done.
    fn shows_at_end(self, frame: &Frame) -> bool {
        let works = |name: &str| !CALL_PLUMBING.iter().any(|part| name.contains(part));
        self == Self::Mixed && frame.function.as_deref().is_some_and(works)
    }

    /// The shown frames of one stack, innermost first.
    pub fn apply(self, recording: &Recording, stack: StackId) -> Vec<&Frame> {
        let mut at_end = true;
        let shown = |frame: &&Frame| {
            at_end &= !self.shows(frame);
            self.shows(frame) || at_end && self.shows_at_end(frame)
        };
        recording.stack(stack).filter(shown).collect()
    }
}

/// Names a shown stack. A path's caller has a smaller id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(u32);

impl PathId {
    pub const EMPTY: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The shown stack of every site, as a tree. Frames with one label are one frame.
pub struct Paths {
    nodes: Vec<(PathId, FrameId)>,
    of_site: Vec<PathId>,
}

impl Paths {
    pub fn new(recording: &Recording, filter: FrameFilter) -> Self {
        let mut by_label = FxHashMap::default();
        let frames = recording.frames.iter().enumerate();
        let canonical: Vec<FrameId> = frames
            .map(|(at, frame)| *by_label.entry(label(frame)).or_insert(FrameId::from_index(at)))
            .collect();
        let shown: Vec<bool> = recording.frames.iter().map(|frame| filter.shows(frame)).collect();
        let at_end: Vec<bool> = recording.frames.iter().map(|f| filter.shows_at_end(f)).collect();

        let mut nodes = vec![(PathId::EMPTY, FrameId(0))];
        let mut known = FxHashMap::default();
        let mut call = |caller: PathId, frame: FrameId| {
            let node = (caller, canonical[frame.index()]);
            *known.entry(node).or_insert_with(|| {
                nodes.push(node);
                PathId(nodes.len() as u32 - 1)
            })
        };
        let mut of_stack = vec![PathId::EMPTY];
        for node in &recording.nodes {
            let caller = of_stack[node.caller.index()];
            of_stack.push(if shown[node.frame.index()] {
                call(caller, node.frame)
            } else {
                caller
            });
        }
        let of_site = recording.sites.iter().map(|site| {
            let node = |id: StackId| Some(recording.nodes[id.index().checked_sub(1)?]);
            let end: Vec<FrameId> = std::iter::successors(node(site.stack), |n| node(n.caller))
                .map(|node| node.frame)
                .take_while(|frame| !shown[frame.index()])
                .filter(|frame| at_end[frame.index()])
                .collect();
            end.into_iter().rev().fold(of_stack[site.stack.index()], &mut call)
        });
        let of_site = of_site.collect();
        Self { nodes, of_site }
    }

    pub fn of_site(&self, site: usize) -> PathId {
        self.of_site[site]
    }

    /// A path's caller and innermost frame.
    pub fn split(&self, path: PathId) -> Option<(PathId, FrameId)> {
        (path != PathId::EMPTY).then(|| self.nodes[path.index()])
    }

    /// Innermost first.
    pub fn frames(&self, mut path: PathId) -> impl Iterator<Item = FrameId> {
        std::iter::from_fn(move || {
            let (caller, frame) = self.split(path)?;
            path = caller;
            Some(frame)
        })
    }
}
