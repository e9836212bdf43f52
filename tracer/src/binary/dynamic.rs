//! What the dynamic loader reads of a binary: the functions that it offers, and the words that
//! the loader fills with the addresses of others'.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, Rela64, Sym64};

use super::Binary;

/// A function in the dynamic symbol table.
#[derive(Clone, Copy, Debug)]
pub struct Export {
    pub address: u64,
    /// Where the table holds that address.
    pub field: u64,
    /// The address is that of a function that chooses the real one.
    pub indirect: bool,
}

/// A word that comes to hold a function's address.
#[derive(Clone, Copy, Debug)]
pub struct Import {
    pub address: u64,
    /// It is no entry of the GOT but a variable, which the program may change.
    pub variable: bool,
}

impl Binary {
    fn dynamic_entries(&self) -> impl Iterator<Item = (u64, &Dyn64<LE>)> {
        let start = self.segment_address(elf::PT_DYNAMIC);
        let bytes = start.and_then(|start| self.bytes_at(start)).unwrap_or_default();
        let entries = table::<Dyn64<LE>>(bytes).iter().enumerate();
        entries
            .take_while(|(_, entry)| entry.d_tag.get(LE) != elf::DT_NULL)
            .map(move |(index, entry)| (start.unwrap_or(0).wrapping_add(index as u64 * 16), entry))
    }

    fn dynamic_value(&self, tag: i64) -> Option<u64> {
        let (_, entry) = self.dynamic_entries().find(|(_, entry)| entry.d_tag.get(LE) == tag)?;
        Some(entry.d_val.get(LE))
    }

    fn dynamic_table(&self, tag: i64) -> &[u8] {
        self.dynamic_value(tag).and_then(|address| self.bytes_at(address)).unwrap_or_default()
    }

    /// The word of a program in which the loader puts the address of its `r_debug`.
    pub fn debug_field(&self) -> Option<u64> {
        let mut entries = self.dynamic_entries();
        entries.find(|(_, entry)| entry.d_tag.get(LE) == elf::DT_DEBUG)?.0.checked_add(8)
    }

    /// The exported functions whose names `choose` gives a key for.
    pub fn exports<K>(&self, choose: impl Fn(&[u8]) -> Option<K>) -> Vec<(K, Export)> {
        let (start, bytes) = self.section(".dynsym").unwrap_or_default();
        let strings = self.dynamic_table(elf::DT_STRTAB);
        let export = |(index, symbol): (usize, &Sym64<LE>)| {
            let indirect = symbol.st_type() == elf::STT_GNU_IFUNC;
            let is_function = indirect || symbol.st_type() == elf::STT_FUNC;
            if !is_function || symbol.st_shndx.get(LE) == elf::SHN_UNDEF {
                return None;
            }
            let field = start.checked_add((index * size_of::<Sym64<LE>>() + 8) as u64)?;
            let export = Export { address: symbol.st_value.get(LE), field, indirect };
            Some((choose(name(strings, symbol)?)?, export))
        };
        table(bytes).iter().enumerate().filter_map(export).collect()
    }

    /// The imports whose names `choose` gives a key for.
    pub fn imports<K>(&self, choose: impl Fn(&[u8]) -> Option<K>) -> Vec<(K, Import)> {
        let symbols: &[Sym64<LE>] = table(self.dynamic_table(elf::DT_SYMTAB));
        let strings = self.dynamic_table(elf::DT_STRTAB);
        let relocations = |(start, size)| {
            let size = self.dynamic_value(size).unwrap_or(0) as usize;
            table::<Rela64<LE>>(self.dynamic_table(start).get(..size).unwrap_or_default())
        };
        let import = |relocation: &Rela64<LE>| {
            let variable = match relocation.r_type(LE, false) {
                elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT => false,
                elf::R_X86_64_64 => true,
                _ => return None,
            };
            let symbol = symbols.get(relocation.r_sym(LE, false) as usize)?;
            let import = Import { address: relocation.r_offset.get(LE), variable };
            Some((choose(name(strings, symbol)?)?, import))
        };
        let tables = [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)];
        tables.into_iter().flat_map(relocations).filter_map(import).collect()
    }
}

fn table<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(items, _)| items)
}

/// `None` for a name of over 64 bytes: most C++ names, and none that is looked for.
fn name<'a>(strings: &'a [u8], symbol: &Sym64<LE>) -> Option<&'a [u8]> {
    let rest = strings.get(symbol.st_name.get(LE) as usize..)?;
    Some(&rest[..memchr::memchr(0, &rest[..rest.len().min(65)])?])
}
