//! Views of a table's history: its snapshots, its refs and its schemas.

use std::collections::BTreeMap;

use calve_core::iceberg::spec::{Schema, Snapshot, SnapshotReference, SnapshotRetention};
use calve_core::positions::JobPositions;
use calve_core::snapshot::commit_order;
use calve_core::syntax::format_schema;
use calve_core::text::format_millis;
use calve_core::{ErrorKind, Result};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::SnapshotId;
use crate::manifests::CONCURRENCY;
use crate::{RefKind, Table};

/// One snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// The snapshot's id.
    pub snapshot_id: SnapshotId,
    /// The id of the parent snapshot.
    pub parent_id: Option<SnapshotId>,
    /// The sequence number, which orders the table's commits.
    pub sequence_number: i64,
    /// When the snapshot was committed, as ISO 8601.
    pub committed_at: String,
    /// `append`, `overwrite`, `replace` or `delete`.
    pub operation: String,
    /// The branches and the tags that point to the snapshot.
    pub refs: Vec<String>,
    /// The location of the manifest list.
    pub manifest_list: String,
    /// The engine that wrote the snapshot, with its version, if the summary names it.
    pub writer: Option<String>,
    /// How far each job had read its source. [`read_positions`] fills this in.
    pub positions: BTreeMap<String, JobPositions>,
    /// The snapshot summary.
    pub summary: BTreeMap<String, String>,
}

/// One branch or tag. A setting that is `None` is left to the table's properties.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RefInfo {
    /// The ref's name.
    pub name: String,
    /// Whether the ref is a branch or a tag.
    pub r#type: RefKind,
    /// The snapshot that the ref points to.
    pub snapshot_id: SnapshotId,
    /// The ref is dropped once its snapshot reaches this age.
    pub max_reference_age_in_ms: Option<i64>,
    /// The fewest snapshots that a branch keeps.
    pub min_snapshots_to_keep: Option<i32>,
    /// The age up to which a branch keeps all its snapshots.
    pub max_snapshot_age_in_ms: Option<i64>,
}

/// One schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SchemaInfo {
    /// The schema's id.
    pub schema_id: i32,
    /// Whether this is the table's current schema.
    pub is_current: bool,
    /// The columns, in the syntax of `parse_schema`.
    pub schema: String,
    /// The columns that identify a row.
    pub key: Vec<String>,
    /// The id of each top-level column, by name.
    pub field_ids: BTreeMap<String, i32>,
}

/// Every snapshot that the table keeps, oldest first.
pub fn snapshots(table: &Table) -> Vec<SnapshotInfo> {
    let metadata = table.metadata();
    let describe = |snapshot: &Snapshot| {
        let refs =
            metadata.refs().iter().filter(|(_, found)| found.snapshot_id == snapshot.snapshot_id());
        SnapshotInfo {
            snapshot_id: SnapshotId(snapshot.snapshot_id()),
            parent_id: snapshot.parent_snapshot_id().map(SnapshotId),
            sequence_number: snapshot.sequence_number(),
            committed_at: format_millis(snapshot.timestamp_ms()),
            operation: snapshot.summary().operation.as_str().to_owned(),
            refs: refs.map(|(name, _)| name.clone()).collect(),
            manifest_list: snapshot.manifest_list().to_owned(),
            writer: writer(snapshot),
            positions: BTreeMap::new(),
            summary: snapshot.summary().additional_properties.clone().into_iter().collect(),
        }
    };
    let mut all: Vec<_> = metadata.snapshots().collect();
    all.sort_by_key(|snapshot| commit_order(snapshot));
    all.into_iter().map(|snapshot| describe(snapshot)).collect()
}

/// Reads the positions of `snapshots` from their manifest lists. Damaged positions are left out.
pub async fn read_positions(table: &Table, snapshots: &mut [SnapshotInfo]) -> Result<()> {
    let read = async |info: &mut SnapshotInfo| {
        let Some(snapshot) = table.metadata().snapshot(info.snapshot_id.0) else { return Ok(()) };
        let all = match table.positions_in(snapshot).await {
            Err(outage) if outage.kind() == ErrorKind::Io => return Err(outage),
            all => all.ok().flatten().unwrap_or_default(),
        };
        let known = all.jobs().filter_map(|job| Some((job.to_owned(), all.job(job).ok()?)));
        info.positions = known.collect();
        Ok(())
    };
    let reads = Vec::from_iter(snapshots.iter_mut().map(read));
    futures::stream::iter(reads).buffer_unordered(CONCURRENCY).try_collect().await
}

fn writer(snapshot: &Snapshot) -> Option<String> {
    let summary = &snapshot.summary().additional_properties;
    if let Some(name) = summary.get("engine-name") {
        let version = summary.get("engine-version");
        return Some(version.map_or(name.clone(), |version| format!("{name} {version}")));
    }
    let signs = [("spark.app.id", "spark"), ("flink.job-id", "flink"), ("trino_query_id", "trino")];
    signs.iter().find(|(key, _)| summary.contains_key(*key)).map(|(_, name)| (*name).to_owned())
}

/// Every branch and tag, by name.
pub fn refs(table: &Table) -> Vec<RefInfo> {
    let describe = |(name, reference): (&String, &SnapshotReference)| {
        let (max_reference_age_in_ms, min_snapshots_to_keep, max_snapshot_age_in_ms) =
            match reference.retention {
                SnapshotRetention::Tag { max_ref_age_ms } => (max_ref_age_ms, None, None),
                SnapshotRetention::Branch {
                    min_snapshots_to_keep,
                    max_snapshot_age_ms,
                    max_ref_age_ms,
                } => (max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms),
            };
        RefInfo {
            name: name.clone(),
            r#type: RefKind::of(reference),
            snapshot_id: SnapshotId(reference.snapshot_id),
            max_reference_age_in_ms,
            min_snapshots_to_keep,
            max_snapshot_age_in_ms,
        }
    };
    table.metadata().refs().iter().map(describe).collect()
}

/// Every schema that the table keeps, oldest first.
pub fn schemas(table: &Table) -> Vec<SchemaInfo> {
    let metadata = table.metadata();
    let describe = |schema: &Schema| {
        let schema_id = schema.schema_id();
        let fields = schema.as_struct().fields();
        let unsupported = metadata.unsupported_columns(schema_id).iter();
        let columns = std::iter::once(format_schema(schema))
            .chain(unsupported.map(|(name, ty)| format!("{name} {ty}")));
        let mut key = Vec::from_iter(schema.identifier_field_ids());
        key.sort_unstable();
        SchemaInfo {
            schema_id,
            is_current: schema_id == metadata.schema().schema_id(),
            schema: Vec::from_iter(columns).join(", "),
            key: key
                .iter()
                .filter_map(|id| Some(schema.name_by_field_id(*id)?.to_owned()))
                .collect(),
            field_ids: fields.iter().map(|field| (field.name.clone(), field.id)).collect(),
        }
    };
    metadata.schemas().map(|schema| describe(schema)).collect()
}
