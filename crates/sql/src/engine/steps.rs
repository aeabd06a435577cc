//! Runs a stateless query on one batch, synchronously and on the caller's thread.
//!
//! DataFusion's own operators buffer rows to fill batches, which would separate the rows from their
//! source positions.

use std::sync::Arc;

use calve_core::Result;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::not_impl_err;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{LogicalPlan, Unnest};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use futures::TryStreamExt;

use super::Plan;
use super::view::apply_view;
use crate::error::from_datafusion_error;

enum Step {
    Project(Vec<Arc<dyn PhysicalExpr>>, SchemaRef),
    Filter(Arc<dyn PhysicalExpr>),
    Unnest(Unnest),
    /// The optimizer has found that no row can pass.
    Empty(SchemaRef),
}

pub(crate) struct Steps {
    source: SchemaRef,
    steps: Vec<Step>,
    task: Arc<TaskContext>,
}

impl Steps {
    /// Compiles `plan`, whose only table has the columns `source`.
    pub fn new(plan: &Plan, source: SchemaRef) -> Result<Self> {
        let mut steps = Self { source, steps: Vec::new(), task: plan.state.task_ctx() };
        steps.add(&plan.logical, plan).map_err(from_datafusion_error)?;
        Ok(steps)
    }

    fn add(&mut self, node: &LogicalPlan, plan: &Plan) -> DataFusionResult<()> {
        node.inputs().into_iter().try_for_each(|input| self.add(input, plan))?;
        let compile = |expr, input: &LogicalPlan| {
            create_physical_expr(expr, input.schema(), plan.state.execution_props())
        };
        let optional = |field: &Arc<Field>| Field::clone(field).with_nullable(true);
        let columns =
            || Arc::new(Schema::new(Vec::from_iter(node.schema().fields().iter().map(optional))));
        let step = match node {
            LogicalPlan::SubqueryAlias(_) => return Ok(()),
            LogicalPlan::TableScan(scan) => {
                self.source = scan.source.schema();
                let Some(wanted) = &scan.projection else { return Ok(()) };
                let column =
                    |at: &usize| Arc::new(Column::new(self.source.field(*at).name(), *at)) as _;
                Step::Project(wanted.iter().map(column).collect(), columns())
            }
            LogicalPlan::Projection(projection) => {
                let exprs = projection.expr.iter().map(|expr| compile(expr, &projection.input));
                Step::Project(exprs.collect::<DataFusionResult<_>>()?, columns())
            }
            LogicalPlan::Filter(filter) => Step::Filter(compile(&filter.predicate, &filter.input)?),
            LogicalPlan::Unnest(unnest) => Step::Unnest(unnest.clone()),
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => Step::Empty(columns()),
            other => return not_impl_err!("{} in a stream", other.display()),
        };
        self.steps.push(step);
        Ok(())
    }

    pub fn run(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let batch = apply_view(batch.clone(), &self.source)?;
        self.steps
            .iter()
            .try_fold(batch, |batch, step| self.run_step(step, batch))
            .map_err(from_datafusion_error)
    }

    fn run_step(&self, step: &Step, batch: RecordBatch) -> DataFusionResult<RecordBatch> {
        let rows = batch.num_rows();
        let evaluate = |expr: &Arc<dyn PhysicalExpr>| expr.evaluate(&batch)?.into_array(rows);
        Ok(match step {
            Step::Empty(schema) => RecordBatch::new_empty(schema.clone()),
            Step::Project(_, schema) if rows == 0 => RecordBatch::new_empty(schema.clone()),
            Step::Project(exprs, schema) => {
                let columns = exprs.iter().map(evaluate).collect::<DataFusionResult<_>>()?;
                let options = RecordBatchOptions::new()
                    .with_row_count(Some(rows))
                    .with_match_field_names(false);
                RecordBatch::try_new_with_options(schema.clone(), columns, &options)?
            }
            Step::Filter(test) => filter_record_batch(&batch, as_boolean_array(&evaluate(test)?)?)?,
            Step::Unnest(unnest) => self.unnest(unnest, batch)?,
        })
    }

    fn unnest(&self, unnest: &Unnest, batch: RecordBatch) -> DataFusionResult<RecordBatch> {
        let from = batch.schema();
        let to = unnest.schema.inner().clone();
        let input = MemorySourceConfig::try_new_exec(&[vec![batch]], from, None)?;
        let lists = unnest.list_type_columns.iter();
        let lists =
            lists.map(|(at, list)| ListUnnest { index_in_input_schema: *at, depth: list.depth });
        let structs = unnest.struct_type_columns.clone();
        let options = unnest.options.clone();
        let exec = UnnestExec::new(input, lists.collect(), structs, to.clone(), options)?;
        // `unconstrained` turns off tokio's cooperative scheduling, so that the stream never yields
        // to a runtime that is not driving it.
        let batches = tokio::task::unconstrained(exec.execute(0, self.task.clone())?.try_collect());
        let batches: Vec<_> = futures::executor::block_on(batches)?;
        Ok(concat_batches(&to, &batches)?)
    }

    /// Returns the source column that the result's column `at` copies, if the query maps each input
    /// row to one output row.
    pub fn origin(&self, at: usize) -> Option<usize> {
        self.steps.iter().rev().try_fold(at, |at, step| match step {
            Step::Project(exprs, _) => Some(exprs.get(at)?.downcast_ref::<Column>()?.index()),
            _ => None,
        })
    }
}
