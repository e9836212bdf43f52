//! ELF files: their symbols, unwind rules and probe sites. Any of them may be malformed.

mod calls;
mod cfi;
mod debug_file;
mod derive;
mod dynamic;
mod elf;
mod exits;
mod prologue;
mod symbolizer;
mod vetting;

pub use dynamic::{Export, Import};
pub use elf::{Binary, Symbol, Symbols, TWIN};
pub use prologue::{Needs, ProbeSite};
pub use symbolizer::Symbolizer;

/// No more of a function than this is decoded. Its size is the file's word, and a hole in a file
/// costs nothing.
const MAX_FUNCTION_BYTES: usize = 1 << 20;
