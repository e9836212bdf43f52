//! A job with `trace attach --mode exact` on it, and readings of the tracer.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::slowdown::reported;
use crate::process::{Run, command};

pub struct Attached {
    job: Owned,
    job_output: BufReader<ChildStdout>,
    tracer: Owned,
    pub recording: String,
    pub attach_seconds: f64,
}

impl Attached {
    /// Attaches once the job has printed `ready`.
    pub fn start(bench: &Bench, job: &[String], arguments: &[&str]) -> Result<Self> {
        let mut job =
            Owned::spawn(command(&job[0]).args(&job[1..]).args(arguments).stdout(Stdio::piped()))?;
        let mut job_output = BufReader::new(job.0.stdout.take().expect("piped"));
        await_line(&mut job_output, "ready")?;

        let recording = bench.path("attached.trace");
        let mut attach = command(&bench.trace);
        attach.args([
            "attach",
            &job.0.id().to_string(),
            "--mode",
            "exact",
            "--force",
            "-o",
            &recording,
        ]);
        let start = Instant::now();
        let mut tracer = Owned::spawn(attach.stdout(Stdio::null()).stderr(Stdio::piped()))?;
        let mut messages = BufReader::new(tracer.0.stderr.take().expect("piped"));
        await_line(&mut messages, "attached")?;
        let attach_seconds = start.elapsed().as_secs_f64();
        thread::spawn(move || io::copy(&mut messages, &mut io::sink()));
        Ok(Self { job, job_output, tracer, recording, attach_seconds })
    }

    /// Lets the job past its handshake.
    pub fn release(&mut self) -> Result<()> {
        Ok(self.job.0.stdin.as_mut().expect("piped").write_all(b"\n")?)
    }

    /// The job's `done` line.
    pub fn await_done(&mut self) -> Result<String> {
        await_line(&mut self.job_output, "done")
    }

    pub fn await_recorded(&self, bench: &Bench, blocks: u64) -> Result<()> {
        for _ in 0..120 {
            thread::sleep(Duration::from_millis(500));
            ensure!(reported(bench, &self.recording, "lost_events")? == 0, "events were lost");
            if reported(bench, &self.recording, "current_live")? >= blocks {
                return Ok(());
            }
        }
        anyhow::bail!("the recording never came to hold {blocks} blocks")
    }

    /// Presses Ctrl-C, and returns the seconds until the tracer has exited. Then ends the job.
    pub fn stop(&mut self) -> Result<f64> {
        let start = Instant::now();
        command("sh").args(["-c", &format!("kill -INT {}", self.tracer.0.id())]).run()?;
        ensure!(self.tracer.0.wait()?.success(), "trace attach failed");
        let seconds = start.elapsed().as_secs_f64();
        self.job.0.kill()?;
        Ok(seconds)
    }

    /// Of the tracer's threads that are alive, which are all but those that remove probes.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.tracer.0.id()))?.flatten();
        let nanos = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("schedstat"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<f64>()
                .ok()
        };
        Ok(tasks.filter_map(nanos).sum::<f64>() / 1e9)
    }

    pub fn anonymous_bytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.tracer.0.id()))?;
        Ok(field(&status, "RssAnon:").context("no RssAnon")? * 1024.0)
    }

    /// Its anonymous memory, and what its BPF maps hold in the kernel.
    pub fn memory_bytes(&self) -> Result<f64> {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", self.tracer.0.id()))?.flatten();
        let descriptors = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
        Ok(self.anonymous_bytes()?
            + descriptors.filter_map(|text| field(&text, "memlock:")).sum::<f64>())
    }
}

fn field(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// The first line that has `part`.
fn await_line(output: &mut BufReader<impl Read>, part: &str) -> Result<String> {
    let mut seen = String::new();
    while !seen.contains(part) {
        ensure!(output.read_line(&mut seen)? > 0, "no line with `{part}` came:\n{seen}");
    }
    Ok(seen.lines().last().unwrap_or_default().into())
}

/// A child that is killed on every way out.
struct Owned(Child);

impl Owned {
    fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {command:?}"))?))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
