//! Commits an upsert with no delete files, by rewriting the data files that hold its keys.

use std::sync::Arc;

use calve_core::deletes::{DeleteIndex, Positions};
use calve_core::evolve::covers;
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, DataFile, ManifestEntry};
use calve_core::{ErrorKind, Result};

use crate::commit::{Basis, Purpose, Rewrite, RewriteValidator};
use crate::live::LiveFiles;
use crate::upsert::Replacement;
use crate::{Commit, Table};

/// How many times a load repeats its search because other writers changed the files. A stream has
/// no limit.
const MAX_RETRIES: usize = 100;

/// Returns a manifest entry for an uncommitted file, as if the file had been committed.
fn entry(file: &DataFile) -> ManifestEntry {
    let mut entry = ManifestEntry::added(0, file.clone());
    entry.sequence_number = 0;
    entry
}

impl Table {
    pub(crate) async fn copy_on_write(&mut self, mut commit: Commit) -> Result<Arc<Snapshot>> {
        let mut unused =
            Vec::from_iter(commit.files.extract_if(.., |file| file.content != Content::Data));
        let outcome = self.commit_rewritten(&mut commit, &mut unused).await;
        // A fenced batch may have landed in an earlier attempt.
        let may_be_in = |kind| matches!(kind, ErrorKind::UnknownOutcome | ErrorKind::Fenced);
        if outcome.as_ref().is_err_and(|error| !may_be_in(error.kind())) {
            unused.append(&mut commit.files);
        }
        self.discard(unused).await;
        outcome
    }

    /// `unused` starts as the upsert's delete files, and gains every file that is not committed.
    async fn commit_rewritten(
        &mut self,
        commit: &mut Commit,
        unused: &mut Vec<DataFile>,
    ) -> Result<Arc<Snapshot>> {
        let of = |content| unused.iter().filter(move |file| file.content == content);
        let superseded = DeleteIndex::new(self.metadata(), of(Content::PositionDeletes).map(entry));
        let mut replacement = Replacement::new(of(Content::EqualityDeletes).cloned().collect())?;
        let new_entries = Vec::from_iter(commit.files.iter().map(entry));
        let has_deletes = |entry: &&ManifestEntry| superseded.applying(entry).next().is_some();
        let inputs = new_entries.iter().filter(has_deletes).map(|entry| (entry, Positions::new()));
        let cleaned = self.rewrite_without(inputs.collect(), &superseded).await?;
        unused.extend(
            commit
                .files
                .extract_if(.., |file| cleaned.inputs.iter().any(|(path, _)| *path == file.path)),
        );
        commit.files.extend(cleaned.outputs);
        // An overwrite removes the stored rows, whatever their keys.
        if commit.overwrite.is_some() {
            return self.commit_as_is(Commit { is_borrowed: true, ..commit.clone() }).await;
        }
        let mut retries = 0;
        loop {
            self.refresh_with_retries().await?;
            // Another writer may have added our columns and more, which the rewritten rows must keep.
            if covers(self.metadata().schema(), self.schema()) {
                self.abandon_evolution();
            }
            let live = self.live_files().await?;
            let (basis, removed) = match self.rewrite_replaced(&mut replacement, &live).await {
                // The files may have been compacted, and have expired, since the table was loaded.
                Err(error)
                    if error.kind() == ErrorKind::NotFound && self.has_newer_version().await? =>
                {
                    continue;
                }
                other => other?,
            };
            let searched = live.data().map(|entry| entry.file.path.clone()).collect();
            let purpose = Purpose::Upsert { keys: replacement.keys().clone(), searched };
            commit.counts = Some(replacement.counts(removed));
            let rewrite =
                Some(Rewrite { purpose: purpose.clone(), parts: vec![basis.clone()], order: None });
            match self.commit_as_is(Commit { rewrite, is_borrowed: true, ..commit.clone() }).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    self.discard(basis.outputs.clone()).await;
                    let live = self.live_files().await?;
                    retries += usize::from(!self.retries_forever);
                    if retries > MAX_RETRIES
                        || RewriteValidator::new(self.metadata(), &live)
                            .allows(self, &purpose, &basis)
                    {
                        return Err(error);
                    }
                }
                outcome => {
                    commit.files.extend(basis.outputs);
                    return outcome;
                }
            }
        }
    }

    /// Rewrites each data file that has a live row of the upsert's keys. Also returns the number of
    /// those rows.
    async fn rewrite_replaced(
        &self,
        replacement: &mut Replacement,
        live: &LiveFiles,
    ) -> Result<(Basis, u64)> {
        let found = Box::pin(replacement.resolve(self, live)).await?;
        let tasks = Vec::from_iter(found.iter().map(|(_, task, _)| task.clone()));
        let each = found.into_iter().zip(self.cached_deleted_rows(&tasks).await?);
        let each = each.map(|((entry, _, rows), deleted)| (entry, deleted.live_among(rows)));
        let inputs = Vec::from_iter(each.filter(|(_, rows)| !rows.is_empty()));
        let removed = inputs.iter().map(|(_, rows)| rows.len()).sum();
        Ok((self.rewrite_without(inputs, &live.index(self.metadata())).await?, removed))
    }

    /// Rewrites each of `files` without the given rows, and without those that `index` deletes.
    async fn rewrite_without(
        &self,
        files: Vec<(&ManifestEntry, Positions)>,
        index: &DeleteIndex,
    ) -> Result<Basis> {
        let (inputs, lost): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let target_bytes = self.metadata().properties().target_file_bytes()?;
        let task = self.new_rewrite_task(&inputs, index, target_bytes)?;
        let mut rows = self.select_rows(std::slice::from_ref(&task)).await?.swap_remove(0);
        rows.iter_mut().zip(lost).for_each(|(rows, lost)| rows.positions |= lost);
        let result = self.with_retries(|| self.rewrite(&task, rows.clone())).await?;
        Ok(Basis { origins: None, ..result.basis })
    }
}
