//! The dead-letter table, and the limit on how many records may go to it.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int64Array, LargeBinaryArray, RecordBatch, StringArray, TimestampMillisecondArray,
};
use calve_core::alter::Alteration;
use calve_core::positions::Delivered;
use calve_core::syntax::{format_schema, parse_schema};
use calve_core::{Error, ErrorKind, Result, TableDefinition};
use calve_table::{Context, DeadLetters, Table, Writer};

use super::held::Held;
use super::sift::Letter;
use crate::maintain::Upkeep;
use crate::{DeadLetterTable, Ingest, Stop};

const SCHEMA: &str = "rejected_at timestamptz, target string, source string, position long, reason string, record binary, record_text string";

/// The share of bad records is judged each time this many records have been read.
const JUDGED_EVERY: usize = 1000;

pub(super) struct Letters {
    pub table: Table,
    writer: Writer,
    context: Context,
    /// The last batch that the table is known to hold.
    delivered: Delivered,
    max_bad_share: f64,
    /// The records since the last judgement, and the bad among them.
    seen: (usize, usize),
    /// Why the first of those was bad.
    example: Option<Error>,
    upkeep: Upkeep,
    /// The job's name, if its source can be read again.
    job: Option<String>,
    /// What the table held when the source last resumed. It is read at the first bad record.
    held: Option<Held>,
    has_left_out: bool,
}

impl Letters {
    /// Opens or creates the table, and delivers what an earlier process left pending in `main`.
    pub async fn open(
        job: &Ingest,
        target: &DeadLetterTable,
        main: &Table,
        context: &Context,
    ) -> Result<Self> {
        let (schema, DeadLetterTable { catalog, name }) = (parse_schema(SCHEMA)?, target);
        // It takes a small part of the memory, since the main writer is open at the same time.
        let context = context.clone().with_memory(context.memory() / 8);
        let mut table = match Table::load(catalog.clone(), name.clone(), &context).await? {
            Some(table) => table,
            None => {
                Table::stage(
                    catalog.clone(),
                    name.clone(),
                    &context,
                    &schema,
                    &TableDefinition::default(),
                )
                .await?
            }
        };
        if table.metadata().location() == main.metadata().location()
            || format_schema(table.schema()) != SCHEMA
        {
            return Err(Error::invalid(format!(
                "{} is not a dead-letter table",
                table.metadata().location()
            ))
            .with_hint("Name a table that does not exist yet, and it is created."));
        }
        if job.interval().is_some() {
            table.set_patient();
        }
        job.metrics.watch(&table);
        let mut letters = Self {
            writer: table.writer()?,
            table,
            context,
            delivered: Delivered::new(),
            max_bad_share: job.max_bad_share,
            seen: (0, 0),
            example: None,
            upkeep: Upkeep::default(),
            job: job.job_name(),
            held: None,
            has_left_out: false,
        };
        if job.interval().is_some() {
            letters.create().await?;
        }
        letters.deliver(main).await.map(|()| letters)
    }

    async fn create(&mut self) -> Result<()> {
        match self.table.create().await {
            Err(error)
                if error.kind() == ErrorKind::Conflict
                    && self.table.metadata_location().is_some() =>
            {
                Ok(())
            }
            other => other,
        }
    }

    /// Counts a piece of `good` rows and `letters`, and fails if too many records are bad.
    pub fn judge(&mut self, good: usize, letters: &[Letter]) -> Result<()> {
        let (all, bad) = (self.seen.0 + good + letters.len(), self.seen.1 + letters.len());
        self.example = self.example.take().or_else(|| Some(letters.first()?.error.clone()));
        if all < JUDGED_EVERY {
            self.seen = (all, bad);
            return Ok(());
        }
        self.seen = (0, 0);
        match self.example.take().filter(|_| bad as f64 > self.max_bad_share * all as f64) {
            Some(error) => Err(Error::bad_input(format!(
                "{bad} of the last {all} records are bad, such as {error}"
            ))
            .with_hint(format!(
                "The limit is {}%. Mend the producer, or raise --max-bad-percent.",
                self.max_bad_share * 100.0
            ))),
            None => Ok(()),
        }
    }

