//! Checks that each message follows on from the stored offset, and keeps the [`Fact`]s up to date by
//! which a later run checks the same.
//!
//! A fact is sent only along with records, so that an idle job commits nothing.

use std::collections::BTreeSet;

use calve_core::{Error, ErrorKind, Remedy, Result, message};
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::Offsets;
use super::batcher::Batcher;
use super::cluster::Cluster;
use super::gaps::check_gaps;
use super::horizon::Horizon;
use super::leader_epochs::{self, Epochs, NO_EPOCH};
use super::resume::stored_facts;
use super::tombstones::{Backlog, retentions};
use crate::source::kafka::keys::Fact;
use crate::{Checkpoint, Partition, RawBatch};

/// What is known of one assigned partition.
struct Watched {
    partition: Partition,
    /// [`Fact::Epoch`], as it was last stored or sent.
    epoch: i32,
    /// Until the first message comes, the leader's epoch when the offset was checked. From then on
    /// librdkafka itself notices a log that is cut.
    checked_epoch: Option<i32>,
    caught_up_ms: Option<i64>,
    /// A partition with this has a [`Fact::CaughtUp`], or gets one with its first message.
    backlog: Option<Backlog>,
}

pub(super) struct Continuity<'a> {
    cluster: &'a Cluster<'a>,
    /// In the order of the batcher's partitions.
    watched: Vec<Watched>,
    resumed_at_ms: i64,
    warned_topics: BTreeSet<String>,
}

