//! Reads a recording, whole or up to where it is cut or damaged.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::{MAGIC, MAX_CHUNK_BYTES, MAX_PACKING, VERSION};
use crate::model::{Note, Record, Recording, Severity};

/// What a file may unpack to beyond [`MAX_PACKING`], which the format itself does not promise.
const SPARE_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot open {}: {damage}", path.display())]
pub struct OpenError {
    pub path: PathBuf,
    pub damage: Damage,
}

/// Why nothing of a file can be read.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("{0}\n{mend}", mend = mend(.0))]
    Io(io::Error),
    #[error(
        "it is not a trace recording\nName a file that `trace attach -o` or `trace run -o` wrote."
    )]
    Foreign,
    #[error(
        "it is in format {0}, and this trace reads formats up to {VERSION}\n\
         Open it with the trace that recorded it, or a later one."
    )]
    Newer(u32),
    #[error(
        "it is cut or damaged before its first record\n\
         If it was copied, copy it again; otherwise record anew."
    )]
    Empty,
}

fn mend(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "A recording belongs to whoever made it, with mode 0600: ask them for a copy."
        }
        _ => "Check the path: it should name a file that `trace attach` or `trace run` wrote.",
    }
}

/// Reads the recording at `path`. See [`read`].
pub fn open(path: &Path) -> Result<Recording, OpenError> {
    File::open(path)
        .map_err(Damage::Io)
        .and_then(|file| read(BufReader::new(file)))
        .map_err(|damage| OpenError { path: path.to_owned(), damage })
}

/// Reads as much as is sound. If that is not everything, the last note says so.
pub fn read(mut input: impl Read) -> Result<Recording, Damage> {
    read_signature(&mut input)?;
    let mut recording = Recording::default();
    let mut records = 0;
    let stop = read_chunks(&mut input, |record| {
        recording
            .apply(record)
            .map(|()| records += 1)
            .map_err(|error| Stop::Damaged(error.to_string()))
    });
    let cause = match stop {
        Stop::Io(error) => return Err(Damage::Io(error)),
        _ if records == 0 => return Err(Damage::Empty),
        _ if recording.complete => return Ok(recording),
        Stop::Cut => "it is still being written, the tracer was killed, or the file was cut".into(),
        Stop::Damaged(cause) => format!("the rest is damaged ({cause})"),
    };
    let time = recording.duration();
    let text = format!("The recording ends early, at {:.1} s: {cause}.", time as f64 / 1e9);
    recording.notes.push(Note { time, severity: Severity::Warning, text });
    Ok(recording)
}

/// Visits the records of a file that this process has written, and keeps none.
pub(super) fn for_each(mut input: impl Read, mut visit: impl FnMut(Record)) -> Result<(), Damage> {
    read_signature(&mut input)?;
    let stop = read_chunks(&mut input, |record| {
        visit(record);
        Ok(())
    });
    match stop {
        Stop::Cut => Ok(()),
        Stop::Damaged(cause) => Err(Damage::Io(io::Error::other(cause))),
        Stop::Io(error) => Err(Damage::Io(error)),
    }
}

fn read_chunks(input: &mut impl Read, mut take: impl FnMut(Record) -> Result<(), Stop>) -> Stop {
    let mut room = SPARE_BYTES;
    loop {
        if let Err(stop) = read_chunk(input, &mut room, &mut take) {
            return stop;
        }
    }
}

enum Stop {
    Cut,
    Damaged(String),
    Io(io::Error),
}

fn read_signature(input: &mut impl Read) -> Result<(), Damage> {
    let start = read_up_to(input, MAGIC.len() + 4).map_err(Damage::Io)?;
    let (magic, version) = start.split_at(start.len().min(MAGIC.len()));
    if !MAGIC.starts_with(magic) {
        return Err(Damage::Foreign);
    }
    match version.try_into().map(u32::from_le_bytes) {
        Err(_) | Ok(0) => Err(Damage::Empty),
        Ok(version) if version > VERSION => Err(Damage::Newer(version)),
        Ok(_) => Ok(()),
    }
}

/// `room` is how much more the file has earned the right to unpack to.
fn read_chunk(
    input: &mut impl Read,
    room: &mut usize,
    take: &mut impl FnMut(Record) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let damaged = |cause: &dyn std::fmt::Display| Stop::Damaged(cause.to_string());
    let length = read_up_to(input, 4).map_err(Stop::Io)?;
    let length = u32::from_le_bytes(length.try_into().map_err(|_| Stop::Cut)?) as usize;
    if length == 0 || length > MAX_CHUNK_BYTES {
        return Err(damaged(&"a chunk has an impossible length"));
    }
    let packed = read_up_to(input, length).map_err(Stop::Io)?;
    if packed.len() < length {
        return Err(Stop::Cut);
    }
    *room += length * MAX_PACKING;
    let limit = MAX_CHUNK_BYTES.min(*room);
    let plain = zstd::Decoder::with_buffer(packed.as_slice())
        .and_then(|mut decoder| read_up_to(&mut decoder, limit + 1))
        .map_err(|error| damaged(&error))?;
    if plain.len() > limit {
        return Err(damaged(&"a chunk unpacks to an impossible size"));
    }
    *room -= plain.len();
    let mut rest = plain.as_slice();
    while !rest.is_empty() {
        take(rmp_serde::from_read(&mut rest).map_err(|error| damaged(&error))?)?;
    }
    Ok(())
}

fn read_up_to(input: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
