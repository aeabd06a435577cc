//! Chooses the refs and the snapshots that a table's retention no longer keeps.
//!
//! The rules are the spec's. A snapshot that is on no branch follows Java's rule, and stays until
//! it reaches the maximum age. Expiry never changes a job's positions.

use std::collections::HashSet;
use std::time::Duration;

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, Snapshot, SnapshotRetention};

use crate::positions::Positions;
use crate::{Result, TableMetadata};

/// Overrides of the table's retention properties. A branch's own settings still take precedence.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Limits {
    /// Overrides `history.expire.max-snapshot-age-ms`.
    pub older_than: Option<Duration>,
    /// Overrides `history.expire.min-snapshots-to-keep`.
    pub keep: Option<usize>,
}

/// What an expiry removes from the metadata.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) struct Expiry {
    /// The branches and the tags that have outlived their own age limit.
    pub refs: Vec<String>,
    /// The snapshots, by id.
    pub snapshots: Vec<i64>,
}

impl Expiry {
    /// Finds the refs and the snapshots of `table` that are due to expire.
    pub fn plan(table: &TableMetadata, limits: Limits, now_ms: i64) -> Result<Self> {
        let default_ms = table.properties().parse("history.expire.max-ref-age-ms", i64::MAX)?;
        let mut refs = Vec::new();
        for (name, reference) in table.refs().iter().filter(|(name, _)| *name != MAIN_BRANCH) {
            let (SnapshotRetention::Branch { max_ref_age_ms, .. }
            | SnapshotRetention::Tag { max_ref_age_ms }) = reference.retention;
            let max_age_ms = max_ref_age_ms.unwrap_or(default_ms);
            if table.head(name).is_some_and(|head| age_ms(head, now_ms) > max_age_ms) {
                refs.push(name.clone());
            }
        }
        Ok(Self { snapshots: unretained_snapshots(table, limits, &refs, now_ms)?, refs })
    }

    /// Whether nothing is due.
    pub fn is_empty(&self) -> bool {
        self.refs.is_empty() && self.snapshots.is_empty()
    }

    /// Returns the updates that apply the expiry and preserve the positions of the remaining
    /// branches.
    pub fn updates(&self, table: &TableMetadata) -> Result<Vec<TableUpdate>> {
        let mut updates = Positions::drop_refs(table, &self.refs)?;
        let table = table.updated(&updates, None, 0)?;
        for (branch, positions) in branches_losing_positions(&table, &self.snapshots)? {
            let head = table.head(branch).map(|head| &**head);
            updates.extend(positions.copy_update(&table, branch, head, true)?);
        }
        if !self.snapshots.is_empty() {
            updates.push(TableUpdate::RemoveSnapshots { snapshot_ids: self.snapshots.clone() });
        }
        Ok(updates)
    }
}

/// Returns the snapshots that a stream expires as it commits. None is returned until more than a
/// twentieth of the minimum number to keep are due, so that most commits expire nothing.
///
/// Every ref stays. So does the history of a branch whose positions are stored only in that
/// history.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) fn due_snapshots(table: &TableMetadata, now_ms: i64) -> Result<Vec<i64>> {
    let mut due = unretained_snapshots(table, Limits::default(), &[], now_ms)?;
    if due.len() <= table.properties().retention()?.min_snapshots / 20 {
        return Ok(Vec::new());
    }
    for (branch, _) in branches_losing_positions(table, &due)? {
        let history: HashSet<i64> =
            table.ancestors(table.head(branch)).map(|s| s.snapshot_id()).collect();
        due.retain(|id| !history.contains(id));
    }
    Ok(due)
}

/// A snapshot from a clock that runs ahead has no age yet.
fn age_ms(snapshot: &Snapshot, now_ms: i64) -> i64 {
    now_ms.saturating_sub(snapshot.timestamp_ms()).max(0)
}

/// Returns the snapshots that no retention rule keeps once the refs `dropped` are gone.
fn unretained_snapshots(
    table: &TableMetadata,
    limits: Limits,
    dropped: &[String],
    now_ms: i64,
) -> Result<Vec<i64>> {
    let policy = table.properties().retention()?;
    let default_min_snapshots = limits.keep.unwrap_or(policy.min_snapshots);
    let default_ms = limits.older_than.unwrap_or(policy.max_snapshot_age).as_millis();
    let default_ms = i64::try_from(default_ms).unwrap_or(i64::MAX);
    let mut kept = foldhash::HashSet::default();
    let mut on_a_branch = foldhash::HashSet::default();
    for (name, reference) in table.refs().iter().filter(|(name, _)| !dropped.contains(name)) {
        kept.insert(reference.snapshot_id);
        let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } =
            reference.retention
        else {
            continue;
        };
        let min_count =
            min_snapshots_to_keep.map_or(default_min_snapshots, |count| count.max(1) as usize);
        let max_age_ms = max_snapshot_age_ms.unwrap_or(default_ms);
        let mut is_kept = true;
        for (newer, snapshot) in table.ancestors(table.head(name)).enumerate() {
            is_kept &= newer < min_count || age_ms(snapshot, now_ms) < max_age_ms;
            if is_kept { &mut kept } else { &mut on_a_branch }.insert(snapshot.snapshot_id());
        }
    }
    let due = table.snapshots().filter(|snapshot| {
        let id = snapshot.snapshot_id();
        !kept.contains(&id) && (on_a_branch.contains(&id) || age_ms(snapshot, now_ms) >= default_ms)
    });
    Ok(due.map(|snapshot| snapshot.snapshot_id()).collect())
}

/// Returns each branch whose positions would change if `snapshots` were removed, with its current
/// positions.
fn branches_losing_positions<'a>(
    table: &'a TableMetadata,
    snapshots: &[i64],
) -> Result<Vec<(&'a str, Positions)>> {
    let removal = TableUpdate::RemoveSnapshots { snapshot_ids: snapshots.to_vec() };
    let after = table.updated(&[removal], None, 0)?;
    let mut found = Vec::new();
    for (name, _) in table.refs().iter().filter(|(_, head)| head.is_branch()) {
        let positions = Positions::of(table, name)?;
        if !positions.is_same(&Positions::of(&after, name)?) {
            found.push((name.as_str(), positions));
        }
    }
    Ok(found)
}
