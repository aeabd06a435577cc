//! Gathers the messages of the assigned partitions into batches, and tracks how far each is read.

use std::time::Duration;

use calve_core::Result;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::Offsets;
use super::cluster::Cluster;
use super::headers::headers;
use crate::source::BlockingSender;
use crate::{LogMessage, MessageBatchBuilder, Partition};

/// The longest that a message waits for others to join its batch.
const LINGER: Duration = Duration::from_millis(25);

/// A partition that this process reads.
struct Assigned {
    partition: Partition,
    /// The offset after all that has been taken.
    next: i64,
    /// The offset at which reading stops.
    end: i64,
}

/// The address of librdkafka's topic, which lives as long as it is assigned, and a partition of it.
/// It is much quicker to compare than the topic's name.
type PartitionHandle = (usize, i32);

pub(super) struct Batcher<'a> {
    sender: &'a BlockingSender,
    /// Asking librdkafka for a message's time and headers has a cost, so it is done only on need.
    needs_timestamps: bool,
    needs_headers: bool,
    /// In order of topic and partition.
    assigned: Vec<Assigned>,
    /// The last message's partition, and its index in `assigned`.
    last: Option<(PartitionHandle, usize)>,
    batch: MessageBatchBuilder,
    /// When the batch must be sent, unless it is empty.
    due: Option<Duration>,
}

impl<'a> Batcher<'a> {
    pub fn new(cluster: &Cluster<'a>) -> Self {
        let keeps_envelopes = cluster.sender.input().keeps_envelopes;
        Self {
            sender: cluster.sender,
            needs_timestamps: cluster.kafka.spec.with_metadata || keeps_envelopes,
            needs_headers: cluster.sender.input().keeps_headers(),
            assigned: Vec::new(),
            last: None,
            batch: cluster.sender.message_batch(),
            due: None,
        }
    }

    /// Drops the unsent messages, and expects each partition from `offsets` up to `ends`.
    pub fn reset(&mut self, offsets: &Offsets, ends: Option<&Offsets>) {
        let assigned = |(partition, next): (&Partition, &i64)| Assigned {
            partition: partition.clone(),
            next: *next,
            end: ends.map_or(i64::MAX, |ends| ends.get(partition).copied().unwrap_or(0)),
        };
        self.assigned = offsets.iter().map(assigned).collect();
        self.last = None;
        self.batch = self.sender.message_batch();
        self.due = None;
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.assigned.iter().map(|assigned| assigned.partition.clone()).collect()
    }

    /// How far each partition has been read.
    pub fn offsets(&self) -> Offsets {
        self.assigned.iter().map(|assigned| (assigned.partition.clone(), assigned.next)).collect()
    }

    /// Whether every partition has been read to where it stops.
    pub fn is_at_end(&self) -> bool {
        self.assigned.iter().all(|assigned| assigned.next >= assigned.end)
    }

    #[inline]
    fn find(&mut self, message: &BorrowedMessage<'_>) -> Option<usize> {
        let handle = (message.topic_ptr().addr(), message.partition());
        if self.last.is_none_or(|(last, _)| last != handle) {
            let name = (message.topic(), message.partition());
            let compare = |Assigned { partition, .. }: &Assigned| {
                (&*partition.topic, partition.index).cmp(&name)
            };
            self.last = Some((handle, self.assigned.binary_search_by(compare).ok()?));
        }
        self.last.map(|(_, index)| index)
    }

    /// Takes in the consumer's own positions, which also pass transaction markers and aborted
    /// records. Unless `always`, those alone start no batch, so that they cause few commits.
    pub fn catch_up(&mut self, positions: &Offsets, always: bool) {
        for assigned in &mut self.assigned {
            let Some(position) = positions.get(&assigned.partition) else { continue };
            let next = assigned.end.min(*position);
            if next > assigned.next && (always || self.batch.covers(&assigned.partition)) {
                assigned.next = next;
                self.batch.skip_to(&assigned.partition, next);
            }
        }
    }

    /// The index of the partition of `message` and the offset that is expected next there, unless the
    /// message is not wanted.
    #[inline]
    pub fn place(&mut self, message: &BorrowedMessage<'_>) -> Option<(usize, i64)> {
        let index = self.find(message)?;
        let Assigned { next, end, .. } = self.assigned[index];
        (next <= message.offset() && next < end).then_some((index, next))
    }

    pub fn add(&mut self, message: &BorrowedMessage<'_>) -> Result<()> {
        self.place(message).map_or(Ok(()), |(index, _)| self.add_at(index, message))
    }

    /// Adds a message whose [`place`](Self::place) has `index`.
    pub fn add_at(&mut self, index: usize, message: &BorrowedMessage<'_>) -> Result<()> {
        let (Assigned { partition, next, end }, offset) =
            (&mut self.assigned[index], message.offset());
        *next = (offset + 1).min(*end);
        if offset < *end {
            let timestamp_ms =
                self.needs_timestamps.then(|| message.timestamp().to_millis()).flatten();
            let (value, key) = (message.payload(), message.key());
            let headers = if self.needs_headers { headers(message) } else { Vec::new() };
            let message = LogMessage { offset, value, key, timestamp_ms, headers: &headers };
            self.batch.push(partition, message);
        } else {
            self.batch.skip_to(partition, *end);
        }
        self.due.get_or_insert_with(|| self.sender.input().now() + LINGER);
        if self.batch.is_full() { self.send() } else { Ok(()) }
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= self.sender.input().now())
    }

    pub fn send_if_due(&mut self) -> Result<()> {
        if self.is_due() { self.send() } else { Ok(()) }
    }

    pub fn send(&mut self) -> Result<()> {
        self.due = None;
        if self.batch.is_empty() { Ok(()) } else { self.sender.send(self.batch.finish()) }
    }
}
