//! Appends records to a recording.

use std::io::{self, Write};

use zstd::bulk::Compressor;

use super::{MAGIC, MAX_CHUNK_BYTES, MAX_PACKING, VERSION};
use crate::model::Record;

/// A chunk ends at the first record that takes it past this size.
const CHUNK_BYTES: usize = 4 << 20;

pub struct Writer<W> {
    output: W,
    compressor: Compressor<'static>,
    plain: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// Begins a recording in `output`.
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&[MAGIC.as_slice(), &VERSION.to_le_bytes()].concat())?;
        let mut compressor = Compressor::new(6)?;
        compressor.include_checksum(true)?;
        Ok(Self { output, compressor, plain: Vec::new() })
    }

    /// Writes the records out. When it returns, a reader finds all of them.
    pub fn write(&mut self, records: &[Record]) -> io::Result<()> {
        for record in records {
            rmp_serde::encode::write_named(&mut self.plain, record).map_err(io::Error::other)?;
            if self.plain.len() >= CHUNK_BYTES {
                self.write_chunk()?;
            }
        }
        if !self.plain.is_empty() {
            self.write_chunk()?;
        }
        self.output.flush()
    }

    pub fn into_inner(self) -> W {
        self.output
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        let plain = std::mem::take(&mut self.plain);
        if plain.len() > MAX_CHUNK_BYTES {
            return Err(io::Error::other("a record is larger than the format allows"));
        }
        let mut packed = self.compressor.compress(&plain)?;
        if packed.len() * MAX_PACKING < plain.len() {
            packed = pack_loosely(&plain)?;
        }
        let length = (packed.len() as u32).to_le_bytes();
        self.output.write_all(&[length.as_slice(), &packed].concat())
    }
}

/// A block of zstd takes at least four bytes, so short blocks bound the packing.
fn pack_loosely(plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.include_checksum(true)?;
    for block in plain.chunks(4 * MAX_PACKING) {
        encoder.write_all(block)?;
        encoder.flush()?;
    }
    encoder.finish()
}
