//! Finding pymalloc's functions, and making an optimised CPython call them.
//!
//! CPython reaches its allocators through tables. A profile-guided build has copies of pymalloc
//! inlined in hundreds of places, each behind a test of whether the table still holds pymalloc.
//! An entry that points at the `nop` before the function fails that test and does the same work.

use iced_x86::{Instruction, Mnemonic, Register};

use crate::binary::{Binary, Symbol, Symbols};

/// In the order of `PyMemAllocatorEx`.
const FUNCTIONS: [&str; 4] =
    ["_PyObject_Malloc", "_PyObject_Calloc", "_PyObject_Realloc", "_PyObject_Free"];
/// Each starts by reading the first function of one table.
pub const READERS: [&str; 2] = ["PyObject_Malloc", "PyMem_Malloc"];
const LONGEST_NOP: u64 = 15;

/// An entry of a table, by ELF addresses.
#[derive(Clone, Copy, Debug)]
pub struct TableEntry {
    /// Its place in its table.
    pub index: usize,
    pub slot: u64,
    pub function: u64,
    /// Where the function can be entered by way of a `nop`.
    pub nop: Option<u64>,
}

#[derive(Default)]
pub struct Pymalloc {
    /// Those of both tables, with what frees first. Empty if the tables were not found.
    pub entries: Vec<TableEntry>,
    /// Calls pass through its functions only once the entries point elsewhere.
    pub inlined: bool,
}

impl Pymalloc {
    /// Whether probes on its functions can see every call.
    pub fn can_be_probed(&self) -> bool {
        !self.entries.is_empty()
            && (!self.inlined || self.entries.iter().all(|it| it.nop.is_some()))
    }
}

/// Adds pymalloc's functions to `symbols`, stripped or not, if probes on them can see every call.
/// Otherwise it takes them out, since a block whose free goes unseen would look like a leak.
pub fn find(binary: &Binary, symbols: &mut Symbols) -> Option<Pymalloc> {
    let readers = [*symbols.get(READERS[0])?, *symbols.get(READERS[1])?];
    let (functions, pymalloc) = read_tables(binary, readers).unwrap_or_default();
    symbols.retain(|name, _| !FUNCTIONS.iter().any(|function| name.starts_with(function)));
    if pymalloc.can_be_probed() {
        symbols.extend(FUNCTIONS.map(String::from).into_iter().zip(functions));
    }
    Some(pymalloc)
}

fn read_tables(binary: &Binary, readers: [Symbol; 2]) -> Option<(Vec<Symbol>, Pymalloc)> {
    let tables = [table(binary, readers[0])?, table(binary, readers[1])?];
    let slot = |table: u64, index: usize| table.wrapping_add(8 * index as u64);
    let functions = (0..FUNCTIONS.len()).map(|index| function_in(binary, slot(tables[0], index)));
    let functions: Vec<Symbol> = functions.collect::<Option<_>>()?;
    let names_malloc = |it: Instruction| {
        it.memory_displacement64() == functions[0].address
            || it.try_immediate(1).is_ok_and(|value| value == functions[0].address)
    };
    let inlined = readers.iter().flat_map(|it| binary.instructions(&it.range())).any(names_malloc);
    let entry = |(index, table): (usize, u64)| {
        let (slot, function) = (slot(table, index), functions[index]);
        // A running thread must see the old address or the new, never a mixture.
        (slot.is_multiple_of(8) && function_in(binary, slot)? == function).then(|| TableEntry {
            index,
            slot,
            function: function.address,
            nop: nop_before(binary, function.address),
        })
    };
    let places = (0..FUNCTIONS.len()).rev().flat_map(|index| tables.map(|table| (index, table)));
    let entries = places.map(entry).collect::<Option<_>>().filter(|_| tables[0] != tables[1])?;
    Some((functions, Pymalloc { entries, inlined }))
}

/// The first slot that `reader` reads a function from.
fn table(binary: &Binary, reader: Symbol) -> Option<u64> {
    // Position-independent code may first take the address of the structure around the table.
    let mut bases = Vec::new();
    binary.instructions(&reader.range()).find_map(|it| {
        let base = match it.memory_base() {
            Register::RIP => 0,
            base => bases.iter().rfind(|(register, _)| *register == base).map(|(_, at)| *at)?,
        };
        let slot = it.memory_displacement64().wrapping_add(base);
        if it.mnemonic() == Mnemonic::Lea {
            bases.push((it.op0_register(), slot));
            return None;
        }
        function_in(binary, slot).map(|_| slot)
    })
}

fn function_in(binary: &Binary, slot: u64) -> Option<Symbol> {
    let address = binary.relocated(slot)?;
    let range = binary.function_at(address).filter(|range| range.start == address)?;
    Some(Symbol { address, size: range.end - address })
}

fn nop_before(binary: &Binary, function: u64) -> Option<u64> {
    let starts = (1..=LONGEST_NOP.min(function)).map(|length| function - length);
    starts.into_iter().find(|&start| {
        let first = binary.instructions(&(start..function)).next();
        first.is_some_and(|it| it.mnemonic() == Mnemonic::Nop && it.next_ip() == function)
    })
}
