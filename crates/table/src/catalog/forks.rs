//! Finds commits that a delayed catalog request overwrote after their writers had exited.
//!
//! Hive 3.1 applies a request whenever it arrives. If a request arrives after its own retry and
//! after further commits, the table continues from the delayed version, and those commits are left
//! on a fork. So a writer leaves a marker file for each version whose request got no answer, and
//! later writers look for a fork beside that version.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use calve_core::iceberg::spec::Snapshot;
use calve_core::positions::Positions;
use calve_core::snapshot::changes_no_rows;
use calve_core::{Error, ErrorKind, Result, TableMetadata};

use super::versions::{Version, Versions};
use crate::commit::{BATCH_NUMBER, WRITER_ID};
use crate::expire::SIDE_FOLDER;
use crate::metadata_file::{file_name, metastore_version};
use crate::{Files, Table};

fn marker_folder(table: &TableMetadata) -> String {
    format!("{}/{SIDE_FOLDER}/unanswered", table.location())
}

/// Records that the request to commit `version`, which is stored at `location`, got no answer.
pub(super) async fn mark_unanswered(files: &Files, version: &TableMetadata, location: &str) {
    let marker = format!("{}/{}.txt", marker_folder(version), file_name(location));
    if let Err(error) = files.put(&marker, location.to_owned().into()).await {
        tracing::warn!("could not record a change that got no answer: {error}");
    }
}

/// Whether two snapshots hold the same batch, which one writer has committed twice.
fn is_same_batch(a: &Snapshot, b: &Snapshot) -> bool {
    let (a, b) = (&a.summary().additional_properties, &b.summary().additional_properties);
    [WRITER_ID, BATCH_NUMBER]
        .iter()
        .all(|mark| a.get(*mark).is_some_and(|value| b.get(*mark) == Some(value)))
}

/// Whether `snapshot` moved a job's positions. If such a snapshot is lost, the job reads its
/// records again.
async fn moves_positions(table: &Table, snapshot: &Arc<Snapshot>) -> Result<bool> {
    let Some(after) = table.positions_in(snapshot).await? else { return Ok(false) };
    let before = match snapshot.parent_snapshot_id().and_then(|id| table.metadata().snapshot(id)) {
        Some(parent) => table.positions_at(parent).await?,
        None => Positions::default(),
    };
    Ok(after.jobs().any(|job| after.job(job).ok() != before.job(job).ok()))
}

/// Returns the ids of the snapshots in `fork` whose rows are lost: no version in `kept` has had the
/// rows, and no job will read them again.
async fn lost_snapshots(fork: &Table, kept: [&TableMetadata; 2]) -> Result<Vec<String>> {
    let mut lost = Vec::new();
    for snapshot in fork.metadata().snapshots().filter(|snapshot| !changes_no_rows(snapshot)) {
        let is_kept = (kept.iter().flat_map(|version| version.snapshots())).any(|other| {
            other.snapshot_id() == snapshot.snapshot_id() || is_same_batch(other, snapshot)
        });
        if is_kept {
            continue;
        }
        match moves_positions(fork, snapshot).await {
            Ok(true) => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => lost.push(snapshot.snapshot_id().to_string()),
        }
    }
    Ok(lost)
}

impl Table {
    /// Fails if a delayed request has overwritten commits whose rows nothing will bring back. A
    /// handle checks only once, because after that it [confirms](Self::confirm_commits) its own
    /// commits.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn check_for_forks(&self) -> Result<()> {
        if self.shared.has_checked_for_forks.load(Ordering::Relaxed) {
            return Ok(());
        }
        for (marker, loss) in self.landed_markers().await? {
            if let Err(loss) = loss {
                return Err(loss.with_hint(format!(
                    "Read that file as a table to see their rows. Delete {marker}, and then load them again."
                )));
            }
            self.files().discard(vec![marker]).await;
        }
        self.shared.has_checked_for_forks.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the marker of each unanswered request that has landed, with an error if rows were
    /// lost to that request.
    pub(crate) async fn landed_markers(&self) -> Result<Vec<(String, Result<()>)>> {
        if !self.catalog.may_fork() {
            return Ok(Vec::new());
        }
        let log = self.metadata().metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        let lineage = Vec::from_iter(log.chain(self.metadata_location()));
        let mut landed = Vec::new();
        for (marker, _) in self.files().list_all(&marker_folder(self.metadata())).await? {
            let name = file_name(&marker).trim_end_matches(".txt");
            if let Some(at) = lineage.iter().position(|version| file_name(version) == name) {
                let loss = self.find_lost_commits(&lineage[at..]).await?;
                landed.push((marker, loss.map_or(Ok(()), Err)));
            }
        }
        Ok(landed)
    }

    /// Returns an error that names the snapshots which the first version of `lineage` overwrote, if
    /// there are any. `lineage` lists the metadata files from that version to the current version.
    async fn find_lost_commits(&self, lineage: &[&str]) -> Result<Option<Error>> {
        let Some(((folder, _), number)) =
            lineage[0].rsplit_once('/').zip(metastore_version(lineage[0]))
        else {
            return Ok(None);
        };
        let lineage_names =
            HashSet::<&str>::from_iter(lineage.iter().map(|version| file_name(version)));
        let versions = Versions { files: self.files(), folder: folder.to_owned() };
        let mut others = versions.list().await?.metastore;
        others.retain(|other| {
            other.number >= number && !lineage_names.contains(file_name(&other.location))
        });
        let late = TableMetadata::from_bytes(&self.files().get(lineage[0]).await?)?;
        while let Some(Version { location, .. }) = others.pop() {
            // A writer deletes the metadata file of an attempt that has failed.
            let bytes = match self.files().get(&location).await {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                bytes => bytes?,
            };
            let Ok(fork) = TableMetadata::from_bytes(&bytes) else { continue };
            let log =
                HashSet::from_iter(fork.metadata_log().iter().map(|e| file_name(&e.metadata_file)));
            if fork.uuid() != late.uuid() || !log.is_disjoint(&lineage_names) {
                continue;
            }
            let mut forked = self.clone();
            forked.state.metadata = Arc::new(fork.clone());
            let lost = lost_snapshots(&forked, [&late, self.metadata()]).await?;
            if !lost.is_empty() {
                return Ok(Some(Error::corrupt(format!(
                    "the catalog applied a change late, over later commits, so these snapshots are only in {location}: {}",
                    lost.join(", ")
                ))));
            }
            others.retain(|other| !log.contains(file_name(&other.location)));
        }
        Ok(None)
    }
}
