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

/// For a guess at the rows of a file, by which the smaller side of a join is chosen.
const USUAL_ROW_BYTES: u64 = 50;

/// Fewer rows than this are read in the order of their files.
const SHARED_ROWS: u64 = 200_000;

/// Scans, each with the tasks that it is to read.
type Reads = Vec<(Scan, Vec<ScanTask>)>;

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

    /// `scan` with only the columns of `schema` at `wanted`, and pruned by `filters`.
    pub fn narrowed(scan: Scan, wanted: &[usize], filters: &[Expr]) -> Result<Scan> {
        let schema = scan.table_schema().clone();
        let fields = wanted.iter().filter_map(|at| schema.as_struct().fields().get(*at));
        let names = Vec::from_iter(fields.map(|field| &field.name));
        scan.prune(&all_of(filters, &schema))?.select(&names)
    }
}

/// `tasks` dealt out to `cores`, if they are many rows and can be shared evenly. Each core then works
/// on what it has just decoded. Otherwise one scan decodes on all cores, and reads deletes once.
fn shares(scan: &Scan, tasks: &[ScanTask], cores: usize) -> Option<Vec<Reads>> {
    let (mut tasks, mut shares) = (tasks.to_vec(), vec![(0, Vec::new()); cores]);
    let total: u64 = tasks.iter().map(|task| task.file.record_count).sum();
    if cores == 1
        || total < SHARED_ROWS
        || tasks.iter().any(|task| !task.equality_deletes.is_empty())
    {
        return None;
    }
    tasks.sort_by_key(|task| std::cmp::Reverse(task.file.record_count));
    for task in tasks {
        let (rows, own) = shares.iter_mut().min_by_key(|(rows, _)| *rows)?;
        *rows += task.file.record_count;
        own.push(task);
    }
    let is_even = shares.iter().all(|(rows, _)| rows * cores as u64 <= total + total / 4);
    let scan = scan.clone().shared_among(cores);
    is_even.then(|| shares.into_iter().map(|(_, own)| vec![(scan.clone(), own)]).collect())
}

impl Opened {
    /// The read of each scan's tasks. Their rows are all there are only if it is `unfiltered`.
    /// With one core, they keep their order and their places.
    pub fn of_tasks(parts: Reads, unfiltered: bool, cores: usize) -> Self {
        let tasks = || parts.iter().flat_map(|(_, tasks)| tasks);
        let rows = tasks().map(|task| task.file.record_count as usize).sum();
        let is_exact = unfiltered && !tasks().any(ScanTask::has_deletes);
        let rows = if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) };
        let note = format!(", files={}", tasks().count());
        let shared =
            if let [(scan, tasks)] = &parts[..] { shares(scan, tasks, cores) } else { None };
        let all = shared.unwrap_or_else(|| vec![parts]);
        let parts = all.len();
        let start = move |part: usize| {
            let each = all[part].iter().map(|(scan, tasks)| scan.read(tasks.clone()));
            Ok(stream::iter(each.collect::<Result<Vec<_>>>()?).flatten().boxed())
        };
        Self { start: Box::new(start), parts, rows, note }
    }

    /// This read with only the columns at `wanted`.
    pub fn projected(self, wanted: Vec<usize>) -> Self {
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
        let (mut parts, limit) = (Vec::new(), limit.filter(|_| filters.is_empty()));
        for scan in &self.scans {
            let mut scan = Self::narrowed(scan.clone(), wanted, filters)?;
            if let Some(limit) = limit {
                scan = scan.limit(limit as u64);
            }
            parts.push((scan.clone(), scan.plan().await?));
        }
        let cores = if limit.is_some() { 1 } else { cores };
        let mut opened = Opened::of_tasks(parts, filters.is_empty() && limit.is_none(), cores);
        opened.note.extend(limit.map(|limit| format!(", limit={limit}")));
        Ok(opened)
    }
}

/// Rows that come whole, with nothing to skip.
pub(crate) struct FileRows {
    view: SchemaRef,
    start: Arc<dyn Fn() -> Result<Batches> + Send + Sync>,
    rows: Precision<usize>,
}

impl FileRows {
    pub fn of_source(rows: SourceRows) -> Result<Self> {
        let guess = rows.size().map(|bytes| (bytes / USUAL_ROW_BYTES + 1) as usize);
        let view = view_of(rows.schema())?;
        let start = Arc::new(move || Ok(rows.batches()));
        Ok(Self { view, start, rows: guess.map_or(Precision::Absent, Precision::Inexact) })
    }

    pub fn of_batch(schema: &Schema, batch: RecordBatch) -> Result<Self> {
        let (view, rows) = (view_of(schema)?, Precision::Exact(batch.num_rows()));
        Ok(Self {
            view,
            start: Arc::new(move || Ok(stream::iter([Ok(batch.clone())]).boxed())),
            rows,
        })
    }

    /// A table that is only planned against.
    pub fn placeholder(name: &str, schema: &Schema) -> Result<Input> {
        let rows = Arc::new(Self::of_batch(schema, super::no_rows(schema)?)?);
        Ok(Input { name: name.to_owned(), rows })
    }
}

#[async_trait]
impl Readable for FileRows {
    fn columns(&self) -> SchemaRef {
        self.view.clone()
    }

    /// Only files have a size from which to guess at their rows.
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
        Ok(whole.projected(wanted.to_vec()))
    }
}
