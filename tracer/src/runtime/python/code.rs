//! Reading a code object's names and lines.

use tracer_common::python::{BYTES_DATA, LENGTH, MAX_LINE_TABLE, MAX_TEXT, Position};

use super::Interpreter;
use super::layouts::Version;
use super::lines::Lines;
use crate::model::{Frame, Language, Memory};

/// Where a `str` keeps its flags.
const STR_STATE: u64 = 32;
const STR_COMPACT: u32 = 1 << 5;
const STR_ASCII: u32 = 1 << 6;

#[derive(Debug)]
pub struct Code {
    /// Qualified from 3.11. Earlier code objects do not know their class.
    name: String,
    file: Option<String>,
    first_line: u32,
    lines: Option<Lines>,
}

impl Interpreter {
    pub fn read_code(&self, memory: &dyn Memory, address: u64) -> Option<Code> {
        let version = &self.build.version;
        let object = |field: u16| memory.u64(address.wrapping_add(field.into()));
        let first_line = memory.u32(address.wrapping_add(version.layout.code_first_line.into()))?;
        let table = object(version.layout.code_lines).and_then(|table| {
            let length = memory
                .u64(table.wrapping_add(LENGTH))
                .filter(|&length| length <= MAX_LINE_TABLE)?;
            memory.bytes(table.wrapping_add(BYTES_DATA), length)
        });
        Some(Code {
            name: read_text(version, memory, object(version.layout.code_name)?)?,
            file: read_text(version, memory, object(version.layout.code_file)?),
            first_line,
            lines: table.map(|table| Lines::parse(version.minor, &table, first_line)),
        })
    }

    /// The frame that runs `code`, unless it is one that tracebacks leave out too.
    pub fn frame(&self, code: Option<&Code>, position: Position) -> Option<Frame> {
        let unknown = Frame { language: Language::Python, ..Frame::default() };
        let Some(code) = code else {
            return Some(Frame { function: Some("[unreadable Python frame]".into()), ..unknown });
        };
        // From 3.13, what checks the result of an inlined `__init__`.
        if code.name == "__init__" && code.file.as_ref() == Some(&code.name) {
            return None;
        }
        let version = &self.build.version;
        let offset = match version.minor {
            10 => position.instruction().saturating_mul(2),
            _ => position.instruction().saturating_sub(version.code_instructions.into()),
        };
        let line = match u32::try_from(offset) {
            Ok(offset) => code.lines.as_ref().and_then(|lines| lines.at(offset)),
            Err(_) => Some(code.first_line),
        };
        Some(Frame { function: Some(code.name.clone()), file: code.file.clone(), line, ..unknown })
    }
}

fn read_text(version: &Version, memory: &dyn Memory, object: u64) -> Option<String> {
    let length = memory.u64(object.wrapping_add(LENGTH))?.min(MAX_TEXT);
    let state = memory.u32(object.wrapping_add(STR_STATE))?;
    let width = (state >> 2 & 7) as usize;
    if state & STR_COMPACT == 0 || !matches!(width, 1 | 2 | 4) {
        return None;
    }
    let data = if state & STR_ASCII == 0 { version.wide_data } else { version.layout.ascii_data };
    let bytes = memory.bytes(object.wrapping_add(data.into()), length * width as u64)?;
    let character = |unit: &[u8]| {
        let value = unit.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
        char::from_u32(value).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(bytes.chunks(width).map(character).collect())
}
