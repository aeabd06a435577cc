//! Checks that every file that a table refers to is there, with its stated size and row count.

use std::collections::HashSet;
use std::sync::Arc;

use calve_core::deletes::read_vector;
use calve_core::iceberg::spec::Snapshot;
use calve_core::manifest::{DataFile, FileFormat, ManifestFile};
use calve_core::snapshot::commit_order;
use calve_core::{Error, ErrorKind, Result};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::SnapshotId;
use super::files::live_files;
use crate::manifests::CONCURRENCY;
use crate::{At, Table};

/// What a check of a table's files found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many snapshots were checked.
    pub snapshots: u64,
    /// How many files were checked, of every kind.
    pub files: u64,
    /// The files that are not as the table says. A sound table has none.
    pub faults: Vec<Fault>,
}

/// A file that is missing, or not as the table says.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fault {
    /// The location that the table states for the file.
    pub path: String,
    /// The newest snapshot that refers to the file, or `None` for a statistics file.
    pub snapshot_id: Option<SnapshotId>,
    /// What is wrong, in words.
    pub problem: String,
}

impl Verification {
    fn note<T>(&mut self, path: &str, snapshot: Option<&Snapshot>, found: Result<T>) -> Option<T> {
        self.files += 1;
        let fault = |error: Error| {
            let text = error.to_string();
            let problem = match error.kind() {
                ErrorKind::NotFound => "the file does not exist",
                _ => text.strip_prefix(&format!("{path}: ")).unwrap_or(&text),
            };
            let snapshot_id = snapshot.map(|snapshot| SnapshotId(snapshot.snapshot_id()));
            self.faults.push(Fault { path: path.to_owned(), snapshot_id, problem: problem.into() });
        };
        found.map_err(fault).ok()
    }
}

/// Checks the files of one snapshot, or of all kept snapshots. Reads footers, and no rows.
pub async fn verify(table: &Table, at: Option<&At>) -> Result<Verification> {
    let mut snapshots: Vec<Arc<Snapshot>> = match at {
        Some(at) => table.resolve(at)?.0.into_iter().collect(),
        None => table.metadata().snapshots().cloned().collect(),
    };
    snapshots.sort_by_key(|snapshot| commit_order(snapshot));
    let mut report = Verification { snapshots: snapshots.len() as u64, ..Default::default() };
    let (mut seen_manifests, mut seen_files) = (HashSet::new(), HashSet::new());
    for snapshot in snapshots.iter().rev() {
        let listed = table.manifests(snapshot).await;
        let listed = report.note(snapshot.manifest_list(), Some(snapshot), listed);
        let new = listed.into_iter().flatten().filter(|m| seen_manifests.insert(m.path.clone()));
        let checks = Vec::from_iter(new.map(|manifest| check_manifest(table, manifest)));
        let mut manifests = stream::iter(checks).buffered(CONCURRENCY);
        while let Some((path, found, mut files)) = manifests.next().await {
            report.note(&path, Some(snapshot), found);
            files.retain(|file| seen_files.insert(file.id()));
            let check = |file: DataFile| async move { (check_file(table, &file).await, file.path) };
            let mut checked =
                stream::iter(Vec::from_iter(files.into_iter().map(check))).buffered(CONCURRENCY);
            while let Some((found, path)) = checked.next().await {
                report.note(&path, Some(snapshot), found);
            }
        }
    }
    for (path, size) in table.metadata().statistics_sizes()?.iter().filter(|_| at.is_none()) {
        let found = match size {
            Some(size) => check_size(table, path, *size).await,
            None => size_of(table, path).await.map(drop),
        };
        report.note(path, None, found);
    }
    for (marker, loss) in table.landed_markers().await? {
        report.note(&marker, None, loss);
    }
    Ok(report)
}

/// A manifest's location, whether it is sound, and its live files if they can be read.
async fn check_manifest(
    table: &Table,
    manifest: ManifestFile,
) -> (String, Result<()>, Vec<DataFile>) {
    let path = manifest.path.clone();
    let size = check_size(table, &path, manifest.length).await;
    match live_files(table, vec![manifest]).await {
        Ok(files) => (path, size, files),
        Err(error) => (path, size.and(Err(error)), Vec::new()),
    }
}

async fn check_file(table: &Table, file: &DataFile) -> Result<()> {
    check_size(table, &file.path, file.size).await?;
    if file.format == FileFormat::Puffin {
        let blob = table.fetch(&file.path, file.vector_range()?).await?;
        return read_vector(&blob, file.record_count).map(drop);
    }
    match table.rows_in_footer(file).await? {
        rows if rows == file.record_count => Ok(()),
        rows => Err(Error::corrupt(format!(
            "there are {rows} rows, and the manifest says {}",
            file.record_count
        ))),
    }
}

async fn size_of(table: &Table, path: &str) -> Result<u64> {
    table.files().size(path).await?.ok_or_else(|| Error::new(ErrorKind::NotFound, path))
}

async fn check_size(table: &Table, path: &str, stated: u64) -> Result<()> {
    match size_of(table, path).await? {
        size if size == stated => Ok(()),
        size => Err(Error::corrupt(format!("there are {size} bytes, and the table says {stated}"))),
    }
}
