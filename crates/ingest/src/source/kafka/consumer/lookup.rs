//! Looks at single records, through a client that joins no group.

use std::time::Duration;

use calve_core::Result;
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{self, Client, failed};
use super::cluster::Cluster;
use super::{Offsets, damage, leader_epochs};
use crate::Partition;

/// The client fetches little more than one batch, and says when there is none.
const PROPERTIES: [(&str, &str); 4] = [
    ("enable.partition.eof", "true"),
    ("fetch.wait.max.ms", "1"),
    ("max.partition.fetch.bytes", "16384"),
    ("queued.min.messages", "1"),
];

const POLL_TIMEOUT: Duration = Duration::from_millis(20);

/// What a consumer meets first.
#[derive(PartialEq)]
pub(super) enum Found {
    Record {
        offset: i64,
        epoch: i32,
    },
    /// No committed record follows.
    End,
    Damage,
    /// The partition does not have the offset.
    OutOfRange,
}

pub(super) struct Lookup<'a> {
    cluster: &'a Cluster<'a>,
    /// Most checks look at no record, so the client is made on need.
    client: Option<Client>,
}

impl<'a> Lookup<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        Self { cluster, client: None }
    }

    /// What `partition` has from `offset` on. An outage is waited out.
    pub fn first_from(&mut self, partition: &Partition, offset: i64) -> Result<Found> {
        let client = match &mut self.client {
            Some(client) => client,
            none => none.insert(self.cluster.clients.probe(&PROPERTIES)?),
        };
        let start = client::to_list(&Offsets::from([(partition.clone(), offset)]))?;
        client.assign(&start).map_err(failed)?;
        loop {
            self.cluster.sender.check()?;
            let error = match client.poll(POLL_TIMEOUT) {
                None => continue,
                Some(Ok(message)) => {
                    let epoch = leader_epochs::of_message(&message);
                    return Ok(Found::Record { offset: message.offset(), epoch });
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(Found::End),
                Some(Err(error)) if damage::is_damage(&error) => return Ok(Found::Damage),
                Some(Err(error)) => error,
            };
            match error.rdkafka_error_code() {
                Some(
                    Code::AutoOffsetReset
                    | Code::OffsetOutOfRange
                    | Code::UnknownPartition
                    | Code::UnknownTopicOrPartition,
                ) => return Ok(Found::OutOfRange),
                Some(Code::TopicAuthorizationFailed | Code::Fatal) => return Err(failed(error)),
                _ => {}
            }
        }
    }
}
