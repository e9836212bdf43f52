//! `trace dump`.

use std::process::ExitCode;
use std::sync::mpsc;

use anyhow::bail;

use super::attach;
use super::reading::{warn, write_json, write_to};
use super::recording_flags::SecretsFlag;
use crate::capture::{Capture, Options, Request};
use crate::model::Recording;
use crate::report;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sudo trace dump 4242\n  sudo trace dump 4242 --json")]
pub struct Args {
    /// The process. It is not stopped, and nothing is put in it
    pid: u32,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    secrets: SecretsFlag,
}

pub fn execute(args: Args) -> anyhow::Result<ExitCode> {
    let process = attach::processes(&[args.pid])?;
    let (sink, records) = mpsc::channel();
    let session = Capture::new(Options::passive(args.secrets.get()))?.attach(&process, sink)?;
    session.remote.request(Request::Dump);
    session.finish()?;

    let mut recording = Recording::default();
    records.into_iter().flatten().try_for_each(|record| recording.apply(record))?;
    warn(&recording.notes.iter().map(|note| note.text.clone()).collect::<Vec<_>>());
    let Some(incident) =
        recording.incidents.first().filter(|incident| !incident.threads.is_empty())
    else {
        bail!("no thread of process {} could be read\nCheck that it is still running.", args.pid);
    };
    if args.json {
        write_json(&report::incident_json(&recording, incident))?;
    } else {
        write_to(None, |out| {
            out.write_all(report::incident_text(&recording, incident).as_bytes())
        })?;
    }
    Ok(ExitCode::SUCCESS)
}
