//! Reports a batch of records that fails its checksum, or cannot be unpacked.
//!
//! librdkafka goes on after such a batch, so a consumer that meets one must take no further message.

use calve_core::{Error, Remedy, Result, message};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::Offsets;
use super::client::Client;
use super::cluster::Cluster;
use super::lookup::{Found, Lookup};
use crate::Partition;
use crate::source::Purpose;

pub(super) fn is_damage(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(Code::BadMessage | Code::BadCompression | Code::NotImplemented | Code::InvalidMessage)
    )
}

/// The error for the damage that `consumer` has met, after it had read up to `offsets`. The client
/// does not say in which partition that was, so each is fetched again.
pub(super) fn report(cluster: &Cluster<'_>, consumer: &Client, offsets: &Offsets) -> Error {
    let reason = consumer.context().take_damage().unwrap_or_default();
    let Ok(Some((partition, first, end))) = locate(cluster, offsets) else {
        return Error::corrupt(format!("a batch of records came damaged from Kafka: {reason}"))
            .with_advice("It was not loaded. Run the command again to fetch it anew.");
    };
    let last = end - 1;
    let error = Error::corrupt(format!(
        "offsets {first} to {last} of {partition} cannot be read: {reason}"
    ));
    if cluster.sender.request().purpose != Purpose::Load {
        return error;
    }
    let positions = vec![(partition.position_key(), end.to_string())];
    let skip = Remedy::SetPositions { job: cluster.sender.job_name().to_owned(), positions };
    error
        .with_advice("Another replica may have them whole, so try another leader.")
        .with_advice(message!["To go on without them, run ", skip, "."])
}

/// A partition that is damaged at its offset, with that offset and the next that can be read.
fn locate(cluster: &Cluster<'_>, offsets: &Offsets) -> Result<Option<(Partition, i64, i64)>> {
    let mut lookup = Lookup::new(cluster);
    for (partition, &first) in offsets {
        let mut is_damaged =
            |offset| lookup.first_from(partition, offset).map(|found| found == Found::Damage);
        if !is_damaged(first)? {
            continue;
        }
        let (mut last, mut end) = (first, first + 1);
        while is_damaged(end)? {
            (last, end) = (end, end + (end - first));
        }
        while last + 1 < end {
            let middle = last.midpoint(end);
            if is_damaged(middle)? { last = middle } else { end = middle }
        }
        return Ok(Some((partition.clone(), first, end)));
    }
    Ok(None)
}
