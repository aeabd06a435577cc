//! Completes a run of held changes, by replaying them over the rows that they replace.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray, RecordBatch, UInt64Array};
use arrow_schema::SchemaRef;
use arrow_select::interleave::{interleave, interleave_record_batch};
use arrow_select::take::take_record_batch;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::PartitionSpec;
use calve_core::partition::Partitioner;
use calve_core::rows::row_offsets;
use calve_core::schema::find_field;
use calve_core::sort::{SortKeyEncoder, SortKeys};
use calve_core::{Error, Result};
use foldhash::HashMap;
use futures::TryStreamExt;

use super::journal::Journal;
use super::stored::RowsRead;
use super::{Completed, Held, Unchanged};
use crate::{Prepared, Preparer, Table};

/// About how much memory completing a change takes, besides its values.
pub(super) const CHANGE_BYTES: usize = 256;

/// One held change: its batch, its index among the batch's keys, and its row unless it is a delete.
#[derive(Clone, Copy)]
pub(super) struct Change {
    batch: usize,
    key: usize,
    row: Option<usize>,
}

impl Change {
    pub fn all_of(batch: usize, changes: &Prepared, unchanged: &Unchanged) -> Result<Vec<Self>> {
        let lengths = unchanged.columns.iter().map(|(_, marks)| marks.len());
        let mut lengths = lengths.chain(unchanged.old_keys.iter().map(RecordBatch::num_rows));
        if lengths.any(|len| len != changes.batch().num_rows()) {
            return Err(Error::invalid("the marks of unchanged values do not fit their rows"));
        }
        let rows = rows_of(changes.rows(), changes.keys()?.1);
        Ok(rows.enumerate().map(|(key, row)| Self { batch, key, row }).collect())
    }
}

/// The row of each of `count` changes, unless it is a delete.
fn rows_of(count: usize, is_delete: &[bool]) -> impl Iterator<Item = Option<usize>> {
    let mut rows = 0..;
    (0..count).map(move |at| if is_delete.get(at) == Some(&true) { None } else { rows.next() })
}

/// A batch and a row in it.
type Place = (usize, usize);

/// A held batch, with its keys encoded.
struct Input<'a> {
    rows: &'a RecordBatch,
    keys: (RecordBatch, SortKeys),
    /// For each row. They are the rows' own keys unless the source has given others.
    old_keys: (RecordBatch, SortKeys),
    /// For each of the piece's `columns`, the rows that lack its value, if any do.
    marks: Vec<Option<&'a BooleanArray>>,
}

impl Input<'_> {
    fn lacks(&self, column: usize, row: usize) -> bool {
        self.marks[column].is_some_and(|marks| marks.is_valid(row) && marks.value(row))
    }

    fn lacks_any(&self, row: usize) -> bool {
        (0..self.marks.len()).any(|column| self.lacks(column, row))
    }
}

pub(super) struct Piece<'a> {
    preparer: &'a Preparer,
    changes: &'a [Change],
    /// The batches from that of the first change on.
    inputs: Vec<Input<'a>>,
    /// The indexes of the columns that have marks, and their schema.
    columns: Vec<usize>,
    values_schema: SchemaRef,
    key_schema: SchemaRef,
    keyer: SortKeyEncoder,
}

/// The newest values in the marked columns, for each key that a change takes values from.
struct Versions<'a> {
    /// Batches of those columns: one for each input, and then the rows that were looked up.
    values: Vec<RecordBatch>,
    /// Where each column's value is. A key has none while it has no row.
    by_key: HashMap<&'a [u8], Option<Vec<Place>>>,
    /// How many more bytes the rows that are looked up may take.
    room: u64,
}

impl<'a> Versions<'a> {
    /// Adds `rows` as the versions of `keys`. Returns false if they do not fit.
    fn add(&mut self, rows: RecordBatch, keys: impl Iterator<Item = &'a [u8]>) -> bool {
        for (row, key) in (0..rows.num_rows()).zip(keys) {
            self.by_key.insert(key, Some(vec![(self.values.len(), row); rows.num_columns()]));
        }
        let size = row_offsets(rows.columns(), rows.num_rows())[rows.num_rows()];
        self.values.push(rows);
        self.room.checked_sub(size).map(|room| self.room = room).is_some()
    }
}

