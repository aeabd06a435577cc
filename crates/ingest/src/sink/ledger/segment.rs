//! The immutable files that a ledger consists of.
//!
//! A segment that absorbs others keeps their entries in order, and says where each one lies. So the
//! ledger of any earlier snapshot can be read from the newest segments, and only those are pinned.

use std::collections::BTreeMap;

use calve_core::iceberg::spec::StatisticsFile;
use calve_core::positions::{Positions, pins};
use calve_core::{Error, ErrorKind, Result, puffin, stored};
use calve_table::Table;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{LoadedFile, LoadedFiles};

const VERSION: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Segment {
    version: u32,
    /// A later entry for a path overrides an earlier one.
    pub files: Vec<(String, LoadedFile)>,
    /// The range of `files` that each absorbed segment had.
    absorbed: BTreeMap<String, (usize, usize)>,
    /// It is `None` if the segment has no file of its own that can be pinned.
    #[serde(skip)]
    pub pin: Option<StatisticsFile>,
}

#[derive(Deserialize)]
struct SegmentV1 {
    files: LoadedFiles,
}

fn location(table: &Table, name: &str) -> String {
    format!("{}/_calve/ledgers/{name}", table.metadata().location())
}

impl Segment {
    /// Reads the segment `name` from its own file, or else from a segment that has absorbed it.
    pub async fn read(table: &Table, name: &str) -> Result<Self> {
        let gone = match Self::read_file(table, name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => error,
            other => return other,
        };
        let mut newest = table.clone();
        newest.refresh().await?;
        let (pins, copies) = (pins::all(newest.metadata())?, Positions::copies(newest.metadata())?);
        let names = pins.iter().map(pins::name).chain(copies.iter().flat_map(Positions::words));
        let names = Vec::from_iter(names.filter(|other| other.ends_with(pins::EXTENSION)));
        for other in names {
            match Self::read_file(table, other).await.map(|whole| whole.part(name)) {
                Ok(Some(part)) => return Ok(part),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Err(gone)
    }

    async fn read_file(table: &Table, name: &str) -> Result<Self> {
        let is_v1 = !name.ends_with(pins::EXTENSION);
        let location = location(table, name) + if is_v1 { ".json.zst" } else { "" };
        let bytes = table.with_retries(|| table.files().get(&location)).await?;
        let parse = || {
            if is_v1 {
                let SegmentV1 { files } = stored::parse_compressed(&bytes, 1)?;
                return Ok(Self::new(files));
            }
            let pin = Some(pins::pin(location.clone(), &bytes)?);
            Ok(Self { pin, ..stored::parse_compressed(puffin::read(&bytes)?, VERSION)? })
        };
        parse().map_err(|error: Error| error.at(&location))
    }

    pub fn new(files: impl IntoIterator<Item = (String, LoadedFile)>) -> Self {
        Self { version: VERSION, files: files.into_iter().collect(), ..Self::default() }
    }

    /// The absorbed segment `name`, with the segments that it had absorbed in turn.
    fn part(self, name: &str) -> Option<Self> {
        let (start, end) = *self.absorbed.get(name)?;
        let inside = self
            .absorbed
            .into_iter()
            .filter(|(_, (from, to))| start <= *from && from <= to && *to <= end);
        let absorbed =
            inside.map(|(name, (from, to))| (name, (from - start, to - start))).collect();
        Some(Self { absorbed, ..Self::new(self.files.get(start..end)?.to_vec()) })
    }

    /// Puts the entries of the segment `name` before this one's.
    pub fn absorb(self, name: String, mut older: Self) -> Self {
        let shift = older.files.len();
        let shifted = |(name, (from, to)): (String, (usize, usize))| {
            (name, (from.saturating_add(shift), to.saturating_add(shift)))
        };
        older.absorbed.insert(name, (0, shift));
        older.absorbed.extend(self.absorbed.into_iter().map(shifted));
        older.files.extend(self.files);
        older
    }

    /// Stores the segment as `name`, and returns its pin.
    pub async fn write(&self, table: &Table, name: &str) -> Result<StatisticsFile> {
        let blob = stored::compress(&serde_json::to_vec(self).map_err(Error::internal)?)?;
        let description =
            json!({"type": "calve-ledger", "fields": [], "compression-codec": "zstd"});
        let (location, file) = (location(table, name), puffin::write(&blob, description));
        table.with_retries(|| table.files().put(&location, file.clone())).await?;
        pins::pin(location, &file)
    }
}
