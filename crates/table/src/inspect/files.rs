//! Views of what one snapshot holds: its files, its partitions and its manifests.

use std::collections::{BTreeMap, HashMap};

use calve_core::iceberg::spec::Schema;
use calve_core::manifest::{
    Content, DataFile, FileFormat, ManifestEntry, ManifestFile, Metrics, Status,
};
use calve_core::partition::describe_partition;
use calve_core::text::format_value;
use calve_core::{Result, TableMetadata};
use serde::{Deserialize, Serialize};

use super::SnapshotId;
use crate::{At, Table};

/// One live file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileInfo {
    /// Whether the file holds data, position deletes or equality deletes.
    pub content: Content,
    /// The file's location.
    pub file_path: String,
    /// The file format.
    pub file_format: FileFormat,
    /// The id of the file's partition spec.
    pub spec_id: i32,
    /// The partition values, by field name.
    pub partition: BTreeMap<String, Option<String>>,
    /// The number of rows or deletes.
    pub record_count: u64,
    /// The file's size.
    pub file_size_in_bytes: u64,
    /// The snapshot that added the file.
    pub snapshot_id: SnapshotId,
    /// The data sequence number.
    pub sequence_number: i64,
    /// The columns that an equality delete compares.
    pub equality_columns: Vec<String>,
    /// The metrics of each column that has any, by name.
    pub columns: BTreeMap<String, ColumnInfo>,
}

/// What a manifest says of one column of one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnInfo {
    /// The column's size in bytes.
    pub size: Option<i64>,
    /// The number of values, nulls and NaNs included.
    pub values: Option<i64>,
    /// The number of nulls.
    pub nulls: Option<i64>,
    /// The number of NaNs.
    pub nans: Option<i64>,
    /// The lower bound: no value is less.
    pub lower: Option<String>,
    /// The upper bound: no value is greater.
    pub upper: Option<String>,
}

/// The live files of one partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// The partition values, by field name.
    pub partition: BTreeMap<String, Option<String>>,
    /// The id of the partition spec.
    pub spec_id: i32,
    /// The number of rows in the data files, deleted rows included.
    pub record_count: u64,
    /// The number of data files.
    pub file_count: u64,
    /// The total size of the data files.
    pub total_data_file_size_in_bytes: u64,
    /// The number of positions in the position delete files and deletion vectors.
    pub position_delete_record_count: u64,
    /// The number of position delete files and deletion vectors.
    pub position_delete_file_count: u64,
    /// The number of keys in the equality delete files.
    pub equality_delete_record_count: u64,
    /// The number of equality delete files.
    pub equality_delete_file_count: u64,
}

/// One manifest. Early v1 writers left the counts out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ManifestInfo {
    /// Whether the manifest lists data files or delete files.
    pub content: ManifestContent,
    /// The manifest's location.
    pub path: String,
    /// The manifest's size in bytes.
    pub length: u64,
    /// The id of the partition spec of all the manifest's files.
    pub partition_spec_id: i32,
    /// The snapshot that wrote the manifest.
    pub added_snapshot_id: SnapshotId,
    /// The sequence number of the snapshot that wrote the manifest.
    pub sequence_number: i64,
    /// The number of entries with the status `ADDED`.
    pub added_files_count: Option<u64>,
    /// The number of entries with the status `EXISTING`.
    pub existing_files_count: Option<u64>,
    /// The number of entries with the status `DELETED`.
    pub deleted_files_count: Option<u64>,
    /// The range of each partition field's values, in words.
    pub partition_bounds: BTreeMap<String, String>,
    /// Why the manifest cannot be read, if reading it was tried and failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
}

/// What the files of a manifest hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ManifestContent {
    /// Data files.
    Data,
    /// Delete files.
    Deletes,
}

/// Partition values on one line, as in `day=2026-03-01 loc=oslo`.
pub fn format_partition(values: &BTreeMap<String, Option<String>>) -> String {
    let pairs =
        values.iter().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or("NULL")));
    Vec::from_iter(pairs).join(" ")
}

pub(super) async fn manifests_at(table: &Table, at: &At) -> Result<Vec<ManifestFile>> {
    match table.resolve(at)? {
        (Some(snapshot), _) => table.manifests(&snapshot).await,
        (None, _) => Ok(Vec::new()),
    }
}

/// `entry` without its metrics, if it is live.
pub(super) fn strip_metrics(mut entry: ManifestEntry) -> Option<ManifestEntry> {
    entry.file.metrics = Metrics::default();
    entry.is_live().then_some(entry)
}

/// The live files of `manifests`, without their metrics.
pub(super) async fn live_files(
    table: &Table,
    manifests: Vec<ManifestFile>,
) -> Result<Vec<DataFile>> {
    table.entries(manifests, |entry| Some(strip_metrics(entry)?.file)).await
}

