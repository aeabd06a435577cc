//! Consumes as a member of a consumer group.
//!
//! Before partitions are revoked, all that was read is committed. Whenever partitions are assigned,
//! and whenever a commit is fenced, reading starts again from the table's positions. The fence, not
//! the group, is what keeps each record exactly once.

use std::sync::atomic::Ordering;
use std::time::Duration;

use calve_core::Result;
use calve_core::positions::JobPositions;
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::sync::watch;

use super::batcher::Batcher;
use super::client::{self, Client, Rebalance, failed};
use super::cluster::{Cluster, ClusterMetadata};
use super::continuity::Continuity;
use super::gaps::check_gaps;
use super::horizon::Horizon;
use super::resume::{resume, stored_facts, stored_offsets};
use super::{Offsets, damage};
use crate::source::kafka::keys::Fact;
use crate::source::{BlockingSender, SourceEvent};
use crate::{Partition, ReadMark, StartAt};

const POLL_TIMEOUT: Duration = Duration::from_millis(10);

/// How many messages are taken between two looks at the clock and at the job.
const MAX_BURST: usize = 512;

/// How often the cluster is asked for new, lost or recreated topics, and for the lag.
const METADATA_INTERVAL: Duration = Duration::from_secs(3);

/// How often the topics' ids are confirmed. It takes longer than this to delete a topic, create it
/// and fetch from it again.
const ID_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// How often a process that has read its partitions to their ends asks whether the others have too.
const END_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// How long leaving the group may delay the end of the job.
const MAX_LEAVE_TIME: Duration = Duration::from_secs(3);

/// This process, as a member of the job's consumer group.
struct Member<'a> {
    sender: &'a BlockingSender,
    cluster: &'a Cluster<'a>,
    consumer: &'a Client,
    group: String,
    job_id: String,
    batcher: Batcher<'a>,
    continuity: Continuity<'a>,
    metadata: ClusterMetadata,
    /// When the topic ids in `metadata` were last confirmed.
    ids_checked_at: Duration,
    /// For a job that ends, where each partition ended when the job began.
    ends: Option<Offsets>,
    /// When such a job began, and the high watermarks after that time.
    started: (i64, Offsets),
    horizon: Horizon,
    /// Whether the group has said which partitions this process reads, if any.
    is_assigned: bool,
    acknowledged: watch::Receiver<JobPositions>,
}

pub(super) fn run(cluster: &Cluster<'_>) -> Result<()> {
    let (spec, sender) = (&cluster.kafka.spec, cluster.sender);
    let started_ms = sender.input().context.host().now_ms();
    let (checkpoint, metadata) = resume(cluster)?;
    let group = spec.group.clone().unwrap_or_else(|| format!("calve-{}", checkpoint.job_id));
    let highs = spec.until_end.then(|| cluster.high_watermarks(&metadata.partitions()));
    let highs = highs.transpose()?.unwrap_or_default();
    let ends = spec.until_end.then(|| cluster.offsets(&metadata.partitions(), StartAt::Latest));
    let ends = ends.transpose()?;
    if spec.group.is_some() {
        cluster.check_group(&group, &checkpoint.job_id)?;
    }
    let consumer = cluster.clients.member(&group, &checkpoint.job_id)?;
    let mut member = Member {
        sender,
        cluster,
        consumer: &consumer,
        group,
        job_id: checkpoint.job_id,
        batcher: Batcher::new(cluster),
        continuity: Continuity::new(cluster),
        metadata,
        ids_checked_at: sender.input().now(),
        ends,
        started: (started_ms, highs),
        horizon: Horizon::default(),
        is_assigned: false,
        acknowledged: cluster.kafka.acknowledged.subscribe(),
    };
    let result = member.consume(&checkpoint.positions);
    let last_offsets = member.acknowledged_offsets().and_then(|offsets| client::to_list(&offsets));
    // The commit and the drop both wait for the broker, which may be gone.
    let (closed, closing) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        consumer.context().is_closing.store(true, Ordering::SeqCst);
        let _ = last_offsets.map(|offsets| consumer.commit(&offsets, CommitMode::Sync));
        let _ = consumer.context().take_rebalance().map(|_| consumer.unassign());
        drop((consumer, closed));
    });
    let _ = closing.recv_timeout(MAX_LEAVE_TIME);
    result
}

