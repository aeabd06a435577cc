//! What a routed job has read between two commits of its tables.

use std::collections::BTreeMap;

use calve_core::positions::JobPositions;

use crate::ReadMark;
use crate::batch::RejectedRecord;
use crate::event_time::{self, EventTimes};
use crate::sink::FileVersion;

/// All that the floor takes on once every table has committed its records of the round.
#[derive(Default)]
pub(super) struct Round {
    pub positions: JobPositions,
    /// Where the new partitions begin.
    pub starts: JobPositions,
    pub files: Vec<(String, FileVersion)>,
    /// The records that have no table.
    pub rejected: Vec<RejectedRecord>,
    pub rejected_bytes: usize,
    /// Whether more such records have been written to dead-letter files already.
    pub has_set_aside: bool,
    pub event_times: EventTimes,
    pub mark: Option<ReadMark>,
    /// For each lane, the number of the delivery that it has yet to commit.
    pub waits_for: BTreeMap<usize, u64>,
}

impl Round {
    /// Whether the source has sent anything but a mark.
    pub fn has_progress(&self) -> bool {
        self.has_set_aside
            || !(self.positions.is_empty() && self.files.is_empty() && self.rejected.is_empty())
    }

    pub fn append(&mut self, later: Self) {
        // A mark does not know of the partitions that came after it.
        self.mark = later.mark.or(self.mark.take().filter(|_| later.starts.is_empty()));
        self.positions.extend(later.positions);
        self.starts.extend(later.starts);
        self.files.extend(later.files);
        self.rejected.extend(later.rejected);
        self.rejected_bytes += later.rejected_bytes;
        self.has_set_aside |= later.has_set_aside;
        event_time::merge(&mut self.event_times, later.event_times);
        self.waits_for.extend(later.waits_for);
    }
}
