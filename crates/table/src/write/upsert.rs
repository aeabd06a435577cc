//! The log of the keys that an upsert has written or deleted since its last commit.
//!
//! Rows are numbered as they arrive, and written at once. At the end the log is sorted, spilling if
//! it must. Each distinct key then becomes an equality delete, for the rows of earlier commits.
//! Each row that a later record of the same key has superseded is identified by its row number.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, SchemaRef};
use arrow_select::filter::filter_record_batch;
use calve_core::conform::{Matching, conform};
use calve_core::deletes::Positions;
use calve_core::manifest::DataFile;
use calve_core::partition::Partitioner;
use calve_core::sort::SortKeyEncoder;
use calve_core::{Error, Result};

use super::sorter::{Sorted, Sorter};
use super::{Preparer, Target, Writer};
use crate::Table;

/// The keys of a batch of changes, in order.
pub(super) struct Keys {
    pub batch: RecordBatch,
    /// For each key, whether it is a delete, and so has no row. Empty if there are no deletes.
    pub is_delete: Vec<bool>,
}

pub(super) struct KeyLog {
    pub log: Sorter,
    /// The number of the next row.
    pub next_row: u64,
    keyer: SortKeyEncoder,
    deletes: Writer,
}

/// `schema` with a last column for the number of each row.
pub(super) fn numbered(schema: &SchemaRef) -> SchemaRef {
    let number = Arc::new(Field::new("", DataType::UInt64, true));
    Arc::new(arrow_schema::Schema::new([&schema.fields()[..], &[number]].concat()))
}

pub(super) fn with_numbers(batch: &RecordBatch, numbers: ArrayRef) -> Result<RecordBatch> {
    RecordBatch::try_new(numbered(batch.schema_ref()), [batch.columns(), &[numbers]].concat())
        .map_err(Error::internal)
}

/// Takes the last column off `batch`.
pub(super) fn take_numbers(batch: &mut RecordBatch) -> ArrayRef {
    batch.remove_column(batch.num_columns() - 1)
}

/// The rows of a numbered batch whose numbers are not among `superseded`.
pub(super) fn survivors(mut batch: RecordBatch, superseded: &Positions) -> Result<RecordBatch> {
    let numbers = take_numbers(&mut batch);
    let is_kept =
        BooleanArray::from_unary(numbers.as_primitive::<UInt64Type>(), |n| !superseded.contains(n));
    filter_record_batch(&batch, &is_kept).map_err(Error::internal)
}

impl Keys {
    /// Extracts the keys of `rows`, and interleaves the `deleted` keys in their original order.
    pub fn new(
        schema: &SchemaRef,
        rows: &RecordBatch,
        deleted: Option<(&RecordBatch, &[bool])>,
    ) -> Result<Self> {
        let row_keys = conform(rows, schema, Matching::Id)?;
        let Some((deleted, is_delete)) = deleted else {
            return Ok(Self { batch: row_keys, is_delete: Vec::new() });
        };
        let mut counts = [0, 0];
        let order = Vec::from_iter(is_delete.iter().map(|is_delete| {
            let side = usize::from(*is_delete);
            counts[side] += 1;
            (side, counts[side] - 1)
        }));
        if counts != [rows.num_rows(), deleted.num_rows()] {
            return Err(Error::invalid(
                "the order of the changes does not fit their rows and keys",
            ));
        }
        if deleted.num_rows() == 0 {
            return Ok(Self { batch: row_keys, is_delete: Vec::new() });
        }
        let deleted = conform(deleted, schema, Matching::KnownName)?;
        let batch =
            arrow_select::interleave::interleave_record_batch(&[&row_keys, &deleted], &order);
        Ok(Self { batch: batch.map_err(Error::internal)?, is_delete: is_delete.to_vec() })
    }
}

