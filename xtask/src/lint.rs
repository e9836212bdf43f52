//! Every check that runs no test.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::cache::environment_dir;
use crate::embedded::EMBEDDED;
use crate::process::{Run, cargo, command, root};
use crate::setup::{self, Part};
use crate::{ebpf, fuzz, gate, layout};

type Check = fn() -> Result<()>;

/// The quickest first.
const CHECKS: &[(&str, Check)] = &[
    ("layout", layout::check),
    ("rustfmt", rustfmt),
    ("ruff", ruff),
    ("mypy", mypy),
    ("clippy", clippy),
    ("kernel-clippy", ebpf::clippy),
    ("gate-clippy", gate::clippy),
    ("fuzz-clippy", fuzz::clippy),
];

#[derive(clap::Args)]
pub struct Options {
    /// The checks to run [default: all]
    #[arg(value_parser = CHECKS.iter().map(|check| check.0).collect::<Vec<_>>())]
    checks: Vec<String>,
}

/// Runs them all, so that one failure does not hide the next.
pub fn run(options: &Options) -> Result<()> {
    let mut failed = Vec::new();
    for (name, check) in CHECKS {
        if options.checks.is_empty() || options.checks.iter().any(|wanted| wanted == name) {
            eprintln!("checking {name}");
            if let Err(error) = check() {
                eprintln!("{error:#}");
                failed.push(*name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn rustfmt() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    fuzz::rustfmt()?;
    EMBEDDED.iter().filter(|built| built.has_sources(root())).try_for_each(|built| {
        cargo().current_dir(root().join(built.package)).args(["fmt", "--check"]).run()
    })
}

fn clippy() -> Result<()> {
    cargo().args(["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"]).run()
}

fn python_tool(name: &str) -> Result<std::process::Command> {
    setup::install(&[Part::Python])?;
    Ok(command(environment_dir("tools").join("bin").join(name)))
}

fn ruff() -> Result<()> {
    python_tool("ruff")?.args(["check", "--quiet"]).run()?;
    python_tool("ruff")?.args(["format", "--quiet", "--check"]).args(python_sources()?).run()
}

fn mypy() -> Result<()> {
    python_tool("mypy")?.args(["--strict", "--no-error-summary"]).args(python_sources()?).run()
}

/// Python that is neither a test's nor a job to be traced.
fn python_sources() -> Result<Vec<String>> {
    let mut files = layout::files_ending_in(&[".py", ".pyi"])?;
    files.retain(|file| {
        let mut folders = Path::new(file).iter();
        !folders.any(|folder| ["tests", "fixtures", "jobs"].iter().any(|name| folder == *name))
    });
    Ok(files)
}