impl Member<'_> {
    fn now(&self) -> Duration {
        self.sender.input().now()
    }

    fn consume(&mut self, stored: &JobPositions) -> Result<()> {
        if self.is_finished(stored)? {
            return self.mark_ends();
        }
        self.subscribe()?;
        let mut next_metadata_check = self.now() + METADATA_INTERVAL;
        let mut next_end_check = Duration::ZERO;
        while !self.sender.is_stopping() {
            let is_quiet = self.take_burst()?;
            match self.consumer.context().take_rebalance() {
                Some(Rebalance::Assign(partitions)) => {
                    self.on_assign(&partitions)?;
                    next_metadata_check = Duration::ZERO;
                }
                Some(Rebalance::Revoke) => self.on_revoke()?,
                None if self.sender.is_fenced() => self.seek_to_table()?,
                None => {}
            }
            if self.batcher.is_due() || (is_quiet && self.ends.is_some()) {
                self.send()?;
            }
            // Other processes may hold some partitions, so the table says when all are done.
            if self.ends.is_some() && self.batcher.is_at_end() && self.now() >= next_end_check {
                self.send()?;
                let stored = self.commit()?;
                if self.is_finished(&stored)? {
                    return self.mark_ends();
                }
                next_end_check = self.now() + END_CHECK_INTERVAL;
            }
            if self.acknowledged.has_changed().unwrap_or(false) {
                self.commit_group_offsets()?;
            }
            if self.now() > next_metadata_check {
                self.check_cluster()?;
                next_metadata_check = self.now() + METADATA_INTERVAL;
            }
        }
        self.send_all()?;
        self.sender.commit().map(drop)
    }

    /// Takes some messages, and returns whether there were no more.
    fn take_burst(&mut self) -> Result<bool> {
        for taken in 0..MAX_BURST {
            match self.consumer.poll(if taken == 0 { POLL_TIMEOUT } else { Duration::ZERO }) {
                Some(Ok(_)) if taken == 0 && !self.has_same_topics() => {
                    self.batcher.send()?;
                    return self.seek_to_table().map(|()| true);
                }
                Some(Ok(message)) => self.continuity.add(&message, &mut self.batcher)?,
                Some(Err(error)) => return self.on_error(error).map(|()| true),
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    /// librdkafka goes on reading a topic that was created again, at the offsets of the old topic.
    /// So no message is taken unless the topics' ids were just seen to be the same.
    fn has_same_topics(&mut self) -> bool {
        if self.now() > self.ids_checked_at + ID_CHECK_INTERVAL {
            if !self.cluster.confirms_ids(&self.metadata) {
                return false;
            }
            self.ids_checked_at = self.now();
        }
        true
    }

    fn on_error(&mut self, error: KafkaError) -> Result<()> {
        match error.rdkafka_error_code() {
            // Starting again from the table's positions names the gap, if there is one.
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                self.rejoin()
            }
            _ if damage::is_damage(&error) => {
                self.batcher.send()?;
                Err(damage::report(self.cluster, self.consumer, &self.batcher.offsets()))
            }
            Some(
                Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::InconsistentGroupProtocol
                | Code::InvalidSessionTimeout
                | Code::Fatal,
            ) => Err(failed(error)),
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => Err(failed(error)),
            _ => {
                self.consumer.context().warn(&error);
                Ok(())
            }
        }
    }

    fn send(&mut self) -> Result<()> {
        self.send_passed(self.ends.is_some())
    }

    /// Also sends the offsets of quiet partitions that have moved past transaction markers and aborted
    /// records alone. Retention may delete those, which would then look like a gap.
    fn send_all(&mut self) -> Result<()> {
        self.send_passed(true)
    }

    fn send_passed(&mut self, always: bool) -> Result<()> {
        let positions = client::from_list(&self.consumer.position().map_err(failed)?);
        self.batcher.catch_up(&positions, always);
        self.batcher.send()?;
        if self.continuity.keeps_times() {
            let stored = stored_offsets(&self.acknowledged.borrow(), &self.batcher.partitions())?;
            self.continuity.send_times(&self.batcher.offsets(), &stored, &self.horizon)?;
        }
        Ok(())
    }

    /// Commits what was sent. If the table's positions then differ from this process's, which no
    /// fence shows while a partition is quiet, the consumer goes back to the table's positions.
    fn commit(&mut self) -> Result<JobPositions> {
        let stored = self.sender.commit()?.positions;
        if stored_offsets(&stored, &self.batcher.partitions())? != self.batcher.offsets() {
            tracing::info!("the job has been moved; reading on from the table's positions");
            self.seek_to_table()?;
        }
        Ok(stored)
    }

    fn is_finished(&self, stored: &JobPositions) -> Result<bool> {
        let Some(ends) = &self.ends else { return Ok(false) };
        let offsets = stored_offsets(stored, &Vec::from_iter(ends.keys().cloned()))?;
        let reaches = |(partition, end)| offsets.get(partition) >= Some(end);
        let is_finished = ends.iter().all(reaches);
        if is_finished || offsets.iter().any(|(partition, offset)| *offset > ends[partition]) {
            check_gaps(self.cluster, &offsets, &stored_facts(stored, Fact::Epoch, offsets.keys()))?;
        }
        Ok(is_finished)
    }

    fn subscribe(&self) -> Result<()> {
        let topics = Vec::from_iter(self.metadata.topics.keys().map(String::as_str));
        if topics.is_empty() {
            tracing::info!("no topic matches yet");
            return Ok(());
        }
        self.consumer.subscribe(&topics).map_err(failed)
    }

    /// Finds the table's offsets of `partitions`, and expects messages from there.
    fn resume(&mut self, partitions: &[Partition]) -> Result<Offsets> {
        self.batcher.reset(&Offsets::new(), None);
        let (checkpoint, metadata) = resume(self.cluster)?;
        let offsets = stored_offsets(&checkpoint.positions, partitions)?;
        self.continuity.resume(&checkpoint, &offsets)?;
        self.batcher.reset(&offsets, self.ends.as_ref());
        let has_other_topics = !metadata.topics.keys().eq(self.metadata.topics.keys());
        self.metadata = metadata;
        if has_other_topics { self.subscribe().map(|()| offsets) } else { Ok(offsets) }
    }

    fn on_assign(&mut self, partitions: &[Partition]) -> Result<()> {
        if self.cluster.kafka.spec.group.is_some() {
            self.cluster.check_group(&self.group, &self.job_id)?;
        }
        let offsets = self.resume(partitions)?;
        let shown = offsets
            .iter()
            .map(|(partition, offset)| format!("{}={offset}", partition.position_key()));
        let shown = Vec::from_iter(shown);
        tracing::info!(
            "consuming {}",
            if shown.is_empty() { "no partition for now".to_owned() } else { shown.join(" ") }
        );
        self.is_assigned = true;
        self.consumer.assign(&client::to_list(&offsets)?).map_err(failed)
    }

    fn on_revoke(&mut self) -> Result<()> {
        self.send_all()?;
        self.sender.commit()?;
        self.commit_group_offsets()?;
        self.batcher.reset(&Offsets::new(), None);
        self.is_assigned = false;
        self.consumer.unassign().map_err(failed)
    }

    /// Goes back to the table's positions, keeping the same partitions.
    fn seek_to_table(&mut self) -> Result<()> {
        let offsets = self.resume(&self.batcher.partitions())?;
        if offsets.is_empty() {
            return Ok(());
        }
        match self.consumer.seek_partitions(client::to_list(&offsets)?, METADATA_INTERVAL) {
            Ok(moved) if moved.elements().iter().all(|partition| partition.error().is_ok()) => {
                Ok(())
            }
            _ => self.rejoin(),
        }
    }

    /// Leaves the group and joins it again, which has every partition assigned anew.
    fn rejoin(&mut self) -> Result<()> {
        self.batcher.send()?;
        self.resume(&self.batcher.partitions())?;
        self.batcher.reset(&Offsets::new(), None);
        self.is_assigned = false;
        self.consumer.unsubscribe();
        self.subscribe()
    }

    fn acknowledged_offsets(&mut self) -> Result<Offsets> {
        stored_offsets(&self.acknowledged.borrow_and_update(), &self.batcher.partitions())
    }

    /// The group's offsets are only for lag monitors, so a failure to move them is ignored.
    fn commit_group_offsets(&mut self) -> Result<()> {
        let offsets = self.acknowledged_offsets()?;
        if !offsets.is_empty() {
            let _ = self.consumer.commit(&client::to_list(&offsets)?, CommitMode::Async);
        }
        Ok(())
    }

    /// Looks for changed topics and for moved positions, and reports the progress.
    fn check_cluster(&mut self) -> Result<()> {
        while let Some(Err(_)) = self.cluster.probe().poll(Duration::ZERO) {}
        if let Some(reason) = self.consumer.context().take_refusal() {
            self.consumer.context().warn(&reason);
        }
        let now_ms = self.sender.input().context.host().now_ms();
        let partitions = self.batcher.partitions();
        let metadata = self.cluster.try_metadata().map(|mut metadata| {
            metadata.keep_ids(|topic| Some(&self.metadata.topics.get(topic)?.id));
            metadata
        });
        let ends = match metadata {
            Ok(metadata) if !metadata.has_same_topics(&self.metadata) => return self.rejoin(),
            Ok(metadata) => {
                self.metadata = metadata;
                self.cluster.try_high_watermarks(&partitions)
            }
            Err(error) => Err(error),
        };
        let ends = match ends {
            Ok(ends) => ends,
            Err(error) => {
                self.cluster.probe().context().report_outage(&error);
                return Ok(());
            }
        };
        self.sender.input().metrics.source.set_outage(None);
        let is_idle =
            stored_offsets(&self.acknowledged.borrow(), &partitions)? == self.batcher.offsets();
        if is_idle {
            self.commit()?;
        }
        self.report_progress(now_ms, ends)
    }

    /// Reports the lag, and how far in time each partition has been read. At `now_ms` the partitions
    /// had no records beyond `ends`.
    fn report_progress(&mut self, now_ms: i64, ends: Offsets) -> Result<()> {
        self.horizon.add(now_ms, ends.clone());
        self.send_all()?;
        let sent = self.batcher.offsets();
        let stored = stored_offsets(&self.acknowledged.borrow(), &self.batcher.partitions())?;
        let gap = |ahead: &Offsets, behind: &Offsets| {
            let gaps =
                ahead.iter().filter_map(|(partition, end)| Some(end - behind.get(partition)?));
            gaps.map(|gap| gap.max(0) as u64).sum()
        };
        if self.is_assigned {
            self.sender.input().metrics.source.set_lag(gap(&ends, &sent), gap(&sent, &stored));
        }
        self.horizon.prune(&sent);
        let mut mark = ReadMark::of_log(&self.metadata.partitions());
        for (partition, next) in &sent {
            mark.add(partition, *next, self.horizon.time_at(partition, *next));
        }
        self.sender.send_event(SourceEvent::Mark(mark))
    }

    /// Marks every partition as read to where it ended when the job began.
    fn mark_ends(&self) -> Result<()> {
        let mut mark = ReadMark::of_log(&self.metadata.partitions());
        let (started_ms, highs) = &self.started;
        for (partition, end) in self.ends.iter().flatten() {
            mark.add(partition, *end, (highs.get(partition) <= Some(end)).then_some(*started_ms));
        }
        self.sender.send_event(SourceEvent::Mark(mark))
    }
}
