//! Reads a file a second time, for a decoder that has met an ambiguous value.

use std::io::Read;

use calve_core::{Error, Result};
use calve_decode::{Chunk, Splitter};

use super::{ByteInput, Reader, open};
use crate::Encoding;
use crate::batch::CHUNK_BYTES;

/// The chunks of a file, which is not opened until the first chunk is asked for.
pub(super) struct Lookahead {
    unopened: Option<ByteInput>,
    /// It is `None` before the first chunk, and after the last.
    text: Option<Reader>,
    encoding: Option<Encoding>,
    splitter: Splitter,
    buffer: Vec<u8>,
}

impl Lookahead {
    pub fn new(bytes: ByteInput, encoding: Option<Encoding>, splitter: Splitter) -> Self {
        Self { unopened: Some(bytes), text: None, encoding, splitter, buffer: Vec::new() }
    }

    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        if let Some(bytes) = self.unopened.take() {
            let plain = bytes.into_reader().and_then(open::decompress).map_err(Error::from_io)?;
            self.text = Some(Box::new(open::as_utf8(plain.reader, self.encoding)));
        }
        while let Some(text) = &mut self.text {
            let wanted = self.buffer.len().max(CHUNK_BYTES);
            let read = text.take(wanted as u64).read_to_end(&mut self.buffer);
            if read.map_err(Error::from_io)? < wanted {
                self.text = None;
                return self.splitter.finish(&mut self.buffer).map(Some);
            }
            if let Some(chunk) = self.splitter.split(&mut self.buffer)? {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

impl Iterator for Lookahead {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        self.read_chunk().transpose()
    }
}
