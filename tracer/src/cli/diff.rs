//! `trace diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;

use super::reading::{Filters, warn, write_json, write_to};
use super::values::parse_time;
use crate::analysis::Scope;
use crate::analysis::view::View;
use crate::analysis::window::narrow;
use crate::model::{Nanos, Recording};
use crate::report::diff::Comparison;
use crate::report::drawing::Drawing;
use crate::report::units::duration;

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or a moment of one: FILE@2 (its second snapshot), FILE@LABEL or FILE@30s
    before: String,
    /// The same, where `@2` means the first one's file [default: with a plain file, its first and
    /// last snapshot are compared, if it has two; else its end]
    after: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    view: View,
    /// Count blocks or samples, rather than bytes or nanoseconds
    #[arg(long)]
    counts: bool,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also draw a differential flamegraph: red grew, blue shrank
    #[arg(short = 'o', long, visible_alias = "flamegraph", value_name = "OUT.svg")]
    output: Option<PathBuf>,
    /// How many stacks to list [default: 10; 100 with --json]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    filters: Filters,
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let (path, moment) = split(&args.before);
    let sides = match (args.after.as_deref().map(split), moment) {
        (Some(("", later)), _) => [(path, moment), (path, later)],
        (Some(after), _) => [(path, moment), after],
        (None, Some(_)) => [(path, moment), (path, None)],
        (None, None) if open((path, None))?.snapshots.len() == 1 => {
            [(path, Some("1")), (path, None)]
        }
        (None, None) => [(path, Some("1")), (path, Some("last"))],
    };
    let recordings = [open(sides[0])?, open(sides[1])?];
    let selection = args.filters.selection();
    // What is asked for need be on one side only.
    Scope::new(&recordings[1], selection.clone())
        .or_else(|_| Scope::new(&recordings[0], selection.clone()))?;
    let scopes =
        recordings.each_ref().map(|recording| Scope::lenient(recording, selection.clone()));
    scopes.iter().try_for_each(|scope| args.view.check(scope))?;
    let names =
        sides.map(|(path, moment)| moment.map_or(path.into(), |moment| format!("{path}@{moment}")));
    let comparison = Comparison::new(
        names,
        scopes.each_ref().map(|s| Drawing::new(s, args.view, args.counts, &[])),
    );
    if let Some(output) = &args.output {
        write_to(Some(output), |out| comparison.flamegraph(out))?;
    }
    if args.output.as_deref() == Some(Path::new("-")) {
        warn(&comparison.caveats());
    } else if args.json {
        write_json(&comparison.json(args.top.unwrap_or(100)))?;
    } else {
        write_to(None, |out| out.write_all(comparison.text(args.top.unwrap_or(10)).as_bytes()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A path and a moment. Either may hold `@` itself.
fn split(argument: &str) -> (&str, Option<&str>) {
    let cuts =
        argument.rmatch_indices('@').map(|(at, _)| (&argument[..at], Some(&argument[at + 1..])));
    let mut readings = [(argument, None)].into_iter().chain(cuts);
    readings
        .find(|(path, _)| path.is_empty() || Path::new(path).is_file())
        .unwrap_or((argument, None))
}

fn open((path, moment): (&str, Option<&str>)) -> anyhow::Result<Recording> {
    let mut recording = crate::recording::open(Path::new(path))?;
    match moment.map(|moment| find(&recording, path, moment)).transpose()? {
        Some(0) => recording.ticks.truncate(1),
        Some(time) => narrow(&mut recording, 0, time),
        None => {}
    }
    Ok(recording)
}

fn find(recording: &Recording, path: &str, moment: &str) -> anyhow::Result<Nanos> {
    let (snapshots, length) = (&recording.snapshots, recording.duration());
    let number = moment.parse::<usize>().ok();
    let snapshot = number.and_then(|number| snapshots.get(number.checked_sub(1)?));
    let snapshot = snapshot.or_else(|| snapshots.iter().find(|one| one.label == moment));
    let snapshot = snapshot.or(snapshots.last().filter(|_| moment == "last"));
    let time = parse_time(moment).ok().filter(|&time| number.is_none() && time <= length);
    if let Some(time) = snapshot.map(|one| one.time).or(time) {
        return Ok(time);
    }
    let known: Vec<_> = snapshots
        .iter()
        .zip(1..)
        .take(10)
        .map(|(one, at)| format!("@{at} ({})", one.label))
        .collect();
    let known = if known.is_empty() {
        "It has no snapshots".into()
    } else {
        format!("It has {}", known.join(", "))
    };
    bail!(
        "{path} has no snapshot or time `{moment}`\n{known}; a time within its {}, such as @0.5s, works too.",
        duration(length)
    )
}
