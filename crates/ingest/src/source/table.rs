//! Another Iceberg table as a source. Each of its snapshots becomes one commit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow_schema::SchemaRef;
use async_trait::async_trait;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::schema::arrow_schema;
use calve_core::snapshot::changes_no_rows;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_table::{Follower, Increment, Start, Table};
use futures::TryStreamExt;

use crate::batch::{Payload, RowBatch, RowNumbers};
use crate::{Capabilities, Checkpoint, Extent, RawBatch, ReadMark, Source, SourceSender};

/// The key of the job's one position, which is the id of the last snapshot that it has read.
const POSITION_KEY: &str = "snapshot";

const MARK_INTERVAL: Duration = Duration::from_secs(5);

/// A table to follow, on the branch that its handle is on.
#[derive(Clone)]
#[non_exhaustive]
pub struct FollowSpec {
    /// The table. Rows keep the columns that it has now.
    pub table: Table,
    /// Where a new job starts. Stored positions win over it.
    pub start: Start,
    /// Whether to skip snapshots that overwrite or delete rows, instead of failing on them.
    pub appends_only: bool,
    /// How often to look for a new snapshot. The default is 100 ms.
    pub poll_interval: Option<Duration>,
}

impl FollowSpec {
    /// Follows `table`, starting with all the rows that it has.
    pub fn new(table: Table) -> Self {
        Self { table, start: Start::default(), appends_only: false, poll_interval: None }
    }

    pub(crate) fn into_source(self) -> Result<TableSource> {
        let schema = self.table.scan().schema()?;
        let columns = arrow_schema(&schema)?;
        Ok(TableSource { spec: self, schema, columns, has_read: false.into() })
    }
}

pub(crate) struct TableSource {
    spec: FollowSpec,
    schema: Schema,
    columns: SchemaRef,
    has_read: AtomicBool,
}

impl TableSource {
    async fn follower(&self, start: Start) -> Result<Follower> {
        let mut table = self.spec.table.clone();
        table.refresh().await?;
        let follower = table.follow(start);
        let follower = self.spec.poll_interval.into_iter().fold(follower, Follower::polling_every);
        Ok(if self.spec.appends_only { follower.skipping_changes() } else { follower })
    }

    async fn send_snapshot(&self, increment: Increment, sender: &SourceSender) -> Result<()> {
        let input = format!("snapshot {}", increment.snapshot_id);
        let mut batches = increment.scan.batches().await?;
        let mut next_row = 1;
        sender.begin_transaction().await?;
        while let Some(batch) = batches.try_next().await? {
            let rows = conform(&batch, &self.columns, Matching::Id)?;
            let numbers = RowNumbers::From(next_row);
            next_row += rows.num_rows() as u64;
            let batch =
                RowBatch { rows, input: input.clone(), numbers, columns: None, marks: None };
            sender.send(Payload::Rows(batch).into()).await?;
        }
        sender.send(RawBatch::default().with_position(POSITION_KEY, increment.snapshot_id)).await?;
        sender.end_transaction().await?;
        let input = &sender.link.input;
        input.metrics.source.set_outage(None);
        let time_ms = increment.committed_ms.min(input.context.host().now_ms());
        sender.mark(ReadMark::through(time_ms)).await?;
        sender.commit().await.map(drop)
    }

    /// Marks the time now and then, while the table has no rows after the snapshot `last_sent`.
    async fn mark_while_quiet(&self, last_sent: Option<i64>, sender: &SourceSender) -> Error {
        let mut table = self.spec.table.clone();
        loop {
            sender.sleep(MARK_INTERVAL).await;
            let now_ms = sender.link.input.context.host().now_ms();
            let refreshed = table.refresh().await;
            let outage = refreshed.as_ref().err().map(Error::to_string);
            sender.link.input.metrics.source.set_outage(outage);
            let history = table.metadata().ancestors(table.head());
            let mut unsent = history.take_while(|it| Some(it.snapshot_id()) != last_sent);
            if refreshed.is_ok()
                && unsent.all(|snapshot| changes_no_rows(snapshot))
                && let Err(error) = sender.mark(ReadMark::through(now_ms)).await
            {
                return error;
            }
        }
    }
}

#[async_trait]
impl Source for TableSource {
    fn name(&self) -> String {
        self.spec.table.metadata().location().to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::rows(Extent::Unbounded)
    }

    fn default_job_name(&self) -> Option<String> {
        let table = &self.spec.table;
        let id = table.metadata().uuid().map_or_else(|| self.name(), |uuid| uuid.to_string());
        Some(format!("table {id} {}", table.branch()))
    }

    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let stored = from.positions.get(POSITION_KEY).map(|id| id.parse());
        let last_read: Option<i64> = stored.transpose().map_err(Error::corrupt)?;
        let is_first_read = !self.has_read.swap(true, Ordering::Relaxed);
        if let Some(id) = last_read.filter(|_| is_first_read) {
            let resumes = format!("job {:?} goes on after snapshot {id}; set ", sender.job_name());
            sender.note(message![resumes, Setting::JobName, " to start another"]).await?;
        }
        sender.send(Payload::Columns(Ok(self.schema.as_struct().fields().to_vec())).into()).await?;
        let mut follower = self.follower(last_read.map_or(self.spec.start, Start::After)).await?;
        let explain_gap = |error: Error| match error.kind() {
            ErrorKind::NotFound if last_read.is_some() => error.with_advice(message![
                "Job ",
                format!("{:?}", sender.job_name()),
                " may also have followed another table. Under a new ",
                Setting::JobName,
                " it starts again, and adds the rows to those that it has loaded."
            ]),
            _ => error,
        };
        let mut last_sent = last_read;
        loop {
            let increment = tokio::select! {
                biased;
                increment = follower.next() => increment.map_err(explain_gap)?,
                error = self.mark_while_quiet(last_sent, sender) => return Err(error),
            };
            last_sent = Some(increment.snapshot_id);
            self.send_snapshot(increment, sender).await?;
        }
    }
}
