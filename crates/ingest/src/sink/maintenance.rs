//! Compacts a table in the background, between and during the commits of a stream.

use std::sync::Arc;
use std::time::Duration;

use calve_core::{Error, Result};
use calve_table::{Context, Table};
use futures::channel::{mpsc, oneshot};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use crate::metrics::TableMetrics;

/// A process must have made this many commits before it can know which others are running.
const MIN_COMMITS_TO_LEAD: usize = 3;

/// A round that finds nothing to do is followed by a rest this many times as long.
const IDLE_FACTOR: u32 = 10;

const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// How long a job that was asked to stop waits for a round. A round that is cut off leaves orphans.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// Takes tasks that must run beside the driver's own work.
#[derive(Clone)]
pub(crate) struct Background(mpsc::UnboundedSender<BoxFuture<'static, ()>>);

impl Background {
    /// Also returns the future that runs the tasks, which the driver must poll. It ends only with an
    /// error, once every handle is gone.
    pub fn new<T>() -> (Self, impl Future<Output = Result<T>>) {
        let (sender, tasks) = mpsc::unbounded();
        let tasks = tasks.for_each_concurrent(None, |task| task);
        (Self(sender), tasks.map(|()| Err(Error::internal("the background tasks have ended"))))
    }

    /// Runs `task` until it ends, or the driver does.
    pub fn spawn(&self, context: &Context, task: impl Future<Output = ()> + Send + 'static) {
        let _ = self.0.unbounded_send(context.host().run_in_background(task.boxed()));
    }
}

/// The maintenance of one table, which has at most one round at a time.
pub(crate) struct Maintenance {
    metrics: Arc<TableMetrics>,
    context: Context,
    background: Background,
    /// The running round. It returns the time from which the next may start. Dropping this cancels
    /// the round.
    round: Option<oneshot::Receiver<Duration>>,
    rests_until: Duration,
}

/// Returns the time from which the next round may start.
async fn run_round(mut table: Table, context: Context, metrics: Arc<TableMetrics>) -> Duration {
    let started = context.host().monotonic();
    let result = Box::pin(table.maintain()).await;
    let now = context.host().monotonic();
    match result {
        Ok(report) if report.snapshot.is_none() => now + IDLE_FACTOR * now.saturating_sub(started),
        Ok(report) => {
            metrics.compacted_files.inc_by(report.removed_files);
            now
        }
        Err(error) => {
            let location = table.metadata().location();
            tracing::warn!(
                "could not compact the table at {location}, and will try again: {error}"
            );
            metrics.compaction_failures.inc();
            now + REST_AFTER_FAILURE
        }
    }
}

impl Maintenance {
    pub fn new(context: &Context, background: &Background, metrics: &Arc<TableMetrics>) -> Self {
        let (context, background) = (context.clone(), background.clone());
        Self {
            metrics: metrics.clone(),
            context,
            background,
            round: None,
            rests_until: Duration::ZERO,
        }
    }

    /// Starts a round within `memory` bytes if one is due. Call it after a commit to `table`.
    pub fn start_if_due(&mut self, table: &Table, memory: u64) {
        if let Some(round) = &mut self.round {
            let Some(ended) = round.now_or_never() else { return };
            self.rests_until = ended.unwrap_or_default();
            self.round = None;
        }
        let host = self.context.host();
        if self.rests_until <= host.monotonic() && table.is_maintenance_leader(MIN_COMMITS_TO_LEAD)
        {
            let (mut reply, round) = oneshot::channel();
            let work =
                run_round(table.with_share(memory), self.context.clone(), self.metrics.clone());
            let task = async move {
                tokio::select! {
                    biased;
                    () = reply.cancellation() => {}
                    next_round = work => drop(reply.send(next_round)),
                }
            };
            self.background.spawn(&self.context, task);
            self.round = Some(round);
        }
    }

    /// Lets the running round end. A job that was not stopped then runs one more round, so that a
    /// job which is too short for any other round still keeps its table healthy.
    pub async fn finish(&mut self, table: &Table, stop: &CancellationToken) {
        let rounds = async {
            if let Some(round) = self.round.take() {
                let _ = round.await;
            }
            let mut table = table.clone();
            if !stop.is_cancelled()
                && table.is_maintenance_leader(1)
                && table.refresh().await.is_ok()
            {
                run_round(table, self.context.clone(), self.metrics.clone()).await;
            }
        };
        let cut_off = async {
            stop.cancelled().await;
            self.context.host().sleep(STOP_GRACE).await;
        };
        tokio::select! { biased; () = rounds => {}, () = cut_off => {} }
    }
}
