//! The table metadata document.
//!
//! Whatever Calve does not understand is written back as it was read: unknown fields of the
//! document, and each schema, spec, sort order and snapshot that another engine wrote.

mod columns;
mod create;
mod json;
mod statistics;
mod times;
mod update;

use std::collections::BTreeMap;
use std::sync::Arc;

use iceberg::spec::{
    FormatVersion, MAIN_BRANCH, MetadataLog, PartitionSpec, PrimitiveType, Schema, Snapshot,
    SnapshotLog, SnapshotReference, SortOrder, Transform,
};
use serde_json::value::RawValue;
use uuid::Uuid;

use columns::ReadableSchema;
pub use create::TableDefinition;
pub use times::MAX_CLOCK_SKEW_MS;

use crate::manifest::{Content, DataFile};
use crate::partition::result_type;
use crate::positions::Positions;
use crate::properties::Properties;
use crate::{Error, ErrorKind, Result};

/// One version of a table: its schemas, its snapshots and its settings.
#[derive(Clone, Debug)]
pub struct TableMetadata {
    format_version: FormatVersion,
    uuid: Option<Uuid>,
    location: String,
    last_sequence_number: i64,
    last_updated_ms: i64,
    last_column_id: i32,
    last_partition_id: i32,
    next_row_id: Option<u64>,
    schemas: Versions<ReadableSchema>,
    specs: Versions<PartitionSpec>,
    sort_orders: Versions<SortOrder>,
    properties: Properties,
    snapshots: Vec<Stored<Snapshot>>,
    refs: BTreeMap<String, SnapshotReference>,
    snapshot_log: Vec<SnapshotLog>,
    metadata_log: Vec<MetadataLog>,
    other: BTreeMap<String, Box<RawValue>>,
    /// The positions that a search of a branch's expired ancestors found, if any, keyed by the id
    /// of the branch's oldest retained snapshot. This map is not part of the metadata document.
    pub(crate) recovered_positions: BTreeMap<i64, Option<Positions>>,
    /// The positions that were read from manifest lists, by the id of the snapshot. This map is not
    /// part of the document either.
    pub(crate) listed_positions: BTreeMap<i64, Result<Positions>>,
}

/// A part of the document, with the JSON that it came from.
#[derive(Debug)]
struct Stored<T> {
    value: Arc<T>,
    json: Arc<RawValue>,
}

impl<T> Clone for Stored<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), json: self.json.clone() }
    }
}

/// The schemas, partition specs or sort orders of a table by id, and which is current.
#[derive(Clone, Debug)]
struct Versions<T> {
    all: BTreeMap<i64, Stored<T>>,
    current: Stored<T>,
}

impl TableMetadata {
    /// The version of the Iceberg format.
    pub fn format_version(&self) -> FormatVersion {
        self.format_version
    }

    /// The UUID that distinguishes this table from another of the same name. Early v1 tables have
    /// none.
    pub fn uuid(&self) -> Option<Uuid> {
        self.uuid
    }

    /// The table's folder, with no slash at the end.
    pub fn location(&self) -> &str {
        self.location.trim_end_matches('/')
    }

    /// When this version was written, in milliseconds since the epoch.
    pub fn last_updated_ms(&self) -> i64 {
        self.last_updated_ms
    }

