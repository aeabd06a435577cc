//! When a stream commits.

use std::time::Duration;

use crate::input::Input;
use crate::job::Job;

pub(crate) struct CommitClock<'a> {
    input: &'a Input,
    /// The time of the next commit, on the host's monotonic clock. A bounded load has none.
    due: Option<Duration>,
}

impl<'a> CommitClock<'a> {
    /// A table of a routed job commits when its lane says so, and never on a clock of its own.
    pub fn start(job: &'a Job) -> Self {
        let interval = job.input.commit_interval.filter(|_| job.lane.is_none());
        Self { input: &job.input, due: interval.map(|interval| job.input.now() + interval) }
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= self.input.now())
    }

    /// Completes when a commit is due. For a bounded load it never completes.
    pub async fn wait(&self) {
        match self.due {
            Some(due) => {
                self.input.context.host().sleep(due.saturating_sub(self.input.now())).await
            }
            None => std::future::pending().await,
        }
    }

    /// Puts a commit that is due off for a moment.
    pub fn postpone(&mut self) {
        self.due = self.due.map(|_| self.input.now() + Duration::from_millis(50));
    }

    /// Sets the time of the next commit. After a commit that overran, the next batch still gets time
    /// to fill.
    pub fn advance(&mut self) {
        let next = |(due, interval): (Duration, Duration)| {
            (due + interval).max(self.input.now() + interval / 2)
        };
        self.due = self.due.zip(self.input.commit_interval).map(next);
    }
}
