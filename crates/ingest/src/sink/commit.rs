//! Commits what a sink has taken, together with the source positions that it came from.

use calve_core::positions::JobPositions;
use calve_core::{Error, ErrorKind, Remedy, Result, Setting, message};
use calve_table::{Commit, OVERWRITE_KEY, Overwrite};
use futures::future::OptionFuture;

use super::{HeldChanges, TableSink, Uncommitted};
use crate::{Checkpoint, Event, Mode, Report, lock};

/// How an attempt to commit has ended.
pub(crate) enum CommitOutcome {
    Committed,
    NothingToCommit,
    /// The table's positions may not be where the source is, for this reason. The caller must
    /// discard all that is uncommitted, and resume the source from the table.
    MustResume(Error),
}

impl TableSink<'_> {
    /// Commits, if there is anything to commit.
    pub async fn commit(&mut self) -> Result<CommitOutcome> {
        let was_staged = self.table().metadata_location().is_none();
        let (changes_schema, truncates) =
            (self.uncommitted.changes_schema, self.uncommitted.truncate.is_some());
        let error = match Box::pin(self.try_commit()).await {
            Err(error) if self.job.can_replay() => error,
            other => return other,
        };
        let must_resume = match error.kind() {
            ErrorKind::Fenced => true,
            // The table's positions show whether the commit has landed.
            ErrorKind::UnknownOutcome => self.job.is_stream() && !was_staged,
            // Another writer's change of schema has won, and the records may fit that one. Or it has
            // added rows, which a truncate is to remove too.
            ErrorKind::Conflict => {
                (changes_schema || truncates) && !was_staged && !self.target.is_bounded_overwrite()
            }
            _ => false,
        };
        if must_resume { Ok(CommitOutcome::MustResume(error)) } else { Err(error) }
    }

    async fn try_commit(&mut self) -> Result<CommitOutcome> {
        if self.uncommitted.lacks_position {
            return Err(Error::invalid("the source has sent records that move no position")
                .with_advice("Give each batch a position with `RawBatch::with_position`."));
        }
        let started = self.job.input.now();
        self.release_held().await?;
        // A job that has found nothing new has nothing to replace the table with, and leaves it.
        let has_progress = self.progress.has_moved();
        let replaces =
            self.target.is_bounded_overwrite() && (has_progress || !self.job.can_replay());
        if replaces && self.uncommitted.rows == 0 && !self.target.spec.allow_empty {
            return Err(Error::bad_input("the input has no rows to overwrite with")
                .with_advice(message!["Pass ", Setting::AllowEmpty, " if that is meant."]));
        }
        let (commit, mut report) = self.close_files().await?;
        let empties_table = (replaces && self.target.mode == Mode::Overwrite)
            || (self.overwrite.is_none() && commit.overwrite.is_some());
        if !empties_table
            && commit.files.is_empty()
            && report.dead_letters == 0
            && commit.advance.is_none()
        {
            if let Some(dead_letters) = &mut self.dead_letters {
                dead_letters.table.confirm_commits_if_due().await?;
            }
            self.end_waiting();
            self.target.table.confirm_commits_if_due().await?;
            return Ok(CommitOutcome::NothingToCommit);
        }
        let table = &mut self.target.table;
        let turn =
            OptionFuture::from(self.job.lane.as_ref().map(|lane| lane.wait_for_all_tables()));
        if let Err(stopped) = turn.await.unwrap_or(Ok(())).and(self.job.check_not_stopped()) {
            table.discard(commit.files).await;
            return Err(stopped);
        }
        let staged_uuid = table.metadata_location().is_none().then(|| table.metadata().uuid());
        report.set_snapshot(table.commit(commit).await?);
        self.uncommitted.changes_schema = false;
        if staged_uuid == Some(table.metadata().uuid()) {
            self.job.emit(&Event::Created(table.metadata()));
        }
        self.totals.committed.add(&report);
        let duration = self.job.input.now().saturating_sub(started);
        self.job.input.metrics.record_commit(&self.job.metrics, &report, duration);
        self.job.emit(&Event::Committed(&report));
        self.progress.landed(table)?;

        self.maintenance.start_if_due(table, self.job.context().memory() / 4);
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.deliver(table).await?;
        }
        self.end_waiting();
        if self.job.is_stream() {
            self.follow_table().await?;
        }
        Ok(CommitOutcome::Committed)
    }

    /// Closes the open files, and returns the commit that adds them.
    async fn close_files(&mut self) -> Result<(Commit, Report)> {
        self.flush().await?;
        let changes_schema = self.uncommitted.changes_schema;
        let next = Uncommitted { changes_schema, ..Uncommitted::default() };
        let Uncommitted {
            mut source_table,
            rows,
            deletes,
            late_rows,
            read_at,
            truncate,
            deletes_keys,
            ..
        } = std::mem::replace(&mut self.uncommitted, next);
        let mut commit = Commit::default();
        self.progress.fill(&mut commit, &self.target.table).await?;
        source_table.fill(&mut commit, self.job.spec.merge_sources);
        (commit.overwrite, commit.read_at) = (truncate.or_else(|| self.overwrite.clone()), read_at);
        commit.deletes_keys = deletes_keys || deletes > 0;
        self.held.iter_mut().for_each(|held| held.backfill.finish(&mut commit));
        if let Some(dead_letters) = &mut self.dead_letters {
            commit.dead_letters = dead_letters.close_files().await?;
        }
        commit.files = self.writer.finish().await?;
        commit.expire = self.target.is_maintained()?;
        let dead_letter_files = commit.dead_letters.iter().flat_map(|pending| &pending.files);
        let dead_letters = dead_letter_files.map(|file| file.record_count).sum();
        // After a rollback, another process may have set the same records aside already. And the
        // positions of a routed table may jump, so they alone do not show what a rollback has undone.
        let minds_rollbacks = dead_letters > 0 || self.job.lane.is_some();
        commit.rollback_count = minds_rollbacks.then_some(self.progress.rollback_count());
        Ok((commit, Report { rows, deletes, dead_letters, late_rows, ..Report::default() }))
    }

    /// Checks that the catalog has not lost a commit. A stream does this with its next commit, so it
    /// must call this after its last.
    pub async fn confirm_commits(&mut self) -> Result<()> {
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.table.confirm_commits().await?;
        }
        self.target.table.confirm_commits().await
    }

    /// Creates the table with no rows, if no commit has created it.
    pub async fn create_if_staged(&mut self) -> Result<()> {
        self.target.create_if_staged().await
    }

    /// Drops all that was taken since the last commit, and any change of schema.
    pub async fn discard_uncommitted(&mut self) -> Result<()> {
        self.target.table.abandon_evolution();
        self.uncommitted = Uncommitted::default();
        self.end_waiting();
        lock(&self.job.event_times).clear();
        self.held = HeldChanges::for_target(&self.target);
        self.progress.discard();
        std::mem::replace(&mut self.writer, self.target.writer()?).abort().await;
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.discard_uncommitted().await?;
        }
        self.replan()
    }

    /// The job's positions after its last commit.
    pub fn committed_positions(&self) -> &JobPositions {
        self.progress.committed()
    }

    /// The job's positions in the newest version of the table. If the source `resumes` from them,
    /// the next commit is fenced unless they are still the table's. Nothing may be uncommitted.
    pub async fn checkpoint(&mut self, resumes: bool) -> Result<Checkpoint> {
        self.target.table.refresh().await?;
        let checkpoint = self.progress.checkpoint(&self.target.table, resumes).await?;
        if resumes {
            let may_repeat = self.progress.rollback_count() > 0
                || self.job.lane.as_ref().is_some_and(|lane| lane.may_repeat());
            self.dead_letters
                .iter_mut()
                .for_each(|dead_letters| dead_letters.resume(may_repeat, &checkpoint));
            self.follow_table().await?;
        }
        Ok(checkpoint)
    }

    /// Publishes the complete time of a quiet job, if that is due or the job `is_ending`.
    pub async fn publish_time(&mut self, is_ending: bool) -> Result<CommitOutcome> {
        if !is_ending && !self.progress.is_publishing_due() {
            return Ok(CommitOutcome::NothingToCommit);
        }
        match Box::pin(self.progress.publish(&mut self.target.table)).await {
            Err(error) if error.kind() == ErrorKind::Fenced => Ok(CommitOutcome::MustResume(error)),
            other => other.map(|()| CommitOutcome::NothingToCommit),
        }
    }

    fn end_waiting(&self) {
        if self.job.lane.is_none() {
            self.job.metrics.end_waiting(usize::MAX);
        }
    }

    pub(super) fn report_earlier_overwrite(&self) -> Result<()> {
        if let Some(Overwrite::Once { job, .. }) = &self.overwrite
            && self.table().positions()?.job(job)?.contains_key(OVERWRITE_KEY)
        {
            self.job.note(message![
                format!("job {job:?} appends to what it has already overwritten; "),
                Remedy::DropPositions { job: job.clone(), topic: None },
                " starts it afresh"
            ]);
        }
        Ok(())
    }
}
