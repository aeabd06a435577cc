//! Completes the changes of an upsert that depend on the row which they replace: a row that lacks
//! its unchanged values, a soft delete, and a delete that must be checked.
//!
//! That row is an earlier change of the same commit, which the [journal] has, or else the row at the
//! head. Reading the head is slow, so changes are held back, and many are completed at once.

mod departed;
mod journal;
mod order;
mod piece;
mod replay;
mod stored;

use std::collections::VecDeque;

use arrow_array::{BooleanArray, RecordBatch};
use calve_core::Result;
use departed::Departed;
use foldhash::{HashMap, HashSet};
use journal::Journal;
pub use order::SetAside;
use piece::{Change, Piece};
pub(crate) use stored::RowsRead;

use crate::{Commit, Context, Prepared, Preparer, Reservation, Table};

/// The held changes, the values that they take, the journal and the departed rows each get one in
/// this many bytes of the memory.
const MEMORY_SHARE: u64 = 16;

/// How long one half of a change of key waits for the other to be read.
const MAX_WAIT_MS: i64 = 30_000;

/// What the changes of a batch need of the rows that they replace.
#[derive(Clone, Debug, Default)]
pub struct Unchanged {
    /// Top-level columns by name, each with the rows whose value in it is only a placeholder.
    pub columns: Vec<(String, BooleanArray)>,
    /// For each row, the key that it had before. If that is another key, the row there is deleted.
    pub old_keys: Option<RecordBatch>,
    /// Some rows by index, in order, each with the [origin](DeleteEvent::origin) of a delete. If its
    /// own key has no row, such a row takes its values from the row that the delete removed.
    pub moved: Vec<(usize, u64)>,
    /// For each delete, what is known of it. It may be empty, unless deletes are soft.
    pub deletes: Vec<DeleteEvent>,
    /// Some deletes by index, in order, each with a row of values that the deleted row must have.
    pub expected: Vec<(usize, RecordBatch)>,
    /// The memory that the caller keeps for as long as the batch is held, in bytes.
    pub extra_bytes: usize,
    /// Whether the delete that a row takes its values from may come after the row.
    pub is_unordered: bool,
}

/// What a source says of one delete.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeleteEvent {
    /// What the delete shares with the row that it may move to another key. With 0, that can only be
    /// the next row.
    pub origin: Option<u64>,
    /// Whether the delete is known to move its row, whose new key may then come much later.
    pub moves_row: bool,
    /// Whether a delete with [expected](Unchanged::expected) values fails if its key has no row.
    pub needs_row: bool,
    /// Whether the next change is the rest of the same update, and is left out if this one is.
    pub starts_update: bool,
    /// When the row was deleted, in microseconds since the epoch.
    pub time_us: i64,
}

