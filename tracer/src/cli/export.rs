//! `trace export`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use super::flamegraph::ViewFlags;
use super::reading::{Filters, Input, warn, write_to};
use crate::analysis::Scope;
use crate::report::export::{callgrind, chrome, folded, pprof, pstats, spans, speedscope};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// `root;...;leaf VALUE` lines
    Folded,
    /// Gzipped, for `pprof`
    Pprof,
    /// A timeline of spans, memory and incidents, for Perfetto
    Chrome,
    /// For speedscope, with a profile for each thread
    Speedscope,
    /// For KCachegrind and `callgrind_annotate`
    Callgrind,
    /// For Python's `pstats`; time views only
    Pstats,
    /// The logged spans, as JSON Lines
    #[value(alias = "jsonl")]
    Spans,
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
    /// For `chrome` and `spans`: keep only this many levels of nested spans
    #[arg(long, value_name = "N")]
    max_depth: Option<u32>,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    filters: Filters,
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let is_binary = matches!(args.format, Format::Pprof | Format::Pstats);
    if is_binary && args.output.is_none() && io::stdout().is_terminal() {
        bail!("this format is not text, and standard output is a terminal\nName a file with -o.");
    }
    let recording = args.input.open()?;
    let scope = Scope::new(&recording, args.filters.selection())?;
    let drawing = args.view.drawing(&scope, args.format == Format::Pstats)?;
    if args.format == Format::Pstats && !drawing.view.is_time() {
        bail!(
            "pstats holds time, not memory\nUse `--view cpu` or `--view wall`, or `--format pprof`."
        );
    }
    warn(&drawing.captions().caveats);
    write_to(args.output.as_deref(), |out| match args.format {
        Format::Folded => folded::write(&scope, &drawing.tree, out),
        Format::Pprof => pprof::write(&drawing, out),
        Format::Chrome => chrome::write(&scope, args.max_depth, out),
        Format::Speedscope => speedscope::write(&drawing, out),
        Format::Callgrind => callgrind::write(&drawing, out),
        Format::Pstats => pstats::write(&drawing, out),
        Format::Spans => spans::write(&scope, args.max_depth, out),
    })?;
    Ok(ExitCode::SUCCESS)
}
