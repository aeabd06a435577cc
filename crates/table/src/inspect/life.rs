//! A file's history: the snapshot that added the file, and the snapshots that removed it.
//!
//! A file that was ever live is live in a snapshot with no child, or in the parent of a snapshot
//! that removed files. So only those snapshots are read, and each manifest is read once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::iceberg::spec::{Operation, Snapshot};
use calve_core::manifest::ManifestEntry;
use calve_core::snapshot::commit_order;
use calve_core::{Error, ErrorKind, Result};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use super::SnapshotId;
use super::contents::{ambiguous, is_named};
use crate::Table;
use crate::manifests::{CONCURRENCY, or_damage};

/// What the kept snapshots say of one file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileHistory {
    /// Where the file is.
    pub file_path: String,
    /// The snapshot that added the file, which may have expired. It is unknown once every snapshot
    /// that had the file has expired.
    pub added_by: Option<SnapshotId>,
    /// The snapshots that removed the file: at most one on each branch, unless the file was added
    /// again.
    pub removed_by: Vec<SnapshotId>,
    /// The newest kept snapshot that has the file.
    pub last_in: Option<SnapshotId>,
    /// The branches and the tags that have the file.
    pub refs: Vec<String>,
    /// The errors of the manifests and manifest lists that cannot be read. What those say of the
    /// file is left out.
    pub damage: Vec<String>,
}

fn may_remove(snapshot: &Snapshot) -> bool {
    let summary = snapshot.summary();
    let says = |name: &str| summary.additional_properties.contains_key(name);
    summary.operation != Operation::Append
        && (!says("total-data-files") || says("deleted-data-files") || says("removed-delete-files"))
}

/// The snapshots that must be read, oldest first.
fn snapshots_to_read(table: &Table) -> Vec<Arc<Snapshot>> {
    let metadata = table.metadata();
    let parents =
        HashSet::<i64>::from_iter(metadata.snapshots().flat_map(|s| s.parent_snapshot_id()));
    let removers = metadata.snapshots().filter(|snapshot| may_remove(snapshot));
    let pairs = removers.flat_map(|s| s.parent_snapshot_id().into_iter().chain([s.snapshot_id()]));
    let named =
        HashSet::<i64>::from_iter(pairs.chain(metadata.refs().values().map(|r| r.snapshot_id)));
    let is_read = |id: i64| named.contains(&id) || !parents.contains(&id);
    let mut all =
        Vec::from_iter(metadata.snapshots().filter(|s| is_read(s.snapshot_id())).cloned());
    all.sort_by_key(|snapshot| commit_order(snapshot));
    all
}

/// The history of the file whose location is `path`, or ends in a slash and `path`.
pub async fn file_history(table: &Table, path: &str) -> Result<FileHistory> {
    let snapshots_to_read = snapshots_to_read(table);
    let path = Arc::<str>::from(path);
    let reads = Vec::from_iter(snapshots_to_read.iter().map(|snapshot| table.manifests(snapshot)));
    let mut lists = futures::stream::iter(reads).buffered(CONCURRENCY);
    let mut read = HashMap::<String, Option<Vec<ManifestEntry>>>::new();
    let mut holders = HashSet::new();
    let mut history = FileHistory::default();
    for snapshot in &snapshots_to_read {
        let id = snapshot.snapshot_id();
        let listed = lists.next().await.unwrap_or(Ok(Vec::new()));
        let is_listed = listed.is_ok();
        let manifests = or_damage(listed, &mut history.damage);
        let search = |manifest: &calve_core::manifest::ManifestFile| {
            let (key, path) = (manifest.path.clone(), path.clone());
            let keep =
                move |entry: ManifestEntry| is_named(&entry.file.path, &path).then_some(entry);
            let entries = table.entries(vec![manifest.clone()], keep);
            async { (key, entries.await) }
        };
        let new =
            Vec::from_iter(manifests.iter().filter(|m| !read.contains_key(&m.path)).map(search));
        for (key, entries) in
            futures::stream::iter(new).buffered(CONCURRENCY).collect::<Vec<_>>().await
        {
            read.insert(key, entries.map_err(|error| history.damage.push(error.to_string())).ok());
        }
        let is_whole = is_listed && manifests.iter().all(|m| read[&m.path].is_some());

        let entries = Vec::from_iter(manifests.iter().flat_map(|m| &read[&m.path]).flatten());
        for ManifestEntry { file, .. } in &entries {
            if !history.file_path.is_empty() && history.file_path != file.path {
                return Err(ambiguous(&history.file_path, &file.path));
            }
            history.file_path.clone_from(&file.path);
        }
        if let Some(live) = entries.iter().find(|entry| entry.is_live()) {
            holders.insert(id);
            history.added_by.get_or_insert(SnapshotId(live.snapshot_id));
            history.last_in = Some(SnapshotId(id));
        } else if is_whole
            && snapshot.parent_snapshot_id().is_some_and(|parent| holders.contains(&parent))
            || entries.iter().any(|entry| entry.snapshot_id == id)
        {
            history.removed_by.push(SnapshotId(id));
        }
    }
    if history.file_path.is_empty() {
        return Err(match history.damage.first() {
            Some(why) => {
                Error::corrupt(format!("no manifest that can be read has a file {path}, and {why}"))
            }
            None => Error::new(ErrorKind::NotFound, format!("no kept snapshot has a file {path}")),
        });
    }
    let refs = table.metadata().refs().iter().filter(|(_, r)| holders.contains(&r.snapshot_id));
    history.refs = refs.map(|(name, _)| name.clone()).collect();
    Ok(history)
}
