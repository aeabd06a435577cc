//! The metadata tables that need only the metadata file.

use std::collections::HashSet;

use calve_core::TableMetadata;
use calve_core::iceberg::spec::Snapshot;
use calve_core::text::format_millis;
use calve_table::{Table, inspect};
use serde_json::json;

use super::MetadataRows;

pub(super) fn snapshots(metadata: &TableMetadata) -> MetadataRows {
    let columns = "committed_at timestamptz, snapshot_id long, parent_id long, operation string, \
        manifest_list string, summary map<string, string>";
    let row = |snapshot: &Snapshot| {
        json!({
            "committed_at": format_millis(snapshot.timestamp_ms()),
            "snapshot_id": snapshot.snapshot_id(),
            "parent_id": snapshot.parent_snapshot_id(),
            "operation": snapshot.summary().operation.as_str(),
            "manifest_list": snapshot.manifest_list(),
            "summary": snapshot.summary().additional_properties,
        })
    };
    let rows = metadata.snapshots().map(|snapshot| row(snapshot)).collect();
    MetadataRows { columns: columns.to_owned(), rows }
}

pub(super) fn history(metadata: &TableMetadata) -> MetadataRows {
    let columns = "made_current_at timestamptz, snapshot_id long, parent_id long, is_current_ancestor boolean";
    let ancestors = metadata.ancestors(metadata.current_snapshot());
    let ancestors: HashSet<_> = ancestors.map(|snapshot| snapshot.snapshot_id()).collect();
    let rows = metadata.snapshot_log().iter().map(|entry| {
        json!({
            "made_current_at": format_millis(entry.timestamp_ms),
            "snapshot_id": entry.snapshot_id,
            "parent_id": metadata.snapshot(entry.snapshot_id).and_then(|snapshot| snapshot.parent_snapshot_id()),
            "is_current_ancestor": ancestors.contains(&entry.snapshot_id),
        })
    });
    MetadataRows { columns: columns.to_owned(), rows: rows.collect() }
}

pub(super) fn metadata_log_entries(table: &Table) -> MetadataRows {
    let columns = "timestamp timestamptz, file string, latest_snapshot_id long, latest_schema_id int, \
        latest_sequence_number long";
    let metadata = table.metadata();
    let earlier = metadata
        .metadata_log()
        .iter()
        .map(|entry| (entry.timestamp_ms, entry.metadata_file.as_str()));
    let current = table.metadata_location().map(|file| (metadata.last_updated_ms(), file));
    let rows = earlier.chain(current).map(|(time_ms, file)| {
        let latest = metadata.snapshot_as_of(time_ms).ok();
        json!({
            "timestamp": format_millis(time_ms),
            "file": file,
            "latest_snapshot_id": latest.map(|snapshot| snapshot.snapshot_id()),
            "latest_schema_id": latest.and_then(|snapshot| snapshot.schema_id()),
            "latest_sequence_number": latest.map(|snapshot| snapshot.sequence_number()),
        })
    });
    MetadataRows { columns: columns.to_owned(), rows: rows.collect() }
}

pub(super) fn refs(table: &Table) -> MetadataRows {
    let columns = "name string, type string, snapshot_id long, max_reference_age_in_ms long, \
        min_snapshots_to_keep int, max_snapshot_age_in_ms long";
    let rows = inspect::refs(table).into_iter().map(|reference| {
        let mut row = json!(reference);
        row["type"] = json!(row["type"].as_str().map(str::to_uppercase));
        row["snapshot_id"] = json!(reference.snapshot_id.0);
        row
    });
    MetadataRows { columns: columns.to_owned(), rows: rows.collect() }
}
