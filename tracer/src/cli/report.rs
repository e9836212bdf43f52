//! `trace report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail};

use super::reading::{Filters, Input, write_json, write_to};
use super::values::parse_size;
use crate::analysis::suppressions::Suppressions;
use crate::analysis::{Findings, Scope, Verdict};
use crate::model::Bytes;
use crate::report::{Detail, html, json, text};

/// The exit status when `--fail-on-leak` finds one. Errors have 1, and bad usage 2.
const LEAK_STATUS: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Write a page that needs no network, instead of the text
    #[arg(long, value_name = "OUT.html")]
    html: Option<PathBuf>,
    /// How many stacks to list
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Add what each of N windows of time allocated, and how much of it is still live
    #[arg(long, visible_alias = "temporal", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    windows: Option<u16>,
    /// A file of `leak:PATTERN` lines, naming memory that is meant to stay
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Exit with status 3 if the suspects grew by more than SIZE, such as `10MB` or `0`
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    fail_on_leak: Option<u64>,
    #[command(flatten)]
    filters: Filters,
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let suppressions = read_suppressions(&args.suppressions)?;
    let recording = args.input.open()?;
    let scope = Scope::new(&recording, args.filters.selection())?;
    let findings = Findings::new(&scope, &suppressions);
    let detail = Detail { top: args.top as usize, windows: args.windows.map(usize::from) };
    if let Some(path) = &args.html {
        write_to(Some(path), |out| html::write(&findings, detail, out))?;
    }
    if args.json {
        write_json(&json::report(&findings, detail))?;
    } else if args.html.is_none() {
        write_to(None, |out| out.write_all(text::report(&findings, detail).as_bytes()))?;
    }
    let Some(allowed) = args.fail_on_leak else { return Ok(ExitCode::SUCCESS) };
    let (leaked, _) = findings.leaked();
    if leaked > allowed {
        eprintln!(
            "trace: the suspects grew by {}, more than the {} allowed",
            Bytes(leaked),
            Bytes(allowed)
        );
        return Ok(ExitCode::from(LEAK_STATUS));
    }
    if findings.verdict() == Verdict::Unknown || findings.quality.blind {
        bail!(
            "--fail-on-leak cannot pass a job whose memory was not all observed\n\
             Record it with `--mode exact`, or with `--mode pages` if its allocator is unknown."
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn read_suppressions(paths: &[PathBuf]) -> anyhow::Result<Suppressions> {
    let mut suppressions = Suppressions::default();
    for path in paths {
        let name = path.display();
        let file = std::fs::read(path).map_err(|error| {
            anyhow!("cannot read {name}: {error}\nName a text file of `leak:PATTERN` lines.")
        })?;
        suppressions.add(&file).map_err(|error| anyhow!("{name}: {error}"))?;
    }
    Ok(suppressions)
}
