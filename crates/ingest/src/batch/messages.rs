//! Batches of messages from a partitioned log, such as Kafka.
//!
//! Each message has an offset, so a commit can fall between any two messages. The position of a
//! partition is the offset after the last message that was committed.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use calve_core::positions::JobPositions;
use calve_core::{Error, ErrorPlace, Result};

use super::envelopes::EnvelopeSchemas;
use super::headers::{self, Header};
use super::{CHUNK_BYTES, Envelope, Payload, Position, RawBatch, RejectedRecord};

/// One partition of a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Partition {
    pub(crate) topic: Arc<str>,
    pub(crate) index: i32,
}

impl Partition {
    /// The partition of `topic` with the number `index`.
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }

    /// The key of the partition's position, which is `TOPIC/INDEX`.
    pub fn position_key(&self) -> String {
        format!("{}/{}", self.topic, self.index)
    }
}

/// The topic of the partition that has the position `key`, if a partition has that key.
pub(crate) fn topic_of(key: &str) -> Option<&str> {
    key.split_once('/').filter(|(_, index)| index.parse::<i32>().is_ok()).map(|(topic, _)| topic)
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.index)
    }
}

/// One message of a partition.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LogMessage<'a> {
    /// The message's offset. Offsets rise within a partition, and may have gaps.
    pub offset: i64,
    /// The message's bytes, in the job's format. A message with no value is a tombstone, which
    /// deletes its key in a job that upserts and is skipped in any other job.
    pub value: Option<&'a [u8]>,
    /// The message's key.
    pub key: Option<&'a [u8]>,
    /// The message's time, in milliseconds since the epoch.
    pub timestamp_ms: Option<i64>,
    /// The message's headers, in order.
    pub headers: &'a [Header<'a>],
}

impl<'a> LogMessage<'a> {
    /// A message that has a value, and no key, time or header.
    pub fn new(offset: i64, value: &'a [u8]) -> Self {
        Self { offset, value: Some(value), key: None, timestamp_ms: None, headers: &[] }
    }

    /// Rejects this message of `partition`. `headers` are the message's own, encoded.
    pub(crate) fn rejected(
        &self,
        partition: &Partition,
        headers: &[u8],
        error: Error,
    ) -> RejectedRecord {
        let Self { offset, value, key, timestamp_ms, .. } = *self;
        let topic = partition.topic.to_string();
        let error = error.located(ErrorPlace::Offset { topic, partition: partition.index, offset });
        let (key, headers) = (key.map(<[u8]>::to_vec), headers.to_vec());
        let bytes = value.or(self.key).unwrap_or_default().to_vec();
        let envelope = Envelope { key, headers, timestamp_ms, is_tombstone: value.is_none() };
        RejectedRecord {
            envelope: Some(envelope.into()),
            ..RejectedRecord::new(error, partition.to_string(), offset, bytes)
        }
    }
}

/// Where one message of a batch came from.
pub(crate) struct Origin {
    /// The index of the message's partition among the batch's partitions.
    pub partition: u32,
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    /// Where the message's key lies among the batch's keys, if it has one and keys are kept.
    key: Option<Range<u32>>,
    /// Where its headers lie among the keys.
    headers: Range<u32>,
}

/// Consecutive offsets of one partition, whose messages follow one another in a batch.
struct Run {
    partition: u32,
    offset: i64,
    len: i64,
}

/// Messages of any partitions.
#[derive(Default)]
pub(crate) struct MessageBatch {
    /// The value of each message, or the key of a tombstone, each followed by a line feed.
    pub bytes: Arc<Vec<u8>>,
    /// The offset in `bytes` after each message's line feed.
    pub ends: Vec<u32>,
    /// The indexes of the tombstones, in order.
    pub tombstones: Vec<u32>,
    /// The schemas that `bytes` lacks.
    pub schemas: EnvelopeSchemas,
    pub origins: Vec<Origin>,
    /// The same offsets as in `origins`, in a form that the driver's thread can check quickly.
    runs: Vec<Run>,
    /// Each partition, and the offset after all that the batch covers of it.
    pub partitions: Vec<(Partition, i64)>,
    keys: Vec<u8>,
}

