//! The dead-letter table, and the limit on how many records may go to it.
//!
//! The main table's commit records the dead-letter files as pending, and so decides which records
//! are dead letters. They are then appended to the dead-letter table, exactly once.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int64Array, LargeBinaryArray, RecordBatch, StringArray, TimestampMillisecondArray,
};
use calve_core::positions::Delivered;
use calve_core::syntax::{format_schema, parse_schema};
use calve_core::{Error, ErrorKind, Result, Setting, TableDefinition, message};
use calve_table::{Context, DeadLetters, Table, Writer};
use tokio_util::sync::CancellationToken;

use super::duplicates::EarlierDeadLetters;
use super::target::create_if_staged;
use super::{Background, Maintenance};
use crate::DeadLetterSpec;
use crate::batch::RejectedRecord;
use crate::job::Job;

const SCHEMA: &str = "rejected_at timestamptz, target string, source string, position long, reason string, record binary, record_text string";

/// The share of rejected records is checked each time that this many records have been read.
const SHARE_WINDOW: usize = 1000;

pub(super) struct DeadLetterSink {
    pub table: Table,
    writer: Writer,
    context: Context,
    /// The last batch that the table is known to hold.
    delivered: Delivered,
    max_rejected_share: f64,
    window: Window,
    held_window: Window,
    maintenance: Maintenance,
    /// How many rollbacks had moved the job back when the source last resumed.
    rollback_count: u64,
    /// After a rollback, it is read at the first rejected record since the source has resumed.
    earlier: Option<EarlierDeadLetters>,
    has_reported_duplicates: bool,
}

/// The records since the share of rejected ones was last checked.
#[derive(Default)]
struct Window {
    records: usize,
    rejected: usize,
    first_error: Option<Error>,
}

impl Window {
    fn check(&mut self, max_share: f64, good: usize, rejected: &[RejectedRecord]) -> Result<()> {
        self.records += good + rejected.len();
        self.rejected += rejected.len();
        self.first_error =
            self.first_error.take().or_else(|| Some(rejected.first()?.error.clone()));
        if self.records < SHARE_WINDOW {
            return Ok(());
        }
        let Window { records, rejected, first_error } = std::mem::take(self);
        let is_over_limit = rejected as f64 > max_share * records as f64;
        let Some(example) = first_error.filter(|_| is_over_limit) else { return Ok(()) };
        let count = format!("{rejected} of the last {records} records are bad, such as ");
        Err(Error::described(ErrorKind::BadInput, message![count, example.to_message()])
            .with_advice(format!("The limit is {}%.", max_share * 100.0))
            .with_advice(message!["Fix the producer, or raise ", Setting::MaxRejected, "."]))
    }
}

impl DeadLetterSink {
    /// Opens or creates the table, and delivers what an earlier process left pending in `main`.
    pub async fn open(
        job: &Job,
        spec: &DeadLetterSpec,
        main: &Table,
        background: &Background,
    ) -> Result<Self> {
        // It takes a small part of the memory, since the main writer is open at the same time.
        let context = job.context().with_share(job.context().memory() / 8);
        let (catalog, name) = (spec.catalog.clone(), spec.name.clone());
        let mut table = match Table::load(catalog.clone(), name.clone(), &context).await? {
            Some(table) => table,
            None => {
                let schema = parse_schema(SCHEMA)?;
                Table::stage(catalog, name, &context, &schema, &TableDefinition::default()).await?
            }
        };
        let location = table.metadata().location();
        if location == main.metadata().location() {
            return Err(Error::invalid(format!(
                "{location} is the job's own table, so it is not a dead-letter table"
            ))
            .with_advice("Name another table for the rejected records."));
        }
        if format_schema(table.schema()) != SCHEMA {
            return Err(Error::invalid(format!("{location} is not a dead-letter table"))
                .with_advice("Name a table that does not exist yet, and it is created."));
        }
        job.input.metrics.watch_retries(&table);
        if job.is_stream() {
            table.set_patient();
            create_if_staged(&mut table).await?;
        }
        let mut sink = Self {
            writer: table.writer()?,
            table,
            maintenance: Maintenance::new(&context, background),
            context,
            delivered: Delivered::new(),
            max_rejected_share: spec.max_rejected_share,
            window: Window::default(),
            held_window: Window::default(),
            rollback_count: 0,
            earlier: None,
            has_reported_duplicates: false,
        };
        sink.deliver(main).await.map(|()| sink)
    }

