//! Naming the code at an address: its function, the ones inlined there, and their lines.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{self, CodeInfo, Input, Sym};
use rustc_hash::FxHashMap;

use super::Binary;
use super::vetting::Readable;
use crate::model::Frame;
use crate::sys::files::path_of;

/// What compilers append to the name of a piece or a specialised copy of a function.
const CLONE_SUFFIXES: [&str; 8] =
    [" [clone ", ".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", ".localalias"];

/// A longer name is cut, and one that would demangle to more stays mangled.
const MAX_NAME_BYTES: usize = 128 << 10;

/// A file that has names, and how much of it may be read.
type Vetted = (Arc<Binary>, Readable);

pub struct Symbolizer {
    inner: symbolize::Symbolizer,
    /// Each binary seen, after its debug file. They stay open: blazesym knows them by descriptor.
    known: FxHashMap<*const Binary, Vec<Vetted>>,
}

impl Default for Symbolizer {
    fn default() -> Self {
        let inner = symbolize::Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_demangling(false)
            .build();
        Self { inner, known: FxHashMap::default() }
    }
}

impl Symbolizer {
    /// The frames at an ELF address, outermost first. There is always one.
    pub fn frames(&mut self, binary: &Arc<Binary>, address: u64) -> Vec<Frame> {
        let files = self.known.entry(Arc::as_ptr(binary)).or_insert_with(|| {
            let files = binary.debug_file().map(Arc::new).into_iter().chain([binary.clone()]);
            files.map(|file| (file.clone(), file.readable())).collect()
        });
        let module = Some(binary.path.to_string_lossy().into_owned());
        let attempts = files.iter().flat_map(|(file, readable)| {
            let levels = [Readable::All, Readable::Symbols].into_iter();
            levels.filter(move |level| level <= readable).map(move |level| (file, level))
        });
        for (file, level) in attempts {
            let debug_syms = level == Readable::All;
            let source = Source::Elf(Elf { debug_syms, ..Elf::new(path_of(&file.file)) });
            // A malformed binary must cost its own names at most, not the recording.
            let lookup = AssertUnwindSafe(|| {
                let found = self.inner.symbolize_single(&source, Input::VirtOffset(address));
                found
                    .ok()?
                    .into_sym()
                    .filter(|symbol| covers(binary, symbol, address))
                    .map(|symbol| expand(&symbol, &module))
            });
            if let Ok(Some(frames)) = catch_unwind(lookup) {
                return frames;
            }
        }
        vec![Frame { module, offset: address, ..Frame::default() }]
    }
}

/// A symbol without a size would otherwise lend its name to whatever follows it.
fn covers(binary: &Binary, symbol: &Sym, address: u64) -> bool {
    match symbol.size {
        Some(size) if size > 0 => symbol.offset < size,
        _ => {
            symbol.offset == 0
                || binary.function_at(address).is_some_and(|function| function.start == symbol.addr)
        }
    }
}

fn expand(symbol: &Sym, module: &Option<String>) -> Vec<Frame> {
    let frame = |name: &str, place: Option<&CodeInfo>, inlined| Frame {
        function: Some(plain_name(&demangled(name)).to_owned()),
        module: module.clone(),
        file: place.map(|place| tidy(&place.to_path())),
        line: place.and_then(|place| place.line).filter(|&line| line != 0),
        inlined,
        ..Frame::default()
    };
    let inlined =
        symbol.inlined.iter().map(|callee| frame(&callee.name, callee.code_info.as_ref(), true));
    [frame(&symbol.name, symbol.code_info.as_deref(), false)].into_iter().chain(inlined).collect()
}

/// blazesym would also read a C function named `f` or `g` as the C++ type that it spells.
fn demangled(name: &str) -> String {
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    let rust = || {
        let symbol = rustc_demangle::try_demangle(name).ok()?;
        Bounded::written(|out| fmt::write(out, format_args!("{symbol:#}")))
    };
    let cpp = || {
        let symbol = cpp_demangle::Symbol::new(name).ok()?;
        Bounded::written(|out| symbol.structured_demangle(out, &<_>::default()))
    };
    name.starts_with('_').then(|| rust().or_else(cpp)).flatten().unwrap_or_else(|| name.into())
}

/// A mangled name may refer back to its own parts, so that every few bytes double its length.
struct Bounded(String);

impl Bounded {
    fn written(write: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut text = Self(String::new());
        write(&mut text).ok().map(|()| text.0)
    }
}

impl fmt::Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        (self.0.len() + more.len() <= MAX_NAME_BYTES).then(|| self.0 += more).ok_or(fmt::Error)
    }
}

/// Without the `.` and `dir/..` that build systems leave in a path.
fn tidy(path: &Path) -> String {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => _ = tidy.pop(),
            other => tidy.push(other),
        }
    }
    tidy.to_string_lossy().into_owned()
}

/// Without a clone's suffix, or the prefix of glibc's aliases for its own use.
fn plain_name(name: &str) -> &str {
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    let end = CLONE_SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min();
    &name[..end.filter(|&end| end > 0).unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_are_demangled() {
        let names = ["f", "Pi", "_start", "_ZN5model4stepEv", "_ZN3job4main17h0123456789abcdefE"];
        assert_eq!(names.map(demangled), ["f", "Pi", "_start", "model::step()", "job::main"]);
    }
}
