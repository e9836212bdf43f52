//! `gHotSpotVMStructs` and `gHotSpotVMTypes`: the JVM's description of its own structures.
//! Constructors fill them in, so they are read from the process rather than the file.

use rustc_hash::FxHashMap;

use crate::binary::Symbols;
use crate::model::Memory;

const MAX_ENTRIES: u64 = 8192;
const MAX_NAME_BYTES: u64 = 128;

/// Variables that hold the address of a table, the size of its entries and their fields' offsets.
const VARIABLES: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// The symbols that [`Exports::detect`] looks at.
pub fn symbols() -> &'static [&'static str] {
    &VARIABLES
}

/// The ELF addresses of those variables in a `libjvm.so`.
#[derive(Clone, Copy, Debug)]
pub struct Exports([u64; VARIABLES.len()]);

impl Exports {
    pub fn detect(symbols: &Symbols) -> Option<Self> {
        let mut addresses = [0; VARIABLES.len()];
        for (address, name) in addresses.iter_mut().zip(VARIABLES) {
            *address = symbols.get(name)?.address;
        }
        Some(Self(addresses))
    }
}

/// By `Type::field`, a field's offset or a static's address; by `Type`, its size.
pub struct Tables(FxHashMap<String, u64>);

impl Tables {
    pub fn read(memory: &dyn Memory, exports: Exports, bias: u64) -> Option<Self> {
        let values = exports.0.map(|address| memory.u64(address.wrapping_add(bias)).unwrap_or(0));
        let [fields, stride, owner, field, is_static, offset, address, types @ ..] = values;
        let [types, type_stride, type_name, size] = types;
        let entries = |table: u64, stride: u64, name: u64| {
            (0..MAX_ENTRIES).map_while(move |index| {
                let entry = table.wrapping_add(index.wrapping_mul(stride));
                Some((entry, c_string(memory, memory.u64(entry.wrapping_add(name))?)?))
            })
        };
        let mut known = FxHashMap::default();
        for (entry, owner) in entries(fields, stride, owner) {
            let word = |offset| memory.u64(entry.wrapping_add(offset));
            let value = word(if word(is_static)? as u32 != 0 { address } else { offset })?;
            known.insert(format!("{owner}::{}", c_string(memory, word(field)?)?), value);
        }
        for (entry, name) in entries(types, type_stride, type_name) {
            known.insert(name, memory.u64(entry.wrapping_add(size))?);
        }
        Some(Self(known))
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    /// An offset or a size. The error is its name.
    pub fn small(&self, name: &'static str) -> Result<u32, &'static str> {
        self.get(name).and_then(|value| u16::try_from(value).ok()).map(u32::from).ok_or(name)
    }
}

pub fn c_string(memory: &dyn Memory, address: u64) -> Option<String> {
    let mut text = Vec::new();
    for offset in 0..MAX_NAME_BYTES {
        let mut byte = [0];
        memory.read(address.wrapping_add(offset), &mut byte)?;
        if byte == [0] {
            break;
        }
        text.extend(byte);
    }
    Some(String::from_utf8_lossy(&text).into_owned())
}
