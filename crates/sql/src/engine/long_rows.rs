//! Keeps DataFusion's batches small where rows are long.
//!
//! A scan sizes its batches by bytes, but DataFusion coalesces them into batches of a fixed row
//! count. Filters, and the round-robin repartitioning of a scan, are therefore made to pass batches
//! on unchanged. Sorts, joins and aggregates always coalesce. A query that has such an operator and
//! meets long rows before its first result restarts with a smaller batch size.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use calve_core::{Error, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, execute_stream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::Batches;
use super::provider::ScanExec;
use crate::error::from_datafusion_error;

/// A query restarts if the rows of one coalesced batch would take more bytes than this.
const MAX_BATCH_BYTES: usize = 32 << 20;

/// After a restart, a batch has as many rows as take about this many bytes.
const TARGET_BATCH_BYTES: usize = 2 << 20;

/// Rows of up to this many columns of fixed width are never long.
const MAX_NARROW_COLUMNS: usize = 256;

/// Lets the scans of a running query request a restart.
pub(super) struct Restart {
    batch_rows: usize,
    /// [`OPEN`](Self::OPEN), [`CLOSED`](Self::CLOSED), or the batch size that a scan has requested.
    state: AtomicUsize,
}

impl Restart {
    const OPEN: usize = 0;
    const CLOSED: usize = usize::MAX;

    /// Moves from the open state to `state`. If the state is no longer open, returns the current
    /// state as the error.
    fn transition(&self, state: usize) -> Result<usize, usize> {
        self.state.compare_exchange(Self::OPEN, state, Ordering::SeqCst, Ordering::SeqCst)
    }

    /// Returns a check for each batch of one scan. The check fails when it requests a restart.
    pub fn watch(self: Arc<Self>) -> impl FnMut(&RecordBatch) -> Result<()> {
        let (mut rows, mut bytes) = (0, 0);
        move |batch| {
            if rows >= self.batch_rows {
                (rows, bytes) = (0, 0);
            }
            (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
            let wanted = (rows / (bytes / TARGET_BATCH_BYTES).max(1)).max(1);
            if bytes > MAX_BATCH_BYTES
                && wanted < self.batch_rows
                && self.transition(wanted).is_ok()
            {
                return Err(Error::internal("the query must start again with smaller batches"));
            }
            Ok(())
        }
    }
}

/// Runs `logical`, and restarts it with smaller batches if a scan requests that.
pub(super) async fn run(logical: &LogicalPlan, state: &SessionState) -> Result<Batches> {
    let logical = logical.clone();
    let mut state = state.clone();
    let (mut batches, mut restart) = start(&logical, &mut state).await?;
    let all = async move {
        loop {
            let first = batches.next().await;
            match restart.transition(Restart::CLOSED) {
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
    let plan =
        plan.and_then(|plan| disable_coalescing(plan, state)).map_err(from_datafusion_error)?;
    let has = |test: fn(&dyn ExecutionPlan) -> bool| {
        plan.exists(|node| Ok(test(&**node))).map_err(from_datafusion_error)
    };
    let may_restart = has(coalesces_rows)? && !has(is_read_once)?;
    let restart = Arc::new(Restart {
        batch_rows: state.config().batch_size(),
        state: if may_restart { Restart::OPEN } else { Restart::CLOSED }.into(),
    });
    state.config_mut().set_extension(restart.clone());
    let batches = execute_stream(plan, state.task_ctx()).map_err(from_datafusion_error)?;
    Ok((batches.map_err(from_datafusion_error).boxed(), restart))
}

fn coalesces_rows(node: &dyn ExecutionPlan) -> bool {
    ["Sort", "Join", "Agg"].iter().any(|kind| node.name().contains(kind))
}

fn is_read_once(node: &dyn ExecutionPlan) -> bool {
    node.downcast_ref::<ScanExec>().is_some_and(|scan| !scan.is_repeatable)
}

/// Rewrites the filters and the round-robin repartitions of `plan` to pass their batches on
/// unchanged, wherever rows may be long.
fn disable_coalescing(
    plan: Arc<dyn ExecutionPlan>,
    state: &SessionState,
) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
    let rewrite = |node: Arc<dyn ExecutionPlan>| {
        let fields = node.schema().fields().clone();
        let is_narrow = fields.len() <= MAX_NARROW_COLUMNS
            && fields.iter().all(|field| field.data_type().is_primitive());
        // An operator does not coalesce a batch of more than half its target size.
        Ok(match (node.downcast_ref::<FilterExec>(), node.downcast_ref::<RepartitionExec>()) {
            _ if is_narrow => Transformed::no(node),
            (Some(filter), _) => Transformed::yes(Arc::new(filter.with_batch_size(1)?) as _),
            (_, Some(repartition))
                if matches!(repartition.partitioning(), Partitioning::RoundRobinBatch(_))
                    && !node.exists(|below| Ok(coalesces_rows(&**below)))? =>
            {
                Transformed::yes(
                    Arc::new(UncoalescedExec { input: node, state: state.clone() }) as _
                )
            }
            _ => Transformed::no(node),
        })
    };
    Ok(plan.transform_up(rewrite)?.data)
}

/// Runs its input with a batch size of 1, which coalescing operators read from their task context.
#[derive(Debug)]
struct UncoalescedExec {
    input: Arc<dyn ExecutionPlan>,
    state: SessionState,
}

impl DisplayAs for UncoalescedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for UncoalescedExec {
    fn name(&self) -> &str {
        "UncoalescedExec"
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
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let input = children.pop().unwrap_or_else(|| self.input.clone());
        Ok(Arc::new(Self { input, state: self.state.clone() }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let config = context.session_config().clone().with_batch_size(1);
        self.input.execute(
            partition,
            Arc::new(TaskContext::from(&self.state).with_session_config(config)),
        )
    }
}
