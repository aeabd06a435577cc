//! Finds the positions of a branch in its history, or else in the property that copies them.
//!
//! A copy states the positions at one snapshot. Whatever moves a branch without a new snapshot, or
//! expires its history, must leave a copy that is true of the branch's head.

use std::collections::BTreeSet;
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, Snapshot};
use serde::{Deserialize, Serialize};

use super::ancestry::{Trace, trace};
use super::{POSITIONS_KEY, Positions, VERSION};
use crate::{Error, ErrorKind, Result, TableMetadata};

/// The copy of a branch's positions at one snapshot, as a table property stores it.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PropertyCopy {
    pub snapshot_id: String,
    pub sequence_number: i64,
    timestamp_ms: i64,
    pub positions: Positions,
    /// Jobs that were moved back, and that should say so when they start.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    rolled_back: BTreeSet<String>,
    /// Whether the copy holds dead letters from snapshots that are no longer in the branch's
    /// history.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    adopts_letters: bool,
}

fn property_name(branch: &str) -> String {
    format!("{POSITIONS_KEY}.{branch}")
}

impl PropertyCopy {
    fn new(positions: &Positions, snapshot: Option<&Snapshot>) -> Self {
        Self {
            snapshot_id: snapshot.map(|s| s.snapshot_id().to_string()).unwrap_or_default(),
            sequence_number: snapshot.map_or(0, Snapshot::sequence_number),
            timestamp_ms: snapshot.map_or(0, Snapshot::timestamp_ms),
            positions: positions.with_current_version(),
            ..Self::default()
        }
    }

    fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Outside {
            positions: crate::stored::Head,
        }
        let damaged = |error| Error::corrupt(error).at(POSITIONS_KEY);
        // A copy has no version of its own, and uses the version of its positions.
        let outside: Outside = serde_json::from_str(json).map_err(damaged)?;
        outside.positions.check(VERSION).map_err(|error| error.at(POSITIONS_KEY))?;
        serde_json::from_str(json).map_err(damaged)
    }

    pub(super) fn for_branch(table: &TableMetadata, branch: &str) -> Result<Option<Self>> {
        table.properties().get(&property_name(branch)).map(Self::parse).transpose()
    }

    /// Returns the copy of `branch`, or else the copy of main. A branch that another engine created
    /// has no copy of its own, and began as a part of main.
    pub(super) fn for_branch_or_main(table: &TableMetadata, branch: &str) -> Result<Option<Self>> {
        Self::for_branch(table, branch)?
            .map_or_else(|| Self::for_branch(table, MAIN_BRANCH), |copy| Ok(Some(copy)))
    }

    pub(super) fn all(table: &TableMetadata) -> impl Iterator<Item = Result<Self>> {
        let prefix = property_name("");
        let copies = table.properties().iter().filter(move |(name, _)| name.starts_with(&prefix));
        copies.map(|(_, json)| Self::parse(json))
    }

    pub(super) fn is_older_than(&self, snapshot: &Snapshot) -> bool {
        (self.sequence_number, self.timestamp_ms)
            < (snapshot.sequence_number(), snapshot.timestamp_ms())
    }

    fn to_property(&self, branch: &str) -> Result<(String, String)> {
        Ok((property_name(branch), serde_json::to_string(self).map_err(Error::internal)?))
    }
}

