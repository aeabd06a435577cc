//! What a source says of how far in time it has read.

use std::collections::BTreeSet;

use crate::Partition;

/// Says that the source has sent every record that it had at some time. Once those records are
/// committed, the job is complete through that time. Times are in milliseconds since the epoch.
#[derive(Clone, Debug)]
pub struct ReadMark {
    pub(crate) all: BTreeSet<String>,
    /// The key, the next offset and the time of each partition that this process reads.
    pub(crate) own: Vec<(String, Option<i64>, Option<i64>)>,
}

impl ReadMark {
    /// The mark of a source that has no partitions.
    pub fn through(time_ms: i64) -> Self {
        Self { all: [String::new()].into(), own: vec![(String::new(), None, Some(time_ms))] }
    }

    /// The mark of a log that has these `partitions`, of which this process may read only some.
    pub fn of_log(partitions: &[Partition]) -> Self {
        Self { all: partitions.iter().map(Partition::position_key).collect(), own: Vec::new() }
    }

    /// Says that `partition` has been sent up to `next_offset`. That covers all that it had at
    /// `time_ms`, unless it has yet to catch up with any time.
    pub fn add(&mut self, partition: &Partition, next_offset: i64, time_ms: Option<i64>) {
        self.own.push((partition.position_key(), Some(next_offset), time_ms));
    }
}