    /// Counts a batch of `good` records and `rejected` ones, and fails if too many are rejected.
    pub fn check_share(&mut self, good: usize, rejected: &[RejectedRecord]) -> Result<()> {
        self.window.check(self.max_rejected_share, good, rejected)
    }

    /// As [`check_share`](Self::check_share), for records that were held back and judged again.
    pub fn check_held_share(&mut self, good: usize, rejected: &[RejectedRecord]) -> Result<()> {
        self.held_window.check(self.max_rejected_share, good, rejected)
    }

    /// Notes that the source goes on from the main table's positions, which so many rollbacks have
    /// moved back.
    pub fn resume(&mut self, rollback_count: u64) {
        self.rollback_count = rollback_count;
        self.earlier = None;
    }

    /// The records among `rejected` that were not set aside before a rollback.
    async fn without_duplicates<'a>(
        &mut self,
        rejected: &'a [RejectedRecord],
        main: &Table,
    ) -> Result<Vec<&'a RejectedRecord>> {
        if self.earlier.is_none() && self.rollback_count > 0 {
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
        let rows = to_rows(&new, main.metadata().location(), self.context.host().now_ms())?;
        self.writer.write(rows).await
    }

    /// Closes the files that were written so far, for the main table's commit to record.
    pub async fn close_files(&mut self) -> Result<Option<DeadLetters>> {
        let files = self.writer.finish().await?;
        if !files.is_empty() {
            create_if_staged(&mut self.table).await?;
        }
        let (delivered, rollback_count) = (self.delivered.clone(), self.rollback_count);
        let pending = |table| DeadLetters { table, delivered, rollback_count, files };
        Ok(self.table.metadata().uuid().map(pending))
    }

    /// Appends the batches that are pending in `main`.
    pub async fn deliver(&mut self, main: &Table) -> Result<()> {
        let delivered = main.deliver_dead_letters(&mut self.table).await?;
        if std::mem::replace(&mut self.delivered, delivered) != self.delivered {
            self.maintenance.start_if_due(&self.table, self.context.memory());
        }
        Ok(())
    }

    /// Deletes the files that are still open.
    pub async fn discard_uncommitted(&mut self) -> Result<()> {
        Box::pin(std::mem::replace(&mut self.writer, self.table.writer()?).abort()).await;
        Ok(())
    }

    /// Deletes the files that are still open, and lets maintenance end.
    pub async fn close(mut self, stop: &CancellationToken) {
        Box::pin(self.writer.abort()).await;
        self.maintenance.finish(&self.table, stop).await;
    }
}

/// The rows of the dead-letter table for `records`, which were meant for the table at `target`.
fn to_rows(records: &[&RejectedRecord], target: &str, now_ms: i64) -> Result<RecordBatch> {
    let each = || records.iter();
    let texts = each().map(|record| str::from_utf8(&record.bytes).ok());
    let columns: [(&str, ArrayRef); 7] = [
        ("rejected_at", Arc::new(TimestampMillisecondArray::from_value(now_ms, records.len()))),
        ("target", Arc::new(StringArray::from_iter_values(each().map(|_| target)))),
        ("source", Arc::new(StringArray::from_iter_values(each().map(|r| &r.input)))),
        ("position", Arc::new(Int64Array::from_iter_values(each().map(|r| r.position)))),
        ("reason", Arc::new(StringArray::from_iter_values(each().map(|r| r.error.to_string())))),
        ("record", Arc::new(LargeBinaryArray::from_iter_values(each().map(|r| &r.bytes)))),
        ("record_text", Arc::new(StringArray::from_iter(texts))),
    ];
    RecordBatch::try_from_iter(columns).map_err(Error::internal)
}
