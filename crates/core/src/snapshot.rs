//! Plans the next snapshot: its summary, and which manifests it merges.

use std::collections::{BTreeMap, HashMap, HashSet};

use iceberg::spec::{Operation, Snapshot, Summary};

use crate::manifest::{Content, DataFile, FileFormat, ManifestEntry, ManifestFile, Status};
use crate::partition::partition_label;
use crate::{Error, Result, TableMetadata};

/// Each total of a snapshot summary, with the counters that add to it and subtract from it.
const TOTALS: [(&str, &str, &str); 6] = [
    ("total-records", "added-records", "deleted-records"),
    ("total-files-size", "added-files-size", "removed-files-size"),
    ("total-data-files", "added-data-files", "deleted-data-files"),
    ("total-delete-files", "added-delete-files", "removed-delete-files"),
    ("total-position-deletes", "added-position-deletes", "removed-position-deletes"),
    ("total-equality-deletes", "added-equality-deletes", "removed-equality-deletes"),
];

#[derive(Default)]
struct Counters(BTreeMap<String, u64>);

impl Counters {
    fn count(&mut self, file: &DataFile, added: bool) {
        let (gone, removed) = if added { ("added", "added") } else { ("deleted", "removed") };
        let mut add = |verb: &str, what: &str, amount: u64| {
            *self.0.entry(format!("{verb}-{what}")).or_default() += amount;
        };
        add(removed, "files-size", file.content_size.map_or(file.size, |size| size as u64));
        let (files, rows) = match (file.content, file.format) {
            (Content::Data, _) => {
                add(gone, "data-files", 1);
                return add(gone, "records", file.record_count);
            }
            (Content::PositionDeletes, FileFormat::Puffin) => ("dvs", "position-deletes"),
            (Content::PositionDeletes, _) => ("position-delete-files", "position-deletes"),
            (Content::EqualityDeletes, _) => ("equality-delete-files", "equality-deletes"),
        };
        add(removed, "delete-files", 1);
        add(removed, files, 1);
        add(removed, rows, file.record_count);
    }

    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

/// The summary of a snapshot that adds and removes files after `parent`, with Java's keys.
///
/// A total that the parent lacks is left out, since it cannot be known.
pub fn summarize(
    table: &TableMetadata,
    parent: Option<&Summary>,
    operation: Operation,
    added: &[DataFile],
    removed: &[DataFile],
) -> Result<Summary> {
    let changes = || added.iter().map(|f| (f, true)).chain(removed.iter().map(|f| (f, false)));
    let mut counters = Counters::default();
    changes().for_each(|(file, added)| counters.count(file, added));
    let mut summary: HashMap<String, String> =
        counters.0.iter().map(|(name, count)| (name.clone(), count.to_string())).collect();
    for (total, more, fewer) in TOTALS {
        let before =
            parent.map_or(Some(0), |p| p.additional_properties.get(total)?.parse::<u64>().ok());
        let after = before
            .and_then(|n| n.checked_add(counters.get(more))?.checked_sub(counters.get(fewer)));
        summary.extend(after.map(|after| (total.to_owned(), after.to_string())));
    }
    let partitions: HashSet<_> =
        changes().map(|(file, _)| (file.spec_id, &file.partition)).collect();
    summary.insert("changed-partition-count".to_owned(), partitions.len().to_string());
    let limit = table.properties().parse("write.summary.partition-limit", 0)?;
    if (1..=limit).contains(&partitions.len()) {
        let mut by_partition = BTreeMap::<String, Counters>::new();
        for (file, added) in changes().filter(|(file, _)| !file.partition.is_empty()) {
            by_partition.entry(partition_label(table, file)?).or_default().count(file, added);
        }
        summary.insert("partition-summaries-included".to_owned(), "true".to_owned());
        for (label, counters) in by_partition {
            let pairs: Vec<String> =
                counters.0.iter().map(|(name, n)| format!("{name}={n}")).collect();
            summary.insert(format!("partitions.{label}"), pairs.join(","));
        }
    }
    summary.insert("engine-name".to_owned(), "calve".to_owned());
    summary.insert("engine-version".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
    Ok(Summary { operation, additional_properties: summary })
}

/// A manifest of the next snapshot.
#[derive(Debug)]
pub enum PlannedManifest {
    /// A manifest that is listed unchanged.
    Keep(ManifestFile),
    /// A new manifest, to be written from the entries of these manifests.
    Merge(Vec<ManifestFile>),
}

/// Decides which of `manifests`, newest first, to merge, as `commit.manifest.*` says.
///
/// Neighbouring manifests with the same content and partition spec are packed toward the target
/// size, starting from the oldest. The newest group is merged only when it has grown to the minimum
/// count, so most commits merge nothing.
pub fn plan_merges(
    table: &TableMetadata,
    manifests: Vec<ManifestFile>,
) -> Result<Vec<PlannedManifest>> {
    let policy = table.properties().merge_policy()?;
    let mut kinds = BTreeMap::<_, Vec<Vec<ManifestFile>>>::new();
    for manifest in manifests.into_iter().rev() {
        let bins = kinds.entry((!manifest.has_deletes, manifest.spec_id)).or_default();
        let size = |bin: &[ManifestFile]| bin.iter().map(|m| m.length).sum::<u64>();
        let may_merge = policy.enabled && table.can_write_manifests(manifest.spec_id);
        match bins.last_mut() {
            Some(bin) if may_merge && size(bin) + manifest.length <= policy.target_bytes => {
                bin.insert(0, manifest);
            }
            _ => bins.push(vec![manifest]),
        }
    }
    let mut planned = Vec::new();
    for bins in kinds.into_values().rev() {
        for (age, bin) in bins.into_iter().rev().enumerate() {
            // A manifest without counts is rewritten, because a v2 manifest list needs them.
            let is_due = bin.len() >= if age == 0 { policy.min_count.max(2) } else { 2 };
            if is_due || bin.iter().any(|manifest| manifest.counts.is_none()) {
                planned.push(PlannedManifest::Merge(bin));
            } else {
                planned.extend(bin.into_iter().map(PlannedManifest::Keep));
            }
        }
    }
    Ok(planned)
}

/// Returns `entry` as it must appear in a manifest that snapshot `snapshot_id` rewrites, or `None`
/// if an earlier snapshot deleted the file.
pub fn carry_over(entry: ManifestEntry, snapshot_id: i64) -> Option<ManifestEntry> {
    match entry.status {
        _ if entry.snapshot_id == snapshot_id => Some(entry),
        Status::Deleted => None,
        Status::Added | Status::Existing => {
            Some(ManifestEntry { status: Status::Existing, ..entry })
        }
    }
}

/// Whether Calve wrote `snapshot`.
pub fn is_written_by_calve(snapshot: &Snapshot) -> bool {
    snapshot.summary().additional_properties.get("engine-name").is_some_and(|name| name == "calve")
}

/// Returns the counter `name` from the summary of `snapshot`. Writers leave out counters that are
/// zero.
pub fn summary_count(snapshot: &Snapshot, name: &str) -> u64 {
    let count = snapshot.summary().additional_properties.get(name);
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Returns a key that sorts snapshots from the oldest. In format v1 all snapshots have the same
/// sequence number, so the timestamp decides.
pub fn commit_order(snapshot: &Snapshot) -> (i64, i64) {
    (snapshot.sequence_number(), snapshot.timestamp_ms())
}

/// The key in the summary of a snapshot that has no parent, although another branch has history.
pub const STARTS_HISTORY: &str = "calve.starts-history";

/// Fails if the summary of `snapshot` says that it added files, but none of its `manifests` was
/// added by it. That happens when a tool has rounded the ids in the table's JSON.
pub fn check_additions(snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<()> {
    let id = snapshot.snapshot_id();
    let added = snapshot.summary().additional_properties.get("added-data-files");
    if added.is_some_and(|count| count != "0")
        && manifests.iter().all(|m| m.added_snapshot_id != id)
    {
        return Err(Error::corrupt(format!(
            "snapshot {id} added data files, and no manifest names it, so its changes are not known"
        )));
    }
    Ok(())
}

/// Whether `snapshot` is the first of its line of history. A missing parent alone does not prove
/// that, since PyIceberg clears the parent of a snapshot when it expires that parent.
pub fn is_first(snapshot: &Snapshot) -> bool {
    let summary = &snapshot.summary().additional_properties;
    let count = |name| summary_count(snapshot, name);
    snapshot.parent_snapshot_id().is_none()
        && (snapshot.sequence_number() <= 1 || summary.contains_key(STARTS_HISTORY))
        && count("total-data-files") <= count("added-data-files")
        && count("deleted-data-files") == 0
}

/// The key in the summary of a snapshot that only turns equality deletes into position deletes.
/// Such a snapshot is an `overwrite`, because Java's compaction does not see the deletes that a
/// `replace` adds.
pub const CONVERTS_EQUALITY_DELETES: &str = "calve.folds-deletes";

/// Whether `snapshot` has the same rows as its parent, and only stores them differently.
pub fn changes_no_rows(snapshot: &Snapshot) -> bool {
    let Summary { operation, additional_properties } = snapshot.summary();
    *operation == Operation::Replace
        || additional_properties.contains_key(CONVERTS_EQUALITY_DELETES)
}

/// What upserts did to a table's rows. Only the last change of each key in a commit counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UpsertCounts {
    /// The keys that had no row, and now have one.
    pub inserted: u64,
    /// The keys whose row was replaced.
    pub updated: u64,
    /// The rows that were removed and not replaced. A key's surplus rows are among them.
    pub deleted: u64,
}

impl UpsertCounts {
    const SUMMARY_KEYS: [&str; 3] =
        ["calve.inserted-rows", "calve.updated-rows", "calve.deleted-rows"];

    /// The counts of a commit that `added` rows and `removed` others, of which `updated` share a key.
    #[doc(hidden)]
    pub fn new(added: u64, removed: u64, updated: u64) -> Self {
        let updated = updated.min(added).min(removed);
        Self { inserted: added - updated, updated, deleted: removed - updated }
    }

    /// The counts in the summary of `snapshot`. An upsert by equality deletes does not know them.
    pub fn of(snapshot: &Snapshot) -> Option<Self> {
        let summary = &snapshot.summary().additional_properties;
        let [inserted, updated, deleted] =
            Self::SUMMARY_KEYS.map(|name| summary.get(name)?.parse().ok());
        Some(Self { inserted: inserted?, updated: updated?, deleted: deleted? })
    }

    /// The entries that the counts add to a snapshot's summary.
    #[doc(hidden)]
    pub fn summary(self) -> impl Iterator<Item = (&'static str, String)> {
        let counts = [self.inserted, self.updated, self.deleted];
        Self::SUMMARY_KEYS.into_iter().zip(counts.map(|count| count.to_string()))
    }
}

impl std::ops::AddAssign for UpsertCounts {
    fn add_assign(&mut self, later: Self) {
        self.inserted += later.inserted;
        self.updated += later.updated;
        self.deleted += later.deleted;
    }
}
