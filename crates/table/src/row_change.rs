//! Row-level operations: deletes and replaces rows by file and position, as `DELETE`, `UPDATE` and
//! `MERGE` do.
//!
//! The caller finds the rows, and the table's properties choose copy-on-write or merge-on-read. The
//! commit fails if a file that loses rows has changed since it was read, so no row comes back or is
//! duplicated.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use calve_core::deletes::{Positions, ScanTask};
use calve_core::filter::Filter;
use calve_core::iceberg::expr::Predicate;
use calve_core::iceberg::spec::{FormatVersion, Schema, Snapshot};
use calve_core::lineage::with_lineage;
use calve_core::manifest::{DataFile, ManifestEntry};
use calve_core::properties::{RowOperation, RowPolicy};
use calve_core::{Error, ErrorKind, Result};
use futures::stream::{self, StreamExt};

use crate::commit::{Purpose, Rewrite, Searched};
use crate::live::LiveFiles;
use crate::scan::Selection;
use crate::write::Target;
use crate::{Commit, Scan, Table, Writer};

/// A row-level operation on the table version that it was started from.
///
/// Call [`search`](Self::search) once, read the returned tasks with [`scan`](Self::scan), and
/// [`delete`](Self::delete) rows by task and position. New rows go to a [`writer`](Self::writer).
#[derive(Clone)]
pub struct RowChange {
    table: Table,
    policy: RowPolicy,
    live: Arc<LiveFiles>,
    schema: Arc<Schema>,
    filter: Option<Filter>,
    /// The file of each task, with the rows to delete from it.
    found: Vec<(ManifestEntry, Positions)>,
    /// The files that are dropped whole, without being read.
    dropped: Vec<ManifestEntry>,
}

/// What a [`RowChange`] has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RowsChanged {
    /// How many rows were deleted or replaced.
    pub deleted: u64,
    /// The new snapshot, unless nothing changed.
    pub snapshot: Option<Arc<Snapshot>>,
}

impl Table {
    /// Starts a row-level operation, with the write mode and isolation level that the table's
    /// properties set for `operation`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn change_rows(&self, operation: RowOperation) -> Result<RowChange> {
        self.check_writable()?;
        let policy = self.metadata().properties().row_policy(operation)?;
        let schema = match self.metadata().format_version() {
            FormatVersion::V1 if !policy.copies_on_write => {
                return Err(Error::invalid("merge-on-read needs format version 2 or 3"));
            }
            FormatVersion::V3 => Arc::new(with_lineage(self.schema())?),
            _ => self.schema().clone(),
        };
        let table = self.clone();
        let live = self.live_files().await?;
        let (found, dropped) = Default::default();
        Ok(RowChange { table, policy, live, schema, filter: None, found, dropped })
    }
}

impl RowChange {
    /// The table's columns. From format v3 on, `_row_id` and `_last_updated_sequence_number`
    /// follow. A row that replaces another row is written with the replaced row's `_row_id`.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// Returns a scan of the columns in [`schema`](Self::schema). Each batch from [`Scan::read`]
    /// ends in two more columns of type long: `_task`, the index of the row's task, and `_pos`, the
    /// row's position in that task's file.
    pub fn scan(&self) -> Scan {
        self.table.scan().with_schema(self.schema.clone()).with_row_positions()
    }

    /// Returns a task for each file that may hold rows for which `predicate` is true. `deletes_all`
    /// says that all such rows will be deleted. A file that holds only such rows is then dropped,
    /// and gets no task.
    pub fn search(&mut self, predicate: &Predicate, deletes_all: bool) -> Result<Vec<ScanTask>> {
        let metadata = self.table.metadata();
        let filter = Filter::bind(predicate, &self.schema)?;
        if self.filter.replace(filter.clone()).is_some() {
            return Err(Error::invalid("a change of rows can search only once"));
        }
        for entry in self.live.matching(metadata, &filter) {
            let spec = metadata.spec_by_id(entry.file.spec_id)?;
            if deletes_all && filter.must_match_file(&entry.file, spec) {
                self.dropped.push(entry.clone());
            } else {
                self.found.push((entry.clone(), Positions::new()));
            }
        }
        let index = self.live.index(metadata);
        Ok(self.found.iter().map(|(entry, _)| index.task(entry.clone())).collect())
    }

    /// Deletes the row at `position` of a task's file. Returns false if the row was already
    /// deleted.
    pub fn delete(&mut self, task: usize, position: u64) -> Result<bool> {
        match self.found.get_mut(task) {
            Some((entry, rows)) if position < entry.file.record_count => Ok(rows.insert(position)),
            _ => Err(Error::invalid(format!("task {task} has no row {position}"))),
        }
    }

