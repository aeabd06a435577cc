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

use super::merge_query::{PLACE, TARGET, Written, build};
use super::{summary, unless_stopped};
use crate::Session;
use crate::engine::{
    Input, Opened, Plan, Readable, Request, Resources, Shape, TableRows, all_of,
    is_fully_pushed_down, view_of,
};
use crate::error::{Place, from_arrow_error, interrupted, refusal};
use crate::syntax::{Action, Change, Clause, When};

/// The table that is being changed, with each row's place.
struct Target {
    change: Mutex<RowChange>,
    schema: Arc<Schema>,
    view: SchemaRef,
    /// Whether every row that passes the scan's filters is to be deleted.
    deletes_all: AtomicBool,
}

impl Target {
    fn new(change: RowChange) -> Result<Self> {
        let places = PLACE.map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
        let fields = [&view_of(change.schema())?.fields()[..], &places].concat();
        let (view, schema) = (Arc::new(datatypes::Schema::new(fields)), change.schema().clone());
        Ok(Self { change: change.into(), schema, view, deletes_all: false.into() })
    }

    fn change(&self) -> MutexGuard<'_, RowChange> {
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
        let (mut change, stored) = (self.change(), self.schema.as_struct().fields().len());
        let tasks = change
            .search(&all_of(filters, &self.schema), self.deletes_all.load(Ordering::Relaxed))?;
        let own = Vec::from_iter(wanted.iter().copied().filter(|at| *at < stored));
        let scan = TableRows::narrowed(change.scan(), &own, filters)?;
        let read_at = |at: &usize| {
            own.iter().position(|own| own == at).unwrap_or_else(|| own.len() + at - stored)
        };
        Ok(Opened::of_tasks(vec![(scan, tasks)], false, 1)
            .projected(wanted.iter().map(read_at).collect()))
    }
}

/// One clause, and how many rows it has applied to.
struct Applier {
    removes: bool,
    /// The columns of the result that it writes, unless it deletes.
    writes: Option<(Vec<usize>, Shape)>,
    rows: u64,
}

impl Applier {
    fn new(clause: &Clause, written: Written, result: &SchemaRef) -> Result<Self> {
        let types = written.columns.iter().map(|at| result.field(*at).data_type());
        let shape = (!matches!(clause.action, Action::Delete))
            .then(|| Shape::assigned(&written.fields, types));
        let writes = shape.transpose().placed(clause.at)?.map(|shape| (written.columns, shape));
        Ok(Self { removes: clause.when != When::NotMatched, writes, rows: 0 })
    }
}

/// Deletes the rows that `batch` changes, and gives the rows to write.
fn apply(
    appliers: &mut [Applier],
    target: &Target,
    batch: &RecordBatch,
) -> Result<Vec<RecordBatch>> {
    let [tasks, positions, numbers] =
        [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>());
    let only_deletes = appliers.iter().all(|own| !own.removes || own.writes.is_none());
    let (mut change, mut written) = (target.change(), Vec::new());
    for (number, applier) in (0..).zip(appliers) {
        let mask = BooleanArray::from_iter(numbers.iter().map(|own| Some(own == Some(number))));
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
        if let Some((columns, shape)) = applier.writes.as_ref().filter(|_| mask.has_true()) {
            let columns = columns
                .iter()
                .map(|at| filter(batch.column(*at), &mask).map_err(|e| from_arrow_error(&e)));
            written.push(shape.apply(&columns.collect::<Result<Vec<_>>>()?)?);
        }
    }
    Ok(written)
}

impl Session {
    pub(crate) async fn change(&self, change: Change, stop: &CancellationToken) -> Result<String> {
        if self.source(&change.table).is_some() {
            return Err(refusal(change.table.at(), "changing a source table"));
        }
        let (_, table) = self.catalogs.table(&change.table).await?;
        let target = Arc::new(Target::new(table.change_rows(change.operation).await?)?);
        let fields = table.schema().as_struct().fields();
        let (query, written) =
            build(&change, fields, target.schema.as_struct().fields().get(fields.len()))?;
        let inputs = unless_stopped(stop, self.inputs_beside(query, Some(&table))).await?;
        let (query, mut inputs) = inputs.bounded()?;
        inputs.insert(0, Input { name: TARGET.to_owned(), rows: target.clone() });
        let plan = Plan::new(&query, inputs, Resources::All(&self.context))?;
        let deletes_all =
            change.operation == RowOperation::Delete && is_fully_pushed_down(&plan.logical, TARGET);
        target.deletes_all.store(deletes_all, Ordering::Relaxed);

        let appliers = change.clauses.iter().zip(written);
        let appliers =
            appliers.map(|(clause, written)| Applier::new(clause, written, &plan.columns()));
        let (mut appliers, mut writer) =
            (appliers.collect::<Result<Vec<_>>>()?, target.change().writer()?);
        let write = async {
            let rows = plan.run().await?.map(|batch| apply(&mut appliers, &target, &batch?));
            writer.write_all(rows.map_ok(|all| stream::iter(all).map(Ok)).try_flatten()).await
        };
        if let Err(error) = unless_stopped(stop, write).await {
            writer.abort().await;
            return Err(error);
        }
        // The query's tasks may hold the target a little longer, but are done with it.
        let rows = target.change().clone();
        let changed = rows.finish(writer, stop.cancelled().map(|()| interrupted())).await?;
        let count = |removes| {
            appliers
                .iter()
                .filter(|own| own.removes == removes && own.writes.is_some())
                .map(|own| own.rows)
                .sum()
        };
        let (updated, inserted): (u64, u64) = (count(true), count(false));
        let counts =
            [(changed.deleted - updated, "deleted"), (updated, "updated"), (inserted, "inserted")];
        let shown = match change.operation {
            RowOperation::Delete => &counts[..1],
            RowOperation::Update => &counts[1..2],
            _ => &counts,
        };
        Ok(summary(shown, changed.snapshot.as_deref()))
    }
}
