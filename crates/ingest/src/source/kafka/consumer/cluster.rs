//! Asks the cluster for its topics, their offsets, and the members of a group.
//!
//! The requests go through a client that joins no group. An outage is waited out.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use calve_core::{Error, ErrorKind, Result, Setting, message};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use regex_lite::Regex;

use super::admin::{Admin, substitute_for_controller};
use super::client::{self, Client, ClientFactory};
use super::leader_epochs::{self, Epochs};
use super::tokens::Tokens;
use super::{Kafka, Offsets};
use crate::source::BlockingSender;
use crate::source::kafka::keys::is_no_id;
use crate::{Partition, StartAt};

const TIMEOUT: Duration = Duration::from_secs(3);

enum TopicPattern {
    Name(String),
    Regex(Regex),
    Glob(glob::Pattern),
}

pub(super) struct Cluster<'a> {
    pub kafka: &'a Kafka,
    pub sender: &'a BlockingSender,
    pub clients: ClientFactory<'a>,
    probe: Client,
    /// For this client a partition ends at the high watermark, and not at the first record of an open
    /// transaction.
    watermarks: Client,
    patterns: Vec<TopicPattern>,
    /// Until the cluster has answered once, a refused sign-in is a mistake and not an outage.
    has_answered: Cell<bool>,
    /// It is cleared once the cluster has failed to list a group's members.
    lists_groups: Cell<bool>,
    admin_broker: Cell<Option<i32>>,
}

/// Where the committed records of some partitions end, and the epochs of their leaders at that time.
#[derive(Default)]
pub(super) struct Ends {
    pub offsets: Offsets,
    pub epochs: Epochs,
}

/// The cluster's id, and the job's topics by name.
pub(super) struct ClusterMetadata {
    pub cluster_id: String,
    pub topics: BTreeMap<String, Topic>,
}

pub(super) struct Topic {
    pub id: String,
    partition_count: i32,
}

impl ClusterMetadata {
    pub fn partitions(&self) -> Vec<Partition> {
        self.topics
            .iter()
            .flat_map(|(name, topic)| {
                (0..topic.partition_count).map(|index| Partition::new(name, index))
            })
            .collect()
    }

    /// Gives each topic that came with no id the one that is `known`. While a cluster is being
    /// upgraded, only some of its brokers give ids.
    pub fn keep_ids<'a>(&mut self, known: impl Fn(&str) -> Option<&'a String>) {
        for (name, topic) in self.topics.iter_mut().filter(|(_, topic)| is_no_id(&topic.id)) {
            known(name).into_iter().for_each(|id| topic.id.clone_from(id));
        }
    }

    /// Whether `other` is of the same cluster, and has the same topics with the same ids.
    pub fn has_same_topics(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|all| all.topics.iter().map(|(name, topic)| (name, &topic.id)));
        self.cluster_id == other.cluster_id && ours.eq(theirs)
    }
}

fn parse_topics(topics: &str) -> Result<Vec<TopicPattern>> {
    let wrong = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("{topics:?} is not a list or a pattern of topics: {why}"))
    };
    if topics.starts_with('^') {
        return Ok(vec![TopicPattern::Regex(Regex::new(topics).map_err(|error| wrong(&error))?)]);
    }
    let one = |topic: &str| match topic {
        "" => Err(wrong(&"a name is empty")),
        _ if topic.contains(['*', '?', '[']) => {
            glob::Pattern::new(topic).map(TopicPattern::Glob).map_err(|error| wrong(&error))
        }
        _ => Ok(TopicPattern::Name(topic.to_owned())),
    };
    topics.split(',').map(one).collect()
}

impl<'a> Cluster<'a> {
    pub fn connect(
        kafka: &'a Kafka,
        sender: &'a BlockingSender,
        tokens: Option<Arc<Tokens>>,
    ) -> Result<Self> {
        let clients = ClientFactory { spec: &kafka.spec, input: &sender.link().input, tokens };
        Ok(Self {
            kafka,
            sender,
            patterns: parse_topics(&kafka.spec.topics)?,
            probe: clients.probe(&[])?,
            watermarks: clients.probe(&[("isolation.level", "read_uncommitted")])?,
            clients,
            has_answered: false.into(),
            lists_groups: true.into(),
            admin_broker: None.into(),
        })
    }

