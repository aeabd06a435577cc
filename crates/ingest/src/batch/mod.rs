//! The batches that pass through a job: raw from the source, and then decoded into changes.

mod changes;
mod envelopes;
pub(crate) mod headers;
pub(crate) mod history;
mod messages;
mod metadata;

use arrow_array::{BooleanArray, RecordBatch};
use calve_core::iceberg::spec::NestedFieldRef;
use calve_core::schema::fields_for;
use calve_core::{ErrorPlace, Result};
use calve_decode::Chunk;
pub(crate) use changes::{
    ChangeBatch, Changes, Deletes, Envelope, PartialRows, RejectRow, RejectedRecord, reject_from,
};
pub use headers::Header;
pub use messages::{LogMessage, MessageBatchBuilder, Partition};
pub(crate) use messages::{MessageBatch, MessagePolicy, topic_of};
#[cfg(feature = "kafka")]
pub(crate) use metadata::HEADERS_COLUMN;
pub use metadata::MessageField;
pub(crate) use metadata::MetadataColumns;

use crate::source::replay::ReplayedLetters;

/// The size of a batch of text. The text and the places of its values fit in one core's cache.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;

/// The columns that a typed input declares, or why a table cannot hold them.
pub(crate) type DeclaredColumns = Result<Vec<NestedFieldRef>>;

/// A position's key and its new value.
pub(crate) type Position = (String, String);

/// Records as a source sends them, with the positions that follow them.
///
/// Make a batch of messages with a [`MessageBatchBuilder`], and a batch of typed rows with
/// [`from_rows`](Self::from_rows). The default batch has no records, and can only move positions.
#[derive(Default)]
pub struct RawBatch {
    pub(crate) payload: Payload,
    /// The positions that hold only once the whole batch is committed.
    pub(crate) positions: Vec<Position>,
    /// It is set if the records are dead letters that are being replayed.
    pub(crate) letters: Option<Box<ReplayedLetters>>,
}

#[derive(Default)]
pub(crate) enum Payload {
    #[default]
    Empty,
    /// Whole records that were cut from a file or a connection.
    Text(Chunk),
    Messages(MessageBatch),
    Rows(RowBatch),
    /// The columns of a typed input, which comes before its rows and may have none.
    Columns(DeclaredColumns),
    /// Records that are known to be bad.
    Rejected(Vec<RejectedRecord>),
}

/// Rows of a typed input.
pub(crate) struct RowBatch {
    pub rows: RecordBatch,
    /// The name of the input.
    pub input: String,
    pub numbers: RowNumbers,
    /// The rows' columns, unless the input has declared them already.
    pub columns: Option<DeclaredColumns>,
    pub marks: Option<Box<RowMarks>>,
}

/// What makes typed rows into changes. Each part has an entry for every row. A value that is not
/// used must still suit its column.
#[derive(Clone, Debug, Default)]
pub struct RowMarks {
    /// The rows that only delete their key.
    pub deletes: Option<BooleanArray>,
    /// Columns by name, each with the rows that keep the value of the row that they replace.
    pub unchanged: Vec<(String, BooleanArray)>,
    /// The key that each row had before.
    pub old_keys: Option<RecordBatch>,
}

/// The numbers that rows have in their input, from 1.
pub(crate) enum RowNumbers {
    From(u64),
    Each(Vec<u64>),
}

impl RowBatch {
    pub fn number(&self, row: usize) -> u64 {
        match &self.numbers {
            RowNumbers::From(first) => first + row as u64,
            RowNumbers::Each(numbers) => numbers.get(row).copied().unwrap_or_default(),
        }
    }

    pub fn place(&self) -> ErrorPlace {
        let (first, last) = (self.number(0), self.number(self.rows.num_rows().saturating_sub(1)));
        ErrorPlace::Rows { input: self.input.clone(), first, last }
    }
}

impl From<Payload> for RawBatch {
    fn from(payload: Payload) -> Self {
        Self { payload, ..Self::default() }
    }
}

impl RawBatch {
    /// A batch of typed rows, whose columns go to the table's by name. Errors and dead letters name
    /// a row by `input` and its number, which is `first_row` for the first row.
    pub fn from_rows(input: impl Into<String>, first_row: u64, rows: RecordBatch) -> Self {
        let columns = Some(fields_for(rows.schema_ref().fields(), std::iter::repeat(false)));
        let numbers = RowNumbers::From(first_row);
        Payload::Rows(RowBatch { rows, input: input.into(), numbers, columns, marks: None }).into()
    }

    /// Makes a batch of typed rows into changes for an upsert.
    #[doc(hidden)]
    #[must_use]
    pub fn with_marks(mut self, marks: RowMarks) -> Self {
        if let Payload::Rows(rows) = &mut self.payload {
            rows.marks = Some(marks.into());
        }
        self
    }

    /// Makes the commit of this batch also set the job's position `key` to `value`. The source then
    /// finds that value in its [`Checkpoint`](crate::Checkpoint), and must resume after the batch.
    /// The keys `ledger` and `overwrite` are Calve's own, and are refused.
    #[must_use]
    pub fn with_position(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.positions.push((key.into(), value.to_string()));
        self
    }

    /// The positions after the whole batch, or else after the records before `first_rejected`.
    /// Returns `None` if the source has no position for the middle of this batch.
    pub(crate) fn positions(
        &self,
        first_rejected: Option<&RejectedRecord>,
    ) -> Option<Vec<Position>> {
        if first_rejected.is_some() && !self.positions.is_empty() {
            return None;
        }
        let mut positions = match &self.payload {
            Payload::Messages(messages) => {
                messages.next_offsets(first_rejected.map(|record| record.message))
            }
            _ => Vec::new(),
        };
        positions.extend_from_slice(&self.positions);
        Some(positions)
    }

    /// The size of the records in memory, in bytes.
    pub(crate) fn size(&self) -> usize {
        match &self.payload {
            Payload::Text(chunk) => chunk.bytes().len(),
            Payload::Messages(messages) => messages.bytes.len(),
            Payload::Rows(batch) => batch.rows.get_array_memory_size(),
            Payload::Rejected(records) => records.iter().map(|record| record.bytes.len()).sum(),
            Payload::Empty | Payload::Columns(_) => 0,
        }
    }

    /// Whether the batch holds anything but white space.
    pub(crate) fn has_records(&self) -> bool {
        match &self.payload {
            Payload::Text(chunk) => chunk.has_records(),
            Payload::Messages(messages) => !messages.bytes.trim_ascii().is_empty(),
            Payload::Rows(batch) => batch.rows.num_rows() > 0,
            Payload::Empty | Payload::Columns(_) | Payload::Rejected(_) => false,
        }
    }
}
