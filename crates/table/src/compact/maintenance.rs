//! The background table maintenance that a stream runs.
//!
//! Small files are merged in tiers. A merge makes a file about ten times the size of its largest
//! input, so a row is rewritten once for each tenfold growth, and a partition holds a few dozen
//! small files at most.

use calve_core::Result;
use calve_core::deletes::DeleteIndex;
use calve_core::manifest::{Content, ManifestEntry};
use calve_core::properties::UpsertMethod;

use super::commit::Runner;
use super::plan::{Choice, is_small};
use super::{CompactOptions, CompactReport};
use crate::Table;
use crate::commit::{MAINTAINS, WRITER_ID};

/// The minimum number of files in a merge, unless fewer files already reach the target size.
const MIN_FILES: usize = 20;

const GROWTH: u64 = 10;

/// A file is rewritten when this many tenths of its rows are deleted by position.
const DELETED_TENTHS: u64 = 3;

/// In a table that asks for equality deletes, they are converted to position deletes once this many
/// commits have added some. In any other table they are converted at once.
const CONVERT_DELETES_EVERY: usize = 20;

/// How many recent commits by streams are examined to see which streams are running.
const RECENT_COMMITS: usize = 1000;

/// A stream counts as stopped once another stream has made this many commits since its last commit.
const STOPPED_AFTER_COMMITS: usize = 3;

/// Returns the `files` of one partition that are due to be rewritten, in their original order. Files
/// that are not of the partition spec `spec_id` are never due for being small.
pub(super) fn due_files<'a>(
    mut files: Vec<&'a ManifestEntry>,
    index: &DeleteIndex,
    spec_id: i32,
    target_bytes: u64,
) -> Vec<&'a ManifestEntry> {
    let mut small = Vec::from_iter(files.iter().map(|entry| &entry.file));
    small.retain(|file| file.spec_id == spec_id && is_small(file, target_bytes));
    small.sort_by_key(|file| file.size);
    let mut bytes = 0;
    let mut rows = 0;
    let mut max_rows = 0;
    let mut largest = None;
    for (count, file) in (1..).zip(small) {
        // Rows show growth better than bytes, which in tiny files are mostly footer.
        (bytes, rows, max_rows) =
            (bytes + file.size, rows + file.record_count, file.record_count.max(max_rows));
        if bytes >= target_bytes || (count >= MIN_FILES && rows >= GROWTH * max_rows) {
            largest = Some(file.size);
        }
    }
    files.retain(|entry| {
        let file_scoped = index
            .applying(entry)
            .filter(|delete| delete.file.single_referenced_data_file().is_some());
        let deleted: u64 = file_scoped.map(|delete| delete.file.record_count).sum();
        largest.is_some_and(|size| entry.file.size <= size)
            || 10 * deleted > DELETED_TENTHS * entry.file.record_count
    });
    files
}

impl Table {
    /// Whether this handle should run maintenance. It must have made `min_commits` of the recent
    /// commits.
    ///
    /// Among the running streams that have made that many commits, the stream with the lowest
    /// writer id is the leader. So the streams need no lock, and a leader that stops is soon
    /// replaced.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn is_maintenance_leader(&self, min_commits: usize) -> bool {
        let summaries =
            self.metadata().ancestors(self.head()).map(|s| &s.summary().additional_properties);
        let streams = summaries.filter(|summary| summary.contains_key(MAINTAINS));
        let writers = Vec::from_iter(streams.filter_map(|s| s.get(WRITER_ID)).take(RECENT_COMMITS));
        let writer_id = &self.shared.writer_id.to_string();
        let commits = |writer: &String| writers.iter().filter(|id| **id == writer).count();
        let turns =
            (0..writers.len()).filter(|at| writers[*at] == writer_id).take(STOPPED_AFTER_COMMITS);
        let recent = &writers[..turns.last().unwrap_or(0)];
        commits(writer_id) >= min_commits.max(1)
            && recent.iter().all(|id| *id >= writer_id || commits(id) < min_commits)
    }

    /// Runs one round of a stream's maintenance: merges the small files that are due, rewrites
    /// files with many deleted rows, and converts the equality deletes that are due. Most
    /// rounds do nothing.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn maintain(&mut self) -> Result<CompactReport> {
        self.check_writable()?;
        self.abandon_evolution();
        let mut report = CompactReport::default();
        let tasks = self.plan_rewrites(&CompactOptions::default(), &Choice::Due).await?;
        self.run_round(tasks, Runner::Maintenance, &mut report).await?;
        let live = self.live_files().await?;
        let equalities =
            live.deletes().filter(|delete| delete.file.content == Content::EqualityDeletes);
        let commits =
            std::collections::HashSet::<i64>::from_iter(equalities.map(|d| d.sequence_number));
        let method = self.metadata().properties().upsert_method()?;
        if commits.len() >= CONVERT_DELETES_EVERY || method != UpsertMethod::EqualityDeletes {
            report.snapshot = self.convert_equality_deletes().await?.or(report.snapshot);
        }
        Ok(report)
    }
}
