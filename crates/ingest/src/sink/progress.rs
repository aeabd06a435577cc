//! How far a job has got in one table: its positions, its ledger and its complete time, and what the
//! next commit does to them.

use std::collections::BTreeSet;
use std::time::Duration;

use calve_core::positions::{Advance, JobPositions, Positions, Watermarks};
use calve_core::{Error, Remedy, Result, message};
use calve_table::{Commit, OVERWRITE_KEY, Table};

use super::ledger::{self, FileVersion, Ledger, LoadedFiles};
use crate::batch::topic_of;
use crate::event_time::{EventClock, EventTimes};
use crate::job::Job;
use crate::source::replay::REPLAY_JOB;
use crate::{Checkpoint, Event, ReadMark};

/// How often a quiet job publishes its complete time.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct JobProgress<'a> {
    job: &'a Job,
    /// The positions as they will be after the next commit.
    positions: JobPositions,
    advance: Advance,
    ledger: Ledger,
    /// The job's positions in the table after this process last committed or resumed.
    committed: JobPositions,
    /// How many rollbacks had moved the job back when it last resumed.
    rollback_count: u64,
    has_reported_rollback: bool,
    event_clock: EventClock,
    /// What the source's last mark shows, unless that has been stored.
    watermarks: Option<Watermarks>,
    /// The time on the source's own clock through which that mark reaches.
    read_through_ms: Option<i64>,
    unseen_topics: BTreeSet<String>,
    published_at: Duration,
}

fn name(job: &Job) -> &str {
    job.name().unwrap_or_default()
}

