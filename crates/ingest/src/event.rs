//! What a running job tells its caller.

use std::sync::Arc;

use calve_core::iceberg::spec::{Schema, Snapshot};
use calve_core::positions::JobPositions;
use calve_core::snapshot::summary_count;
use calve_core::{Message, TableMetadata, UpsertCounts};
use calve_table::TableName;

/// Something that the user may want to see.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A choice that was made, or something that was skipped.
    Note(&'a Message),
    /// A schema was inferred. This can happen again if later rows do not fit.
    Inferred(&'a Schema),
    /// The job has created the table.
    Created(&'a TableMetadata),
    /// More of the input has been written.
    Progress {
        /// The rows so far.
        rows: u64,
        /// The bytes read so far, before any decompression.
        bytes: u64,
        /// The size of the source, if it is known.
        total_bytes: Option<u64>,
    },
    /// The job has made a commit.
    Committed(&'a Report),
    /// The job has resumed from these positions, or has stored them.
    Positions {
        /// The job's positions in the table.
        positions: &'a JobPositions,
        /// The time through which the job is complete, in milliseconds since the epoch.
        complete_through_ms: Option<i64>,
    },
    /// An event of one table of a routed job.
    Table {
        /// The table's name.
        name: &'a TableName,
        /// What has happened there.
        event: &'a Event<'a>,
    },
}

/// What a job, or one of its commits, has done to the table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The rows appended or upserted.
    pub rows: u64,
    /// The deletes of a key that the input asked for, whether or not the table had that key.
    pub deletes: u64,
    /// What upserts did to the table's rows, unless any of them wrote equality deletes.
    pub upserted: Option<UpsertCounts>,
    /// The number of data files and delete files that were written.
    pub files: u64,
    /// The size of the written files, in bytes.
    pub bytes: u64,
    /// The rejected records that went to the dead-letter table.
    pub dead_letters: u64,
    /// The rows whose event time the job had already published as complete. They are loaded too.
    pub late_rows: u64,
    /// The last snapshot committed, if any was.
    pub snapshot: Option<Arc<Snapshot>>,
}

impl Report {
    /// Fills in what the summary of the commit's `snapshot` tells.
    #[doc(hidden)]
    pub fn set_snapshot(&mut self, snapshot: Arc<Snapshot>) {
        let count = |name| summary_count(&snapshot, name);
        self.files = count("added-data-files") + count("added-delete-files");
        self.bytes = count("added-files-size");
        self.upserted = UpsertCounts::of(&snapshot);
        self.snapshot = Some(snapshot);
    }

    /// Adds what a `later` commit has done.
    pub fn add(&mut self, later: &Self) {
        match (&mut self.upserted, later.upserted) {
            _ if later.rows + later.deletes == 0 => {}
            _ if self.rows + self.deletes == 0 => self.upserted = later.upserted,
            (Some(total), Some(counts)) => *total += counts,
            _ => self.upserted = None,
        }
        self.rows += later.rows;
        self.deletes += later.deletes;
        self.files += later.files;
        self.bytes += later.bytes;
        self.dead_letters += later.dead_letters;
        self.late_rows += later.late_rows;
        self.snapshot = later.snapshot.clone().or(self.snapshot.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_has_upsert_counts_only_if_they_cover_every_change() {
        let counted =
            Report { rows: 2, upserted: Some(UpsertCounts::new(2, 1, 1)), ..Report::default() };
        let (uncounted, empty) = (Report { deletes: 1, ..Report::default() }, Report::default());
        let total = |reports: [&Report; 3]| {
            let mut total = Report::default();
            reports.into_iter().for_each(|report| total.add(report));
            total.upserted.map(|counts| (counts.inserted, counts.updated))
        };
        assert_eq!(total([&counted, &empty, &counted]), Some((2, 2)));
        assert_eq!(total([&counted, &uncounted, &counted]), None);
        assert_eq!(total([&uncounted, &empty, &counted]), None);
    }
}
