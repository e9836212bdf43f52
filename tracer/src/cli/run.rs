//! `trace run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::anyhow;

use super::complain;
use super::recorder::{Recorder, default_path};
use super::recording_flags::{ModeFlag, RecordingFlags};
use super::supervisor::Supervisor;
use crate::capture::Capture;
use crate::sys::launch::Held;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo trace run -o job.trace -- ./server --port 8080
  sudo -E trace run -- \"$(which python3)\" train.py")]
pub struct Args {
    #[command(flatten)]
    flags: RecordingFlags,
    /// The job. Under sudo it runs as the invoking user
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn execute(Args { flags, command }: Args) -> anyhow::Result<ExitCode> {
    let capture = Capture::new(flags.options(ModeFlag::Exact)?)?;
    let program = Path::new(&command[0]);
    let held = match Held::start(&command[0], &command[1..]) {
        Ok(held) => held,
        Err(error) => {
            complain(&anyhow!(
                "cannot start {}: {error}\nCheck its name. sudo changes PATH, so give the full path.",
                program.display()
            ));
            // As a shell would.
            return Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let mut supervisor = Supervisor::new()?;
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let metrics = flags.metrics.as_deref().map(super::metrics::serve).transpose()?;
    let (mut recorder, output) =
        Recorder::create(flags.output.clone().unwrap_or_else(|| default_path(&name)), &flags)?;
    recorder.watchers.extend(metrics);
    let (session, mut job) = capture.launch(held, recorder).inspect_err(|_| output.discard())?;
    // Whatever becomes of the recording, the job runs on and its status is ours.
    supervisor
        .record(session, &output, &flags, Some(&mut job))
        .unwrap_or_else(|error| complain(&error));
    let status = supervisor.outlast(&mut job)?;
    Ok(ExitCode::from(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8))
}
