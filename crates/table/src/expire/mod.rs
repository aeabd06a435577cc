//! Expires snapshots, reloads the table, and deletes the files that are no longer reachable.
//!
//! Once the commit has landed, nothing in the table leads to those files. So the metadata that the
//! commit replaces is first saved as a journal, which is deleted only after the files. A run that
//! is killed leaves its journal to the next run. A journal never causes a deletion by itself: it
//! only names candidates for deletion.

mod candidates;
mod orphans;
mod purge;
mod reach;

use std::collections::HashSet;
use std::sync::Arc;

use calve_core::expire::{Expiry, Limits};
use calve_core::manifest::ManifestEntry;
use calve_core::{Error, ErrorKind, Result, TableMetadata};
pub(crate) use candidates::{DeleteCandidates, FileKind};
use futures::{StreamExt, TryStreamExt};
pub use orphans::{ORPHAN_AGE, SAFE_ORPHAN_AGE};
pub(crate) use reach::SIDE_FOLDER;

use crate::Table;
use crate::commit::{Attempt, Change, Landed};

/// How many files are deleted at once.
const DELETES_AT_ONCE: usize = 16;

/// What an expiry removed, or would remove.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExpireReport {
    /// The branches and the tags that had outlived their age limit.
    pub refs: Vec<String>,
    /// The ids of the expired snapshots.
    pub snapshots: Vec<i64>,
    /// The locations of the deleted files.
    pub files: Vec<String>,
}

struct Expiring {
    limits: Limits,
    /// What the last attempt removes.
    expiry: Expiry,
    /// The metadata versions that the store refused to save as journals.
    unsaved: Vec<Arc<TableMetadata>>,
    /// The locations of the saved journals.
    saved: Vec<String>,
}

impl Change for Expiring {
    async fn attempt(&mut self, table: &Table) -> Result<Attempt> {
        let metadata = table.metadata();
        let mut attempt = Attempt::default();
        table.check_deletable()?;
        self.expiry = Expiry::plan(metadata, self.limits, table.context.host().now_ms())?;
        metadata.refs().keys().for_each(|name| attempt.require_unmoved(metadata, name));
        attempt.updates = self.expiry.updates(metadata)?;
        let journal = format!("{}/{}.json.gz", table.journal_folder(), table.context.uuid());
        // A table bucket takes no file outside its data and metadata folders.
        if let Err(error) = table.files().put(&journal, metadata.to_bytes(true)?.into()).await {
            tracing::warn!("if this expiry is stopped, it leaves orphan files: {error}");
            self.unsaved.push(metadata.clone());
        } else {
            self.saved.push(journal);
        }
        Ok(attempt)
    }

    async fn landed(&self, table: &Table) -> Result<Landed> {
        let metadata = table.metadata();
        let Expiry { refs, snapshots, .. } = &self.expiry;
        let is_done = refs.iter().all(|name| !metadata.refs().contains_key(name))
            && snapshots.iter().all(|id| metadata.snapshot(*id).is_none());
        Ok(if is_done { Landed::Yes } else { Landed::No })
    }
}

impl Table {
    /// Removes the refs and the snapshots that retention no longer keeps, and deletes the files
    /// that only those snapshots used. Also finishes the work of earlier runs that were stopped.
    pub async fn expire(&mut self, limits: Limits) -> Result<ExpireReport> {
        self.check_deletable()?;
        self.refresh().await?;
        let expiry = Expiry::plan(self.metadata(), limits, self.context.host().now_ms())?;
        let mut expiring = Expiring { limits, expiry, unsaved: Vec::new(), saved: Vec::new() };
        if !expiring.expiry.is_empty() && self.apply(&mut expiring).await?.may_be_rebased {
            self.warn_of_kept_files();
            // Delete the journals, or a later run would delete the files that they name.
            self.delete_all(expiring.saved).await?;
            return Ok(report(expiring.expiry, Vec::new()));
        }
        // The journals are read before the table is refreshed, so that no journal holds a snapshot
        // that is merely newer than the loaded table.
        let (journals, mut earlier) = self.read_journals().await?;
        earlier.append(&mut expiring.unsaved);
        self.refresh().await?;
        self.check_deletable()?;
        let unused = self.find_unreachable(earlier).await?;
        for chunk in unused.chunk_by(|a, b| a.0 == b.0) {
            self.delete_all(chunk.iter().map(|(_, location)| location.clone()).collect()).await?;
        }
        self.delete_all(journals).await?;
        Ok(report(expiring.expiry, unused))
    }