impl MessageBatch {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The value of a message, or the key of a tombstone.
    #[inline]
    pub fn payload(&self, message: usize) -> &[u8] {
        let start = message.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start as usize..self.ends[message] as usize - 1]
    }

    pub fn key(&self, message: usize) -> Option<&[u8]> {
        let key = self.origins[message].key.as_ref()?;
        Some(&self.keys[key.start as usize..key.end as usize])
    }

    /// The message's headers, [encoded](headers::encode).
    pub fn headers(&self, message: usize) -> &[u8] {
        let Range { start, end } = self.origins[message].headers;
        &self.keys[start as usize..end as usize]
    }

    /// The message, without its headers.
    #[inline]
    pub fn get(&self, message: usize) -> LogMessage<'_> {
        let Origin { offset, timestamp_ms, .. } = self.origins[message];
        let payload = Some(self.payload(message));
        let (value, key) = match self.is_tombstone(message) {
            true => (None, payload),
            false => (payload, self.key(message)),
        };
        LogMessage { offset, value, key, timestamp_ms, headers: &[] }
    }

    pub fn rejected(&self, message: usize, error: Error) -> RejectedRecord {
        let mut rejected =
            self.get(message).rejected(self.partition(message), self.headers(message), error);
        if let Some((start, _)) = self.schemas.get(message) {
            rejected.bytes = [start, &rejected.bytes[1..]].concat();
        }
        RejectedRecord { message, ..rejected }
    }

    #[inline]
    pub fn is_tombstone(&self, message: usize) -> bool {
        self.tombstones.binary_search(&(message as u32)).is_ok()
    }

    pub fn partition(&self, message: usize) -> &Partition {
        &self.partitions[self.origins[message].partition as usize].0
    }

    /// Fails if an offset goes back, from `positions` or from an earlier message. The messages from
    /// there on would be loaded twice.
    pub fn check_follows(&self, positions: &JobPositions) -> Result<()> {
        let stored = |partition: &Partition| positions.get(&partition.position_key())?.parse().ok();
        let mut next: Vec<Option<i64>> = self.partitions.iter().map(|(it, _)| stored(it)).collect();
        let messages = self.runs.iter().map(|run| (run.partition as usize, run.offset, run.len));
        let ends = self.partitions.iter().enumerate().map(|(index, (_, end))| (index, *end, 0));
        for (index, offset, length) in messages.chain(ends) {
            if let Some(next) = next[index].replace(offset + length).filter(|next| offset < *next) {
                let partition = &self.partitions[index].0;
                return Err(Error::invalid(format!(
                    "the source has gone back from offset {next} to {offset} of {partition}"
                )));
            }
        }
        Ok(())
    }

    /// The position of each partition after all the messages, or after those before `end`.
    pub(super) fn next_offsets(&self, end: Option<usize>) -> Vec<Position> {
        let mut offsets = Vec::from_iter(self.partitions.iter().map(|(_, next)| *next));
        for origin in self.origins[end.unwrap_or(self.len())..].iter().rev() {
            offsets[origin.partition as usize] = origin.offset;
        }
        let keys = self.partitions.iter().map(|(partition, _)| partition.position_key());
        keys.zip(offsets.iter().map(i64::to_string)).collect()
    }
}

/// What the job needs of each message.
#[derive(Clone, Copy)]
pub(crate) struct MessagePolicy {
    pub keeps_keys: bool,
    pub keeps_headers: bool,
    pub keeps_tombstones: bool,
    /// Whether a value that is JSON's null is a tombstone, as Debezium's flattened deletes are.
    pub takes_json_nulls: bool,
    /// Whether to keep the schemas of change events apart. Such messages cannot be routed.
    pub shares_schemas: bool,
    /// It is smaller for a wide table, whose nulls take memory once they are decoded.
    pub max_messages: usize,
}

/// Whether `value` is a null as Kafka Connect's JSON converter writes it, in an envelope or not.
#[inline]
fn is_json_null(value: &[u8]) -> bool {
    let payload = value.strip_suffix(b"null}").filter(|_| value.starts_with(b"{\"schema\":"));
    value == b"null" || payload.is_some_and(|it| it.trim_ascii_end().ends_with(b"\"payload\":"))
}

/// Gathers messages into batches. Get one from
/// [`SourceSender::message_batch`](crate::SourceSender::message_batch).
pub struct MessageBatchBuilder {
    policy: MessagePolicy,
    bytes: Vec<u8>,
    batch: MessageBatch,
    /// The index of each partition in the batch.
    indexes: BTreeMap<Partition, u32>,
    /// The index of the last partition that was used, since messages come in runs.
    last_index: u32,
}

impl MessageBatchBuilder {
    pub(crate) fn new(policy: MessagePolicy) -> Self {
        let batch = MessageBatch::default();
        Self { policy, bytes: Vec::new(), batch, indexes: BTreeMap::new(), last_index: 0 }
    }