impl<'a> Continuity<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        Self { cluster, watched: Vec::new(), resumed_at_ms: 0, warned_topics: BTreeSet::new() }
    }

    fn now_ms(&self) -> i64 {
        self.cluster.sender.input().context.host().now_ms()
    }

    /// Fails if there is a gap at `offsets`, which are those of `checkpoint`. Then expects messages
    /// from there.
    pub fn resume(&mut self, checkpoint: &Checkpoint, offsets: &Offsets) -> Result<()> {
        let (sender, stored) = (self.cluster.sender, &checkpoint.positions);
        self.resumed_at_ms = self.now_ms();
        let epochs: Epochs = stored_facts(stored, Fact::Epoch, offsets.keys());
        let ends = check_gaps(self.cluster, offsets, &epochs)?;
        let input = sender.input();
        let times = stored_facts::<i64>(stored, Fact::CaughtUp, offsets.keys());
        // The tables that a routed upsert has created go on upserting when no mode is given.
        let upserts = match input.routing {
            Some(routing) => routing.upserts || !times.is_empty(),
            None => sender.request().applies_tombstones,
        };
        let mut topics = Vec::from_iter(offsets.keys().filter(|_| upserts).map(|it| &*it.topic));
        topics.dedup();
        let retentions = retentions(self.cluster, &topics, &mut self.warned_topics)?;
        // A quiet job moves its complete time alone. One in event time says nothing of the clock.
        let complete_ms = checkpoint.complete_through_ms.filter(|_| input.event_column.is_none());
        let watch = |partition: &Partition| {
            let retention_ms = retentions.get(&*partition.topic).copied();
            let caught_up_ms = times.get(partition).copied();
            let since_ms = caught_up_ms.map(|time_ms| time_ms.max(complete_ms.unwrap_or(time_ms)));
            let backlog = retention_ms.map(|retention_ms| {
                Backlog::new(retention_ms, since_ms, ends.offsets[partition], self.resumed_at_ms)
            });
            Watched {
                partition: partition.clone(),
                epoch: epochs.get(partition).copied().unwrap_or(NO_EPOCH),
                checked_epoch: Some(ends.epochs.get(partition).copied().unwrap_or(NO_EPOCH)),
                caught_up_ms,
                backlog,
            }
        };
        self.watched = offsets.keys().map(watch).collect();
        Ok(())
    }

    /// Adds `message` to the batch, unless records before it may be missing.
    #[inline]
    pub fn add(&mut self, message: &BorrowedMessage<'_>, batcher: &mut Batcher<'_>) -> Result<()> {
        let Some((index, next)) = batcher.place(message) else { return Ok(()) };
        let (watched, epoch) = (&self.watched[index], leader_epochs::of_message(message));
        if watched.checked_epoch.is_some() || epoch > watched.epoch {
            self.enter_epoch(index, next, message.offset(), epoch)?;
        }
        if self.watched[index].backlog.is_some() {
            self.pass_backlog(index, next, message, batcher)?;
        }
        batcher.add_at(index, message)
    }

    /// Prepares for a partition's first message, or its first of `epoch`, which has `offset`.
    #[cold]
    fn enter_epoch(&mut self, index: usize, next: i64, offset: i64, epoch: i32) -> Result<()> {
        let watched = &mut self.watched[index];
        let checked = watched.checked_epoch.take().map(|checked| checked.max(watched.epoch));
        if let Some(checked) = checked.filter(|checked| NO_EPOCH < *checked && *checked < epoch) {
            let offsets = Offsets::from([(watched.partition.clone(), next)]);
            check_gaps(self.cluster, &offsets, &[(watched.partition.clone(), checked)].into())?;
        }
        let (mut facts, key) = (RawBatch::default(), watched.partition.position_key());
        if epoch > watched.epoch {
            watched.epoch = epoch;
            facts = facts.with_position(Fact::Epoch.key(&key), epoch);
            if self.cluster.sender.input().routing.is_some() {
                facts = facts.with_position(Fact::EpochStart.key(&key), offset);
            }
        }
        // A tombstone that was removed before the job began deleted a record that the job never reads.
        if watched.backlog.is_some() && watched.caught_up_ms.is_none() {
            watched.caught_up_ms = Some(self.resumed_at_ms);
            facts = facts.with_position(Fact::CaughtUp.key(&key), self.resumed_at_ms);
        }
        self.send(facts)
    }

    fn pass_backlog(
        &mut self,
        index: usize,
        next: i64,
        message: &BorrowedMessage<'_>,
        batcher: &mut Batcher<'_>,
    ) -> Result<()> {
        let now_ms = self.now_ms();
        let Some(backlog) = &mut self.watched[index].backlog else { return Ok(()) };
        if message.offset() == next || !backlog.has_expired(next, now_ms) {
            backlog.pass(message.timestamp().to_millis(), now_ms);
            return Ok(());
        }
        let (retention_ms, last) = (backlog.retention_ms, message.offset() - 1);
        batcher.send()?;
        let why = format!(
            "deletes may be missing: offsets {next} to {last} of {} are empty, and the job has been behind for longer than the topic keeps tombstones (delete.retention.ms={retention_ms})",
            self.watched[index].partition
        );
        Err(Error::new(ErrorKind::NotFound, why)
            .with_advice("Load the topic into a new table, which will have no deleted row.")
            .with_advice(message![
                "Or, to accept the gap and go on, run ",
                self.accept_expired(&batcher.offsets(), now_ms),
                "."
            ]))
    }

    /// The command that accepts the gap in every partition that could still show one.
    fn accept_expired(&self, offsets: &Offsets, now_ms: i64) -> Remedy {
        let expired = self.watched.iter().filter_map(|Watched { partition, backlog, .. }| {
            let (backlog, next) = (backlog.as_ref()?, offsets.get(partition)?);
            backlog.has_expired(*next, now_ms).then(|| (partition.position_key(), next.to_string()))
        });
        let job = self.cluster.sender.job_name().to_owned();
        Remedy::SetPositions { job, positions: expired.collect() }
    }

    /// Whether [`send_times`](Self::send_times) could have anything to send.
    pub fn keeps_times(&self) -> bool {
        self.watched.iter().any(|watched| watched.backlog.is_some())
    }

    /// Sends how far in time each partition has been `sent`, if it has moved from what is `stored`.
    pub fn send_times(
        &mut self,
        sent: &Offsets,
        stored: &Offsets,
        horizon: &Horizon,
    ) -> Result<()> {
        let (mut facts, now_ms) = (RawBatch::default(), self.now_ms());
        for Watched { partition, caught_up_ms, backlog, .. } in &mut self.watched {
            let Some((backlog, next)) = backlog.as_mut().zip(sent.get(partition)) else { continue };
            let time_ms = horizon.time_at(partition, *next);
            backlog.pass(time_ms, now_ms);
            if let Some((old, new)) = caught_up_ms.zip(time_ms)
                && old < new
                && stored.get(partition) != Some(next)
            {
                *caught_up_ms = Some(new);
                facts = facts.with_position(Fact::CaughtUp.key(&partition.position_key()), new);
            }
        }
        self.send(facts)
    }

    fn send(&self, facts: RawBatch) -> Result<()> {
        if facts.positions.is_empty() { Ok(()) } else { self.cluster.sender.send(facts) }
    }
}