    pub fn probe(&self) -> &Client {
        &self.probe
    }

    pub fn admin<'c>(&self, client: &'c Client) -> Admin<'c> {
        Admin { client, broker: self.admin_broker.get(), timeout: TIMEOUT }
    }

    /// A client for a request that the job can do without. If that request gets no answer, it holds up
    /// all that follows it on its connection.
    pub fn client_for_advice(&self) -> Result<Client> {
        let client = self.clients.probe(&[])?;
        // Some requests go only to the brokers that a client already knows.
        let _ = client.fetch_metadata(None, TIMEOUT);
        Ok(client)
    }

    /// Repeats a request until the cluster answers or refuses it.
    fn with_retries<T>(&self, request: impl Fn() -> KafkaResult<T>) -> Result<T> {
        loop {
            let error = match request() {
                Ok(answer) => {
                    self.has_answered.set(true);
                    self.sender.input().metrics.source.set_outage(None);
                    return Ok(answer);
                }
                Err(error) => error,
            };
            // The client tells why it cannot connect only when it is polled.
            while let Some(Err(_)) = self.probe.poll(Duration::from_millis(10)) {}
            match (self.probe.context().take_refusal(), error.rdkafka_error_code()) {
                (Some(reason), _) if !self.has_answered.get() => {
                    return Err(Error::io(reason).at("Kafka"));
                }
                (
                    _,
                    Some(
                        Code::TopicAuthorizationFailed
                        | Code::GroupAuthorizationFailed
                        | Code::ClusterAuthorizationFailed,
                    ),
                ) => return Err(client::failed(error)),
                (Some(reason), _) => self.probe.context().report_outage(&reason),
                (None, _) => self.probe.context().report_outage(&error),
            }
            self.sender.sleep(Duration::from_millis(200))?;
        }
    }

    pub fn metadata(&self) -> Result<ClusterMetadata> {
        let metadata = self.with_retries(|| self.try_metadata())?;
        for pattern in &self.patterns {
            if let TopicPattern::Name(name) = pattern
                && !metadata.topics.contains_key(name)
            {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    format!("Kafka has no topic {name:?} that this user may see"),
                ));
            }
        }
        Ok(metadata)
    }

    /// As [`metadata`](Self::metadata), with one attempt.
    pub fn try_metadata(&self) -> KafkaResult<ClusterMetadata> {
        let is_wanted = |topic: &str| {
            self.patterns.iter().any(|pattern| match pattern {
                TopicPattern::Name(name) => name == topic,
                TopicPattern::Regex(pattern) => pattern.is_match(topic) && !topic.starts_with("__"),
                TopicPattern::Glob(pattern) => pattern.matches(topic) && !topic.starts_with("__"),
            })
        };
        let metadata = self.probe.fetch_metadata(None, TIMEOUT)?;
        self.admin_broker.set(substitute_for_controller(&self.probe, &metadata));
        let counts: BTreeMap<_, _> = metadata
            .topics()
            .iter()
            .filter(|topic| is_wanted(topic.name()))
            .map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32))
            .collect();
        crate::lock(&self.sender.input().partition_counts).clone_from(&counts);
        let names = Vec::from_iter(counts.keys().cloned());
        let unanswered = KafkaError::MetadataFetch(Code::OperationTimedOut);
        let ids = if names.is_empty() {
            Some(Vec::new())
        } else {
            super::topic_ids::topic_ids(self.admin(&self.probe), &names)
        };
        let (ids, cluster_id) =
            ids.zip(self.probe.client().fetch_cluster_id(TIMEOUT)).ok_or(unanswered)?;
        let topics = ids
            .into_iter()
            .filter_map(|(name, id)| {
                Some((name.clone(), Topic { id, partition_count: *counts.get(&name)? }))
            })
            .collect();
        Ok(ClusterMetadata { cluster_id, topics })
    }

    /// Whether the cluster answers at once that the topics of `metadata` still have their ids.
    pub fn confirms_ids(&self, metadata: &ClusterMetadata) -> bool {
        let names = Vec::from_iter(metadata.topics.keys().cloned());
        super::topic_ids::topic_ids(self.admin(&self.probe), &names).is_some_and(|ids| {
            ids.iter().all(|(name, id)| {
                metadata.topics.get(name).is_some_and(|known| known.id == *id || is_no_id(id))
            })
        })
    }

    /// The offset that `start` stands for in each of `partitions`.
    pub fn offsets(&self, partitions: &[Partition], start: StartAt) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        // In a request for the offsets at a time, -2 is the beginning and -1 the end.
        let (time, fallback) = match start {
            StartAt::Earliest => (-2, None),
            StartAt::Latest => (-1, None),
            StartAt::Committed => (0, Some(StartAt::Earliest)),
            StartAt::Time(time_ms) => (time_ms.max(0), Some(StartAt::Latest)),
        };
        // The fallback is found first, so that no record can slip in between the two answers.
        let mut offsets =
            fallback.map_or(Ok(BTreeMap::new()), |fallback| self.offsets(partitions, fallback))?;
        let request = client::to_list(
            &partitions.iter().map(|partition| (partition.clone(), time)).collect(),
        )?;
        offsets.extend(self.with_retries(|| {
            let answer = match start {
                StartAt::Committed => self.probe.committed_offsets(request.clone(), TIMEOUT)?,
                _ => self.probe.offsets_for_times(request.clone(), TIMEOUT)?,
            };
            answer.elements().iter().try_for_each(|partition| partition.error())?;
            let found = Some(client::from_list(&answer))
                .filter(|found| fallback.is_some() || found.len() == partitions.len());
            found.ok_or(KafkaError::MetadataFetch(Code::OffsetNotAvailable))
        })?);
        Ok(offsets)
    }

    pub fn ends(&self, partitions: &[Partition]) -> Result<Ends> {
        if partitions.is_empty() {
            return Ok(Ends::default());
        }
        self.with_retries(|| {
            let answer = Self::try_ends(&self.probe, partitions)?;
            Ok(Ends {
                offsets: client::from_list(&answer),
                epochs: leader_epochs::of_list(&answer),
            })
        })
    }

    fn try_ends(client: &Client, partitions: &[Partition]) -> KafkaResult<TopicPartitionList> {
        let mut request = TopicPartitionList::new();
        for Partition { topic, index } in partitions {
            request.add_partition_offset(topic, *index, Offset::End)?;
        }
        let answer = client.offsets_for_times(request, TIMEOUT)?;
        answer.elements().iter().try_for_each(|partition| partition.error())?;
        let has_all = client::from_list(&answer).len() == partitions.len();
        has_all.then_some(answer).ok_or(KafkaError::MetadataFetch(Code::OffsetNotAvailable))
    }

    /// The high watermark of each of `partitions`. Records before it may wait behind an open transaction.
    pub fn high_watermarks(&self, partitions: &[Partition]) -> Result<Offsets> {
        self.with_retries(|| self.try_high_watermarks(partitions))
    }

    /// As [`high_watermarks`](Self::high_watermarks), with one attempt.
    pub fn try_high_watermarks(&self, partitions: &[Partition]) -> KafkaResult<Offsets> {
        while let Some(Err(_)) = self.watermarks.poll(Duration::ZERO) {}
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        Self::try_ends(&self.watermarks, partitions).map(|answer| client::from_list(&answer))
    }

    /// Fails if anything but this job is consuming in `group`, since each would get only a part. No
    /// record depends on this check, so a cluster that does not answer it is not waited for.
    pub fn check_group(&self, group: &str, job_id: &str) -> Result<()> {
        if !self.lists_groups.get() {
            return Ok(());
        }
        let found = match self.client_for_advice()?.fetch_group_list(Some(group), TIMEOUT) {
            Ok(found) => found,
            Err(error) => {
                tracing::warn!("could not check that only this job is in group {group:?}: {error}");
                self.lists_groups.set(false);
                return Ok(());
            }
        };
        let stranger = found
            .groups()
            .iter()
            .flat_map(|group| group.members())
            .find(|member| !member.client_id().ends_with(job_id));
        stranger.map_or(Ok(()), |member| {
            Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "something else is consuming in group {group:?}: client {:?} on {}",
                    member.client_id(),
                    member.client_host()
                ),
            )
            .with_advice("Each would get only some of the partitions.")
            .with_advice(message!["Stop it, or pass another ", Setting::Group, "."]))
        })
    }
}
