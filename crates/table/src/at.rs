//! Points in a table's history (time travel), and the snapshot and schema that each resolves to.

use std::sync::Arc;

use calve_core::iceberg::spec::{Schema, Snapshot};
use calve_core::text::parse_millis;
use calve_core::{Error, ErrorKind, Result};

use crate::Table;

/// A point in a table's history.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum At {
    /// The head of the main branch.
    #[default]
    Current,
    /// The snapshot with this id.
    Snapshot(i64),
    /// The snapshot that was current at this time, in milliseconds since the epoch.
    Time(i64),
    /// A branch or a tag.
    Ref(String),
}

impl Table {
    /// Parses `text` as a point in history: a snapshot id, a ref, or a time in ISO 8601.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn parse_at(&self, text: &str) -> Result<At> {
        let id = text.parse().ok();
        let is_kept = id.is_some_and(|id| self.metadata().snapshot(id).is_some());
        if !is_kept && self.metadata().refs().contains_key(text) {
            return Ok(At::Ref(text.to_owned()));
        }
        id.map(At::Snapshot).or_else(|| parse_millis(text).map(At::Time)).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("the table has no branch or tag {text:?}"))
                .with_hint(
                    "Give a snapshot id, a branch, a tag, or a time such as 2026-03-01T12:00:00Z.",
                )
        })
    }

    /// Returns the snapshot at a point in history, if the table had one, and the schema to read it
    /// with.
    ///
    /// A branch uses the table's current schema. Any other point uses the snapshot's own schema.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn resolve(&self, at: &At) -> Result<(Option<Arc<Snapshot>>, Arc<Schema>)> {
        let metadata = self.metadata();
        let missing =
            |what: String| Error::new(ErrorKind::NotFound, format!("the table has no {what}"));
        let (snapshot, is_branch) = match at {
            At::Current => {
                return Ok((metadata.current_snapshot().cloned(), metadata.schema().clone()));
            }
            At::Snapshot(id) => {
                (metadata.snapshot(*id).ok_or_else(|| missing(format!("snapshot {id}")))?, false)
            }
            At::Time(time_ms) => (metadata.snapshot_as_of(*time_ms)?, false),
            At::Ref(name) => {
                let head = metadata
                    .head(name)
                    .ok_or_else(|| missing(format!("branch or tag {name:?}")))?;
                (head, metadata.refs()[name].is_branch())
            }
        };
        let snapshot_schema =
            snapshot.schema_id().filter(|_| !is_branch).and_then(|id| metadata.schema_by_id(id));
        Ok((Some(snapshot.clone()), snapshot_schema.unwrap_or(metadata.schema()).clone()))
    }
}
