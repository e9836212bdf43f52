//! Installing what development needs. Each step first looks whether it has anything to do.

mod apt;
mod python;
mod readers;
mod toolchain;

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};

pub use apt::update as update_apt;

use crate::cache::cache_dir;
use crate::process::{Run, command, find_program};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Part {
    /// Debian's packages
    Apt,
    /// What builds the kernel object
    Bpf,
    /// The Python environments
    Python,
}

#[derive(clap::Args)]
pub struct Options {
    /// What to set up [default: everything]
    parts: Vec<Part>,
}

pub fn run(options: &Options) -> Result<()> {
    match options.parts.as_slice() {
        [] => install(&[Part::Apt, Part::Bpf, Part::Python]),
        parts => install(parts),
    }
}

pub fn install(parts: &[Part]) -> Result<()> {
    let _lock = lock_cache()?;
    parts.iter().try_for_each(|part| match part {
        Part::Apt => apt::install(),
        Part::Bpf => toolchain::install(),
        Part::Python => python::install().and_then(|()| readers::install()),
    })
}

/// Every checkout of a user shares the cache, so only one may fill it at a time.
pub fn lock_cache() -> Result<File> {
    let cache = cache_dir();
    fs::create_dir_all(&cache).with_context(|| {
        format!("cannot create {}\nSet TRACE_DEV_CACHE to a writable folder", cache.display())
    })?;
    let lock = File::create(cache.join("lock"))?;
    if lock.try_lock().is_err() {
        eprintln!("waiting for another setup of {}", cache.display());
        lock.lock()?;
    }
    Ok(lock)
}

/// The words of each line of a package list, less comments.
fn rows(list: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = list.lines().map(|line| line.split('#').next().unwrap_or_default());
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>()).filter(|words| !words.is_empty())
}

fn conda_create(prefix: &Path, packages: &[&str]) -> Result<()> {
    let micromamba = find_program("micromamba").context(
        "micromamba is not on PATH, and the tests' Pythons come from conda-forge\n\
         Install it as its manual says (mamba.readthedocs.io), then run this again",
    )?;
    command(micromamba)
        .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(prefix)
        .args(packages)
        .run()
}
