//! Commits: the [`Commit`] type, and the methods of a table that commit.
//!
//! Every attempt carries the same writer id and batch number in its snapshot summary, and every
//! reload looks for that pair. So a lost reply never duplicates a batch, whatever the catalog said.
//! Files are deleted only when no attempt can have landed or can still land.

mod alter;
mod apply;
mod attempt;
mod clock;
mod edit;
mod expire;
mod manifest_writer;
mod origins;
mod overwrite;
mod pins;
mod produce;
mod receipts;
mod restore;
mod retry;
mod rewrite;
mod row_deletes;
mod snapshot;
mod watermarks;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use apply::{Change, Landed, Progress};
pub(crate) use attempt::Attempt;
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, DataFile};
use calve_core::positions::pins::PinChange;
use calve_core::positions::{Advance, Delivered};
use calve_core::properties::UpsertMethod;
use calve_core::{Error, ErrorKind, Result, UpsertCounts};
use futures::future::try_join_all;
pub(crate) use origins::{Input, Origins};
pub use overwrite::{OVERWRITE_KEY, Overwrite, Scope};
use produce::Batch;
pub(crate) use produce::{BATCH_NUMBER, MAINTAINS, WRITER_ID};
pub(crate) use receipts::Receipts;
pub(crate) use retry::{Retries, backoff};
pub(crate) use rewrite::{Basis, Purpose, Rewrite, RewriteValidator, Searched};
pub(crate) use snapshot::Draft;
use uuid::Uuid;

use crate::Table;
use crate::backfill::RowsRead;

/// Key files up to this size are kept in memory, in case the catalog loses their commit.
const MAX_KEPT_KEY_BYTES: u64 = 8 << 20;

/// What one snapshot does to a branch. A commit is atomic.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Commit {
    /// The files that one call of [`Writer::finish`](crate::Writer::finish) returned.
    pub files: Vec<DataFile>,
    /// Which rows the files replace, if any.
    pub overwrite: Option<Overwrite>,
    /// The source positions that the files' rows came from. The commit is
    /// [fenced](ErrorKind::Fenced) if the table's positions no longer match the start of this
    /// advance.
    pub advance: Option<Advance>,
    /// The rejected records in that range of source positions.
    #[doc(hidden)]
    pub dead_letters: Option<DeadLetters>,
    /// How many rollbacks had moved the advance's job back when it last resumed. If this is set, the
    /// commit is [fenced](ErrorKind::Fenced) by any rollback since.
    #[doc(hidden)]
    pub rollback_count: Option<u64>,
    /// The head at which the writer has read the table, if the commit depends on that. It is then
    /// [fenced](ErrorKind::Fenced) by any change of the rows since.
    #[doc(hidden)]
    pub read_at: Option<Option<i64>>,
    /// Whether an upsert deletes any key.
    #[doc(hidden)]
    pub deletes_keys: bool,
    /// Table properties to set.
    #[doc(hidden)]
    pub properties: BTreeMap<String, String>,
    /// Table properties to set. The commit is [fenced](ErrorKind::Fenced) if one has another value.
    #[doc(hidden)]
    pub claims: BTreeMap<String, String>,
    /// The files that the advance's positions name.
    #[doc(hidden)]
    pub pins: PinChange,
    /// Whether to expire the snapshots that the table's retention no longer keeps.
    pub expire: bool,
    /// Whether another table's commit refers to these files, so that they must never be deleted.
    pub(crate) is_borrowed: bool,
    /// Files that replace other files. A failed commit never deletes a rewrite's output.
    pub(crate) rewrite: Option<Rewrite>,
    /// The key files of an upsert, whose stored rows are to be deleted by position.
    pub(crate) keys: Vec<DataFile>,
    /// The counts of an upsert that is committed as a rewrite.
    pub(crate) counts: Option<UpsertCounts>,
    /// The stored rows that the files' rows have taken values from.
    pub(crate) rows_read: Vec<RowsRead>,
}

/// Rejected records that a commit sets aside. [`Table::deliver_dead_letters`] then appends them to
/// the dead-letter table.
#[derive(Clone, Debug)]
pub struct DeadLetters {
    /// The UUID of the dead-letter table.
    pub table: Uuid,
    /// The batches that the dead-letter table is known to hold already.
    pub delivered: Delivered,
    /// Files from a writer of the dead-letter table.
    pub files: Vec<DataFile>,
}

