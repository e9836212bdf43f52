//! The release archive and the Debian package, and trying every way of installing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::{Run, as_root, cargo, command, root, target_dir};
use crate::test::{Profile, build_trace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each shell, and where its completions go under a prefix.
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/trace"),
    ("zsh", "share/zsh/vendor-completions/_trace"),
    ("fish", "share/fish/vendor_completions.d/trace.fish"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Also try `cargo install`, from git and from `cargo package`. Each is a build of its own
    #[arg(long)]
    cargo_install: bool,
    /// Package the development build, which is quicker to make
    #[arg(long)]
    dev: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let trace = build_trace(if options.dev { Profile::Dev } else { Profile::Release })?;
    let out = fresh(target_dir().join("dist"))?;
    let name = format!("trace-{VERSION}-x86_64-linux");
    lay_out(&trace, &out.join(&name))?;
    let archive = out.join(format!("{name}.tar.gz"));
    command("tar")
        .args(["--owner=0", "--group=0", "-czf"])
        .arg(&archive)
        .arg("-C")
        .arg(&out)
        .arg(&name)
        .run()?;
    let package = debian_package(&out, &name)?;

    let outside = fresh(std::env::temp_dir().join(format!("trace-dist-{}", std::process::id())))?;
    command("tar").arg("-xzf").arg(&archive).arg("-C").arg(&outside).run()?;
    try_out(&outside.join(&name))?;
    command("dpkg-deb").arg("--extract").arg(&package).arg(outside.join("deb")).run()?;
    try_out(&outside.join("deb/usr"))?;
    if options.cargo_install {
        try_cargo_install(&outside)?;
    }
    fs::remove_dir_all(outside)?;
    println!("{}\n{}", archive.display(), package.display());
    Ok(())
}

fn fresh(folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn place(prefix: &Path, path: &str) -> Result<PathBuf> {
    let path = prefix.join(path);
    fs::create_dir_all(path.parent().context("a file has a folder")?)?;
    Ok(path)
}

/// Fills a prefix such as `/usr`.
fn lay_out(trace: &Path, prefix: &Path) -> Result<()> {
    command("strip").arg(trace).arg("-o").arg(place(prefix, "bin/trace")?).run()?;
    for (shell, path) in COMPLETIONS {
        fs::write(
            place(prefix, path)?,
            command(trace).args(["completions", shell]).read()? + "\n",
        )?;
    }
    command(trace).arg("man").arg(prefix.join("share/man/man1")).run()?;
    fs::copy(root().join("markers/trace_op.h"), place(prefix, "include/trace_op.h")?)?;
    let docs = fresh(prefix.join("share/doc/trace"))?;
    command("cp").args(["-r", "README.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"]).arg(docs).run()
}

/// Moves the laid-out folder `name` into a package.
fn debian_package(out: &Path, name: &str) -> Result<PathBuf> {
    let tree = out.join("deb");
    // The binary needs no older C library than the one that it was linked against.
    let libc = command("getconf").arg("GNU_LIBC_VERSION").read()?.replace("glibc ", "");
    let maintainer = command("git").args(["log", "-1", "--format=%an <%ae>"]).read()?;
    let control = format!(
        "Package: trace\nVersion: {VERSION}\nArchitecture: amd64\nMaintainer: {maintainer}\n\
         Depends: libc6 (>= {libc}), libgcc-s1\nSection: devel\nPriority: optional\n\
         Description: find what grows, crashes or hangs in a running Linux job\n"
    );
    fs::write(place(&tree, "DEBIAN/control")?, control)?;
    fs::rename(out.join(name), tree.join("usr"))?;
    let package = out.join(format!("trace_{VERSION}_amd64.deb"));
    command("dpkg-deb").args(["--root-owner-group", "--build"]).arg(&tree).arg(&package).read()?;
    fs::remove_dir_all(tree)?;
    Ok(package)
}

fn try_cargo_install(outside: &Path) -> Result<()> {
    let install = |name: &str| {
        let mut install = cargo();
        install.current_dir(outside).env("CARGO_TARGET_DIR", target_dir());
        install.args(["install", "--root"]).arg(outside.join(name));
        install
    };
    install("git")
        .args(["--locked", "--git", &format!("file://{}", root().display()), "tracer"])
        .run()?;
    try_out(&outside.join("git"))?;

    cargo()
        .args(["package", "--no-verify", "--allow-dirty", "-p", "tracer-common", "-p", "tracer"])
        .run()?;
    for name in ["tracer-common", "tracer"] {
        let archive = target_dir().join(format!("package/{name}-{VERSION}.crate"));
        command("tar").arg("-xzf").arg(archive).arg("-C").arg(outside).run()?;
    }
    let common = format!(
        "patch.crates-io.tracer-common.path='{}/tracer-common-{VERSION}'",
        outside.display()
    );
    install("crate").args(["--config", &common, "--path", &format!("tracer-{VERSION}")]).run()?;
    try_out(&outside.join("crate"))
}

/// Does the main job with the `trace` under `prefix`, from there: record a leak and draw it.
fn try_out(prefix: &Path) -> Result<()> {
    let (trace, job) = (prefix.join("bin/trace"), prefix.join("leak"));
    command("cc")
        .args(["-O2", "-Itests/fixtures/include", "tests/fixtures/heap/leak.c", "-o"])
        .arg(&job)
        .run()?;
    let mut record = as_root(&trace);
    record
        .current_dir(prefix)
        .args(["run", "-o", "job.trace", "--"])
        .arg(job)
        .stdin(std::process::Stdio::null())
        .read()?;
    Command::new(&trace)
        .current_dir(prefix)
        .args(["flamegraph", "job.trace", "-o", "leak.svg"])
        .run()?;
    ensure!(
        fs::read_to_string(prefix.join("leak.svg"))?.contains("lose_blocks"),
        "{} drew no leak",
        trace.display()
    );
    println!("{} works", trace.display());
    Ok(())
}
