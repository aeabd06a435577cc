//! A DataFusion `TableProvider` for anything that Calve can read.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use calve_core::iceberg::spec::Schema;
use calve_core::{Error, Result};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Statistics, internal_err};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown as Pushdown, TableType};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::lock::Mutex;
use futures::{StreamExt, TryStreamExt};

use super::Batches;
use super::long_rows::Restart;
use super::pushdown::to_predicate;
use super::view::apply_view;
use crate::error::into_datafusion_error;
use crate::query::Spelling;

/// A table of a query, under the name that the query has for it.
pub(crate) struct Input {
    pub name: String,
    pub rows: Arc<dyn Readable>,
}

#[async_trait]
pub(crate) trait Readable: Send + Sync {
    /// The columns, as [`view_of`](super::view_of) returns them.
    fn columns(&self) -> SchemaRef;

    /// The schema against which filters can prune files, if the input supports pruning.
    fn prunable(&self) -> Option<&Schema> {
        None
    }

    /// Whether a second read returns the same rows as the first. That is not true of a pipe.
    fn is_repeatable(&self) -> bool {
        true
    }

    async fn open(&self, request: Request<'_>) -> Result<Opened>;
}

/// A request to read the columns at `wanted`. The read may return rows that fail `filters`, and
/// more rows than `limit`.
pub(crate) struct Request<'a> {
    pub wanted: &'a [usize],
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
    /// The maximum number of partitions that the read may have.
    pub cores: usize,
}

/// A read that can be started any number of times.
pub(crate) struct Opened {
    /// Starts reading the partition with this index.
    pub start: Box<dyn Fn(usize) -> Result<Batches> + Send + Sync>,
    pub parts: usize,
    pub rows: Precision<usize>,
    /// The text that `EXPLAIN` adds to the scan's line.
    pub note: String,
}

pub(super) struct InputProvider {
    input: Input,
    view: SchemaRef,
    /// The reads opened so far. A query that [restarts](super::long_rows) requests the same reads
    /// again.
    opened: Mutex<Vec<(RequestKey, Arc<Opened>)>>,
}

/// The parts of a [`Request`] that identify a read.
#[derive(PartialEq)]
struct RequestKey {
    columns: Vec<usize>,
    filters: Vec<Expr>,
    limit: Option<usize>,
}

impl InputProvider {
    pub fn new(input: Input, spelling: &Spelling) -> Self {
        Self { view: spelling.respell(&input.rows.columns()), input, opened: Mutex::default() }
    }

    async fn open(&self, request: Request<'_>) -> Result<Arc<Opened>> {
        let key = RequestKey {
            columns: request.wanted.to_vec(),
            filters: request.filters.to_vec(),
            limit: request.limit,
        };
        let mut all = self.opened.lock().await;
        if let Some((_, opened)) = all.iter().find(|(known, _)| *known == key) {
            return Ok(opened.clone());
        }
        let opened = Arc::new(self.input.rows.open(request).await?);
        all.push((key, opened.clone()));
        Ok(opened)
    }
}

impl fmt::Debug for InputProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.input.name)
    }
}

#[async_trait]
impl TableProvider for InputProvider {
    fn schema(&self) -> SchemaRef {
        self.view.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Calve skips files and row groups, and DataFusion tests the rows.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<Pushdown>> {
        let prunes = |filter| to_predicate(filter, self.input.rows.prunable()?);
        let support = |filter| prunes(filter).map_or(Pushdown::Unsupported, |_| Pushdown::Inexact);
        Ok(filters.iter().copied().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.view.fields().len()).collect());
        let request = Request {
            wanted: &wanted,
            filters,
            limit,
            cores: session.config().target_partitions(),
        };
        let opened = self.open(request).await.map_err(into_datafusion_error)?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(self.view.project(&wanted)?.into()),
            Partitioning::UnknownPartitioning(opened.parts),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(ScanExec {
            name: self.input.name.clone(),
            opened,
            is_repeatable: self.input.rows.is_repeatable(),
            properties: properties.into(),
        }))
    }
}

pub(super) struct ScanExec {
    name: String,
    opened: Arc<Opened>,
    pub is_repeatable: bool,
    properties: Arc<PlanProperties>,
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = self.schema();
        let columns = Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()));
        write!(f, "Scan: {}, columns=[{}]{}", self.name, columns.join(", "), self.opened.note)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        if children.is_empty() { Ok(self) } else { internal_err!("a scan has no children") }
    }

    fn partition_statistics(&self, partition: Option<usize>) -> DataFusionResult<Arc<Statistics>> {
        let is_whole = partition.is_none() || self.opened.parts == 1;
        let rows = if is_whole { self.opened.rows } else { Precision::Absent };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let view = self.schema();
        let batches = (self.opened.start)(partition).map_err(into_datafusion_error)?;
        let mut watch = context.session_config().get_extension::<Restart>().map(Restart::watch);
        let batches = batches.map(move |batch| {
            let batch = apply_view(batch?, &view)?;
            watch.as_mut().map_or(Ok(()), |watch| watch(&batch)).map(|()| batch)
        });
        let batches = batches.map_err(|error: Error| into_datafusion_error(error));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
