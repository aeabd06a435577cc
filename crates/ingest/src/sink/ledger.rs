//! The files that a folder job has loaded.
//!
//! The files are too many for a snapshot's summary, so the job's position is a short list of immutable
//! segments under the table's `_calve` folder. A new segment absorbs the segments that are not much
//! larger than itself, which keeps the list short and most commits small.

use std::collections::BTreeMap;

use calve_core::positions::{Advance, JobPositions};
use calve_core::{Error, ErrorKind, Result};
use calve_table::{Context, Table};
use serde::{Deserialize, Serialize};

pub(super) const KEY: &str = "ledger";
const VERSION: u32 = 1;

/// What shows whether a file has changed. It is stored as a pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub(crate) struct FileVersion {
    pub size: u64,
    /// When the file was last changed, in microseconds since the epoch.
    pub modified_us: u64,
}

/// A file that a job has loaded. It is stored as a pair.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "(FileVersion, i64)", into = "(FileVersion, i64)")]
pub(crate) struct LoadedFile {
    pub version: FileVersion,
    /// The time of the commit that loaded the file, in milliseconds since the epoch.
    pub committed_ms: i64,
}

/// Files by their absolute paths.
pub(crate) type LoadedFiles = BTreeMap<String, LoadedFile>;

impl FileVersion {
    pub fn loaded_at(self, committed_ms: i64) -> LoadedFile {
        LoadedFile { version: self, committed_ms }
    }
}

impl From<(u64, u64)> for FileVersion {
    fn from((size, modified_us): (u64, u64)) -> Self {
        Self { size, modified_us }
    }
}

impl From<FileVersion> for (u64, u64) {
    fn from(version: FileVersion) -> Self {
        (version.size, version.modified_us)
    }
}

impl From<(FileVersion, i64)> for LoadedFile {
    fn from((version, committed_ms): (FileVersion, i64)) -> Self {
        version.loaded_at(committed_ms)
    }
}

impl From<LoadedFile> for (FileVersion, i64) {
    fn from(file: LoadedFile) -> Self {
        (file.version, file.committed_ms)
    }
}

#[derive(Serialize, Deserialize)]
struct Segment {
    version: u32,
    files: LoadedFiles,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// The name of each segment and how many files it holds, oldest first.
    segments: Vec<(String, usize)>,
    /// Files that are written to the table and not yet committed.
    added: BTreeMap<String, FileVersion>,
}

fn location(table: &Table, name: &str) -> String {
    format!("{}/_calve/ledgers/{name}.json.zst", table.metadata().location())
}

async fn read_segment(table: &Table, name: &str) -> Result<LoadedFiles> {
    let location = location(table, name);
    let bytes = table.with_retries(|| table.files().get(&location)).await?;
    let json = zstd::decode_all(&bytes[..]).map_err(|error| Error::corrupt(error).at(&location))?;
    let segment = calve_core::stored::parse::<Segment>(&json, VERSION);
    Ok(segment.map_err(|error| error.at(location))?.files)
}

impl Ledger {
    /// The ledger that `positions` point to, and all the files in it.
    pub async fn load(table: &Table, positions: &JobPositions) -> Result<(Self, LoadedFiles)> {
        let (mut ledger, mut all) = (Self::default(), LoadedFiles::new());
        for name in positions.get(KEY).map_or("", String::as_str).split_whitespace() {
            let files = read_segment(table, name).await?;
            ledger.segments.push((name.to_owned(), files.len()));
            all.extend(files);
        }
        Ok((ledger, all))
    }

    pub fn add(&mut self, path: String, version: FileVersion) {
        self.added.insert(path, version);
    }

    /// Whether files have been added since the ledger was stored.
    pub fn has_grown(&self) -> bool {
        !self.added.is_empty()
    }

    fn pointer(&self) -> Option<String> {
        (!self.segments.is_empty())
            .then(|| Vec::from_iter(self.segments.iter().map(|(name, _)| name.as_str())).join(" "))
    }

    /// Stores the added files, and moves the job's position to them in `advance`. If that commit
    /// fails, the ledger must be loaded again.
    pub async fn store(
        &mut self,
        table: &Table,
        context: &Context,
        advance: &mut Advance,
    ) -> Result<()> {
        if self.added.is_empty() {
            return Ok(());
        }
        let (before, now_ms) = (self.pointer(), context.host().now_ms());
        let added = std::mem::take(&mut self.added).into_iter();
        let mut files =
            LoadedFiles::from_iter(added.map(|(path, version)| (path, version.loaded_at(now_ms))));
        while let Some((name, _)) = self.segments.pop_if(|(_, count)| *count <= 2 * files.len()) {
            let older = read_segment(table, &name).await;
            // Expiry deletes a segment after another process has moved the job on from it.
            if older.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                let mut newest = table.clone();
                newest.refresh().await?;
                advance.step(KEY, before.clone(), None)?;
                newest.positions()?.advance(advance)?;
            }
            let newer = std::mem::replace(&mut files, older?);
            files.extend(newer);
        }
        let (name, count) = (format!("{:016x}", context.host().random() as u64), files.len());
        let json =
            serde_json::to_vec(&Segment { version: VERSION, files }).map_err(Error::internal)?;
        let location = location(table, &name);
        let bytes = bytes::Bytes::from(zstd::bulk::compress(&json, 1).map_err(Error::internal)?);
        table.with_retries(|| table.files().put(&location, bytes.clone())).await?;
        self.segments.push((name, count));
        advance.step(KEY, before, self.pointer())
    }
}
