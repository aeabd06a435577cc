//! A table's dead letters as a source for that table.
//!
//! The table's ledger lists the letters that it has taken, in the same commit as their rows. So each
//! is loaded once, and the dead-letter table is never changed.

mod letter;
mod loads;
mod order;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use calve_core::iceberg::expr::{Predicate, Reference};
use calve_core::iceberg::spec::Datum;
use calve_core::{Error, ErrorKind, Result};
use calve_table::Table;
use futures::TryStreamExt;
use letter::{Letter, batch_of};
use loads::Loads;
use order::{KeySources, Verdict, judge};

use super::Purpose;
use super::kafka::METADATA_COLUMNS;
use crate::batch::{CHUNK_BYTES, RejectedRecord};
use crate::routing::is_job_table;
use crate::sink::check_dead_letter_table;
use crate::{Capabilities, Checkpoint, Extent, MessageField, Source, SourceSender, lock};

/// The job whose ledger lists the letters that a table has taken.
pub(crate) const REPLAY_JOB: &str = "replayed dead letters";

const MAX_BATCH_LETTERS: usize = 8192;

/// How often a replay starts again because another writer has changed the table.
const MAX_READS: u32 = 10;

/// Dead letters to decode again. Those that still do not fit stay as they are.
#[derive(Clone)]
#[non_exhaustive]
pub struct ReplaySpec {
    /// The dead-letter table.
    pub letters: Table,
    /// The table that rejected the records, on the branch that the job writes to.
    pub table: Table,
    /// Which of the dead-letter table's rows to replay. By default all that are for the table.
    pub filter: Option<Predicate>,
    /// Whether to replay letters whose load was rolled back or overwritten, or was into another branch or an earlier
    /// table. By default they are refused, since their records may have been loaded since.
    pub includes_rolled_back: bool,
    /// Whether to replay letters whose routing value is another spelling of the table's.
    pub merges_sources: bool,
    /// Whether the replay's job has a transform.
    pub(crate) has_query: bool,
    /// Whether the replay's job has been given no format.
    pub(crate) detects_format: bool,
    tally: Arc<Mutex<ReplayTally>>,
}

/// What has become of the dead letters of a replay.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplayTally {
    /// The letters that fit now.
    pub replayed: u64,
    /// The letters that an earlier replay has loaded.
    pub replayed_before: u64,
    /// The letters that still do not fit, and the error of the first.
    pub rejected: (u64, Option<Error>),
    /// The letters whose key has a newer row.
    pub superseded: u64,
    /// The letters that might double a row or undo a later change, and the reason of the first.
    pub refused: (u64, Option<Error>),
}

fn count(total: &mut (u64, Option<Error>), error: impl FnOnce() -> Error) {
    total.0 += 1;
    total.1.get_or_insert_with(error);
}

/// Counts and removes the letters whose verdict is not to apply them.
fn keep_applicable(letters: &mut Vec<Letter>, verdicts: Vec<Verdict>, tally: &mut ReplayTally) {
    let mut verdicts = verdicts.into_iter();
    letters.retain(|letter| {
        match verdicts.next() {
            Some(Verdict::Apply) | None => return true,
            Some(Verdict::Superseded) => tally.superseded += 1,
            Some(Verdict::Unknown(why)) => count(&mut tally.refused, || letter.failure(why)),
            Some(Verdict::Rejected(why)) => count(&mut tally.rejected, || letter.failure(why)),
        }
        false
    });
}

impl ReplaySpec {
    /// Replays the rows of `letters` that were meant for `table`.
    pub fn new(letters: Table, table: Table) -> Self {
        Self {
            letters,
            table,
            filter: None,
            includes_rolled_back: false,
            merges_sources: false,
            has_query: false,
            detects_format: false,
            tally: Arc::default(),
        }
    }

    /// What the job that has this spec, or a clone of it, has done so far.
    pub fn tally(&self) -> ReplayTally {
        lock(&self.tally).clone()
    }

    pub(crate) fn into_source(self) -> Result<ReplaySource> {
        if is_job_table(&self.table) {
            return Err(Error::invalid("a job table takes no rows").with_advice(
                "Its dead letters name no table, so load them with `record_text` mended.",
            ));
        }
        check_dead_letter_table(&self.letters)
            .map(|()| ReplaySource { spec: self, reads: 0.into() })
    }
}

/// The letters of one batch, in the order of its records.
pub(crate) struct ReplayedLetters {
    letters: Vec<Letter>,
    tally: Arc<Mutex<ReplayTally>>,
    /// For an upsert, the head by whose rows the letters were judged.
    pub read_at: Option<Option<i64>>,
}

/// The index in its batch of a letter that was rejected again.
fn index_of(record: &RejectedRecord) -> usize {
    if record.envelope.is_some() { record.message } else { record.position as usize }
}

impl ReplayedLetters {
    /// Counts the letters, of which some or all were `rejected`, and returns the ids of the others.
    pub fn settle(&self, rejected: Result<&[RejectedRecord], &Error>) -> Vec<&str> {
        let mut errors = vec![rejected.err(); self.letters.len()];
        rejected
            .unwrap_or_default()
            .iter()
            .for_each(|record| errors[index_of(record)] = Some(&record.error));
        let (mut tally, mut ids) = (lock(&self.tally), Vec::new());
        for (letter, error) in self.letters.iter().zip(errors) {
            match error {
                Some(error) => count(&mut tally.rejected, || letter.failure(error.clone())),
                None => ids.push(letter.id.as_str()),
            }
        }
        tally.replayed += ids.len() as u64;
        ids
    }
}

