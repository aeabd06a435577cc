//! Deletes rows by position in one attempt, on top of the deletes that the head already has.
//!
//! Each delete file names one data file, and holds no row that another holds. So it leaves the table
//! with its data file, and a snapshot's totals give the true row count, on which some engines rely.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::Result;
use calve_core::deletes::{DeleteIndex, Positions, ScanTask};
use calve_core::iceberg::spec::FormatVersion;
use calve_core::manifest::{Content, DataFile, FileId, ManifestEntry};

use super::edit::Edit;
use crate::Table;
use crate::deleted::DeletedRows;

/// A new delete file takes in each older one that has at most this many times its rows. A data file
/// therefore has one delete file for each such step in size.
const GROWTH: u64 = 8;

/// A delete file with at most this many rows costs less to merge than to keep apart.
const FEW_ROWS: u64 = 4096;

/// The position delete files that the attempts at one commit have written.
#[derive(Default)]
pub(super) struct WrittenDeletes {
    pub paths: Vec<String>,
    /// The last one for each data file, with its rows. Writing them all again after every conflict
    /// would lose every race against a writer that has fewer.
    last: HashMap<String, (DataFile, Arc<Positions>)>,
}

impl WrittenDeletes {
    fn find(&self, data: &DataFile, rows: &Positions, is_vector: bool) -> Option<DataFile> {
        let (file, written) = self.last.get(&data.path)?;
        (**written == *rows && file.content_offset.is_some() == is_vector).then(|| file.clone())
    }
}

/// Returns `rows` with the rows of the delete files that their new file replaces, and those files. A
/// deletion vector must replace all position deletes.
fn merge(
    mut rows: Positions,
    DeletedRows { mut file_scoped, shared, .. }: DeletedRows,
    is_vector: bool,
) -> (Positions, Vec<FileId>) {
    let mut replaced = Vec::new();
    file_scoped.sort_by_key(|(file, _)| file.record_count);
    for (file, positions) in file_scoped {
        if is_vector || file.record_count <= FEW_ROWS.max(GROWTH * rows.len()) {
            rows |= &*positions;
            replaced.push(file.id());
        }
    }
    (if is_vector { rows | &*shared } else { rows }, replaced)
}

impl Edit {
    /// Deletes the given rows of each task's file, and returns how many of them were live.
    pub(super) async fn delete_rows(
        &mut self,
        table: &Table,
        mut rows: Vec<(ScanTask, Positions)>,
        written: &mut WrittenDeletes,
    ) -> Result<u64> {
        rows.retain(|(_, positions)| !positions.is_empty());
        let is_vector = table.metadata().format_version() >= FormatVersion::V3;
        let (tasks, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let mut rows = rows.into_iter();
        let mut replaced = HashSet::new();
        let mut count = 0;
        for tasks in table.scan().portions(tasks) {
            let deleted = table.cached_deleted_rows(&tasks).await?;
            let (mut ready, mut unwritten) = (Vec::new(), Vec::new());
            for ((task, deleted), rows) in tasks.into_iter().zip(deleted).zip(rows.by_ref()) {
                let live = deleted.live_among(rows);
                if live.is_empty() {
                    continue;
                }
                count += live.len();
                let (mut rows, mut older) = merge(live.clone(), deleted, is_vector);
                let find = |rows: &Positions| written.find(&task.file, rows, is_vector);
                // A file that takes in no other stays valid when a rival merges those.
                if !is_vector && written.last.contains_key(&task.file.path) && find(&rows).is_none()
                {
                    (rows, older) = (live, Vec::new());
                }
                replaced.extend(older);
                match find(&rows) {
                    Some(delete) => ready.push((delete, Arc::new(rows))),
                    None => unwritten.push((task.file, Arc::new(rows))),
                }
            }
            let new = table.write_position_deletes(unwritten.clone()).await?;
            for (delete, (data, rows)) in new.into_iter().zip(unwritten) {
                written.paths.push(delete.path.clone());
                written.last.insert(data.path, (delete.clone(), rows.clone()));
                ready.push((delete, rows));
            }
            for (delete, rows) in ready {
                table.cache_written_deletes(&delete, rows, &replaced);
                self.added.push(ManifestEntry::added(self.snapshot_id, delete));
            }
        }
        self.remove(table, replaced).await.map(|()| count)
    }

    /// Turns the position delete files among a writer's files into deletion vectors, if the table has
    /// been upgraded to format v3 since they were written.
    pub(super) async fn upgrade_own_deletes(
        &mut self,
        table: &Table,
        written: &mut WrittenDeletes,
    ) -> Result<()> {
        let is_outdated = |ManifestEntry { file, .. }: &mut ManifestEntry| {
            table.metadata().format_version() >= FormatVersion::V3
                && file.content == Content::PositionDeletes
                && file.content_offset.is_none()
        };
        let outdated = Vec::from_iter(self.added.extract_if(.., is_outdated));
        if outdated.is_empty() {
            return Ok(());
        }
        let index = DeleteIndex::new(table.metadata(), outdated);
        let data = self.added.iter().filter(|entry| entry.file.content == Content::Data);
        let mut tasks = Vec::from_iter(data.map(|entry| index.task(entry.clone())));
        let rows = table.deleted_rows(&tasks).await?;
        tasks.iter_mut().for_each(|task| task.position_deletes.clear());
        self.delete_rows(table, tasks.into_iter().zip(rows).collect(), written).await.map(drop)
    }
}
