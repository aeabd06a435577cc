//! The files that are live at the head of a branch, for changes that must examine every file.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

use calve_core::deletes::DeleteIndex;
use calve_core::filter::Filter;
use calve_core::manifest::{Content, ManifestEntry, ManifestFile};
use calve_core::{Result, TableMetadata};
use futures::stream::{self, StreamExt, TryStreamExt};

use crate::Table;
use crate::manifests::CONCURRENCY;

/// Each manifest of a snapshot, newest first, with its live entries.
#[derive(Default)]
pub(crate) struct LiveFiles(pub Vec<(ManifestFile, Arc<[ManifestEntry]>)>);

impl LiveFiles {
    pub fn entries(&self) -> impl Iterator<Item = &ManifestEntry> + Clone {
        self.0.iter().rev().flat_map(|(_, entries)| entries.iter())
    }

    pub fn data(&self) -> impl Iterator<Item = &ManifestEntry> + Clone {
        self.entries().filter(|entry| entry.file.content == Content::Data)
    }

    pub fn deletes(&self) -> impl Iterator<Item = &ManifestEntry> + Clone {
        self.entries().filter(|entry| entry.file.content != Content::Data)
    }

    /// The data files that may hold a row which passes `filter`.
    pub fn matching(
        &self,
        metadata: &TableMetadata,
        filter: &Filter,
    ) -> impl Iterator<Item = &ManifestEntry> {
        let by_spec: HashMap<_, _> =
            metadata.specs().map(|spec| (spec.spec_id(), filter.project(spec))).collect();
        self.data().filter(move |ManifestEntry { file, .. }| {
            by_spec
                .get(&file.spec_id)
                .is_none_or(|partitions| partitions.may_match(&file.partition))
                && filter.may_match_file(file)
        })
    }

    pub fn index(&self, metadata: &TableMetadata) -> DeleteIndex {
        DeleteIndex::new(metadata, self.deletes().cloned())
    }
}

impl Table {
    /// Returns the live files of the branch's head. Manifests that the last call read are not read
    /// again.
    pub(crate) async fn live_files(&self) -> Result<Arc<LiveFiles>> {
        let Some(head) = self.head() else { return Ok(Arc::default()) };
        let cache = || self.shared.live.lock().unwrap_or_else(PoisonError::into_inner);
        let last = cache().clone();
        let known: HashMap<&str, _> =
            last.0.iter().map(|pair| (pair.0.path.as_str(), pair)).collect();
        let mut manifests = self.manifests(head).await?;
        manifests.retain(ManifestFile::may_have_live_files);
        let read = |manifest: ManifestFile| {
            let known = known.get(manifest.path.as_str()).filter(|pair| pair.0 == manifest);
            let known = known.map(|pair| pair.1.clone());
            async move {
                let entries = match known {
                    Some(entries) => entries,
                    None => {
                        let one = vec![manifest.clone()];
                        self.entries(one, |entry| entry.is_live().then_some(entry)).await?.into()
                    }
                };
                Ok::<_, calve_core::Error>((manifest, entries))
            }
        };
        let reads = Vec::from_iter(manifests.into_iter().map(read));
        let live =
            Arc::new(LiveFiles(stream::iter(reads).buffered(CONCURRENCY).try_collect().await?));
        *cache() = live.clone();
        Ok(live)
    }
}
