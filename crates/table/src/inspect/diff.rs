//! What differs between two snapshots: files, partitions, columns and properties.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use calve_core::iceberg::spec::{Schema, Snapshot};
use calve_core::manifest::{Content, ManifestEntry, ManifestFile};
use calve_core::positions::POSITIONS_KEY;
use calve_core::snapshot::commit_order;
use calve_core::syntax::format_type;
use calve_core::{Result, TableMetadata};
use serde::{Deserialize, Serialize};

use super::files::{describe_file, manifests_at, strip_metrics};
use super::{FileInfo, SnapshotId};
use crate::removals::{LAST_DELETE_PROPERTY, OVERWRITES_PROPERTY};
use crate::{At, Table};

/// How one snapshot differs from another. [`Table::changes_between`] returns the changed rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    /// The base snapshot, or `None` for an empty table.
    pub from: Option<SnapshotId>,
    /// The snapshot that is compared with the base.
    pub to: Option<SnapshotId>,
    /// The files that only `to` has, without their column metrics.
    pub added_files: Vec<FileInfo>,
    /// The files that only `from` has.
    pub removed_files: Vec<FileInfo>,
    /// The partitions of the added and the removed files.
    pub partitions: Vec<PartitionChange>,
    /// The columns that were added, dropped, renamed or given another type.
    pub schema: Vec<Changed>,
    /// The properties that differ, or `None` if a metadata file that would show them is gone.
    pub properties: Option<Vec<Changed>>,
    /// The errors of the manifests that cannot be read. Their files count as absent.
    pub damage: Vec<String>,
}

/// Counts and sizes of a set of files.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Totals {
    /// The number of data files.
    pub data_files: u64,
    /// The number of rows in the data files.
    pub records: u64,
    /// The number of delete files and deletion vectors.
    pub delete_files: u64,
    /// The size of all the files.
    pub bytes: u64,
}

/// The files that one partition gained and lost.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionChange {
    /// The partition values, by field name.
    pub partition: BTreeMap<String, Option<String>>,
    /// The files that the partition gained.
    pub added: Totals,
    /// The files that the partition lost.
    pub removed: Totals,
}

/// A column or a property, before and after. `None` means that it is absent on that side.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changed {
    /// The latest name of the column or property.
    pub name: String,
    /// The definition or value before.
    pub before: Option<String>,
    /// The definition or value after.
    pub after: Option<String>,
}

impl Totals {
    /// Counts `files`.
    pub fn of<'a>(files: impl IntoIterator<Item = &'a FileInfo>) -> Self {
        let mut totals = Self::default();
        files.into_iter().for_each(|file| totals.add(file));
        totals
    }

    fn add(&mut self, file: &FileInfo) {
        self.bytes = self.bytes.saturating_add(file.file_size_in_bytes);
        if file.content == Content::Data {
            self.data_files += 1;
            self.records = self.records.saturating_add(file.record_count);
        } else {
            self.delete_files += 1;
        }
    }
}

/// Compares `to` with `from`, which need not be its ancestor, or with an empty table.
pub async fn diff(table: &Table, from: Option<&At>, to: &At) -> Result<Difference> {
    let (after, schema) = table.resolve(to)?;
    let ((before, old_schema), old_manifests) = match from {
        Some(from) => (table.resolve(from)?, manifests_at(table, from).await?),
        None => ((None, schema.clone()), Vec::new()),
    };
    let new_manifests = manifests_at(table, to).await?;
    let mut damage = Vec::new();
    let old = table
        .readable_entries(unshared(&old_manifests, &new_manifests), strip_metrics, &mut damage)
        .await;
    let new = table
        .readable_entries(unshared(&new_manifests, &old_manifests), strip_metrics, &mut damage)
        .await;
    let only = |ours: &[ManifestEntry], theirs: &[ManifestEntry]| -> Result<Vec<FileInfo>> {
        let theirs = HashSet::<_>::from_iter(theirs.iter().map(|entry| entry.file.id()));
        let unshared = ours.iter().filter(|entry| !theirs.contains(&entry.file.id()));
        unshared.map(|entry| describe_file(table.metadata(), &schema, entry)).collect()
    };
    let (added_files, removed_files) = (only(&new, &old)?, only(&old, &new)?);
    let mut partitions = BTreeMap::<_, PartitionChange>::new();
    for (files, is_added) in [(&added_files, true), (&removed_files, false)] {
        for file in files {
            let change = partitions.entry(&file.partition).or_default();
            change.partition.clone_from(&file.partition);
            if is_added { &mut change.added } else { &mut change.removed }.add(file);
        }
    }
    let then = properties_at(table, from.unwrap_or(to)).await?;
    let now = properties_at(table, to).await?;
    Ok(Difference {
        from: before.map(|snapshot| SnapshotId(snapshot.snapshot_id())),
        to: after.map(|snapshot| SnapshotId(snapshot.snapshot_id())),
        partitions: partitions.into_values().collect(),
        added_files,
        removed_files,
        schema: changed(&columns(&old_schema), &columns(&schema)),
        properties: then.zip(now).map(|(then, now)| changed(&then, &now)),
        damage,
    })
}

