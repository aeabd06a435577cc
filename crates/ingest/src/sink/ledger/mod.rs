//! The files that a folder job has loaded.
//!
//! The files are too many for the positions, so the job's position is a short list of immutable
//! segments under the table's `_calve` folder. A new segment absorbs the segments that are not much
//! larger than itself, which keeps the list short and most commits small.

mod segment;

use std::collections::BTreeMap;

use calve_core::iceberg::spec::StatisticsFile;
use calve_core::positions::pins::{self, PinChange};
use calve_core::positions::{Advance, JobPositions};
use calve_core::{ErrorKind, Result};
use calve_table::{Context, Table};
use segment::Segment;
use serde::{Deserialize, Serialize};

pub(crate) const KEY: &str = "ledger";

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

#[derive(Default)]
pub(crate) struct Ledger {
    /// Oldest first.
    segments: Vec<SegmentInfo>,
    /// Files that are written to the table and not yet committed.
    added: BTreeMap<String, FileVersion>,
}

struct SegmentInfo {
    name: String,
    file_count: usize,
    pin: Option<StatisticsFile>,
}

impl Ledger {
    /// The ledger that `positions` point to, and all the files in it.
    pub async fn load(table: &Table, positions: &JobPositions) -> Result<(Self, LoadedFiles)> {
        let (mut ledger, mut all) = (Self::default(), LoadedFiles::new());
        let pinned = pins::all(table.metadata())?;
        for name in positions.get(KEY).map_or("", String::as_str).split_whitespace() {
            let Segment { files, pin, .. } = Segment::read(table, name).await?;
            // A file that is not pinned may be deleted at any time, so the next commit copies it.
            let pin = pin.filter(|pin| pinned.contains(pin));
            ledger.segments.push(SegmentInfo {
                name: name.to_owned(),
                file_count: files.len(),
                pin,
            });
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
        let names = Vec::from_iter(self.segments.iter().map(|segment| segment.name.as_str()));
        (!names.is_empty()).then(|| names.join(" "))
    }

    /// Stores the added files, and moves the job's position to them in `advance`. Returns the pins
    /// for that commit. If the commit fails, the ledger must be loaded again.
    pub async fn store(
        &mut self,
        table: &Table,
        context: &Context,
        advance: &mut Advance,
    ) -> Result<PinChange> {
        let mut pins = PinChange::default();
        if self.added.is_empty() {
            return Ok(pins);
        }
        let (before, now_ms) = (self.pointer(), context.host().now_ms());
        let added = std::mem::take(&mut self.added).into_iter();
        let mut segment = Segment::new(added.map(|(path, it)| (path, it.loaded_at(now_ms))));
        let pinned_count = self.segments.iter().take_while(|older| older.pin.is_some()).count();
        loop {
            let has_unpinned = self.segments.len() > pinned_count;
            let is_due =
                |it: &mut SegmentInfo| has_unpinned || it.file_count <= 2 * segment.files.len();
            let Some(SegmentInfo { name, .. }) = self.segments.pop_if(is_due) else { break };
            let older = Segment::read(table, &name).await;
            // Expiry may have deleted the segment after the job was dropped or rolled back.
            if older.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                let mut newest = table.clone();
                newest.refresh().await?;
                advance.step(KEY, before.clone(), None)?;
                newest.positions()?.advance(advance)?;
            }
            segment = segment.absorb(name.clone(), older?);
            pins.remove.push(name);
        }
        self.push(table, context, &segment, &mut pins).await?;
        advance.step(KEY, before, self.pointer()).map(|()| pins)
    }

    /// As [`store`](Self::store), but the ledger then holds only `files`.
    pub async fn replace(
        self,
        files: LoadedFiles,
        table: &Table,
        context: &Context,
        advance: &mut Advance,
    ) -> Result<PinChange> {
        let (mut ledger, mut pins) = (Self::default(), PinChange::default());
        if !files.is_empty() {
            ledger.push(table, context, &Segment::new(files), &mut pins).await?;
        }
        advance.step(KEY, self.pointer(), ledger.pointer()).map(|()| pins)
    }

    async fn push(
        &mut self,
        table: &Table,
        context: &Context,
        segment: &Segment,
        pins: &mut PinChange,
    ) -> Result<()> {
        let name = format!("{:016x}{}", context.host().random() as u64, pins::EXTENSION);
        let pin = Some(segment.write(table, &name).await?);
        self.segments.push(SegmentInfo { name, file_count: segment.files.len(), pin });
        pins.add.extend(self.segments.iter().filter_map(|segment| segment.pin.clone()));
        Ok(())
    }
}
