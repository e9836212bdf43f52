//! An executable or library, open and mapped. Addresses here are the ELF file's own.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use memmap2::Mmap;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use rustc_hash::FxHashMap;

use crate::sys::files::{self, Root};

type Header = FileHeader64<LE>;

/// The most that the kernel loads. Every lookup of an address goes through them.
const MAX_SEGMENTS: usize = (64 << 10) / size_of::<ProgramHeader64<LE>>();
/// Each segment may name the same notes again.
const MAX_NOTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
}

impl Symbol {
    pub fn range(self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

pub type Symbols = FxHashMap<String, Symbol>;

/// Follows a name that an earlier symbol has too.
pub const TWIN: &str = ".twin";

const LONGEST_NAME: usize = 8 << 10;

pub struct Binary {
    pub file: File,
    /// As the job named it.
    pub path: PathBuf,
    /// Where its debug file may be.
    pub root: Option<Arc<Root>>,
    data: Mmap,
    header: Header,
    segments: Vec<ProgramHeader64<LE>>,
}

impl Binary {
    /// `None` unless the file is ELF for this architecture.
    pub fn open(file: File, path: PathBuf, root: Option<Arc<Root>>) -> Option<Self> {
        let data = files::map(&file).ok()?;
        let header = *Header::parse(&*data).ok()?;
        header.endian().ok().filter(|_| header.e_machine(LE) == elf::EM_X86_64)?;
        let segments = header.program_headers(LE, &*data).ok()?;
        let segments = segments.iter().take(MAX_SEGMENTS).copied().collect();
        Some(Self { file, path, root, data, header, segments })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn entry(&self) -> u64 {
        self.header.e_entry(LE)
    }

    /// Whether it is a program rather than a library.
    pub fn is_program(&self) -> bool {
        let dynamic = self
            .segments_of(elf::PT_DYNAMIC)
            .find_map(|segment| segment.dynamic(LE, self.data()).ok()?);
        let is_pie = |entry: &elf::Dyn64<LE>| {
            entry.d_tag.get(LE) == elf::DT_FLAGS_1
                && entry.d_val.get(LE) & u64::from(elf::DF_1_PIE) != 0
        };
        self.header.e_type(LE) == elf::ET_EXEC
            || dynamic.is_some_and(|entries| entries.iter().any(is_pie))
    }

    pub(super) fn data(&self) -> &[u8] {
        &self.data
    }

    fn segments_of(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    /// The address of the first segment of a kind, such as `PT_DYNAMIC`.
    pub fn segment_address(&self, kind: u32) -> Option<u64> {
        self.segments_of(kind).next().map(|segment| segment.p_vaddr(LE))
    }

    /// From its first loaded byte to its last.
    pub fn extent(&self) -> Range<u64> {
        let loads = || self.segments_of(elf::PT_LOAD);
        let start = loads().map(|load| load.p_vaddr(LE)).min();
        let end = loads().map(|load| load.p_vaddr(LE).saturating_add(load.p_memsz(LE))).max();
        start.unwrap_or(0)..end.unwrap_or(0)
    }

    /// What to add to its addresses in a process that has the code at file offset `offset` mapped
    /// over `mapped`.
    pub fn bias(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        let end = offset.checked_add(mapped.end - mapped.start)?;
        let code = self.segments_of(elf::PT_LOAD).find(|load| {
            let (start, size) = load.file_range(LE);
            load.p_flags(LE) & elf::PF_X != 0 && start < end && offset < start.saturating_add(size)
        })?;
        let address = code.p_vaddr(LE).wrapping_sub(code.p_offset(LE)).wrapping_add(offset);
        Some(mapped.start.wrapping_sub(address))
    }

    fn load_at(&self, address: u64) -> Option<&ProgramHeader64<LE>> {
        self.segments_of(elf::PT_LOAD).find(|load| {
            address.checked_sub(load.p_vaddr(LE)).is_some_and(|at| at < load.p_filesz(LE))
        })
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        let load = self.load_at(address)?;
        load.p_offset(LE).checked_add(address - load.p_vaddr(LE))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let load = self.load_at(address)?;
        load.data(LE, self.data()).ok()?.get((address - load.p_vaddr(LE)) as usize..)
    }

    /// The bytes of `range`, if they are in an executable segment.
    pub fn code(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.load_at(range.start).filter(|load| load.p_flags(LE) & elf::PF_X != 0)?;
        self.bytes_at(range.start)?.get(..range.end.checked_sub(range.start)? as usize)
    }

    fn sections(&self) -> Option<SectionTable<'_, Header>> {
        self.header.sections(LE, self.data()).ok()
    }

    /// A section's address and contents.
    pub fn section(&self, name: &str) -> Option<(u64, &[u8])> {
        let (_, section) = self.sections()?.section_by_name(LE, name.as_bytes())?;
        Some((section.sh_addr(LE), section.data(LE, self.data()).ok()?))
    }

    /// The ELF address that the pointer at `slot` holds once the binary is loaded.
    pub fn relocated(&self, slot: u64) -> Option<u64> {
        let table = self.section(".rela.dyn").map_or(&[][..], |(_, bytes)| bytes);
        let relocations: &[elf::Rela64<LE>] = object::slice_from_all_bytes(table).ok()?;
        match relocations.iter().find(|relocation| relocation.r_offset.get(LE) == slot) {
            Some(found) => (found.r_type(LE, false) == elf::R_X86_64_RELATIVE)
                .then(|| found.r_addend.get(LE) as u64),
            None => Some(u64::from_le_bytes(*self.bytes_at(slot)?.first_chunk()?)),
        }
    }

    /// The address and contents of each note of this owner and type.
    pub fn notes(&self, owner: &[u8], kind: u32) -> Vec<(u64, &[u8])> {
        let (mut found, mut budget) = (Vec::new(), 0..MAX_NOTES);
        for segment in self.segments_of(elf::PT_NOTE) {
            let Ok(Some(mut notes)) = segment.notes(LE, self.data()) else { continue };
            while let (Ok(Some(note)), Some(_)) = (notes.next(), budget.next()) {
                if note.name() == owner && note.n_type(LE) == kind {
                    let offset = (note.desc().as_ptr().addr() - self.data.as_ptr().addr()) as u64;
                    let within = offset.wrapping_sub(segment.p_offset(LE));
                    found.push((segment.p_vaddr(LE).wrapping_add(within), note.desc()));
                }
            }
        }
        found
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.notes(elf::ELF_NOTE_GNU, elf::NT_GNU_BUILD_ID).first().map(|(_, id)| *id)
    }

    /// Visits the functions and variables that it defines, exported ones first. A name comes with
    /// the rest of the string table, since finding the end of a million C++ names takes long.
    fn for_each_symbol(&self, mut visit: impl FnMut(&[u8], Symbol)) {
        let Some(sections) = self.sections() else { return };
        for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            let Ok(table) = sections.symbols(LE, self.data(), kind) else { continue };
            let strings = sections.section(table.string_section());
            let Ok(strings) = strings.and_then(|section| section.data(LE, self.data())) else {
                continue;
            };
            for entry in table.iter() {
                let defined = !entry.is_undefined(LE)
                    && matches!(entry.st_type(), elf::STT_FUNC | elf::STT_OBJECT);
                if let Some(name) = strings.get(entry.st_name(LE) as usize..).filter(|_| defined) {
                    visit(name, Symbol { address: entry.st_value(LE), size: entry.st_size(LE) });
                }
            }
        }
    }

    /// The symbols that are `wanted`, by their whole names or by the first `start` bytes of longer
    /// ones. Where several have one name, as `static` functions may, later ones gain [`TWIN`].
    pub fn symbols(&self, start: usize, wanted: impl Fn(&[u8]) -> bool) -> Symbols {
        let end_within =
            |rest: &[u8], most: usize| memchr::memchr2(0, b'@', &rest[..rest.len().min(most)]);
        let mut found = Symbols::default();
        self.for_each_symbol(|rest, symbol| {
            if wanted(&rest[..end_within(rest, start).unwrap_or(start.min(rest.len()))])
                && let Some(end) = end_within(rest, LONGEST_NAME)
            {
                let name = String::from_utf8_lossy(&rest[..end]);
                if found.entry(name.to_string()).or_insert(symbol).address != symbol.address {
                    found.insert(format!("{name}{TWIN}{:x}", symbol.address), symbol);
                }
            }
        });
        found
    }

    /// The symbol that covers `address`. This reads the whole table.
    pub fn symbol_at(&self, address: u64) -> Option<Symbol> {
        let mut found = None;
        self.for_each_symbol(|_, symbol| {
            if symbol.range().contains(&address) {
                found = Some(symbol);
            }
        });
        found
    }
}