/// The creation of a table with no rows.
struct Create(Option<Uuid>);

impl Change for Create {
    async fn attempt(&mut self, _: &Table) -> Result<Attempt> {
        Ok(Attempt::default())
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        match table.creation {
            Some(_) => Ok(Landed::No),
            None if table.metadata().uuid() == self.0 => Ok(Landed::Yes),
            None => {
                Err(Error::new(ErrorKind::Conflict, "the table was just created by another writer"))
            }
        }
    }
}

impl Table {
    /// Creates a staged table, with no rows. Fails with a conflict if another writer created the
    /// table first.
    pub async fn create(&mut self) -> Result<()> {
        match self.creation {
            Some(_) => self.apply(&mut Create(self.metadata().uuid())).await.map(drop),
            None => Ok(()),
        }
    }

    /// Adds `files` to the branch in one snapshot, and creates the table if it is staged.
    ///
    /// The files are deleted if the commit fails, unless it fails with
    /// [`ErrorKind::UnknownOutcome`].
    pub async fn append(&mut self, files: Vec<DataFile>) -> Result<Arc<Snapshot>> {
        self.commit(Commit { files, ..Commit::default() }).await
    }

    /// As [`append`](Self::append), with source positions and any change of schema.
    pub async fn commit(&mut self, mut commit: Commit) -> Result<Arc<Snapshot>> {
        let pins_later = self.catalog.may_rebase() && !commit.pins.add.is_empty();
        let pins = pins_later.then(|| std::mem::take(&mut commit.pins));
        let snapshot = self.commit_by_method(commit).await?;
        if let Some(pins) = pins {
            Box::pin(self.pin_if_possible(pins)).await;
        }
        Ok(snapshot)
    }

    async fn commit_by_method(&mut self, commit: Commit) -> Result<Arc<Snapshot>> {
        let has_deletes = commit.files.iter().any(|file| file.content != Content::Data);
        match has_deletes.then(|| self.metadata().properties().upsert_method()).transpose()? {
            Some(UpsertMethod::PositionDeletes) => Box::pin(self.commit_by_position(commit)).await,
            Some(UpsertMethod::CopyOnWrite) => Box::pin(self.copy_on_write(commit)).await,
            Some(UpsertMethod::EqualityDeletes) | None => Box::pin(self.commit_as_is(commit)).await,
        }
    }

    /// Commits an upsert without its key files, which are then deleted.
    async fn commit_by_position(&mut self, mut commit: Commit) -> Result<Arc<Snapshot>> {
        let is_key_file = |file: &mut DataFile| file.content == Content::EqualityDeletes;
        let keys = Vec::from_iter(commit.files.extract_if(.., is_key_file));
        commit.keys.clone_from(&keys);
        let reader = self.clone();
        let fit = keys.iter().map(|file| file.size).sum::<u64>() <= MAX_KEPT_KEY_BYTES;
        let kept = keys.iter().filter(|_| fit);
        let reads = Vec::from_iter(kept.map(|file| reader.fetch(&file.path, 0..file.size)));
        let batch = Batch::new(self, commit);
        let number = batch.number();
        let (outcome, contents) = futures::join!(self.commit_batch(batch), try_join_all(reads));
        self.receipts().keep_key_files(number, &contents.unwrap_or_default());
        self.discard(keys).await;
        outcome
    }

    pub(crate) async fn commit_as_is(&mut self, commit: Commit) -> Result<Arc<Snapshot>> {
        self.commit_batch(Batch::new(self, commit)).await
    }

    async fn commit_batch(&mut self, mut batch: Batch) -> Result<Arc<Snapshot>> {
        let mut progress = Progress::default();
        let result = loop {
            match self.resume(&mut batch, &mut progress).await {
                Err(_) if batch.follows_lost_commit => match self.restore_lost().await {
                    Ok(()) => batch.follows_lost_commit = false,
                    Err(error) => break Err(error),
                },
                other => break other,
            }
        };
        if result.is_ok() {
            batch.keep_receipt(self, &progress);
            self.evolution = None;
        }
        batch.clean_up(self, result, &progress).await
    }

    /// Deletes files that a [`Writer`](crate::Writer) handed over, and that will not be committed.
    pub async fn discard(&self, files: Vec<DataFile>) {
        self.files().discard(files.into_iter().map(|file| file.path).collect()).await;
    }
}
