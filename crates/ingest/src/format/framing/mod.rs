//! Cuts a file or a connection into batches of whole records, on the source's thread.

mod lookahead;
mod open;
mod parquet;
mod path_columns;
mod text;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use calve_core::{Error, Result};
use calve_decode::Format;
use lookahead::Lookahead;
use open::{Counted, Opened};
pub(crate) use path_columns::path_columns_note;
use text::{Pace, TextInput};

use crate::source::{BlockingSender, interrupted};

/// Ctrl-C also kills a pipe's writer, perhaps in the middle of a record. So the end of a live pipe
/// counts only if no request to stop follows within this time.
const PIPE_END_GRACE: Duration = Duration::from_millis(50);

type Reader = Box<dyn Read + Send>;

/// The bytes of one file.
pub(crate) enum ByteInput {
    /// A regular file on a local disk.
    Local { path: PathBuf, size: u64 },
    /// A file in a store. Each call starts a download.
    Remote(Arc<dyn Fn() -> Reader + Send + Sync>),
    /// Bytes that can be read only once.
    Pipe(Reader),
}

impl ByteInput {
    /// The same bytes again, unless they can be read only once.
    fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Local { path, size } => Some(Self::Local { path: path.clone(), size: *size }),
            Self::Remote(download) => Some(Self::Remote(download.clone())),
            Self::Pipe(_) => None,
        }
    }

    fn size(&self) -> Option<u64> {
        if let Self::Local { size, .. } = self { Some(*size) } else { None }
    }

    fn into_reader(self) -> io::Result<Reader> {
        Ok(match self {
            Self::Local { path, .. } => Box::new(File::open(path)?),
            Self::Remote(download) => download(),
            Self::Pipe(pipe) => pipe,
        })
    }
}

/// Frames the files or the connections of one source in the job's format, and sends the batches.
pub(crate) struct Framer<'a> {
    sender: &'a BlockingSender,
    /// Whether a file that has been begun is read to its end, even after a request to stop.
    finishes_files: bool,
    /// The unit in which each Parquet column of durations has been read so far.
    duration_units: HashMap<String, String>,
}

impl<'a> Framer<'a> {
    pub fn new(sender: &'a BlockingSender) -> Self {
        Self { sender, finishes_files: false, duration_units: HashMap::new() }
    }

    /// Sets whether a file that has been begun is read to its end, even after a request to stop.
    pub fn finishing_files(self, finishes_files: bool) -> Self {
        Self { finishes_files, ..self }
    }

    pub fn sender(&self) -> &'a BlockingSender {
        self.sender
    }

    /// Reads the file called `name` to its end. It may be compressed.
    pub fn read_file(&mut self, name: &str, bytes: ByteInput) -> Result<()> {
        let input = self.sender.input();
        let (size, again) = (bytes.size(), bytes.try_clone());
        let pace = if again.is_none() && input.is_stream() { Pace::Live } else { Pace::Bulk };
        let bytes_read = &self.sender.link().bytes_read;
        let open = || open::open(name, bytes, &input.format, input.encoding, bytes_read);
        let (format, mut reader) = match self.attempt_at(pace, name, open)? {
            Opened::Text(format, reader) => (format, reader),
            Opened::Parquet(file) => return self.read_parquet(name, file, size),
        };
        let text = TextInput { sender: self.sender, name, format, pace, size };
        let splitter = match again {
            Some(bytes) => {
                let lookahead = Lookahead::new(bytes, input.encoding, text.splitter());
                text.splitter().with_lookahead(lookahead)
            }
            None => text.splitter(),
        };
        text.send_chunks(splitter, |buffer| match pace {
            Pace::Bulk => self.attempt_at(pace, name, || fill(&mut reader, buffer)),
            Pace::Live => match self.attempt_at(pace, name, || reader.read(buffer))? {
                0 => self.sender.sleep(PIPE_END_GRACE).map(|()| 0),
                len => Ok(len),
            },
        })
    }

    /// Reads a connection, and sends each record as soon as it is whole. `on_break` says what a
    /// failed read means.
    pub fn read_connection(
        &self,
        name: &str,
        connection: impl Read,
        on_break: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        let input = self.sender.input();
        let counted = Counted::new(connection, &self.sender.link().bytes_read);
        let mut reader = open::as_utf8(counted, input.encoding);
        let format = input.format.text_format().unwrap_or(Format::Text);
        let text = TextInput { sender: self.sender, name, format, pace: Pace::Live, size: None };
        text.send_chunks(text.splitter(), |buffer| reader.read(buffer).map_err(&on_break))
    }

    /// Runs an I/O call on the file called `name`. If it fails because the job is stopping, that is
    /// no failure of the job.
    pub fn attempt<T>(&self, name: &str, call: impl FnOnce() -> io::Result<T>) -> Result<T> {
        call().map_err(|error| match error.kind() {
            _ if self.abandons_file() => interrupted(),
            io::ErrorKind::UnexpectedEof => {
                Error::bad_input("the compressed data is cut short").at(name)
            }
            _ => error.downcast::<Error>().unwrap_or_else(Error::from_io).at(name),
        })
    }

    /// As [`attempt`](Self::attempt), but a stopping job does not go on with input in bulk.
    fn attempt_at<T>(
        &self,
        pace: Pace,
        name: &str,
        call: impl FnOnce() -> io::Result<T>,
    ) -> Result<T> {
        if pace == Pace::Bulk && self.abandons_file() {
            return Err(interrupted());
        }
        self.attempt(name, call)
    }

    fn abandons_file(&self) -> bool {
        self.sender.is_stopping() && !self.finishes_files
    }
}

/// Reads until `buffer` is full or the input ends.
fn fill(input: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut len = 0;
    while len < buffer.len() {
        match input.read(&mut buffer[len..]) {
            Ok(0) => break,
            Ok(more) => len += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(len)
}
