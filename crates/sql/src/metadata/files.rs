//! The metadata tables that read manifests.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use calve_core::iceberg::spec::{PrimitiveType, Snapshot, Type};
use calve_core::manifest::{ColumnMetrics, Content, DataFile, ManifestEntry, ManifestFile, Status};
use calve_core::syntax::format_type;
use calve_core::text::{format_millis, format_value};
use calve_core::{Result, TableMetadata, Value};
use calve_table::Table;
use serde_json::{Value as Json, json};

use super::MetadataRows;
use crate::query::quoted;

const FILE_COLUMNS: &str = "record_count long, file_size_in_bytes long, column_sizes map<int, long>, \
    value_counts map<int, long>, null_value_counts map<int, long>, nan_value_counts map<int, long>, \
    lower_bounds map<int, binary>, upper_bounds map<int, binary>, split_offsets list<long>, \
    equality_ids list<int>, sort_order_id int, first_row_id long, referenced_data_file string, \
    content_offset long, content_size_in_bytes long";

/// The partition fields of all of a table's specs.
struct Partitioning<'a> {
    metadata: &'a TableMetadata,
    /// The newest name and the type of each field, by field id.
    fields: BTreeMap<i32, (String, PrimitiveType)>,
}

impl<'a> Partitioning<'a> {
    fn new(metadata: &'a TableMetadata) -> Result<Self> {
        let mut fields = BTreeMap::new();
        for spec in metadata.specs() {
            for (field, ty) in spec.fields().iter().zip(metadata.partition_types(spec)?) {
                fields.insert(field.field_id, (field.name.clone(), ty));
            }
        }
        let mut taken = HashSet::new();
        for (id, (name, _)) in fields.iter_mut().rev() {
            if !taken.insert(name.clone()) {
                *name = format!("{name}_{id}");
            }
        }
        Ok(Self { metadata, fields })
    }

    /// Returns the definition of the `partition` column with a trailing comma. It is empty for a
    /// table that was never partitioned.
    fn partition_column(&self) -> String {
        let field = |(name, ty): &(String, PrimitiveType)| {
            format!("{} {}", quoted(name), format_type(&Type::Primitive(ty.clone())))
        };
        match Vec::from_iter(self.fields.values().map(field)).join(", ") {
            fields if fields.is_empty() => fields,
            fields => format!("partition struct<{fields}>, "),
        }
    }

    fn partition_json(&self, file: &DataFile) -> Result<Json> {
        let fields = self.metadata.spec_by_id(file.spec_id)?.fields().iter().zip(&file.partition);
        let values = fields.filter_map(|(field, value)| {
            let (name, ty) = self.fields.get(&field.field_id)?;
            Some((name, format_value(value.as_ref()?, ty)))
        });
        Ok(json!(BTreeMap::from_iter(values)))
    }

    fn file_columns(&self) -> String {
        format!(
            "content int, file_path string, file_format string, spec_id int, {}{FILE_COLUMNS}",
            self.partition_column()
        )
    }

    fn file_json(&self, file: &DataFile) -> Result<Json> {
        let ids = 1..=self.metadata.last_column_id();
        let columns = Vec::from_iter(ids.map(|id| (id, file.metrics.column(id))));
        let map = |get: &dyn Fn(&ColumnMetrics) -> Option<Json>| {
            BTreeMap::from_iter(
                columns.iter().filter_map(|(id, metrics)| Some((*id, get(metrics)?))),
            )
        };
        let bytes = |bound: &Vec<u8>| {
            json!(format_value(&Value::Bytes(bound.into()), &PrimitiveType::Binary))
        };
        Ok(json!({
            "content": file.content as u8,
            "file_path": file.path,
            "file_format": file.format.name(),
            "spec_id": file.spec_id,
            "partition": self.partition_json(file)?,
            "record_count": file.record_count,
            "file_size_in_bytes": file.size,
            "column_sizes": map(&|metrics| metrics.size.map(Json::from)),
            "value_counts": map(&|metrics| metrics.values.map(Json::from)),
            "null_value_counts": map(&|metrics| metrics.nulls.map(Json::from)),
            "nan_value_counts": map(&|metrics| metrics.nans.map(Json::from)),
            "lower_bounds": map(&|metrics| metrics.lower.as_ref().map(bytes)),
            "upper_bounds": map(&|metrics| metrics.upper.as_ref().map(bytes)),
            "split_offsets": Some(&file.split_offsets).filter(|offsets| !offsets.is_empty()),
            "equality_ids": Some(&file.equality_ids).filter(|ids| !ids.is_empty()),
            "sort_order_id": file.sort_order_id,
            "first_row_id": file.first_row_id,
            "referenced_data_file": file.referenced_data_file,
            "content_offset": file.content_offset,
            "content_size_in_bytes": file.content_size,
        }))
    }
}