/// Some held changes, in order and with all their values.
pub struct Completed {
    /// They are ready for the writer.
    pub changes: Prepared,
    /// The changes that were left out because they did not find the row that they need. Each is given
    /// by the number of its batch among those that are held, and by its index among that batch's changes.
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
    /// Whether a held change needs a row. If not, they are held only because they end in a delete.
    has_needs: bool,
    /// Whether `waiting` is in the order in which to complete it.
    is_arranged: bool,
    /// The origins of the held deletes.
    origins: HashSet<u64>,
    /// The origins of the deletes that held rows wait for, each with the time when that began.
    awaited: HashMap<u64, i64>,
    /// Since when the newest changes have been the first half of a change of key, if they are ordered.
    half_since: Option<i64>,
    departed: Departed,
    /// The column that says when a row was deleted, if deletes are soft.
    deleted_at: Option<String>,
    /// Whether the commit empties the table, so that the head has no rows to read.
    is_truncated: bool,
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
            has_needs: false,
            is_arranged: false,
            origins: HashSet::default(),
            awaited: HashMap::default(),
            half_since: None,
            departed: Departed::new(context, context.memory() / MEMORY_SHARE),
            deleted_at: None,
            is_truncated: false,
            read: Vec::new(),
            memory: context.pool().reservation(),
        }
    }

    /// Makes each delete keep its row, and set the timestamp `column`.
    #[must_use]
    pub fn with_soft_deletes(self, column: &str) -> Self {
        Self { deleted_at: Some(column.to_owned()), ..self }
    }

    /// Takes the next changes, and returns the oldest batches that can go to the writer as they are.
    /// It holds the others for [`complete`](Self::complete).
    pub fn push(&mut self, changes: Prepared, unchanged: Unchanged) -> Result<Vec<Prepared>> {
        self.has_needs |= !unchanged.columns.is_empty()
            || unchanged.old_keys.is_some()
            || !unchanged.expected.is_empty()
            || unchanged.deletes.iter().any(|delete| delete.moves_row)
            || (self.deleted_at.is_some() && changes.deletes() > 0);
        let mut released = Vec::new();
        if !self.has_needs && changes.batch().num_rows() > 0 {
            released.extend(self.held.drain(..).map(|held| held.changes));
            self.clear_held();
            self.departed.forget_unknown();
        }
        // The next batch may start with the second half of a change of key.
        let last_deletes = changes.keys()?.1.iter().rev().take_while(|is| **is).count();
        let mut last_deletes = unchanged.deletes.iter().rev().take(last_deletes).peekable();
        let may_move = last_deletes.peek().is_some_and(|delete| delete.origin.is_some());
        self.half_since = match last_deletes.any(|it| it.moves_row && !unchanged.is_unordered) {
            true => Some(self.context.host().now_ms()),
            false => self.half_since.filter(|_| changes.batch().num_rows() == 0),
        };
        if self.has_needs || may_move || !self.held.is_empty() {
            self.waiting.extend(Change::all_of(self.held.len(), &changes, &unchanged)?);
            let others = unchanged.expected.iter().map(|(_, row)| row).chain(&unchanged.old_keys);
            let size =
                changes.size() + changes.rows() * piece::CHANGE_BYTES + unchanged.extra_bytes;
            let size = size + others.map(RecordBatch::get_array_memory_size).sum::<usize>();
            self.memory.resize(self.memory.bytes() + size as u64);
            self.note_origins(&unchanged);
            self.is_arranged = false;
            self.held.push(Held { changes, unchanged });
        } else {
            released.push(changes);
        }
        released.iter().try_for_each(|changes| self.journal.push(changes)).map(|()| released)
    }

    fn note_origins(&mut self, unchanged: &Unchanged) {
        if !unchanged.is_unordered {
            return;
        }
        for origin in unchanged.deletes.iter().filter_map(|delete| delete.origin) {
            self.origins.insert(origin);
            self.awaited.remove(&origin);
        }
        for (_, origin) in &unchanged.moved {
            if !self.origins.contains(origin) && self.departed.get(*origin).is_none() {
                self.awaited.entry(*origin).or_insert_with(|| self.context.host().now_ms());
            }
        }
    }

    /// Whether the other half of a change of key may still come, so that a commit should wait for it.
    pub fn awaits_half(&self) -> bool {
        let since = self.awaited.values().chain(&self.half_since).min();
        since.is_some_and(|since| self.context.host().now_ms() < since + MAX_WAIT_MS)
    }

    /// Takes out the changes that wait for a delete, unless that would free little memory.
    pub fn set_aside(&mut self, preparer: &Preparer) -> Result<Vec<SetAside>> {
        if !self.awaits_half() {
            return Ok(Vec::new());
        }
        let all = Vec::from_iter(self.waiting.iter().copied());
        let (ready, blocked) = order::arrange(preparer, &self.held, all, &self.departed, true)?;
        if blocked.len() > 3 * ready.len() {
            return Ok(Vec::new());
        }
        (self.waiting, self.is_arranged) = (ready.into(), true);
        let by_batch = blocked.chunk_by(|a, b| a.batch == b.batch);
        by_batch.map(|it| order::set_aside(preparer, &self.held[it[0].batch], it)).collect()
    }

    /// Whether a held change may turn out to lack its row.
    pub fn has_needs(&self) -> bool {
        self.has_needs
    }

    fn clear_held(&mut self) {
        self.held.clear();
        self.waiting.clear();
        self.origins.clear();
        (self.piece_len, self.has_needs) = (usize::MAX, false);
        self.memory.resize(0);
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
        if !std::mem::replace(&mut self.is_arranged, true) {
            let all = std::mem::take(&mut self.waiting).into();
            self.waiting =
                order::arrange(preparer, &self.held, all, &self.departed, false)?.0.into();
            self.awaited.clear();
        }
        while !self.waiting.is_empty() {
            let len = self.piece_len.min(self.waiting.len());
            let budget = if len == 1 { u64::MAX } else { budget };
            let last = self.waiting[len - 1];
            let is_split = last.event(&self.held[last.batch].unchanged).starts_update;
            let len = (len + usize::from(is_split)).min(self.waiting.len());
            let (changes, later) = self.waiting.make_contiguous().split_at(len);
            let piece =
                Piece::new(preparer, &self.held, changes, later, self.deleted_at.as_deref())?;
            let head = (!self.is_truncated).then_some(table);
            let mut outcome = None;
            if let Some((versions, read)) = piece.look_up(head, &self.journal, budget).await? {
                let completed =
                    piece.replay(versions, &mut self.departed, budget, stops_at_unmatched)?;
                outcome = completed.map(|completed| (completed, read));
            }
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
        self.clear_held();
        Ok(None)
    }

    /// How many batches of changes there have been since the last commit.
    pub fn batch_count(&self) -> usize {
        self.journal.entries.len()
    }

    /// The keys of the changes in one of those batches.
    pub fn keys_of_batch(&self, index: usize) -> Result<RecordBatch> {
        self.journal.load(&self.journal.entries[index].keys)
    }

    /// Forgets all rows, since the next commit empties the table first. Nothing may be held.
    pub fn truncate(&mut self) {
        self.journal = Journal::new(&self.context, self.context.memory() / MEMORY_SHARE);
        (self.is_truncated, self.read) = (true, Vec::new());
    }

    /// Makes `commit` depend on the stored rows that values came from, and starts afresh. Nothing may
    /// be held. The commit is [fenced](calve_core::ErrorKind::Fenced) if those rows have changed.
    pub fn finish(&mut self, commit: &mut Commit) {
        self.half_since = None;
        self.journal = Journal::new(&self.context, self.context.memory() / MEMORY_SHARE);
        (self.is_truncated, commit.rows_read) = (false, std::mem::take(&mut self.read));
    }
}
