//! What the commands that read recordings share: their flags, and their input and output.

use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use super::values::parse_time;
use crate::analysis::Selection;
use crate::analysis::merge::merge;
use crate::analysis::paths::FrameFilter;
use crate::analysis::window::narrow;
use crate::model::{Nanos, Recording, printable};
use crate::recording;
use crate::report::units::duration;
use crate::sys::files;

#[derive(clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct Filters {
    /// Which frames to show
    #[arg(long, value_enum, default_value_t)]
    frames: FrameFilter,
    /// Count each function whose name contains PATTERN as an op; `*`, `^` and `$` work
    #[arg(long = "op", value_name = "PATTERN")]
    op_patterns: Vec<String>,
    /// Only this op, such as `aten::mm`, `aten::*` or `(none)`
    #[arg(long, value_name = "NAME")]
    only_op: Vec<String>,
    /// Only this kind of memory, such as `malloc` or `mmap`
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    kind: Vec<String>,
    /// Only the threads with this name or id
    #[arg(long, value_name = "NAME|TID")]
    thread: Vec<String>,
    /// Only this process
    #[arg(long = "pid", id = "only_pid", value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only the processes of this rank
    #[arg(long, value_delimiter = ',')]
    rank: Vec<u32>,
}

impl Filters {
    pub fn selection(&self) -> Selection {
        Selection {
            frames: self.frames,
            op_patterns: self.op_patterns.clone(),
            ops: self.only_op.clone(),
            kinds: self.kind.clone(),
            threads: self.thread.clone(),
            pids: self.pid.clone(),
            ranks: self.rank.clone(),
        }
    }
}

#[derive(clap::Args)]
pub struct Input {
    /// Recordings; several are joined into one job
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Leave out what was allocated before this time, such as `30s`
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<Nanos>,
    /// End at this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to: Option<Nanos>,
}

impl Input {
    pub fn open(&self) -> anyhow::Result<Recording> {
        for (at, path) in self.files.iter().enumerate() {
            if self.files[..at].iter().any(|earlier| same_file(earlier, path)) {
                bail!(
                    "{} is named twice, and would count twice\nName each recording once.",
                    path.display()
                );
            }
        }
        let parts = self.files.iter().map(|path| recording::open(path));
        let mut recording = merge(parts.collect::<Result<_, _>>()?);
        if self.from.is_some() || self.to.is_some() {
            let (from, to) = (self.from.unwrap_or(0), self.to.unwrap_or(Nanos::MAX));
            if from >= to.min(recording.duration()) {
                bail!(
                    "no time lies between --from and --to\n\
                     Give --from first and --to later, within the recording's {}.",
                    duration(recording.duration())
                );
            }
            narrow(&mut recording, from, to);
        }
        Ok(recording)
    }
}

fn same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// Writes to `path`, which must be no recording, or without one to standard output.
pub fn write_to(
    path: Option<&Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let through = |out: Box<dyn Write>| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        write(&mut out).and_then(|()| out.flush())
    };
    match path.filter(|path| *path != Path::new("-")) {
        None => match through(Box::new(io::stdout().lock())) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        },
        Some(path) if recording::is_at(path) => {
            bail!(
                "{} is a recording\nName another file for the output, before the recordings.",
                path.display()
            )
        }
        Some(path) => through(Box::new(files::create_output(path)?)).map_err(|error| {
            anyhow!("cannot write {}: {error}\nMake room, or name another place.", path.display())
        }),
    }
}

pub fn write_json(value: &serde_json::Value) -> anyhow::Result<()> {
    write_to(None, |out| crate::report::json::write(value, true, out))
}

pub fn warn(caveats: &[String]) {
    caveats.iter().for_each(|caveat| eprintln!("trace: note: {}", printable(caveat)));
}
