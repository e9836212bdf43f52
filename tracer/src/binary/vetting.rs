//! How much of a file blazesym may be asked to read.
//!
//! It trusts its input in ways that cannot be caught afterwards. It unpacks a section to any size,
//! and opens whatever path a link section names: as root, in the tracer's own file system, and
//! whether that is a file, a FIFO or a device.

use std::ffi::{CStr, OsStr};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use object::LittleEndian as LE;
use object::elf::{self, CompressionHeader64, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};

use super::Binary;
use super::debug_file::DEBUG_FOLDER;
use crate::sys::files::path_of;

/// A file's sections may unpack to this many times its size. DWARF packs to about a fifth.
const MAX_GROWTH: u64 = 32;
const LEAST_ROOM: u64 = 16 << 20;
const MOST_ROOM: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readable {
    Nothing,
    Symbols,
    /// Its DWARF too.
    All,
}

struct Section<'a> {
    name: &'a [u8],
    data: &'a [u8],
    packed: bool,
}

/// `None` if they cannot be named, or if one is packed that no linker packs.
fn sections(file: &[u8]) -> Option<Vec<Section<'_>>> {
    let header = FileHeader64::<LE>::parse(file).ok()?;
    let (table, names) = (header.sections(LE, file).ok()?, header.shstrndx(LE, file).ok()?);
    let section = |(index, section): (usize, _)| {
        let name = table.section_name(LE, section).ok()?;
        let packed = section.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) != 0;
        let may_be_packed = name.starts_with(b".debug_") && index != names as usize;
        let data = section.data(LE, file).unwrap_or_default();
        (may_be_packed || !packed).then_some(Section { name, data, packed })
    };
    table.iter().enumerate().map(section).collect()
}

impl Binary {
    pub(super) fn readable(&self) -> Readable {
        let Some(sections) = sections(self.data()) else { return Readable::Nothing };
        let room = (self.data().len() as u64).saturating_mul(MAX_GROWTH);
        let mut room = room.clamp(LEAST_ROOM, MOST_ROOM);
        let vet = |Section { name, data, packed }| match name {
            b".gnu_debugdata" if take_symbols(data, &mut room).is_none() => Readable::Nothing,
            // `debug_file` follows the first of these, within the job's root.
            b".gnu_debuglink" | b".debug_sup" => Readable::Symbols,
            b".gnu_debugaltlink" if !self.links_to_packaged_file(data) => Readable::Symbols,
            _ if packed && take_dwarf(data, &mut room).is_none() => Readable::Symbols,
            _ => Readable::All,
        };
        sections.into_iter().map(vet).min().unwrap_or(Readable::Nothing)
    }

    /// Whether a link leads only to where packages put the DWARF that their files share, and
    /// where the job cannot write.
    fn links_to_packaged_file(&self, link: &[u8]) -> bool {
        let Ok(link) = CStr::from_bytes_until_nul(link) else { return false };
        let link = Path::new(OsStr::from_bytes(link.to_bytes()));
        let own_path = path_of(&self.file).read_link().unwrap_or_default();
        let rest = link.strip_prefix(DEBUG_FOLDER);
        let is_anchored = rest.is_ok() || own_path.starts_with(DEBUG_FOLDER);
        let mut parts = rest.unwrap_or(link).components();
        is_anchored
            && parts
                .find(|part| *part != Component::ParentDir)
                .is_some_and(|it| it.as_os_str() == ".dwz")
            && parts.all(|part| matches!(part, Component::Normal(_)))
    }
}

/// Takes a packed section's size out of `room`, if it fits and is what its header says.
fn take_dwarf(section: &[u8], room: &mut u64) -> Option<()> {
    let (header, packed) = section.split_at_checked(size_of::<CompressionHeader64<LE>>())?;
    let (kind, size) = (header.first_chunk()?, header[8..].first_chunk()?);
    let size = u64::from_le_bytes(*size);
    *room = room.checked_sub(size)?;
    let plain: Box<dyn Read> = match u32::from_le_bytes(*kind) {
        elf::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        elf::ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
        _ => return None,
    };
    (io::copy(&mut plain.take(size + 1), &mut io::sink()).ok()? == size).then_some(())
}

/// The same for the ELF file of symbols that Fedora packs into a section.
fn take_symbols(section: &[u8], room: &mut u64) -> Option<()> {
    let mut file = Vec::new();
    let read = xz2::read::XzDecoder::new(section).take(*room).read_to_end(&mut file);
    *room -= file.len() as u64;
    // A debug file has the section's header, and none of its contents.
    (section.is_empty() || (read.is_ok() && *room > 0 && sections(&file).is_some())).then_some(())
}
