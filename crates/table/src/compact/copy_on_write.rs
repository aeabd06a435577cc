//! Commits an upsert with no delete files, by rewriting the data files that hold its keys.

use std::sync::Arc;

use calve_core::deletes::DeleteIndex;
use calve_core::evolve::covers;
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, DataFile, ManifestEntry};
use calve_core::{ErrorKind, Result};

use crate::commit::{Basis, Purpose, Rewrite, RewriteValidator};
use crate::write::GLOBAL_SPEC;
use crate::{Commit, Table};

/// How many times a load repeats its search because other writers changed the files. A stream has
/// no limit.
const MAX_RETRIES: usize = 100;

/// Returns a manifest entry for an uncommitted file, as if the file had `sequence_number`.
fn entry(file: &DataFile, sequence_number: i64) -> ManifestEntry {
    let mut entry = ManifestEntry::added(0, file.clone());
    entry.sequence_number = sequence_number;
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
        let positions = Vec::from_iter(of(Content::PositionDeletes).map(|file| entry(file, 0)));
        let mut keys =
            Vec::from_iter(of(Content::EqualityDeletes).map(|file| entry(file, i64::MAX)));
        for key in &mut keys {
            (key.file.spec_id, key.file.partition) = (GLOBAL_SPEC, Vec::new());
        }
        let new_entries = Vec::from_iter(commit.files.iter().map(|file| entry(file, 0)));
        let cleaned = self
            .rewrite_without(&Vec::from_iter(&new_entries), &DeleteIndex::default(), &positions)
            .await?;
        unused.extend(
            commit
                .files
                .extract_if(.., |file| cleaned.inputs.iter().any(|(path, _)| *path == file.path)),
        );
        commit.files.extend(cleaned.outputs);
        let mut retries = 0;
        loop {
            self.refresh_with_retries().await?;
            // Another writer may have added our columns and more, which the rewritten rows must keep.
            if covers(self.metadata().schema(), self.schema()) {
                self.abandon_evolution();
            }
            let live = self.live_files().await?;
            let basis = match self
                .rewrite_without(&Vec::from_iter(live.data()), &live.index(self.metadata()), &keys)
                .await
            {
                // The files may have been compacted, and have expired, since the table was loaded.
                Err(error)
                    if error.kind() == ErrorKind::NotFound && self.has_newer_version().await? =>
                {
                    continue;
                }
                other => other?,
            };
            let searched = live.data().map(|entry| entry.file.path.clone()).collect();
            let purpose = Purpose::Upsert { keys: keys.clone(), searched };
            let rewrite =
                Some(Rewrite { purpose: purpose.clone(), parts: vec![basis.clone()], order: None });
            match self.commit_as_is(Commit { rewrite, is_borrowed: true, ..commit.clone() }).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    self.discard(basis.outputs.clone()).await;
                    let live = self.live_files().await?;
                    retries += usize::from(!self.retries_forever);
                    if retries > MAX_RETRIES
                        || RewriteValidator::new(self.metadata(), &live).allows(&purpose, &basis)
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

    /// Rewrites each of `files` that loses a row to `deletes`. `index` holds the files' other
    /// deletes.
    async fn rewrite_without(
        &self,
        files: &[&ManifestEntry],
        index: &DeleteIndex,
        deletes: &[ManifestEntry],
    ) -> Result<Basis> {
        let ours = DeleteIndex::new(self.metadata(), deletes.iter().cloned());
        let scans =
            Vec::from_iter(files.iter().map(|entry| ours.task(ManifestEntry::clone(entry))));
        let hits = files.iter().copied().zip(self.deleted_rows(&scans).await?);
        let (inputs, lost): (Vec<_>, Vec<_>) = hits.filter(|(_, rows)| !rows.is_empty()).unzip();
        let task = self.new_rewrite_task(
            &inputs,
            index,
            self.metadata().properties().target_file_bytes()?,
        )?;
        let mut rows = self.select_rows(std::slice::from_ref(&task)).await?.swap_remove(0);
        rows.iter_mut().zip(lost).for_each(|(rows, lost)| rows.positions |= lost);
        self.with_retries(|| self.rewrite(&task, rows.clone())).await.map(|result| result.basis)
    }
}
