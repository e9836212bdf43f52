//! CPython 3.9 to 3.14, read from outside.

mod build;
mod code;
mod frames;
mod layouts;
mod lines;
mod plumbing;

pub use build::{Build, Interpreter, SYMBOLS, Unsupported};
pub use code::Code;
pub use frames::{Gil, Mixed, PythonFrame, interleave};
pub use plumbing::is_plumbing;
