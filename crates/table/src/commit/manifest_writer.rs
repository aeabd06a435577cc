//! Writes the manifests of the next snapshot.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use calve_core::manifest::{Content, ManifestEntry, ManifestFile, Status, write_manifest};
use calve_core::snapshot::{PlannedManifest, carry_over, plan_merges};
use calve_core::{Result, TableMetadata};
use futures::future::join_all;
use uuid::Uuid;

use super::edit::{Edit, Removal};
use crate::Table;
use crate::live::LiveFiles;

/// The maximum number of entries in a manifest, so that scan planning can work in parallel.
const MAX_ENTRIES: usize = 25_000;

/// The manifests that one commit writes, in all its attempts.
pub(super) struct ManifestWriter {
    snapshot_id: i64,
    pub commit_id: Uuid,
    /// Every manifest and manifest list written so far.
    pub written: Vec<String>,
    /// The manifests that are encoded and not yet stored.
    uploads: Vec<(String, Bytes)>,
    /// The added entries and their manifests. Every attempt that adds the same entries reuses the
    /// manifests.
    added: Option<(Vec<ManifestEntry>, Vec<ManifestFile>)>,
}

fn may_merge(table: &TableMetadata, manifest: &ManifestFile, entries: &[ManifestEntry]) -> bool {
    entries.len() < MAX_ENTRIES / 2 && table.can_write_manifests(manifest.spec_id)
}

impl LiveFiles {
    /// For each manifest, whether it is small and can merge with another small manifest of the same
    /// partition spec and content type.
    pub fn mergeable(&self, table: &TableMetadata) -> Vec<bool> {
        let kind = |(manifest, entries): &(ManifestFile, std::sync::Arc<[ManifestEntry]>)| {
            may_merge(table, manifest, entries).then_some((manifest.spec_id, manifest.has_deletes))
        };
        let mut counts = HashMap::new();
        self.0.iter().filter_map(kind).for_each(|kind| *counts.entry(kind).or_insert(0) += 1);
        self.0.iter().map(|pair| kind(pair).is_some_and(|kind| counts[&kind] > 1)).collect()
    }
}

impl ManifestWriter {
    pub fn new(snapshot_id: i64, commit_id: Uuid) -> Self {
        Self { snapshot_id, commit_id, written: Vec::new(), uploads: Vec::new(), added: None }
    }

    /// Makes the next attempt write all its manifests anew.
    pub fn forget_manifests(&mut self) {
        self.added = None;
    }

    /// Returns the manifests of the snapshot that results from applying `edit` to the `kept`
    /// manifests. New manifests are not stored until [`store`](Self::store) is called.
    pub async fn manifests(
        &mut self,
        table: &Table,
        edit: &Edit,
        kept: Vec<ManifestFile>,
    ) -> Result<Vec<ManifestFile>> {
        let all = match &edit.removal {
            Some(removal) => self.rewrite_with_removals(table, &edit.added, removal).await?,
            None => {
                let new_manifests = match &self.added {
                    Some((added, manifests)) if *added == edit.added => manifests.clone(),
                    _ => self.encode(table, edit.added.clone()).await?,
                };
                self.added = Some((edit.added.clone(), new_manifests.clone()));
                [new_manifests, kept].concat()
            }
        };
        // An upsert removes only delete files, so its data manifests pile up as an append's do.
        if edit.removal.is_some() && edit.counts.is_none() {
            return Ok(all);
        }
        let mut merged = Vec::with_capacity(all.len());
        for planned in plan_merges(table.metadata(), all)? {
            match planned {
                PlannedManifest::Keep(manifest) => merged.push(manifest),
                PlannedManifest::Merge(group) => {
                    self.store(table, None).await?;
                    let id = self.snapshot_id;
                    let entries = table.entries(group, move |entry| carry_over(entry, id)).await?;
                    merged.extend(self.encode_one(table, entries).await?);
                }
            }
        }
        Ok(merged)
    }

    /// Rewrites the manifests that lose a file, and merges them with the added files.
    async fn rewrite_with_removals(
        &mut self,
        table: &Table,
        added: &[ManifestEntry],
        removal: &Removal,
    ) -> Result<Vec<ManifestFile>> {
        let Removal { live, ids, merges_all } = removal;
        let (mut entries, mut kept) = (Vec::new(), Vec::new());
        for (manifest, live_entries) in live.0.iter().rev() {
            let is_removed =
                Vec::from_iter(live_entries.iter().map(|entry| ids.contains(&entry.file.id())));
            let is_merged = *merges_all && may_merge(table.metadata(), manifest, live_entries);
            if !is_merged
                && !is_removed.contains(&true)
                && manifest.file_count(Status::Added).is_some()
            {
                kept.push(manifest.clone());
                continue;
            }
            entries.extend(live_entries.iter().cloned().zip(is_removed).map(
                |(mut entry, is_removed)| {
                    entry.status = Status::Existing;
                    if is_removed {
                        (entry.status, entry.snapshot_id) = (Status::Deleted, self.snapshot_id);
                    }
                    entry
                },
            ));
        }
        entries.extend_from_slice(added);
        // The entries of removed files go last, so that the other manifests are full of live
        // entries.
        entries.sort_by_key(|entry| !entry.is_live());
        kept.extend(self.encode(table, entries).await?);
        kept.reverse();
        Ok(kept)
    }

    async fn encode(
        &mut self,
        table: &Table,
        entries: Vec<ManifestEntry>,
    ) -> Result<Vec<ManifestFile>> {
        let mut kinds = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            kinds
                .entry((entry.file.content != Content::Data, entry.file.spec_id))
                .or_default()
                .push(entry);
        }
        let mut manifests = Vec::new();
        for mut entries in kinds.into_values() {
            while !entries.is_empty() {
                let rest = entries.split_off(entries.len().min(MAX_ENTRIES));
                manifests
                    .extend(self.encode_one(table, std::mem::replace(&mut entries, rest)).await?);
            }
        }
        Ok(manifests)
    }

    async fn encode_one(
        &mut self,
        table: &Table,
        entries: Vec<ManifestEntry>,
    ) -> Result<Option<ManifestFile>> {
        if entries.is_empty() {
            return Ok(None);
        }
        let path =
            format!("{}/{}-m{}.avro", table.folder("metadata"), self.commit_id, self.written.len());
        self.written.push(path.clone());
        let metadata = table.metadata().clone();
        let id = self.snapshot_id;
        let (bytes, manifest) =
            table.context.run(move || write_manifest(&metadata, path, id, &entries)).await?;
        self.uploads.push((manifest.path.clone(), bytes));
        Ok(Some(manifest))
    }

    /// Stores the pending manifests, together with the manifest list if one is passed.
    pub async fn store(&mut self, table: &Table, list: Option<(String, Bytes)>) -> Result<()> {
        self.written.extend(list.iter().map(|(path, _)| path.clone()));
        let put =
            |(path, bytes): (String, Bytes)| async move { table.files().put(&path, bytes).await };
        // Every put runs to its end, or one could land after a failed commit has deleted its files.
        let stored = join_all(self.uploads.drain(..).chain(list).map(put)).await;
        Result::from_iter(stored).inspect_err(|_| self.added = None)
    }
}
