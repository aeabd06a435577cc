//! The log of the keys that an upsert has written or deleted since its last commit.
//!
//! Rows are numbered as they arrive, and written at once. At the end the log is sorted, spilling if
//! it must. Each distinct key then goes to a [key file](crate::upsert), for the rows of earlier
//! commits. Each row that a later record of the same key has superseded is identified by its number.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow_schema::{DataType, Field, SchemaRef};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use calve_core::conform::{Matching, conform};
use calve_core::deletes::Positions;
use calve_core::manifest::DataFile;
use calve_core::partition::Partitioner;
use calve_core::properties::UpsertMethod;
use calve_core::sort::SortKeyEncoder;
use calve_core::{Error, Result};
use futures::future::join_all;

use super::sorter::{Sorted, Sorter};
use super::{Prepared, Preparer, Target, Writer};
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
    key_files: Writer,
    /// Takes the keys whose last record is a delete, if the commit will count the updated rows.
    tombstones: Option<Writer>,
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
        let writer = |holds_tombstones| {
            let mut target = target.clone();
            target.entry.holds_tombstones = holds_tombstones;
            Writer::new(&table.with_share(budget as u64), target)
        };
        let counts =
            table.metadata().properties().upsert_method()? != UpsertMethod::EqualityDeletes;
        let (key_files, tombstones) = (writer(false)?, counts.then(|| writer(true)).transpose()?);
        let schema = numbered(&key_files.preparer.schema);
        let log = Sorter::new(&table.context, schema, keyer.clone(), budget);
        Ok(Self { log, next_row: 0, keyer, key_files, tombstones })
    }

    /// The schema of the keys.
    pub fn schema(&self) -> SchemaRef {
        self.key_files.preparer.schema.clone()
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

    /// Empties the log. Returns the key files, and the numbers of the superseded rows.
    pub async fn resolve(&mut self) -> Result<(Vec<DataFile>, Positions)> {
        let context = self.key_files.table.context.clone();
        let mut runs = Runs {
            sorted: self.log.drain().await?,
            keyer: self.keyer.clone(),
            preparer: self.key_files.preparer(),
            separates_tombstones: self.tombstones.is_some(),
            pending: None,
            superseded: Positions::new(),
        };
        let mut next = context.run(runs.next_distinct());
        loop {
            let (keys, rest) = next.await?;
            runs = rest;
            let Some(keys) = keys else { break };
            next = context.run(runs.next_distinct());
            for (writer, keys) in self.writers().zip(keys) {
                writer.write_rows(keys).await?;
            }
        }
        self.next_row = 0;
        let closed = join_all(self.writers().map(|writer| writer.close(None))).await;
        closed.into_iter().collect::<Result<()>>()?;
        Ok((self.writers().flat_map(|writer| writer.open.take_files()).collect(), runs.superseded))
    }

    fn writers(&mut self) -> impl Iterator<Item = &mut Writer> {
        [&mut self.key_files].into_iter().chain(&mut self.tombstones)
    }

    pub async fn abort(self) {
        for writer in [self.key_files].into_iter().chain(self.tombstones) {
            writer.open.abort().await;
        }
    }
}

/// The sorted log, in which the records of one key are adjacent, oldest first.
struct Runs {
    sorted: Sorted,
    keyer: SortKeyEncoder,
    preparer: Preparer,
    separates_tombstones: bool,
    /// The last record of the previous batch. The next batch shows whether it is its key's last.
    pending: Option<RecordBatch>,
    superseded: Positions,
}

/// Some distinct keys, and then those that are kept apart because their last record is a delete.
type Distinct = [Vec<Prepared>; 2];

impl Runs {
    /// Returns a job that yields the next keys whose last record has been seen.
    fn next_distinct(mut self) -> impl FnOnce() -> Result<(Option<Distinct>, Self)> {
        move || {
            let (batch, is_last) = match (self.pending.take(), self.sorted.next().transpose()?) {
                (None, None) => return Ok((None, self)),
                (Some(pending), None) => (pending, true),
                (pending, Some(next)) => {
                    let both = concat_batches(next.schema_ref(), pending.iter().chain([&next]));
                    (both.map_err(Error::internal)?, false)
                }
            };
            let count = batch.num_rows() - usize::from(!is_last);
            self.pending = (!is_last).then(|| batch.slice(count, 1));
            let keys = self.keyer.keys(&batch)?;
            let is_final = |row| row + 1 == batch.num_rows() || keys.get(row) != keys.get(row + 1);
            let is_final = Vec::from_iter((0..count).map(is_final));
            let mut batch = batch.slice(0, count);
            let numbers = take_numbers(&mut batch);
            let records = numbers.as_primitive::<UInt64Type>().iter().zip(&is_final);
            self.superseded
                .extend(records.filter_map(|(number, is_final)| number.filter(|_| !is_final)));
            let mut distinct = Distinct::default();
            for (kept, wants_apart) in distinct.iter_mut().zip([false, true]) {
                let is_apart = |row| self.separates_tombstones && numbers.is_null(row);
                let is_kept = (0..count).map(|row| is_final[row] && is_apart(row) == wants_apart);
                let keys = filter_record_batch(&batch, &Vec::from_iter(is_kept).into());
                let keys = Some(keys.map_err(Error::internal)?).filter(|keys| keys.num_rows() > 0);
                kept.extend(keys.map(|keys| self.preparer.prepare(&keys)).transpose()?);
            }
            Ok((Some(distinct), self))
        }
    }
}
