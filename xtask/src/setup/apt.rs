//! Debian's packages.

use std::process::Stdio;

use anyhow::{Result, ensure};

use super::rows;
use crate::process::{Run, as_root, command, find_program};

pub fn install() -> Result<()> {
    let wanted: Vec<&str> = rows(include_str!("../../packages/apt.txt")).flatten().collect();
    ensure!(
        find_program("apt-get").is_some(),
        "this is not Debian, whose packages the setup installs\n\
         Install their equivalents ({}), run `cargo xtask setup bpf python`, \
         and test with `cargo xtask test --no-setup`.",
        wanted.join(" ")
    );
    // It fails for names that it has never seen, and lists the others all the same.
    let mut query = command("dpkg-query");
    query.args(["--show", "--showformat=${db:Status-Status} ${Package}\n"]).args(&wanted);
    let listed = String::from_utf8(query.stderr(Stdio::null()).output()?.stdout)?;
    let installed: Vec<&str> =
        listed.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<&str> = wanted.into_iter().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing {}", missing.join(" "));
    update();
    as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qq", "--yes"])
        .args(["--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"])
        .args(missing)
        .run()
}

/// One unreachable source fails the update, though the lists that matter may have arrived.
pub fn update() {
    if let Err(error) = as_root("apt-get").args(["update", "-qq"]).run() {
        eprintln!("warning: {error}");
    }
}
