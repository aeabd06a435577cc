//! Which version of a table descends from which, as the metadata log shows it.

use super::TableState;
use crate::metadata_file::{file_name, hadoop_version, metastore_version};

/// Identifies a metadata version, even among other versions that were given the same number.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct VersionId {
    number: u64,
    /// The name without its folder, because engines spell the folder differently.
    file_name: String,
    /// Distinguishes competing versions in a folder catalog, where they share a file name.
    updated_ms: i64,
}

impl VersionId {
    /// Returns `None` for version 0: some catalogs number every version 0, which shows no order.
    fn new(location: &str, updated_ms: i64) -> Option<Self> {
        let number = hadoop_version(location).or(metastore_version(location)).filter(|n| *n > 0)?;
        Some(Self { number, file_name: file_name(location).to_owned(), updated_ms })
    }

    /// Returns the id of `state`, if the table's catalog numbers its versions.
    pub fn of(state: &TableState) -> Option<Self> {
        Self::new(state.metadata_location.as_deref()?, state.metadata.last_updated_ms())
    }

    /// Whether `state` shows that this version was overwritten: `state` has no higher number, or
    /// descends from another version with this number. `state` must not be this version itself.
    pub fn is_replaced_in(&self, state: &TableState) -> bool {
        let log = state.metadata.metadata_log().iter();
        let log = log.filter_map(|entry| Self::new(&entry.metadata_file, entry.timestamp_ms));
        let rivals = Vec::from_iter(log.filter(|version| version.number == self.number));
        Self::of(state).is_some_and(|newest| {
            newest.number <= self.number || !(rivals.is_empty() || rivals.contains(self))
        })
    }
}

impl TableState {
    /// Whether both states are the same version. The file name alone does not show that, because a
    /// catalog that lets commits overlap may give two versions the same name.
    pub fn is_same_version(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.metadata, &other.metadata);
        self.metadata_location == other.metadata_location
            && (ours.uuid(), ours.last_updated_ms()) == (theirs.uuid(), theirs.last_updated_ms())
            && ours.refs() == theirs.refs()
    }

    /// Whether the metadata file is named `vN`, a name that an overlapping commit would use too.
    ///
    /// If so, [`Catalog::load`](crate::Catalog::load) cannot conclude from an unchanged location
    /// that the version is unchanged, and must use [`is_same_version`](Self::is_same_version).
    pub fn has_shared_name(&self) -> bool {
        self.metadata_location.as_deref().and_then(hadoop_version).is_some()
    }

    /// Whether this version is known to have been made from `base`, with no version in between.
    pub(crate) fn directly_follows(&self, base: &Self) -> bool {
        let Some(location) = &base.metadata_location else { return true };
        match (self.metadata.metadata_log().last(), VersionId::of(self), VersionId::of(base)) {
            (Some(previous), ..) => file_name(&previous.metadata_file) == file_name(location),
            (None, Some(version), Some(base)) => version.number == base.number + 1,
            _ => false,
        }
    }
}
