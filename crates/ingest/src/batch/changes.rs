//! What a decoder makes of a raw batch.

use arrow_array::RecordBatch;
use calve_core::{Error, Result};
use calve_decode::SchemaChange;
use calve_table::Unchanged;

/// The changes that a raw batch's records make, and the records that were rejected.
///
/// Unless the job has a dead-letter table, decoding ends at the first rejected record.
#[derive(Default)]
pub(crate) struct ChangeBatch {
    /// It is `None` if no record was good.
    pub changes: Option<Changes>,
    pub rejected: Vec<RejectedRecord>,
}

/// Rows to add or upsert, and keys to delete.
pub(crate) struct Changes {
    pub rows: RecordBatch,
    pub deletes: Option<Deletes>,
    pub partial: Option<PartialRows>,
    /// How many CSV rows were skipped because they held no value.
    pub blank_rows: usize,
}

/// Keys to delete, and their order among the rows.
pub(crate) struct Deletes {
    /// The identifier columns of each key.
    pub keys: RecordBatch,
    /// For each row and each key, in the order of the input, whether it is a key.
    pub is_delete: Vec<bool>,
}

/// Which rows keep values of the rows that they replace.
pub(crate) struct PartialRows {
    pub unchanged: Unchanged,
    pub reject: RejectRow,
}

/// Rejects the record of the row at an index. Only the sink learns that there is no row to replace.
pub(crate) type RejectRow = Box<dyn Fn(usize, Error) -> Result<RejectedRecord> + Send + Sync>;

/// A record that cannot become a row of the table as the table is now.
pub(crate) struct RejectedRecord {
    pub error: Error,
    /// The name of the record's file, connection or partition.
    pub input: String,
    /// The record's line, row number or offset.
    pub position: i64,
    pub bytes: Vec<u8>,
    /// The record's index in a batch of messages.
    pub message: usize,
    /// The schema change that would make the record fit, if there is one.
    pub schema_change: Option<Box<SchemaChange>>,
}

impl Changes {
    /// Changes that only add `rows`.
    pub fn inserts(rows: RecordBatch) -> Self {
        Self { rows, deletes: None, partial: None, blank_rows: 0 }
    }

    pub fn delete_count(&self) -> usize {
        self.deletes.as_ref().map_or(0, |deletes| deletes.keys.num_rows())
    }
}
