//! Flink's streaming read of a table, and a stream from one table into another.

use std::time::Duration;

use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::positions::Advance;
use calve_core::schema::arrow_schema;
use calve_core::{Error, ErrorKind, Result};
use calve_ingest::{Event, Report, Stop, Transform};
use calve_table::{Commit, Follower, Scan, Start, Table};
use futures::{StreamExt, TryStreamExt, stream};

use super::insert::Sink;
use super::unless_stopped;
use crate::engine::Batches;
use crate::syntax::Options;
use crate::{Select, Session};

/// The position of a job that follows a table: the last snapshot that it has read.
const KEY: &str = "snapshot";

pub(super) struct Followed {
    table: Table,
    start: Start,
    appends_only: bool,
    interval: Option<Duration>,
}

/// Where `options` say to start. Like Flink's, a snapshot id is exclusive.
pub(super) fn start(options: &mut Options) -> Result<Start> {
    match (options.number("start-snapshot-id")?, options.number("start-snapshot-timestamp")?) {
        (Some(_), Some(_)) => Err(Error::invalid("give only one start")),
        (id, time) => Ok(id.map(Start::After).or(time.map(Start::Since)).unwrap_or_default()),
    }
}

pub(super) fn follower(table: &Table, start: Start, options: &mut Options) -> Result<Follower> {
    let follower = table.follow(start);
    Ok(if options.flag("appends-only")? == Some(true) {
        follower.skipping_changes()
    } else {
        follower
    })
}

pub(super) fn advised(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported => {
            error.with_hint("Add 'appends-only'='true' to the hint to skip such snapshots.")
        }
        _ => error,
    }
}

impl Followed {
    pub fn new(mut table: Table, options: &mut Options) -> Result<Self> {
        if let Some(branch) = options.take("branch") {
            table.follow(Start::Everything).on_branch(&branch)?;
            table.set_branch(&branch)?;
        }
        let appends_only = options.flag("appends-only")? == Some(true);
        Ok(Self {
            table,
            start: start(options)?,
            appends_only,
            interval: options.duration("monitor-interval")?,
        })
    }

    pub fn schema(&self) -> Result<Schema> {
        self.table.scan().schema()
    }

    fn follower(&self, start: Start) -> Follower {
        let follower = self.table.follow(start);
        let follower = self.interval.into_iter().fold(follower, Follower::polling_every);
        if self.appends_only { follower.skipping_changes() } else { follower }
    }

    /// The rows of `scan` in the columns that the table had at the start.
    fn rows(&self, scan: Scan) -> Result<Batches> {
        let columns = arrow_schema(&self.schema()?)?;
        let batches = stream::once(async move { scan.batches().await }).try_flatten();
        Ok(batches.map(move |batch| conform(&batch?, &columns, Matching::Id)).boxed())
    }

    pub fn into_batches(self) -> Batches {
        let step = |(mut follower, own): (Follower, Self)| async move {
            let rows = own.rows(follower.next().await.map_err(advised)?.scan)?;
            Ok::<_, Error>(Some((rows, (follower, own))))
        };
        stream::try_unfold((self.follower(self.start), self), step).try_flatten().boxed()
    }
}

/// Waits for `work`, and meanwhile sees to it that the commits to `table` stay in it.
async fn confirming<T>(table: &mut Table, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            Ok(result) => return result,
            Err(_) => table.confirm_commits_if_due().await?,
        }
    }
}

impl Session {
    /// Commits what `select` makes of each snapshot of `source`, with that snapshot's id, until
    /// `stop`. Gives how many rows it wrote.
    pub(super) async fn relay(
        &self,
        source: &Followed,
        select: &Select,
        (mut table, sink): (Table, Sink),
        stop: &Stop,
    ) -> Result<Report> {
        let (bound, metadata) = (select.bind(&source.schema()?)?, source.table.metadata());
        let uuid =
            metadata.uuid().map_or_else(|| metadata.location().to_owned(), |own| own.to_string());
        let job = self
            .job_name
            .clone()
            .unwrap_or_else(|| format!("table {uuid} {}", source.table.branch()));
        let (mut total, mut resumed) = (Report::default(), None);
        table.set_patient();
        if let Some(id) = table.positions()?.job(&job)?.get(KEY) {
            let note = format!(
                "job {job:?} goes on after snapshot {id}; SET 'pipeline.name' to start another"
            );
            (self.listener)(&Event::Note(&note));
        }
        loop {
            let stored = table.positions()?.job(&job)?.remove(KEY);
            let after = stored.as_deref().map(str::parse).transpose().map_err(Error::corrupt)?;
            let mut follower = match resumed.take().filter(|(id, _)| Some(*id) == after) {
                Some((_, follower)) => follower,
                None => {
                    let mut fresh = Followed { table: source.table.clone(), ..*source };
                    fresh.table.refresh().await?;
                    fresh.follower(after.map_or(source.start, Start::After))
                }
            };
            let mut writer = sink.writer(&table)?;
            let write = async {
                let increment = confirming(&mut table, follower.next()).await.map_err(advised)?;
                let rows = source.rows(increment.scan)?.map(|batch| bound.apply(&batch?));
                Ok((increment.snapshot_id, writer.write_all(rows).await?, writer.finish().await?))
            };
            let written = unless_stopped(stop, write).await;
            writer.abort().await;
            let (id, rows, files) = match written {
                Err(error) if error.kind() == ErrorKind::Interrupted => {
                    return table.confirm_commits().await.map(|()| total);
                }
                Err(error) if error.kind() == ErrorKind::Fenced => continue,
                other => other?,
            };
            let (mut commit, mut report) = (Commit::default(), Report::default());
            (report.rows, report.files) = (rows, files.len() as u64);
            report.bytes = files.iter().map(|file| file.size).sum();
            commit.advance.insert(Advance::new(&job)).step(KEY, stored, Some(id.to_string()))?;
            commit.files = files;
            match table.commit(commit).await {
                Err(error) if error.kind() == ErrorKind::Fenced => table.refresh().await?,
                snapshot => {
                    report.snapshot = Some(snapshot?);
                    (self.listener)(&Event::Committed(&report));
                    (total.rows, total.snapshot) = (total.rows + rows, report.snapshot);
                    resumed = Some((id, follower));
                }
            }
        }
    }
}
