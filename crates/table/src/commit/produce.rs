//! Produces the snapshot for each attempt at a commit, and cleans up after the last attempt.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use calve_core::expire::due_snapshots;
use calve_core::iceberg::TableUpdate;
use calve_core::iceberg::spec::{Snapshot, Summary};
use calve_core::manifest::{DataFile, ManifestFile};
use calve_core::positions::Positions;
use calve_core::snapshot::{STARTS_HISTORY, summarize};
use calve_core::{Error, ErrorKind, Result, TableMetadata, UpsertCounts};
use futures::{StreamExt, TryStreamExt};

use super::attempt::with_new_schema;
use super::edit::Edit;
use super::manifest_writer::ManifestWriter;
use super::receipts::Receipt;
use super::row_deletes::WrittenDeletes;
use super::{Attempt, Change, Commit, Draft, Landed, Overwrite, Progress, Purpose};
use crate::Table;
use crate::removals::{LAST_DELETE_PROPERTY, OVERWRITES_PROPERTY};
use crate::upsert::Replacement;

pub(crate) const WRITER_ID: &str = "calve.writer-id";
pub(crate) const BATCH_NUMBER: &str = "calve.batch";

/// The summary key that marks a snapshot whose writer runs table maintenance.
pub(crate) const MAINTAINS: &str = "calve.maintains";

/// Snapshots are expired only once one in this many is due, because deleting their files takes
/// round trips.
const EXPIRED_SHARE: usize = 50;

/// Files that may be older than this are checked for existence before they are committed, because
/// orphan file removal may have deleted them as abandoned.
const OLD_FILE_MS: u64 = 60_000;

/// How many existence checks run at once. The checks run while the manifests are being stored.
const CHECKS_AT_ONCE: usize = 64;

/// Finds the snapshot of this writer's batch `number` in the version that `table` is at.
pub(super) fn find_batch(table: &Table, number: u64) -> Option<&Arc<Snapshot>> {
    let marks = marks(table, number);
    table.metadata().snapshots().rfind(|snapshot| {
        let summary = &snapshot.summary().additional_properties;
        marks.iter().all(|(name, value)| summary.get(*name) == Some(value))
    })
}

