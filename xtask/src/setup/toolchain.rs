//! bpf-linker and the sources of `core`.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

use super::conda_create;
use crate::cache::cache_dir;
use crate::ebpf::{LLVM_BIN, rust_source_dir};
use crate::process::{Run, cargo, command, find_program};

const LINKER: &str = "bpf-linker@0.13.0";

pub fn install() -> Result<()> {
    if find_program("bpf-linker").is_none() {
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [PathBuf::from(LLVM_BIN)].into_iter().chain(env::split_paths(&path));
        cargo()
            .env("PATH", env::join_paths(path)?)
            .args(["install", LINKER, "--no-default-features", "--features", "llvm-22"])
            .run()?;
    }
    install_rust_source()
}

fn install_rust_source() -> Result<()> {
    let place = rust_source_dir()?;
    if place.join("rust/library/core").is_dir() {
        return Ok(());
    }
    // A link to a cache that has since been emptied.
    if place.is_symlink() {
        fs::remove_file(&place)?;
    }
    if command("rustup").args(["component", "add", "rust-src"]).run().is_ok() {
        return Ok(());
    }
    eprintln!("rustup cannot add rust-src: taking conda-forge's");
    let version = command("rustc").arg("--version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let prefix = cache_dir().join(format!("rust-src-{version}"));
    conda_create(&prefix, &["--no-deps", &format!("rust-src={version}")])?;
    symlink(prefix.join("lib/rustlib/src"), &place)
        .with_context(|| format!("cannot link rust-src into {}", place.display()))
}
