//! How far each job has read its source. The table is the checkpoint.
//!
//! Every snapshot that Calve writes carries the positions of all jobs, and the branch's history is
//! the truth. A table property holds a copy, which saves reading them from the newest snapshot, and
//! outlasts another engine's expiry of every such snapshot.

mod ancestry;
mod complete;
mod copy;
mod listed;
mod packed;
#[cfg(feature = "internal")]
pub mod pins;
mod rollbacks;

use std::collections::{BTreeMap, BTreeSet};

#[cfg(feature = "internal")]
pub use ancestry::AncestrySearch;
#[cfg(not(feature = "internal"))]
pub(crate) use ancestry::AncestrySearch;
use complete::Completeness;
#[cfg(not(feature = "internal"))]
use complete::Watermarks;
#[cfg(feature = "internal")]
pub use complete::{EventProgress, NewestEvent, Watermark, Watermarks};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::manifest::DataFile;
use crate::{Error, ErrorKind, Remedy, Result, message};

/// The key of the positions in a snapshot's summary and in the header of its manifest list. The
/// table property that copies them is named by this key, a dot and the branch's name.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) const POSITIONS_KEY: &str = "calve.positions";

const VERSION: u32 = 2;

/// The positions of one job, such as the next offset of each Kafka partition.
pub type JobPositions = BTreeMap<String, String>;

/// The positions of all jobs on one branch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Positions {
    version: u32,
    #[serde(with = "packed")]
    jobs: BTreeMap<String, JobPositions>,
    /// Jobs whose positions were lost with the table's history. For such a job, `jobs` holds the
    /// last positions that it committed, which may have been rolled back.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unclear: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dead_letters: Vec<PendingDeadLetters>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    complete: BTreeMap<String, Completeness>,
}

/// Files of bad records that are written, and may not be in the dead-letter table yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct PendingDeadLetters {
    /// The UUID of the dead-letter table.
    pub table: Uuid,
    /// The branch that recorded this batch. Each branch numbers its own batches.
    pub branch: String,
    /// The batch number, which rises with each batch, even across a rollback.
    pub batch: i64,
    /// The data files that hold the bad records.
    pub files: Vec<DataFile>,
}

/// For each branch, the last batch that a dead-letter table holds.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) type Delivered = BTreeMap<String, i64>;

impl PendingDeadLetters {
    /// Whether the dead-letter table already holds this batch.
    pub fn is_among(&self, delivered: &Delivered) -> bool {
        delivered.get(&self.branch).is_some_and(|last| self.batch <= *last)
    }
}

/// A move of some of one job's positions.
#[derive(Clone, Debug, PartialEq)]
pub struct Advance {
    job: String,
    /// For each key, the expected current position and the new position.
    moves: BTreeMap<String, (Option<String>, Option<String>)>,
    is_forced: bool,
    /// Whether what was known of the job's completeness no longer holds.
    forgets_completeness: bool,
    watermarks: Option<Box<Watermarks>>,
}

impl Advance {
    /// Creates an advance for `job` that moves no position yet.
    pub fn new(job: impl Into<String>) -> Self {
        Self {
            job: job.into(),
            moves: BTreeMap::new(),
            is_forced: false,
            forgets_completeness: false,
            watermarks: None,
        }
    }

    /// Creates an advance that applies whatever the current positions are. It is for a person who
    /// is repairing a job: a writer that used it would duplicate rows.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn forced(job: impl Into<String>) -> Self {
        Self { is_forced: true, ..Self::new(job) }
    }

    /// Moves the position of `key` from `from` to `to`, where `None` means no position. A step that
    /// does not start where the previous step ended is refused, because the records in between
    /// would be lost or duplicated.
    pub fn step(&mut self, key: &str, from: Option<String>, to: Option<String>) -> Result<()> {
        match self.moves.get_mut(key) {
            Some((_, end)) if *end == from || self.is_forced => *end = to,
            Some(_) => return Err(fenced(&self.job, key)),
            None => drop(self.moves.insert(key.to_owned(), (from, to))),
        }
        Ok(())
    }

    /// Also moves the time through which the job is complete.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn set_watermarks(&mut self, watermarks: Option<Watermarks>) {
        self.watermarks = watermarks.map(Box::new);
    }

    /// Makes the job complete through no time, as it is when it has gone back or has a new partition.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn forget_completeness(&mut self) {
        self.forgets_completeness = true;
    }

    /// The job's name.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn job(&self) -> &str {
        &self.job
    }

    /// Whether no position moves.
    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    /// Iterates over the keys that move, each with its new position.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn ends(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.moves.iter().map(|(key, (_, to))| (key.as_str(), to.as_deref()))
    }
}

fn fenced(job: &str, key: &str) -> Error {
    Error::new(
        ErrorKind::Fenced,
        format!(
            "the position of {key} in job {job:?} has been moved by another writer, or rolled back"
        ),
    )
}

