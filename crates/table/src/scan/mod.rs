//! Scans: which snapshot, which rows, which columns.
//!
//! A scan is planned as a list of tasks, skipping manifests, partitions and files that cannot
//! match. Reading then skips row groups, leaves out deleted rows, and filters the remaining rows.

mod ahead;
mod blocks;
mod buckets;
mod budget;
mod deletes;
mod explain;
mod join;
mod read;
mod spill;

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
pub(crate) use blocks::BatchTransform;
#[cfg(panic = "abort")]
pub use blocks::undecodable_file;
use calve_core::deletes::{DeleteIndex, ScanTask};
use calve_core::filter::Filter;
use calve_core::iceberg::expr::Predicate;
use calve_core::iceberg::spec::{Schema, Snapshot};
use calve_core::manifest::{Content, ManifestEntry, ManifestFile};
use calve_core::snapshot::check_additions;
use calve_core::{Error, Result, Setting, message};
pub(crate) use deletes::DeletedPositions;
pub use explain::{PruningDecision, ScanExplanation};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
pub(crate) use join::{KeyJoin, Ranks};
pub(crate) use read::Selection;
pub use spill::FileSpill;

use crate::follow::gap_if_missing;
use crate::{At, Table};

/// A read of one snapshot.
#[derive(Clone)]
pub struct Scan {
    table: Table,
    snapshot: Option<Arc<Snapshot>>,
    schema: Arc<Schema>,
    filter: Filter,
    /// The selected columns, as indexes into `schema`, or `None` for all columns.
    columns: Option<Vec<usize>>,
    limit: Option<u64>,
    /// Whether to read only the files that the snapshot added.
    is_incremental: bool,
    /// Whether the filter only skips files and blocks.
    only_prunes: bool,
    /// Whether the result ends in the columns `_task` and `_pos`.
    has_row_positions: bool,
    is_inline: bool,
}

impl Scan {
    pub(crate) fn new(table: Table) -> Self {
        let snapshot = table.head().cloned();
        let schema = table.metadata().schema().clone();
        Self {
            table,
            snapshot,
            schema,
            filter: Filter::default(),
            columns: None,
            limit: None,
            is_incremental: false,
            only_prunes: false,
            has_row_positions: false,
            is_inline: false,
        }
    }

    /// Starts afresh at another point in history. Narrow the scan after this, not before.
    pub fn at(self, at: &At) -> Result<Self> {
        let (snapshot, schema) = self.table.resolve(at)?;
        Ok(Self { snapshot, schema, ..Self::new(self.table) })
    }

    pub(crate) fn with_snapshot(
        self,
        snapshot: Option<Arc<Snapshot>>,
        is_incremental: bool,
    ) -> Self {
        Self { snapshot, is_incremental, ..self }
    }

    pub(crate) fn with_schema(self, schema: Arc<Schema>) -> Self {
        Self { schema, ..self }
    }

