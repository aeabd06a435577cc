//! Where the partitions ended at some recent times, which shows how far in time each has been read.

use std::collections::VecDeque;

use super::Offsets;
use crate::Partition;

/// Beyond this many, every other sample is dropped, so a long backlog is covered more coarsely.
const MAX_SAMPLES: usize = 32;

/// Each sample has a time, and the end offsets that the cluster gave after that time. Oldest first.
#[derive(Default)]
pub(super) struct Horizon(VecDeque<(i64, Offsets)>);

impl Horizon {
    pub fn add(&mut self, time_ms: i64, ends: Offsets) {
        if self.0.len() == MAX_SAMPLES {
            self.0 = self.0.drain(..).step_by(2).collect();
        }
        self.0.push_back((time_ms, ends));
    }

    /// The latest time at which `partition` had nothing from `offset` on.
    pub fn time_at(&self, partition: &Partition, offset: i64) -> Option<i64> {
        let is_read = |ends: &Offsets| ends.get(partition).is_some_and(|end| *end <= offset);
        self.0.iter().rfind(|(_, ends)| is_read(ends)).map(|(time_ms, _)| *time_ms)
    }

    /// Drops the samples that a later one has replaced for every partition, now that they are `read`.
    pub fn prune(&mut self, read: &Offsets) {
        let is_read =
            |ends: &Offsets| ends.iter().all(|(it, end)| read.get(it).is_none_or(|at| at >= end));
        let passed = self.0.iter().rposition(|(_, ends)| is_read(ends));
        self.0.drain(..passed.unwrap_or(0));
    }
}
