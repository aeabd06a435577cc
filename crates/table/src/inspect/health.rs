//! Health checks: what slows a table down, and the command that fixes it.
//!
//! A finding that names a command must be gone once that command has run. So each threshold lies
//! well beyond what compaction and expiry leave behind.

use std::collections::HashMap;
use std::time::Duration;

use calve_core::expire::{Expiry, Limits};
use calve_core::manifest::{Content, DataFile, ManifestFile};
use calve_core::{Result, TableMetadata};
use serde::{Deserialize, Serialize};

use super::files::{live_files, manifests_at};
use crate::{At, Table};

/// A partition is fragmented with this many files under three quarters of the target size.
const SMALL_FILES: usize = 5;

/// Deletes are reported at this many delete files, or at one delete per `ROWS_PER_DELETE` rows.
const DELETE_FILES: usize = 10;
const ROWS_PER_DELETE: u64 = 20;

/// Manifests of one partition spec and content type are reported once there are this many more than
/// their total size needs.
const SPARE_MANIFESTS: u64 = 100;

/// Snapshots past their retention are reported once there are this many, and they make up a fifth
/// of all snapshots.
const OVERDUE_SNAPSHOTS: usize = 10;

const METADATA_BYTES: usize = 8 << 20;

/// What a [`Finding`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    /// A partition has many small files.
    SmallFiles,
    /// Every read has many deletes to apply.
    DeleteLoad,
    /// Every plan has many small manifests to open.
    ManifestCount,
    /// Many snapshots are past the table's retention.
    SnapshotCount,
    /// Every reader and every commit has a large metadata file to handle.
    MetadataSize,
}

/// One thing that is wrong with a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check that failed.
    pub check: Check,
    /// What was found, in words.
    pub problem: String,
    /// The maintenance that fixes the problem. A read-only table has no repair.
    pub repair: Option<Repair>,
}

/// The maintenance that fixes a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Repair {
    /// Compact the table.
    Compact,
    /// Expire the snapshots that the table's retention no longer keeps.
    Expire,
    /// Expire all snapshots but this many of the newest.
    ExpireAllBut(usize),
}

/// What is wrong with the table and its main branch. A healthy table has no findings.
pub async fn health(table: &Table) -> Result<Vec<Finding>> {
    let metadata = table.metadata();
    let now_ms = table.context.host().now_ms();
    let manifests = manifests_at(table, &At::Current).await?;
    let files = live_files(table, manifests.clone()).await?;
    let compact = table.writer().is_ok().then_some(Repair::Compact);
    let may_expire = table.check_deletable().is_ok();
    let bytes = metadata.to_bytes(false)?.len();
    let is_large = bytes > METADATA_BYTES;
    let shrink =
        if is_large && may_expire { snapshots_to_keep(metadata, bytes, now_ms)? } else { None };
    let checks = [
        (Check::SmallFiles, small_files(metadata, &files)?, compact),
        (Check::DeleteLoad, delete_load(&files), compact),
        (Check::ManifestCount, manifest_count(metadata, &manifests)?, compact),
        (Check::SnapshotCount, overdue(metadata, now_ms)?, may_expire.then_some(Repair::Expire)),
        (
            Check::MetadataSize,
            is_large.then(|| format!("the metadata is {} MiB", bytes >> 20)),
            shrink.map(Repair::ExpireAllBut),
        ),
    ];
    let finding = |(check, problem, repair): (Check, Option<String>, Option<Repair>)| {
        Some(Finding { check, problem: problem?, repair })
    };
    Ok(checks.into_iter().filter_map(finding).collect())
}

fn small_files(metadata: &TableMetadata, files: &[DataFile]) -> Result<Option<String>> {
    let limit = metadata.properties().target_file_bytes()? / 4 * 3;
    let mut counts = HashMap::<_, usize>::new();
    for file in files.iter().filter(|file| file.content == Content::Data && file.size < limit) {
        *counts.entry((file.spec_id, &file.partition)).or_default() += 1;
    }
    counts.retain(|_, count| *count >= SMALL_FILES);
    let small: usize = counts.values().sum();
    Ok(match counts.len() {
        0 => None,
        1 => Some(format!("{small} small files lie in one partition")),
        many => Some(format!("{small} small files lie in {many} partitions")),
    })
}

fn delete_load(files: &[DataFile]) -> Option<String> {
    let (data, deletes): (Vec<_>, Vec<_>) = files.iter().partition(|f| f.content == Content::Data);
    let [rows, deleted] = [&data, &deletes]
        .map(|files| files.iter().fold(0_u64, |sum, file| sum.saturating_add(file.record_count)));
    let count = deletes.len();
    (count >= DELETE_FILES || (count > 0 && deleted >= rows / ROWS_PER_DELETE))
        .then(|| format!("{rows} rows have {deleted} deletes to apply, from {count} files"))
}

fn manifest_count(metadata: &TableMetadata, manifests: &[ManifestFile]) -> Result<Option<String>> {
    let target = metadata.properties().target_manifest_bytes()?.max(2);
    let mut kinds = HashMap::<_, (u64, u64)>::new();
    for manifest in manifests {
        let (count, bytes) = kinds.entry((manifest.has_deletes, manifest.spec_id)).or_default();
        (*count, *bytes) = (*count + 1, bytes.saturating_add(manifest.length));
    }
    let has_spare =
        kinds.values().any(|(count, bytes)| *count >= SPARE_MANIFESTS + bytes / (target / 2));
    Ok(has_spare.then(|| format!("the current snapshot has {} manifests", manifests.len())))
}

fn overdue(metadata: &TableMetadata, now_ms: i64) -> Result<Option<String>> {
    let due = Expiry::plan(metadata, Limits::default(), now_ms)?.snapshots.len();
    let all = metadata.snapshots().count();
    Ok((due >= OVERDUE_SNAPSHOTS.max(all / 5))
        .then(|| format!("{due} of {all} snapshots are past the table's retention")))
}

/// A number of snapshots to keep that would make the metadata small enough, if there is one.
fn snapshots_to_keep(metadata: &TableMetadata, bytes: usize, now_ms: i64) -> Result<Option<usize>> {
    let each = bytes / metadata.snapshots().count().max(1);
    for keep in [(METADATA_BYTES / 2 / each.max(1)).max(1), 1] {
        let mut limits = Limits::default();
        (limits.keep, limits.older_than) = (Some(keep), Some(Duration::ZERO));
        let updates = Expiry::plan(metadata, limits, now_ms)?.updates(metadata)?;
        let after = metadata.updated(&updates, None, now_ms)?.to_bytes(false)?.len();
        if after < METADATA_BYTES / 8 * 7 {
            return Ok(Some(keep));
        }
    }
    Ok(None)
}
