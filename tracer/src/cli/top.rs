//! `trace top`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc;

use anyhow::anyhow;

use super::recording_flags::RecordingFlags;
use super::{attach, hold_messages};
use crate::analysis::paths::FrameFilter;
use crate::analysis::{Scope, Selection};
use crate::capture::Request;
use crate::{recording, tui};

#[derive(clap::Args)]
pub struct Args {
    /// A process to record and watch, or a recording. Write `./123` for a file of that name
    #[arg(value_name = "PID|FILE")]
    target: String,
    /// Which frames to show
    #[arg(long, value_enum, default_value_t)]
    frames: FrameFilter,
    /// Only this kind of memory, such as `malloc` or `mmap`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    kind: Vec<String>,
    #[command(flatten)]
    flags: RecordingFlags,
}

pub fn execute(Args { target, frames, kind, flags }: Args) -> anyhow::Result<ExitCode> {
    let mut selection = Selection { frames, kinds: kind, ..Selection::default() };
    if let Ok(pid) = target.parse() {
        return watch(pid, selection, &flags);
    }
    selection.op_patterns = flags.op_patterns;
    let recording = recording::open(Path::new(&target))?;
    let selection = Scope::new(&recording, selection)?.selection;
    tui::run(recording, selection)?;
    Ok(ExitCode::SUCCESS)
}

/// Records as `attach` does, with the view in place of the status line.
fn watch(pid: u32, selection: Selection, flags: &RecordingFlags) -> anyhow::Result<ExitCode> {
    tui::check_terminal()?;
    let (sender, records) = mpsc::channel();
    let forward = Box::new(move |batch: &[_]| drop(sender.send(batch.to_vec())));
    let (mut supervisor, session, output) = attach::begin(&[pid], flags, Some(forward))?;
    let _held = hold_messages();
    let remote = session.remote.clone();
    let view = std::thread::spawn(move || {
        let shown =
            tui::run_live(records, selection, || remote.request(Request::Snapshot("key".into())));
        remote.request(Request::Stop);
        shown
    });
    let recorded = supervisor.record(session, &output, flags, None);
    let shown = view
        .join()
        .map_err(|_| anyhow!("the view failed, which is a bug\nThe recording is unharmed."));
    recorded?;
    shown??;
    Ok(ExitCode::SUCCESS)
}
