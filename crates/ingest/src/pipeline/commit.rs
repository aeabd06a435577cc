//! Commits what has been written, with the positions that it came from.

use std::sync::atomic::Ordering;

use calve_core::positions::Advance;
use calve_core::{Error, ErrorKind, Result};
use calve_table::{Commit, OVERWRITE_KEY, Overwrite};
use tokio::time::Instant;

use super::Pipeline;
use crate::ledger::{Ledger, LoadedFiles};
use crate::read::Checkpoint;
use crate::{Event, Mode, Report};

impl Pipeline<'_> {
    /// Commits, if there is anything to commit. A fenced batch is dropped, with all behind it.
    pub(super) async fn commit(&mut self) -> Result<()> {
        let (started, was_staged) = (Instant::now(), self.table.metadata_location().is_none());
        match self.try_commit(started).await {
            // A source that can replay also starts again when another's change of schema won.
            Err(error)
                if error.kind() == ErrorKind::Fenced
                    || (error.kind() == ErrorKind::UnknownOutcome
                        && self.name.is_some()
                        && self.interval.is_some()
                        && !was_staged)
                    || (error.kind() == ErrorKind::Conflict
                        && self.is_evolving
                        && !self.job.is_bounded_overwrite()
                        && self.name.is_some()
                        && !was_staged) =>
            {
                self.rewind(&error).await
            }
            other => other,
        }
    }

    /// Commits for the last time. No later commit will check that a stream's are still there.
    pub(super) async fn commit_last(&mut self) -> Result<()> {
        self.commit().await?;
        if self.interval.is_none() {
            return Ok(());
        }
        if let Some(letters) = &mut self.letters {
            letters.table.confirm_commits().await?;
        }
        self.table.confirm_commits().await
    }

    async fn try_commit(&mut self, started: Instant) -> Result<()> {
        let (rows, deletes) = std::mem::take(&mut self.changes);
        // A job that has met no new file has nothing to replace the table with, and leaves it.
        let replaces =
            self.job.is_bounded_overwrite() && (self.name.is_none() || self.ledger.has_grown());
        if replaces && rows == 0 && !self.job.allow_empty {
            return Err(Error::bad_input("the input has no rows to overwrite with")
                .with_hint("Pass --allow-empty if that is meant."));
        }
        self.flush().await?;
        let mut commit = Commit::default();
        commit.overwrite = self.overwrite.clone();
        let mut advance =
            std::mem::replace(&mut self.advance, Advance::new(self.name.unwrap_or_default()));
        self.ledger.store(self.table, self.context, &mut advance).await?;
        commit.advance = (!advance.is_empty()).then_some(advance);
        if let Some(letters) = &mut self.letters {
            commit.dead_letters = letters.finish().await?;
        }
        commit.files = self.writer.finish().await?;
        commit.expire = self.job.maintains(self.table.metadata())?;
        self.has_rows = false;
        let mut report = Report {
            rows,
            deletes,
            files: commit.files.len() as u64,
            bytes: commit.files.iter().map(|file| file.size).sum(),
            dead_letters: commit
                .dead_letters
                .iter()
                .flat_map(|letters| &letters.files)
                .map(|file| file.record_count)
                .sum(),
            snapshot: None,
        };
        let empties = replaces && self.job.mode == Some(Mode::Overwrite);
        if !empties && report.files == 0 && report.dead_letters == 0 && commit.advance.is_none() {
            if let Some(letters) = &mut self.letters {
                letters.table.confirm_commits_if_due().await?;
            }
            return self.table.confirm_commits_if_due().await;
        }
        if let Err(stopped) = self.job.check_not_stopped() {
            self.table.discard(commit.files).await;
            return Err(stopped);
        }
        let staged = self.table.metadata_location().is_none().then(|| self.table.metadata().uuid());
        report.snapshot = Some(self.table.commit(commit).await?);
        self.is_evolving = false;
        if staged == Some(self.table.metadata().uuid()) {
            self.job.emit(&Event::Created(self.table.metadata()));
        }
        self.report.add(&report);
        self.job.metrics.committed(&report, started.elapsed());
        self.job.emit(&Event::Committed(&report));
        self.upkeep.nudge(self.table, self.context.memory() / 4).await;
        if let Some(name) = self.name {
            self.shared.committed.send_replace(self.table.positions()?.job(name)?);
        }
        if let Some(letters) = &mut self.letters {
            letters.deliver(self.table).await?;
        }
        if self.interval.is_some() { self.follow_table().await } else { Ok(()) }
    }

    pub(super) fn tell_of_earlier_overwrite(&self) -> Result<()> {
        if let Some(Overwrite::Once { job, .. }) = &self.overwrite
            && self.table.positions()?.job(job)?.contains_key(OVERWRITE_KEY)
        {
            self.job.emit(&Event::Note(&format!(
                "job {job:?} appends to what it has already overwritten; `calve job TABLE drop` starts it afresh"
            )));
        }
        Ok(())
    }

    pub(super) async fn rewind(&mut self, why: &Error) -> Result<()> {
        self.job.emit(&Event::Note(&format!("{why}; reading on from the table's positions")));
        self.job.metrics.fences.fetch_add(1, Ordering::Relaxed);
        self.shared.must_resume.store(true, Ordering::SeqCst);
        self.drop_uncommitted().await
    }

    pub(super) async fn drop_uncommitted(&mut self) -> Result<()> {
        self.table.abandon_evolution();
        (self.has_rows, self.is_evolving, self.is_in_file) = (false, false, false);
        (self.advance, self.ledger) =
            (Advance::new(self.name.unwrap_or_default()), Ledger::default());
        self.waiting.clear();
        self.changes = (0, 0);
        std::mem::replace(&mut self.writer, self.job.writer(self.table, self.context.memory())?)
            .abort()
            .await;
        if let Some(letters) = &mut self.letters {
            letters.reset().await?;
        }
        self.replan()
    }

    /// Commits, and gives the job's positions in the newest version of the table.
    pub(super) async fn checkpoint(&mut self, resumes: bool) -> Result<Checkpoint> {
        self.commit().await?;
        self.table.refresh().await?;
        let (name, all) = (self.name.unwrap_or_default(), self.table.positions()?);
        let (mut positions, mut files) = (all.job(name)?, LoadedFiles::new());
        positions.remove(OVERWRITE_KEY);
        if resumes {
            let was_rolled_back =
                all.rolled_back(self.table.metadata(), self.table.branch()).contains(name);
            if was_rolled_back && !std::mem::replace(&mut self.has_told_of_rollback, true) {
                self.job.emit(&Event::Note(&format!(
                    "the table was rolled back, so job {name:?} loads the rolled-back records again"
                )));
            }
            if let Some(letters) = &mut self.letters {
                letters.resume(self.table, was_rolled_back).await?;
            }
            (self.ledger, files) = Ledger::load(self.table, &positions).await?;
            self.shared.must_resume.store(false, Ordering::SeqCst);
            self.follow_table().await?;
        }
        self.shared.committed.send_replace(positions.clone());
        Ok(Checkpoint {
            table: self.table.metadata().uuid().unwrap_or_default().to_string(),
            positions,
            files,
        })
    }
}
