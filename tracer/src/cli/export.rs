//! `trace export`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::flamegraph::ViewFlags;
use super::reading::{Filters, Input, warn, write_to};
use crate::analysis::Scope;
use crate::report::export::folded;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// `root;...;leaf VALUE` lines
    Folded,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[arg(long, value_enum)]
    format: Format,
    /// The file to write; standard output by default
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    filters: Filters,
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let recording = args.input.open()?;
    let scope = Scope::new(&recording, args.filters.selection())?;
    let drawing = args.view.drawing(&scope)?;
    warn(&drawing.captions().caveats);
    write_to(args.output.as_deref(), &args.input.files, |out| match args.format {
        Format::Folded => folded::write(&scope, &drawing.tree, out),
    })?;
    Ok(ExitCode::SUCCESS)
}
