//! Where a capture's records go: to the file, and what the user must hear of, to the terminal.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};

use super::recording_flags::RecordingFlags;
use super::{complain, say};
use crate::analysis::digest::Digest;
use crate::capture::Sink;
use crate::model::{Cause, Incident, Note, Record, Severity, printable};
use crate::recording::{self, History, Writer};
use crate::report;
use crate::sys::files::{self, CreateError, Existing};

/// How many reports of one cause can lie beside a recording.
const MAX_REPORTS: u32 = 100_000;
const MAX_HALVINGS: usize = 4;

/// Is shown each batch of records once it is in the file.
pub type Watcher = Box<dyn FnMut(&[Record]) + Send>;

pub struct Recorder {
    pub watchers: Vec<Watcher>,
    writer: Writer<File>,
    history: History,
    max_size: u64,
    /// The size at which the file is next made smaller.
    coarsen_at: u64,
    output: Output,
    /// So that an incident is told without reading the file, on a host that may be out of memory.
    digest: Digest,
    said: Vec<&'static str>,
}

/// The recording's file.
#[derive(Clone)]
pub struct Output {
    pub path: PathBuf,
    /// Stays the same file if someone puts another at `path`.
    open: Arc<Mutex<File>>,
}

/// Such as `python3-20261225-031500.trace`.
pub fn default_path(job: &str) -> PathBuf {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '_' };
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let time = time.replace(['-', ':', 'Z'], "").replace('T', "-");
    format!("{}-{time}.trace", job.chars().map(plain).collect::<String>()).into()
}

impl Recorder {
    pub fn create(path: PathBuf, flags: &RecordingFlags) -> Result<(Self, Output)> {
        let file = files::create_private(&path, flags.existing())?;
        let output = Output { open: Arc::new(file.try_clone()?.into()), path };
        let writer =
            Writer::new(file).map_err(|error| CreateError::Io(output.path.clone(), error))?;
        let (watchers, history, max_size) = (Vec::new(), History::default(), flags.max_size);
        Ok((
            Self {
                watchers,
                writer,
                history,
                max_size,
                coarsen_at: max_size,
                output: output.clone(),
                digest: Digest::default(),
                said: Vec::new(),
            },
            output,
        ))
    }

    fn size(&self) -> u64 {
        self.output.file().metadata().map_or(0, |file| file.len())
    }

    /// Keeps the file within `--max-size`, as far as its history is what fills it.
    fn bound(&mut self) -> Result<()> {
        let mut size = self.size();
        if size <= self.coarsen_at {
            return Ok(());
        }
        // Whatever comes of it, it is not tried again until the file has grown by a quarter.
        self.coarsen_at = size + size / 4;
        for _ in 0..MAX_HALVINGS {
            self.coarsen().context("cannot make the recording smaller, so it goes on growing")?;
            size = self.size();
            if size <= self.max_size / 4 * 3 {
                break;
            }
        }
        self.coarsen_at = self.max_size.max(size + size / 4);
        let text = match size <= self.max_size {
            true => {
                "The recording reached --max-size, so its older history is coarser, without its snapshots and single spans. Totals are unchanged."
            }
            false => {
                "The recording's stacks and incidents alone exceed --max-size, so it goes on growing."
            }
        };
        if !self.said.contains(&text) {
            self.said.push(text);
            self.write(vec![Record::Note(Note {
                time: 0,
                severity: Severity::Info,
                text: text.into(),
            })])?;
        }
        Ok(())
    }

    /// Writes a coarser copy beside the file, and only then puts it in the file's place.
    fn coarsen(&mut self) -> Result<()> {
        let mut temporary = self.output.path.clone().into_os_string();
        temporary.push(format!(".{}.tmp", std::process::id()));
        let file = files::create_private(temporary.as_ref(), Existing::Keep)?;
        let mut copy = || -> Result<()> {
            let mut writer = Writer::new(file.try_clone()?)?;
            let old = BufReader::new(File::open(files::path_of(&*self.output.file()))?);
            let history = self.history.coarsen(old, &mut writer)?;
            let open = file.try_clone()?;
            file.sync_data()?;
            fs::rename(&temporary, &self.output.path)?;
            (self.writer, self.history, *self.output.file()) = (writer, history, open);
            Ok(())
        };
        copy().inspect_err(|_| _ = fs::remove_file(&temporary))
    }

    /// Prints it, and leaves it in a text file.
    fn tell_of(&mut self, incident: &Incident) -> Result<()> {
        let text = self.digest.as_one_tick(|recording| report::incident_text(recording, incident));
        say(&format!("\n{text}"));
        if self.output.is_regular() {
            let path = write_beside(&self.output.path, incident.cause, &text)?;
            say(&format!("trace: this report is in {}", printable(&path.to_string_lossy())));
        }
        Ok(())
    }
}

impl Sink for Recorder {
    fn write(&mut self, mut records: Vec<Record>) -> Result<()> {
        self.watchers.iter_mut().for_each(|watcher| watcher(&records));
        records.iter_mut().for_each(|record| self.history.admit(record));
        self.writer.write(&records).map_err(|error| {
            anyhow!(
                "cannot write {}: {error}\nThe job is unharmed, and what was recorded until now opens. \
                 Make room, or name another place with -o.",
                self.output.path.display()
            )
        })?;
        for record in &records {
            self.digest.apply(record);
            match record {
                Record::Note(note) => {
                    let lead = if note.severity == Severity::Info { "" } else { "warning: " };
                    say(&format!("trace: {lead}{}", printable(&note.text)));
                }
                Record::ModeChange(change) => {
                    say(&format!("trace: {} mode: {}", change.mode, printable(&change.reason)))
                }
                // It is in the recording either way.
                Record::Incident(incident) => {
                    self.tell_of(incident).unwrap_or_else(|error| complain(&error))
                }
                _ => {}
            }
        }
        self.bound().unwrap_or_else(|error| complain(&error));
        Ok(())
    }
}

impl Output {
    fn file(&self) -> MutexGuard<'_, File> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Rather than a device such as `/dev/null`.
    fn is_regular(&self) -> bool {
        self.file().metadata().is_ok_and(|file| file.is_file())
    }

    pub fn summarise(&self) -> Result<()> {
        if self.is_regular() {
            let recording = recording::open(&files::path_of(&*self.file()))
                .map_err(|error| recording::OpenError { path: self.path.clone(), ..error })?;
            say(&format!("\n{}", report::summary(&recording, &self.path)));
        }
        Ok(())
    }

    /// Removes a recording that never began.
    pub fn discard(&self) {
        if self.is_regular() {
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
