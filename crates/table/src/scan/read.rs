//! Reads the rows of scan tasks, except rows that are deleted or do not match the filter.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::builder::BooleanBufferBuilder;
use arrow_array::{BooleanArray, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field};
use calve_core::deletes::{Positions, ScanTask};
use calve_core::filter::Filter;
use calve_core::iceberg::spec::Schema;
use calve_core::manifest::DataFile;
use calve_core::{Error, Result, lineage};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::Scan;
use super::blocks::{BatchTransform, Batches, Blocks};

/// A limit below this is taken as a sign that little needs to be read.
const FEW_ROWS: u64 = 10_000;

/// Some rows of one file.
#[derive(Clone)]
pub(crate) struct Selection {
    pub file: DataFile,
    pub sequence_number: i64,
    pub positions: Positions,
    /// If true, the rows at `positions` are selected. If false, all other rows are selected.
    pub is_kept: bool,
}

impl Selection {
    /// The rows of `task` that are not at `deleted`.
    pub fn without(task: ScanTask, deleted: Positions) -> Self {
        let ScanTask { file, sequence_number, .. } = task;
        Self { file, sequence_number, positions: deleted, is_kept: false }
    }

    /// Returns the selection mask for `rows` rows from position `first` on, or `None` if all rows
    /// are selected.
    fn mask(&self, first: u64, rows: usize) -> Option<BooleanArray> {
        if !self.is_kept && self.positions.is_empty() {
            return None;
        }
        let mut mask = BooleanBufferBuilder::new(rows);
        let mut listed = self.positions.iter();
        mask.append_n(rows, !self.is_kept);
        listed.advance_to(first);
        for position in listed.take_while(|position| *position < first + rows as u64) {
            mask.set_bit((position - first) as usize, self.is_kept);
        }
        Some(mask.finish().into())
    }
}

struct Reading {
    filter: Filter,
    /// The columns of the result, then the columns that only the filter needs.
    schema: Schema,
    result_columns: Vec<usize>,
}

impl Scan {
    /// The matching rows of `tasks`, in their order.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn read(
        &self,
        tasks: Vec<ScanTask>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let table = self.table.clone();
        let resolve = move |tasks: Vec<ScanTask>| {
            let table = table.clone();
            async move {
                let deleted = table.deleted_rows(&tasks).await?;
                let selections = tasks.into_iter().zip(deleted);
                Ok::<_, Error>(stream::iter(selections).map(|(t, d)| Ok(Selection::without(t, d))))
            }
        };
        self.read_selections(stream::iter(self.portions(tasks)).then(resolve).try_flatten().boxed())
    }

    /// Splits `tasks` so that the deleted positions of each portion fit in memory. A scan with a
    /// limit starts with one file, since it may need no more.
    pub(crate) fn portions(&self, tasks: Vec<ScanTask>) -> Vec<Vec<ScanTask>> {
        let max_rows = self.table.context.memory();
        let mut portions = Vec::<Vec<_>>::new();
        let mut rows = 0_u64;
        let mut allowed = 0;
        for task in tasks {
            let task_rows = if task.has_deletes() { task.file.record_count } else { 0 };
            rows = rows.saturating_add(task_rows);
            match portions.last_mut() {
                Some(portion) if task_rows == 0 || rows <= allowed => portion.push(task),
                _ => {
                    allowed = self.limit.map_or(max_rows, |_| {
                        rows.saturating_sub(task_rows).saturating_mul(8).min(max_rows)
                    });
                    rows = task_rows;
                    portions.push(vec![task]);
                }
            }
        }
        portions
    }

    /// Reads the matching rows among the given positions of each file.
    pub(crate) fn read_rows(&self, rows: Vec<(DataFile, Positions)>) -> Result<Batches> {
        let mut wanted = HashMap::<_, Positions>::new();
        for (file, positions) in &rows {
            *wanted.entry(file.path.clone()).or_default() |= positions;
        }
        let selections = rows.into_iter().filter(|(_, positions)| !positions.is_empty()).map(
            |(file, positions)| {
                Ok(Selection { file, sequence_number: 0, positions, is_kept: true })
            },
        );
        self.read_blocks(stream::iter(selections).boxed(), wanted)
    }

    pub(crate) fn read_selections(
        &self,
        all: BoxStream<'static, Result<Selection>>,
    ) -> Result<Batches> {
        self.read_blocks(all, HashMap::new())
    }

    /// Of the files that `wanted_rows` names, only the blocks with those rows are read.
    fn read_blocks(
        &self,
        all: BoxStream<'static, Result<Selection>>,
        wanted_rows: HashMap<String, Positions>,
    ) -> Result<Batches> {
        let mut columns = self.selected()?;
        let result_columns = (0..columns.len()).collect();
        let tested = if self.only_prunes { Filter::default() } else { self.filter.clone() };
        for column in self.filter.columns(&self.schema) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        let schema = self.project(&columns)?;
        let mut blocks =
            Blocks::new(&self.table, &schema, self.filter.clone())?.with_rows(wanted_rows.into());
        if self.limit.is_some_and(|rows| rows < FEW_ROWS) {
            blocks = blocks.lazy();
        } else if self.is_inline {
            blocks = blocks.inline();
        }
        let reading = Arc::new(Reading { filter: tested, schema, result_columns });
        let mut tasks = self.has_row_positions.then_some(0..);
        let files = all.map_ok(move |selection| {
            let (reading, file) = (reading.clone(), selection.file.clone());
            let task = tasks.as_mut().and_then(Iterator::next);
            let transform =
                move |first, batch| reading.select(&selection, task, first, batch).map(Some);
            (file, Box::new(transform) as BatchTransform)
        });
        Ok(limited(blocks.read(files.boxed()), self.limit.unwrap_or(u64::MAX)))
    }
}

