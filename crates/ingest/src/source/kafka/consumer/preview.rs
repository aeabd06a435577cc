//! Reads topics outside any consumer group, and moves no position.

use std::time::Duration;

use calve_core::{Error, ErrorKind, Result};
use rdkafka::Message;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::batcher::Batcher;
use super::client::{self, Client};
use super::cluster::Cluster;
use super::{Offsets, damage};
use crate::StartAt;

/// A sample starts at least this many messages before the end of a partition.
const MIN_SAMPLE_MESSAGES: i64 = 100;

/// A sample ends when no message has come for this long.
const SAMPLE_QUIET_TIME: Duration = Duration::from_millis(300);

const POLL_TIMEOUT: Duration = Duration::from_millis(20);

/// Sends some of the messages that the job will start with, and waits for one if there are none,
/// unless the job ends.
pub(super) fn sample(cluster: &Cluster<'_>) -> Result<()> {
    let (spec, sender) = (&cluster.kafka.spec, cluster.sender);
    let partitions = loop {
        let partitions = cluster.metadata()?.partitions();
        let start = cluster.offsets(&partitions, spec.start)?;
        cluster.kafka.sampled_start.get_or_init(|| start);
        if !partitions.is_empty() || spec.until_end {
            break partitions;
        }
        sender.sleep(Duration::from_secs(1))?;
    };
    let lows = cluster.offsets(&partitions, StartAt::Earliest)?;
    let highs = cluster.offsets(&partitions, StartAt::Latest)?;
    let mut starts = cluster.offsets(&partitions, spec.start)?;
    for (partition, start) in &mut starts {
        *start = (*start).min(highs[partition] - MIN_SAMPLE_MESSAGES).max(lows[partition]);
    }
    if starts == highs && spec.until_end {
        return Ok(());
    }
    let consumer = cluster.probe();
    consumer.assign(&client::to_list(&starts)?).map_err(client::failed)?;
    let mut batcher = Batcher::new(cluster);
    batcher.reset(&starts, None);
    let (mut quiet_at, mut is_waiting) = (None, false);
    while !sender.is_stopping() && quiet_at.is_none_or(|time| sender.input().now() <= time) {
        match consumer.poll(POLL_TIMEOUT) {
            Some(Ok(message)) => {
                if message.payload().is_some() {
                    quiet_at = Some(sender.input().now() + SAMPLE_QUIET_TIME);
                }
                batcher.add(&message)?;
            }
            Some(Err(error)) if damage::is_damage(&error) => match quiet_at {
                // The job reports the damage once it has loaded the records before it.
                Some(_) => break,
                None => return Err(damage::report(cluster, consumer, &batcher.offsets())),
            },
            // Retention has overtaken the sample.
            Some(Err(error)) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                batcher.send()?;
                return sample(cluster);
            }
            Some(Err(error))
                if error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) =>
            {
                return Err(client::failed(error));
            }
            // The topics hold only tombstones and aborted records, or nothing.
            None if quiet_at.is_none() && !is_waiting && is_at_end(consumer, &starts, &highs)? => {
                if spec.until_end {
                    break;
                }
                is_waiting = true;
                tracing::info!("waiting for a message to infer the schema from");
            }
            Some(Err(_)) | None => {}
        }
        batcher.send_if_due()?;
    }
    batcher.send()
}

/// Whether `consumer`, which began at `starts`, has passed all that lies before `ends`.
fn is_at_end(consumer: &Client, starts: &Offsets, ends: &Offsets) -> Result<bool> {
    let positions = client::from_list(&consumer.position().map_err(client::failed)?);
    let position = |partition| positions.get(partition).max(starts.get(partition));
    Ok(ends.iter().all(|(partition, end)| position(partition) >= Some(end)))
}

/// Sends the messages from where a new job would start.
pub(super) fn scan(cluster: &Cluster<'_>) -> Result<()> {
    let spec = &cluster.kafka.spec;
    let partitions = cluster.metadata()?.partitions();
    if partitions.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, "there is no such topic"));
    }
    let starts = cluster.offsets(&partitions, spec.start)?;
    let ends = cluster.offsets(&partitions, StartAt::Latest)?;
    let consumer = cluster.probe();
    consumer.assign(&client::to_list(&starts)?).map_err(client::failed)?;
    let mut batcher = Batcher::new(cluster);
    batcher.reset(&starts, spec.until_end.then_some(&ends));
    while !cluster.sender.is_stopping() {
        match consumer.poll(POLL_TIMEOUT) {
            Some(Err(error)) if damage::is_damage(&error) => {
                return Err(damage::report(cluster, consumer, &batcher.offsets()));
            }
            Some(message) => batcher.add(&message.map_err(client::failed)?)?,
            None if spec.until_end && is_at_end(consumer, &starts, &ends)? => break,
            None => {}
        }
        batcher.send_if_due()?;
    }
    batcher.send()
}
