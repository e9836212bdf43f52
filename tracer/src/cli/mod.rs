//! The command line: a file per command, and the wiring between the layers.

mod attach;
mod diff;
mod doctor;
mod dump;
mod export;
mod flamegraph;
mod manual;
mod metrics;
mod reading;
mod recorder;
mod recording_flags;
mod report;
mod run;
mod supervisor;
mod time_flags;
mod top;
pub mod values;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::{CommandFactory, Parser, Subcommand};

use crate::model::printable;

const CLEAR_LINE: &str = "\r\x1b[K";

/// Find what grows, crashes or hangs in a running Linux job, without restarting it.
#[derive(Parser)]
#[command(
    name = "trace",
    version,
    after_help = "\
Examples:
  sudo trace attach 4242 -o job.trace
  trace report job.trace
  trace flamegraph job.trace -o leak.svg"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record running processes and their children
    Attach(attach::Args),
    /// Start a job and record it from its first allocation
    Run(run::Args),
    /// Show what every thread of a running process is doing now
    Dump(dump::Args),
    /// Say what grew, what crashed and what was slow
    Report(report::Args),
    /// Draw one view of a recording as SVG
    Flamegraph(flamegraph::Args),
    /// Write a recording in another tool's format
    Export(export::Args),
    /// Say what works on this host and this job, and how to mend the rest
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Write the manual pages
    Man(manual::Man),
    /// Compare two recordings, or two snapshots of one
    Diff(diff::Args),
    /// Watch ops and stacks by size and growth, live or in a recording
    Top(top::Args),
}

/// The commands and their flags.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(status) => status,
        Err(error) => {
            complain(&error);
            ExitCode::FAILURE
        }
    }
}

/// An error's first line is its cause, and the next its mend.
fn complain(error: &anyhow::Error) {
    for (index, line) in format!("{error:#}").lines().enumerate() {
        let lead = if index == 0 { "trace: " } else { "  " };
        say(&format!("{lead}{}", printable(line)));
    }
}

/// Writes lines to standard error, over the status line. A terminal that has gone away must not
/// end a recording.
fn say(text: &str) {
    if let Some(held) = held_messages().as_mut() {
        return held.push(text.to_owned());
    }
    let mut stderr = io::stderr().lock();
    let clear = if stderr.is_terminal() { CLEAR_LINE } else { "" };
    let _ = stderr.write_all(format!("{clear}{}\n", text.trim_end()).as_bytes());
}

/// What was said while the screen belonged to `top`; absent while it does not.
fn held_messages() -> MutexGuard<'static, Option<Vec<String>>> {
    static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps back all that is said until the result is dropped.
fn hold_messages() -> impl Drop {
    struct Release;
    impl Drop for Release {
        fn drop(&mut self) {
            let held = held_messages().take();
            held.iter().flatten().for_each(|text| say(text));
        }
    }
    *held_messages() = Some(Vec::new());
    Release
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Attach(args) => attach::execute(args),
        Command::Run(args) => run::execute(args),
        Command::Dump(args) => dump::execute(args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
        Command::Doctor(args) => doctor::execute(args),
        Command::Report(args) => report::execute(args),
        Command::Flamegraph(args) => flamegraph::execute(args),
        Command::Export(args) => export::execute(args),
        Command::Diff(args) => diff::execute(args),
        Command::Top(args) => top::execute(args),
    }
}
