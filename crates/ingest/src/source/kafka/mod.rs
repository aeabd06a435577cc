//! Kafka as a source. The table holds the offsets, and the consumer group only shares out the work.

#[cfg(feature = "kafka")]
mod consumer;
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub(crate) mod keys;

use std::sync::Arc;

use calve_core::{Error, ErrorKind, Result, Setting, message};

use crate::{MessageField, RegistrySpec, Source};

pub(crate) const METADATA_COLUMNS: [(&str, MessageField); 5] = [
    ("kafka_topic", MessageField::Topic),
    ("kafka_partition", MessageField::Partition),
    ("kafka_offset", MessageField::Offset),
    ("kafka_timestamp", MessageField::Timestamp),
    ("kafka_key", MessageField::Key),
];

/// Client properties with this prefix are for the schema registry.
pub(crate) const REGISTRY_PREFIX: &str = "schema.registry.";

/// Kafka topics to read. It has no `Debug`, because it holds secrets.
#[derive(Clone)]
#[non_exhaustive]
pub struct KafkaSpec {
    /// The brokers, with commas between them.
    pub brokers: String,
    /// Topics or globs with commas between them, or one regular expression that starts with `^`.
    /// This is also the default name of the job.
    pub topics: String,
    /// Where a new job starts.
    pub start: StartAt,
    /// Whether to end at the offsets that the partitions have when the job starts.
    pub until_end: bool,
    /// The consumer group. By default it is named after the table, the branch and the job.
    pub group: Option<String>,
    /// Whether to add each message's topic, partition, offset, time and key as columns.
    pub with_metadata: bool,
    /// Whether to add each message's headers as a column too.
    pub with_headers: bool,
    /// Properties of librdkafka. `sasl.mechanism` may also be `AWS_MSK_IAM`, with properties that
    /// start with `aws.`, if the job's host is the `NativeHost` of `calve-connect`.
    pub properties: Vec<(String, String)>,
}

/// Where a new Kafka job starts. Stored positions win over it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartAt {
    /// The oldest record that is kept.
    #[default]
    Earliest,
    /// The next record to come.
    Latest,
    /// The offsets of the consumer group, or the oldest record where the group has none.
    Committed,
    /// The first record at or after this time, in milliseconds since the epoch.
    Time(i64),
}

impl KafkaSpec {
    /// Reads `topics` from their oldest records on, without end.
    pub fn new(brokers: impl Into<String>, topics: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            topics: topics.into(),
            start: StartAt::default(),
            until_end: false,
            group: None,
            with_metadata: false,
            with_headers: false,
            properties: Vec::new(),
        }
    }

    /// The schema registry at `url`, with the properties that start with `schema.registry.`.
    pub fn registry(&self, url: impl Into<String>) -> RegistrySpec {
        let properties = self.properties.iter().filter_map(|(key, value)| {
            Some((key.strip_prefix(REGISTRY_PREFIX)?.to_owned(), value.clone()))
        });
        RegistrySpec { url: url.into(), properties: properties.collect() }
    }

    pub(crate) fn into_source(self) -> Result<Arc<dyn Source>> {
        if self.start == StartAt::Committed && self.group.is_none() {
            let why = message![Setting::Start.to("committed"), " needs ", Setting::Group];
            return Err(Error::described(ErrorKind::InvalidArgument, why));
        }
        #[cfg(feature = "kafka")]
        return Ok(Arc::new(consumer::KafkaSource::new(self)?));
        #[cfg(not(feature = "kafka"))]
        Err(Error::invalid("this build has no Kafka support"))
    }
}