/// Reads the entries of every manifest in `snapshots`. A shared manifest is read once.
async fn read_entries(table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<Vec<ManifestEntry>> {
    let mut manifests = Vec::new();
    let mut seen = HashSet::new();
    for snapshot in snapshots {
        manifests.extend(
            table
                .manifests(snapshot)
                .await?
                .into_iter()
                .filter(|manifest| seen.insert(manifest.path.clone())),
        );
    }
    table.entries(manifests, Some).await
}

pub(super) async fn files(
    table: &Table,
    snapshots: &[Arc<Snapshot>],
    kind: &str,
) -> Result<MetadataRows> {
    let partitioning = Partitioning::new(table.metadata())?;
    let entries = read_entries(table, snapshots).await?;
    let left_out = |entry: &ManifestEntry| {
        if entry.file.content == Content::Data { "delete_files" } else { "data_files" }
    };
    let wanted = entries.iter().filter(|entry| entry.is_live() && kind != left_out(entry));
    let rows = wanted.map(|entry| partitioning.file_json(&entry.file)).collect::<Result<_>>()?;
    Ok(MetadataRows { columns: partitioning.file_columns(), rows })
}

pub(super) async fn entries(table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<MetadataRows> {
    let partitioning = Partitioning::new(table.metadata())?;
    let entries = read_entries(table, snapshots).await?;
    let columns = format!(
        "status int, snapshot_id long, sequence_number long, file_sequence_number long, data_file struct<{}>",
        partitioning.file_columns()
    );
    let rows = entries.iter().map(|entry| {
        Ok(json!({
            "status": entry.status as u8,
            "snapshot_id": entry.snapshot_id,
            "sequence_number": entry.sequence_number,
            "file_sequence_number": entry.file_sequence_number,
            "data_file": partitioning.file_json(&entry.file)?,
        }))
    });
    Ok(MetadataRows { columns, rows: rows.collect::<Result<_>>()? })
}

pub(super) async fn partitions(table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<MetadataRows> {
    let partitioning = Partitioning::new(table.metadata())?;
    let mut all = BTreeMap::new();
    let mut entries = read_entries(table, snapshots).await?;
    let added_by = |entry: &ManifestEntry| table.metadata().snapshot(entry.snapshot_id);
    entries.retain(ManifestEntry::is_live);
    entries.sort_by_key(|entry| added_by(entry).map(|snapshot| snapshot.timestamp_ms()));
    for entry @ ManifestEntry { file, .. } in &entries {
        let partition = partitioning.partition_json(file)?;
        let row =
            all.entry(partition.to_string()).or_insert_with(|| json!({"partition": partition}));
        let kinds = [
            (Content::Data, ""),
            (Content::PositionDeletes, "position_delete_"),
            (Content::EqualityDeletes, "equality_delete_"),
        ];
        let mut add = |name: String, applies: bool, more: u64| {
            row[&name] = json!(row[&name].as_u64().unwrap_or(0) + if applies { more } else { 0 });
        };
        for (content, prefix) in kinds {
            add(format!("{prefix}record_count"), file.content == content, file.record_count);
            add(format!("{prefix}file_count"), file.content == content, 1);
        }
        add("total_data_file_size_in_bytes".to_owned(), file.content == Content::Data, file.size);
        row["spec_id"] = json!(file.spec_id);
        row["last_updated_at"] =
            json!(added_by(entry).map(|snapshot| format_millis(snapshot.timestamp_ms())));
        row["last_updated_snapshot_id"] =
            json!(added_by(entry).map(|snapshot| snapshot.snapshot_id()));
    }
    let columns = format!(
        "{}spec_id int, record_count long, file_count int, total_data_file_size_in_bytes long, \
        position_delete_record_count long, position_delete_file_count int, equality_delete_record_count long, \
        equality_delete_file_count int, last_updated_at timestamptz, last_updated_snapshot_id long",
        partitioning.partition_column()
    );
    Ok(MetadataRows { columns, rows: all.into_values().collect() })
}

pub(super) async fn manifests(table: &Table, snapshots: &[Arc<Snapshot>]) -> Result<MetadataRows> {
    let columns = "content int, path string, length long, partition_spec_id int, added_snapshot_id long, \
        added_data_files_count int, existing_data_files_count int, deleted_data_files_count int, \
        added_delete_files_count int, existing_delete_files_count int, deleted_delete_files_count int, \
        reference_snapshot_id long";
    let row = |manifest: &ManifestFile, snapshot: &Snapshot| {
        let mut row = json!({
            "content": u8::from(manifest.has_deletes),
            "path": manifest.path,
            "length": manifest.length,
            "partition_spec_id": manifest.spec_id,
            "added_snapshot_id": manifest.added_snapshot_id,
            "reference_snapshot_id": snapshot.snapshot_id(),
        });
        for (status, name) in
            [(Status::Added, "added"), (Status::Existing, "existing"), (Status::Deleted, "deleted")]
        {
            for (is_deletes, kind) in [(false, "data"), (true, "delete")] {
                let count = if is_deletes == manifest.has_deletes {
                    manifest.file_count(status)
                } else {
                    Some(0)
                };
                row[format!("{name}_{kind}_files_count")] = json!(count);
            }
        }
        row
    };
    let mut rows = Vec::new();
    for snapshot in snapshots {
        rows.extend(
            table.manifests(snapshot).await?.iter().map(|manifest| row(manifest, snapshot)),
        );
    }
    Ok(MetadataRows { columns: columns.to_owned(), rows })
}
