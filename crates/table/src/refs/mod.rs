//! Creates, moves and drops branches and tags.
//!
//! Each change is one commit that asserts the ref's head. It leaves every branch with the job
//! positions of its new head, and with all the dead letters that were pending before.

mod change;
mod rollback;

use std::sync::Arc;
use std::time::Duration;

use calve_core::iceberg::spec::{MAIN_BRANCH, Snapshot, SnapshotReference, SnapshotRetention};
use calve_core::{Error, ErrorKind, Remedy, Result, message};
use change::is_ancestor;

use crate::{At, Table};

/// The kind of a snapshot reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RefKind {
    /// A branch moves with each commit to it.
    Branch,
    /// A tag stays at its snapshot.
    Tag,
}

impl RefKind {
    pub(crate) fn of(reference: &SnapshotReference) -> Self {
        if reference.is_branch() { Self::Branch } else { Self::Tag }
    }
}

impl std::fmt::Display for RefKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Branch { "branch" } else { "tag" })
    }
}

/// What snapshot expiry keeps of one ref. A setting that is `None` stays as it was.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RefRetention {
    /// The fewest snapshots that a branch keeps.
    pub min_snapshots: Option<u32>,
    /// A branch also keeps the snapshots that are younger than this.
    pub max_snapshot_age: Option<Duration>,
    /// The ref is dropped once its snapshot is older than this.
    pub max_age: Option<Duration>,
}

impl RefRetention {
    fn apply_to(&self, name: &str, old: &SnapshotRetention) -> Result<SnapshotRetention> {
        let millis = |age: Duration| i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        let min_snapshots =
            self.min_snapshots.map(|count| i32::try_from(count).unwrap_or(i32::MAX));
        let snapshot_ms = self.max_snapshot_age.map(millis);
        let ref_ms = self.max_age.map(millis);
        if [min_snapshots.map(i64::from), snapshot_ms, ref_ms].contains(&Some(0)) {
            return Err(Error::invalid("the retention of a ref cannot be zero"));
        }
        if name == MAIN_BRANCH && ref_ms.is_some() {
            return Err(Error::invalid("the main branch never expires, so it has no age limit"));
        }
        match *old {
            SnapshotRetention::Tag { .. } if min_snapshots.is_some() || snapshot_ms.is_some() => {
                Err(Error::invalid("a tag keeps its one snapshot, and no history"))
            }
            SnapshotRetention::Tag { max_ref_age_ms } => {
                Ok(SnapshotRetention::Tag { max_ref_age_ms: ref_ms.or(max_ref_age_ms) })
            }
            SnapshotRetention::Branch {
                min_snapshots_to_keep,
                max_snapshot_age_ms,
                max_ref_age_ms,
            } => Ok(SnapshotRetention::branch(
                min_snapshots.or(min_snapshots_to_keep),
                snapshot_ms.or(max_snapshot_age_ms),
                ref_ms.or(max_ref_age_ms),
            )),
        }
    }
}

impl Table {
    /// Creates a branch or a tag at a point in history. Fails with a conflict if the name is taken.
    pub async fn create_ref(
        &mut self,
        kind: RefKind,
        name: &str,
        at: &At,
        retention: &RefRetention,
    ) -> Result<()> {
        if name.is_empty() || (name == MAIN_BRANCH && kind == RefKind::Tag) {
            return Err(Error::invalid(format!("a {kind} cannot be called {name:?}")));
        }
        let unset = match kind {
            RefKind::Branch => SnapshotRetention::branch(None, None, None),
            RefKind::Tag => SnapshotRetention::Tag { max_ref_age_ms: None },
        };
        let retention = retention.apply_to(name, &unset)?;
        self.change_ref(name, |table| {
            if let Some(taken) = table.metadata().refs().get(name).map(RefKind::of) {
                let message = format!("the table already has a {taken} {name:?}");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            let id = table.snapshot_at(at)?.snapshot_id();
            Ok(Some(SnapshotReference::new(id, retention.clone())))
        })
        .await
    }

    /// Points a branch or a tag to any point in history.
    pub async fn replace_ref(
        &mut self,
        kind: RefKind,
        name: &str,
        at: &At,
        retention: &RefRetention,
    ) -> Result<()> {
        self.change_ref(name, |table| {
            let retention = retention.apply_to(name, &table.find_ref(kind, name)?.retention)?;
            Ok(Some(SnapshotReference::new(table.snapshot_at(at)?.snapshot_id(), retention)))
        })
        .await
    }

    /// Changes the retention of a branch or a tag, and leaves it where it is.
    pub async fn retain_ref(
        &mut self,
        kind: RefKind,
        name: &str,
        retention: &RefRetention,
    ) -> Result<()> {
        self.find_ref(kind, name)?;
        self.replace_ref(kind, name, &At::Ref(name.to_owned()), retention).await
    }

    /// Removes a branch or a tag. Its snapshots stay until they expire.
    pub async fn drop_ref(&mut self, kind: RefKind, name: &str) -> Result<()> {
        if name == MAIN_BRANCH {
            return Err(Error::invalid("the main branch cannot be dropped"));
        }
        self.change_ref(name, |table| table.find_ref(kind, name).map(|_| None)).await
    }

    /// Moves `branch` to the ref `to`, which must descend from the branch's head. A branch that
    /// does not exist is created there.
    pub async fn fast_forward(&mut self, branch: &str, to: &str) -> Result<()> {
        if branch.is_empty() {
            return Err(Error::invalid("a branch needs a name"));
        }
        self.change_ref(branch, |table| {
            let metadata = table.metadata();
            let id = table.snapshot_at(&At::Ref(to.to_owned()))?.snapshot_id();
            if !metadata.refs().contains_key(branch) {
                let unset = SnapshotRetention::branch(None, None, None);
                return Ok(Some(SnapshotReference::new(id, unset)));
            }
            let old = table.find_ref(RefKind::Branch, branch)?;
            if !is_ancestor(metadata, old.snapshot_id, id) {
                let message =
                    format!("the head of {branch:?} is not in the kept history of {to:?}");
                return Err(Error::new(ErrorKind::Conflict, message).with_advice(message![
                    "Load the rows again on a new branch, or give up what came in between with ",
                    Remedy::ReplaceBranch,
                    "."
                ]));
            }
            Ok(Some(SnapshotReference::new(id, old.retention.clone())))
        })
        .await
    }

    fn find_ref(&self, kind: RefKind, name: &str) -> Result<&SnapshotReference> {
        let missing = |message: String| Err(Error::new(ErrorKind::NotFound, message));
        match self.metadata().refs().get(name).map(|found| (found, RefKind::of(found))) {
            Some((found, found_kind)) if found_kind == kind => Ok(found),
            Some((_, found_kind)) => {
                missing(format!("{name:?} is a {found_kind}, and not a {kind}"))
            }
            None => missing(format!("the table has no {kind} {name:?}")),
        }
    }

    fn snapshot_at(&self, at: &At) -> Result<Arc<Snapshot>> {
        let (snapshot, _) = self.resolve(at)?;
        snapshot.ok_or_else(|| Error::new(ErrorKind::NotFound, "the table has no snapshot yet"))
    }
}
