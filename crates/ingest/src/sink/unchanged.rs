//! Passes changes to the writer through a [`Backfill`], if they may depend on the table's rows.

use std::collections::BTreeMap;

use calve_core::{Error, ErrorKind, Result};
use calve_table::{Backfill, Prepared, SetAside};

use super::{TableSink, Target, soft_delete};
use crate::Mode;
use crate::batch::{PartialRows, RejectRow, RejectedRecord, reject_from};

/// The backfill of a sink, and how to reject a row of each batch that it holds.
pub(super) struct HeldChanges {
    pub backfill: Backfill,
    rejecters: Vec<Option<RejectRow>>,
    /// Why some changes were dropped after their positions were taken. Nothing may then commit.
    failure: Option<Error>,
}

impl HeldChanges {
    /// They are needed only if a change may depend on the row that it replaces.
    pub fn for_target(target: &Target<'_>) -> Option<Self> {
        let input = &target.job.input;
        let backfill = match Backfill::new(target.job.context()) {
            backfill if target.deletes_softly() => backfill.with_soft_deletes(soft_delete::COLUMN),
            backfill if input.capabilities.marks_unchanged => backfill,
            backfill if input.format.has_changes() && target.mode == Mode::Upsert => backfill,
            _ => return None,
        };
        Some(Self { backfill, rejecters: Vec::new(), failure: None })
    }
}

impl TableSink<'_> {
    /// Takes the next changes. Returns bad input as `Ok(Some(error))` if the records before it can
    /// still commit.
    pub(super) async fn take_changes(
        &mut self,
        changes: Prepared,
        partial: Option<PartialRows>,
    ) -> Result<Option<Error>> {
        self.uncommitted.deletes_keys |= changes.deletes() > 0;
        let Some(held) = &mut self.held else {
            if partial.is_some_and(|it| {
                !it.unchanged.columns.is_empty() || it.unchanged.old_keys.is_some()
            }) {
                return Err(Error::invalid(
                    "the source marks values, and has not said that it does",
                ));
            }
            self.buffer(changes);
            return Ok(None);
        };
        let (unchanged, reject) =
            partial.map(|partial| (partial.unchanged, partial.reject)).unzip();
        let released = held.backfill.push(changes, unchanged.unwrap_or_default())?;
        held.rejecters.push(reject);
        held.rejecters.drain(..released.len());
        let (has_needs, is_full) = (held.backfill.has_needs(), held.backfill.is_full());
        released.into_iter().for_each(|changes| self.buffer(changes));
        // What cannot be read again must not wait behind a record that may stop the job.
        if has_needs && self.job.is_stream() && !self.job.can_replay() {
            return Box::pin(self.complete_held()).await;
        }
        if is_full {
            Box::pin(self.make_room()).await?;
        }
        Ok(None)
    }

    /// Whether a commit now would come between the two halves of a change of key.
    pub fn awaits_half(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.backfill.awaits_half())
    }

    /// The error of the record that the job must stop at, if one is known.
    pub fn unmatched(&self) -> Option<Error> {
        self.target.unmatched.as_ref().map(RejectedRecord::to_bad_input)
    }

    /// Gives the held changes to the writer, apart from those that wait for a delete.
    async fn make_room(&mut self) -> Result<()> {
        let Some(held) = &mut self.held else { return Ok(()) };
        let with_records = |aside: SetAside| {
            let reject = held.rejecters[aside.batch].as_ref();
            let records = aside.indexes.iter().map(|at| reject?(*at).ok()).enumerate();
            (BTreeMap::from_iter(records.filter_map(|(at, it)| Some((at, it?)))), aside)
        };
        let waiting = held.backfill.set_aside(&self.writer.preparer())?;
        let waiting = Vec::from_iter(waiting.into_iter().map(with_records));
        self.release_held().await?;
        let Some(held) = &mut self.held else { return Ok(()) };
        for (records, SetAside { changes, unchanged, .. }) in waiting {
            // The first of them needs a row, so none is released.
            held.backfill.push(changes, unchanged)?;
            held.rejecters.push(Some(reject_from(records)));
        }
        Ok(())
    }

    /// Gives the held changes to the writer. Their positions have been taken already, so bad input
    /// among them is an error after which nothing may commit. A stream that can replay is fenced
    /// first, and so reads and commits the records before the bad one again.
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
                Some(reject) => reject(*row),
                None => Err(Error::internal("a whole row lacks a value")),
            };
            let rejected = completed.unmatched.iter().map(reject).collect::<Result<Vec<_>>>()?;
            match &mut self.dead_letters {
                Some(sink) => {
                    sink.write(&rejected, table).await?;
                    let share = sink.check_held_share(completed.changes.rows(), &rejected);
                    failure = failure.or(share.err());
                }
                None if self.job.is_stream()
                    && self.job.can_replay()
                    && self.target.unmatched.is_none() =>
                {
                    self.target.unmatched = rejected.into_iter().next();
                    let why = |_| Error::new(ErrorKind::Fenced, "a change has found no row");
                    failure = self.target.unmatched.as_ref().map(why);
                }
                None => failure = rejected.first().map(RejectedRecord::to_bad_input),
            }
            self.buffer(completed.changes);
            self.flush().await?;
        }
        Ok(failure)
    }
}
