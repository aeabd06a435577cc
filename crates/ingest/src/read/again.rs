//! Reads a file a second time, for a decoder that has met a value with two readings.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use calve_core::{Error, Result};
use calve_decode::{Chunk, Format, Splitter};

use super::CHUNK_BYTES;
use crate::input::{self, Input};
use crate::{Encoding, InputFormat, Source};

/// The chunks of a file or an object, which is not opened until the first is asked for.
pub(super) struct SecondReading {
    source: Source,
    format: Format,
    encoding: Option<Encoding>,
    splitter: Splitter,
    text: Option<Box<dyn Read + Send>>,
    buffer: Vec<u8>,
    is_done: bool,
}

impl SecondReading {
    pub fn new(
        source: &Source,
        format: Format,
        encoding: Option<Encoding>,
        splitter: Splitter,
    ) -> Self {
        let source = source.clone();
        Self { source, format, encoding, splitter, text: None, buffer: Vec::new(), is_done: false }
    }

    fn open(&self) -> io::Result<Box<dyn Read + Send>> {
        let raw: Box<dyn Read + Send> = match &self.source {
            Source::File(path) => Box::new(File::open(path)?),
            Source::Object(object) => Box::new(object.open()),
            _ => return Err(io::Error::other("it cannot be read again")),
        };
        let format = Some(InputFormat::Text(self.format));
        match input::open(&self.source, raw, format, self.encoding, &Arc::default())? {
            Input::Text(_, text) => Ok(text),
            Input::Parquet(_) => Err(io::Error::other("it is no longer text")),
        }
    }

    /// Adds to the buffer, and says whether the text has ended.
    fn read_more(&mut self) -> io::Result<bool> {
        let mut text = self.text.take().map_or_else(|| self.open(), Ok)?;
        let wanted = self.buffer.len().max(CHUNK_BYTES);
        let len = text.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)?;
        self.text = Some(text);
        Ok(len < wanted)
    }

    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        while !self.is_done {
            self.is_done = self.read_more().map_err(Error::io)?;
            if self.is_done {
                return self.splitter.finish(&mut self.buffer).map(Some);
            }
            if let Some(chunk) = self.splitter.split(&mut self.buffer)? {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

impl Iterator for SecondReading {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        self.read_chunk().transpose()
    }
}
