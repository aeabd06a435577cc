//! What a Kafka job keeps among its positions beside the offsets. Any of it may be absent.

use calve_core::Result;
use calve_core::positions::{Advance, JobPositions};

use crate::batch::topic_of;

/// A fact about the stored offset of one partition.
#[derive(Clone, Copy)]
pub(crate) enum Fact {
    /// A leader epoch that no record before the offset exceeds.
    Epoch,
    /// For a routed job, the offset at which it first saw that epoch.
    EpochStart,
    /// For an upsert from a compacted topic, a time before which no unread tombstone matters.
    CaughtUp,
}

impl Fact {
    const ALL: [Self; 3] = [Self::Epoch, Self::EpochStart, Self::CaughtUp];

    /// The fact's key, for the partition whose offset has the key `partition`. The number stays
    /// last, so that the facts of a topic are stored as one array.
    pub fn key(self, partition: &str) -> String {
        let infix = match self {
            Self::Epoch => "/epoch/",
            Self::EpochStart => "/epoch-start/",
            Self::CaughtUp => "/caught-up/",
        };
        partition.replacen('/', infix, 1)
    }
}

/// Whether `id` is what a broker gives that has no ids, as one before Kafka 2.8 does.
pub(crate) fn is_no_id(id: &str) -> bool {
    id.bytes().all(|digit| digit == b'0')
}

/// The key of the position which says that `topic` got its id after the job had begun to read it.
pub(crate) fn had_no_id_key(topic: &str) -> String {
    format!("{topic}/had-no-id")
}

/// Makes a person's `advance` also drop what the `stored` positions say of the offsets that it sets.
/// The job would otherwise report again the gap that the person has accepted.
pub fn accept_gaps(stored: &JobPositions, advance: &mut Advance) -> Result<()> {
    let partitions = advance.ends().map(|(key, _)| key).filter(|key| topic_of(key).is_some());
    let facts = partitions.flat_map(|partition| Fact::ALL.map(|fact| fact.key(partition)));
    let facts = Vec::from_iter(facts.filter_map(|key| stored.get_key_value(&key)));
    facts.into_iter().try_for_each(|(key, fact)| advance.step(key, Some(fact.clone()), None))
}
