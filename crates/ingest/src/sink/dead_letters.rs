//! The dead-letter table, and the limit on how many records may go to it.
//!
//! The main table's commit records the dead-letter files as pending, and so decides which records
//! are dead letters. They are then appended to the dead-letter table, exactly once.

use calve_core::positions::Delivered;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_table::{Context, DeadLetters, Table, Writer};
use tokio_util::sync::CancellationToken;

use super::duplicates::EarlierDeadLetters;
use super::letter_table::{open_table, to_rows};
use super::target::create_if_staged;
use super::{Background, Load, Maintenance};
use crate::batch::RejectedRecord;
use crate::job::Job;
use crate::{Checkpoint, DeadLetterSpec};

/// The share of rejected records is checked each time that this many records have been read.
const SHARE_WINDOW: usize = 1000;

pub(crate) struct DeadLetterSink {
    pub table: Table,
    writer: Writer,
    context: Context,
    /// The last batch that the table is known to hold.
    delivered: Delivered,
    max_rejected_share: f64,
    window: ShareWindow,
    held_window: ShareWindow,
    /// The tables of a routed job leave this to the job table.
    maintenance: Option<Maintenance>,
    /// Whether the job has ever gone back, and so may reject a record that the table has.
    may_repeat: bool,
    load: Load,
    /// How many rollbacks had moved the job back when it last resumed.
    rollback_count: u64,
    /// After a rollback, it is read at the first rejected record since the source has resumed.
    earlier: Option<EarlierDeadLetters>,
    has_reported_duplicates: bool,
}

/// The records since the share of rejected ones was last checked.
#[derive(Default)]
pub(crate) struct ShareWindow {
    records: usize,
    rejected: usize,
    first_error: Option<Error>,
}

impl ShareWindow {
    /// Counts `good` records and `rejected` ones, and fails if too many are rejected.
    pub fn check(
        &mut self,
        max_share: f64,
        good: usize,
        rejected: &[RejectedRecord],
    ) -> Result<()> {
        self.records += good + rejected.len();
        self.rejected += rejected.len();
        self.first_error =
            self.first_error.take().or_else(|| Some(rejected.first()?.error.clone()));
        if self.records < SHARE_WINDOW {
            return Ok(());
        }
        let Self { records, rejected, first_error } = std::mem::take(self);
        let is_over_limit = rejected as f64 > max_share * records as f64;
        let Some(example) = first_error.filter(|_| is_over_limit) else { return Ok(()) };
        let count = format!("{rejected} of the last {records} records are bad, such as ");
        Err(Error::described(ErrorKind::BadInput, message![count, example.to_message()])
            .with_advice(format!("The limit is {}%.", max_share * 100.0))
            .with_advice(message!["Fix the producer, or raise ", Setting::MaxRejected, "."]))
    }
}

impl DeadLetterSink {
    /// Opens or creates the table, and delivers what an earlier process left pending in `main`. The job
    /// `overwrites` if it replaces rows of `main` in its one commit.
    pub async fn open(
        job: &Job,
        spec: &DeadLetterSpec,
        main: &Table,
        overwrites: bool,
        background: &Background,
    ) -> Result<Self> {
        // It takes a small part of the memory, since the main writer is open at the same time.
        let context = job.context().with_share(job.context().memory() / 8);
        let shared = job.lane.as_ref().and_then(|lane| lane.dead_letter_table());
        let is_shared = shared.is_some();
        let table = match shared {
            Some(table) => table,
            None => open_table(job, spec, main, &context).await?,
        };
        let mut sink = Self {
            writer: table.writer()?,
            table,
            maintenance: (!is_shared).then(|| Maintenance::new(&context, background, &job.metrics)),
            context,
            delivered: Delivered::new(),
            max_rejected_share: spec.max_rejected_share,
            window: ShareWindow::default(),
            held_window: ShareWindow::default(),
            may_repeat: false,
            load: Load::of(job, overwrites),
            rollback_count: 0,
            earlier: None,
            has_reported_duplicates: false,
        };
        sink.delivered = main.deliver_dead_letters(&mut sink.table).await?;
        Ok(sink)
    }

