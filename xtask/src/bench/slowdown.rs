//! How much longer each job's loop takes under each tool.
//!
//! A machine's speed drifts, so each traced run is compared with an untraced run just before it,
//! and the tools take turns.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::jobs::{JOBS, Job};
use super::spread::{spread, time_spread};
use super::tools::{FLOOR, Runner, TOOLS, Tool};
use super::{Bench, chosen};
use crate::process::{Run, command};

/// Seconds for each unit of the job's size.
struct Pair {
    untraced: f64,
    traced: f64,
    lost_events: u64,
}

impl Pair {
    fn added(&self) -> f64 {
        self.traced - self.untraced
    }
}

pub fn print(bench: &Bench) -> Result<()> {
    let mut failures = 0;
    for job in JOBS.iter().filter(|job| chosen(&bench.options.jobs, job.file)) {
        let wanted = |tool: &&Tool| tool.suits(job) && chosen(&bench.options.tools, tool.name);
        let tools: Vec<&Tool> = TOOLS.iter().filter(wanted).collect();
        if tools.is_empty() {
            continue;
        }
        let words = job.prepare(bench)?;
        let mut rows: Vec<Result<Vec<Pair>>> = tools.iter().map(|_| Ok(Vec::new())).collect();
        for round in 0..bench.options.rounds as usize {
            for turn in (0..tools.len()).map(|turn| (turn + round) % tools.len()) {
                let Ok(pairs) = &mut rows[turn] else { continue };
                match measure(bench, job, &words, tools[turn]) {
                    Ok(pair) => pairs.push(pair),
                    Err(error) => rows[turn] = Err(error),
                }
            }
        }
        print_table(bench, job, &tools, &rows);
        failures += rows.iter().filter(|row| row.is_err()).count();
    }
    ensure!(
        failures == 0,
        "{failures} rows failed\nLeave a tool out by naming the others with --tool."
    );
    Ok(())
}

fn print_table(bench: &Bench, job: &Job, tools: &[&Tool], rows: &[Result<Vec<Pair>>]) {
    let floor = tools.iter().zip(rows).find(|(tool, _)| tool.name == FLOOR);
    let floor = floor.and_then(|(_, row)| row.as_deref().ok()).unwrap_or_default();
    let untraced: Vec<f64> = rows.iter().flatten().flatten().map(|pair| pair.untraced).collect();
    println!(
        "\n| {} {} | Time per {} | Slowdown | Added time / floor's | Lost events |",
        job.file,
        bench.scaled(job.size),
        job.unit
    );
    println!("|---|---|---|---|---|\n| untraced | {} | | | |", time_spread(&untraced));
    for (tool, row) in tools.iter().zip(rows) {
        match row {
            Ok(pairs) => println!(
                "| {} | {} | {} | {} | {} |",
                tool.name,
                time_spread(&pairs.iter().map(|pair| pair.traced).collect::<Vec<_>>()),
                spread(pairs.iter().map(|pair| pair.traced / pair.untraced), "×"),
                spread(pairs.iter().zip(floor).map(|(it, floor)| it.added() / floor.added()), "×"),
                if is_ours(tool) {
                    pairs.iter().map(|pair| pair.lost_events).sum::<u64>().to_string()
                } else {
                    "-".into()
                },
            ),
            Err(error) => {
                println!("| {} | failed | | | |", tool.name);
                eprintln!("{error:#}");
            }
        }
    }
}

fn is_ours(tool: &Tool) -> bool {
    matches!(tool.runner, Runner::Trace(_) | Runner::TraceOnPython(_))
}

fn measure(bench: &Bench, job: &Job, words: &[String], tool: &Tool) -> Result<Pair> {
    let size = bench.scaled(job.size);
    let sized = |size: u64| [words, &[size.to_string()]].concat();
    let seconds = |mut run: Command, size: u64| {
        if job.marked {
            run.env("PYTHONPATH", bench.path("site"));
        }
        loop_seconds(&mut run).map(|seconds| seconds / size as f64)
    };
    let mut alone = command(&words[0]);
    alone.args(&sized(size)[1..]);
    let untraced = seconds(alone, size)?;

    let (output, size) = (bench.path(tool.name), tool.size(job, size));
    fs::create_dir_all(&output)?;
    let traced = seconds(tool.wrap(bench, &sized(size), &output), size)?;
    let recording = format!("{output}/recording");
    let lost_events = if is_ours(tool) { reported(bench, &recording, "lost_events")? } else { 0 };
    fs::remove_dir_all(&output)?;
    Ok(Pair { untraced, traced, lost_events })
}

fn loop_seconds(run: &mut Command) -> Result<f64> {
    let output =
        run.stdin(Stdio::null()).output().with_context(|| format!("cannot start {run:?}"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let seconds = stdout.lines().find_map(|line| line.strip_prefix("seconds ")?.parse().ok());
    seconds.filter(|_| output.status.success()).with_context(|| {
        format!("{run:?} gave no time:\n{}", String::from_utf8_lossy(&output.stderr))
    })
}

/// A number of the JSON report's `heap` or `quality`.
pub fn reported(bench: &Bench, recording: &str, key: &str) -> Result<u64> {
    let mut report = command(&bench.trace);
    let json: serde_json::Value = report.args(["report", "--json", recording]).read()?.parse()?;
    let number = json["heap"][key].as_u64().or(json["quality"][key].as_u64());
    number.with_context(|| format!("the report has no `{key}`"))
}
