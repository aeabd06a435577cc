//! One table as the destination of a job: its writer, its schema changes, its positions, its dead
//! letters and its maintenance. A sink does not know which source feeds it.

mod commit;
mod dead_letters;
mod duplicates;
mod evolve;
mod ledger;
mod letter_table;
mod load;
mod maintenance;
mod plan;
mod progress;
pub(crate) mod soft_delete;
mod source_table;
mod target;
mod truncate;
mod unchanged;

use std::sync::Arc;

use calve_core::evolve::field_count;
use calve_core::{Error, Result};
use calve_decode::Decoder;
use calve_table::{Overwrite, Prepared, Table, Writer};
pub(crate) use commit::CommitOutcome;
pub(crate) use dead_letters::{DeadLetterSink, ShareWindow};
use evolve::Layout;
pub(crate) use ledger::{FileVersion, KEY as LEDGER_KEY, Ledger, LoadedFiles};
pub(crate) use letter_table::check_dead_letter_table;
pub(crate) use load::Load;
pub(crate) use maintenance::Background;
use maintenance::Maintenance;
pub(crate) use plan::{Plan, PreparedBatch};
pub use progress::publishes_time;
pub(crate) use progress::{JobProgress, epoch};
use source_table::SourceTableClaim;
pub(crate) use target::Target;
use tokio::sync::watch;
use unchanged::HeldChanges;

use crate::batch::{Payload, RejectedRecord};
use crate::job::Job;
use crate::{ReadMark, Report, event_time, lock};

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
    progress: JobProgress<'a>,
    maintenance: Maintenance,
    /// How many fields the table had when the run began.
    initial_field_count: usize,
    totals: Totals,
}

/// What the sink has taken since its last commit.
#[derive(Default)]
struct Uncommitted {
    /// Rows that the writer has not been given yet.
    buffered: Vec<Prepared>,
    source_table: SourceTableClaim,
    late_rows: u64,
    /// See [`Commit::read_at`](calve_table::Commit::read_at).
    read_at: Option<Option<i64>>,
    rows: u64,
    deletes: u64,
    /// Whether a key is deleted, even if its row is kept.
    deletes_keys: bool,
    /// Whether there is any row, delete or dead letter.
    has_records: bool,
    /// Whether records have come since a position last moved. A restart would load them again.
    lacks_position: bool,
    /// It is set if the commit empties the table first.
    truncate: Option<Overwrite>,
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
        if let Some(lane) = &job.lane {
            if job.input.format.has_changes() && !job.input.options.keeps_history {
                lane.check_key(&target.table)?;
            }
            target.table.health().outlast_refusals();
        }
        job.metrics.watch(&target.table);
        let writer = target.writer()?;
        let dead_letters = match &target.spec.dead_letters {
            Some(spec) => Some(
                DeadLetterSink::open(
                    job,
                    spec,
                    &target.table,
                    target.is_bounded_overwrite(),
                    background,
                )
                .await?,
            ),
            None => None,
        };
        let sink = Self {
            job,
            layout: Layout::of(&target.table),
            plan: watch::Sender::new(Plan::new(&target, &writer, converter)?),
            writer,
            dead_letters,
            overwrite: target.overwrite(),
            uncommitted: Uncommitted::default(),
            held: HeldChanges::for_target(&target),
            progress: JobProgress::new(job),
            maintenance: Maintenance::new(job.context(), background, &job.metrics),
            initial_field_count: field_count(target.table.schema()),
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
        if let Some(letters) = &batch.raw.letters {
            let rejected = batch.changes.as_ref().map(|changes| &changes.rejected[..]);
            for id in letters.settle(rejected) {
                self.progress.add_file(id.to_owned(), (0, 0).into());
            }
            self.uncommitted.read_at = letters.read_at;
        }
        let is_replay = batch.raw.letters.is_some();
        let changes = match &mut batch.changes {
            Err(_) if is_replay => return Ok(None),
            Ok(changes) => changes,
            Err(refusal) => return Ok(Some(refusal.clone())),
        };
        let (sources, merges) = (&changes.source_tables, self.job.spec.merge_sources);
        if let Err(error) = self.uncommitted.source_table.check(sources, &self.target.table, merges)
        {
            return Ok(Some(error));
        }
        let mut first_rejected = None;
        match &mut self.dead_letters {
            Some(sink) => match sink.check_share(changes.records, &changes.rejected) {
                Ok(()) => sink.write(&changes.rejected, &self.target.table).await?,
                Err(too_many) => return Ok(Some(too_many)),
            },
            None => first_rejected = changes.rejected.first().filter(|_| !is_replay),
        }
        let bad_input = first_rejected.map(RejectedRecord::to_bad_input);
        // Rows must not commit without the positions that follow them.
        let Some(positions) = batch.raw.positions(first_rejected) else { return Ok(bad_input) };
        if self.job.can_replay() && !is_replay {
            let is_set_aside = self.dead_letters.is_some() && !changes.rejected.is_empty();
            self.uncommitted.lacks_position |= changes.records > 0 || is_set_aside;
            if let Payload::Messages(messages) = &batch.raw.payload {
                messages.check_follows(self.progress.positions())?;
            }
            for (key, value) in positions {
                self.uncommitted.lacks_position &= !self.progress.set(key, value)?;
            }
        }
        event_time::merge(
            &mut lock(&self.job.event_times),
            std::mem::take(&mut changes.event_times),
        );
        self.uncommitted.late_rows += changes.late_rows;
        // A routed job counts the records that wait for a table from when it reads them.
        let records = (changes.records + changes.rejected.len()) as u64;
        if records > 0 && self.job.lane.is_none() {
            self.job.metrics.add_waiting(records, batch.raw.size() as u64, false);
        }
        self.uncommitted.has_records |= !changes.rejected.is_empty();
        self.totals.blank_rows += changes.blank_rows;
        for run in std::mem::take(&mut changes.runs) {
            self.uncommitted.has_records |= run.rows.rows() > 0 || run.truncate.is_some();
            if let Some(unmatched) = self.take_changes(run.rows, run.partial).await? {
                return Ok(Some(unmatched));
            }
            if let Some(origin) = run.truncate {
                Box::pin(self.truncate(origin)).await?;
            }
        }
        Ok(bad_input)
    }

    /// Keeps `changes` for the next [`flush`](Self::flush).
    fn buffer(&mut self, changes: Prepared) {
        let added = (changes.rows() - changes.deletes()) as u64;
        self.uncommitted.rows += added;
        self.uncommitted.deletes += changes.deletes() as u64;
        self.totals.rows += added;
        self.uncommitted.buffered.push(changes);
    }

    /// Adds a file to the ledger in the next commit.
    pub fn add_to_ledger(&mut self, path: String, version: FileVersion) {
        self.uncommitted.lacks_position = false;
        self.progress.add_file(path, version);
    }

    /// Takes a mark that follows all the batches so far.
    pub fn mark(&mut self, mark: ReadMark) {
        self.progress.observe(std::mem::take(&mut lock(&self.job.event_times)));
        self.progress.mark(mark);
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
        if has_succeeded && self.job.lane.as_ref().is_none_or(|lane| lane.ends_with_maintenance()) {
            self.maintenance.finish(&self.target.table, &self.job.stop).await;
        }
        self.totals.committed
    }
}
