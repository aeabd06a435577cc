//! Fetches and decodes the manifests of a snapshot.

use std::sync::Arc;

use bytes::Bytes;
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{ManifestEntry, ManifestFile, read_manifest_list, read_manifest_part};
use calve_core::snapshot::{is_written_by_calve, summary_count};
use calve_core::{Error, Result};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};

use crate::Table;

/// How many manifests are fetched at once.
pub(crate) const CONCURRENCY: usize = 32;

/// Decoding a manifest uses one thread per this many bytes.
const PART_BYTES: usize = 256 << 10;

impl Table {
    /// The bytes of the manifest list of `snapshot`.
    pub(crate) async fn manifest_list(&self, snapshot: &Snapshot) -> Result<Bytes> {
        if snapshot.encryption_key_id().is_some() {
            return Err(Error::unsupported("the table is encrypted"));
        }
        let list = snapshot.manifest_list();
        let cached = self.shared.last_list.lock().ok().and_then(|last| last.clone());
        match cached.filter(|(location, _)| location == list) {
            Some((_, bytes)) => Ok(bytes),
            None => self.with_retries(|| self.files().get(list)).await,
        }
    }

    /// The manifests of `snapshot`, newest first.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let list = snapshot.manifest_list();
        if list.is_empty() {
            let mut manifests = Vec::new();
            for path in self.metadata().inline_manifests(snapshot.snapshot_id()) {
                let bytes = self.files().get(&path).await?;
                manifests.push(ManifestFile::inline(path, &bytes, snapshot.snapshot_id())?);
            }
            return Ok(manifests);
        }
        let bytes = self.manifest_list(snapshot).await?;
        let manifests = read_manifest_list(&bytes).map_err(|error| error.at(list))?;
        // A manifest list that is truncated at the end of a block is still valid Avro. To detect
        // that, only the summary counts that Calve wrote are trusted. For other writers, only an
        // empty list is detected.
        let count = |name| summary_count(snapshot, name);
        let min_manifests = if is_written_by_calve(snapshot) {
            count("manifests-created").saturating_add(count("manifests-kept"))
        } else {
            count("total-data-files").min(1)
        };
        if (manifests.len() as u64) < min_manifests {
            return Err(Error::corrupt("the manifest list is cut short").at(list));
        }
        Ok(manifests)
    }

    /// Reads the entries of `manifests` in order, and returns the values that `keep` maps them to.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn entries<T, F>(
        &self,
        manifests: Vec<ManifestFile>,
        keep: F,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Fn(ManifestEntry) -> Option<T> + Clone + Send + Sync + 'static,
    {
        let read = |manifest: ManifestFile| {
            let keep = keep.clone();
            async move {
                let spec = self.metadata().spec_by_id(manifest.spec_id)?.clone();
                let bytes = self.with_retries(|| self.files().get(&manifest.path)).await?;
                let parts =
                    bytes.len().div_ceil(PART_BYTES).clamp(1, self.context.host().parallelism());
                let shared = Arc::new((bytes, manifest, spec, keep));
                let decode = |part| {
                    let shared = shared.clone();
                    self.context.run(move || {
                        let (bytes, manifest, spec, keep) = &*shared;
                        let mut kept = Vec::new();
                        read_manifest_part(bytes, manifest, spec, (part, parts), |entry| {
                            kept.extend(keep(entry))
                        })
                        .map(|()| kept)
                    })
                };
                let parts = try_join_all(Vec::from_iter((0..parts).map(decode))).await?;
                Ok(Vec::from_iter(parts.into_iter().flatten()))
            }
        };
        futures::stream::iter(manifests).map(read).buffered(CONCURRENCY).try_concat().await
    }

    /// Like [`entries`](Self::entries), but skips an unreadable manifest and adds its error to
    /// `damage`.
    pub(crate) async fn readable_entries<T, F>(
        &self,
        manifests: Vec<ManifestFile>,
        keep: F,
        damage: &mut Vec<String>,
    ) -> Vec<T>
    where
        T: Send + 'static,
        F: Fn(ManifestEntry) -> Option<T> + Clone + Send + Sync + 'static,
    {
        let reads =
            Vec::from_iter(manifests.into_iter().map(|one| self.entries(vec![one], keep.clone())));
        let found: Vec<_> = futures::stream::iter(reads).buffered(CONCURRENCY).collect().await;
        found.into_iter().flat_map(|entries| or_damage(entries, damage)).collect()
    }
}

/// Returns the items in `found`. On an error, adds the error to `damage` and returns no items.
pub(crate) fn or_damage<T>(found: Result<Vec<T>>, damage: &mut Vec<String>) -> Vec<T> {
    found.map_err(|error| damage.push(error.to_string())).unwrap_or_default()
}
