//! Tables and files as the inputs of a query.

use std::sync::Arc;

use async_trait::async_trait;
use calve_core::iceberg::spec::Schema;
use calve_core::{Error, Result};
use calve_ingest::SourceRows;
use calve_table::{Scan, ScanTask};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, stream};

use super::{Batches, Input, Opened, Readable, Request, all_of, view_of};

/// The assumed size of a row. It estimates a file's row count, by which the smaller side of a join
/// is chosen.
const ESTIMATED_ROW_BYTES: u64 = 50;

/// A scan of fewer rows than this is not split among cores, and is read in the order of its files.
const MIN_ROWS_TO_SPLIT: u64 = 200_000;

/// A scan, and the tasks that it is to read.
struct PlannedScan {
    scan: Scan,
    tasks: Vec<ScanTask>,
}

/// One or more scans of a table, which have the same columns.
pub(crate) struct TableRows {
    pub scans: Vec<Scan>,
    pub schema: Arc<Schema>,
    view: SchemaRef,
}

impl TableRows {
    pub fn new(scans: Vec<Scan>, schema: Arc<Schema>) -> Result<Self> {
        Ok(Self { view: view_of(&schema)?, scans, schema })
    }

    /// Returns `scan` with only the columns at the indices `wanted`, and pruned by `filters`.
    pub fn project_and_prune(scan: Scan, wanted: &[usize], filters: &[Expr]) -> Result<Scan> {
        let schema = scan.table_schema().clone();
        let fields = wanted.iter().filter_map(|index| schema.as_struct().fields().get(*index));
        let names = Vec::from_iter(fields.map(|field| &field.name));
        scan.prune(&all_of(filters, &schema))?.select(&names)
    }
}

/// Splits `tasks` into one partition for each core, if the tasks have many rows and split evenly.
/// Each core then works on the rows that it has just decoded. Otherwise returns `None`, and one scan
/// decodes on all cores and reads the delete files once.
fn split_among_cores(
    scan: &Scan,
    tasks: &[ScanTask],
    cores: usize,
) -> Option<Vec<Vec<PlannedScan>>> {
    let mut tasks = tasks.to_vec();
    let mut shares = vec![(0, Vec::new()); cores];
    let total: u64 = tasks.iter().map(|task| task.file.record_count).sum();
    if cores == 1
        || total < MIN_ROWS_TO_SPLIT
        || tasks.iter().any(|task| !task.equality_deletes.is_empty())
    {
        return None;
    }
    tasks.sort_by_key(|task| std::cmp::Reverse(task.file.record_count));
    for task in tasks {
        let (rows, assigned) = shares.iter_mut().min_by_key(|(rows, _)| *rows)?;
        *rows += task.file.record_count;
        assigned.push(task);
    }
    let is_even = shares.iter().all(|(rows, _)| rows * cores as u64 <= total + total / 4);
    let scan = scan.clone().shared_among(cores);
    is_even.then(|| {
        shares
            .into_iter()
            .map(|(_, tasks)| vec![PlannedScan { scan: scan.clone(), tasks }])
            .collect()
    })
}

impl Opened {
    /// Makes the read of `tasks` on one core, so that the tasks keep their order and their indices.
    pub fn from_ordered_tasks(scan: Scan, tasks: Vec<ScanTask>) -> Self {
        Self::from_scans(vec![PlannedScan { scan, tasks }], false, 1)
    }

