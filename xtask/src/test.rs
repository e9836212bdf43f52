//! Running every test, and accounting for those that did not run.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::cache::cache_dir;
use crate::process::{Run, cargo, is_root, target_dir};
use crate::setup::{self, Part};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Install nothing first
    #[arg(long)]
    no_setup: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if !options.no_setup {
        setup::install(&[Part::Apt, Part::Python])?;
    }
    let skips = target_dir().join("skipped-tests.txt");
    let mut test = cargo();
    if !is_root() {
        test.arg("--config").arg(sudo_runner());
    }
    test.args(["test", "--workspace", "--no-fail-fast", "--"]).args(&options.filters);
    test.env("TRACE_BIN", build_trace(Profile::Dev)?);
    test.env("TRACE_TEST_SKIPS", &skips).env("TRACE_DEV_CACHE", cache_dir());
    fs::write(&skips, "")?;

    let mut child = test.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
    let mut tally = Tally::default();
    for line in BufReader::new(child.stdout.take().expect("piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        tally.read(&line);
    }
    let status = child.wait()?;
    tally.print(&fs::read_to_string(&skips)?);
    ensure!(status.success(), "the tests failed");
    ensure!(tally.passed > 0, "no test ran\nGive a part of a test's name, such as `python::`.");
    Ok(())
}

/// Cargo configuration that runs the test binaries as root, and the build as the user.
pub fn sudo_runner() -> String {
    // sudo resets these two in spite of -E, and the fixtures' compilers need them.
    let [path, home] =
        ["PATH", "HOME"].map(|name| format!("{name}={}", env::var(name).unwrap_or_default()));
    format!("target.'cfg(unix)'.runner={:?}", ["sudo", "-E", "env", &path, &home])
}

#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

pub fn build_trace(profile: Profile) -> Result<PathBuf> {
    let (arguments, folder) = match profile {
        // Naming a test gives the dependencies the features that they have under `cargo test`, which
        // would otherwise build them and `trace` again.
        Profile::Dev => (["--workspace", "--test=e2e"], "debug"),
        Profile::Release => (["--package=tracer", "--release"], "release"),
    };
    cargo().args(["build", "--bin=trace"]).args(arguments).run()?;
    Ok(target_dir().join(folder).join("trace"))
}

/// What libtest printed, over all test binaries.
#[derive(Default)]
pub struct Tally {
    pub passed: usize,
    pub failed: usize,
    ignored: Vec<String>,
}

impl Tally {
    pub fn read(&mut self, line: &str) {
        if let Some(summary) = line.strip_prefix("test result: ") {
            let words: Vec<&str> = summary.split_whitespace().collect();
            let count = |label| {
                let pair = words.windows(2).find(|pair| pair[1] == label);
                pair.and_then(|pair| pair[0].parse().ok()).unwrap_or(0)
            };
            self.passed += count("passed;");
            self.failed += count("failed;");
        } else if let Some((name, reason)) = line.split_once(" ... ignored") {
            let reason = reason.strip_prefix(", ").unwrap_or("ignored");
            self.ignored.push(format!("{}: {reason}", name.trim_start_matches("test ")));
        }
    }

    /// libtest counts a test that skipped itself as passed.
    fn print(&self, skipped: &str) {
        let ended_early = skipped.lines().count();
        for test in skipped.lines().chain(self.ignored.iter().map(String::as_str)) {
            println!("skipped {test}");
        }
        let (passed, skips) =
            (self.passed.saturating_sub(ended_early), ended_early + self.ignored.len());
        println!("{passed} passed, {} failed, {skips} skipped", self.failed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_up_binaries_and_names_the_ignored() {
        let mut tally = Tally::default();
        tally.read("test oom::limit ... ignored, runs in a guest");
        tally.read("test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured");
        tally.read("test result: FAILED. 4 passed; 2 failed; 0 ignored; 0 measured");
        assert_eq!((tally.passed, tally.failed), (7, 2));
        assert_eq!(tally.ignored, ["oom::limit: runs in a guest"]);
    }
}
