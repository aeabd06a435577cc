//! Finds where to read each partition, from the positions in the table.
//!
//! Every partition's start is committed before the partition is read. Otherwise a crash before the
//! first commit would resolve `latest` again, and skip the records in between.

use std::collections::BTreeMap;
use std::str::FromStr;

use calve_core::positions::JobPositions;
use calve_core::{Error, ErrorKind, Remedy, Result, Setting, message};

use super::Offsets;
use super::cluster::{Cluster, ClusterMetadata};
use crate::source::kafka::keys::{Fact, had_no_id_key, is_no_id};
use crate::{Checkpoint, Partition, RawBatch, StartAt};

const CLUSTER_KEY: &str = "cluster-id";

/// Returns the table's positions, once they cover every partition in the returned metadata.
pub(super) fn resume(cluster: &Cluster<'_>) -> Result<(Checkpoint, ClusterMetadata)> {
    loop {
        let checkpoint = cluster.sender.resume()?;
        let mut metadata = cluster.metadata()?;
        let stored = &checkpoint.positions;
        metadata.keep_ids(|topic| stored.get(&format!("{topic}/id")));
        check_ids(cluster.sender.job_name(), &metadata, stored)?;
        check_other_jobs(&metadata, &checkpoint)?;
        let mut unknown = metadata.partitions();
        unknown.retain(|partition| !stored.contains_key(&partition.position_key()));
        // A partition that is added after the job began has only records that came after it began.
        let sampled = cluster.kafka.sampled_start.get().filter(|_| stored.is_empty());
        let is_new_job = stored.is_empty() && sampled.is_none();
        let start = if is_new_job { cluster.kafka.spec.start } else { StartAt::Earliest };
        let mut offsets = cluster.offsets(&unknown, start)?;
        offsets.extend(sampled.cloned().unwrap_or_default());
        // The epochs are asked for last, so that none is older than a record before its offset.
        let epochs = cluster.ends(&unknown)?.epochs;
        let mut missing = new_ids(&metadata, stored);
        missing.extend(offsets.iter().map(|(it, offset)| (it.position_key(), offset.to_string())));
        missing.extend(
            epochs
                .iter()
                .map(|(it, epoch)| (Fact::Epoch.key(&it.position_key()), epoch.to_string())),
        );
        if missing.is_empty() {
            return Ok((checkpoint, metadata));
        }
        let with_position = |batch: RawBatch, (key, value)| batch.with_position(key, value);
        cluster.sender.send(missing.into_iter().fold(RawBatch::default(), with_position))?;
    }
}

/// The positions that identify each topic and the cluster.
fn ids(metadata: &ClusterMetadata) -> impl Iterator<Item = (String, String)> {
    let topics =
        metadata.topics.iter().map(|(name, topic)| (format!("{name}/id"), topic.id.clone()));
    topics.chain([(CLUSTER_KEY.to_owned(), metadata.cluster_id.clone())])
}

/// The positions for the ids that are not stored yet, or were stored before the brokers had any.
fn new_ids(metadata: &ClusterMetadata, stored: &JobPositions) -> Vec<(String, String)> {
    let mut new = Vec::from_iter(ids(metadata).filter(|(key, id)| stored.get(key) != Some(id)));
    let replaced = new.iter().filter(|(key, _)| stored.contains_key(key));
    let topics =
        Vec::from_iter(replaced.filter_map(|(key, _)| key.strip_suffix("/id")).map(had_no_id_key));
    new.extend(topics.into_iter().map(|key| (key, "true".to_owned())));
    new
}

fn check_ids(job: &str, metadata: &ClusterMetadata, stored: &JobPositions) -> Result<()> {
    let changed = ids(metadata)
        .filter(|(key, id)| stored.get(key).is_some_and(|known| known != id && !is_no_id(known)));
    let Some((key, _)) = changed.last() else { return Ok(()) };
    let topic = key.strip_suffix("/id").map(str::to_owned);
    let why = match &topic {
        Some(topic) => format!(
            "topic {topic} was deleted and created again, so its stored offsets mean nothing, and any records that were not read before that are lost"
        ),
        None => "this is not the Kafka cluster that the job's stored offsets are from".to_owned(),
    };
    let reset = Remedy::DropPositions { job: job.to_owned(), topic };
    Err(Error::new(ErrorKind::NotFound, why).with_advice(message![
        "To read it from its beginning, run ",
        reset,
        "."
    ]))
}

/// Fails if another job has loaded one of the topics into the table. A job is named after its list of
/// topics, so a changed list would otherwise load them all a second time.
fn check_other_jobs(metadata: &ClusterMetadata, checkpoint: &Checkpoint) -> Result<()> {
    for (job, stored) in &checkpoint.other_jobs {
        let mut shared = ids(metadata).filter(|(key, id)| {
            stored.get(key).is_some_and(|known| known == id || is_no_id(known) || is_no_id(id))
        });
        let (Some((key, _)), Some((last, _))) = (shared.next(), shared.last()) else { continue };
        if last == CLUSTER_KEY {
            let topic = key.trim_end_matches("/id");
            let why =
                format!("job {job:?} has loaded topic {topic} here, and this would be a new job");
            return Err(Error::new(ErrorKind::Conflict, why)
                .with_advice(message![
                    "To go on from its offsets, pass ",
                    Setting::JobName.to(job),
                    "."
                ])
                .with_advice(message![
                    "To load the topic again, pass ",
                    Setting::JobName,
                    " with a new name."
                ]));
        }
    }
    Ok(())
}

/// The stored offset of each of `partitions` that has one.
pub(super) fn stored_offsets(stored: &JobPositions, partitions: &[Partition]) -> Result<Offsets> {
    let mut offsets = Offsets::new();
    for partition in partitions {
        let Some((key, text)) = stored.get_key_value(&partition.position_key()) else { continue };
        let offset = text.parse().ok().filter(|offset| *offset >= 0).ok_or_else(|| {
            Error::corrupt(format!(
                "the stored position of {key} is {text:?}, which is not an offset"
            ))
        })?;
        offsets.insert(partition.clone(), offset);
    }
    Ok(offsets)
}

/// The stored `fact` of each of `partitions` that has it.
pub(super) fn stored_facts<'a, T: FromStr>(
    stored: &JobPositions,
    fact: Fact,
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> BTreeMap<Partition, T> {
    let of = |partition: &Partition| stored.get(&fact.key(&partition.position_key()))?.parse().ok();
    partitions.into_iter().filter_map(|it| Some((it.clone(), of(it)?))).collect()
}
