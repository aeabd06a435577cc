//! Files, objects and pipes, each of which is read to its end in every run.

mod listing;
mod object;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use calve_core::Result;
pub use object::StoredObject;

use super::blocking::POLL_INTERVAL;
use super::drain::Draining;
use super::{BlockingSender, PayloadKind};
use crate::format::{ByteInput, Framer};
use crate::{Capabilities, Checkpoint, Extent, Source, SourceSender};

/// One file of a job's input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum InputFile {
    /// Standard input.
    Stdin,
    /// A local file or a named pipe.
    Path(PathBuf),
    /// A file in a store. See [`InputFile::at_url`].
    Object(StoredObject),
}

impl fmt::Display for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("stdin"),
            Self::Path(path) => path.display().fmt(f),
            Self::Object(object) => object.fmt(f),
        }
    }
}

impl InputFile {
    /// The size of a regular local file. A pipe and an object have none.
    pub fn size(&self) -> Option<u64> {
        let Self::Path(path) = self else { return None };
        // `/dev/stdin` may lead to a file, but opening it again does not start again everywhere.
        let metadata = path.metadata().ok().filter(|_| !path.starts_with("/dev"))?;
        metadata.is_file().then_some(metadata.len())
    }

    /// Whether the file can be opened more than once, which a pipe cannot.
    pub(crate) fn is_stored(&self) -> bool {
        matches!(self, Self::Object(_)) || self.size().is_some()
    }

    /// Reads the file to its end, and sends its records through `framer`.
    pub(super) fn read(&self, framer: &mut Framer<'_>) -> Result<()> {
        let name = self.to_string();
        let input = match (self, self.size()) {
            (Self::Path(path), Some(size)) => ByteInput::Local { path: path.clone(), size },
            (Self::Object(object), _) => {
                let object = object.clone();
                ByteInput::Remote(Arc::new(move || Box::new(object.download())))
            }
            _ => {
                let sender = framer.sender().clone();
                ByteInput::Pipe(framer.attempt(&name, || self.open_pipe(&sender))?)
            }
        };
        framer.read_file(&name, input)
    }

    fn open_pipe(&self, sender: &BlockingSender) -> io::Result<Box<dyn Read + Send>> {
        let pipe = match self {
            Self::Path(path) => open_unless_stopped(path.clone(), sender)?,
            _ => io::stdin().as_fd().try_clone_to_owned().map(File::from)?,
        };
        Ok(Box::new(Draining::new(sender, pipe)))
    }
}

/// Opening a named pipe waits for a writer and cannot be woken, so it gets a thread that can be left
/// behind.
fn open_unless_stopped(path: PathBuf, sender: &BlockingSender) -> io::Result<File> {
    let (reply, opened) = mpsc::channel();
    std::thread::Builder::new().spawn(move || reply.send(File::open(path)))?;
    loop {
        match opened.recv_timeout(POLL_INTERVAL) {
            Ok(file) => return file,
            Err(error) if sender.is_stopping() => return Err(io::Error::other(error)),
            Err(_) => {}
        }
    }
}

pub(crate) struct FilesSource(Arc<[InputFile]>);

impl FilesSource {
    pub fn new(files: Vec<InputFile>) -> Self {
        Self(files.into())
    }
}

#[async_trait]
impl Source for FilesSource {
    fn name(&self) -> String {
        Vec::from_iter(self.0.iter().map(InputFile::to_string)).join(" ")
    }

    fn capabilities(&self) -> Capabilities {
        let size = self.0.iter().map(InputFile::size).sum();
        Capabilities { size, ..Capabilities::blocking(PayloadKind::Files, Extent::Bounded) }
    }

    async fn read(&self, _: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let files = self.0.clone();
        let read = move |sender: BlockingSender| {
            let mut framer = Framer::new(&sender);
            files.iter().try_for_each(|file| file.read(&mut framer))
        };
        sender.read_blocking(read).await
    }
}