    /// The sequence number of the next snapshot. It is always 0 in format v1.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn next_sequence_number(&self) -> i64 {
        if self.format_version == FormatVersion::V1 { 0 } else { self.last_sequence_number + 1 }
    }

    /// The current schema, without any [unsupported columns](Self::unsupported_columns).
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schemas.current.value.schema
    }

    /// The current schema, then all schemas from the newest to the oldest.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn schemas_newest_first(&self) -> impl Iterator<Item = &Arc<Schema>> + Clone {
        let all = self.schemas.all.values().rev().map(|stored| &stored.value.schema);
        std::iter::once(self.schema()).chain(all)
    }

    /// The schema with this id.
    pub fn schema_by_id(&self, id: i32) -> Option<&Arc<Schema>> {
        self.schemas.all.get(&id.into()).map(|stored| &stored.value.schema)
    }

    /// Every schema that is kept, by rising id.
    pub fn schemas(&self) -> impl DoubleEndedIterator<Item = &Arc<Schema>> {
        self.schemas.all.values().map(|stored| &stored.value.schema)
    }

    /// Every partition spec that is kept, by rising id.
    pub fn specs(&self) -> impl Iterator<Item = &Arc<PartitionSpec>> {
        self.specs.all.values().map(|stored| &stored.value)
    }

    /// The name and the type of each column of a schema that Calve can neither read nor write.
    pub fn unsupported_columns(&self, schema_id: i32) -> &[(String, String)] {
        self.schemas.all.get(&schema_id.into()).map_or(&[], |stored| &stored.value.unsupported)
    }

    /// The default partition spec, by which new files are partitioned.
    pub fn spec(&self) -> &Arc<PartitionSpec> {
        &self.specs.current.value
    }

    /// Returns the partition spec with this id. The id comes from a manifest, so a missing spec is
    /// an error.
    pub fn spec_by_id(&self, id: i32) -> Result<&Arc<PartitionSpec>> {
        let stored = self.specs.all.get(&id.into());
        let missing = || Error::corrupt(format!("the table has no partition spec {id}"));
        stored.map(|stored| &stored.value).ok_or_else(missing)
    }

    /// The type of each partition value of `spec`, even where its column has since been dropped.
    pub fn partition_types(&self, spec: &PartitionSpec) -> Result<Vec<PrimitiveType>> {
        let types = spec.fields().iter().map(|field| {
            let source = self.schemas_newest_first().find_map(|s| s.field_by_id(field.source_id));
            let ty = source.and_then(|source| source.field_type.as_primitive_type());
            // The partition values of an unsupported column can only be displayed, so they count as
            // binary.
            let has_unsupported = !self.schemas.current.value.unsupported.is_empty();
            let ty = ty.or(has_unsupported.then_some(&PrimitiveType::Binary));
            ty.map(|ty| result_type(field.transform, ty)).ok_or_else(|| {
                Error::corrupt(format!("partition field {:?} has no source column", field.name))
            })
        });
        types.collect()
    }

    /// Whether manifests can be written for a partition spec. They cannot under an unknown
    /// transform, whose result type is not known.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn can_write_manifests(&self, spec_id: i32) -> bool {
        let spec = self.spec_by_id(spec_id);
        spec.is_ok_and(|spec| {
            spec.fields().iter().all(|field| field.transform != Transform::Unknown)
        })
    }

    /// Whether `file` is an equality delete that applies to every partition.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn is_global_delete(&self, file: &DataFile) -> bool {
        file.content == Content::EqualityDeletes
            && self.spec_by_id(file.spec_id).map_or(true, |spec| spec.is_unpartitioned())
    }

    /// The first row id that no snapshot has used, from format v3.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn next_row_id(&self) -> Option<u64> {
        (self.format_version >= FormatVersion::V3).then(|| self.next_row_id.unwrap_or(0))
    }

    /// The highest field id that any spec of the table has used.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn last_partition_id(&self) -> i32 {
        self.last_partition_id
    }

    /// Every sort order that the table knows, oldest first.
    pub fn sort_orders(&self) -> impl Iterator<Item = &Arc<SortOrder>> {
        self.sort_orders.all.values().map(|stored| &stored.value)
    }

    /// The order in which new files are sorted.
    pub fn sort_order(&self) -> &Arc<SortOrder> {
        &self.sort_orders.current.value
    }

    /// The table's properties.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Every snapshot that is kept, in the order of the document.
    pub fn snapshots(&self) -> impl DoubleEndedIterator<Item = &Arc<Snapshot>> {
        self.snapshots.iter().map(|stored| &stored.value)
    }

    /// The snapshot with this id.
    pub fn snapshot(&self, id: i64) -> Option<&Arc<Snapshot>> {
        self.snapshots().rfind(|snapshot| snapshot.snapshot_id() == id)
    }

    /// Iterates over `from`, its parent, and so on, until a snapshot is missing from the table.
    pub fn ancestors<'a>(
        &'a self,
        from: Option<&'a Arc<Snapshot>>,
    ) -> impl Iterator<Item = &'a Arc<Snapshot>> {
        // A parent is nearly always listed before its child, so the search continues from the
        // child.
        let mut earlier = self.snapshots().rev();
        let parent = move |child: &&'a Arc<Snapshot>| {
            let id = child.parent_snapshot_id()?;
            earlier.find(|snapshot| snapshot.snapshot_id() == id).or_else(|| self.snapshot(id))
        };
        std::iter::successors(from, parent).take(self.snapshots.len())
    }

    /// The highest field id that any schema of the table has used.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn last_column_id(&self) -> i32 {
        self.last_column_id
    }

    /// The branches and the tags.
    pub fn refs(&self) -> &BTreeMap<String, SnapshotReference> {
        &self.refs
    }

    /// The snapshot that a branch or a tag points to.
    pub fn head(&self, name: &str) -> Option<&Arc<Snapshot>> {
        self.snapshot(self.refs.get(name)?.snapshot_id)
    }

    /// The head of the main branch.
    pub fn current_snapshot(&self) -> Option<&Arc<Snapshot>> {
        self.head(MAIN_BRANCH)
    }

    /// The snapshot that was current at a time, in milliseconds since the epoch.
    pub fn snapshot_as_of(&self, time_ms: i64) -> Result<&Arc<Snapshot>> {
        let entry = self.snapshot_log.iter().rfind(|entry| entry.timestamp_ms <= time_ms);
        entry.and_then(|entry| self.snapshot(entry.snapshot_id)).ok_or_else(|| {
            let time = crate::text::format_millis(time_ms);
            Error::new(ErrorKind::NotFound, format!("the table keeps no snapshot as old as {time}"))
        })
    }

    /// The earlier metadata files that are kept, oldest first.
    pub fn metadata_log(&self) -> &[MetadataLog] {
        &self.metadata_log
    }

    /// When each snapshot became the head of the main branch, oldest first.
    pub fn snapshot_log(&self) -> &[SnapshotLog] {
        &self.snapshot_log
    }
}
