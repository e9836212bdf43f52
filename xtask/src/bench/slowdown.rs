//! How much longer each job's loop takes under each tool, beside an untraced copy of it.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::jobs::{JOBS, Job};
use super::spread::{ratio_interval, spread, time_spread};
use super::tools::{CONTROL, FLOOR, TOOLS, Tool};
use super::turns::{Player, alternate};
use super::{Bench, MIB, chosen};

/// What a tool does only once, such as reading symbols, is left out: a long job does not feel it.
const WARM_UP_SECONDS: f64 = 0.5;
/// For both copies together.
const ROUND_SECONDS: f64 = 5.0;

struct Round {
    /// Seconds for each unit of the job's size.
    untraced: f64,
    traced: f64,
    /// Of the untraced copy, for each unit.
    page_faults: f64,
    /// Only of our own tools.
    collector: Option<Collector>,
}

struct Collector {
    /// For each second that the traced job ran.
    cpu_seconds: f64,
    memory_bytes: f64,
    lost_events: u64,
}

impl Round {
    fn slowdown(&self) -> f64 {
        self.traced / self.untraced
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
        let mut words = job.prepare_turns(bench)?;
        words.push(last_cpu()?);
        let mut rows: Vec<Result<Vec<Round>>> = tools.iter().map(|_| Ok(Vec::new())).collect();
        for round in 0..bench.options.rounds as usize {
            for turn in (0..tools.len()).map(|turn| (turn + round) % tools.len()) {
                let Ok(rounds) = &mut rows[turn] else { continue };
                match measure(bench, job, &words, tools[turn]) {
                    Ok(round) => rounds.push(round),
                    Err(error) => rows[turn] = Err(error),
                }
            }
        }
        print_table(job, &tools, &rows);
        failures += rows.iter().filter(|row| row.is_err()).count();
    }
    ensure!(
        failures == 0,
        "{failures} rows failed\nLeave a tool out by naming the others with --tool."
    );
    Ok(())
}

/// The last of the CPUs that this process may run on.
fn last_cpu() -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    Ok(list.and_then(|list| list.trim().rsplit([',', '-']).next()).context("no CPU list")?.into())
}

fn print_table(job: &Job, tools: &[&Tool], rows: &[Result<Vec<Round>>]) {
    let floor = tools.iter().zip(rows).find(|(tool, _)| tool.name == FLOOR);
    let floor = floor.and_then(|(_, row)| row.as_deref().ok()).unwrap_or_default();
    let untraced: Vec<f64> = rows.iter().flatten().flatten().map(|it| it.untraced).collect();
    let faults = spread(rows.iter().flatten().flatten().map(|it| it.page_faults), "");
    println!("\n{} takes {faults} page faults per {}.", job.file, job.unit);
    println!(
        "\n| {} | Time per {} | Slowdown | Added time / floor's | Collector CPU | Collector memory | Lost events |",
        job.file, job.unit
    );
    println!("|---|---|---|---|---|---|---|\n| untraced | {} | | | | | |", time_spread(&untraced));
    for (tool, row) in tools.iter().zip(rows) {
        let rounds = match row {
            Ok(rounds) => rounds,
            Err(error) => {
                println!("| {} | failed | | | | | |", tool.name);
                eprintln!("{error:#}");
                continue;
            }
        };
        let added =
            |(it, floor): (&Round, &Round)| (it.slowdown() - 1.0) / (floor.slowdown() - 1.0);
        let collectors = || rounds.iter().filter_map(|round| round.collector.as_ref());
        let lost = collectors().map(|it| it.lost_events).reduce(|a, b| a + b);
        println!(
            "| {} | {} | {} | {} | {} | {} | {} |",
            tool.name,
            time_spread(&rounds.iter().map(|round| round.traced).collect::<Vec<_>>()),
            ratio_interval(rounds.iter().map(Round::slowdown)),
            ratio_interval(rounds.iter().zip(floor).map(added)),
            spread(collectors().map(|it| it.cpu_seconds * 100.0), "%"),
            spread(collectors().map(|it| it.memory_bytes / MIB), " MiB"),
            lost.map_or("-".into(), |lost| lost.to_string()),
        );
    }
}

fn measure(bench: &Bench, job: &Job, words: &[String], tool: &Tool) -> Result<Round> {
    let output = bench.path(tool.name);
    fs::create_dir_all(&output)?;
    let start = |tool: &Tool, log: &str| {
        let mut command = tool.wrap(bench, words, &output)?;
        command.env("PYTHONHASHSEED", "0");
        if job.marked {
            command.env("PYTHONPATH", bench.path("site"));
        }
        Player::start(command, format!("{output}/{log}"))
    };
    let (mut untraced, mut traced) = (start(&CONTROL, "untraced")?, start(tool, "traced")?);
    traced.warm_up(WARM_UP_SECONDS)?;
    untraced.warm_up(WARM_UP_SECONDS)?;

    let (cpu_before, faults_before) =
        (traced.process.cpu_seconds()?, untraced.process.page_faults()?);
    alternate([&mut untraced, &mut traced], ROUND_SECONDS * bench.options.scale)?;
    let cpu_seconds = (traced.process.cpu_seconds()? - cpu_before) / traced.seconds;
    let memory_bytes = traced.process.memory_bytes()?;
    let page_faults = (untraced.process.page_faults()? - faults_before) / untraced.units as f64;
    untraced.finish()?;
    traced.finish()?;

    let lost =
        tool.is_ours().then(|| bench.reported(&format!("{output}/recording"), "lost_events"));
    let collector =
        lost.transpose()?.map(|lost_events| Collector { cpu_seconds, memory_bytes, lost_events });
    fs::remove_dir_all(&output)?;
    Ok(Round {
        untraced: untraced.seconds_per_unit(),
        traced: traced.seconds_per_unit(),
        page_faults,
        collector,
    })
}