    pub(crate) fn keeping_tombstones(mut self) -> Self {
        self.policy.keeps_tombstones = true;
        self
    }

    /// Adds the next message of `partition`.
    #[inline]
    pub fn push(&mut self, partition: &Partition, message: LogMessage<'_>) {
        self.push_with(partition, message, |out| headers::encode(message.headers, out));
    }

    /// As [`push`](Self::push), for a message whose headers `write_headers` appends.
    #[inline]
    pub(crate) fn push_with(
        &mut self,
        partition: &Partition,
        message: LogMessage<'_>,
        write_headers: impl FnOnce(&mut Vec<u8>),
    ) {
        let index = self.advance(partition, message.offset + 1);
        let is_null = self.policy.takes_json_nulls
            && message.key.is_some()
            && message.value.is_some_and(is_json_null);
        let message = if is_null { LogMessage { value: None, ..message } } else { message };
        let deleted_key = message.key.filter(|_| self.policy.keeps_tombstones);
        let Some(payload) = message.value.or(deleted_key) else { return };
        let batch = &mut self.batch;
        if message.value.is_none() {
            batch.tombstones.push(batch.ends.len() as u32);
        }
        match (self.policy.shares_schemas, message.value) {
            (false, _) => self.bytes.extend_from_slice(payload),
            (true, Some(value)) => batch.schemas.push(batch.ends.len(), value, &mut self.bytes),
            (true, None) => {
                batch.schemas.set(batch.ends.len(), false);
                self.bytes.extend_from_slice(payload);
            }
        }
        self.bytes.push(b'\n');
        batch.ends.push(self.bytes.len() as u32);
        let key = message.key.filter(|_| self.policy.keeps_keys).map(|key| {
            batch.keys.extend_from_slice(key);
            (batch.keys.len() - key.len()) as u32..batch.keys.len() as u32
        });
        let LogMessage { offset, timestamp_ms, .. } = message;
        let headers_start = batch.keys.len() as u32;
        if self.policy.keeps_headers {
            write_headers(&mut batch.keys);
        }
        let headers = headers_start..batch.keys.len() as u32;
        batch.origins.push(Origin { partition: index, offset, timestamp_ms, key, headers });
        match batch.runs.last_mut() {
            Some(run) if run.partition == index && run.offset + run.len == offset => run.len += 1,
            _ => batch.runs.push(Run { partition: index, offset, len: 1 }),
        }
    }

    /// Moves the position of `partition` to `offset`, past offsets that hold no message.
    pub fn skip_to(&mut self, partition: &Partition, offset: i64) {
        self.advance(partition, offset);
    }

    /// Sets the next offset of `partition`, and returns the partition's index in the batch.
    #[inline]
    fn advance(&mut self, partition: &Partition, offset: i64) -> u32 {
        let partitions = &mut self.batch.partitions;
        let is_clone = |(last, _): &(Partition, i64)| {
            last.index == partition.index && Arc::ptr_eq(&last.topic, &partition.topic)
        };
        if !partitions.get(self.last_index as usize).is_some_and(is_clone) {
            self.last_index = self.indexes.get(partition).copied().unwrap_or_else(|| {
                partitions.push((partition.clone(), offset));
                self.indexes.insert(partition.clone(), partitions.len() as u32 - 1);
                partitions.len() as u32 - 1
            });
        }
        partitions[self.last_index as usize].1 = offset;
        self.last_index
    }

    /// Whether the batch has moved the position of `partition`.
    pub fn covers(&self, partition: &Partition) -> bool {
        self.indexes.contains_key(partition)
    }

    /// Whether the batch has no messages and moves no position.
    pub fn is_empty(&self) -> bool {
        self.batch.partitions.is_empty()
    }

    /// Whether the batch is large enough that it should be sent now.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() + self.batch.keys.len() >= CHUNK_BYTES - (16 << 10)
            || self.batch.len() >= self.policy.max_messages
    }

    /// Returns the batch, and starts an empty one.
    pub fn finish(&mut self) -> RawBatch {
        // The next batch is about as large, and would be copied whole if it outgrew its buffers.
        let with_margin = |len: usize| len + len / 16;
        let next_bytes = Vec::with_capacity(with_margin(self.bytes.len()));
        let mut batch = std::mem::take(&mut self.batch);
        batch.bytes = Arc::new(std::mem::replace(&mut self.bytes, next_bytes));
        self.batch.origins.reserve(with_margin(batch.len()));
        self.batch.ends.reserve(with_margin(batch.len()));
        self.batch.schemas = batch.schemas.next();
        self.indexes.clear();
        Payload::Messages(batch).into()
    }
}
