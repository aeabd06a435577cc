//! Reachability: the files that expired snapshots may have left behind, and the files that kept
//! snapshots still reach.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{ManifestEntry, ManifestFile};
use calve_core::positions::{Positions, pins};
use calve_core::{ErrorKind, Result, TableMetadata};
use futures::StreamExt;
use futures::future::try_join_all;

use super::candidates::{DeleteCandidates, FileKind};
use crate::Table;

/// How many manifest lists are fetched at once.
const LISTS_AT_ONCE: usize = 16;

/// The folder, inside a table, for *side files*: job state that is too large for the positions.
pub(crate) const SIDE_FOLDER: &str = "_calve";

/// Treats a missing or corrupt file as empty. A file of an expired snapshot may be gone already.
/// The files that a corrupt file named are left as orphans.
fn empty_if_gone<T>(read: Result<Vec<T>>) -> Result<Vec<T>> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Corrupt) => {
            Ok(Vec::new())
        }
        other => other,
    }
}

/// Whether any of `words`, from job positions, names the file at `location`.
fn is_named(words: &HashSet<String>, metadata: &TableMetadata, location: &str) -> bool {
    let path = location.strip_prefix(metadata.location()).unwrap_or(location);
    let name = path.rsplit('/').next().unwrap_or(path);
    let stem = name.split('.').next().unwrap_or(name);
    [path.trim_start_matches('/'), name, stem].iter().any(|word| words.contains(*word))
}

/// The words of the positions of version 1 among `snapshots`, whose files have no pins.
fn words<'a>(snapshots: impl Iterator<Item = &'a Arc<Snapshot>>) -> Result<HashSet<String>> {
    let mut words = HashSet::new();
    for snapshot in snapshots {
        let positions = Positions::in_summary(snapshot)?.unwrap_or_default();
        words.extend(positions.words().map(str::to_owned));
    }
    Ok(words)
}

impl Table {
    /// Retains in `locations` only the side files that no kept positions need. A file that earlier
    /// snapshots name, and that has lost its pin, is part of a file that has one.
    pub(super) fn retain_unnamed(&self, locations: &mut Vec<String>) -> Result<()> {
        let metadata = self.metadata();
        if !locations.is_empty() {
            let mut kept = words(metadata.snapshots())?;
            let copies = Positions::copies(metadata)?;
            kept.extend(copies.iter().flat_map(Positions::words).map(str::to_owned));
            kept.extend(pins::all(metadata)?.iter().map(|pin| pins::name(pin).to_owned()));
            locations.retain(|location| !is_named(&kept, metadata, location));
        }
        Ok(())
    }

    /// Adds to `candidates` the side files that only the positions of `expired` name.
    pub(crate) async fn add_side_file_candidates(
        &self,
        expired: &[Arc<Snapshot>],
        candidates: &mut DeleteCandidates,
    ) -> Result<()> {
        let metadata = self.metadata();
        let mut words = words(expired.iter())?;
        let pinning = if pins::all(metadata)?.is_empty() { &[] } else { expired };
        for chunk in pinning.chunks(LISTS_AT_ONCE) {
            let read = async |at: usize| {
                empty_if_gone(self.positions_in(&chunk[at]).await.map(Vec::from_iter))
            };
            let listed = try_join_all(Vec::from_iter((0..chunk.len()).map(read))).await?;
            let names = listed.iter().flatten().flat_map(Positions::words);
            words.extend(names.filter(|name| name.ends_with(pins::EXTENSION)).map(str::to_owned));
        }
        if words.is_empty() {
            return Ok(());
        }
        let listed =
            self.files().list_all(&format!("{}/{SIDE_FOLDER}", metadata.location())).await?;
        let mut named = Vec::from_iter(listed.into_iter().map(|(location, _)| location));
        named.retain(|location| is_named(&words, metadata, location));
        self.retain_unnamed(&mut named)?;
        named.into_iter().for_each(|location| candidates.add(FileKind::Content, location));
        Ok(())
    }

