//! Searches a branch's history for its positions, even where another engine has expired that
//! history.
//!
//! The copy of the positions in a table property proves nothing merely by being older than the
//! retained history: its snapshot may have been rolled back before the expiry. The copy counts only
//! once its snapshot is known to be an ancestor.

use std::collections::BTreeSet;
use std::sync::Arc;

use iceberg::spec::{MetadataLog, Snapshot};

use super::Positions;
use super::copy::PropertyCopy;
use super::listed::Stored;
use crate::snapshot::{is_first, is_written_by_calve};
use crate::{MAX_CLOCK_SKEW_MS, Result, TableMetadata};

/// The result of searching a run of ancestors for a branch's positions.
pub(super) enum Trace<'a> {
    Found(Positions),
    /// The positions are in the manifest list of this snapshot, which has not been read.
    Unread(&'a Arc<Snapshot>),
    /// The run ends at this snapshot, so the positions depend on the snapshot's own ancestors.
    Ends(&'a Arc<Snapshot>),
}

/// Looks for the positions of `branch` in `ancestors`, newest first, and in the copies of `table`.
pub(super) fn trace<'a>(
    table: &TableMetadata,
    branch: &str,
    ancestors: impl Iterator<Item = &'a Arc<Snapshot>>,
) -> Result<Trace<'a>> {
    let none = || Ok(Trace::Found(Positions::default()));
    let mut oldest = None;
    let mut passed = BTreeSet::new();
    for snapshot in ancestors {
        passed.insert(snapshot.snapshot_id());
        match Stored::of(snapshot)? {
            Stored::InSummary(positions) => return Ok(Trace::Found(positions)),
            Stored::InManifestList => return listed(table, branch, snapshot, &passed),
            // Calve leaves positions out of a snapshot only if the branch has none.
            Stored::Nowhere if is_written_by_calve(snapshot) => return none(),
            Stored::Nowhere => oldest = Some(snapshot),
        }
    }
    // History that reaches back to the first snapshot is complete, and shows that there are no
    // positions. With no sequence numbers, a snapshot that refilled an emptied table looks like the
    // first.
    let follows_copy = |oldest: &Snapshot| {
        oldest.sequence_number() == 0
            && matches!(PropertyCopy::for_branch_or_main(table, branch), Ok(Some(copy)) if copy.is_older_than(oldest))
    };
    let Some(oldest) = oldest.filter(|oldest| !is_first(oldest) || follows_copy(oldest)) else {
        return none();
    };
    passed.extend(oldest.parent_snapshot_id());
    for copy in PropertyCopy::all(table) {
        let copy = copy?;
        if copy.snapshot_id.parse().is_ok_and(|id| passed.contains(&id)) {
            return Ok(Trace::Found(copy.positions));
        }
    }
    if PropertyCopy::for_branch_or_main(table, branch)?.is_none() {
        none()
    } else {
        Ok(Trace::Ends(oldest))
    }
}

/// The positions in the manifest list of `snapshot`, if they are at hand. The snapshots `passed`
/// all have those positions.
fn listed<'a>(
    table: &TableMetadata,
    branch: &str,
    snapshot: &'a Arc<Snapshot>,
    passed: &BTreeSet<i64>,
) -> Result<Trace<'a>> {
    // The copy of another branch will not do, since a commit to that branch replaces it.
    if let Ok(Some(copy)) = PropertyCopy::for_branch(table, branch)
        && copy.snapshot_id.parse().is_ok_and(|id| passed.contains(&id))
    {
        return Ok(Trace::Found(copy.positions));
    }
    let read = table.listed_positions.get(&snapshot.snapshot_id());
    read.map_or(Ok(Trace::Unread(snapshot)), |positions| positions.clone().map(Trace::Found))
}

/// A search of a table's earlier metadata files for the expired ancestors of one branch.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct AncestrySearch<'a> {
    table: &'a TableMetadata,
    branch: &'a str,
    /// The oldest ancestor that the table still has.
    kept: i64,
    /// The oldest ancestor that is known so far.
    oldest: Arc<Snapshot>,
    found: Option<Positions>,
}

