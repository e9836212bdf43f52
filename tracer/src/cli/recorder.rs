//! Where a capture's records go: to the file, and what the user must hear of, to the terminal.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, anyhow};

use super::{complain, say};
use crate::capture::Sink;
use crate::model::{Cause, Record, Severity, printable};
use crate::recording::{self, Writer};
use crate::report;
use crate::sys::files::{self, CreateError, Existing};

/// How many reports of one cause can lie beside a recording.
const MAX_REPORTS: u32 = 100_000;

/// Is shown each batch of records once it is in the file.
pub type Watcher = Box<dyn FnMut(&[Record]) + Send>;

pub struct Recorder {
    pub watchers: Vec<Watcher>,
    writer: Writer<File>,
    output: Output,
    incidents: usize,
}

/// The recording's file.
#[derive(Clone)]
pub struct Output {
    pub path: PathBuf,
    /// Stays the same file if someone puts another at `path`.
    open: std::sync::Arc<File>,
}

/// Such as `python3-20261225-031500.trace`.
pub fn default_path(job: &str) -> PathBuf {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '_' };
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let time = time.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("{}-{time}.trace", job.chars().map(plain).collect::<String>()).into()
}

impl Recorder {
    pub fn create(path: PathBuf, existing: Existing) -> Result<(Self, Output)> {
        let file = files::create_private(&path, existing)?;
        let output = Output { open: file.try_clone()?.into(), path };
        let writer =
            Writer::new(file).map_err(|error| CreateError::Io(output.path.clone(), error))?;
        Ok((Self { watchers: Vec::new(), writer, output: output.clone(), incidents: 0 }, output))
    }

    /// Prints the incidents that are new, and leaves each in a text file.
    fn tell_of_incidents(&mut self) -> Result<()> {
        let recording = self.output.read()?;
        for incident in recording.incidents.iter().skip(self.incidents) {
            self.incidents += 1;
            let text = report::incident_text(&recording, incident);
            say(&format!("\n{text}"));
            let path = write_beside(&self.output.path, incident.cause, &text)?;
            say(&format!("trace: this report is in {}", printable(&path.to_string_lossy())));
        }
        Ok(())
    }
}

impl Sink for Recorder {
    fn write(&mut self, records: Vec<Record>) -> Result<()> {
        self.writer.write(&records).map_err(|error| {
            anyhow!(
                "cannot write {}: {error}\nThe job is unharmed, and what was recorded until now opens. \
                 Make room, or name another place with -o.",
                self.output.path.display()
            )
        })?;
        self.watchers.iter_mut().for_each(|watcher| watcher(&records));
        for record in &records {
            match record {
                Record::Note(note) => {
                    let lead = if note.severity == Severity::Info { "" } else { "warning: " };
                    say(&format!("trace: {lead}{}", printable(&note.text)));
                }
                Record::ModeChange(change) => {
                    say(&format!("trace: {} mode: {}", change.mode, printable(&change.reason)))
                }
                _ => {}
            }
        }
        if records.iter().any(|record| matches!(record, Record::Incident(_))) {
            // The incident is in the recording either way.
            self.tell_of_incidents().unwrap_or_else(|error| complain(&error));
        }
        Ok(())
    }
}

impl Output {
    fn read(&self) -> Result<crate::model::Recording> {
        let mut recording = recording::open(&files::path_of(&self.open))
            .map_err(|error| recording::OpenError { path: self.path.clone(), ..error })?;
        if !recording.complete {
            // The reader's remark that it ends early.
            recording.notes.pop();
        }
        Ok(recording)
    }

    pub fn summarise(&self) -> Result<()> {
        if self.open.metadata()?.is_file() {
            say(&format!("\n{}", report::summary(&self.read()?, &self.path)));
        }
        Ok(())
    }

    /// Removes a recording that never began.
    pub fn discard(&self) {
        if self.open.metadata().is_ok_and(|file| file.is_file()) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Writes `job.crash.txt` beside `job.trace`, or `job.crash-2.txt` if that is there.
fn write_beside(recording: &Path, cause: Cause, text: &str) -> Result<PathBuf> {
    let what = match cause {
        Cause::Crash => "crash",
        Cause::OomKill => "oom",
        Cause::Killed => "killed",
        Cause::Hang => "hang",
        Cause::Dump => "dump",
    };
    let name =
        |number| if number == 1 { format!("{what}.txt") } else { format!("{what}-{number}.txt") };
    let mut paths = (1..=MAX_REPORTS).map(|number| recording.with_extension(name(number)));
    let path = paths
        .find(|path| fs::symlink_metadata(path).is_err())
        .ok_or_else(|| anyhow!("too many reports beside {}", recording.display()))?;
    files::create_private(&path, Existing::Keep)?
        .write_all(text.as_bytes())
        .map_err(|error| CreateError::Io(path.clone(), error))?;
    Ok(path)
}
