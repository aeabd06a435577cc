//! Which manifests and data files a scan's filter skips, and by which bound.

use std::sync::Arc;

use calve_core::Result;
use calve_core::manifest::{ManifestEntry, Status};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::Scan;
use crate::manifests::{CONCURRENCY, or_damage};

/// What a scan would read and skip. Delete files are left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScanExplanation {
    /// Each data manifest, followed by its files unless the manifest is skipped.
    pub steps: Vec<PruningDecision>,
    /// How many manifests are opened.
    pub manifests_read: u64,
    /// How many manifests are skipped.
    pub manifests_skipped: u64,
    /// How many data files are read.
    pub files_read: u64,
    /// How many data files are skipped, including the files of skipped manifests.
    pub files_skipped: u64,
    /// The number of rows in the files that are read, deleted rows included.
    pub records_read: u64,
    /// The total size of the files that are read.
    pub bytes_read: u64,
    /// The errors of the opened manifests that cannot be read. Their files are left out.
    pub damage: Vec<String>,
}

/// What a scan does with one manifest or data file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PruningDecision {
    /// True for a manifest, and false for a data file.
    pub is_manifest: bool,
    /// The file's location.
    pub path: String,
    /// The bound that rules the file out, in words, or `None` if the file is read.
    pub skipped_by: Option<String>,
}

impl Scan {
    /// Returns what [`plan`](Self::plan) skips, and why. No data file is opened.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn explain(&self) -> Result<ScanExplanation> {
        let mut all = ScanExplanation::default();
        let Some(snapshot) = &self.snapshot else { return Ok(all) };
        let mut manifests = self.table.manifests(snapshot).await?;
        manifests.retain(|manifest| !manifest.has_deletes && manifest.may_have_live_files());
        let judge = |manifest: calve_core::manifest::ManifestFile| async move {
            let spec = self.table.metadata().spec_by_id(manifest.spec_id)?.clone();
            let partitions = self.filter.project(&spec);
            let skipped_by = partitions.why_not_manifest(&manifest, &spec);
            let shared = Arc::new((self.filter.clone(), self.schema.clone(), partitions, spec));
            let judge = move |entry: ManifestEntry| {
                let (filter, schema, partitions, spec) = &*shared;
                let file = Some(entry).filter(ManifestEntry::is_live)?.file;
                let skipped_by = partitions.why_not(&file.partition, spec);
                let skipped_by = skipped_by.or_else(|| filter.why_not_file(&file, schema));
                let verdict = PruningDecision { is_manifest: false, path: file.path, skipped_by };
                Some((verdict, file.record_count, file.size))
            };
            let opened = Vec::from_iter(skipped_by.is_none().then(|| manifest.clone()));
            Ok::<_, calve_core::Error>((
                self.table.entries(opened, judge).await,
                manifest,
                skipped_by,
            ))
        };
        let judged = Vec::from_iter(manifests.into_iter().rev().map(judge));
        let mut judged = futures::stream::iter(judged).buffered(CONCURRENCY);
        while let Some((files, manifest, skipped_by)) = judged.try_next().await? {
            if skipped_by.is_some() {
                let counts = [Status::Added, Status::Existing].map(|s| manifest.file_count(s));
                all.files_skipped += counts.into_iter().flatten().sum::<u64>();
                all.manifests_skipped += 1;
            } else {
                all.manifests_read += 1;
            }
            all.steps.push(PruningDecision { is_manifest: true, path: manifest.path, skipped_by });
            for (verdict, records, bytes) in or_damage(files, &mut all.damage) {
                if verdict.skipped_by.is_some() {
                    all.files_skipped += 1;
                } else {
                    all.files_read += 1;
                    all.records_read = all.records_read.saturating_add(records);
                    all.bytes_read = all.bytes_read.saturating_add(bytes);
                }
                all.steps.push(verdict);
            }
        }
        Ok(all)
    }
}