pub(crate) struct ReplaySource {
    spec: ReplaySpec,
    reads: AtomicU32,
}

impl ReplaySource {
    /// Sends `letters` in batches. If the job upserts, they are first judged by the rows of `table`.
    async fn send(
        &self,
        mut letters: Vec<Letter>,
        table: Option<&Table>,
        tally: &Arc<Mutex<ReplayTally>>,
        sender: &SourceSender,
    ) -> Result<()> {
        let mut sources = KeySources::new();
        letters.reverse();
        while let Some(first) = letters.pop() {
            let (mut bytes, mut alike) = (first.record.len(), vec![first]);
            while bytes < 8 * CHUNK_BYTES
                && alike.len() < MAX_BATCH_LETTERS
                && let Some(next) = letters.pop_if(|next| next.is_like(&alike[0]))
            {
                bytes += next.record.len();
                alike.push(next);
            }
            match self.send_alike(&mut alike, table, &mut sources, tally, sender).await {
                Err(error) if error.kind() == ErrorKind::BadInput => {
                    let mut tally = lock(tally);
                    alike.iter().for_each(|letter| {
                        count(&mut tally.rejected, || letter.failure(error.clone()))
                    });
                }
                other => other?,
            }
        }
        Ok(())
    }

    async fn send_alike(
        &self,
        letters: &mut Vec<Letter>,
        table: Option<&Table>,
        sources: &mut KeySources,
        tally: &Arc<Mutex<ReplayTally>>,
        sender: &SourceSender,
    ) -> Result<()> {
        let link = &sender.link;
        if let Some(table) = table {
            let all = Vec::from_iter(&*letters);
            let batch = batch_of(&all, link)?;
            link.input.decoders.of(&batch).fetch_schemas(&batch, link).await?;
            let verdicts = judge(&all, table, sources, link).await?;
            keep_applicable(letters, verdicts, &mut lock(tally));
        } else if link.request.purpose == Purpose::Load {
            letters.retain(|letter| letter.is_tombstone != Some(true));
        }
        let mut batch = batch_of(&Vec::from_iter(&*letters), link)?;
        let read_at = table.map(|table| table.head().map(|head| head.snapshot_id()));
        batch.letters = Some(Box::new(ReplayedLetters {
            letters: std::mem::take(letters),
            tally: tally.clone(),
            read_at,
        }));
        sender.send(batch).await
    }
}

#[async_trait]
impl Source for ReplaySource {
    fn name(&self) -> String {
        self.spec.letters.metadata().location().to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { size: Some(0), is_replay: true, ..Capabilities::messages(Extent::Bounded) }
    }

    fn default_job_name(&self) -> Option<String> {
        Some(REPLAY_JOB.to_owned())
    }

    /// The columns that the table has are filled.
    fn metadata_columns(&self) -> Vec<(String, MessageField)> {
        let schema = self.spec.table.schema();
        let columns =
            METADATA_COLUMNS.into_iter().filter(|(name, _)| schema.field_by_name(name).is_some());
        columns.map(|(name, field)| (name.to_owned(), field)).collect()
    }

    async fn read(&self, from: &Checkpoint, sender: &SourceSender) -> Result<()> {
        let (spec, request) = (&self.spec, &sender.link.request);
        let is_load = request.purpose == Purpose::Load;
        if is_load && self.reads.fetch_add(1, Ordering::Relaxed) == MAX_READS {
            return Err(Error::new(
                ErrorKind::Conflict,
                "other writers kept changing the table's rows",
            )
            .with_advice("Replay fewer letters at once, or stop those writers for the replay."));
        }
        let tally = if is_load { spec.tally.clone() } else { Arc::default() };
        *lock(&tally) = ReplayTally::default();
        let mut table = spec.table.clone();
        table.refresh().await?;

        let is_for_table =
            Reference::new("target").equal_to(Datum::string(table.metadata().location()));
        let scan = spec
            .filter
            .iter()
            .try_fold(spec.letters.scan().filter(&is_for_table)?, |scan, it| scan.filter(it))?;
        let mut batches = scan.batches().await?;
        // The changes of one key must be applied in their order, so an upsert reads all the letters first.
        let mut in_order = Vec::new();
        let mut loads = Loads::new(spec, &table, &sender.link.input.options.constants);
        while let Some(rows) = batches.try_next().await? {
            let mut letters = Letter::all_of(&rows)?;
            letters.retain(|letter| !from.files.contains_key(&letter.id));
            lock(&tally).replayed_before += (rows.num_rows() - letters.len()) as u64;
            let verdicts =
                letters.iter().map(|letter| loads.judge(letter)).collect::<Result<_>>()?;
            keep_applicable(&mut letters, verdicts, &mut lock(&tally));
            match request.applies_tombstones {
                true => in_order.append(&mut letters),
                false => self.send(letters, None, &tally, sender).await?,
            }
        }
        in_order.sort_by_cached_key(|it| match it.partition() {
            Some(partition) => (Some(partition), it.position, 0),
            None => (None, it.rejected_at_ms, it.position),
        });
        self.send(in_order, Some(&table), &tally, sender).await
    }
}