    /// Returns what [`expire`](Self::expire) would remove. Nothing is changed.
    pub async fn plan_expiry(&self, limits: Limits) -> Result<ExpireReport> {
        self.check_deletable()?;
        let (_, mut earlier) = self.read_journals().await?;
        let mut after = self.clone();
        after.refresh().await?;
        let before = after.metadata().clone();
        let expiry = Expiry::plan(&before, limits, self.context.host().now_ms())?;
        after.state.metadata = Arc::new(before.updated(&expiry.updates(&before)?, None, 0)?);
        earlier.push(before);
        Ok(report(expiry, after.find_unreachable(earlier).await?))
    }

    /// Warns that no file was deleted after an expiry that may have been rebased. A catalog that
    /// applies an expiry on top of a new tag removes the tag with its snapshot.
    pub(crate) fn warn_of_kept_files(&self) {
        let earlier = self.metadata().metadata_log().last();
        let earlier = earlier.map_or("the earlier metadata", |entry| &entry.metadata_file);
        tracing::warn!(
            "another commit may have come just before the expiry, so no file was deleted; a tag or a branch that it made of an expired snapshot is only in {earlier}"
        );
    }

    pub(crate) fn check_deletable(&self) -> Result<()> {
        self.check_writable()?;
        if self.metadata().properties().is_gc_enabled()? {
            return Ok(());
        }
        Err(Error::unsupported("the table has gc.enabled=false, so nothing is deleted from it")
            .with_hint("Its files may belong to another table too."))
    }

    async fn delete_all(&self, locations: Vec<String>) -> Result<()> {
        let delete = |location: String| async move { self.files().delete(&location).await };
        let all = futures::stream::iter(locations).map(Ok);
        all.try_for_each_concurrent(DELETES_AT_ONCE, delete).await
    }

    fn journal_folder(&self) -> String {
        format!("{}/{SIDE_FOLDER}/expiring", self.metadata().location())
    }

    /// Returns the locations of this table's journals, and the metadata versions in them.
    async fn read_journals(&self) -> Result<(Vec<String>, Vec<Arc<TableMetadata>>)> {
        let (mut locations, mut versions) = (Vec::new(), Vec::new());
        let listed = self.files().list_all(&self.journal_folder()).await?.into_iter();
        for (location, _) in listed.filter(|(location, _)| location.ends_with(".json.gz")) {
            let bytes = match self.files().get(&location).await {
                // Another run has finished with the journal and deleted it.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other?,
            };
            let version = TableMetadata::from_bytes(&bytes).map_err(|error| error.at(&location))?;
            if version.uuid() == self.metadata().uuid() {
                versions.push(Arc::new(version));
                locations.push(location);
            }
        }
        Ok((locations, versions))
    }

    /// Returns the files that are reachable from the `earlier` versions, and not from this version.
    async fn find_unreachable(
        &self,
        earlier: Vec<Arc<TableMetadata>>,
    ) -> Result<Vec<(FileKind, String)>> {
        let mut seen: HashSet<i64> = self.metadata().snapshots().map(|s| s.snapshot_id()).collect();
        let mut candidates = DeleteCandidates::default();
        let mut expired = Vec::new();
        for metadata in earlier {
            let gone = metadata.snapshots().filter(|snapshot| seen.insert(snapshot.snapshot_id()));
            let gone = Vec::from_iter(gone.cloned());
            let mut then = self.clone();
            // A rollback may have brought back the positions that name a released ledger.
            let mut statistics = metadata.statistics_files()?;
            self.retain_unnamed(&mut statistics)?;
            statistics.into_iter().for_each(|file| candidates.add(FileKind::Content, file));
            then.state.metadata = metadata;
            then.add_all_candidates(&gone, &mut candidates).await?;
            expired.extend(gone);
        }
        if expired.is_empty() {
            return Ok(Vec::new());
        }
        self.add_side_file_candidates(&expired, &mut candidates).await?;
        self.mark_reachable(&mut candidates, ManifestEntry::is_live).await?;
        self.find_unused(candidates).await
    }

    /// Returns the candidates that are certainly not in use.
    pub(crate) async fn find_unused(
        &self,
        candidates: DeleteCandidates,
    ) -> Result<Vec<(FileKind, String)>> {
        let classified = candidates.classify(self.files()).await?;
        if let [(candidate, used), ..] = &classified.ambiguous[..] {
            let count = classified.ambiguous.len();
            tracing::warn!("kept {count} files that may be in use: {candidate:?} may be {used:?}");
        }
        Ok(classified.unused)
    }
}

fn report(expiry: Expiry, unused: Vec<(FileKind, String)>) -> ExpireReport {
    let files = unused.into_iter().map(|(_, location)| location).collect();
    ExpireReport { refs: expiry.refs, snapshots: expiry.snapshots, files }
}