impl<'a> JobProgress<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            job,
            positions: JobPositions::new(),
            advance: Advance::new(name(job)),
            ledger: Ledger::default(),
            committed: JobPositions::new(),
            rollback_count: 0,
            has_reported_rollback: false,
            event_clock: EventClock::default(),
            watermarks: None,
            read_through_ms: None,
            unseen_topics: BTreeSet::new(),
            published_at: job.input.now(),
        }
    }

    pub fn positions(&self) -> &JobPositions {
        &self.positions
    }

    pub fn committed(&self) -> &JobPositions {
        &self.committed
    }

    pub fn rollback_count(&self) -> u64 {
        self.rollback_count
    }

    /// Whether the next commit moves a position.
    pub fn has_moved(&self) -> bool {
        self.ledger.has_grown() || !self.advance.is_empty()
    }

    /// Sets one of the job's positions in the next commit. Returns whether that moves it.
    pub fn set(&mut self, key: String, value: String) -> Result<bool> {
        if [ledger::KEY, OVERWRITE_KEY].contains(&key.as_str()) {
            return Err(Error::invalid(format!("a source cannot name a position {key:?}")));
        }
        let before = self.positions.insert(key.clone(), value.clone());
        if before.is_none() && topic_of(&key).is_some() {
            self.advance.forget_completeness();
            self.watermarks = None;
        }
        let moves = before.as_ref() != Some(&value);
        if moves {
            self.advance.step(&key, before, Some(value))?;
        }
        Ok(moves)
    }

    /// Makes the next commit fenced unless the position `key` is still what it was at the resumption.
    pub fn require_unmoved(&mut self, key: &str) -> Result<()> {
        let stored = self.positions.get(key).cloned();
        self.advance.step(key, stored.clone(), stored)
    }

    /// Adds a file to the ledger in the next commit.
    pub fn add_file(&mut self, path: String, version: FileVersion) {
        self.ledger.add(path, version);
    }

    /// Notes the event times of records that the next commit covers.
    pub fn observe(&mut self, times: EventTimes) {
        self.event_clock.observe(times, self.job.context().host().now_ms());
    }

    /// Takes a mark that follows all the records so far.
    pub fn mark(&mut self, mut mark: ReadMark) {
        // A topic that this process cannot see may have records that no process has read.
        for (key, topic) in self.positions.keys().filter_map(|key| Some((key, topic_of(key)?))) {
            if mark.all.insert(key.clone()) && self.unseen_topics.insert(topic.to_owned()) {
                let drop =
                    Remedy::DropPositions { job: name(self.job).into(), topic: Some(topic.into()) };
                self.job.note(message![format!("topic {topic} holds the complete time back unless another process reads it; if it has ended, run "), drop]);
            }
        }
        self.read_through_ms = mark.own.iter().filter_map(|(_, _, time_ms)| *time_ms).min();
        let (column, now_ms) =
            (self.job.input.event_column.as_deref(), self.job.context().host().now_ms());
        self.watermarks = Some(self.event_clock.watermarks(mark, column, now_ms));
        if !self.has_moved() {
            self.report_committed_time();
        }
    }

    fn report_committed_time(&self) {
        if self.watermarks.is_some() {
            self.job.input.metrics.set_committed_through(self.read_through_ms);
        }
    }

    /// Stores the ledger, and puts all that has moved in `commit`.
    pub async fn fill(&mut self, commit: &mut Commit, table: &Table) -> Result<()> {
        if self.has_moved() {
            let mut advance = std::mem::replace(&mut self.advance, Advance::new(name(self.job)));
            commit.pins = self.ledger.store(table, self.job.context(), &mut advance).await?;
            advance.set_watermarks(self.watermarks.clone());
            commit.advance = Some(advance);
        }
        Ok(())
    }

    /// Call this once a filled commit has landed in `table`.
    pub fn landed(&mut self, table: &Table) -> Result<()> {
        self.report_committed_time();
        if self.watermarks.take().is_some() {
            self.published_at = self.job.input.now();
        }
        self.read_committed(table)
    }

    fn read_committed(&mut self, table: &Table) -> Result<()> {
        if !self.job.can_replay() {
            return Ok(());
        }
        let all = table.positions()?;
        self.committed = all.job(name(self.job))?;
        self.committed.remove(OVERWRITE_KEY);
        let complete_through_ms = all.complete_through(name(self.job));
        if self.job.lane.is_none() {
            let input = &self.job.input;
            input.metrics.set_complete_through(complete_through_ms);
            input.event_column.iter().for_each(|it| it.set_complete_through(complete_through_ms));
        }
        self.job.emit(&Event::Positions { positions: &self.committed, complete_through_ms });
        Ok(())
    }

    pub fn is_publishing_due(&self) -> bool {
        self.published_at + PUBLISH_INTERVAL <= self.job.input.now()
    }

    /// Stores the complete time with no snapshot, unless a commit is coming that will store it.
    pub async fn publish(&mut self, table: &mut Table) -> Result<()> {
        let Some(marks) = self.watermarks.as_ref().filter(|_| !self.has_moved()) else {
            return Ok(());
        };
        let mut advance = Advance::new(name(self.job));
        // A mark with no offset says nothing of where the table must be for it to hold.
        if marks.own.values().any(|mark| mark.offset.is_none()) {
            for (key, value) in &self.committed {
                advance.step(key, Some(value.clone()), Some(value.clone()))?;
            }
        }
        advance.set_watermarks(Some(marks.clone()));
        table.publish_watermarks(&advance).await?;
        self.landed(table)
    }

    /// Drops all that was taken since the last commit. The job must then resume.
    pub fn discard(&mut self) {
        (self.advance, self.ledger) = (Advance::new(name(self.job)), Ledger::default());
        self.watermarks = None;
    }

    /// The job's positions in `table`, which has just been refreshed. If the source `resumes` from
    /// them, the next commit is fenced unless they are still the table's.
    pub async fn checkpoint(&mut self, table: &Table, resumes: bool) -> Result<Checkpoint> {
        let (job, all) = (name(self.job), table.positions()?);
        let mut positions = all.job(job)?;
        positions.remove(OVERWRITE_KEY);
        let rollback_count = all.rollback_count(table.metadata(), table.branch(), job)?;
        let mut files = LoadedFiles::new();
        if resumes {
            let was_rolled_back = all.rolled_back(table.metadata(), table.branch()).contains(job);
            if was_rolled_back && !std::mem::replace(&mut self.has_reported_rollback, true) {
                self.job.note(format!(
                    "the table was rolled back, so job {job:?} loads the rolled-back records again"
                ));
            }
            (self.ledger, files) = Ledger::load(table, &positions).await?;
            self.positions.clone_from(&positions);
            (self.rollback_count, self.event_clock) = (rollback_count, EventClock::default());
            self.job.input.metrics.set_committed_through(None);
            self.read_committed(table)?;
        }
        let is_unnamed_and_new = positions.is_empty() && self.job.spec.name.is_none();
        let minds_others = is_unnamed_and_new || (resumes && self.job.lane.is_some());
        let last_of = |other: &str| all.job(other).ok().or_else(|| all.unconfirmed(other).cloned());
        let others = all.jobs().filter(|other| minds_others && *other != job);
        let other_jobs = others.filter_map(|other| Some((other.to_owned(), last_of(other)?)));
        let uuid = table.metadata().uuid().unwrap_or_default();
        Ok(Checkpoint {
            positions,
            job_id: format!("{uuid}-{}-{job}", table.branch()),
            complete_through_ms: all.complete_through(job),
            files,
            epoch: epoch(table, rollback_count),
            rollback_count,
            snapshot_count: table.metadata().snapshots().count(),
            other_jobs: other_jobs.collect(),
        })
    }
}

/// See [`Checkpoint::epoch`].
pub(crate) fn epoch(table: &Table, rollback_count: u64) -> String {
    format!("{:08x}-{rollback_count}", table.metadata().uuid().unwrap_or_default().as_fields().0)
}

/// Whether `job` is one that publishes a complete time, though it may not have yet. A replay does not,
/// nor does a stream that keeps only what it has overwritten, nor the delivery of dead letters.
pub fn publishes_time(positions: &Positions, job: &str) -> bool {
    let is_bookkeeping = job == REPLAY_JOB || job.starts_with(calve_table::DEAD_LETTER_JOB_PREFIX);
    let only_overwrites =
        positions.job(job).is_ok_and(|all| all.len() == 1 && all.contains_key(OVERWRITE_KEY));
    !is_bookkeeping && !only_overwrites
}