    /// Counts a batch of `good` records and `rejected` ones, and fails if too many are rejected.
    pub fn check_share(&mut self, good: usize, rejected: &[RejectedRecord]) -> Result<()> {
        self.window.check(self.max_rejected_share, good, rejected)
    }

    /// As [`check_share`](Self::check_share), for records that were held back and judged again.
    pub fn check_held_share(&mut self, good: usize, rejected: &[RejectedRecord]) -> Result<()> {
        self.held_window.check(self.max_rejected_share, good, rejected)
    }

    /// Notes that the source goes on from the main table's positions. It `may_repeat` records
    /// if the job has ever gone back.
    pub fn resume(&mut self, may_repeat: bool, checkpoint: &Checkpoint) {
        (self.may_repeat, self.rollback_count) = (may_repeat, checkpoint.rollback_count);
        self.earlier = None;
    }

    /// The records among `rejected` that were not set aside before a rollback.
    async fn without_duplicates<'a>(
        &mut self,
        rejected: &'a [RejectedRecord],
        main: &Table,
    ) -> Result<Vec<&'a RejectedRecord>> {
        if self.earlier.is_none() && self.may_repeat {
            self.table.refresh().await?;
            self.deliver(main).await?;
            self.earlier =
                Some(EarlierDeadLetters::read(&self.table, main.metadata().location()).await?);
        }
        match &mut self.earlier {
            Some(earlier) => earlier.missing_from(rejected, &self.table).await,
            None => Ok(rejected.iter().collect()),
        }
    }

    pub async fn write(&mut self, rejected: &[RejectedRecord], main: &Table) -> Result<()> {
        if rejected.is_empty() {
            return Ok(());
        }
        let new = Box::pin(self.without_duplicates(rejected, main)).await?;
        if new.len() < rejected.len() && !std::mem::replace(&mut self.has_reported_duplicates, true)
        {
            tracing::warn!(
                "bad records that were set aside before the rollback are not set aside again"
            );
        }
        if new.is_empty() {
            return Ok(());
        }
        let load = self.load.in_table(main, self.rollback_count);
        let rows = to_rows(&new, main.metadata().location(), &load, self.context.host().now_ms())?;
        self.writer.write(rows).await
    }

    /// Closes the files that were written so far, for the main table's commit to record.
    pub async fn close_files(&mut self) -> Result<Option<DeadLetters>> {
        let files = self.writer.finish().await?;
        if !files.is_empty() {
            create_if_staged(&mut self.table).await?;
        }
        let pending = |table| DeadLetters { table, delivered: self.delivered.clone(), files };
        Ok(self.table.metadata().uuid().map(pending))
    }

    /// Appends the batches that are pending in `main`.
    pub async fn deliver(&mut self, main: &Table) -> Result<()> {
        if main.positions()?.dead_letters().is_empty() {
            return Ok(());
        }
        let delivered = main.deliver_dead_letters(&mut self.table).await?;
        if std::mem::replace(&mut self.delivered, delivered) != self.delivered {
            self.maintain();
        }
        Ok(())
    }

    /// Starts a round of maintenance, if one is due.
    pub fn maintain(&mut self) {
        if let Some(maintenance) = &mut self.maintenance {
            maintenance.start_if_due(&self.table, self.context.memory());
        }
    }

    /// Deletes the files that are still open.
    pub async fn discard_uncommitted(&mut self) -> Result<()> {
        Box::pin(std::mem::replace(&mut self.writer, self.table.writer()?).abort()).await;
        Ok(())
    }

    /// Deletes the files that are still open, and lets maintenance end.
    pub async fn close(mut self, stop: &CancellationToken) {
        Box::pin(self.writer.abort()).await;
        if let Some(maintenance) = &mut self.maintenance {
            maintenance.finish(&self.table, stop).await;
        }
    }
}
