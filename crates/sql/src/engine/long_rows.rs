//! Keeps DataFusion's batches small where rows are long.
//!
//! A scan sizes its batches by their bytes, but DataFusion gathers them again into batches of one
//! number of rows. Filters, and the dealing of a scan's batches to the cores, are therefore made to
//! pass batches on as they come. Sorts, joins and aggregates cannot be, so a query that has one and
//! meets long rows before its first result starts again with fewer rows in a batch.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use calve_core::{Error, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::Batches;
use super::feed::ScanExec;
use crate::error::of_engine;

/// A query starts again if as many rows as it gathers in a batch take more than this.
const MAX_BATCH_BYTES: usize = 32 << 20;

/// It then gathers as many as take about this.
const TARGET_BATCH_BYTES: usize = 2 << 20;

/// Rows of up to this many columns of fixed width are never long.
const MAX_NARROW_COLUMNS: usize = 256;

/// Lets the scans of one run of a query ask for another run.
pub(super) struct Restart {
    batch_rows: usize,
    /// [`OPEN`](Self::OPEN), [`CLOSED`](Self::CLOSED), or the number of rows that a scan asks for.
    state: AtomicUsize,
}

impl Restart {
    const OPEN: usize = 0;
    const CLOSED: usize = usize::MAX;

    /// Leaves the open state for `state`, or else gives the one that it was left for.
    fn settle(&self, state: usize) -> Result<usize, usize> {
        self.state.compare_exchange(Self::OPEN, state, Ordering::SeqCst, Ordering::SeqCst)
    }

    /// A check for each batch of one scan, which fails once it has asked for another run.
    pub fn watch(self: Arc<Self>) -> impl FnMut(&RecordBatch) -> Result<()> {
        let (mut rows, mut bytes) = (0, 0);
        move |batch| {
            if rows >= self.batch_rows {
                (rows, bytes) = (0, 0);
            }
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
            let wanted = (rows / (bytes / TARGET_BATCH_BYTES).max(1)).max(1);
            if bytes > MAX_BATCH_BYTES && wanted < self.batch_rows && self.settle(wanted).is_ok() {
                return Err(Error::internal("the query must start again with smaller batches"));
            }
            Ok(())
        }
    }
}

/// The result of `logical`.
pub(super) async fn run(logical: &LogicalPlan, state: &SessionState) -> Result<Batches> {
    let (logical, mut state) = (logical.clone(), state.clone());
    let (mut batches, mut restart) = start(&logical, &mut state).await?;
    let all = async move {
        loop {
            let first = batches.next().await;
            match restart.settle(Restart::CLOSED) {
                Ok(_) | Err(Restart::CLOSED) => {
                    let rest = first.is_some().then_some(batches);
                    return Ok::<_, Error>(stream::iter(first).chain(stream::iter(rest).flatten()));
                }
                Err(rows) => state.config_mut().options_mut().execution.batch_size = rows,
            }
            drop(batches);
            (batches, restart) = start(&logical, &mut state).await?;
        }
    };
    Ok(stream::once(all).try_flatten().boxed())
}

async fn start(logical: &LogicalPlan, state: &mut SessionState) -> Result<(Batches, Arc<Restart>)> {
    let plan = state.query_planner().create_physical_plan(logical, state).await;
    let plan = plan.and_then(|plan| without_gathering(plan, state)).map_err(of_engine)?;
    let has = |test: fn(&dyn ExecutionPlan) -> bool| {
        plan.exists(|node| Ok(test(&**node))).map_err(of_engine)
    };
    let may_restart = has(gathers_rows)? && !has(is_read_once)?;
    let restart = Arc::new(Restart {
        batch_rows: state.config().batch_size(),
        state: if may_restart { Restart::OPEN } else { Restart::CLOSED }.into(),
    });
    state.config_mut().set_extension(restart.clone());
    let batches = execute_stream(plan, state.task_ctx()).map_err(of_engine)?;
    Ok((batches.map_err(of_engine).boxed(), restart))
}

fn gathers_rows(node: &dyn ExecutionPlan) -> bool {
    ["Sort", "Join", "Agg"].iter().any(|kind| node.name().contains(kind))
}

fn is_read_once(node: &dyn ExecutionPlan) -> bool {
    node.downcast_ref::<ScanExec>().is_some_and(|scan| !scan.is_repeatable)
}

/// `plan` with each filter and each dealing of rows that may be long passing its batches on.
fn without_gathering(
    plan: Arc<dyn ExecutionPlan>,
    state: &SessionState,
) -> EngineResult<Arc<dyn ExecutionPlan>> {
    let rewrite = |node: Arc<dyn ExecutionPlan>| {
        let fields = node.schema().fields().clone();
        let is_narrow = fields.len() <= MAX_NARROW_COLUMNS
            && fields.iter().all(|field| field.data_type().is_primitive());
        // A batch of more than half the size that an operator aims for is passed on as it is.
        Ok(match (node.downcast_ref::<FilterExec>(), node.downcast_ref::<RepartitionExec>()) {
            _ if is_narrow => Transformed::no(node),
            (Some(filter), _) => Transformed::yes(Arc::new(filter.with_batch_size(1)?) as _),
            (_, Some(dealer))
                if matches!(dealer.partitioning(), Partitioning::RoundRobinBatch(_))
                    && !node.exists(|below| Ok(gathers_rows(&**below)))? =>
            {
                Transformed::yes(Arc::new(Ungathered { input: node, state: state.clone() }) as _)
            }
            _ => Transformed::no(node),
        })
    };
    Ok(plan.transform_up(rewrite)?.data)
}

/// Runs its input with a batch size of 1, which operators that gather read from their context.
#[derive(Debug)]
struct Ungathered {
    input: Arc<dyn ExecutionPlan>,
    state: SessionState,
}

impl DisplayAs for Ungathered {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Ungathered {
    fn name(&self) -> &str {
        "Ungathered"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let input = children.pop().unwrap_or_else(|| self.input.clone());
        Ok(Arc::new(Self { input, state: self.state.clone() }))
    }

    fn execute(
        &self,
        part: usize,
        context: Arc<TaskContext>,
    ) -> EngineResult<SendableRecordBatchStream> {
        let config = context.session_config().clone().with_batch_size(1);
        self.input
            .execute(part, Arc::new(TaskContext::from(&self.state).with_session_config(config)))
    }
}