/// Returns the manifests in `ours` that are not in `theirs`, oldest first.
fn unshared(ours: &[ManifestFile], theirs: &[ManifestFile]) -> Vec<ManifestFile> {
    let shared = HashSet::<_>::from_iter(theirs.iter().map(|manifest| &manifest.path));
    let unshared = ours.iter().rev().filter(|manifest| !shared.contains(&manifest.path));
    unshared.cloned().collect()
}

/// A name and a description for each field id or property key.
type Described<K> = BTreeMap<K, (String, String)>;

fn changed<K: Ord>(before: &Described<K>, after: &Described<K>) -> Vec<Changed> {
    let compare = |key| {
        let (before, after) = (before.get(key), after.get(key));
        let text = |side: Option<&(String, String)>| side.map(|(_, text)| text.clone());
        let name = after.or(before).filter(|_| text(before) != text(after))?.0.clone();
        Some(Changed { name, before: text(before), after: text(after) })
    };
    BTreeSet::from_iter(before.keys().chain(after.keys())).into_iter().filter_map(compare).collect()
}

/// Describes each field, by id. The fields inside a nested type get their own entries.
fn columns(schema: &Schema) -> Described<i32> {
    let describe = |id| {
        let field = schema.field_by_id(id)?;
        let ty = format_type(&field.field_type);
        let ty = ty.split('<').next().unwrap_or_default();
        let text = format!("{} {ty}{}", field.name, if field.required { " not null" } else { "" });
        Some((id, (schema.name_by_field_id(id)?.to_owned(), text)))
    };
    schema.field_id_to_name_map().keys().copied().filter_map(describe).collect()
}

/// Returns the table properties that a snapshot was committed with. For the head of a branch,
/// returns the current properties.
async fn properties_at(table: &Table, at: &At) -> Result<Option<Described<String>>> {
    let current = table.metadata();
    let describe = |metadata: &TableMetadata| {
        let is_bookkeeping = |key: &str| {
            key.starts_with(POSITIONS_KEY)
                || [LAST_DELETE_PROPERTY, OVERWRITES_PROPERTY].contains(&key)
        };
        let properties = metadata.properties().iter().filter(|(key, _)| !is_bookkeeping(key));
        properties
            .map(|(key, value)| (key.to_owned(), (key.to_owned(), value.to_owned())))
            .collect()
    };
    let is_now = match at {
        At::Ref(name) => current.refs().get(name).is_some_and(|head| head.is_branch()),
        other => matches!(other, At::Current),
    };
    let Some(snapshot) = table.resolve(at)?.0.filter(|_| !is_now) else {
        return Ok(Some(describe(current)));
    };
    let log = current.metadata_log().iter();
    for entry in log.filter(|entry| entry.timestamp_ms >= snapshot.timestamp_ms()) {
        let bytes = table.files().get(&entry.metadata_file).await;
        let Ok(version) = bytes.and_then(|bytes| TableMetadata::from_bytes(&bytes)) else {
            return Ok(None);
        };
        if version.snapshot(snapshot.snapshot_id()).is_some() {
            return Ok(is_newest(&version, &snapshot).then(|| describe(&version)));
        }
    }
    Ok(is_newest(current, &snapshot).then(|| describe(current)))
}

fn is_newest(version: &TableMetadata, snapshot: &Snapshot) -> bool {
    version.snapshots().all(|other| commit_order(other) <= commit_order(snapshot))
}
