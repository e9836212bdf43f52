//! `trace report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{anyhow, bail};

use super::reading::{Filters, Input, write_json, write_to};
use crate::analysis::suppressions::Suppressions;
use crate::analysis::{Findings, Scope, Verdict};
use crate::model::Bytes;
use crate::report::{Detail, json, text};

/// The exit status when `--fail-on-leak` finds one. Errors have 1, and bad usage 2.
const LEAK_STATUS: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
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
    if args.json {
        write_json(&json::report(&findings, detail))?;
    } else {
        write_to(None, &[], |out| out.write_all(text::report(&findings, detail).as_bytes()))?;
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

/// `KB`, `MB` and so on are powers of 1000; `K`, `KiB` and so on, of 1024.
fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix));
    let scale = match (power, unit.get(1..)) {
        _ if unit.is_empty() || unit == "b" => Some(1.0),
        (Some(power), Some("b")) => Some(1000f64.powi(power as i32 + 1)),
        (Some(power), Some("" | "i" | "ib")) => Some(1024f64.powi(power as i32 + 1)),
        _ => None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let size = number.zip(scale).ok_or("give a size such as 0, 500KB, 10MiB or 1.5G")?;
    Ok((size.0 * size.1) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["0", "12b", "2 KB", "1.5k", "10MiB"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [0, 12, 2000, 1536, 10 << 20]);
        assert!(["", "MB", "-1", "1,5M", "3 miles"].iter().all(|text| parse_size(text).is_err()));
    }
}
