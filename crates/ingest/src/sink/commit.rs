//! Commits what a sink has taken, together with the source positions that it came from.

use calve_core::positions::JobPositions;
use calve_core::{Error, ErrorKind, Remedy, Result, Setting, message};
use calve_table::{Commit, OVERWRITE_KEY, Overwrite};

use super::{HeldChanges, Ledger, LoadedFiles, TableSink, Uncommitted};
use crate::{Checkpoint, Event, Mode, Report};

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
        let changes_schema = self.uncommitted.changes_schema;
        let error = match Box::pin(self.try_commit()).await {
            Err(error) if self.job.can_replay() => error,
            other => return other,
        };
        let must_resume = match error.kind() {
            ErrorKind::Fenced => true,
            // The table's positions show whether the commit has landed.
            ErrorKind::UnknownOutcome => self.job.is_stream() && !was_staged,
            // Another writer's change of schema has won, and the records may fit that one.
            ErrorKind::Conflict => {
                changes_schema && !was_staged && !self.target.is_bounded_overwrite()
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
        let has_progress = self.ledger.has_grown() || !self.uncommitted.advance.is_empty();
        let replaces =
            self.target.is_bounded_overwrite() && (has_progress || !self.job.can_replay());
        if replaces && self.uncommitted.rows == 0 && !self.target.spec.allow_empty {
            return Err(Error::bad_input("the input has no rows to overwrite with")
                .with_advice(message!["Pass ", Setting::AllowEmpty, " if that is meant."]));
        }
        let (commit, mut report) = self.close_files().await?;
        let empties_table = replaces && self.target.mode == Mode::Overwrite;
        if !empties_table
            && commit.files.is_empty()
            && report.dead_letters == 0
            && commit.advance.is_none()
        {
            if let Some(dead_letters) = &mut self.dead_letters {
                dead_letters.table.confirm_commits_if_due().await?;
            }
            self.target.table.confirm_commits_if_due().await?;
            return Ok(CommitOutcome::NothingToCommit);
        }
        let table = &mut self.target.table;
        if let Err(stopped) = self.job.check_not_stopped() {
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
        self.job.input.metrics.record_commit(&report, self.job.input.now().saturating_sub(started));
        self.job.emit(&Event::Committed(&report));

        self.maintenance.start_if_due(table, self.job.context().memory() / 4);
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.deliver(table).await?;
        }
        if self.job.is_stream() {
            self.follow_table().await?;
        }
        Ok(CommitOutcome::Committed)
    }

    /// Closes the open files, and returns the commit that adds them.
    async fn close_files(&mut self) -> Result<(Commit, Report)> {
        self.flush().await?;
        let changes_schema = self.uncommitted.changes_schema;
        let next = Uncommitted { changes_schema, ..Uncommitted::new(self.job) };
        let Uncommitted { mut advance, rows, deletes, .. } =
            std::mem::replace(&mut self.uncommitted, next);
        self.ledger.store(&self.target.table, self.job.context(), &mut advance).await?;

        let mut commit = Commit::default();
        commit.overwrite = self.overwrite.clone();
        self.held.iter_mut().for_each(|held| held.backfill.finish(&mut commit));
        commit.advance = (!advance.is_empty()).then_some(advance);
        if let Some(dead_letters) = &mut self.dead_letters {
            commit.dead_letters = dead_letters.close_files().await?;
        }
        commit.files = self.writer.finish().await?;
        commit.expire = self.target.is_maintained()?;
        let dead_letter_files = commit.dead_letters.iter().flat_map(|pending| &pending.files);
        let dead_letters = dead_letter_files.map(|file| file.record_count).sum();
        Ok((commit, Report { rows, deletes, dead_letters, ..Report::default() }))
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
        self.uncommitted = Uncommitted::new(self.job);
        self.held = HeldChanges::for_job(self.job);
        self.ledger = Ledger::default();
        std::mem::replace(&mut self.writer, self.target.writer()?).abort().await;
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.discard_uncommitted().await?;
        }
        self.replan()
    }

    /// The job's positions in the version of the table that is in hand.
    pub fn committed_positions(&self) -> Result<JobPositions> {
        let mut positions = self.table().positions()?.job(self.job.name().unwrap_or_default())?;
        positions.remove(OVERWRITE_KEY);
        Ok(positions)
    }

    /// The job's positions in the newest version of the table. If the source `resumes` from them,
    /// the next commit is fenced unless they are still the table's. Nothing may be uncommitted.
    pub async fn checkpoint(&mut self, resumes: bool) -> Result<Checkpoint> {
        self.target.table.refresh().await?;
        let positions = self.committed_positions()?;
        let files = if resumes { self.resume(&positions).await? } else { LoadedFiles::new() };
        let uuid = self.table().metadata().uuid().unwrap_or_default();
        let job_id =
            format!("{uuid}-{}-{}", self.table().branch(), self.job.name().unwrap_or_default());
        Ok(Checkpoint { positions, job_id, files })
    }

    async fn resume(&mut self, positions: &JobPositions) -> Result<LoadedFiles> {
        let (table, name) = (&self.target.table, self.job.name().unwrap_or_default());
        let all = table.positions()?;
        let was_rolled_back = all.rolled_back(table.metadata(), table.branch()).contains(name);
        if was_rolled_back && !std::mem::replace(&mut self.has_reported_rollback, true) {
            self.job.note(format!(
                "the table was rolled back, so job {name:?} loads the rolled-back records again"
            ));
        }
        if let Some(dead_letters) = &mut self.dead_letters {
            dead_letters.resume(all.rollback_count(table.metadata(), table.branch(), name)?);
        }
        let (ledger, files) = Ledger::load(table, positions).await?;
        self.ledger = ledger;
        self.positions.clone_from(positions);
        self.follow_table().await?;
        Ok(files)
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