    /// Adds the manifest lists and the manifests of `expired` to `candidates`. Returns the
    /// manifests.
    pub(crate) async fn add_manifest_candidates(
        &self,
        expired: &[Arc<Snapshot>],
        candidates: &mut DeleteCandidates,
    ) -> Result<Vec<ManifestFile>> {
        let mut manifests = BTreeMap::new();
        for chunk in expired.chunks(LISTS_AT_ONCE) {
            let read = async |at: usize| empty_if_gone(self.manifests(&chunk[at]).await);
            let lists = try_join_all(Vec::from_iter((0..chunk.len()).map(read))).await?;
            manifests.extend(lists.into_iter().flatten().map(|m| (m.path.clone(), m)));
        }
        let lists = expired.iter().map(|s| s.manifest_list()).filter(|list| !list.is_empty());
        lists.for_each(|list| candidates.add(FileKind::List, list.to_owned()));
        manifests.keys().for_each(|path| candidates.add(FileKind::Manifest, path.clone()));
        Ok(manifests.into_values().collect())
    }

    /// As [`entries`](Self::entries), for manifests that may have been deleted.
    pub(crate) async fn for_each_expired_entry<T: Send + 'static>(
        &self,
        manifests: Vec<ManifestFile>,
        keep: fn(ManifestEntry) -> Option<T>,
        mut visit: impl FnMut(T) + Send,
    ) -> Result<()> {
        let read = |manifest| self.entries(vec![manifest], keep);
        let mut all = futures::stream::iter(manifests).map(read).buffered(LISTS_AT_ONCE);
        while let Some(entries) = all.next().await {
            empty_if_gone(entries)?.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Adds to `candidates` every file that the `expired` snapshots have or had.
    pub(crate) async fn add_all_candidates(
        &self,
        expired: &[Arc<Snapshot>],
        candidates: &mut DeleteCandidates,
    ) -> Result<()> {
        let manifests = self.add_manifest_candidates(expired, candidates).await?;
        let add = |path| candidates.add(FileKind::Content, path);
        self.for_each_expired_entry(manifests, |entry| Some(entry.file.path), add).await
    }

    /// Marks the manifest lists and the manifests of `snapshots` as used. Returns the manifests.
    pub(crate) async fn mark_manifests_used(
        &self,
        snapshots: &[Arc<Snapshot>],
        candidates: &mut DeleteCandidates,
    ) -> Result<Vec<ManifestFile>> {
        let mut manifests = BTreeMap::new();
        for chunk in snapshots.chunks(LISTS_AT_ONCE) {
            let lists =
                try_join_all(Vec::from_iter(chunk.iter().map(|s| self.manifests(s)))).await?;
            manifests.extend(lists.into_iter().flatten().map(|m| (m.path.clone(), m)));
        }
        snapshots.iter().for_each(|snapshot| candidates.mark_used(snapshot.manifest_list()));
        manifests.keys().for_each(|path| candidates.mark_used(path));
        Ok(manifests.into_values().collect())
    }

    /// Marks as used every file that the table reaches, through the entries that are `in_use`.
    ///
    /// A running stream may expire the snapshots that are being read. Then the walk continues in
    /// the newer version, and skips the snapshots already read. A file that is missing for any
    /// other reason is an error.
    pub(crate) async fn mark_reachable(
        &self,
        candidates: &mut DeleteCandidates,
        in_use: impl Fn(&ManifestEntry) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let mut table = self.clone();
        let mut done = HashSet::new();
        loop {
            let metadata = table.metadata().clone();
            metadata.statistics_files()?.iter().for_each(|path| candidates.mark_used(path));
            let left = metadata.snapshots().rev().filter(|s| !done.contains(&s.snapshot_id()));
            let left = Vec::from_iter(left.cloned());
            let mut outcome = Ok(());
            for chunk in left.chunks(LISTS_AT_ONCE) {
                outcome = match table.mark_manifests_used(chunk, candidates).await {
                    Ok(manifests) => {
                        candidates.mark_entries_used(&table, manifests, in_use.clone()).await
                    }
                    Err(error) => Err(error),
                };
                if outcome.is_err() {
                    break;
                }
                done.extend(chunk.iter().map(|snapshot| snapshot.snapshot_id()));
            }
            if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                return outcome;
            }
            table.refresh().await?;
            if left.iter().all(|s| table.metadata().snapshot(s.snapshot_id()).is_some()) {
                return outcome;
            }
        }
    }
}