impl<'a> Piece<'a> {
    /// `changes` must not be empty.
    pub fn new(preparer: &'a Preparer, held: &'a [Held], changes: &'a [Change]) -> Result<Self> {
        let held = &held[changes[0].batch..=changes[changes.len() - 1].batch];
        let (schema, key_schema) =
            (held[0].changes.batch().schema(), held[0].changes.keys()?.0.schema());
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        // A column that the table lacks has been left out of the rows too.
        let marks = |held: &'a Held| {
            let each = held.unchanged.columns.iter();
            each.filter_map(|(name, marks)| Some((find_field(names(), name)?, marks)))
        };
        let columns = BTreeSet::from_iter(held.iter().flat_map(marks).map(|(column, _)| column));
        let key = preparer.key_columns()?;
        let ids = Vec::from_iter(preparer.columns().identifier_field_ids());
        let unpartitioned = Partitioner::new(&PartitionSpec::unpartition_spec(), &key)?;
        let keyer = SortKeyEncoder::of_fields(&unpartitioned, &ids, &key)?;
        let encoded = |keys: &RecordBatch, matching| {
            let keys = conform(keys, &key_schema, matching)?;
            keyer.keys(&keys).map(|encoded| (keys, encoded))
        };
        let input = |held: &'a Held| {
            let rows = held.changes.batch();
            let of = |column: &usize| marks(held).find(|(at, _)| at == column).map(|pair| pair.1);
            Ok(Input {
                rows,
                keys: encoded(held.changes.keys()?.0, Matching::Id)?,
                old_keys: match &held.unchanged.old_keys {
                    Some(old_keys) => encoded(old_keys, Matching::KnownName)?,
                    None => encoded(rows, Matching::Id)?,
                },
                marks: columns.iter().map(of).collect(),
            })
        };
        let inputs = held.iter().map(input).collect::<Result<_>>()?;
        let columns = Vec::from_iter(columns);
        let values_schema = Arc::new(schema.project(&columns).map_err(Error::internal)?);
        if let Some(field) =
            key_schema.fields().iter().find(|f| values_schema.field_with_name(f.name()).is_ok())
        {
            let name = field.name();
            return Err(Error::bad_input(format!(
                "column {name:?} is in the key, so it needs a value"
            )));
        }
        Ok(Self { preparer, changes, inputs, columns, values_schema, key_schema, keyer })
    }

    /// Each change, with the index of its input.
    fn each(&self) -> impl Iterator<Item = (usize, &Change)> {
        self.changes.iter().map(|change| (change.batch - self.changes[0].batch, change))
    }

    /// Returns `None` if the values would take more than `budget` bytes.
    pub async fn complete(
        &self,
        table: &Table,
        journal: &Journal,
        budget: u64,
        stops_at_unmatched: bool,
    ) -> Result<Option<(Completed, Option<RowsRead>)>> {
        let own = self.inputs.iter().map(|input| input.rows.project(&self.columns));
        let values = own.collect::<Result<_, _>>().map_err(Error::internal)?;
        let mut versions = Versions { values, by_key: HashMap::default(), room: budget };
        // The keys whose row must be looked up, each with its place among the old keys.
        let mut unknown = HashMap::default();
        let mut changed = foldhash::HashSet::default();
        for (at, change) in self.each() {
            let input = &self.inputs[at];
            if let Some(row) = change.row.filter(|row| input.lacks_any(*row)) {
                let old_key = input.old_keys.1.get(row);
                versions.by_key.insert(old_key, None);
                unknown.extend((!changed.contains(old_key)).then_some((old_key, (at, row))));
            } else {
                // A row that lacks values may turn out to change nothing.
                changed.insert(input.keys.1.get(change.key));
            }
        }
        if !self.look_in_journal(journal, &mut unknown, &mut versions)? {
            return Ok(None);
        }
        let mut unknown = Vec::from_iter(unknown);
        unknown.sort_unstable_by_key(|(_, place)| *place);
        let mut read = None;
        if !unknown.is_empty() {
            let mut table = table.clone();
            table.refresh_with_retries().await?;
            let old_keys = Vec::from_iter(self.inputs.iter().map(|input| &input.old_keys.0));
            let places = Vec::from_iter(unknown.iter().map(|(_, place)| *place));
            let keys = interleave_record_batch(&old_keys, &places).map_err(Error::internal)?;
            let schema = self.preparer.columns();
            if let Some((rows, keys)) = RowsRead::find(&table, schema, keys).await? {
                let names = Vec::from_iter(self.values_schema.fields().iter().map(|f| f.name()));
                let scan = table.with_share(table.context.memory() / 4).scan();
                let scan = scan.with_schema(schema.clone()).select(&names)?;
                let mut batches = scan.read_rows(rows.rows.clone())?;
                let mut keys = keys.into_iter().map(|key| unknown[key].0);
                while let Some(batch) = batches.try_next().await? {
                    if !versions.add(conform(&batch, &self.values_schema, Matching::Id)?, &mut keys)
                    {
                        return Ok(None);
                    }
                }
                read = Some(rows);
            }
        }
        Ok(self.replay(versions, budget, stops_at_unmatched)?.map(|completed| (completed, read)))
    }

    /// Settles the `unknown` keys that the journal has. Returns false if their values do not fit.
    fn look_in_journal<'k>(
        &self,
        journal: &Journal,
        unknown: &mut HashMap<&'k [u8], Place>,
        versions: &mut Versions<'k>,
    ) -> Result<bool> {
        for entry in journal.entries.iter().rev() {
            if unknown.is_empty() {
                break;
            }
            let keys = conform(&journal.load(&entry.keys)?, &self.key_schema, Matching::Id)?;
            let encoded = self.keyer.keys(&keys)?;
            let rows = Vec::from_iter(rows_of(keys.num_rows(), &entry.is_delete));
            let found = rows.into_iter().enumerate().rev().filter_map(|(at, row)| {
                let (key, _) = unknown.remove_entry(encoded.get(at))?;
                Some((key, row? as u64))
            });
            let (keys, rows): (Vec<_>, Vec<_>) = found.unzip();
            if !rows.is_empty() {
                let all = conform(&journal.load(&entry.rows)?, &self.values_schema, Matching::Id)?;
                let rows = take_record_batch(&all, &UInt64Array::from(rows));
                if !versions.add(rows.map_err(Error::internal)?, keys.into_iter()) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Applies the changes in order. Returns `None` if their values take more than `budget` bytes.
    fn replay(
        &self,
        Versions { values, mut by_key, .. }: Versions<'_>,
        budget: u64,
        stops_at_unmatched: bool,
    ) -> Result<Option<Completed>> {
        let (mut rows, mut deleted, mut is_delete) = (Vec::new(), Vec::new(), Vec::new());
        let mut sources = vec![Vec::new(); self.columns.len()];
        let mut unmatched = Vec::new();
        for (at, change) in self.each() {
            let input = &self.inputs[at];
            let key = input.keys.1.get(change.key);
            let mut version = None;
            if let Some(row) = change.row {
                let old_key = input.old_keys.1.get(row);
                let source = |column| match input.lacks(column, row) {
                    true => Some(by_key.get(old_key)?.as_ref()?[column]),
                    false => Some((at, row)),
                };
                let Some(places) = (0..self.columns.len()).map(source).collect::<Option<Vec<_>>>()
                else {
                    unmatched.push((change.batch, row));
                    if stops_at_unmatched { break } else { continue }
                };
                if old_key != key {
                    by_key.get_mut(old_key).map(Option::take);
                    deleted.push((self.inputs.len() + at, row));
                    is_delete.push(true);
                }
                sources.iter_mut().zip(&places).for_each(|(all, place)| all.push(*place));
                rows.push((at, row));
                version = Some(places);
            } else {
                deleted.push((at, change.key));
            }
            is_delete.push(version.is_none());
            if let Some(known) = by_key.get_mut(key) {
                *known = version;
            }
        }
        let size_of_column = |(column, places): (usize, &Vec<Place>)| {
            let sizes = |batch: &RecordBatch| {
                row_offsets(&[batch.column(column).clone()], batch.num_rows())
            };
            let offsets = Vec::from_iter(values.iter().map(sizes));
            places
                .iter()
                .map(|(batch, row)| offsets[*batch][row + 1] - offsets[*batch][*row])
                .sum::<u64>()
        };
        if sources.iter().enumerate().map(size_of_column).sum::<u64>() > budget {
            return Ok(None);
        }
        let schema = self.inputs[0].rows.schema();
        let column = |index: usize| {
            let (arrays, places): (Vec<&dyn Array>, _) = match self.columns.binary_search(&index) {
                Ok(at) => (values.iter().map(|batch| &**batch.column(at)).collect(), &sources[at]),
                Err(_) => {
                    (self.inputs.iter().map(|input| &**input.rows.column(index)).collect(), &rows)
                }
            };
            interleave(&arrays, places)
        };
        let columns = (0..schema.fields().len()).map(column).collect::<Result<_, _>>();
        let rows = columns.and_then(|columns| RecordBatch::try_new(schema, columns));
        let keys = self.inputs.iter().map(|input| &input.keys.0);
        let keys = Vec::from_iter(keys.chain(self.inputs.iter().map(|input| &input.old_keys.0)));
        let deleted = interleave_record_batch(&keys, &deleted).map_err(Error::internal)?;
        let changes =
            self.preparer.prepare_changes(&rows.map_err(Error::internal)?, &deleted, &is_delete)?;
        Ok(Some(Completed { changes, unmatched }))
    }
}
