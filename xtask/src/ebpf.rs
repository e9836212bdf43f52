//! Building the kernel programs into the object that `trace` embeds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::embedded::{EMBEDDED, Embedded};
use crate::process::{Run, cargo, command, find_program, root, target_dir};

const TARGET: &str = "bpfel-unknown-none";
/// Must be the LLVM of `rustc -vV`, since bpf-linker reads rustc's bitcode.
pub const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";

#[derive(clap::Args)]
pub struct Options {
    /// Build it, but leave the committed object alone and fail if that is out of date
    #[arg(long)]
    check: bool,
}

fn kernel_object() -> Result<&'static Embedded> {
    EMBEDDED.iter().find(|built| built.task == "ebpf").context("no kernel object is listed")
}

pub fn clippy() -> Result<()> {
    bpf_cargo(kernel_object()?, "clippy")?.args(["--", "-D", "warnings"]).run()
}

pub fn run(options: &Options) -> Result<()> {
    let built = kernel_object()?;
    ensure!(
        find_program("bpf-linker").is_some(),
        "bpf-linker is missing\nRun `cargo xtask setup`."
    );
    bpf_cargo(built, "build")?.run()?;

    let linked = build_dir().join(TARGET).join("release").join(built.package);
    let stripped = linked.with_extension("o");
    // BTF is made from the DWARF while linking, and stays.
    let objcopy = Path::new(LLVM_BIN).join("llvm-objcopy");
    command(objcopy).arg("--strip-debug").arg(&linked).arg(&stripped).run()?;
    let object = fs::read(&stripped)?;
    for (path, _) in machine_paths()? {
        // BTF's strings each follow a NUL.
        let needle = [&[0], path.as_os_str().as_encoded_bytes()].concat();
        let leaked = object.windows(needle.len()).any(|window| window == needle);
        ensure!(!leaked, "the kernel object contains the path {}", path.display());
    }
    let hash = built.source_hash(root())?;
    if options.check {
        // The bytes themselves differ from one checkout's folder to another's.
        let current = fs::read_to_string(built.hash_file(root())).is_ok_and(|old| old == hash);
        ensure!(current, "{} is out of date\nRun `cargo xtask ebpf` and commit it.", built.file);
        return Ok(());
    }
    write_if_changed(&root().join(built.file), &object)?;
    write_if_changed(&built.hash_file(root()), hash.as_bytes())?;
    eprintln!("wrote {} ({} bytes)", built.file, object.len());
    Ok(())
}

fn build_dir() -> PathBuf {
    target_dir().join("ebpf")
}

fn bpf_cargo(built: &Embedded, subcommand: &str) -> Result<Command> {
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
    ];
    for (path, name) in machine_paths()? {
        flags.push(format!("--remap-path-prefix={}={name}", path.display()));
    }
    let mut cargo = cargo();
    cargo
        .current_dir(root().join(built.package))
        // `-Zbuild-std` on the stable compiler: no `core` is shipped for this target.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .args([subcommand, "--release", "--target", TARGET, "-Zbuild-std=core"])
        .args(["--bin", built.package, "--target-dir"])
        .arg(build_dir());
    Ok(cargo)
}

/// Where the sources of `core` are expected.
pub fn rust_source_dir() -> Result<PathBuf> {
    let sysroot = command("rustc").args(["--print", "sysroot"]).read()?;
    Ok(Path::new(&sysroot).join("lib/rustlib/src"))
}

/// Folders of this machine that BTF's line table would name, and what it says instead.
/// Where two match, rustc takes the later.
fn machine_paths() -> Result<Vec<(PathBuf, &'static str)>> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = cargo_home.context("no home folder")?.join("registry/src");
    let rust = rust_source_dir()?;
    let mut paths = vec![(root().join(""), ""), (build_dir(), "target")];
    paths.extend(rust.canonicalize().map(|resolved| (resolved, "rust-src")));
    paths.push((rust, "rust-src"));
    // Each registry's folder is named after its host.
    let each_registry = fs::read_dir(&registries).into_iter().flatten().flatten();
    paths.extend(each_registry.map(|entry| (entry.path(), "crates")));
    Ok(paths)
}

/// An untouched file spares a rebuild of `trace`.
pub fn write_if_changed(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).ok().as_deref() != Some(contents) {
        fs::create_dir_all(path.parent().context("no parent folder")?)?;
        fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
