//! When a table with a key last lost rows, and how often a table was overwritten. The snapshots that
//! show these expire, so commits keep them in properties.

use calve_core::iceberg::spec::Operation;
use calve_core::snapshot::changes_no_rows;

use crate::Table;
use crate::commit::WRITER_ID;

/// The table property with that time, in milliseconds since the epoch.
pub(crate) const LAST_DELETE_PROPERTY: &str = "calve.last-delete-ms";

pub(crate) const OVERWRITES_PROPERTY: &str = "calve.overwrites";

impl Table {
    /// How many loads and statements have overwritten the table, or some partitions of it.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn overwrite_count(&self) -> u64 {
        let stored = self.metadata().properties().get(OVERWRITES_PROPERTY);
        stored.and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    /// The last time at which a commit may have removed a row, or deleted a key that had none.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn last_delete_ms(&self) -> Option<i64> {
        let stored = self.metadata().properties().get(LAST_DELETE_PROPERTY);
        stored.and_then(|text| text.parse().ok()).max(self.last_foreign_delete_ms())
    }

    /// The same for what other engines have done since Calve's last commit.
    pub(crate) fn last_foreign_delete_ms(&self) -> Option<i64> {
        let metadata = self.metadata();
        let history = metadata.ancestors(self.head());
        let mut foreign =
            history.take_while(|it| !it.summary().additional_properties.contains_key(WRITER_ID));
        let found = foreign.find(|snapshot| {
            let follows_expired =
                snapshot.parent_snapshot_id().is_some_and(|id| metadata.snapshot(id).is_none());
            follows_expired
                || (snapshot.summary().operation != Operation::Append && !changes_no_rows(snapshot))
        });
        found.map(|snapshot| snapshot.timestamp_ms())
    }
}
