//! The benchmark: what tracing costs the job, and what the collector itself needs.

mod attached;
mod child;
mod collector;
mod jobs;
mod scale;
mod slowdown;
mod spread;
mod tools;
mod turns;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::cache::cache_dir;
use crate::process::{Run, as_root, command, is_root};
use crate::setup::{self, Part};
use crate::test::{Profile, build_trace};

const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    /// Each job under each tool
    Slowdown,
    /// Time to attach, end and report, and the collector's CPU and memory
    Collector,
    /// The same, with ten times the blocks, stacks, threads and processes
    Scale,
    /// The collector's memory over 20 minutes; only when asked for
    Soak,
}

#[derive(clap::Args)]
pub struct Options {
    /// The tables to measure [default: all]
    tables: Vec<Table>,
    /// Only these jobs
    #[arg(long = "job", value_delimiter = ',', value_parser = jobs::names())]
    jobs: Vec<String>,
    /// Only these tools
    #[arg(long = "tool", value_delimiter = ',', value_parser = tools::names())]
    tools: Vec<String>,
    /// Runs behind each figure
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiplies the size or the length of every job
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The binary to measure [default: a fresh release build]
    #[arg(long)]
    trace: Option<PathBuf>,
    /// Install nothing first
    #[arg(long)]
    no_setup: bool,
}

/// What every measurement needs.
struct Bench<'a> {
    options: &'a Options,
    trace: String,
    /// For the jobs' binaries and the tools' output.
    folder: PathBuf,
}

impl Bench<'_> {
    fn scaled(&self, size: u64) -> u64 {
        ((size as f64 * self.options.scale) as u64).max(1)
    }

    fn path(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    /// A number of the JSON report's `heap` or `quality`.
    fn reported(&self, recording: &str, key: &str) -> Result<u64> {
        let json = command(&self.trace).args(["report", "--json", recording]).read()?;
        let json: serde_json::Value = json.parse()?;
        let number = json["heap"][key].as_u64().or(json["quality"][key].as_u64());
        number.with_context(|| format!("the report has no `{key}`"))
    }
}

fn chosen(filter: &[String], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted == name)
}

pub fn run(options: &Options) -> Result<()> {
    if !options.no_setup {
        setup::install(&[Part::Apt, Part::Python])?;
    }
    let trace = match &options.trace {
        Some(path) => std::path::absolute(path)?,
        None => build_trace(Profile::Release)?,
    };
    if !is_root() {
        // The jobs run as root under every tool alike, so the mark of sudo is taken away.
        let mut again = as_root("env");
        again.args(["-u", "SUDO_UID", "-u", "SUDO_GID", "-u", "SUDO_USER"]);
        again.arg(format!("TRACE_DEV_CACHE={}", cache_dir().display())).arg(env::current_exe()?);
        again.args(env::args_os().skip(1)).args((!options.no_setup).then_some("--no-setup"));
        if options.trace.is_none() {
            again.arg("--trace").arg(trace);
        }
        return again.run();
    }

    let folder = env::temp_dir().join(format!("trace-bench-{}", std::process::id()));
    fs::create_dir(&folder)?;
    let bench = Bench { options, trace: trace.display().to_string(), folder };
    let result = measure(&bench);
    fs::remove_dir_all(&bench.folder)?;
    result
}

fn measure(bench: &Bench) -> Result<()> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    println!(
        "Linux {}, {} cores of {}. {} runs each: a mean ± its 95% interval, or a median (least to most).",
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        std::thread::available_parallelism()?,
        model.map_or("an unknown processor", |(_, name)| name),
        bench.options.rounds
    );
    let wanted = |table| bench.options.tables.is_empty() || bench.options.tables.contains(&table);
    if wanted(Table::Slowdown) {
        slowdown::print(bench)?;
    }
    if wanted(Table::Collector) {
        collector::print(bench)?;
    }
    if wanted(Table::Scale) {
        scale::print(bench)?;
    }
    if bench.options.tables.contains(&Table::Soak) {
        scale::soak(bench)?;
    }
    Ok(())
}
