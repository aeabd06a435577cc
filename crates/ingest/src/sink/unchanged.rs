//! Passes changes to the writer through a [`Backfill`], if the source may mark values as unchanged.

use calve_core::{Error, Result};
use calve_table::{Backfill, Prepared};

use super::TableSink;
use crate::batch::{PartialRows, RejectRow, RejectedRecord};
use crate::job::Job;

/// The backfill of a sink, and how to reject a row of each batch that it holds.
pub(super) struct HeldChanges {
    pub backfill: Backfill,
    rejecters: Vec<Option<RejectRow>>,
    /// Why some changes were dropped after their positions were taken. Nothing may then commit.
    failure: Option<Error>,
}

impl HeldChanges {
    /// They are needed only if the job's source marks values.
    pub fn for_job(job: &Job) -> Option<Self> {
        let new = || Self {
            backfill: Backfill::new(job.context()),
            rejecters: Vec::new(),
            failure: None,
        };
        job.input.capabilities.marks_unchanged.then(new)
    }
}

fn no_row() -> Error {
    Error::bad_input("a value is marked as unchanged, and the table has no row to take it from")
}

impl TableSink<'_> {
    /// Takes the next changes. Returns bad input as `Ok(Some(error))` if the records before it can
    /// still commit.
    pub(super) async fn take_changes(
        &mut self,
        changes: Prepared,
        partial: Option<PartialRows>,
    ) -> Result<Option<Error>> {
        let Some(held) = &mut self.held else {
            if partial.is_some() {
                return Err(Error::invalid(
                    "the source marks values, and has not said that it does",
                ));
            }
            self.buffer(changes);
            return Ok(None);
        };
        let (unchanged, reject) =
            partial.map(|partial| (partial.unchanged, partial.reject)).unzip();
        if let Some(changes) = held.backfill.push(changes, unchanged)? {
            self.buffer(changes);
            return Ok(None);
        }
        held.rejecters.push(reject);
        // What cannot be read again must not wait behind a record that may stop the job.
        if self.job.is_stream() && !self.job.can_replay() {
            return Box::pin(self.complete_held()).await;
        }
        if held.backfill.is_full() {
            self.release_held().await?;
        }
        Ok(None)
    }

    /// Gives the held changes to the writer. Their positions have been taken already, so bad input
    /// among them is an error after which nothing may commit.
    pub(super) async fn release_held(&mut self) -> Result<()> {
        if let Some(failure) = self.held.as_ref().and_then(|held| held.failure.clone()) {
            return Err(failure);
        }
        let outcome = Box::pin(self.complete_held()).await.and_then(|bad| bad.map_or(Ok(()), Err));
        self.held.iter_mut().for_each(|held| held.failure = outcome.clone().err());
        outcome
    }

    async fn complete_held(&mut self) -> Result<Option<Error>> {
        let preparer = self.writer.preparer();
        let stops = self.dead_letters.is_none();
        let mut failure = None;
        while let Some(held) = &mut self.held {
            let table = &self.target.table;
            let Some(completed) = held.backfill.complete(table, &preparer, stops).await? else {
                held.rejecters.clear();
                break;
            };
            let reject = |(batch, row): &(usize, usize)| match &held.rejecters[*batch] {
                Some(reject) => reject(*row, no_row()),
                None => Err(Error::internal("a whole row lacks a value")),
            };
            let rejected = completed.unmatched.iter().map(reject).collect::<Result<Vec<_>>>()?;
            match &mut self.dead_letters {
                Some(sink) => {
                    sink.write(&rejected, table).await?;
                    let share = sink.check_held_share(completed.changes.rows(), &rejected);
                    failure = failure.or(share.err());
                }
                None => failure = rejected.first().map(RejectedRecord::to_bad_input),
            }
            self.buffer(completed.changes);
            self.flush().await?;
        }
        Ok(failure)
    }
}
