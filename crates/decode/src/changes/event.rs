//! Tells from the fields of a record which change it is, in any format.
//!
//! A record is skipped only if it is known to change no row.

use calve_core::{Setting, message};

use super::Source;
use crate::fault::{Fault, excerpt};
use crate::typed::Value;

/// The fields that flattening adds to say what became of a row. They are not columns.
pub(crate) const MARKERS: [&str; 2] = ["__deleted", "__op"];

/// One record that changes a table.
pub(crate) struct Event<'a> {
    /// Where the record lies in its chunk.
    pub start: usize,
    pub end: usize,
    /// The index of the event's message, if the chunk holds messages.
    pub message: Option<u32>,
    pub source: &'a Source,
    pub change: Change<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// A record that is not a change event.
    Row(&'a Value<'a>),
    /// The `op` is not known of a flattened row that lacks `__op`.
    Upsert {
        op: Option<u8>,
        before: Option<Value<'a>>,
        after: Value<'a>,
    },
    Delete {
        before: Option<Value<'a>>,
    },
    /// The key of a message that has no value.
    Tombstone(Value<'a>),
    Truncate,
}

impl<'a> Change<'a> {
    /// The row that shows the table's columns, or the key of a tombstone.
    pub fn row(&self) -> Option<Value<'a>> {
        match *self {
            Self::Row(row) => Some(*row),
            Self::Upsert { after: row, .. } | Self::Tombstone(row) => Some(row),
            Self::Delete { before } => before,
            Self::Truncate => None,
        }
    }
}

/// The fields that a record has shown so far, apart from `before` and `after`.
#[derive(Default)]
pub(super) struct Fields {
    op: Option<Result<u8, String>>,
    flat_op: Option<Result<u8, String>>,
    is_deleted: Option<bool>,
    has_rows: bool,
    has_transaction_status: bool,
    /// How many of the two fields with a transaction's counts the record has.
    transaction_counts: u8,
    has_ddl: bool,
    has_database: bool,
    has_source: bool,
    has_time: bool,
    /// Whether the record has any field that a heartbeat lacks.
    has_content: bool,
}

fn op(value: &Value<'_>) -> Result<u8, String> {
    match value.text().as_deref() {
        Some([op @ (b'c' | b'r' | b'u' | b'd' | b't' | b'm')]) => Ok(*op),
        other => Err(excerpt(other.unwrap_or(b"null"))),
    }
}

impl Fields {
    /// Notes a `source` whose fields the caller reads itself.
    pub fn set_source(&mut self) {
        (self.has_source, self.has_content) = (true, true);
    }

    #[inline]
    pub fn set(
        &mut self,
        name: &[u8],
        value: &Value<'_>,
        source: &mut Source,
    ) -> Result<(), Fault> {
        match name {
            b"ts_ms" | b"ts_us" | b"ts_ns" => {
                self.has_time = true;
                return Ok(());
            }
            b"op" => self.op = Some(op(value)),
            b"before" | b"after" => self.has_rows = true,
            b"databaseName" => self.has_database = true,
            b"source" => {
                self.has_source = value.is_object();
                value.for_each_named(|name, value| source.set(name, value))?;
            }
            b"ddl" | b"tableChanges" => self.has_ddl = true,
            b"status" => {
                self.has_transaction_status =
                    matches!(value.text().as_deref(), Some(b"BEGIN" | b"END"))
            }
            b"event_count" | b"data_collections" => {
                self.transaction_counts = self.transaction_counts.saturating_add(1)
            }
            b"__op" if !value.is_null() => self.flat_op = Some(op(value)),
            b"__deleted" => self.is_deleted = Some(value.render(true)? == b"true"),
            b"__ts_ms" | b"__ts_us" => {}
            [b'_', b'_', rest @ ..] => {
                source.set(rest.strip_prefix(b"source_").unwrap_or(rest), value)?
            }
            _ => {}
        }
        self.has_content = true;
        Ok(())
    }

    /// The change that `record` makes. `may_be_row` says that more than its fields shows it to be from
    /// Kafka Connect, so that it needs no mark to be a flattened row.
    pub fn into_change<'a>(
        self,
        record: Value<'a>,
        [before, after]: [Option<Value<'a>>; 2],
        may_be_row: bool,
    ) -> Result<Option<Change<'a>>, Fault> {
        let unknown = |op: String| Fault::new(0, format!("{op} is not an op of Debezium"));
        let flat_op = self.flat_op.transpose().map_err(unknown)?;
        let flattened = Change::Upsert { op: flat_op, before: None, after: record };
        match (flat_op, self.is_deleted) {
            (Some(b'd'), _) | (_, Some(true)) => {
                return Ok(Some(Change::Delete { before: Some(record) }));
            }
            (Some(b't'), _) => return Ok(Some(Change::Truncate)),
            (Some(b'm'), _) => return Ok(None),
            (Some(_), _) | (_, Some(false)) => return Ok(Some(flattened)),
            (None, None) => {}
        }
        // A flattened row may have columns with the names of an event's fields.
        let is_marker =
            self.has_transaction_status && self.transaction_counts > u8::from(may_be_row);
        let changes_no_row = is_marker
            || (self.has_ddl && (self.has_source || (self.has_database && !may_be_row)))
            || (self.has_time && !self.has_content);
        let op = self.op.filter(|_| self.has_rows || self.has_source || !may_be_row);
        let change = match (op.transpose().map_err(unknown)?, after) {
            (Some(b'm'), _) => return Ok(None),
            (None, None) if changes_no_row => return Ok(None),
            (None, _) if may_be_row && !(self.has_rows && self.has_source) => {
                return Ok(Some(flattened));
            }
            (None, _) => {
                return Err(Fault::new(0, "the record has no \"op\", so it is not a Debezium event")
                    .with_advice("For flattened rows, set the transform's delete.tombstone.handling.mode to rewrite, so that each has \"__deleted\".")
                    .with_advice(message!["For rows that are not Debezium's, pass ", Setting::Format.to("json"), "."]));
            }
            (Some(b't'), _) => Change::Truncate,
            (Some(b'd'), _) => Change::Delete { before },
            (op @ Some(b'u'), Some(after)) => Change::Upsert { op, before, after },
            (op, Some(after)) => Change::Upsert { op, before: None, after },
            (_, None) => return Err(Fault::new(0, "the event has no \"after\"")),
        };
        if ![before, after].iter().flatten().all(Value::is_object) {
            return Err(Fault::new(0, "\"before\" and \"after\" must be objects or null"));
        }
        Ok(Some(change))
    }
}
