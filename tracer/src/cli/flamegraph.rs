//! `trace flamegraph`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::reading::{Filters, Input, warn, write_to};
use crate::analysis::Scope;
use crate::analysis::view::{Grouping, View};
use crate::report::drawing::Drawing;
use crate::report::flamegraph;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The SVG file to write; standard output by default
    #[arg(short, long, value_name = "OUT.svg")]
    output: Option<PathBuf>,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
pub struct ViewFlags {
    /// What to show [default: live; cpu if only time was recorded]
    #[arg(long, value_enum)]
    view: Option<View>,
    /// Count blocks or samples, rather than bytes or nanoseconds
    #[arg(long)]
    counts: bool,
    /// Put these levels above the stacks
    #[arg(long, visible_alias = "group-by", value_enum, value_name = "BY", value_delimiter = ',')]
    group: Vec<Grouping>,
}

impl ViewFlags {
    /// With `of_time`, a time view is the default, and counts are not taken.
    pub fn drawing<'a>(&self, scope: &'a Scope<'a>, of_time: bool) -> anyhow::Result<Drawing<'a>> {
        let only_time = scope.recording.kinds.is_empty() && View::Cpu.check(scope).is_ok();
        let view = self.view.unwrap_or(if of_time || only_time { View::Cpu } else { View::Live });
        view.check(scope)?;
        Ok(Drawing::new(scope, view, self.counts && !of_time, &self.group))
    }
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let recording = args.input.open()?;
    let scope = Scope::new(&recording, args.filters.selection())?;
    let drawing = args.view.drawing(&scope, false)?;
    let captions = drawing.captions();
    warn(&captions.caveats);
    write_to(args.output.as_deref(), |out| {
        flamegraph::write(&scope, &drawing.tree, &captions, out)
    })?;
    Ok(ExitCode::SUCCESS)
}