impl Positions {
    /// The positions of `job`. They are empty if it has never committed.
    pub fn job(&self, job: &str) -> Result<JobPositions> {
        if self.unclear.contains(job) {
            return Err(Error::corrupt(format!("the positions of job {job:?} are not known, because another engine has expired the history that shows whether its last commits were rolled back"))
                .with_advice(message!["If the table was not rolled back, go on with ", Remedy::ConfirmJob { job: job.into() }, "."])
.with_advice(message!["Otherwise say where to go on with ", Remedy::SetPositions { job: job.into(), positions: Vec::new() }, ", or start afresh with ", Remedy::DropPositions { job: job.into(), topic: None }, "."]));
        }
        Ok(self.jobs.get(job).cloned().unwrap_or_default())
    }

    /// The names of all jobs.
    pub fn jobs(&self) -> impl Iterator<Item = &str> {
        let all = self.jobs.keys().chain(&self.unclear).chain(self.complete.keys());
        BTreeSet::from_iter(all.map(String::as_str)).into_iter()
    }

    /// The time through which `job` is complete, in milliseconds since the epoch, if that is known.
    pub fn complete_through(&self, job: &str) -> Option<i64> {
        self.complete.get(job).filter(|_| !self.unclear.contains(job))?.through
    }

    /// The last positions that `job` committed, if it is not known whether they still hold.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn unconfirmed(&self, job: &str) -> Option<&JobPositions> {
        self.jobs.get(job).filter(|_| self.unclear.contains(job))
    }

    /// Applies `advance`, and fails unless each position has its expected value. Positions that
    /// `advance` does not name are left alone, since other processes may own them.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn advance(&mut self, advance: &Advance) -> Result<()> {
        if advance.is_forced && self.unclear.remove(&advance.job) {
            self.jobs.remove(&advance.job);
        }
        let mut stored = self.job(&advance.job)?;
        for (key, (from, to)) in &advance.moves {
            if !advance.is_forced && stored.get(key) != from.as_ref() {
                return Err(fenced(&advance.job, key));
            }
            match to {
                Some(to) => stored.insert(key.clone(), to.clone()),
                None => stored.remove(key),
            };
        }
        if advance.is_forced || advance.forgets_completeness {
            self.complete.remove(&advance.job);
        }
        if let Some(marks) = &advance.watermarks {
            self.complete.entry(advance.job.clone()).or_default().advance(marks, &stored);
        }
        self.jobs.insert(advance.job.clone(), stored);
        self.jobs.retain(|_, positions| !positions.is_empty());
        Ok(())
    }

    /// Replaces the positions of each job that `is_chosen` with that job's positions in `other`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn take_jobs(&mut self, other: &Self, is_chosen: impl Fn(&str) -> bool) {
        self.jobs.retain(|job, _| !is_chosen(job));
        self.unclear.retain(|job| !is_chosen(job));
        self.jobs.extend(other.jobs.clone().into_iter().filter(|(job, _)| is_chosen(job)));
        self.unclear.extend(other.unclear.iter().filter(|job| is_chosen(job)).cloned());
    }

    /// Iterates over the whitespace-separated words of all positions. A file under the table's
    /// `_calve` folder is in use while some word is its path in the table, or its name without
    /// extensions.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn words(&self) -> impl Iterator<Item = &str> {
        self.jobs.values().flat_map(BTreeMap::values).flat_map(|value| value.split_whitespace())
    }

    /// Adds the batches of dead letters that `other` has and `self` lacks.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn adopt_dead_letters(&mut self, other: &Self) {
        for letters in &other.dead_letters {
            if !self.dead_letters.contains(letters) {
                self.dead_letters.push(letters.clone());
            }
        }
        self.dead_letters.sort_by_key(|letters| letters.batch);
    }

    /// The batches of dead letters that may still be undelivered, oldest first.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn dead_letters(&self) -> &[PendingDeadLetters] {
        &self.dead_letters
    }

    /// Drops the batches that the dead-letter `table` already holds, and adds `files` as a new
    /// batch of `branch`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn add_pending_dead_letters(
        &mut self,
        table: Uuid,
        branch: &str,
        delivered: &Delivered,
        files: &[DataFile],
        now_ms: i64,
    ) {
        let numbers =
            self.dead_letters.iter().map(|letters| &letters.batch).chain(delivered.values());
        let last = numbers.max().copied().unwrap_or(0);
        self.dead_letters.retain(|letters| letters.table != table || !letters.is_among(delivered));
        if !files.is_empty() {
            self.dead_letters.push(PendingDeadLetters {
                table,
                branch: branch.to_owned(),
                batch: now_ms.max(last + 1),
                files: files.to_vec(),
            });
        }
    }

    fn with_current_version(&self) -> Self {
        Self { version: VERSION, ..self.clone() }
    }
}