impl<'a> AncestrySearch<'a> {
    /// Returns a search for each branch whose retained history does not show its positions.
    pub fn needed(table: &'a TableMetadata) -> impl Iterator<Item = Self> {
        let has_copy = PropertyCopy::all(table).next().is_some();
        let branches = table.refs().iter().filter(move |(_, head)| has_copy && head.is_branch());
        branches.filter_map(move |(branch, _)| {
            // Damaged positions are reported to whoever asks for them.
            let Ok(Trace::Ends(oldest)) = trace(table, branch, table.ancestors(table.head(branch)))
            else {
                return None;
            };
            let kept = oldest.snapshot_id();
            let oldest = oldest.clone();
            let search = Self { table, branch, kept, oldest, found: None };
            (!table.recovered_positions.contains_key(&kept)).then_some(search)
        })
    }

    /// The branch.
    pub fn branch(&self) -> &str {
        self.branch
    }

    /// Whether the positions have been found.
    pub fn is_done(&self) -> bool {
        self.found.is_some()
    }

    /// Reuses the result of the same search in `earlier` metadata. Returns whether there was a
    /// result.
    pub fn reuse(&mut self, earlier: &TableMetadata) -> bool {
        let result = earlier.recovered_positions.get(&self.kept);
        result.inspect(|found| self.found.clone_from(found)).is_some()
    }

    /// Returns the metadata files that may hold the oldest known ancestor with its parent, the
    /// likeliest first. The file that added the ancestor has the most of its history.
    pub fn versions(&self) -> Vec<&'a MetadataLog> {
        let log = self.table.metadata_log();
        let added_ms = self.oldest.timestamp_ms();
        let since = log.iter().filter(|entry| entry.timestamp_ms >= added_ms);
        let skewed = |entry: &&MetadataLog| {
            (added_ms.saturating_sub(MAX_CLOCK_SKEW_MS)..added_ms).contains(&entry.timestamp_ms)
        };
        since.take(3).chain(log.iter().rev().filter(skewed).take(3)).collect()
    }

    /// Follows the ancestors that the earlier metadata `version` has. Returns whether the search
    /// advanced.
    pub fn visit(&mut self, version: &TableMetadata) -> Result<bool> {
        let known = (self.oldest.snapshot_id(), self.oldest.parent_snapshot_id());
        let start = version.snapshot(known.0).or_else(|| version.snapshot(known.1?));
        if start.is_none() || version.uuid() != self.table.uuid() {
            return Ok(false);
        }
        match trace(self.table, self.branch, version.ancestors(start))? {
            Trace::Found(positions) => self.found = Some(positions),
            // The manifest list has expired, but the version that added it has a copy.
            Trace::Unread(snapshot) => {
                self.found = Positions::copied(version, snapshot.snapshot_id());
                self.oldest = snapshot.clone();
                return Ok(self.is_done() || snapshot.snapshot_id() != known.0);
            }
            // PyIceberg erases the parent of the oldest snapshot that it keeps.
            Trace::Ends(oldest) => match (oldest.snapshot_id(), oldest.parent_snapshot_id()) {
                (id, parent) if id == known.0 && (parent.is_none() || parent == known.1) => {
                    return Ok(false);
                }
                _ => self.oldest = oldest.clone(),
            },
        }
        Ok(true)
    }

    /// Returns the id and the sequence number of the snapshot whose positions the branch's copy
    /// holds.
    pub fn copied_snapshot(&self) -> Option<(i64, i64)> {
        let copy = PropertyCopy::for_branch_or_main(self.table, self.branch).ok()??;
        Some((copy.snapshot_id.parse().ok()?, copy.sequence_number))
    }

    /// Ends the search with the copy, whose snapshot has been shown to be an ancestor.
    pub fn accept_copy(&mut self) -> Result<()> {
        self.found =
            PropertyCopy::for_branch_or_main(self.table, self.branch)?.map(|copy| copy.positions);
        Ok(())
    }

    /// Leaves the result in `table`, where [`Positions::of`] finds it.
    pub fn record(self, table: &mut TableMetadata) {
        table.recovered_positions.insert(self.kept, self.found);
    }
}