pub(super) fn describe_manifest(metadata: &TableMetadata, manifest: &ManifestFile) -> ManifestInfo {
    ManifestInfo {
        content: if manifest.has_deletes {
            ManifestContent::Deletes
        } else {
            ManifestContent::Data
        },
        path: manifest.path.clone(),
        length: manifest.length,
        partition_spec_id: manifest.spec_id,
        added_snapshot_id: SnapshotId(manifest.added_snapshot_id),
        sequence_number: manifest.sequence_number,
        added_files_count: manifest.file_count(Status::Added),
        existing_files_count: manifest.file_count(Status::Existing),
        deleted_files_count: manifest.file_count(Status::Deleted),
        partition_bounds: manifest.describe_bounds(metadata).into_iter().flatten().collect(),
        damage: None,
    }
}

/// The manifests at a point in history, as its manifest list orders them.
pub async fn manifests(table: &Table, at: &At) -> Result<Vec<ManifestInfo>> {
    let all = manifests_at(table, at).await?;
    Ok(all.iter().map(|manifest| describe_manifest(table.metadata(), manifest)).collect())
}

/// The partitions that have live files at a point in history, by spec and then by their text.
pub async fn partitions(table: &Table, at: &At) -> Result<Vec<PartitionInfo>> {
    group_partitions(
        table.metadata(),
        live_files(table, manifests_at(table, at).await?).await?.iter(),
    )
}

pub(super) fn group_partitions<'a>(
    metadata: &TableMetadata,
    files: impl Iterator<Item = &'a DataFile>,
) -> Result<Vec<PartitionInfo>> {
    let mut all = HashMap::<_, PartitionInfo>::new();
    for file in files {
        let info = all.entry((file.spec_id, &file.partition)).or_default();
        if info.partition.is_empty() {
            info.spec_id = file.spec_id;
            info.partition = describe_partition(metadata, file)?.into_iter().collect();
        }
        let (records, count) = match file.content {
            Content::PositionDeletes => {
                (&mut info.position_delete_record_count, &mut info.position_delete_file_count)
            }
            Content::EqualityDeletes => {
                (&mut info.equality_delete_record_count, &mut info.equality_delete_file_count)
            }
            _ => {
                info.total_data_file_size_in_bytes += file.size;
                (&mut info.record_count, &mut info.file_count)
            }
        };
        (*records, *count) = (records.saturating_add(file.record_count), *count + 1);
    }
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by(|a, b| (a.spec_id, &a.partition).cmp(&(b.spec_id, &b.partition)));
    Ok(all)
}

/// The data files and the delete files that are live at a point in history, oldest first.
pub async fn files(table: &Table, at: &At) -> Result<Vec<FileInfo>> {
    let (Some(snapshot), schema) = table.resolve(at)? else { return Ok(Vec::new()) };
    let mut entries =
        table.entries(table.manifests(&snapshot).await?, |e| e.is_live().then_some(e)).await?;
    entries.sort_by_key(|entry| entry.sequence_number);
    entries.iter().map(|entry| describe_file(table.metadata(), &schema, entry)).collect()
}

pub(super) fn describe_file(
    metadata: &TableMetadata,
    schema: &Schema,
    ManifestEntry { file, snapshot_id, sequence_number, .. }: &ManifestEntry,
) -> Result<FileInfo> {
    let name = |id: &i32| {
        let found = metadata.schemas_newest_first().find_map(|schema| schema.name_by_field_id(*id));
        found.map_or_else(|| id.to_string(), str::to_owned)
    };
    let has_metrics = file.metrics != Metrics::default();
    Ok(FileInfo {
        content: file.content,
        file_path: file.path.clone(),
        file_format: file.format,
        spec_id: file.spec_id,
        partition: describe_partition(metadata, file)?.into_iter().collect(),
        record_count: file.record_count,
        file_size_in_bytes: file.size,
        snapshot_id: SnapshotId(*snapshot_id),
        sequence_number: *sequence_number,
        equality_columns: file.equality_ids.iter().map(name).collect(),
        columns: if has_metrics { columns(&file.metrics, schema) } else { BTreeMap::new() },
    })
}

fn columns(metrics: &Metrics, schema: &Schema) -> BTreeMap<String, ColumnInfo> {
    let column = |id| {
        let name = schema.name_by_field_id(id)?;
        let ty = schema.field_by_id(id)?.field_type.as_primitive_type()?;
        let found = Some(metrics.column(id)).filter(|found| *found != Default::default())?;
        let bound = |bytes: Option<Vec<u8>>| {
            Some(format_value(&calve_core::Value::from_bytes(&bytes?, ty)?, ty))
        };
        let (lower, upper) = (bound(found.lower), bound(found.upper));
        Some((
            name.to_owned(),
            ColumnInfo {
                size: found.size,
                values: found.values,
                nulls: found.nulls,
                nans: found.nans,
                lower,
                upper,
            },
        ))
    };
    (0..=schema.highest_field_id()).filter_map(column).collect()
}
