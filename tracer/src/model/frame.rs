//! Named frames, and the tree that stacks are stored in.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{FrameId, StackId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    #[default]
    Native,
    /// Native code of a language runtime itself, such as CPython's evaluation loop.
    Interpreter,
    Python,
    Java,
    /// Generated code that a perf map file names.
    Jit,
    /// No function: the root of a stack whose outer frames are unknown.
    Cut,
}

/// One call in a stack. A function that was inlined has a frame of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub language: Language,
    /// The demangled or qualified name; absent in stripped code.
    pub function: Option<String>,
    /// The path of the binary, as the job sees it.
    pub module: Option<String>,
    /// Where no function is known: the ELF address in `module`, or without one the job's address.
    pub offset: u64,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
}

impl Frame {
    /// The root of a stack that could not be followed to its thread's first frame.
    pub fn cut() -> Self {
        Self { language: Language::Cut, ..Self::default() }
    }

    /// Whether it is of Python or Java.
    pub fn is_managed(&self) -> bool {
        matches!(self.language, Language::Python | Language::Java)
    }

    /// The function's name, else `library+offset`.
    pub fn name(&self) -> Cow<'_, str> {
        match (&self.function, self.module_name()) {
            (Some(function), _) => function.into(),
            _ if self.language == Language::Cut => "[incomplete stack]".into(),
            (None, Some(module)) => format!("{module}+{:#x}", self.offset).into(),
            (None, None) => format!("[unknown]+{:#x}", self.offset).into(),
        }
    }

    /// The last component of `module`.
    pub fn module_name(&self) -> Option<&str> {
        self.module.as_deref()?.rsplit('/').next()
    }
}

/// A stack: `frame`, called from the stack `caller`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(StackId, FrameId)", into = "(StackId, FrameId)")]
pub struct Node {
    pub caller: StackId,
    pub frame: FrameId,
}

impl From<(StackId, FrameId)> for Node {
    fn from((caller, frame): (StackId, FrameId)) -> Self {
        Self { caller, frame }
    }
}

impl From<Node> for (StackId, FrameId) {
    fn from(node: Node) -> Self {
        (node.caller, node.frame)
    }
}
