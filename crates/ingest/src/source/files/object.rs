//! Input files in an object store, on HDFS or on a web server.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;

use bytes::{Buf, Bytes};
use calve_core::{Error, ErrorKind, Result};
use calve_table::Files;
use calve_table::metadata_file::is_version_or_hint;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::InputFile;
use super::listing::{has_skipped_name, no_file};

/// How many pieces of a download may wait for the reader.
const MAX_PIECES_AHEAD: usize = 64;

/// A file that is read through a store.
#[derive(Clone)]
pub struct StoredObject {
    location: String,
    files: Files,
    runtime: Handle,
}

impl fmt::Display for StoredObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

impl fmt::Debug for StoredObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl InputFile {
    /// The file at `url`, or else the files below it, in order. Hidden and temporary files are left
    /// out. The files are downloaded on the tokio runtime that this is called in.
    pub async fn at_url(url: &str, files: &Files) -> Result<Vec<Self>> {
        let folder = url.trim_end_matches('/');
        let mut found = vec![url.to_owned()];
        if folder != url || files.size(url).await?.is_none() {
            found = match files.list_non_empty(folder).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => Vec::new(),
                other => other?,
            };
            if found.iter().any(|file| is_version_or_hint(file)) {
                return Err(Error::invalid(format!(
                    "{url} holds an Iceberg table, and is not a folder of input"
                )));
            }
            found
                .retain(|file| !Path::new(&file[folder.len()..]).ancestors().any(has_skipped_name));
            found.sort();
        }
        if found.is_empty() {
            return Err(no_file(url));
        }
        let object = |location| {
            Self::Object(StoredObject {
                location,
                files: files.clone(),
                runtime: Handle::current(),
            })
        };
        Ok(found.into_iter().map(object).collect())
    }
}

impl StoredObject {
    /// Starts the download. The reader blocks, so it is for a thread of its own.
    pub(super) fn download(&self) -> impl Read + Send + use<> {
        let (sender, pieces) = mpsc::channel(MAX_PIECES_AHEAD);
        let object = self.clone();
        self.runtime.spawn(async move {
            let mut pieces = std::pin::pin!(
                object
                    .files
                    .stream(&object.location)
                    .map_ok(Some)
                    .chain(futures::stream::iter([Ok(None)]))
            );
            while let Some(piece) = pieces.next().await
                && sender.send(piece).await.is_ok()
            {}
        });
        Download { pieces, rest: Some(Bytes::new()) }
    }
}

struct Download {
    /// `None` marks the end, so that a download that is dropped cannot pass for a whole one.
    pieces: mpsc::Receiver<Result<Option<Bytes>>>,
    rest: Option<Bytes>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.as_ref().is_some_and(Bytes::is_empty) {
            let piece = self
                .pieces
                .blocking_recv()
                .ok_or_else(|| io::Error::other("the download was stopped"))?;
            self.rest = piece.map_err(|error| io::Error::other(error.with_kind(ErrorKind::Io)))?;
        }
        self.rest.as_mut().map_or(Ok(0), |rest| rest.reader().read(buffer))
    }
}
