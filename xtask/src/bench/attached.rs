//! A job with `trace attach --mode exact` on it.

use std::io::{BufReader, Write};
use std::process::{ChildStdout, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, ensure};

use super::Bench;
use super::child::{Owned, await_line};
use crate::process::{Run, command};

pub struct Attached {
    job: Owned,
    job_output: BufReader<ChildStdout>,
    pub tracer: Owned,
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
            ensure!(bench.reported(&self.recording, "lost_events")? == 0, "events were lost");
            if bench.reported(&self.recording, "current_live")? >= blocks {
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
}
