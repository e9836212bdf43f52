//! ELF files: their tables, their code and their names.

use std::sync::Arc;

use tracer::analysis::names::short_label;
use tracer::binary::{Binary, Needs, Symbol, Symbolizer};
use tracer::runtime::python::Build;
use tracer::sys::files;

use super::take;

/// Where [`elf_of`] puts its function.
pub const ADDRESS: u64 = 0x1000;
/// Only this many of a file's symbols are looked into, which keeps a run short.
const MOST_SYMBOLS: usize = 48;

pub fn open(file: &[u8]) -> Option<Arc<Binary>> {
    Binary::open(files::in_memory("program", file).unwrap(), "program".into(), None).map(Arc::new)
}

/// A library of one function, with no unwind table.
pub fn elf_of(name: &[u8], code: &[u8]) -> Vec<u8> {
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let (size, names) = (code.len() as u64, name.len() as u64 + 18);
    let (symbols_at, names_at, code_at) = (312, 360, 360 + names);
    [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0".to_vec(),
        words(&[0, 64, 120]),
        b"\0\0\0\0\x40\0\x38\0\x01\0\x40\0\x03\0\x02\0".to_vec(),
        // An executable segment.
        words(&[5 << 32 | 1, code_at, ADDRESS, ADDRESS, size, size, 1]),
        // The sections: none, the symbols and their names.
        words(&[0; 8]),
        words(&[2 << 32 | 1, 0, 0, symbols_at, 48, 1 << 32 | 2, 8, 24]),
        words(&[3 << 32 | 9, 0, 0, names_at, names, 0, 1, 0]),
        // The symbols: none, and a global function.
        words(&[0, 0, 0, 1 << 48 | 0x12 << 32 | 17, ADDRESS, size]),
        [b"\0.symtab\0.strtab\0", name, b"\0", code].concat(),
    ]
    .concat()
}

fn symbols_of(binary: &Binary) -> Vec<Symbol> {
    binary.symbols(64, |_| true).into_values().take(MOST_SYMBOLS).collect()
}

/// A whole file, as the collector reads it.
pub fn elf(file: &[u8]) {
    let Some(binary) = open(file) else { return };
    let _ = (binary.extent(), binary.is_program(), binary.has_names(), binary.debug_field());
    let _ = (binary.bias(&(0x1000..0x2000), 0x1000), binary.rule(binary.entry()));
    let _ = (binary.exports(|_| Some(())), binary.imports(|_| Some(())));
    if let Some(Ok(python)) = Build::detect(&binary, &binary.symbols(64, |_| true)) {
        python.code_destructor(&binary);
    }
    let symbols = symbols_of(&binary);
    let addresses: Vec<u64> = symbols.iter().map(|symbol| symbol.address).collect();
    binary.return_sites(&addresses);
    for symbol in symbols {
        let _ = (binary.relocated(symbol.address), binary.file_offset(symbol.address));
        function(&binary, symbol, Needs::default(), symbol.size / 2);
    }
}

/// What a probe needs and an offset, then the instructions of one function.
pub fn code(mut input: &[u8]) {
    let [flags, first, second, offset] = take(&mut input);
    let needs = Needs {
        arguments: [Some(first % 6), (flags & 1 != 0).then_some(second % 6), None, None],
        returns: flags & 2 != 0,
        skips_null: flags & 4 != 0,
    };
    let symbol = Symbol { address: ADDRESS, size: input.len() as u64 };
    function(&open(&elf_of(b"f", input)).unwrap(), symbol, needs, offset.into());
}

fn function(binary: &Binary, symbol: Symbol, needs: Needs, offset: u64) {
    let inside = symbol.address.wrapping_add(offset);
    let _ = (binary.rule(inside), binary.is_return_site(inside));
    let entry = binary.probe_site(symbol, needs).map(|site| site.address);
    for site in entry.into_iter().chain(binary.exits(symbol)).chain(binary.endings(symbol).returns)
    {
        assert!(binary.code(&(site..site + 1)).is_some(), "a probe outside the code");
    }
}

/// A whole file, as the namer reads it. Returns the names of its functions.
pub fn symbols(file: &[u8]) -> Vec<String> {
    let Some(binary) = open(file) else { return Vec::new() };
    let mut symbolizer = Symbolizer::default();
    let middle = |symbol: Symbol| symbol.address.wrapping_add(symbol.size / 2);
    let frames = symbols_of(&binary).into_iter().map(|it| symbolizer.frames(&binary, middle(it)));
    frames.flatten().filter_map(|frame| frame.function).collect()
}

/// The name of a function, mangled or not. Returns it as a report shows it.
pub fn name(name: &[u8]) -> String {
    let binary = open(&elf_of(name, &[0xc3])).unwrap();
    short_label(&Symbolizer::default().frames(&binary, ADDRESS)[0])
}
