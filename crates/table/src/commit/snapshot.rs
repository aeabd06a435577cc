//! Assigns a new snapshot its sequence number, timestamp and row ids, and encodes its manifest
//! list.

use bytes::Bytes;
use calve_core::Result;
use calve_core::iceberg::spec::{Snapshot, Summary};
use calve_core::manifest::{ManifestFile, assign_row_ids, write_manifest_list};
use calve_core::positions::{POSITIONS_KEY, Positions};

use crate::Table;

/// The fields of a snapshot that a change chooses. The other fields come from the base metadata.
pub(crate) struct Draft<'a> {
    pub id: i64,
    pub parent_id: Option<i64>,
    pub time_ms: i64,
    pub summary: Summary,
    pub positions: &'a Positions,
    /// Where the manifest list will be stored.
    pub list: &'a str,
}

impl Table {
    pub(crate) fn new_snapshot_id(&self) -> i64 {
        (self.context.host().random() as i64 & i64::MAX).max(1)
    }

    /// Returns the timestamp for the next snapshot: now, or later if the last writer's clock was
    /// ahead.
    pub(crate) fn next_time_ms(&self) -> i64 {
        self.context.host().now_ms().max(self.metadata().last_updated_ms() + 1)
    }
}

impl Draft<'_> {
    /// Returns the snapshot of `manifests`, and its encoded manifest list. From format v3, row ids
    /// are assigned to the manifests that have none.
    pub fn finish(
        mut self,
        table: &Table,
        manifests: &mut [ManifestFile],
    ) -> Result<(Snapshot, Bytes)> {
        let metadata = table.metadata();
        let (mark, listed) = self.positions.for_snapshot(metadata, table.branch())?.unzip();
        self.summary.additional_properties.extend(mark.map(|it| (POSITIONS_KEY.to_owned(), it)));
        let builder = Snapshot::builder()
            .with_snapshot_id(self.id)
            .with_parent_snapshot_id(self.parent_id)
            .with_sequence_number(metadata.next_sequence_number())
            .with_timestamp_ms(self.time_ms)
            .with_manifest_list(self.list)
            .with_summary(self.summary)
            .with_schema_id(metadata.schema().schema_id());
        let snapshot = match metadata.next_row_id() {
            Some(first) => builder.with_row_range(first, assign_row_ids(manifests, first)).build(),
            None => builder.build(),
        };
        let header = listed.map(|json| (POSITIONS_KEY, json));
        let bytes = write_manifest_list(metadata, &snapshot, manifests, header)?;
        Ok((snapshot, bytes))
    }
}
