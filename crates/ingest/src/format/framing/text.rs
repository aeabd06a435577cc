//! Cuts one text input into chunks of whole records.

use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_decode::{Chunk, Format, Inference, Splitter};

use super::path_columns;
use crate::batch::{CHUNK_BYTES, Payload};
use crate::source::BlockingSender;

/// The largest read, for a record that is still not whole.
const MAX_READ_BYTES: usize = 8 << 20;

/// How a text input arrives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// The input is all there, or nothing is committed before its end, so it is read in full chunks.
    Bulk,
    /// Each record is passed on as soon as it is whole.
    Live,
}

pub(super) struct TextInput<'a> {
    pub sender: &'a BlockingSender,
    pub name: &'a str,
    pub format: Format,
    pub pace: Pace,
    /// The size of the file, if it is known.
    pub size: Option<u64>,
}

impl TextInput<'_> {
    pub fn splitter(&self) -> Splitter {
        let request = self.sender.request();
        let schema = request.schema.as_deref();
        let splitter = Splitter::new(self.name, self.format, &request.options, schema);
        if self.pace == Pace::Live { splitter.live() } else { splitter }
    }

    /// Splits the bytes from `read` into chunks, and sends them. In bulk, a short read is the last.
    pub fn send_chunks(
        &self,
        mut splitter: Splitter,
        mut read: impl FnMut(&mut [u8]) -> Result<usize>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        let mut block = vec![0; if self.pace == Pace::Live { CHUNK_BYTES / 2 } else { 0 }];
        let mut size = self.size;
        // Fields that go by position fill every column, so a path has nothing to add to them.
        let mut has_checked_path = self.sender.request().options.header == Some(false)
            && matches!(self.format, Format::Csv | Format::Tsv);
        loop {
            let is_last = if self.pace == Pace::Live {
                let len = read(&mut block)?;
                buffer.extend_from_slice(&block[..len]);
                len == 0
            } else {
                // The read doubles with a record that goes on, so that rescanning it stays linear.
                let start = buffer.len();
                let wanted = start.clamp(CHUNK_BYTES, MAX_READ_BYTES);
                // A small file gets a small buffer, since thousands may be in flight.
                let wanted =
                    size.take().map_or(wanted, |size| (size + 1).min(wanted as u64) as usize);
                buffer.resize(start + wanted, 0);
                let len = read(&mut buffer[start..])?;
                buffer.truncate(start + len);
                len < wanted
            };
            let chunk = match is_last {
                true => Some(splitter.finish(&mut buffer)?),
                false => splitter.split(&mut buffer)?,
            };
            splitter.take_notes().into_iter().try_for_each(|note| self.sender.note(note))?;
            if let Some(chunk) = chunk {
                self.check_encoding(&chunk)?;
                if chunk.has_records() && !std::mem::replace(&mut has_checked_path, true) {
                    self.check_path(&chunk)?;
                }
                self.sender.send(Payload::Text(chunk))?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn check_path(&self, first: &Chunk) -> Result<()> {
        let options = &self.sender.request().options;
        path_columns::check(self.sender.request(), self.name, || {
            let valued = Inference::from_valid_records(first, options)?.typed_fields(options);
            let fields = valued
                .into_iter()
                .chain(first.embedded_columns(&[], options).into_iter().flatten());
            Ok(fields.map(|field| field.name.clone()).collect())
        })
    }

    /// An encoding other than Unicode has no U+FFFD, so there it stands for undecodable bytes.
    fn check_encoding(&self, chunk: &Chunk) -> Result<()> {
        let encoding = self.sender.input().encoding;
        let is_legacy =
            encoding.is_some_and(|named| named.0.output_encoding() != encoding_rs::UTF_8);
        if is_legacy && memchr::memmem::find(chunk.bytes(), "\u{fffd}".as_bytes()).is_some() {
            let why =
                message!["some bytes are not valid in the encoding given with ", Setting::Encoding];
            return Err(Error::described(ErrorKind::BadInput, why).at(self.name));
        }
        Ok(())
    }
}
