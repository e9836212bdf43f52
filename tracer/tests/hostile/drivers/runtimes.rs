//! What is read out of a job's memory, and its perf map.

use std::cell::Cell;
use std::sync::Arc;

use tracer::binary::{Symbol, Symbols};
use tracer::model::{Frame, Memory};
use tracer::runtime::jvm::{self, Exports, Jvm, Site};
use tracer::runtime::perf_map::PerfMap;
use tracer::runtime::python::{self, Build, Interpreter};
use tracer::unwind::{PagedMemory, walk};
use tracer_common::python::Position;
use tracer_common::unwind::Cursor;

use super::binaries::{ADDRESS, elf_of, open};
use super::take;

/// Where [`Invented::fixed`] is.
const FIXED: u64 = 1 << 40;

/// Memory in which each read finds the next bytes of the input, round and round. So a pointer
/// leads somewhere without the fuzzer having to aim it, and a list may never end.
struct Invented<'a> {
    fixed: Vec<u8>,
    input: &'a [u8],
    next: Cell<usize>,
}

impl<'a> Invented<'a> {
    fn new(input: &'a [u8]) -> Self {
        Self { fixed: Vec::new(), input, next: Cell::new(0) }
    }

    /// Returns the address of the bytes.
    fn fix(&mut self, bytes: &[u8]) -> u64 {
        self.fixed.extend(bytes);
        FIXED + (self.fixed.len() - bytes.len()) as u64
    }

    fn fix_words(&mut self, words: &[u64]) -> u64 {
        self.fix(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
    }

    fn any(&self) -> u64 {
        self.u64(1).unwrap_or(0)
    }
}

impl Memory for Invented<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let fixed = self.fixed.get(address.wrapping_sub(FIXED) as usize..);
        if let Some(bytes) = fixed.and_then(|rest| rest.get(..into.len())) {
            into.copy_from_slice(bytes);
            return Some(());
        }
        if address == 0 || self.input.is_empty() {
            return None;
        }
        let mut into = into;
        while !into.is_empty() {
            let rest = &self.input[self.next.get()..];
            let part = into.split_off_mut(..rest.len().min(into.len()))?;
            part.copy_from_slice(&rest[..part.len()]);
            self.next.set((self.next.get() + part.len()) % self.input.len());
        }
        Some(())
    }
}

fn symbols<'a>(addresses: impl IntoIterator<Item = (&'a str, u64)>) -> Symbols {
    addresses
        .into_iter()
        .map(|(name, address)| (name.into(), Symbol { address, size: 8 }))
        .collect()
}

/// A version, the step between the offsets that it says it has and what to read, then memory.
/// Returns the frame of a code object, if that was read.
pub fn python(mut input: &[u8]) -> Option<Frame> {
    let [minor, step, part] = take(&mut input);
    // `Py_Version`, then `_PyRuntime`.
    let start = [u64::from(9 + minor % 6) << 16, u64::from_le_bytes(*b"xdebugpy"), 0, 0];
    let offsets = (0..64).map(|index| index * u64::from(step).pow(2) % 0x1_0010);
    let data: Vec<u8> = start.into_iter().chain(offsets).flat_map(u64::to_le_bytes).collect();
    let address = |name| (name, ADDRESS + if name == "_PyRuntime" { 8 } else { 0 });
    let build =
        Build::detect(&*open(&elf_of(b"f", &data))?, &symbols(python::SYMBOLS.map(address)));
    let interpreter = Interpreter { build: Arc::new(build?.ok()?), bias: 0 };
    let memory = &Invented::new(input);
    match part % 4 {
        0 => drop(interpreter.thread_states(memory)),
        1 => drop(interpreter.gil(memory)),
        2 => {
            let (frames, whole) = interpreter.read_frames(memory, &[memory.any()], 0);
            python::interleave(&[0, 1, 0, 0], &frames, whole, |address| address == 0);
        }
        _ => {
            let position = Position(memory.any());
            return interpreter
                .frame(interpreter.read_code(memory, memory.any()).as_ref(), position);
        }
    }
    None
}

/// Every string in the source that asks the JVM for its fields, so that none is missed here.
fn jvm_names() -> impl Iterator<Item = &'static str> {
    include_str!("../../../src/runtime/jvm/instance.rs").split('"').skip(1).step_by(2)
}

/// Which release and a row to leave out of its tables, then memory. Returns a compiled place's frames.
pub fn hotspot(mut input: &[u8]) -> Vec<Frame> {
    let [flags, left_out, step] = take(&mut input);
    let mut memory = Invented::new(input);
    let (mut fields, mut types) = (Vec::new(), Vec::new());
    let older = ["nmethod::_immutable_data", "nmethod::_method", "CodeBlob::_code_offset"];
    let missing = if flags & 1 != 0 { &older[..] } else { &["CodeBlob::_code_begin"] };
    for (name, row) in jvm_names().zip(1..) {
        let value = (u64::from(step) * row) % 32 + 1;
        let mut text = |text: &str| memory.fix(&[text.as_bytes(), b"\0"].concat());
        match name.rsplit_once("::") {
            _ if row == u64::from(left_out) || missing.contains(&name) => {}
            _ if name.starts_with("Perf") && flags & 2 == 0 => {}
            Some((owner, field)) => fields.extend([text(owner), text(field), row % 2, value]),
            None => types.extend([text(name), value + 15]),
        }
    }
    let [fields, types] = [fields, types].map(|rows| memory.fix_words(&[rows, vec![0]].concat()));
    let mut variables = [fields, 32, 0, 8, 16, 24, 24, types, 16, 0, 8];
    if let Some(variable) = variables.get_mut(usize::from(!flags)) {
        *variable = memory.any();
    }
    let addresses = (memory.fix_words(&variables)..).step_by(8);
    let exports = Exports::detect(&symbols(jvm::symbols().iter().copied().zip(addresses))).unwrap();
    let Ok(jvm) = Jvm::find(&memory, exports, 0) else { return Vec::new() };
    if flags & 4 != 0 {
        let method = jvm.epoch(&memory).and_then(|_| jvm.method(&memory, memory.any()));
        return Vec::from_iter(method.map(|it| it.frame(it.index_of(memory.any() as u16))));
    }
    match jvm.site(&memory, memory.any(), flags & 8 != 0) {
        Some(Site::Compiled { frames, .. }) => frames,
        _ => Vec::new(),
    }
}

/// The length of some code, that code, then the memory of a thread that runs it.
pub fn stack(mut input: &[u8]) {
    let [length] = take(&mut input);
    let (code, input) = input.split_at(input.len().min(length.into()));
    let (binary, memory) = (open(&elf_of(b"f", code)).unwrap(), Invented::new(input));
    let [pc, sp, bp, bx] = [(); 4].map(|()| memory.any());
    let mut frames = 0..32;
    walk(Vec::new(), Cursor { pc, sp, bp, bx }, &PagedMemory::new(&memory), |cursor, _| {
        frames.next().map(|_| (binary.rule(ADDRESS + cursor.pc % 256), cursor.pc))
    });
}

/// How much is read at a time, then the file.
pub fn perf_map(mut input: &[u8]) {
    let [piece] = take(&mut input);
    let (mut whole, mut pieces, mut changed) = (PerfMap::default(), PerfMap::default(), Vec::new());
    whole.extend(input, |range| changed.push(range));
    input.chunks(usize::from(piece) + 1).for_each(|bytes| pieces.extend(bytes, drop));
    for range in changed {
        assert!(!range.is_empty());
        assert_eq!(whole.name(range.start), pieces.name(range.start));
    }
}
