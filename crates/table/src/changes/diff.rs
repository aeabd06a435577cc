//! Finds the positions of the rows that a snapshot deletes and inserts.
//!
//! Only the snapshot's own manifest list is read, so the parent snapshot may have expired. The
//! parent's files are the files that the snapshot removed, plus the live files that other snapshots
//! added.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::deletes::{DeleteIndex, Positions, ScanTask};
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{Content, DataFile, ManifestEntry, ManifestFile, Status};
use calve_core::snapshot::check_additions;
use calve_core::{Error, Result};

use crate::Table;

/// Data files, each with the positions of some of its rows.
pub(super) type Rows = Vec<(DataFile, Positions)>;

#[derive(Default)]
pub(super) struct Diff {
    pub deleted: Rows,
    pub inserted: Rows,
}

/// The files that one snapshot added and removed.
struct Touched {
    added: Vec<ManifestEntry>,
    /// The entries of the removed files, as they were while the files were live.
    removed: Vec<ManifestEntry>,
}

fn is_data(entry: &ManifestEntry) -> bool {
    entry.file.content == Content::Data
}

impl Touched {
    async fn read(table: &Table, snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<Self> {
        check_additions(snapshot, manifests)?;
        let id = snapshot.snapshot_id();
        let has_list = !snapshot.manifest_list().is_empty();
        let written = manifests.iter().filter(|manifest| manifest.added_snapshot_id == id).cloned();
        // Some writers leave the id of the adding snapshot in the entry of a file that they remove.
        let touches = move |entry: ManifestEntry| match entry.status {
            Status::Added => (entry.snapshot_id == id).then_some(entry),
            Status::Deleted => (entry.snapshot_id == id || has_list).then_some(entry),
            _ => None,
        };
        let entries = table.entries(written.collect(), touches).await?;
        let (added, mut removed): (Vec<_>, Vec<_>) =
            entries.into_iter().partition(ManifestEntry::is_live);
        let stated = snapshot.summary().additional_properties.get("deleted-data-files");
        let found = removed.iter().filter(|entry| is_data(entry)).count();
        if let Some(stated) = stated.filter(|stated| stated.parse() != Ok(found)) {
            return Err(Error::unsupported(format!(
                "snapshot {id} removed {stated:?} data files and its manifests name {found}, so its changes are not known"
            )));
        }
        removed.iter_mut().for_each(|entry| entry.status = Status::Existing);
        Ok(Self { added, removed })
    }
}

/// Returns the file of each entry, with the positions of the rows that survive `deletes`.
async fn live_rows(
    table: &Table,
    deletes: &DeleteIndex,
    entries: &[ManifestEntry],
) -> Result<Rows> {
    rows_of(table, entries.iter().map(|entry| deletes.task(entry.clone())).collect()).await
}

async fn rows_of(table: &Table, tasks: Vec<ScanTask>) -> Result<Rows> {
    let deleted = table.deleted_rows(&tasks).await?;
    let rows = tasks.into_iter().zip(deleted).map(|(task, deleted)| {
        let mut all = Positions::new();
        all.insert_range(0..task.file.record_count);
        (task.file, all - deleted)
    });
    Ok(rows.collect())
}

/// Returns a key that two tasks share only if they are sure to read the same rows.
fn fingerprint(task: &ScanTask) -> Vec<(&str, Option<i64>)> {
    let keys =
        task.equality_deletes.iter().flat_map(|group| group.newer_than(task.sequence_number));
    let deletes = task.position_deletes.iter().map(|delete| &**delete).chain(keys);
    let files = std::iter::once(&task.file).chain(deletes.map(|delete| &delete.file));
    files.map(|file| (file.path.as_str(), file.content_offset)).collect()
}

impl Diff {
    /// Compares any two snapshots, by reading the manifests of both.
    pub async fn between(table: &Table, from: &Arc<Snapshot>, to: &Arc<Snapshot>) -> Result<Self> {
        let scan =
            |snapshot: &Arc<Snapshot>| table.scan().with_snapshot(Some(snapshot.clone()), false);
        let (old, new) = (scan(from).plan().await?, scan(to).plan().await?);
        let unshared = |ours: &[ScanTask], theirs: &[ScanTask]| {
            let theirs = HashSet::<_>::from_iter(theirs.iter().map(fingerprint));
            Vec::from_iter(ours.iter().filter(|task| !theirs.contains(&fingerprint(task))).cloned())
        };
        let mut deleted = rows_of(table, unshared(&old, &new)).await?;
        let mut inserted = rows_of(table, unshared(&new, &old)).await?;
        let mut by_path =
            HashMap::<_, _>::from_iter(deleted.iter_mut().map(|(f, rows)| (&f.path, rows)));
        for (file, now) in &mut inserted {
            if let Some(then) = by_path.remove(&file.path) {
                (*then, *now) = (&*then - &*now, &*now - &*then);
            }
        }
        Ok(Self { deleted, inserted })
    }

    pub async fn of_snapshot(table: &Table, snapshot: &Snapshot) -> Result<Self> {
        let metadata = table.metadata();
        let id = snapshot.snapshot_id();
        let manifests = table.manifests(snapshot).await?;
        let Touched { added, removed } = Touched::read(table, snapshot, &manifests).await?;
        let (added, added_deletes): (Vec<_>, Vec<_>) = added.into_iter().partition(is_data);
        let (removed, removed_deletes): (Vec<_>, Vec<_>) = removed.into_iter().partition(is_data);
        let is_older = move |e: &ManifestEntry| {
            e.is_live() && !(e.status == Status::Added && e.snapshot_id == id)
        };
        let (of_deletes, of_data): (Vec<_>, Vec<_>) = manifests
            .into_iter()
            .filter(ManifestFile::may_have_live_files)
            .partition(|m| m.has_deletes);
        let older_deletes = table.entries(of_deletes, move |e| is_older(&e).then_some(e)).await?;
        let index = |deletes: &[ManifestEntry]| {
            DeleteIndex::new(metadata, older_deletes.iter().chain(deletes).cloned())
        };
        let (before, after) = (index(&removed_deletes), index(&added_deletes));
        let mut diff = Self {
            deleted: live_rows(table, &before, &removed).await?,
            inserted: live_rows(table, &after, &added).await?,
        };
        if !added_deletes.is_empty() || !removed_deletes.is_empty() {
            let touched = added_deletes.into_iter().chain(removed_deletes);
            let touched = Arc::new(DeleteIndex::new(metadata, touched));
            let is_affected = move |entry: ManifestEntry| {
                (is_older(&entry) && touched.applying(&entry).next().is_some()).then_some(entry)
            };
            let affected = table.entries(of_data, is_affected).await?;
            let then = live_rows(table, &before, &affected).await?;
            let now = live_rows(table, &after, &affected).await?;
            for ((file, then), (_, now)) in then.into_iter().zip(now) {
                diff.deleted.push((file.clone(), &then - &now));
                diff.inserted.push((file, now - then));
            }
        }
        for rows in [&mut diff.deleted, &mut diff.inserted] {
            rows.retain(|(_, positions)| !positions.is_empty());
        }
        Ok(diff)
    }
}
