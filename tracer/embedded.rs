//! The built files that `trace` embeds, and the hash that ties each to its sources.
//!
//! Shared by `build.rs`, which checks the hashes, and `xtask`, which writes them.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// A file that is built apart from the workspace and committed. Paths are from the repository root.
pub struct Embedded {
    pub file: &'static str,
    /// The crate that it is built from.
    pub package: &'static str,
    /// The other crates that go into it.
    pub dependencies: &'static [&'static str],
    /// Single files of other crates that it compiles.
    pub borrowed: &'static [&'static str],
    /// The `cargo xtask` command that rebuilds it.
    pub task: &'static str,
}

pub const EMBEDDED: &[Embedded] = &[
    Embedded {
        file: "tracer/bpf/tracer.bpf.o",
        package: "tracer-ebpf",
        dependencies: &["tracer-common"],
        borrowed: &[],
        task: "ebpf",
    },
    Embedded {
        file: "tracer/gate/gate.elf",
        package: "tracer-gate",
        dependencies: &[],
        borrowed: &["tracer/src/capture/gate/abi.rs"],
        task: "gate",
    },
];

impl Embedded {
    /// False in a published package, which has only the built file.
    pub fn has_sources(&self, root: &Path) -> bool {
        root.join(self.package).join("Cargo.toml").is_file()
    }

    pub fn hash_file(&self, root: &Path) -> PathBuf {
        root.join(format!("{}.hash", self.file))
    }

    /// The files and folders that decide what is built.
    pub fn inputs(&self, root: &Path) -> Vec<PathBuf> {
        let packages = [self.package].into_iter().chain(self.dependencies.iter().copied());
        let parts = ["Cargo.toml", "Cargo.lock", "build.rs", "src"];
        let paths = packages.flat_map(|package| parts.map(|part| root.join(package).join(part)));
        paths
            .chain(self.borrowed.iter().map(|file| root.join(file)))
            .filter(|path| path.exists())
            .collect()
    }

    /// FNV-1a over the inputs' names and contents. It guards against forgetting, not forgery.
    pub fn source_hash(&self, root: &Path) -> io::Result<String> {
        let mut files = Vec::new();
        for input in self.inputs(root) {
            collect_files(input, &mut files)?;
        }
        files.sort();
        let mut hash: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        for file in files {
            let name = file.strip_prefix(root).unwrap_or(&file).as_os_str().as_encoded_bytes();
            for byte in [name, &[0], &fs::read(&file)?, &[0]].concat() {
                hash = (hash ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13b);
            }
        }
        Ok(format!("{hash:032x}\n"))
    }
}

/// Leaves out what editors scatter: hidden files and backups.
fn collect_files(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if !path.is_dir() {
        files.push(path);
        return Ok(());
    }
    for entry in fs::read_dir(&path)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !name.starts_with(['.', '#']) && !name.ends_with('~') {
            collect_files(entry.path(), files)?;
        }
    }
    Ok(())
}
