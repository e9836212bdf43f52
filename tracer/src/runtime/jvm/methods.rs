//! The names and lines of Java methods.

use super::Jvm;
use crate::model::{Frame, Language, Memory};

const HAS_LINES: u16 = 1;
const MAX_NAME_BYTES: u16 = 1024;

#[derive(Debug, PartialEq)]
pub struct Method {
    /// Such as `java.util.zip.Deflater.init`.
    name: String,
    file: Option<String>,
    code_address: u64,
    code_bytes: u16,
    lines: Vec<(u32, u32)>,
}

pub(super) fn short(memory: &dyn Memory, address: u64, offset: u32) -> Option<u16> {
    let mut bytes = [0; 2];
    memory.read(address.wrapping_add(offset.into()), &mut bytes)?;
    Some(u16::from_le_bytes(bytes))
}

pub(super) fn pointer(memory: &dyn Memory, address: u64, offset: u32) -> Option<u64> {
    memory.u64(address.wrapping_add(offset.into()))
}

impl Method {
    /// Stands for a method that could not be read.
    pub fn unknown() -> Frame {
        let function = Some("[unknown Java method]".into());
        Frame { language: Language::Java, function, ..Frame::default() }
    }

    /// The index of the bytecode whose address ends in these bits.
    pub fn index_of(&self, low_bits: u16) -> Option<u32> {
        let index = low_bits.wrapping_sub(self.code_address as u16);
        (index < self.code_bytes).then_some(index.into())
    }

    pub fn frame(&self, index: Option<u32>) -> Frame {
        let started = self.lines.iter().filter(|(start, _)| Some(*start) <= index);
        Frame {
            language: Language::Java,
            function: Some(self.name.clone()),
            file: self.file.clone(),
            line: started.max_by_key(|(start, _)| start).map(|&(_, line)| line),
            ..Frame::default()
        }
    }
}

impl Jvm {
    pub fn method(&self, memory: &dyn Memory, address: u64) -> Option<Method> {
        let (layout, fields) = (&self.layout, &self.fields);
        pointer(memory, address, layout.method_entry).filter(|&entry| self.has_code_at(entry))?;
        let constant = pointer(memory, address, layout.method_constant)?;
        let pool = pointer(memory, constant, layout.constant_pool)?;
        let entry = |index: u16| {
            let offset = layout.pool_bytes + u32::from(index) * 8;
            self.symbol(memory, pointer(memory, pool, offset).filter(|_| index != 0)?)
        };
        let holder = pointer(memory, pool, layout.pool_holder)?;
        let class = self.symbol(memory, pointer(memory, holder, layout.class_name)?)?;
        let name = entry(short(memory, constant, layout.constant_name)?)?;

        // The bytecodes follow the structure, and the line table follows them.
        let code_bytes = short(memory, constant, fields.constant_code_size)?;
        let table = fields.constant_bytes + u32::from(code_bytes);
        let size = u32::from(short(memory, constant, layout.constant_words)?) * 8;
        let has_lines = short(memory, constant, fields.constant_flags)? & HAS_LINES != 0;
        let length = size.checked_sub(table).filter(|_| has_lines).unwrap_or(0);
        let table = memory.bytes(constant.wrapping_add(table.into()), length.into());
        Some(Method {
            name: format!("{}.{name}", class.replace('/', ".")),
            file: short(memory, pool, layout.pool_source).and_then(entry),
            code_address: constant.wrapping_add(fields.constant_bytes.into()),
            code_bytes,
            lines: self.encoding.lines(&table.unwrap_or_default()),
        })
    }

    fn symbol(&self, memory: &dyn Memory, address: u64) -> Option<String> {
        let length = short(memory, address, self.layout.symbol_length)?.min(MAX_NAME_BYTES);
        let body = address.wrapping_add(self.fields.symbol_body.into());
        let bytes = memory.bytes(body, length.into()).filter(|bytes| !bytes.is_empty())?;
        Some(modified_utf8(&bytes))
    }
}

/// Class files spell each UTF-16 unit as UTF-8 would spell a character.
fn modified_utf8(bytes: &[u8]) -> String {
    let units = bytes.chunk_by(|_, next| next & 0xc0 == 0x80).map(|unit| {
        let first = u16::from(unit[0] & 0x7f >> unit[0].leading_ones().min(7));
        unit[1..].iter().fold(first, |sum, byte| sum << 6 | u16::from(byte & 0x3f))
    });
    String::from_utf16_lossy(&units.collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_may_be_in_any_script() {
        assert_eq!(modified_utf8("größe名".as_bytes()), "größe名");
        assert_eq!(modified_utf8(b"a\xed\xa1\x82\xed\xbe\xb7"), "a𠮷");
    }
}
