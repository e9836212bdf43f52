//! `trace attach`.

use std::process::ExitCode;

use super::recorder::{Output, Recorder, Watcher, default_path};
use super::recording_flags::{ModeFlag, RecordingFlags};
use super::say;
use super::supervisor::Supervisor;
use crate::capture::{Capture, Session, preflight};
use crate::model::printable;
use crate::sys::process::Proc;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo trace attach 4242 -o job.trace
  sudo trace attach 4242 --mode exact --duration 30s
  sudo trace attach 4242 --mode off --hang-timeout 60s")]
pub struct Args {
    /// The job's processes. Their children are recorded too
    #[arg(required = true, value_name = "PID")]
    pids: Vec<u32>,
    #[command(flatten)]
    flags: RecordingFlags,
}

/// Checks that each PID is a process that can be traced.
pub fn processes(pids: &[u32]) -> anyhow::Result<Vec<Proc>> {
    let processes =
        pids.iter().map(|&pid| preflight::process(pid)).collect::<anyhow::Result<Vec<Proc>>>()?;
    preflight::host()?;
    processes.iter().try_for_each(preflight::architecture)?;
    Ok(processes)
}

pub fn execute(Args { pids, flags }: Args) -> anyhow::Result<ExitCode> {
    let (mut supervisor, session, output) = begin(&pids, &flags, None)?;
    supervisor.record(session, &output, &flags, None)?;
    Ok(ExitCode::SUCCESS)
}

/// Attaches, and says so.
pub fn begin(
    pids: &[u32],
    flags: &RecordingFlags,
    watcher: Option<Watcher>,
) -> anyhow::Result<(Supervisor, Session, Output)> {
    let options = flags.options(ModeFlag::Auto)?;
    let processes = processes(pids)?;
    let names: Vec<String> =
        processes.iter().map(|process| format!("{} ({})", process.name(), process.pid)).collect();
    let metrics = flags.metrics.as_deref().map(super::metrics::serve).transpose()?;
    let supervisor = Supervisor::new()?;
    let mode = options.max_overhead.map_or(options.mode.to_string(), |_| "auto".into());
    let capture = Capture::new(options)?;
    let path = flags.output.clone().unwrap_or_else(|| default_path(&processes[0].name()));
    let (mut recorder, output) = Recorder::create(path, flags)?;
    recorder.watchers.extend(metrics.into_iter().chain(watcher));
    let session = capture.attach(&processes, recorder).inspect_err(|_| output.discard())?;
    let path = output.path.display();
    say(&printable(&format!(
        "trace: attached to {} in {mode} mode, writing {path}. Ctrl-C finishes.",
        names.join(", ")
    )));
    Ok((supervisor, session, output))
}
