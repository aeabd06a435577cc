//! One table as the destination of a job: its writer, its schema changes, its positions, its dead
//! letters and its maintenance. A sink does not know which source feeds it.

mod commit;
mod dead_letters;
mod duplicates;
mod evolve;
mod ledger;
mod maintenance;
mod plan;
mod target;
mod unchanged;

use std::sync::Arc;

use calve_core::evolve::field_count;
use calve_core::positions::{Advance, JobPositions};
use calve_core::{Error, Result, Setting, message};
use calve_decode::Decoder;
use calve_table::{OVERWRITE_KEY, Overwrite, Prepared, Table, Writer};
pub(crate) use commit::CommitOutcome;
use dead_letters::DeadLetterSink;
use evolve::Layout;
use ledger::Ledger;
pub(crate) use ledger::{FileVersion, LoadedFiles};
pub(crate) use maintenance::Background;
use maintenance::Maintenance;
pub(crate) use plan::{Plan, PreparedBatch};
pub(crate) use target::Target;
use tokio::sync::watch;
use unchanged::HeldChanges;

use crate::Report;
use crate::batch::{Payload, RejectedRecord};
use crate::job::Job;

pub(crate) struct TableSink<'a> {
    job: &'a Job,
    target: Target<'a>,
    writer: Writer,
    /// What `writer` and `plan` were made for.
    layout: Layout,
    /// How batches become rows of the table. The workers always take the newest plan.
    plan: watch::Sender<Arc<Plan>>,
    dead_letters: Option<DeadLetterSink>,
    overwrite: Option<Overwrite>,
    uncommitted: Uncommitted,
    held: Option<HeldChanges>,
    /// The job's positions as they will be after the next commit.
    positions: JobPositions,
    ledger: Ledger,
    maintenance: Maintenance,
    /// How many fields the table had when the run began.
    initial_field_count: usize,
    has_reported_rollback: bool,
    totals: Totals,
}

/// What the sink has taken since its last commit.
struct Uncommitted {
    /// Rows that the writer has not been given yet.
    buffered: Vec<Prepared>,
    advance: Advance,
    rows: u64,
    deletes: u64,
    /// Whether there is any row, delete or dead letter.
    has_records: bool,
    /// Whether records have come since a position last moved. A restart would load them again.
    lacks_position: bool,
    /// Whether the commit will also change the table's schema.
    changes_schema: bool,
}

/// What the sink has done in this run.
#[derive(Default)]
pub(crate) struct Totals {
    pub committed: Report,
    /// The rows that were taken, whether or not they are committed.
    pub rows: u64,
    pub blank_rows: usize,
}

impl Uncommitted {
    fn new(job: &Job) -> Self {
        Self {
            buffered: Vec::new(),
            advance: Advance::new(job.name().unwrap_or_default()),
            rows: 0,
            deletes: 0,
            has_records: false,
            lacks_position: false,
            changes_schema: false,
        }
    }
}

/// The error with which a `record` stops a job that has no dead-letter table.
fn bad_input(record: &RejectedRecord) -> Error {
    let set_aside = Setting::DeadLetters.to("TABLE");
    record.error.clone().with_advice(message!["Pass ", set_aside, " to set such records aside."])
}

impl<'a> TableSink<'a> {
    /// Opens the dead-letter table, if there is one. `converter` is for the target's columns.
    pub async fn open(
        mut target: Target<'a>,
        converter: Decoder,
        background: &Background,
    ) -> Result<Self> {
        let job = target.job;
        if job.is_stream() {
            target.table.set_patient();
        }
        job.input.metrics.watch_retries(&target.table);
        let writer = target.writer()?;
        let dead_letters = match &target.spec.dead_letters {
            Some(spec) => Some(DeadLetterSink::open(job, spec, &target.table, background).await?),
            None => None,
        };
        let sink = Self {
            job,
            layout: Layout::of(&target.table),
            plan: watch::Sender::new(Plan::new(&target, &writer, converter)?),
            writer,
            dead_letters,
            overwrite: target.overwrite(),
            uncommitted: Uncommitted::new(job),
            held: HeldChanges::for_job(job),
            positions: JobPositions::new(),
            ledger: Ledger::default(),
            maintenance: Maintenance::new(job.context(), background),
            initial_field_count: field_count(target.table.schema()),
            has_reported_rollback: false,
            totals: Totals::default(),
            target,
        };
        sink.target.report_equality_deletes()?;
        sink.report_earlier_overwrite().map(|()| sink)
    }

