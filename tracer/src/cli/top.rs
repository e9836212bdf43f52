//! `trace top`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::reading::Filters;
use crate::analysis::Scope;
use crate::{recording, tui};

#[derive(clap::Args)]
pub struct Args {
    /// A recording
    #[arg(value_name = "FILE")]
    target: PathBuf,
    #[command(flatten)]
    filters: Filters,
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let recording = recording::open(&args.target)?;
    let selection = Scope::new(&recording, args.filters.selection())?.selection;
    tui::run(recording, selection)?;
    Ok(ExitCode::SUCCESS)
}