impl KeyLog {
    pub fn new(table: &Table, budget: usize) -> Result<Self> {
        let target = Target::keys(table)?;
        let partitioner = Partitioner::new(&target.spec, &target.schema)?;
        let keyer =
            SortKeyEncoder::of_fields(&partitioner, &target.entry.equality_ids, &target.schema)?;
        let deletes = Writer::new(&table.with_share(budget as u64), target)?;
        let log =
            Sorter::new(&table.context, numbered(&deletes.preparer.schema), keyer.clone(), budget);
        Ok(Self { log, next_row: 0, keyer, deletes })
    }

    /// The schema of the keys.
    pub fn schema(&self) -> SchemaRef {
        self.deletes.preparer.schema.clone()
    }

    /// Logs `keys`, and returns the row number of their first row.
    pub fn push(&mut self, Keys { batch, is_delete }: Keys) -> Result<u64> {
        let first = self.next_row;
        let numbers = if is_delete.is_empty() {
            self.next_row += batch.num_rows() as u64;
            UInt64Array::from_iter_values(first..self.next_row)
        } else {
            let mut numbers = first..;
            let all =
                is_delete.iter().map(|is_delete| if *is_delete { None } else { numbers.next() });
            let all = UInt64Array::from_iter(all);
            self.next_row = numbers.start;
            all
        };
        self.log.push(with_numbers(&batch, Arc::new(numbers))?);
        Ok(first)
    }

    /// Empties the log. Returns the equality delete files, and the numbers of the superseded rows.
    pub async fn resolve(&mut self) -> Result<(Vec<DataFile>, Positions)> {
        let context = self.deletes.table.context.clone();
        let mut runs = Runs {
            sorted: self.log.drain().await?,
            keyer: self.keyer.clone(),
            preparer: self.deletes.preparer(),
            last: (Vec::new(), None),
            superseded: Positions::new(),
        };
        let mut next = context.run(runs.next_distinct());
        loop {
            let (keys, rest) = next.await?;
            runs = rest;
            let Some(keys) = keys else { break };
            next = context.run(runs.next_distinct());
            self.deletes.write_rows(vec![keys]).await?;
        }
        self.next_row = 0;
        self.deletes.close(None).await?;
        Ok((self.deletes.open.take_files(), runs.superseded))
    }

    pub async fn abort(self) {
        self.deletes.open.abort().await;
    }
}

/// The sorted log, in which the records of one key are adjacent, oldest first.
struct Runs {
    sorted: Sorted,
    keyer: SortKeyEncoder,
    preparer: Preparer,
    /// The key of the last record of the previous batch, and the number of its row.
    last: (Vec<u8>, Option<u64>),
    superseded: Positions,
}

impl Runs {
    /// Returns a job that yields the next batch of keys that have not been seen before.
    fn next_distinct(mut self) -> impl FnOnce() -> Result<(Option<super::Prepared>, Self)> {
        move || {
            let Some(mut batch) = self.sorted.next().transpose()? else { return Ok((None, self)) };
            let keys = self.keyer.keys(&batch)?;
            let numbers = take_numbers(&mut batch);
            let numbers = numbers.as_primitive::<UInt64Type>();
            let mut last = (&self.last.0[..], self.last.1);
            let is_first = Vec::from_iter((0..batch.num_rows()).map(|row| {
                let current = (keys.get(row), numbers.is_valid(row).then(|| numbers.value(row)));
                let (key, number) = std::mem::replace(&mut last, current);
                if let Some(number) = number.filter(|_| key == current.0) {
                    self.superseded.insert(number);
                }
                key != current.0
            }));
            self.last = (last.0.to_vec(), last.1);
            let distinct =
                filter_record_batch(&batch, &is_first.into()).map_err(Error::internal)?;
            Ok((Some(self.preparer.prepare(&distinct)?), self))
        }
    }
}

/// Returns the file positions of the `superseded` rows, in a file whose rows have the row numbers
/// `numbers`.
pub(super) fn positions_of(numbers: &Positions, superseded: &Positions) -> Positions {
    let hits = numbers & superseded;
    let mut all = numbers.iter().zip(0..);
    let mut positions = Positions::new();
    positions.extend(hits.iter().filter_map(|hit| Some(all.find(|(number, _)| *number == hit)?.1)));
    positions
}
