//! Repeats commits that the catalog accepted and then lost.
//!
//! A Java engine's rename in a bucket, a delayed request to a metastore and some REST servers can
//! each overwrite a commit that was reported as successful. The commit's writer detects the loss
//! before its next commit.

use std::collections::HashSet;

use calve_core::{Error, ErrorKind, Result};

use super::produce::Batch;
use super::receipts::Receipt;
use super::{Commit, Progress};
use crate::Table;

/// An idle writer first confirms its last commit after this long.
const FIRST_CONFIRMATION_MS: i64 = 5_000;

impl Table {
    /// Calls [`confirm_commits`](Self::confirm_commits) each time that the age of the last commit
    /// has doubled, so that an idle stream can call this as often as it likes.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn confirm_commits_if_due(&mut self) -> Result<()> {
        let now_ms = self.context.host().now_ms();
        {
            let mut receipts = self.receipts();
            let confirmed_age_ms = receipts.confirmed_ms - receipts.newest_ms;
            if now_ms - receipts.newest_ms < FIRST_CONFIRMATION_MS.max(2 * confirmed_age_ms) {
                return Ok(());
            }
            receipts.confirmed_ms = now_ms;
        }
        self.confirm_commits().await
    }

    /// Checks that the commits of this handle are still in the table, and repeats any commit that
    /// the catalog has lost. Every commit does this first. A writer that [retries
    /// forever](Self::set_patient) should also call this when it has been idle for a while, and
    /// before it ends.
    ///
    /// Fails with [`ErrorKind::Fenced`] if the lost records must be read again instead.
    pub async fn confirm_commits(&mut self) -> Result<()> {
        if self.receipts().is_empty() {
            return Ok(());
        }
        let mut newest = Self { retries_forever: false, ..self.clone() };
        let check = async {
            newest.catalog.settle(&newest.name, &newest.state).await?;
            newest.refresh().await
        };
        match check.await {
            Err(error) if error.kind() == ErrorKind::Io => {
                tracing::warn!(
                    "could not check that the last commit is still in the table: {error}"
                );
                return Ok(());
            }
            other => other?,
        }
        if self.receipts().first_lost(&newest).is_some() {
            self.state = newest.state;
            self.restore_lost().await?;
            return Box::pin(self.confirm_commits()).await;
        }
        Ok(())
    }

    /// Commits the lost batches again, oldest first. The handle must have just been refreshed.
    pub(super) async fn restore_lost(&mut self) -> Result<()> {
        let mut must_read_again = None;
        loop {
            let Some(lost) = self.receipts().first_lost(self) else {
                return must_read_again.map_or(Ok(()), Err);
            };
            let Err(cause) = self.restore(&lost).await else { continue };
            if cause.retry_after().is_some() {
                return Err(cause);
            }
            self.receipts().remove(lost.number);
            let message = format!(
                "the catalog lost a commit that it had accepted, and it cannot be made again: {cause}"
            );
            if !lost.has_positions {
                return Err(Error::corrupt(message).with_hint(
                    "Compare the table with its source, and load the missing rows again. To prevent this, use a catalog that lets only one of two overlapping commits win.",
                ));
            }
            must_read_again = Some(Error::new(ErrorKind::Fenced, message));
        }
    }

    async fn restore(&mut self, lost: &Receipt) -> Result<()> {
        let forgotten = || Error::new(ErrorKind::NotFound, "too many commits have followed it");
        let commit = Commit::clone(lost.commit.as_ref().ok_or_else(forgotten)?);
        let (branch, evolution) = (lost.branch.clone(), lost.evolution.clone());
        let mut table = Self { branch, evolution, ..self.clone() };
        if table.has_any_file_of(&commit).await? {
            // Someone has added the files by other means, and they must not be added twice.
            self.receipts().remove(lost.number);
            return Ok(());
        }
        let keys = commit.keys.clone();
        if lost.key_files.len() < keys.len() {
            return Err(Error::new(ErrorKind::NotFound, "its keys were not kept"));
        }
        for (file, bytes) in keys.iter().zip(&lost.key_files) {
            table.with_retries(|| table.files().put(&file.path, bytes.clone())).await?;
        }
        let mut batch = Batch::restored(&table, commit, lost.number);
        let mut progress = Progress::default();
        let result = table.resume(&mut batch, &mut progress).await;
        table.discard(keys).await;
        self.state = table.state.clone();
        if batch.follows_lost_commit {
            return Ok(());
        }
        if result.is_ok() {
            batch.keep_receipt(&table, &progress);
            if !batch.was_attempted() {
                // The lost version is current again.
                return Ok(());
            }
        }
        let snapshot = batch.clean_up(&table, result, &progress).await?;
        tracing::warn!(
            "the catalog lost a commit that it had accepted, so its files were added again in snapshot {}",
            snapshot.snapshot_id()
        );
        Ok(())
    }

    async fn has_any_file_of(&self, commit: &Commit) -> Result<bool> {
        let paths: HashSet<&str> = commit.files.iter().map(|file| file.path.as_str()).collect();
        Ok(self.live_files().await?.entries().any(|entry| paths.contains(entry.file.path.as_str())))
    }
}