    pub fn table(&self) -> &Table {
        &self.target.table
    }

    /// A handle on the sink's plan, which stays the newest one.
    pub fn plan(&self) -> watch::Receiver<Arc<Plan>> {
        self.plan.subscribe()
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn has_uncommitted_records(&self) -> bool {
        self.uncommitted.has_records
    }

    pub fn has_uncommitted_schema(&self) -> bool {
        self.uncommitted.changes_schema
    }

    /// Takes the rows, the dead letters and the positions of a batch that has the newest plan.
    ///
    /// Returns bad input as `Ok(Some(error))`, so that the records before it can still commit.
    pub async fn write(&mut self, batch: &mut PreparedBatch) -> Result<Option<Error>> {
        let changes = match &mut batch.changes {
            Ok(changes) => changes,
            Err(refusal) => return Ok(Some(refusal.clone())),
        };
        let mut first_rejected = None;
        match &mut self.dead_letters {
            Some(sink) => match sink.check_share(changes.records, &changes.rejected) {
                Ok(()) => sink.write(&changes.rejected, &self.target.table).await?,
                Err(too_many) => return Ok(Some(too_many)),
            },
            None => first_rejected = changes.rejected.first(),
        }
        let bad_input = first_rejected.map(bad_input);
        // Rows must not commit without the positions that follow them.
        let Some(positions) = batch.raw.positions(first_rejected) else { return Ok(bad_input) };
        if self.job.can_replay() {
            let is_set_aside = self.dead_letters.is_some() && !changes.rejected.is_empty();
            self.uncommitted.lacks_position |= changes.records > 0 || is_set_aside;
            if let Payload::Messages(messages) = &batch.raw.payload {
                messages.check_follows(&self.positions)?;
            }
            positions.into_iter().try_for_each(|(key, value)| self.advance(key, value))?;
        }
        let count = changes.rows.as_ref().map_or(0, Prepared::rows);
        self.uncommitted.has_records |= count > 0 || !changes.rejected.is_empty();
        self.totals.blank_rows += changes.blank_rows;
        let Some(rows) = changes.rows.take() else { return Ok(bad_input) };
        Ok(self.take_changes(rows, changes.partial.take()).await?.or(bad_input))
    }

    /// Keeps `changes` for the next [`flush`](Self::flush).
    fn buffer(&mut self, changes: Prepared) {
        let added = (changes.rows() - changes.deletes()) as u64;
        self.uncommitted.rows += added;
        self.uncommitted.deletes += changes.deletes() as u64;
        self.totals.rows += added;
        self.uncommitted.buffered.push(changes);
    }

    /// Sets one of the job's positions in the next commit.
    fn advance(&mut self, key: String, value: String) -> Result<()> {
        if [ledger::KEY, OVERWRITE_KEY].contains(&key.as_str()) {
            return Err(Error::invalid(format!("a source cannot name a position {key:?}")));
        }
        let before = self.positions.insert(key.clone(), value.clone());
        if before.as_ref() != Some(&value) {
            self.uncommitted.advance.step(&key, before, Some(value))?;
            self.uncommitted.lacks_position = false;
        }
        Ok(())
    }

    /// Adds a file to the ledger in the next commit.
    pub fn add_to_ledger(&mut self, path: String, version: FileVersion) {
        self.uncommitted.lacks_position = false;
        self.ledger.add(path, version);
    }

    /// Gives the buffered rows to the writer, which encodes them on all cores.
    pub async fn flush(&mut self) -> Result<()> {
        self.writer.write_prepared(std::mem::take(&mut self.uncommitted.buffered)).await
    }

    /// Deletes the files that were not committed. If the job `has_succeeded`, lets maintenance end.
    pub async fn close(mut self, has_succeeded: bool) -> Report {
        self.writer.abort().await;
        if let Some(dead_letters) = self.dead_letters {
            dead_letters.close(&self.job.stop).await;
        }
        if has_succeeded {
            self.maintenance.finish(&self.target.table, &self.job.stop).await;
        }
        self.totals.committed
    }
}
