//! Fills in the values that a source has left out of an upsert because they did not change.
//!
//! Such a value comes from the row that is being replaced: an earlier change of the same commit, which
//! the [journal] has, or else the row at the head. Reading the head is slow, so changes are held back,
//! and many are completed at once.

mod journal;
mod piece;
mod stored;

use std::collections::VecDeque;

use arrow_array::{BooleanArray, RecordBatch};
use calve_core::Result;
use journal::Journal;
use piece::{Change, Piece};
pub(crate) use stored::RowsRead;

use crate::{Commit, Context, Prepared, Preparer, Reservation, Table};

/// The held changes, the values that they take and the journal each get one in this many bytes of
/// the memory.
const MEMORY_SHARE: u64 = 16;

/// What the rows of a batch take from the rows that they replace.
#[derive(Clone, Debug, Default)]
pub struct Unchanged {
    /// Top-level columns by name, each with the rows whose value in it is only a placeholder.
    pub columns: Vec<(String, BooleanArray)>,
    /// For each row, the key that it had before. If that is another key, the row there is deleted.
    pub old_keys: Option<RecordBatch>,
}

/// Some held changes, in order and with all their values.
pub struct Completed {
    /// They are ready for the writer.
    pub changes: Prepared,
    /// The rows that were left out because they replace no row. Each is given by the number of its
    /// batch among those that were held together, and by its index in that batch.
    pub unmatched: Vec<(usize, usize)>,
}

struct Held {
    changes: Prepared,
    unchanged: Unchanged,
}

/// The changes of one upsert writer since its last commit.
pub struct Backfill {
    context: Context,
    journal: Journal,
    held: Vec<Held>,
    /// The held changes that are not completed yet.
    waiting: VecDeque<Change>,
    /// How many changes to complete at once. It falls where their values would not fit in memory.
    piece_len: usize,
    read: Vec<RowsRead>,
    memory: Reservation,
}

impl Backfill {
    /// A backfill that has seen no change.
    pub fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            journal: Journal::new(context, context.memory() / MEMORY_SHARE),
            held: Vec::new(),
            waiting: VecDeque::new(),
            piece_len: usize::MAX,
            read: Vec::new(),
            memory: context.pool().reservation(),
        }
    }

    /// Takes the next changes. Returns them if they can go to the writer at once, and otherwise holds
    /// them for [`complete`](Self::complete).
    pub fn push(
        &mut self,
        changes: Prepared,
        unchanged: Option<Unchanged>,
    ) -> Result<Option<Prepared>> {
        if unchanged.is_none() && self.held.is_empty() {
            return self.journal.push(&changes).map(|()| Some(changes));
        }
        let unchanged = unchanged.unwrap_or_default();
        self.waiting.extend(Change::all_of(self.held.len(), &changes, &unchanged)?);
        let old_keys = unchanged.old_keys.as_ref().map_or(0, RecordBatch::get_array_memory_size);
        let size = changes.size() + old_keys + changes.rows() * piece::CHANGE_BYTES;
        self.memory.resize(self.memory.bytes() + size as u64);
        self.held.push(Held { changes, unchanged });
        Ok(None)
    }

    /// Whether the held changes should be completed now, to free their memory.
    pub fn is_full(&self) -> bool {
        self.memory.bytes() > self.context.memory() / MEMORY_SHARE
    }

    /// Completes the next of the held changes, for which `preparer` made the batches. Returns `None`
    /// once all are done. If it `stops_at_unmatched`, such a row ends them, and the rest are dropped.
    pub async fn complete(
        &mut self,
        table: &Table,
        preparer: &Preparer,
        stops_at_unmatched: bool,
    ) -> Result<Option<Completed>> {
        let budget = self.context.memory() / MEMORY_SHARE;
        while !self.waiting.is_empty() {
            let len = self.piece_len.min(self.waiting.len());
            let changes = &self.waiting.make_contiguous()[..len];
            let piece = Piece::new(preparer, &self.held, changes)?;
            let budget = if len == 1 { u64::MAX } else { budget };
            let outcome = piece.complete(table, &self.journal, budget, stops_at_unmatched).await?;
            let Some((completed, read)) = outcome else {
                self.piece_len = len / 2;
                continue;
            };
            let has_stopped = stops_at_unmatched && !completed.unmatched.is_empty();
            self.waiting.drain(..if has_stopped { self.waiting.len() } else { len });
            self.read.extend(read);
            self.journal.push(&completed.changes)?;
            return Ok(Some(completed));
        }
        self.held.clear();
        self.piece_len = usize::MAX;
        self.memory.resize(0);
        Ok(None)
    }

    /// Makes `commit` depend on the stored rows that values came from, and starts afresh. Nothing may
    /// be held. The commit is [fenced](calve_core::ErrorKind::Fenced) if those rows have changed.
    pub fn finish(&mut self, commit: &mut Commit) {
        commit.rows_read = std::mem::replace(self, Self::new(&self.context.clone())).read;
    }
}
