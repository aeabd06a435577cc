//! Where a snapshot keeps its positions.
//!
//! They are in the header of its manifest list, which is written with each commit anyway and is not
//! part of the metadata document. The summary holds only their version, which tells a reader to
//! look there, and makes an older release refuse to commit. In version 1 the summary held them all.

use std::sync::Arc;

use iceberg::spec::Snapshot;

use super::ancestry::{Trace, trace};
use super::copy::PropertyCopy;
use super::{POSITIONS_KEY, Positions, VERSION};
use crate::avro::Container;
use crate::stored::Head;
use crate::{Error, Result, TableMetadata};

/// What a snapshot's summary says of its positions.
pub(super) enum Stored {
    Nowhere,
    InSummary(Positions),
    InManifestList,
}

impl Stored {
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let Some(json) = snapshot.summary().additional_properties.get(POSITIONS_KEY) else {
            return Ok(Self::Nowhere);
        };
        let head = crate::stored::parse::<Head>(json.as_bytes(), VERSION);
        match head.map_err(|error| error.at(POSITIONS_KEY))?.version {
            1 => Positions::parse(json.as_bytes()).map(Self::InSummary),
            _ => Ok(Self::InManifestList),
        }
    }
}

impl Positions {
    fn parse(json: &[u8]) -> Result<Self> {
        crate::stored::parse(json, VERSION).map_err(|error| error.at(POSITIONS_KEY))
    }

    /// The positions in the summary of `snapshot`, if they are of version 1.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn in_summary(snapshot: &Snapshot) -> Result<Option<Self>> {
        Ok(match Stored::of(snapshot)? {
            Stored::InSummary(positions) => Some(positions),
            Stored::Nowhere | Stored::InManifestList => None,
        })
    }

    /// Whether the manifest list of `snapshot` holds positions.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn are_listed(snapshot: &Snapshot) -> Result<bool> {
        Ok(matches!(Stored::of(snapshot)?, Stored::InManifestList))
    }

    /// The positions in the header of the manifest list `bytes`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn in_manifest_list(bytes: &[u8]) -> Result<Self> {
        let json = Container::open(bytes)?.header.remove(POSITIONS_KEY.as_bytes());
        Self::parse(json.ok_or_else(|| Error::corrupt("the manifest list has lost its positions"))?)
    }

    /// The positions of the snapshot `id` in the copy of any branch.
    pub(super) fn copied(table: &TableMetadata, id: i64) -> Option<Self> {
        let mut copies = PropertyCopy::all(table).flatten();
        copies.find(|copy| copy.snapshot_id.parse() == Ok(id)).map(|copy| copy.positions)
    }

    /// The snapshot whose manifest list must be [read](Self::remember) in order to know the
    /// positions at `from`, which is on `branch`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn unread<'a>(
        table: &'a TableMetadata,
        branch: &str,
        from: &'a Arc<Snapshot>,
    ) -> Option<&'a Arc<Snapshot>> {
        // Damaged positions are reported to whoever asks for them.
        match trace(table, branch, table.ancestors(Some(from))) {
            Ok(Trace::Unread(snapshot)) => Some(snapshot),
            _ => None,
        }
    }

    /// Leaves in `table` the outcome of reading the manifest list of the snapshot `id`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn remember(table: &mut TableMetadata, id: i64, listed: Result<Self>) {
        table.listed_positions.insert(id, listed);
    }

    /// The positions that were read from the manifest list of the snapshot `id`, if they were.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn remembered(table: &TableMetadata, id: i64) -> Option<Self> {
        table.listed_positions.get(&id)?.clone().ok()
    }

    /// The values of [`POSITIONS_KEY`] in the summary and in the manifest list of a new snapshot, or
    /// `None` in a table that never had a job.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn for_snapshot(
        &self,
        table: &TableMetadata,
        branch: &str,
    ) -> Result<Option<(String, String)>> {
        if *self == Self::default() && PropertyCopy::for_branch_or_main(table, branch)?.is_none() {
            return Ok(None);
        }
        let json = serde_json::to_string(&self.with_current_version()).map_err(Error::internal)?;
        Ok(Some((format!(r#"{{"version":{VERSION}}}"#), json)))
    }
}
