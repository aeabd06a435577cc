//! Views of a table's metadata, as plain data that a terminal or a page can draw.
//!
//! Snapshot ids are serialized as strings, because JavaScript and `jq` round numbers above 2^53.

mod contents;
mod diff;
mod files;
mod health;
mod history;
mod life;
mod preview;
mod verify;

use std::collections::BTreeMap;

use calve_core::Result;
pub use calve_core::rows::{ChunkInfo, RowGroupInfo};
use calve_core::syntax::{format_partition_spec, format_sort_order};
pub use contents::Contents;
pub use diff::{Changed, Difference, PartitionChange, Totals, diff};
pub use files::{
    ColumnInfo, FileInfo, ManifestContent, ManifestInfo, PartitionInfo, files, format_partition,
    manifests, partitions,
};
pub use health::{Check, Finding, Repair, health};
pub use history::{RefInfo, SchemaInfo, SnapshotInfo, read_positions, refs, schemas, snapshots};
pub use life::{FileHistory, file_history};
pub use preview::{RewriteInfo, compaction};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use verify::{Fault, Verification, verify};

use crate::Table;

/// A snapshot id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SnapshotId(pub i64);

impl Serialize for SnapshotId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for SnapshotId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

impl std::fmt::Display for SnapshotId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A table at a glance.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overview {
    /// The table's location.
    pub location: String,
    /// The table's UUID.
    pub uuid: Option<String>,
    /// The Iceberg format version.
    pub format_version: u8,
    /// The columns, in the syntax of `parse_schema`.
    pub schema: String,
    /// The partition spec, in the syntax of `parse_partition_spec`.
    pub partition_by: String,
    /// The sort order, in the syntax of `parse_sort_order`.
    pub sort_by: String,
    /// The head of the main branch.
    pub current_snapshot_id: Option<SnapshotId>,
    /// How many snapshots the table keeps.
    pub snapshots: usize,
    /// The table properties.
    pub properties: BTreeMap<String, String>,
}

/// One job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobInfo {
    /// The job's name.
    pub job: String,
    /// The job's source positions, or `None` if they were lost with the table's history.
    pub positions: Option<BTreeMap<String, String>>,
    /// The time through which the job is complete, as ISO 8601, if that is known.
    pub complete_through: Option<String>,
}

/// Every job that has positions on the table's [branch](Table::branch).
pub fn jobs(table: &Table) -> Result<Vec<JobInfo>> {
    let all = table.positions()?;
    let describe = |job: &str| JobInfo {
        job: job.to_owned(),
        positions: all.job(job).ok(),
        complete_through: all.complete_through(job).map(calve_core::text::format_millis),
    };
    Ok(all.jobs().map(describe).collect())
}

/// The table at a glance.
pub fn overview(table: &Table) -> Overview {
    let metadata = table.metadata();
    Overview {
        location: metadata.location().to_owned(),
        uuid: metadata.uuid().map(|uuid| uuid.to_string()),
        format_version: metadata.format_version() as u8,
        schema: metadata.schema_text(),
        partition_by: format_partition_spec(metadata.spec(), metadata.schema()),
        sort_by: format_sort_order(metadata.sort_order(), metadata.schema()),
        current_snapshot_id: metadata
            .current_snapshot()
            .map(|snapshot| SnapshotId(snapshot.snapshot_id())),
        snapshots: metadata.snapshots().count(),
        properties: metadata
            .properties()
            .iter()
            .map(|(k, v)| (k.to_owned(), v.to_owned()))
            .collect(),
    }
}
