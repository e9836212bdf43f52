//! How the collector's time and memory grow with the job, and whether they stay flat over time.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::attached::Attached;
use super::jobs::Job;
use super::{Bench, MIB};
use crate::process::{Run, command};

const SCALE: Job = Job { file: "scale.c", python: None, unit: "block", marked: false };

/// Each dimension, at the usual size and at about ten times it.
const SIZES: [(&str, [u64; 2]); 4] = [
    ("blocks", [1_000_000, 10_000_000]),
    ("stacks", [10_000, 100_000]),
    ("threads", [100, 1_000]),
    ("processes", [6, 64]),
];

const SOAK_SECONDS: u64 = 20 * 60;
const SOAK_READINGS: u64 = 10;

pub fn print(bench: &Bench) -> Result<()> {
    println!(
        "\n| Job | Probes live after | Job's time | Collector CPU | Collector memory | Ends after Ctrl-C | File | Report | Lost |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    let job = SCALE.prepare(bench)?;
    for (what, size) in
        SIZES.iter().flat_map(|(what, sizes)| sizes.map(|size| (what, bench.scaled(size))))
    {
        let mut traced = Attached::start(bench, &job, &[what, &size.to_string()])?;
        let start = Instant::now();
        traced.release()?;
        let kept: u64 = traced.await_done()?.trim_start_matches("done ").trim().parse()?;
        let work = start.elapsed().as_secs_f64();
        traced.await_recorded(bench, kept)?;
        let (cpu, memory) = (traced.tracer.cpu_seconds()?, traced.tracer.anonymous_bytes()? / MIB);
        let end = traced.stop()?;
        let start = Instant::now();
        command(&bench.trace).args(["report", &traced.recording]).read()?;
        let report = start.elapsed().as_secs_f64();
        let file = fs::metadata(&traced.recording)?.len() as f64 / 1024.0;
        let lost = bench.reported(&traced.recording, "lost_events")?;
        let attach = traced.attach_seconds;
        println!(
            "| {size} {what} | {attach:.2} s | {work:.2} s | {cpu:.2} s | {memory:.0} MiB | {end:.2} s | {file:.0} KiB | {report:.2} s | {lost} |"
        );
    }
    Ok(())
}

pub fn soak(bench: &Bench) -> Result<()> {
    let seconds = bench.scaled(SOAK_SECONDS);
    let mut traced =
        Attached::start(bench, &SCALE.prepare(bench)?, &["seconds", &seconds.to_string()])?;
    traced.release()?;
    println!("\n| Under steady load for | Collector memory | File |\n|---|---|---|");
    for reading in 1..=SOAK_READINGS {
        thread::sleep(Duration::from_secs(seconds) / SOAK_READINGS as u32);
        let (memory, file) = (
            traced.tracer.anonymous_bytes()? / MIB,
            fs::metadata(&traced.recording)?.len() as f64 / MIB,
        );
        println!("| {} s | {memory:.1} MiB | {file:.1} MiB |", seconds * reading / SOAK_READINGS);
    }
    traced.stop()?;
    ensure!(bench.reported(&traced.recording, "lost_events")? == 0, "events were lost");
    Ok(())
}
