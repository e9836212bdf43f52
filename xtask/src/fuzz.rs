//! Coverage-guided fuzzing of the parsers, by the crate in `fuzz`.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::{Run, cargo, root, target_dir};

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
/// The parsers are safe Rust. Without a sanitizer, stable Rust will do.
const BUILD: [&str; 3] = ["--dev", "--sanitizer", "none"];
/// What counts as a hang and as too much memory. The seeds stay, or smaller inputs with less in
/// them would take their place.
const LIBFUZZER: [&str; 3] = ["-timeout=10", "-rss_limit_mb=2048", "-keep_seed=1"];

#[derive(clap::Args)]
pub struct Options {
    /// One of the files in fuzz/targets [default: each in turn]
    target: Option<String>,
    /// How long to run each
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

/// Runs them all, so that one fault does not hide the next.
pub fn run(options: &Options) -> Result<()> {
    if !cargo().args(["fuzz", "--version"]).output()?.status.success() {
        cargo().args(["install", "--locked", CARGO_FUZZ]).run()?;
    }
    let known = cargo().args(["fuzz", "list"]).read()?;
    let known: Vec<&str> = known.lines().collect();
    let targets = options.target.as_deref().map_or(known.clone(), |target| vec![target]);
    ensure!(
        targets.iter().all(|target| known.contains(target)),
        "there is no such target\nName one of {}.",
        known.join(", ")
    );
    cargo()
        .args(["test", "--package", "tracer", "--test", "hostile", "every_fuzz_target_has_seeds"])
        .env("TRACE_FUZZ_CORPUS", root().join("fuzz/corpus"))
        .run()?;
    cargo_fuzz("build").args(&options.target).run()?;
    let time = format!("-max_total_time={}", options.seconds);
    let fails = |target: &&str| {
        cargo_fuzz("run").args([target, "--", &time]).args(LIBFUZZER).run().is_err()
    };
    let failed: Vec<&str> = targets.into_iter().filter(fails).collect();
    ensure!(failed.is_empty(), "failed: {}\nThe inputs are in fuzz/artifacts.", failed.join(", "));
    Ok(())
}

fn cargo_fuzz(subcommand: &str) -> Command {
    let mut cargo = cargo();
    cargo.args(["fuzz", subcommand]).args(BUILD);
    cargo
}

pub fn rustfmt() -> Result<()> {
    cargo().current_dir(root().join("fuzz")).args(["fmt", "--check"]).run()
}

/// Shares what the workspace's own check has built, and leaves out libFuzzer, which is C++.
pub fn clippy() -> Result<()> {
    cargo()
        .current_dir(root().join("fuzz"))
        .args(["clippy", "--no-default-features", "--target-dir"])
        .arg(target_dir())
        .args(["--", "-D", "warnings"])
        .run()
}
