//! What a decoder makes of a raw batch.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use calve_core::{Error, Result, Setting, message};
use calve_decode::{Chunk, Origin, SchemaChange};
use calve_table::Unchanged;

/// The changes that a raw batch's records make, and the records that were rejected.
///
/// Unless the job has a dead-letter table, decoding ends at the first rejected record.
#[derive(Default)]
pub(crate) struct ChangeBatch {
    /// There are none if no record was good, and several if some end with a truncate.
    pub changes: Vec<Changes>,
    pub rejected: Vec<RejectedRecord>,
}

/// Rows to add or upsert, and keys to delete.
pub(crate) struct Changes {
    pub rows: RecordBatch,
    pub deletes: Option<Deletes>,
    pub partial: Option<PartialRows>,
    /// How many CSV rows were skipped because they held no value.
    pub blank_rows: usize,
    /// For a batch of messages, the index of each row's message.
    pub messages: Vec<u32>,
    /// The tables that change events come from.
    pub source_tables: BTreeSet<String>,
    /// It is set if the source table was truncated after these changes.
    pub truncate: Option<Origin>,
}

/// Keys to delete, and their order among the rows.
pub(crate) struct Deletes {
    /// The identifier columns of each key.
    pub keys: RecordBatch,
    /// For each row and each key, in the order of the input, whether it is a key.
    pub is_delete: Vec<bool>,
    /// For a batch of messages, the index of each key's message.
    pub messages: Vec<u32>,
}

/// What some changes need of the rows that they replace.
pub(crate) struct PartialRows {
    pub unchanged: Unchanged,
    pub reject: RejectRow,
}

/// Rejects the record of the change at an index. Only the sink learns that the row it needs is missing.
pub(crate) type RejectRow = Box<dyn Fn(usize) -> Result<RejectedRecord> + Send + Sync>;

/// Rejects the changes that have an index in `records`. No other can lack its row.
pub(crate) fn reject_from(records: BTreeMap<usize, RejectedRecord>) -> RejectRow {
    Box::new(move |at| {
        records.get(&at).cloned().ok_or_else(|| Error::internal("a whole row lacks a value"))
    })
}

/// A record that cannot become a row of the table as the table is now.
#[derive(Clone)]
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
    pub envelope: Option<Box<Envelope>>,
    /// The header of the record's CSV input.
    pub csv_header: Option<String>,
    /// Whether the record's table is for another value with the same name.
    pub is_stranger: bool,
}

/// What a message has besides its value.
#[derive(Clone)]
pub(crate) struct Envelope {
    pub key: Option<Vec<u8>>,
    /// The [encoded](super::headers::encode) headers.
    pub headers: Vec<u8>,
    pub timestamp_ms: Option<i64>,
    pub is_tombstone: bool,
}

impl RejectedRecord {
    pub fn new(error: Error, input: String, position: i64, bytes: Vec<u8>) -> Self {
        Self {
            error,
            input,
            position,
            bytes,
            message: 0,
            schema_change: None,
            envelope: None,
            csv_header: None,
            is_stranger: false,
        }
    }

    /// Rejects the record `bytes`, which is on a `line` of the input of `chunk`.
    pub fn of_line(chunk: &Chunk, line: u64, bytes: Vec<u8>, error: Error) -> Self {
        let rejected = Self::new(error, chunk.source().to_owned(), line as i64, bytes);
        Self { csv_header: chunk.header(), ..rejected }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.position == other.position && self.input == other.input
    }

    /// The error with which the record stops a job that has no dead-letter table.
    pub fn to_bad_input(&self) -> Error {
        let set_aside = Setting::DeadLetters.to("TABLE");
        self.error.clone().with_advice(message!["Pass ", set_aside, " to set such records aside."])
    }
}

impl Changes {
    /// Changes that only add `rows`.
    pub fn inserts(rows: RecordBatch) -> Self {
        Self {
            rows,
            deletes: None,
            partial: None,
            blank_rows: 0,
            messages: Vec::new(),
            source_tables: BTreeSet::new(),
            truncate: None,
        }
    }

    pub fn delete_count(&self) -> usize {
        self.deletes.as_ref().map_or(0, |deletes| deletes.keys.num_rows())
    }
}
