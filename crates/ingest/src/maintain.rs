//! Runs a table's upkeep in the background, between and during the commits of a stream.

use std::time::Duration;

use calve_table::Table;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::Stop;

/// A process must have made this many commits before it can know which others are running.
const COMMITS_TO_KNOW: usize = 3;

/// A round that finds nothing to do is followed by a rest this many times as long.
const IDLE_FACTOR: u32 = 10;

const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// How long a job that was asked to stop waits for a round. One that is cut off leaves orphans.
const GRACE: Duration = Duration::from_secs(5);

/// At most one round at a time.
#[derive(Default)]
pub(crate) struct Upkeep {
    /// The round that was started last. It gives the time from which the next may start.
    round: Option<JoinHandle<Instant>>,
    rests_until: Option<Instant>,
}

async fn round(mut table: Table) -> Instant {
    let started = Instant::now();
    match table.maintain().await {
        Ok(report) if report.snapshot.is_none() => Instant::now() + IDLE_FACTOR * started.elapsed(),
        Ok(report) => {
            tracing::debug!("compacted {} files into {}", report.removed_files, report.added_files);
            Instant::now()
        }
        Err(error) => {
            tracing::warn!("could not compact the table, and will try again: {error}");
            Instant::now() + REST_AFTER_FAILURE
        }
    }
}

impl Upkeep {
    /// Starts a round within `memory` bytes if one is due. Call it after a commit to `table`.
    pub async fn nudge(&mut self, table: &Table, memory: u64) {
        if let Some(round) = self.round.take_if(|round| round.is_finished()) {
            self.rests_until = round.await.ok();
        }
        let has_rested = self.rests_until.is_none_or(|until| until <= Instant::now());
        if self.round.is_none() && has_rested && table.is_maintenance_leader(COMMITS_TO_KNOW) {
            self.round = Some(tokio::spawn(round(table.with_memory(memory))));
        }
    }

    /// Lets the running round end. A job that was not stopped then runs one more, so that jobs too
    /// short for any other keep their table healthy too.
    pub async fn finish(&mut self, table: &Table, stop: &Stop) {
        let rounds = async {
            if let Some(round) = &mut self.round {
                let _ = round.await;
            }
            let mut table = table.clone();
            if !stop.is_requested()
                && table.is_maintenance_leader(1)
                && table.refresh().await.is_ok()
            {
                round(table).await;
            }
        };
        let cut_off = async {
            stop.requested().await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! { () = rounds => {}, () = cut_off => {} }
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.round.iter().for_each(JoinHandle::abort);
    }
}
