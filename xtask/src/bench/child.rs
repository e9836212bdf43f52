//! A process that the benchmark started, and readings of it.

use std::fs;
use std::io::BufRead;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A child that is killed on every way out.
pub struct Owned(pub Child);

impl Owned {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {command:?}"))?))
    }

    /// Of its threads that are alive, which in a tracer are all but those that remove probes.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.0.id()))?.flatten();
        let texts = tasks.filter_map(|task| fs::read_to_string(task.path().join("schedstat")).ok());
        Ok(texts.filter_map(|text| field(&text, "")).sum::<f64>() / 1e9)
    }

    pub fn page_faults(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let minor = stat.rsplit_once(") ").and_then(|(_, fields)| fields.split(' ').nth(7));
        Ok(minor.context("no count of faults")?.parse()?)
    }

    pub fn anonymous_bytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        Ok(field(&status, "RssAnon:").context("no RssAnon")? * 1024.0)
    }

    /// Its anonymous memory, and what its BPF maps hold in the kernel.
    pub fn memory_bytes(&self) -> Result<f64> {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.0.id()))?.flatten();
        let descriptors = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
        Ok(self.anonymous_bytes()?
            + descriptors.filter_map(|text| field(&text, "memlock:")).sum::<f64>())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The number that follows `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The first line that has `part`.
pub fn await_line(output: &mut impl BufRead, part: &str) -> Result<String> {
    let mut seen = String::new();
    while !seen.contains(part) {
        ensure!(output.read_line(&mut seen)? > 0, "no line with `{part}` came:\n{seen}");
    }
    Ok(seen.lines().last().unwrap_or_default().into())
}
