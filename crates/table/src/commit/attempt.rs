//! The requirements and the updates of one attempt to commit.

use std::sync::Arc;

use calve_core::evolve::covers;
use calve_core::iceberg::spec::{Schema, Snapshot, SnapshotReference, SnapshotRetention};
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, ErrorKind, Result, TableMetadata};

use crate::Table;

#[derive(Default)]
pub(crate) struct Attempt {
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

/// Returns `table` with its pending schema evolution applied, and an attempt that commits the new
/// schema.
pub(super) fn with_new_schema(table: &Table) -> Result<(Table, Attempt)> {
    let metadata = table.metadata();
    let mut attempt = Attempt::default();
    let mut evolved = table.clone();
    // Another process of the same job has often made the same change first.
    let Some(evolution) =
        table.evolution.as_ref().filter(|e| !covers(metadata.schema(), &e.schema))
    else {
        return Ok((evolved, attempt));
    };
    let base = evolution.base;
    attempt.requirements = vec![
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: base.schema_id },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: base.last_column_id },
    ];
    if !attempt
        .requirements
        .iter()
        .all(|requirement| TableMetadata::meets(Some(metadata), requirement))
    {
        return Err(Error::new(
            ErrorKind::Conflict,
            "another writer changed the table's schema at the same time",
        ));
    }
    metadata.check_new_schema(&evolution.schema)?;
    // Java's REST server assigns the id of a new schema or partition spec itself, but other servers
    // use the id in the request.
    let id = metadata.next_schema_id();
    let schema = Schema::clone(&evolution.schema).into_builder().with_schema_id(id).build();
    attempt.updates = vec![
        TableUpdate::AddSchema { schema: schema.map_err(Error::internal)? },
        TableUpdate::SetCurrentSchema { schema_id: -1 },
    ];
    evolved.state.metadata = Arc::new(metadata.updated(&attempt.updates, None, 0)?);
    Ok((evolved, attempt))
}

impl Attempt {
    pub fn require_unmoved(&mut self, metadata: &TableMetadata, name: &str) {
        let snapshot_id = metadata.refs().get(name).map(|head| head.snapshot_id);
        let requirement =
            TableRequirement::RefSnapshotIdMatch { r#ref: name.to_owned(), snapshot_id };
        if !self.requirements.contains(&requirement) {
            self.requirements.push(requirement);
        }
    }

    /// Makes `snapshot` the head of `branch`, and requires that the branch has not moved.
    pub fn move_head(&mut self, metadata: &TableMetadata, branch: &str, snapshot: Snapshot) {
        self.require_unmoved(metadata, branch);
        let retention = metadata.refs().get(branch).map(|head| head.retention.clone());
        let reference = SnapshotReference::new(
            snapshot.snapshot_id(),
            retention.unwrap_or(SnapshotRetention::branch(None, None, None)),
        );
        self.updates.push(TableUpdate::AddSnapshot { snapshot });
        self.updates.push(TableUpdate::SetSnapshotRef { ref_name: branch.to_owned(), reference });
    }

    /// Removes `snapshots`, and requires that no branch or tag has moved.
    pub fn expire(&mut self, metadata: &TableMetadata, snapshots: &[Arc<Snapshot>]) {
        if !snapshots.is_empty() {
            metadata.refs().keys().for_each(|name| self.require_unmoved(metadata, name));
            self.updates.push(TableUpdate::RemoveSnapshots {
                snapshot_ids: snapshots.iter().map(|s| s.snapshot_id()).collect(),
            });
        }
    }
}
