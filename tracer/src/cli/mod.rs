//! The command line: a file per command, and the wiring between the layers.

mod export;
mod flamegraph;
mod reading;
mod report;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::model::printable;

/// Find what grows, crashes or hangs in a running Linux job, without restarting it.
#[derive(Parser)]
#[command(name = "trace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say what grew, what crashed and what was slow
    Report(report::Args),
    /// Draw one view of a recording as SVG
    Flamegraph(flamegraph::Args),
    /// Write a recording in another tool's format
    Export(export::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(status) => status,
        Err(error) => {
            for (index, line) in format!("{error:#}").lines().enumerate() {
                let lead = if index == 0 { "trace: " } else { "  " };
                eprintln!("{lead}{}", printable(line));
            }
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Report(args) => report::execute(args),
        Command::Flamegraph(args) => flamegraph::execute(args),
        Command::Export(args) => export::execute(args),
    }
}
