//! Deletes rows by position in one attempt, on top of the deletes that the head already has.
//!
//! Each delete file names one data file, and holds no row that another holds. So it leaves the table
//! with its data file, and a snapshot's totals give the true row count, on which some engines rely.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::Result;
use calve_core::deletes::{Positions, ScanTask};
use calve_core::iceberg::spec::FormatVersion;
use calve_core::manifest::{FileId, ManifestEntry};

use super::edit::Edit;
use crate::Table;
use crate::deleted::DeletedRows;

/// A new delete file takes in each older one that has at most this many times its rows. A data file
/// therefore has one delete file for each such step in size.
const GROWTH: u64 = 8;

/// A delete file with at most this many rows costs less to merge than to keep apart.
const FEW_ROWS: u64 = 4096;

/// Adds to `rows` the rows of the delete files that their new file replaces, and lists those files
/// in `replaced`. A deletion vector must replace all position deletes.
fn merge(
    mut rows: Positions,
    DeletedRows { mut file_scoped, shared, .. }: DeletedRows,
    is_vector: bool,
    replaced: &mut HashSet<FileId>,
) -> Positions {
    file_scoped.sort_by_key(|(file, _)| file.record_count);
    for (file, positions) in file_scoped {
        if is_vector || file.record_count <= FEW_ROWS.max(GROWTH * rows.len()) {
            rows |= &*positions;
            replaced.insert(file.id());
        }
    }
    if is_vector { rows | &*shared } else { rows }
}

impl Edit {
    /// Deletes the given rows of each task's file, and returns how many of them were live. The paths
    /// of the new delete files are added to `written`.
    pub(super) async fn delete_rows(
        &mut self,
        table: &Table,
        mut rows: Vec<(ScanTask, Positions)>,
        written: &mut Vec<String>,
    ) -> Result<u64> {
        rows.retain(|(_, positions)| !positions.is_empty());
        let is_vector = table.metadata().format_version() >= FormatVersion::V3;
        let (tasks, rows): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let mut rows = rows.into_iter();
        let mut replaced = HashSet::new();
        let mut count = 0;
        for tasks in table.scan().portions(tasks) {
            let deleted = table.cached_deleted_rows(&tasks).await?;
            let mut deletes = Vec::new();
            for ((task, deleted), rows) in tasks.into_iter().zip(deleted).zip(rows.by_ref()) {
                let live = deleted.live_among(rows);
                if !live.is_empty() {
                    count += live.len();
                    deletes
                        .push((task.file, merge(live, deleted, is_vector, &mut replaced).into()));
                }
            }
            let positions = HashMap::<_, Arc<Positions>>::from_iter(
                deletes.iter().map(|(data, rows)| (Some(data.path.clone()), Arc::clone(rows))),
            );
            for delete in table.write_position_deletes(deletes).await? {
                let positions = positions[&delete.referenced_data_file].clone();
                table.cache_written_deletes(&delete, positions, &replaced);
                written.push(delete.path.clone());
                self.added.push(ManifestEntry::added(self.snapshot_id, delete));
            }
        }
        self.remove(table, replaced).await.map(|()| count)
    }
}
