//! Configures DataFusion, feeds it Calve's inputs, and converts its results.

mod assign;
mod clock;
mod coercion;
mod json;
mod long_rows;
mod memory;
mod opaque;
mod provider;
mod pushdown;
mod regexp_extract;
mod shape;
mod steps;
mod table;
mod values;
mod view;

use std::sync::Arc;

use calve_core::schema::arrow_schema;
use calve_core::{Error, Result};
use calve_table::{Context, MemoryPool};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::TableReference;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;
use futures::stream::BoxStream;
pub(crate) use opaque::OPAQUE;
pub(crate) use provider::{Input, Opened, Readable, Request};
pub(crate) use pushdown::{all_of, is_fully_pushed_down};
pub(crate) use shape::Shape;
pub(crate) use steps::Steps;
pub(crate) use table::{FileRows, TableRows};
pub(crate) use values::cast_to_column;
pub(crate) use view::view_of;

use crate::error::{from_datafusion_error, into_datafusion_error};
use crate::query::{Spelling, translate};
use crate::syntax::parse_type;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A query that has been planned and optimized.
pub(crate) struct Plan {
    state: SessionState,
    pub logical: LogicalPlan,
    /// The name of each column of the result, as the user or the table spells it.
    pub names: Vec<String>,
}

/// The cores and the memory that a query may use.
#[derive(Clone, Copy)]
pub(crate) enum Resources<'a> {
    /// All cores, and the memory budget.
    All(&'a Context),
    /// The memory budget and one core, so that rows keep their order.
    Ordered(&'a Context),
    /// No budget or cores of its own, because the query runs as [`Steps`] on one batch at a time.
    Stream,
}

/// Lets a cast name any type that a column can have.
#[derive(Debug)]
struct IcebergTypePlanner;

impl TypePlanner for IcebergTypePlanner {
    fn plan_type(&self, ty: &ast::DataType) -> datafusion::error::Result<Option<DataType>> {
        let Some(ty) = parse_type(&ty.to_string()) else { return Ok(None) };
        let field = calve_core::iceberg::spec::NestedField::optional(0, "value", ty);
        let view =
            calve_core::schema::new_schema(&[field.into()]).and_then(|schema| view_of(&schema));
        Ok(Some(view.map_err(into_datafusion_error)?.field(0).data_type().clone()))
    }
}

fn new_state(resources: Resources<'_>) -> datafusion::error::Result<SessionState> {
    let (cores, memory, pool) = match resources {
        Resources::All(context) => (context.host().parallelism(), context.memory(), context.pool()),
        Resources::Ordered(context) => (1, context.memory(), context.pool()),
        Resources::Stream => (1, u64::MAX, &MemoryPool::new(u64::MAX)),
    };
    let memory = usize::try_from(memory).unwrap_or(usize::MAX);
    let mut config = SessionConfig::new().with_target_partitions(cores);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.collect_spans = true;
    options.sql_parser.default_null_ordering = "nulls_min".to_owned();
    options.execution.time_zone = Some("+00:00".to_owned());
    options.execution.sort_spill_reservation_bytes = (memory / 16 / cores).min(10 << 20);
    options.optimizer.hash_join_single_partition_threshold_rows = 1 << 20;
    let pool = Arc::new(memory::QueryMemory::new(memory, pool));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool);
    let mut state = SessionStateBuilder::new_with_default_features()
        .with_config(config)
        .with_runtime_env(runtime.build_arc()?)
        .with_type_planner(Arc::new(IcebergTypePlanner))
        .build();
    state.register_function_rewrite(Arc::new(coercion::Coercion))?;
    let stream_functions =
        clock::functions().into_iter().filter(|_| matches!(resources, Resources::Stream));
    for function in json::functions().into_iter().chain(stream_functions).chain([
        opaque::function(),
        regexp_extract::function(),
        values::function(),
    ]) {
        state.register_udf(Arc::new(function))?;
    }
    Ok(state)
}

/// Whether the lower-case `name` is the name of an aggregate function.
pub(crate) fn is_aggregate(name: &str) -> bool {
    let all = datafusion::functions_aggregate::all_default_aggregate_functions();
    all.iter().any(|function| {
        function.name() == name || function.aliases().iter().any(|alias| alias == name)
    }) || ["collect", "collect_list", "collect_set", "listagg"].contains(&name)
}

impl Plan {
    /// Plans `query`, whose tables are `inputs`.
    pub fn new(query: &ast::Query, inputs: Vec<Input>, resources: Resources<'_>) -> Result<Self> {
        let mut query = query.clone();
        let mut spelling = Spelling::new(inputs.iter().map(|input| input.rows.columns()));
        translate(&mut query, matches!(resources, Resources::Stream))?;
        spelling.apply(&mut query);
        let plan = || {
            let context = SessionContext::new_with_state(new_state(resources)?);
            for input in inputs {
                let name = TableReference::bare(input.name.as_str());
                context.register_table(
                    name,
                    Arc::new(provider::InputProvider::new(input, &spelling)),
                )?;
            }
            let state = context.state();
            let statement = ast::Statement::Query(query.into());
            let statement = datafusion::sql::parser::Statement::Statement(statement.into());
            // The tables are already resolved, so planning never waits.
            let planned = state.statement_to_plan(statement).now_or_never();
            let planned = planned
                .ok_or_else(|| into_datafusion_error(Error::internal("planning waited")))??;
            let names = planned.schema().fields().iter();
            let names = names.map(|field| spelling.as_written(field.name())).collect();
            Ok(Self { logical: state.optimize(&planned)?, state, names })
        };
        plan().map_err(from_datafusion_error)
    }

    /// The columns of the result.
    pub fn columns(&self) -> SchemaRef {
        self.logical.schema().inner().clone()
    }

    async fn physical(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = self.state.query_planner();
        planner
            .create_physical_plan(&self.logical, &self.state)
            .await
            .map_err(from_datafusion_error)
    }

    pub async fn run(&self) -> Result<Batches> {
        long_rows::run(&self.logical, &self.state).await
    }

    /// Returns the lines of the physical plan, for `EXPLAIN`.
    pub async fn explain(&self) -> Result<Vec<String>> {
        let text = displayable(&*self.physical().await?).indent(false).to_string();
        Ok(text.lines().map(str::to_owned).collect())
    }
}

/// Returns an empty batch with the columns of `schema`.
pub(crate) fn no_rows(schema: &calve_core::iceberg::spec::Schema) -> Result<RecordBatch> {
    arrow_schema(schema).map(RecordBatch::new_empty)
}
