//! What `trace attach` itself takes: time to start and end, CPU and memory.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::attached::Attached;
use super::jobs::{Job, TRAIN};
use super::spread::{spread, time_spread};
use super::{Bench, chosen};
use crate::process::{Run, command};

const HOLD: Job = Job { file: "hold.c", python: None, unit: "block", marked: false };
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
    let mut traced = Attached::start(bench, job, &[&blocks.unwrap_or(u64::MAX).to_string()])?;
    let (cpu_before, memory_before) = (traced.tracer.cpu_seconds()?, traced.tracer.memory_bytes()?);
    if let Some(blocks) = blocks {
        traced.release()?;
        traced.await_done()?;
        traced.await_recorded(bench, blocks)?;
    } else {
        thread::sleep(TRAINING_TIME);
    }
    let (cpu, memory) =
        (traced.tracer.cpu_seconds()? - cpu_before, traced.tracer.memory_bytes()? - memory_before);
    let end = traced.stop()?;

    let start = Instant::now();
    command(&bench.trace).args(["report", &traced.recording]).read()?;
    Ok(Sample {
        attach: traced.attach_seconds,
        end,
        report: start.elapsed().as_secs_f64(),
        cpu_per_allocation: cpu / bench.reported(&traced.recording, "total_allocations")? as f64,
        bytes_per_block: blocks.map(|blocks| memory / blocks as f64),
    })
}
