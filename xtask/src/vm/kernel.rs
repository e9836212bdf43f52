//! Debian's kernels, unpacked into the cache and never installed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cache::cache_dir;
use crate::process::{Run, command};
use crate::setup::{lock_cache, update_apt};

/// Each version, and the package that depends on its latest build.
const KERNELS: &[(&str, &str)] =
    &[("6.1", "linux-image-cloud-amd64"), ("6.12", "linux-image-6.12-cloud-amd64")];

pub fn versions() -> Vec<&'static str> {
    KERNELS.iter().map(|(version, _)| *version).collect()
}

pub fn fetch(version: &str) -> Result<PathBuf> {
    let _lock = lock_cache()?;
    let kernel = cache_dir().join("kernels").join(version);
    if kernel.exists() {
        return Ok(kernel);
    }
    let (_, latest) = KERNELS.iter().find(|it| it.0 == version).context("no such kernel")?;
    update_apt();
    let depends = command("apt-cache").env("LC_ALL", "C").args(["depends", latest]).read()?;
    let release =
        depends.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
    let release = release.with_context(|| format!("{latest} names no kernel"))?;

    let download = cache_dir().join("kernels/download");
    if download.exists() {
        fs::remove_dir_all(&download)?;
    }
    fs::create_dir_all(&download)?;
    let package = format!("linux-image-{release}");
    command("apt-get").current_dir(&download).args(["download", "-qq", &package]).run()?;
    let archive = fs::read_dir(&download)?.next().context("apt-get downloaded nothing")??;
    command("dpkg-deb").arg("--extract").arg(archive.path()).arg(&download).run()?;
    fs::rename(download.join(format!("boot/vmlinuz-{release}")), &kernel)?;
    fs::remove_dir_all(&download)?;
    Ok(kernel)
}