fn marks(table: &Table, number: u64) -> [(&'static str, String); 2] {
    [(WRITER_ID, table.shared.writer_id.to_string()), (BATCH_NUMBER, number.to_string())]
}

/// One commit, with the state that lasts across its attempts.
pub(super) struct Batch {
    commit: Commit,
    /// The snapshot id, which is the same in every attempt.
    snapshot_id: i64,
    /// The batch number, which is the same in every attempt and in a commit that restores this
    /// batch.
    number: u64,
    /// Whether the batch was committed before, and the catalog lost it.
    is_restored: bool,
    /// Whether the batch must wait until an earlier commit, which the catalog lost, is restored.
    pub follows_lost_commit: bool,
    /// The search for the rows that an upsert replaces, once it has begun.
    replacement: Option<Replacement>,
    written_deletes: WrittenDeletes,
    manifest_writer: ManifestWriter,
    attempts: Vec<AttemptRecord>,
}

struct AttemptRecord {
    snapshot: Snapshot,
    /// The files written for this commit that the attempt's snapshot refers to.
    uses: HashSet<String>,
    expires: Vec<Arc<Snapshot>>,
}

impl Batch {
    pub fn new(table: &Table, commit: Commit) -> Self {
        let number = table.shared.batches.fetch_add(1, Ordering::Relaxed) + 1;
        Self::numbered(table, commit, number)
    }

    /// Prepares to commit the lost batch `number` again. The batch gets a new snapshot id, so that
    /// a follower that read the lost snapshot finds a gap, and does not skip the snapshots that
    /// replaced it.
    pub fn restored(table: &Table, commit: Commit, number: u64) -> Self {
        Self { is_restored: true, ..Self::numbered(table, commit, number) }
    }

    fn numbered(table: &Table, commit: Commit, number: u64) -> Self {
        let snapshot_id = table.new_snapshot_id();
        Self {
            commit,
            snapshot_id,
            number,
            is_restored: false,
            follows_lost_commit: false,
            replacement: None,
            written_deletes: WrittenDeletes::default(),
            manifest_writer: ManifestWriter::new(snapshot_id, table.context.uuid()),
            attempts: Vec::new(),
        }
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn was_attempted(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Whether the batch changes the table's rows. Losing a compaction loses no rows, and the next
    /// compaction repeats the work.
    fn changes_rows(&self) -> bool {
        let purpose = self.commit.rewrite.as_ref().map(|rewrite| &rewrite.purpose);
        !matches!(purpose, Some(Purpose::Compact { .. } | Purpose::ConvertEqualityDeletes { .. }))
    }

    /// Whether the batch may leave a key with no row.
    fn removes_rows(&self) -> bool {
        let purpose = self.commit.rewrite.as_ref().map(|rewrite| &rewrite.purpose);
        self.commit.deletes_keys
            || self.commit.overwrite.is_some()
            || matches!(purpose, Some(Purpose::Rows { .. }))
    }

    /// Remembers the batch, which has landed, in case the catalog loses it.
    pub fn keep_receipt(&self, table: &Table, progress: &Progress) {
        if self.changes_rows() {
            let sequence_number = self.find(table).map_or(0, |snapshot| snapshot.sequence_number());
            let version = progress.version.clone();
            let receipt = Receipt::new(table, self.number, sequence_number, version, &self.commit);
            let mut receipts = table.receipts();
            receipts.keep(receipt);
            if !self.is_restored {
                receipts.newest_ms = table.context.host().now_ms();
            }
        }
    }

    /// Deletes the files that the outcome has left unused, and returns the snapshot that landed.
    pub async fn clean_up(
        mut self,
        table: &Table,
        outcome: Result<()>,
        progress: &Progress,
    ) -> Result<Arc<Snapshot>> {
        let mut written = std::mem::take(&mut self.manifest_writer.written);
        written.append(&mut self.written_deletes.paths);
        let owned_files = self.commit.files.iter().filter(|_| !self.commit.is_borrowed);
        written.extend(owned_files.map(|file| file.path.clone()));
        written.dedup();
        if let Err(error) = outcome {
            if !progress.is_commit_state_unknown() {
                table.files().discard(written).await;
            }
            return Err(error);
        }
        let Some(snapshot) = self.find(table).cloned() else {
            // The snapshot landed and has expired since. Which attempt landed is not known, so the
            // files of all attempts are kept.
            let last =
                self.attempts.pop().ok_or_else(|| Error::internal("a commit made no attempt"))?;
            return Ok(Arc::new(last.snapshot));
        };
        if let Some(landed) =
            self.attempts.iter().find(|a| a.snapshot.manifest_list() == snapshot.manifest_list())
        {
            // Some catalogs let an unanswered attempt land even after a later attempt has landed.
            let kept =
                if progress.is_in_flight { &self.attempts } else { std::slice::from_ref(landed) };
            written.retain(|path| kept.iter().all(|attempt| !attempt.uses.contains(path)));
            table.files().discard(written).await;
            if !landed.expires.is_empty() {
                if progress.may_be_rebased {
                    table.warn_of_kept_files();
                } else if let Err(error) = table.delete_expired(&landed.expires).await {
                    tracing::warn!("could not clean up after expired snapshots: {error}");
                }
            }
        }
        Ok(snapshot)
    }

    fn find<'a>(&self, table: &'a Table) -> Option<&'a Arc<Snapshot>> {
        find_batch(table, self.number)
    }

    /// Whether the batch's files may have been in the store for longer than `OLD_FILE_MS`.
    fn is_old(&self, table: &Table) -> bool {
        let since_ms = table.receipts().newest_ms;
        self.is_restored || table.context.host().now_ms().abs_diff(since_ms) > OLD_FILE_MS
    }

    /// Returns the files whose existence is checked before the commit. A load with few files checks
    /// them at any age, because that adds no latency.
    fn files_to_check<'a>(&'a self, table: &Table, edit: &'a Edit) -> Vec<&'a DataFile> {
        let letters = self.commit.dead_letters.iter().flat_map(|letters| &letters.files);
        let is_due =
            self.is_old(table) || (!table.retries_forever && edit.added.len() <= CHECKS_AT_ONCE);
        edit.added.iter().map(|entry| &entry.file).chain(letters).filter(|_| is_due).collect()
    }

    /// Returns the positions of all jobs after this batch. Each attempt merges the batch's advance
    /// into the positions of the version that it builds on.
    fn positions(&self, table: &Table, edit: &Edit, now_ms: i64) -> Result<Positions> {
        let mut positions = table.positions()?;
        self.check_rollbacks(table, &positions)?;
        self.commit.advance.iter().chain(&edit.advance).try_for_each(|a| positions.advance(a))?;
        if let Some(letters) = &self.commit.dead_letters {
            positions.add_pending_dead_letters(
                letters.table,
                table.branch(),
                &letters.delivered,
                &letters.files,
                now_ms,
            );
        }
        Ok(positions)
    }

    fn check_rollbacks(&self, table: &Table, positions: &Positions) -> Result<()> {
        let Some((count, advance)) = self.commit.rollback_count.zip(self.commit.advance.as_ref())
        else {
            return Ok(());
        };
        let job = advance.job();
        if positions.rollback_count(table.metadata(), table.branch(), job)? != count {
            let why = format!("job {job:?} has been rolled back since this process resumed");
            return Err(Error::new(ErrorKind::Fenced, why));
        }
        Ok(())
    }

    /// Returns the table properties that go with the `positions` of `snapshot`, which is a child of
    /// the head of `table`: their copy, and after a rollback the job's count of rollbacks.
    fn positions_properties(
        &self,
        positions: &Positions,
        table: &Table,
        snapshot: &Snapshot,
    ) -> Result<TableUpdate> {
        let (metadata, branch) = (table.metadata(), table.branch());
        let before = table.positions()?;
        let mut rolled_back = before.rolled_back(metadata, branch);
        let mut properties = Vec::new();
        if let Some(advance) = &self.commit.advance
            && rolled_back.remove(advance.job())
        {
            properties.push(before.rollback_count_property(metadata, branch, advance.job())?);
        }
        properties.push(positions.for_property(snapshot, branch, rolled_back)?);
        Ok(TableUpdate::SetProperties { updates: properties.into_iter().collect() })
    }

    /// Returns the update of the properties that the commit sets or claims, if it has any.
    fn properties(&self, table: &Table, now_ms: i64) -> Result<Option<TableUpdate>> {
        let (metadata, Commit { properties, claims, .. }) = (table.metadata(), &self.commit);
        for (name, value) in claims {
            if let Some(other) = metadata.properties().get(name).filter(|other| other != value) {
                let why = format!("another writer has set the property {name} to {other:?}");
                return Err(Error::new(ErrorKind::Fenced, why));
            }
        }
        let mut updates = HashMap::from_iter(properties.clone().into_iter().chain(claims.clone()));
        let deleted_at =
            self.removes_rows().then_some(now_ms).or_else(|| table.last_foreign_delete_ms());
        if let Some(time) = deleted_at.filter(|_| table.schema().identifier_field_ids().len() > 0) {
            updates.insert(LAST_DELETE_PROPERTY.to_owned(), time.to_string());
        }
        if matches!(self.commit.overwrite, Some(Overwrite::Since { .. })) {
            updates.insert(
                OVERWRITES_PROPERTY.to_owned(),
                table.overwrite_count().saturating_add(1).to_string(),
            );
        }
        Ok((!updates.is_empty()).then_some(TableUpdate::SetProperties { updates }))
    }

    fn due_to_expire(&self, metadata: &TableMetadata, now_ms: i64) -> Result<Vec<Arc<Snapshot>>> {
        if !self.commit.expire || !metadata.properties().is_gc_enabled()? {
            return Ok(Vec::new());
        }
        let due = due_snapshots(metadata, now_ms)?;
        let is_enough = due.len() >= metadata.snapshots().count() / EXPIRED_SHARE;
        Ok(due
            .into_iter()
            .filter(|_| is_enough)
            .filter_map(|id| metadata.snapshot(id).cloned())
            .collect())
    }

    fn summary(&self, table: &Table, edit: &Edit, manifests: &[ManifestFile]) -> Result<Summary> {
        let added = Vec::from_iter(edit.added.iter().map(|entry| entry.file.clone()));
        let parent = table.head().map(|parent| parent.summary());
        let mut summary =
            summarize(table.metadata(), parent, edit.operation(), &added, &edit.removed())?;
        let kept = manifests.iter().filter(|m| m.added_snapshot_id != self.snapshot_id).count();
        // Java adds `manifests-replaced`, which the parent's counts show, and the metadata must stay small.
        let counts = [("manifests-created", manifests.len() - kept), ("manifests-kept", kept)];
        let flags = edit.marks.iter().copied().chain(self.commit.expire.then_some(MAINTAINS));
        let is_late_root = parent.is_none() && table.metadata().next_sequence_number() > 1;
        let flags = flags.chain(is_late_root.then_some(STARTS_HISTORY));
        let extra = counts.map(|(name, count)| (name, count.to_string())).into_iter();
        let extra = extra
            .chain(marks(table, self.number))
            .chain(edit.counts.into_iter().flat_map(UpsertCounts::summary))
            .chain(flags.map(|name| (name, "true".to_owned())));
        summary.additional_properties.extend(extra.map(|(name, value)| (name.to_owned(), value)));
        Ok(summary)
    }
}

async fn check_stored(table: &Table, location: String) -> Result<()> {
    if table.files().head(&location).await?.is_some() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::NotFound, "the file was deleted before it could be committed")
        .at(location)
        .with_hint("The removal of orphan files does that to a load that outlasts its age limit. Raise the limit, and load the rows again."))
}