    /// Makes the read of each scan's tasks. The tasks' row count is exact only if the read is
    /// `unfiltered`.
    fn from_scans(scans: Vec<PlannedScan>, unfiltered: bool, cores: usize) -> Self {
        let tasks = || scans.iter().flat_map(|planned| &planned.tasks);
        let rows = tasks().map(|task| task.file.record_count as usize).sum();
        let is_exact = unfiltered && !tasks().any(ScanTask::has_deletes);
        let rows = if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) };
        let note = format!(", files={}", tasks().count());
        let shared = if let [PlannedScan { scan, tasks }] = &scans[..] {
            split_among_cores(scan, tasks, cores)
        } else {
            None
        };
        let partitions = shared.unwrap_or_else(|| vec![scans]);
        let parts = partitions.len();
        let start = move |part: usize| {
            let streams =
                partitions[part].iter().map(|PlannedScan { scan, tasks }| scan.read(tasks.clone()));
            Ok(stream::iter(streams.collect::<Result<Vec<_>>>()?).flatten().boxed())
        };
        Self { start: Box::new(start), parts, rows, note }
    }

    /// Returns this read with only the columns at the indices `wanted`.
    pub fn project(self, wanted: Vec<usize>) -> Self {
        let start = move |part| {
            let wanted = wanted.clone();
            let project =
                move |batch: Result<RecordBatch>| batch?.project(&wanted).map_err(Error::internal);
            Ok((self.start)(part)?.map(project).boxed())
        };
        Self { start: Box::new(start), parts: self.parts, rows: self.rows, note: self.note }
    }
}

#[async_trait]
impl Readable for TableRows {
    fn columns(&self) -> SchemaRef {
        self.view.clone()
    }

    fn prunable(&self) -> Option<&Schema> {
        Some(&self.schema)
    }

    async fn open(&self, Request { wanted, filters, limit, cores }: Request<'_>) -> Result<Opened> {
        let limit = limit.filter(|_| filters.is_empty());
        let mut planned = Vec::new();
        for scan in &self.scans {
            let mut scan = Self::project_and_prune(scan.clone(), wanted, filters)?;
            if let Some(limit) = limit {
                scan = scan.limit(limit as u64);
            }
            let tasks = scan.plan().await?;
            planned.push(PlannedScan { scan, tasks });
        }
        let cores = if limit.is_some() { 1 } else { cores };
        let mut opened = Opened::from_scans(planned, filters.is_empty() && limit.is_none(), cores);
        opened.note.extend(limit.map(|limit| format!(", limit={limit}")));
        Ok(opened)
    }
}

/// Rows that are read in full, with no filter or projection pushed down.
pub(crate) struct FileRows {
    view: SchemaRef,
    start: Arc<dyn Fn() -> Result<Batches> + Send + Sync>,
    rows: Precision<usize>,
}

impl FileRows {
    pub fn from_source(rows: SourceRows) -> Result<Self> {
        let estimate = rows.size().map(|bytes| (bytes / ESTIMATED_ROW_BYTES + 1) as usize);
        let view = view_of(rows.schema())?;
        let start = Arc::new(move || Ok(rows.batches()));
        Ok(Self { view, start, rows: estimate.map_or(Precision::Absent, Precision::Inexact) })
    }

    pub fn from_batch(schema: &Schema, batch: RecordBatch) -> Result<Self> {
        let view = view_of(schema)?;
        let rows = Precision::Exact(batch.num_rows());
        Ok(Self {
            view,
            start: Arc::new(move || Ok(stream::iter([Ok(batch.clone())]).boxed())),
            rows,
        })
    }

    /// Makes an empty input, for a query that is only planned against its schema.
    pub fn placeholder(name: &str, schema: &Schema) -> Result<Input> {
        let rows = Arc::new(Self::from_batch(schema, super::no_rows(schema)?)?);
        Ok(Input { name: name.to_owned(), rows })
    }
}

#[async_trait]
impl Readable for FileRows {
    fn columns(&self) -> SchemaRef {
        self.view.clone()
    }

    /// A stream cannot be read again. It is the only input with no estimate of its row count.
    fn is_repeatable(&self) -> bool {
        self.rows != Precision::Absent
    }

    async fn open(&self, Request { wanted, .. }: Request<'_>) -> Result<Opened> {
        let start = self.start.clone();
        let whole = Opened {
            start: Box::new(move |_| start()),
            parts: 1,
            rows: self.rows,
            note: String::new(),
        };
        Ok(whole.project(wanted.to_vec()))
    }
}