impl Positions {
    /// The positions at the head of `branch`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn of(table: &TableMetadata, branch: &str) -> Result<Self> {
        Self::resolve(table, branch, table.head(branch))
    }

    /// The branch whose history has `snapshot`, or else main.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn branch_of<'a>(table: &'a TableMetadata, snapshot: &Snapshot) -> &'a str {
        let branches = table.refs().iter().filter(|(_, head)| head.is_branch());
        let mut names = [MAIN_BRANCH].into_iter().chain(branches.map(|(name, _)| name.as_str()));
        let id = snapshot.snapshot_id();
        let has_it = |name: &&str| table.ancestors(table.head(name)).any(|s| s.snapshot_id() == id);
        names.find(has_it).unwrap_or(MAIN_BRANCH)
    }

    /// The positions at any snapshot of the table, once no manifest list is [unread](Self::unread).
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn at(table: &TableMetadata, snapshot: &Arc<Snapshot>) -> Result<Self> {
        Self::resolve(table, Self::branch_of(table, snapshot), Some(snapshot))
    }

    /// The positions in the copies of all branches.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn copies(table: &TableMetadata) -> Result<Vec<Self>> {
        PropertyCopy::all(table).map(|copy| Ok(copy?.positions)).collect()
    }

    fn resolve(table: &TableMetadata, branch: &str, head: Option<&Arc<Snapshot>>) -> Result<Self> {
        let mut positions = Self::in_history(table, branch, head)?;
        match PropertyCopy::for_branch(table, branch) {
            Ok(Some(copy)) => {
                // Dead letters stay pending when their snapshot is rolled back, also by another
                // engine.
                if copy.adopts_letters || copy.positions.jobs != positions.jobs {
                    positions.adopt_dead_letters(&copy.positions);
                }
                // A quiet job moves its time in the copy alone.
                if copy.snapshot_id.parse().ok() == head.map(|head| head.snapshot_id()) {
                    positions.complete = copy.positions.complete;
                }
            }
            // A damaged copy is ignored and later replaced. A copy from a newer Calve may hold what
            // the history does not, so it is an error.
            Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
            _ => {}
        }
        Ok(positions)
    }

    fn in_history(
        table: &TableMetadata,
        branch: &str,
        head: Option<&Arc<Snapshot>>,
    ) -> Result<Self> {
        let oldest = match trace(table, branch, table.ancestors(head))? {
            Trace::Found(positions) => return Ok(positions),
            Trace::Ends(oldest) => oldest,
            Trace::Unread(snapshot) => {
                let id = snapshot.snapshot_id();
                let why = format!("the positions of snapshot {id} are not read until a refresh");
                return Err(Error::new(ErrorKind::Conflict, why));
            }
        };
        if let Some(Some(positions)) = table.recovered_positions.get(&oldest.snapshot_id()) {
            return Ok(positions.clone());
        }
        // The copy may be of a snapshot that was rolled back, and so ahead of the rows.
        let mut positions =
            PropertyCopy::for_branch_or_main(table, branch)?.unwrap_or_default().positions;
        positions.unclear.extend(positions.jobs.keys().cloned());
        Ok(positions)
    }

    /// Whether `self` and `other` have the same jobs and dead letters.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.with_current_version() == other.with_current_version()
    }

    /// Returns the jobs whose last committed positions differ from `self`, which must be the
    /// positions at the head of `branch`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn rolled_back(&self, table: &TableMetadata, branch: &str) -> BTreeSet<String> {
        let Ok(Some(copy)) = PropertyCopy::for_branch(table, branch) else {
            return BTreeSet::new();
        };
        let moved =
            copy.positions.jobs.into_iter().filter(|(job, last)| self.jobs.get(job) != Some(last));
        moved.map(|(job, _)| job).chain(copy.rolled_back).collect()
    }

    /// Returns the name and the value of the table property that copies the positions of
    /// `snapshot`. `rolled_back` names the jobs that were rolled back earlier and have yet to learn
    /// of it.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn for_property(
        &self,
        snapshot: &Snapshot,
        branch: &str,
        rolled_back: BTreeSet<String>,
    ) -> Result<(String, String)> {
        PropertyCopy { rolled_back, ..PropertyCopy::new(self, Some(snapshot)) }.to_property(branch)
    }

    /// Returns the update, if one is needed, that makes `self` the positions of `branch` once
    /// `head` is its head. `is_forward` says that no snapshot leaves the branch's history.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn copy_update(
        &self,
        table: &TableMetadata,
        branch: &str,
        head: Option<&Snapshot>,
        is_forward: bool,
    ) -> Result<Option<TableUpdate>> {
        if self.is_same(&Self::default())
            && PropertyCopy::for_branch_or_main(table, branch)?.is_none()
        {
            return Ok(None);
        }
        let mut copy = PropertyCopy::new(self, head);
        copy.adopts_letters = !self.dead_letters.is_empty();
        if let Some(old) = PropertyCopy::for_branch(table, branch)? {
            let stays =
                table.head(branch).map(|s| s.snapshot_id()) == head.map(|s| s.snapshot_id());
            let moved = old.positions.jobs.into_iter().filter(|(job, positions)| {
                (stays || !is_forward) && self.jobs.get(job) != Some(positions)
            });
            copy.rolled_back = moved.map(|(job, _)| job).chain(old.rolled_back).collect();
        }
        Ok(Some(TableUpdate::SetProperties { updates: [copy.to_property(branch)?].into() }))
    }

    /// Returns the updates that remove the refs `names` and their copies of positions. The main
    /// branch takes over their pending dead letters.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn drop_refs(table: &TableMetadata, names: &[String]) -> Result<Vec<TableUpdate>> {
        let remove = |name: &String| TableUpdate::RemoveSnapshotRef { ref_name: name.clone() };
        let mut updates = Vec::from_iter(names.iter().map(remove));
        let is_branch = |name: &&String| table.refs().get(*name).is_some_and(|r| r.is_branch());
        let before = Self::of(table, MAIN_BRANCH)?;
        let mut main = before.clone();
        for name in names.iter().filter(is_branch) {
            main.adopt_dead_letters(&Self::of(table, name)?);
            if table.properties().get(&property_name(name)).is_some() {
                updates.push(TableUpdate::RemoveProperties { removals: vec![property_name(name)] });
            }
        }
        if main != before {
            let head = table.current_snapshot().map(|head| &**head);
            updates.extend(main.copy_update(table, MAIN_BRANCH, head, true)?);
        }
        Ok(updates)
    }
}