    /// The property of the dead-letter table which says that a rollback has moved this job back.
    /// The main table forgets that at the job's next commit, long before all is read again.
    fn rollback_property(&self, main: &Table) -> Option<String> {
        Some(format!("calve.rolled-back.{}.{}", main.metadata().uuid()?, self.job.as_ref()?))
    }

    /// Notes that the source goes on from the positions in `main`.
    pub async fn resume(&mut self, main: &Table, was_rolled_back: bool) -> Result<()> {
        self.held = None;
        let Some(property) = self.rollback_property(main).filter(|_| was_rolled_back) else {
            return Ok(());
        };
        self.table.refresh().await?;
        if self.table.metadata_location().is_none()
            || self.table.metadata().properties().get(&property).is_some()
        {
            return Ok(());
        }
        self.table.alter(&[Alteration::SetProperties([(property, "true".to_owned())].into())]).await
    }

    /// Those of `letters` that were not set aside before a rollback.
    async fn not_held<'a>(
        &mut self,
        letters: &'a [Letter],
        main: &Table,
    ) -> Result<Vec<&'a Letter>> {
        if self.held.is_none()
            && !letters.is_empty()
            && let Some(property) = self.rollback_property(main)
        {
            self.table.refresh().await?;
            self.deliver(main).await?;
            self.held = Some(match self.table.metadata().properties().get(&property) {
                Some(_) => Held::read(&self.table, main.metadata().location()).await?,
                None => Held::default(),
            });
        }
        match &mut self.held {
            Some(held) => held.absent(letters, &self.table).await,
            None => Ok(letters.iter().collect()),
        }
    }

    pub async fn write(&mut self, letters: &[Letter], main: &Table) -> Result<()> {
        let (count, letters) = (letters.len(), self.not_held(letters, main).await?);
        if letters.len() < count && !std::mem::replace(&mut self.has_left_out, true) {
            tracing::warn!(
                "bad records that were set aside before the rollback are not set aside again"
            );
        }
        if letters.is_empty() {
            return Ok(());
        }
        let (each, now_ms) = (|| letters.iter(), self.context.host().now_ms());
        let columns: [(&str, ArrayRef); 7] = [
            ("rejected_at", Arc::new(TimestampMillisecondArray::from_value(now_ms, letters.len()))),
            (
                "target",
                Arc::new(StringArray::from_iter_values(each().map(|_| main.metadata().location()))),
            ),
            (
                "source",
                Arc::new(StringArray::from_iter_values(each().map(|letter| &letter.source))),
            ),
            (
                "position",
                Arc::new(Int64Array::from_iter_values(each().map(|letter| letter.position))),
            ),
            (
                "reason",
                Arc::new(StringArray::from_iter_values(
                    each().map(|letter| letter.error.to_string()),
                )),
            ),
            (
                "record",
                Arc::new(LargeBinaryArray::from_iter_values(each().map(|letter| &letter.bytes))),
            ),
            (
                "record_text",
                Arc::new(StringArray::from_iter(
                    each().map(|letter| str::from_utf8(&letter.bytes).ok()),
                )),
            ),
        ];
        self.writer.write(RecordBatch::try_from_iter(columns).map_err(Error::internal)?).await
    }

    /// Ends the files written so far, for the main table's commit to record.
    pub async fn finish(&mut self) -> Result<Option<DeadLetters>> {
        let files = self.writer.finish().await?;
        if !files.is_empty() {
            self.create().await?;
        }
        Ok(self.table.metadata().uuid().map(|table| DeadLetters {
            table,
            delivered: self.delivered.clone(),
            files,
        }))
    }

    pub async fn deliver(&mut self, main: &Table) -> Result<()> {
        let delivered = main.deliver_dead_letters(&mut self.table).await?;
        if std::mem::replace(&mut self.delivered, delivered) != self.delivered {
            self.upkeep.nudge(&self.table, self.context.memory()).await;
        }
        Ok(())
    }

    pub async fn finish_upkeep(&mut self, stop: &Stop) {
        self.upkeep.finish(&self.table, stop).await;
    }

    /// Drops what has been written and not finished.
    pub async fn reset(&mut self) -> Result<()> {
        Box::pin(std::mem::replace(&mut self.writer, self.table.writer()?).abort()).await;
        Ok(())
    }
}