    /// A writer for the new rows. Pass it to [`finish`](Self::finish).
    pub fn writer(&self) -> Result<Writer> {
        Writer::new(
            &self.table,
            Target { schema: self.schema.clone(), ..Target::rows(&self.table)? },
        )
    }

    /// Writes position deletes, or copies the rows that stay, and adds the new files to `files`.
    /// Returns the number of deleted rows, and the paths of the data files to remove.
    async fn write(
        &self,
        inputs: &[(&ManifestEntry, Option<&Positions>)],
        writer: &mut Writer,
        files: &mut Vec<DataFile>,
    ) -> Result<(u64, HashSet<String>)> {
        let table = &self.table;
        let index = self.live.index(self.table.metadata());
        let lost: HashMap<_, _> = inputs.iter().map(|(e, rows)| (&e.file.path, *rows)).collect();
        let tasks = inputs.iter().map(|(entry, _)| index.task((*entry).clone()));
        let scan = table.with_share(table.context.memory() / 2).scan();
        let scan = scan.with_schema(self.schema.clone());
        let mut count = 0;
        let mut removed = HashSet::new();
        for tasks in scan.portions(tasks.collect()) {
            let earlier = table.deleted_rows(&tasks).await?;
            let mut copies = vec![];
            let mut deletes = vec![];
            for (task, earlier) in tasks.into_iter().zip(earlier) {
                let gone = lost[&task.file.path].map(|rows| rows | &earlier);
                let gone = gone.filter(|rows| rows.len() < task.file.record_count);
                count +=
                    gone.as_ref().map_or(task.file.record_count, Positions::len) - earlier.len();
                match gone {
                    Some(rows) if !self.policy.copies_on_write => {
                        deletes.push((task.file, Arc::new(rows)))
                    }
                    rows => {
                        removed.insert(task.file.path.clone());
                        copies.extend(rows.map(|rows| Selection::without(task, rows)));
                    }
                }
            }
            files.extend(table.write_position_deletes(deletes).await?);
            writer.write_all(scan.read_selections(stream::iter(copies).map(Ok).boxed())?).await?;
        }
        files.extend(writer.finish().await?);
        Ok((count, removed))
    }

    /// Commits the deletes and the rows of `writer` in one snapshot, unless `interrupt` completes
    /// before the files are written. A [conflict](ErrorKind::Conflict) changes nothing.
    pub async fn finish(
        &self,
        mut writer: Writer,
        interrupt: impl Future<Output = Error>,
    ) -> Result<RowsChanged> {
        let changed = self.found.iter().filter(|(_, rows)| !rows.is_empty());
        let inputs = changed.map(|(entry, rows)| (entry, Some(rows)));
        let inputs = Vec::from_iter(inputs.chain(self.dropped.iter().map(|entry| (entry, None))));
        let mut table = self.table.clone();
        let mut files = Vec::new();
        let written = {
            let work = std::pin::pin!(self.write(&inputs, &mut writer, &mut files));
            match futures::future::select(std::pin::pin!(interrupt), work).await {
                futures::future::Either::Left((error, _)) => Err(error),
                futures::future::Either::Right((written, _)) => written,
            }
        };
        writer.abort().await;
        let (deleted, removed) = match written {
            Ok(written) => written,
            Err(error) => {
                table.discard(files).await;
                return Err(error);
            }
        };
        if inputs.is_empty() && files.is_empty() {
            return Ok(RowsChanged { deleted, snapshot: None });
        }
        let entries = Vec::from_iter(inputs.iter().map(|(entry, _)| *entry));
        let basis = table
            .new_rewrite_task(&entries, &self.live.index(table.metadata()), 0)?
            .basis(Vec::new());
        let searched = self.filter.clone().filter(|_| self.policy.is_serializable).map(|filter| {
            let all = self.found.iter().map(|(entry, _)| entry).chain(&self.dropped);
            Searched { filter, files: all.map(|entry| entry.file.path.clone()).collect() }
        });
        let purpose = Purpose::Rows { removed, searched };
        let rewrite = Some(Rewrite { purpose, parts: vec![basis], order: None });
        match table.commit_as_is(Commit { files, rewrite, ..Commit::default() }).await {
            Err(error) if error.kind() == ErrorKind::Conflict => {
                Err(error.with_hint("Nothing was changed. Run the statement again."))
            }
            outcome => Ok(RowsChanged { deleted, snapshot: Some(outcome?) }),
        }
    }
}
