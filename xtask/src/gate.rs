//! Building the gate of sampled mode into the image that `trace` embeds.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::ebpf::write_if_changed;
use crate::embedded::{EMBEDDED, Embedded};
use crate::process::{Run, cargo, root, target_dir};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const FLAGS: &[&str] = &[
    "-Cforce-unwind-tables=yes",
    "-Zdefault-visibility=hidden",
    "-Clink-arg=-nostdlib",
    "-Clink-arg=-fuse-ld=bfd",
    "-Clink-arg=-Wl,--script=src/gate.ld,--no-undefined,--build-id=none,-z,norelro",
];

fn image() -> Result<&'static Embedded> {
    EMBEDDED.iter().find(|built| built.task == "gate").context("no gate is listed")
}

fn build_dir() -> PathBuf {
    target_dir().join("gate")
}

fn gate_cargo(built: &Embedded, subcommand: &str) -> Command {
    let mut cargo = cargo();
    cargo
        .current_dir(root().join(built.package))
        // Hidden symbols need no table of addresses, which nothing would fill in.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f"))
        .args([subcommand, "--release", "--target", TARGET, "--target-dir"])
        .arg(build_dir());
    cargo
}

pub fn clippy() -> Result<()> {
    gate_cargo(image()?, "clippy").args(["--", "-D", "warnings"]).run()
}

pub fn run() -> Result<()> {
    let built = image()?;
    gate_cargo(built, "build").run()?;
    let bytes = fs::read(build_dir().join(TARGET).join("release/libtracer_gate.so"))?;
    write_if_changed(&root().join(built.file), &bytes)?;
    write_if_changed(&built.hash_file(root()), built.source_hash(root())?.as_bytes())?;
    eprintln!("wrote {} ({} bytes)", built.file, bytes.len());
    Ok(())
}
