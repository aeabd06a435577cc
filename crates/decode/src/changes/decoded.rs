//! What the records of a chunk do besides adding rows.

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use calve_core::{Error, Result};

use crate::Decoded;

/// The keys that a chunk deletes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deletes {
    /// The identifier columns of each deleted key.
    pub keys: RecordBatch,
    /// For each change in input order, whether it is a deleted key rather than a row.
    pub is_delete: Vec<bool>,
    /// For a chunk of messages, the index of the message that each key came from.
    pub messages: Vec<u32>,
    /// For each key, what its event says of the change in the source.
    pub origins: Vec<Origin>,
}

/// Where and when a change happened in the source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// The delete and the insert that make one change of key have the same. It is 0 if it is not known.
    pub id: u64,
    /// The time, in microseconds since the epoch.
    pub time_us: Option<i64>,
}

/// A change that depends on the row which the table has for its key.
#[derive(Debug)]
pub struct Dependent {
    /// The index of the change among the rows, or for a delete among the keys.
    pub index: usize,
    /// What it needs of that row.
    pub need: Need,
    /// The line of the change's record, or the index of its message.
    pub position: u64,
    /// The record, unless it is a message.
    pub bytes: Vec<u8>,
}

/// What a change needs of the row that it replaces.
#[derive(Debug)]
pub enum Need {
    /// The change is a row that lacks some values.
    Values {
        /// The names of the columns whose values did not change.
        columns: Vec<String>,
        /// The [id](Origin::id) of the delete of the row's old key, if its key may have changed.
        moved_by: Option<u64>,
        /// Whether the event itself shows that the key has changed.
        has_moved: bool,
    },
    /// The change is a delete whose key may be only a filler.
    Match {
        /// The values that the key's row must have.
        values: RecordBatch,
        /// Whether the key must have a row.
        needs_row: bool,
        /// Whether the next change is the new row of the same update.
        starts_update: bool,
    },
}

/// What a row of a history says of its event.
#[derive(Clone, Debug, Default)]
pub struct HistoryEntry {
    /// Debezium's letter for the operation.
    pub op: Option<char>,
    /// When the change happened in the source, in microseconds since the epoch.
    pub time_us: Option<i64>,
    /// The place in the source's log, as a JSON object.
    pub position: Option<String>,
    /// The columns that are null only because their values did not change.
    pub unchanged: Vec<String>,
}

impl Decoded {
    /// Concatenates `parts`, in order. Only the last may truncate. Returns `None` if there are none.
    pub fn concat(mut parts: Vec<Self>) -> Result<Option<Self>> {
        if parts.len() <= 1 {
            return Ok(parts.pop());
        }
        let concat = |batches: Vec<&RecordBatch>| {
            concat_batches(batches[0].schema_ref(), batches.iter().copied())
                .map_err(Error::internal)
        };
        let order = |part: &Self| match &part.deletes {
            Some(deletes) => deletes.is_delete.clone(),
            None => vec![false; part.batch.num_rows()],
        };
        let all = || parts.iter().filter_map(|part| part.deletes.as_ref());
        let deletes = all().next().map(|_| {
            concat(all().map(|deletes| &deletes.keys).collect()).map(|keys| Deletes {
                keys,
                is_delete: parts.iter().flat_map(order).collect(),
                messages: all().flat_map(|deletes| &deletes.messages).copied().collect(),
                origins: all().flat_map(|deletes| &deletes.origins).copied().collect(),
            })
        });
        let mut whole = Self::of(concat(parts.iter().map(|part| &part.batch).collect())?);
        whole.deletes = deletes.transpose()?;
        let (mut rows, mut keys) = (0, 0);
        for part in parts {
            whole.dependents.extend(part.dependents.into_iter().map(|dependent| {
                let before = if matches!(dependent.need, Need::Match { .. }) { keys } else { rows };
                Dependent { index: before + dependent.index, ..dependent }
            }));
            rows += part.batch.num_rows();
            keys += part.deletes.map_or(0, |deletes| deletes.keys.num_rows());
            whole.blank_rows += part.blank_rows;
            whole.messages.extend(part.messages);
            whole.history.extend(part.history);
            whole.source_tables.extend(part.source_tables);
            whole.truncate = part.truncate;
        }
        Ok(Some(whole))
    }
}
