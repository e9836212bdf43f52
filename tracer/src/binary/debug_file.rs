//! Finding a binary's separate debug file, where GDB looks for one.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Binary;
use crate::sys::files::Root;

pub(super) const DEBUG_FOLDER: &str = "/usr/lib/debug";

impl Binary {
    /// Whether more than its exported functions have names.
    pub fn has_names(&self) -> bool {
        self.section(".symtab").is_some() || self.debug_file().is_some()
    }

    /// The debug file of this very build, in the job's file system or else the tracer's.
    pub(super) fn debug_file(&self) -> Option<Binary> {
        let link = self.debug_link();
        let mut paths: Vec<PathBuf> = self.build_id().and_then(build_id_path).into_iter().collect();
        if let (Some((name, _)), Some(folder)) = (link, self.path.parent()) {
            let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            paths.extend([
                folder.join(name),
                folder.join(".debug").join(name),
                mirrored.join(name),
            ]);
        }
        let matches = |debug: &Binary| match (self.build_id(), debug.build_id()) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => link.is_some_and(|(_, checksum)| checksum == crc32(debug.data())),
        };
        let host = Root::host().ok();
        self.root.as_deref().into_iter().chain(&host).find_map(|root| {
            let open = |path: &PathBuf| Binary::open(root.open(path).ok()?, path.clone(), None);
            paths.iter().filter(|path| **path != self.path).filter_map(open).find(matches)
        })
    }

    fn debug_link(&self) -> Option<(&Path, u32)> {
        let (_, link) = self.section(".gnu_debuglink")?;
        let name = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(link).ok()?.to_bytes()));
        Some((Path::new(name.file_name()?), u32::from_le_bytes(*link.last_chunk()?)))
    }
}

fn build_id_path(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into())
}

fn crc32(data: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(data);
    crc.sum()
}
