//! `MERGE`, `UPDATE` and `DELETE`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use calve_core::iceberg::spec::Schema;
use calve_core::properties::RowOperation;
use calve_core::{Error, Result};
use calve_ingest::CancellationToken;
use calve_table::RowChange;
use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::{self, DataType, Field, Int64Type, SchemaRef};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::inputs::BoundedQuery;
use super::merge_query::{MergeQuery, ROW_POSITION, TARGET, WrittenColumns, build_merge_query};
use super::{RowCount, summary, unless_stopped};
use crate::Session;
use crate::engine::{
    Input, Opened, Plan, Readable, Request, Resources, Shape, TableRows, all_of,
    is_fully_pushed_down, view_of,
};
use crate::error::{Place, from_arrow_error, interrupted, refusal};
use crate::syntax::{Action, Change, Clause, When};

/// The table that is being changed, with two more columns for each row's scan task and position.
struct Target {
    change: Mutex<RowChange>,
    schema: Arc<Schema>,
    view: SchemaRef,
    /// Whether every row that passes the scan's filters is to be deleted.
    deletes_all: AtomicBool,
}

impl Target {
    fn new(change: RowChange) -> Result<Self> {
        let position_fields =
            ROW_POSITION.map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
        let fields = [&view_of(change.schema())?.fields()[..], &position_fields].concat();
        let view = Arc::new(datatypes::Schema::new(fields));
        let schema = change.schema().clone();
        Ok(Self { change: change.into(), schema, view, deletes_all: false.into() })
    }

    fn lock_change(&self) -> MutexGuard<'_, RowChange> {
        self.change.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Readable for Target {
    fn columns(&self) -> SchemaRef {
        self.view.clone()
    }

    fn prunable(&self) -> Option<&Schema> {
        Some(&self.schema)
    }

    async fn open(&self, Request { wanted, filters, .. }: Request<'_>) -> Result<Opened> {
        let mut change = self.lock_change();
        let table_column_count = self.schema.as_struct().fields().len();
        let tasks = change
            .search(&all_of(filters, &self.schema), self.deletes_all.load(Ordering::Relaxed))?;
        let scanned = Vec::from_iter(wanted.iter().copied().filter(|at| *at < table_column_count));
        let scan = TableRows::project_and_prune(change.scan(), &scanned, filters)?;
        let read_at = |at: &usize| {
            scanned
                .iter()
                .position(|column| column == at)
                .unwrap_or_else(|| scanned.len() + at - table_column_count)
        };
        Ok(Opened::from_ordered_tasks(scan, tasks).project(wanted.iter().map(read_at).collect()))
    }
}

/// One clause, and how many rows it has applied to.
struct ClauseApplier {
    removes: bool,
    /// The rows that the clause writes, or `None` if the clause deletes.
    writes: Option<ClauseOutput>,
    rows: u64,
}

struct ClauseOutput {
    /// The indices of the result's columns that the clause writes.
    columns: Vec<usize>,
    shape: Shape,
}

impl ClauseApplier {
    fn new(clause: &Clause, written: WrittenColumns, result: &SchemaRef) -> Result<Self> {
        let types = written.columns.iter().map(|at| result.field(*at).data_type());
        let shape = (!matches!(clause.action, Action::Delete))
            .then(|| Shape::assigned(&written.fields, types));
        let writes = shape
            .transpose()
            .placed(clause.at)?
            .map(|shape| ClauseOutput { columns: written.columns, shape });
        Ok(Self { removes: clause.when != When::NotMatched, writes, rows: 0 })
    }
}

/// Deletes the rows that `batch` changes, and returns the rows to write.
fn apply_clauses(
    appliers: &mut [ClauseApplier],
    target: &Target,
    batch: &RecordBatch,
) -> Result<Vec<RecordBatch>> {
    let [tasks, positions, clause_numbers] =
        [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>());
    let only_deletes = appliers.iter().all(|applier| !applier.removes || applier.writes.is_none());
    let mut change = target.lock_change();
    let mut written = Vec::new();
    for (number, applier) in (0..).zip(appliers) {
        let mask = BooleanArray::from_iter(
            clause_numbers.iter().map(|clause| Some(clause == Some(number))),
        );
        applier.rows += mask.true_count() as u64;
        for row in mask.values().set_indices().filter(|_| applier.removes) {
            if !change.delete(tasks.value(row) as usize, positions.value(row) as u64)?
                && !only_deletes
            {
                return Err(Error::bad_input(
                    "a row of the table matches more than one row of the source",
                )
                .with_hint(
                    "Nothing was changed. Keep one source row for each key, as with row_number().",
                ));
            }
        }
        if let Some(ClauseOutput { columns, shape }) =
            applier.writes.as_ref().filter(|_| mask.has_true())
        {
            let columns = columns.iter().map(|at| {
                filter(batch.column(*at), &mask).map_err(|error| from_arrow_error(&error))
            });
            written.push(shape.apply(&columns.collect::<Result<Vec<_>>>()?)?);
        }
    }
    Ok(written)
}

impl Session {
    pub(crate) async fn change_rows(
        &self,
        change: Change,
        stop: &CancellationToken,
    ) -> Result<String> {
        if self.source(&change.table).is_some() {
            return Err(refusal(change.table.at(), "changing a source table"));
        }
        let (_, table) = self.catalogs.table(&change.table).await?;
        let target = Arc::new(Target::new(table.change_rows(change.operation).await?)?);
        let fields = table.schema().as_struct().fields();
        let MergeQuery { query, written } = build_merge_query(
            &change,
            fields,
            target.schema.as_struct().fields().get(fields.len()),
        )?;
        let inputs = unless_stopped(stop, self.resolve_inputs_for(query, Some(&table))).await?;
        let BoundedQuery { query, mut inputs } = inputs.into_bounded()?;
        inputs.insert(0, Input { name: TARGET.to_owned(), rows: target.clone() });
        let plan = Plan::new(&query, inputs, Resources::All(&self.context))?;
        let deletes_all =
            change.operation == RowOperation::Delete && is_fully_pushed_down(&plan.logical, TARGET);
        target.deletes_all.store(deletes_all, Ordering::Relaxed);

        let appliers = change.clauses.iter().zip(written);
        let appliers =
            appliers.map(|(clause, written)| ClauseApplier::new(clause, written, &plan.columns()));
        let mut appliers = appliers.collect::<Result<Vec<_>>>()?;
        let mut writer = target.lock_change().writer()?;
        let write = async {
            let rows =
                plan.run().await?.map(|batch| apply_clauses(&mut appliers, &target, &batch?));
            writer
                .write_all(rows.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten())
                .await
        };
        if let Err(error) = unless_stopped(stop, write).await {
            writer.abort().await;
            return Err(error);
        }
        // The query's tasks may hold the target a little longer, but are done with it.
        let rows = target.lock_change().clone();
        let changed = rows.finish(writer, stop.cancelled().map(|()| interrupted())).await?;
        let count = |removes| {
            appliers
                .iter()
                .filter(|applier| applier.removes == removes && applier.writes.is_some())
                .map(|applier| applier.rows)
                .sum()
        };
        let updated: u64 = count(true);
        let inserted = count(false);
        let counts = [
            RowCount { rows: changed.deleted - updated, verb: "deleted" },
            RowCount { rows: updated, verb: "updated" },
            RowCount { rows: inserted, verb: "inserted" },
        ];
        let shown = match change.operation {
            RowOperation::Delete => &counts[..1],
            RowOperation::Update => &counts[1..2],
            _ => &counts,
        };
        Ok(summary(shown, changed.snapshot.as_deref()))
    }
}
