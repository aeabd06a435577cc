//! Local files that a job loads only once. The table keeps a ledger of the loaded files.

mod delivery;
mod scan;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use scan::Scanner;
pub(crate) use scan::{changed_file, version_of};

use super::{BlockingSender, PayloadKind};
use crate::{Capabilities, Checkpoint, Extent, InputFile, Source, SourceSender};

/// Local files, each of which is committed whole and once. A job that reads them needs a name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FolderSpec {
    /// The files.
    pub files: FolderFiles,
    /// What to do with a file that has changed since the job loaded it.
    pub on_changed: OnChanged,
    /// For listed files, when the listing began, in milliseconds since the epoch. Once they are
    /// loaded, the job is complete through that time.
    pub listed_at_ms: Option<i64>,
}

/// Which files a folder job reads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FolderFiles {
    /// These regular files, in order. The job then ends.
    Listed(Vec<PathBuf>),
    /// The files that appear in some folders or globs, without end.
    Watched {
        /// The folders and the globs.
        patterns: Vec<String>,
        /// How long a file must stay unchanged before it is loaded.
        settle: Duration,
    },
}

/// What a folder job does with a file that has changed since the job loaded it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnChanged {
    /// Stops the job.
    #[default]
    Fail,
    /// Skips the file.
    Skip,
    /// Appends all of the file's rows again.
    Reload,
}

impl FolderSpec {
    /// The usual time for a watched file to stay unchanged before it is loaded.
    pub const DEFAULT_SETTLE: Duration = Duration::from_secs(2);

    /// Loads `files`, and stops at one that has changed.
    pub fn new(files: FolderFiles) -> Self {
        Self { files, on_changed: OnChanged::default(), listed_at_ms: None }
    }

    pub(crate) fn into_source(self) -> Result<FolderSource> {
        let size = match &self.files {
            FolderFiles::Listed(paths) => {
                Some(paths.iter().map(|path| file_size(path)).sum::<Result<u64>>()?)
            }
            FolderFiles::Watched { .. } => None,
        };
        Ok(FolderSource { spec: Arc::new(self), size })
    }
}

fn file_size(path: &Path) -> Result<u64> {
    path.metadata().map_err(|error| Error::from_io(error).at(path.display()))?;
    InputFile::Path(path.to_owned()).size().ok_or_else(|| {
        let why = message![Setting::JobName, " is for regular files: a pipe cannot be read again"];
        Error::described(ErrorKind::InvalidArgument, why).at(path.display())
    })
}

impl FolderFiles {
    /// The names of the files that exist now.
    pub(crate) fn names(&self) -> Vec<String> {
        match self {
            Self::Listed(paths) => paths.iter().map(|path| path.display().to_string()).collect(),
            Self::Watched { patterns, .. } => {
                let expand = |pattern| InputFile::expand(&[pattern]).unwrap_or_default();
                patterns.iter().flat_map(expand).map(|file| file.to_string()).collect()
            }
        }
    }
}

pub(crate) struct FolderSource {
    spec: Arc<FolderSpec>,
    /// The size of the listed files. Watched files have none.
    size: Option<u64>,
}

#[async_trait]
impl Source for FolderSource {
    fn name(&self) -> String {
        match &self.spec.files {
            FolderFiles::Listed(_) => self.spec.files.names().join(" "),
            FolderFiles::Watched { patterns, .. } => patterns.join(" "),
        }
    }

    fn capabilities(&self) -> Capabilities {
        let extent = if self.size.is_some() { Extent::Bounded } else { Extent::Unbounded };
        let blocking = Capabilities::blocking(PayloadKind::Files, extent);
        Capabilities { can_replay: true, size: self.size, ..blocking }
    }

    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let (spec, loaded) = (self.spec.clone(), from.files.clone());
        let read = move |sender: BlockingSender| Scanner::new(&spec, loaded, &sender).run();
        sender.read_blocking(read).await
    }
}