    /// Adds the columns `_row_id` and `_last_updated_sequence_number`, which format v3 keeps for
    /// each row. Narrow the scan after this, not before.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn with_lineage(self) -> Result<Self> {
        Ok(Self { schema: Arc::new(calve_core::lineage::with_lineage(&self.schema)?), ..self })
    }

    /// The schema against which filters and column names are read.
    pub fn table_schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// Returns the best error for `text`, which names columns and was refused with `error`. A
    /// column of an unsupported type is absent from the schema, so the error about its type is more
    /// useful.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn refusal(&self, text: &str, error: Error) -> Error {
        let checked = self.table.metadata().check_columns_readable(self.schema.schema_id(), text);
        checked.err().unwrap_or(error)
    }

    /// Keeps only the rows for which `predicate` is true, and that pass any earlier filter.
    pub fn filter(self, predicate: &Predicate) -> Result<Self> {
        let filter = self.filter.and(Filter::bind(predicate, &self.schema)?);
        Ok(Self { filter, only_prunes: false, ..self })
    }

    /// Skips the files and the blocks in which `predicate` is true of no row, and keeps all rows of
    /// the other blocks. This is for a caller that filters each row anyway.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn prune(self, predicate: &Predicate) -> Result<Self> {
        Ok(Self { filter: Filter::bind(predicate, &self.schema)?, only_prunes: true, ..self })
    }

    /// Adds the columns `_task` and `_pos`: each row's task index and its position in the file.
    pub(crate) fn with_row_positions(self) -> Self {
        Self { has_row_positions: true, ..self }
    }

    /// Makes this one of `readers` scans that share the memory, each of which decodes on the thread
    /// that polls it. This is for a query engine that divides the tasks among its own threads.
    #[must_use]
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn shared_among(self, readers: usize) -> Self {
        let table = self.table.with_share(self.table.context.memory() / readers.max(1) as u64);
        Self { table, is_inline: true, ..self }
    }

    /// Keeps only these top-level columns, in this order.
    pub fn select(self, names: &[impl AsRef<str>]) -> Result<Self> {
        let mut columns = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            match self.schema.as_struct().fields().iter().position(|field| field.name == name) {
                Some(at) if !columns.contains(&at) => columns.push(at),
                Some(_) => {
                    return Err(Error::invalid(format!("column {name:?} is asked for twice")));
                }
                None => return Err(Error::invalid(format!("there is no column {name:?}"))),
            }
        }
        Ok(Self { columns: Some(columns), ..self })
    }

    /// Stops after this many rows.
    #[must_use]
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// The columns of the result.
    pub fn schema(&self) -> Result<Schema> {
        self.project(&self.selected()?)
    }

    fn selected(&self) -> Result<Vec<usize>> {
        match (&self.columns, self.table.metadata().unsupported_columns(self.schema.schema_id())) {
            (Some(columns), _) => Ok(columns.clone()),
            (None, []) => Ok((0..self.schema.as_struct().fields().len()).collect()),
            (None, [(name, ty), ..]) => Err(Error::unsupported(format!(
                "column {name:?} is of type {ty}, which Calve cannot read"
            ))
            .with_advice(message![
                "Name the other columns with ",
                Setting::Columns,
                "."
            ])),
        }
    }

    fn project(&self, columns: &[usize]) -> Result<Schema> {
        let fields = columns.iter().map(|at| self.schema.as_struct().fields()[*at].clone());
        Schema::builder().with_fields(fields).build().map_err(Error::internal)
    }

    /// Returns a task for each file that may hold matching rows, oldest first.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn plan(&self) -> Result<Vec<ScanTask>> {
        self.plan_with(None).await.map_err(gap_if_missing(self.adder()))
    }

    /// As [`plan`](Self::plan), for inspecting a damaged table. Skips the data manifests that
    /// cannot be read, and returns their errors. Delete manifests are never skipped.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn plan_readable(&self) -> Result<(Vec<ScanTask>, Vec<Error>)> {
        let mut damage = Vec::new();
        match self.plan().await {
            Ok(tasks) => Ok((tasks, damage)),
            Err(_) => Ok((self.plan_with(Some(&mut damage)).await?, damage)),
        }
    }

    /// The id of the snapshot whose added files are read, if the scan is incremental.
    fn adder(&self) -> Option<i64> {
        self.snapshot
            .as_ref()
            .filter(|_| self.is_incremental)
            .map(|snapshot| snapshot.snapshot_id())
    }

    async fn plan_with(&self, damage: Option<&mut Vec<Error>>) -> Result<Vec<ScanTask>> {
        let Some(snapshot) = &self.snapshot else { return Ok(Vec::new()) };
        let mut manifests = Vec::new();
        let mut by_spec = HashMap::new();
        let adder = self.adder();
        let all = self.table.manifests(snapshot).await?;
        if self.is_incremental {
            check_additions(snapshot, &all)?;
        }
        let is_read =
            |m: &ManifestFile| adder.is_none_or(|id| m.added_snapshot_id == id && !m.has_deletes);
        for manifest in all.into_iter().rev().filter(is_read) {
            let spec = self.table.metadata().spec_by_id(manifest.spec_id)?;
            let partitions =
                by_spec.entry(manifest.spec_id).or_insert_with(|| self.filter.project(spec));
            if manifest.may_have_live_files() && partitions.may_match_manifest(&manifest) {
                manifests.push(manifest);
            }
        }
        let (deletes, data): (Vec<ManifestFile>, _) =
            manifests.into_iter().partition(|m| m.has_deletes);
        let filters = Arc::new((self.filter.clone(), by_spec));
        // The metrics of a delete file may cover columns that are not equality fields, so they are
        // not used for pruning.
        let if_wanted = move |entry: ManifestEntry| {
            let (rows, by_spec) = &*filters;
            let file = &entry.file;
            let is_wanted = entry.is_live()
                && adder.is_none_or(|id| entry.snapshot_id == id)
                && by_spec[&file.spec_id].may_match(&file.partition)
                && (file.content != Content::Data || rows.may_match_file(file));
            is_wanted.then_some(entry)
        };
        let deletes = self.table.entries(deletes, if_wanted.clone()).await?;
        let index = Arc::new(DeleteIndex::new(self.table.metadata(), deletes));
        let task = move |entry| if_wanted(entry).map(|entry| index.task(entry));
        let mut tasks = Vec::new();
        if let Some(damage) = damage {
            for manifest in data {
                let found = self.table.entries(vec![manifest], task.clone()).await;
                tasks.extend(found.map_err(|error| damage.push(error)).into_iter().flatten());
            }
        } else {
            tasks = self.table.entries(data, task).await?;
        }
        tasks.sort_by_key(|task| task.sequence_number);
        Ok(tasks)
    }

    /// The matching rows.
    pub async fn batches(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        Ok(self.read(self.plan().await?)?.map_err(gap_if_missing(self.adder())).boxed())
    }

    /// How many rows match. With no filter, data files are read only for the keys of equality
    /// deletes.
    pub async fn count(&self) -> Result<u64> {
        if self.filter.is_empty() {
            let mut rows = 0;
            for tasks in self.portions(self.plan().await?) {
                let deleted = self.table.deleted_rows(&tasks).await?;
                rows += tasks
                    .iter()
                    .zip(deleted)
                    .map(|(t, d)| t.file.record_count - d.len())
                    .sum::<u64>();
            }
            return Ok(rows.min(self.limit.unwrap_or(u64::MAX)));
        }
        let batches = Self { columns: Some(Vec::new()), ..self.clone() }.batches().await?;
        batches.try_fold(0, |rows, batch| async move { Ok(rows + batch.num_rows() as u64) }).await
    }
}
