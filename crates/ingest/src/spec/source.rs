//! The choice of a source. Each source's options are in its own module.

use std::sync::Arc;

use calve_core::Result;

use crate::source::files::FilesSource;
use crate::{
    FolderFiles, FolderSpec, FollowSpec, InputFile, KafkaSpec, ReplaySpec, SocketSpec, Source,
};

/// What a job reads.
#[derive(Clone)]
#[non_exhaustive]
pub enum SourceSpec {
    /// Files, objects and pipes, in order. Every run reads all of them.
    Files(Vec<InputFile>),
    /// Local files, each of which the job loads only once.
    Folder(FolderSpec),
    /// TCP connections.
    Socket(SocketSpec),
    /// Kafka topics. This needs the crate's `kafka` feature.
    Kafka(KafkaSpec),
    /// The rows that are appended to another Iceberg table.
    Table(Box<FollowSpec>),
    /// The dead letters of the table that the job writes to.
    DeadLetters(Box<ReplaySpec>),
    /// A source of your own.
    Custom(Arc<dyn Source>),
}

impl SourceSpec {
    /// Makes the source for one run. It does not connect yet.
    pub(crate) fn create(&self) -> Result<Arc<dyn Source>> {
        Ok(match self.clone() {
            Self::Files(files) => Arc::new(FilesSource::new(files)),
            Self::Folder(folder) => Arc::new(folder.into_source()?),
            Self::Socket(socket) => Arc::new(socket.into_source()),
            Self::Kafka(kafka) => kafka.into_source()?,
            Self::Table(table) => Arc::new(table.into_source()?),
            Self::DeadLetters(replay) => Arc::new(replay.into_source()?),
            Self::Custom(source) => source,
        })
    }

    /// Whether the source is a list of files, and the list is empty.
    pub(crate) fn has_no_files(&self) -> bool {
        match self {
            Self::Files(files) => files.is_empty(),
            Self::Folder(FolderSpec { files: FolderFiles::Listed(paths), .. }) => paths.is_empty(),
            _ => false,
        }
    }

    /// The names of the files that the source would read now.
    pub(crate) fn file_names(&self) -> Vec<String> {
        match self {
            Self::Files(files) => files.iter().map(InputFile::to_string).collect(),
            Self::Folder(folder) => folder.files.names(),
            _ => Vec::new(),
        }
    }
}