impl Change for Batch {
    fn is_due(&mut self, table: &Table) -> Result<bool> {
        if (self.is_restored || self.was_attempted()) && self.find(table).is_some() {
            return Ok(false);
        }
        let lost = self.changes_rows().then(|| table.receipts().first_lost(table)).flatten();
        self.follows_lost_commit = lost.is_some_and(|lost| lost.number != self.number);
        match self.follows_lost_commit {
            true => Err(Error::internal("an earlier commit must be restored first")),
            false => Ok(true),
        }
    }

    async fn attempt(&mut self, table: &Table) -> Result<Attempt> {
        let (mut evolved, mut attempt) = with_new_schema(table)?;
        let now_ms = table.next_time_ms();
        // Check the positions first, so that a fenced batch reports that and not some other error.
        self.positions(table, &Edit::default(), now_ms)?;
        attempt.updates.extend(self.properties(table, now_ms)?);
        if let Some(base) = self.commit.read_at {
            Box::pin(super::overwrite::check_still_as_read(table, base)).await?;
        }
        for rows in &self.commit.rows_read {
            Box::pin(rows.check(table)).await?;
        }
        let id = self.snapshot_id;
        let parent = table.head();
        let branch = table.branch();
        let mut kept = Vec::new();
        if let Some(parent) = parent {
            kept = table.manifests(parent).await?;
            kept.retain(ManifestFile::may_have_live_files);
        }
        let written = &mut self.written_deletes;
        let edit = Edit::new(&mut evolved, &mut attempt, &self.commit, id, &kept, written);
        let mut edit = Box::pin(edit).await?;
        if self.replacement.is_none() && !self.commit.keys.is_empty() {
            self.replacement = Some(Replacement::new(self.commit.keys.clone())?);
        }
        if let Some(replacement) = &mut self.replacement {
            Box::pin(edit.replace_rows(&evolved, replacement, written)).await?;
        }
        let table = &evolved;
        let metadata = evolved.metadata();
        let positions = self.positions(table, &edit, now_ms)?;
        if self.is_old(table) {
            self.manifest_writer.forget_manifests();
        }
        let mut manifests = self.manifest_writer.manifests(table, &edit, kept).await?;
        let summary = self.summary(table, &edit, &manifests)?;

        // No file name is used twice: a put that timed out may still land, and would overwrite a
        // newer file of that name. Some table buckets take only the form that Java writes.
        let commit_id = self.manifest_writer.commit_id;
        let number = self.manifest_writer.written.len();
        let list = format!("{}/snap-{id}-{number}-{commit_id}.avro", table.folder("metadata"));
        let parent_id = parent.map(|parent| parent.snapshot_id());
        let draft =
            Draft { id, parent_id, time_ms: now_ms, summary, positions: &positions, list: &list };
        let (snapshot, bytes) = draft.finish(table, &mut manifests)?;
        let files = self.files_to_check(table, &edit).into_iter();
        let checks = Vec::from_iter(files.map(|file| check_stored(table, file.path.clone())));
        let checks = futures::stream::iter(checks).buffer_unordered(CHECKS_AT_ONCE);
        let store = self.manifest_writer.store(table, Some((list.clone(), bytes.clone())));
        let (stored_list, checked) = futures::join!(store, checks.try_collect::<()>());
        stored_list.and(checked)?;
        if let Ok(mut last) = table.shared.last_list.lock() {
            *last = Some((list.clone(), bytes));
        }
        let created = manifests.into_iter().filter(|manifest| manifest.added_snapshot_id == id);
        let files = edit.added.into_iter().map(|entry| entry.file.path);
        let uses = created.map(|manifest| manifest.path).chain(files).chain([list]).collect();
        let expires = self.due_to_expire(metadata, now_ms)?;
        attempt.move_head(metadata, branch, snapshot.clone());
        if Positions::are_listed(&snapshot)? {
            attempt.updates.push(self.positions_properties(&positions, table, &snapshot)?);
            attempt.updates.extend(self.commit.pins.updates(metadata, &snapshot, &positions)?);
        }
        attempt.expire(metadata, &expires);
        self.attempts.push(AttemptRecord { snapshot, uses, expires });
        Ok(attempt)
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        if self.find(table).is_some() {
            return Ok(Landed::Yes);
        }
        // An attempt cannot have landed and expired if its sequence number is still free, or
        // belongs to another snapshot. Format v1 has no sequence numbers, so parent ids are
        // compared, and a rollback can make those misleading.
        let metadata = table.metadata();
        let head = table.head();
        let is_settled =
            |AttemptRecord { snapshot, .. }: &AttemptRecord| match snapshot.sequence_number() {
                0 => {
                    let parent = snapshot.parent_snapshot_id();
                    head.map(|head| head.snapshot_id()) == parent
                        || metadata.ancestors(head).any(|s| s.parent_snapshot_id() == parent)
                }
                sequence_number => {
                    metadata.next_sequence_number() <= sequence_number
                        || metadata.snapshots().any(|s| s.sequence_number() == sequence_number)
                }
            };
        let Some(head) = head.filter(|_| !self.attempts.iter().all(is_settled)) else {
            return Ok(Landed::No);
        };
        let id = self.snapshot_id;
        let ours = table
            .entries(table.manifests(head).await?, move |e| (e.snapshot_id == id).then_some(()))
            .await?;
        let has_fence = self.commit.advance.as_ref().is_some_and(|advance| !advance.is_empty());
        Ok(match (ours.is_empty(), has_fence) {
            (false, _) => Landed::Yes,
            (true, true) => Landed::PositionsTell,
            (true, false) => Landed::CannotTell,
        })
    }
}