/// Limits `batches` to the first `limit` rows, and reads nothing after those rows.
fn limited(batches: Batches, limit: u64) -> Batches {
    let step = |(mut batches, left): (Batches, u64)| async move {
        let next = if left == 0 { None } else { batches.try_next().await? };
        Ok(next.map(|batch| {
            let rows = left.min(batch.num_rows() as u64);
            (batch.slice(0, rows as usize), (batches, left - rows))
        }))
    };
    stream::try_unfold((batches, limit), step).boxed()
}

impl Reading {
    fn select(
        &self,
        selection: &Selection,
        task: Option<i64>,
        first: u64,
        batch: RecordBatch,
    ) -> Result<RecordBatch> {
        let first_id = selection.file.first_row_id.map(|id| id.wrapping_add_unsigned(first));
        let batch = lineage::inherit(batch, first_id, selection.sequence_number)?;
        let mut mask = selection.mask(first, batch.num_rows());
        if !self.filter.is_empty() {
            let matches = self.filter.matches(&batch, &self.schema)?;
            mask = Some(
                mask.map_or(matches.clone(), |mask| (mask.values() & matches.values()).into()),
            );
        }
        let mut result = batch;
        if result.num_columns() > self.result_columns.len() {
            result = result.project(&self.result_columns).map_err(Error::internal)?;
        }
        if let Some(task) = task {
            result = with_row_positions(result, task, first as i64)?;
        }
        let Some(mask) = mask else { return Ok(result) };
        arrow_select::filter::filter_record_batch(&result, &mask).map_err(Error::internal)
    }
}

fn with_row_positions(batch: RecordBatch, task: i64, first: i64) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    let places = ["_task", "_pos"].map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
    let schema = arrow_schema::Schema::new([schema.fields(), &places[..]].concat());
    columns.push(Arc::new(Int64Array::from_value(task, rows)));
    columns.push(Arc::new(Int64Array::from_iter_values(first..first + rows as i64)));
    RecordBatch::try_new(schema.into(), columns).map_err(Error::internal)
}
