//! What `trace attach` itself takes: time to start and end, CPU and memory.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};

use super::jobs::{Job, TRAIN};
use super::slowdown::reported;
use super::spread::{spread, time_spread};
use super::{Bench, chosen};
use crate::process::{Run, command};

const HOLD: Job = Job { file: "hold.c", python: None, size: 0, unit: "block", marked: false };
/// A hash table's bytes per entry swing as it doubles, so there are sizes on both sides of that.
const HELD_BLOCKS: [u64; 3] = [1_000_000, 1_400_000, 1_900_000];
const TRAINING_TIME: Duration = Duration::from_secs(5);

struct Sample {
    attach: f64,
    end: f64,
    report: f64,
    cpu_per_allocation: f64,
    bytes_per_block: Option<f64>,
}

pub fn print(bench: &Bench) -> Result<()> {
    println!(
        "\n| Attached to | Probes live after | Ends after Ctrl-C | Report | Collector CPU per allocation | Collector bytes per live block |"
    );
    println!("|---|---|---|---|---|---|");
    let hold = HOLD.prepare(bench)?;
    for blocks in HELD_BLOCKS.map(|blocks| bench.scaled(blocks)) {
        print_row(bench, &format!("{blocks} live blocks"), || sample(bench, &hold, Some(blocks)))?;
    }
    if chosen(&bench.options.jobs, TRAIN.file) {
        let train = TRAIN.prepare(bench)?;
        print_row(bench, TRAIN.file, || sample(bench, &train, None))?;
    }
    Ok(())
}

fn print_row(bench: &Bench, name: &str, sample: impl Fn() -> Result<Sample>) -> Result<()> {
    let samples = (0..bench.options.rounds).map(|_| sample()).collect::<Result<Vec<_>>>()?;
    let time = |of: fn(&Sample) -> f64| time_spread(&samples.iter().map(of).collect::<Vec<_>>());
    println!(
        "| {name} | {} | {} | {} | {} | {} |",
        time(|it| it.attach),
        time(|it| it.end),
        time(|it| it.report),
        time(|it| it.cpu_per_allocation),
        spread(samples.iter().filter_map(|it| it.bytes_per_block), ""),
    );
    Ok(())
}

/// With `blocks` the job holds that many after a handshake. Without, it runs until it is killed.
fn sample(bench: &Bench, job: &[String], blocks: Option<u64>) -> Result<Sample> {
    let mut job = Owned::spawn(
        command(&job[0])
            .args(&job[1..])
            .arg(blocks.unwrap_or(u64::MAX).to_string())
            .stdout(Stdio::piped()),
    )?;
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
    let attach = start.elapsed().as_secs_f64();
    thread::spawn(move || io::copy(&mut messages, &mut io::sink()));

    let pid = tracer.0.id();
    let (cpu_before, memory_before) = (cpu_seconds(pid)?, memory_bytes(pid)?);
    if let Some(blocks) = blocks {
        job.0.stdin.as_mut().expect("piped").write_all(b"\n")?;
        await_line(&mut job_output, "done")?;
        await_recorded(bench, &recording, blocks)?;
    } else {
        thread::sleep(TRAINING_TIME);
    }
    let (cpu, memory) = (cpu_seconds(pid)? - cpu_before, memory_bytes(pid)? - memory_before);

    let start = Instant::now();
    command("sh").args(["-c", &format!("kill -INT {pid}")]).run()?;
    ensure!(tracer.0.wait()?.success(), "trace attach failed");
    let end = start.elapsed().as_secs_f64();
    drop(job);

    let start = Instant::now();
    command(&bench.trace).args(["report", &recording]).read()?;
    Ok(Sample {
        attach,
        end,
        report: start.elapsed().as_secs_f64(),
        cpu_per_allocation: cpu / reported(bench, &recording, "total_allocations")? as f64,
        bytes_per_block: blocks.map(|blocks| memory / blocks as f64),
    })
}

fn await_line(output: &mut BufReader<impl Read>, part: &str) -> Result<()> {
    let mut seen = String::new();
    while !seen.contains(part) {
        ensure!(output.read_line(&mut seen)? > 0, "no line with `{part}` came:\n{seen}");
    }
    Ok(())
}

fn await_recorded(bench: &Bench, recording: &str, blocks: u64) -> Result<()> {
    for _ in 0..120 {
        thread::sleep(Duration::from_millis(500));
        ensure!(reported(bench, recording, "lost_events")? == 0, "events were lost");
        if reported(bench, recording, "current_live")? >= blocks {
            return Ok(());
        }
    }
    anyhow::bail!("the recording never came to hold {blocks} blocks")
}

/// Of the threads that are alive, which are all that the collector has while it records.
fn cpu_seconds(pid: u32) -> Result<f64> {
    let mut nanos = 0.0;
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let schedstat = fs::read_to_string(task?.path().join("schedstat"))?;
        nanos += schedstat.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(nanos / 1e9)
}

/// Its anonymous memory, and what its BPF maps hold in the kernel.
fn memory_bytes(pid: u32) -> Result<f64> {
    let field = |text: &str, name: &str| -> Option<f64> {
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten();
    let descriptors = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let in_kernel: f64 = descriptors.filter_map(|text| field(&text, "memlock:")).sum();
    Ok(field(&status, "RssAnon:").context("no RssAnon")? * 1024.0 + in_kernel)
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
