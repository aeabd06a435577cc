//! A run of held changes, and the search for the rows that they replace.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow_schema::SchemaRef;
use arrow_select::interleave::interleave_record_batch;
use arrow_select::take::take_record_batch;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::PartitionSpec;
use calve_core::partition::Partitioner;
use calve_core::rows::row_offsets;
use calve_core::schema::find_field;
use calve_core::sort::{SortKeyEncoder, SortKeys};
use calve_core::{Error, Result};
use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;

use super::journal::Journal;
use super::stored::RowsRead;
use super::{DeleteEvent, Held, Unchanged};
use crate::{Prepared, Preparer, Table};

/// About how much memory completing a change takes, besides its values.
pub(super) const CHANGE_BYTES: usize = 256;

/// One held change.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub batch: usize,
    /// Its index among the batch's keys, and among its rows unless it is a delete.
    pub key: usize,
    pub row: Option<usize>,
    /// For a delete, its index among the batch's deletes.
    pub delete: usize,
}

impl Change {
    pub fn all_of(batch: usize, changes: &Prepared, unchanged: &Unchanged) -> Result<Vec<Self>> {
        let lengths = unchanged.columns.iter().map(|(_, marks)| marks.len());
        let mut lengths = lengths.chain(unchanged.old_keys.iter().map(RecordBatch::num_rows));
        if lengths.any(|len| len != changes.batch().num_rows()) {
            return Err(Error::invalid("the marks of unchanged values do not fit their rows"));
        }
        let rows = rows_of(changes.rows(), changes.keys()?.1);
        let mut deletes = 0;
        let change = |(key, row): (usize, Option<usize>)| {
            deletes += usize::from(row.is_none());
            Self { batch, key, row, delete: deletes.saturating_sub(1) }
        };
        Ok(rows.enumerate().map(change).collect())
    }

    /// The origin of the delete that this row may take its values from.
    pub fn moved_by(&self, unchanged: &Unchanged) -> Option<u64> {
        let at = unchanged.moved.binary_search_by_key(&self.row?, |(row, _)| *row).ok()?;
        Some(unchanged.moved[at].1)
    }

    pub fn event(&self, unchanged: &Unchanged) -> DeleteEvent {
        unchanged
            .deletes
            .get(self.delete)
            .filter(|_| self.row.is_none())
            .copied()
            .unwrap_or_default()
    }

    /// The values that the row which this change deletes must have.
    pub fn expected<'a>(&self, unchanged: &'a Unchanged) -> Option<&'a RecordBatch> {
        let at =
            unchanged.expected.binary_search_by_key(&self.delete, |(delete, _)| *delete).ok()?;
        self.row.is_none().then_some(&unchanged.expected[at].1)
    }
}

/// The row of each of `count` changes, unless it is a delete.
fn rows_of(count: usize, is_delete: &[bool]) -> impl Iterator<Item = Option<usize>> {
    let mut rows = 0..;
    (0..count).map(move |at| if is_delete.get(at) == Some(&true) { None } else { rows.next() })
}

/// A batch and a row in it.
pub(super) type Place = (usize, usize);

/// A held batch, with its keys encoded.
pub(super) struct Input<'a> {
    pub rows: &'a RecordBatch,
    pub unchanged: &'a Unchanged,
    pub keys: (RecordBatch, SortKeys),
    /// For each row. They are the rows' own keys unless the source has given others.
    pub old_keys: (RecordBatch, SortKeys),
    /// For each of the piece's `columns`, the rows that lack its value, if any do.
    marks: Vec<Option<&'a BooleanArray>>,
}

impl Input<'_> {
    pub fn lacks(&self, column: usize, row: usize) -> bool {
        self.marks[column].is_some_and(|marks| marks.is_valid(row) && marks.value(row))
    }

    pub fn lacks_any(&self, row: usize) -> bool {
        (0..self.marks.len()).any(|column| self.lacks(column, row))
    }
}

pub(super) struct Piece<'a> {
    pub preparer: &'a Preparer,
    pub changes: &'a [Change],
    /// The batches of those changes, and all between them.
    pub inputs: Vec<Input<'a>>,
    first_batch: usize,
    /// The indexes of the columns whose old values are read, and their schema.
    pub columns: Vec<usize>,
    pub values_schema: SchemaRef,
    /// For each change, whether it is a delete whose row may move to another key.
    pub departs: Vec<bool>,
    /// The index among `columns` of the one that says when a row was deleted, if deletes are soft.
    pub deleted_at: Option<usize>,
    key_schema: SchemaRef,
    keyer: SortKeyEncoder,
}

/// The newest values in the piece's columns, for each key whose row a change needs.
pub(super) struct Versions<'a> {
    /// Batches of those columns: one for each input, and then the rows that were looked up.
    pub values: Vec<Vec<ArrayRef>>,
    /// Where each column's value is. A key has none while it has no row.
    pub by_key: HashMap<&'a [u8], Option<Vec<Place>>>,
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
        self.values.push(rows.columns().to_vec());
        self.room.checked_sub(size).map(|room| self.room = room).is_some()
    }
}

/// For each of `changes`, whether it is a delete whose row one of them or a `later` one may take, or
/// one that has yet to come. The second half of a change of key follows a delete and its tombstone.
fn departures(held: &[Held], changes: &[Change], later: &[Change]) -> Vec<bool> {
    let all = || changes.iter().chain(later);
    let awaited = HashSet::from_iter(all().filter_map(|it| it.moved_by(&held[it.batch].unchanged)));
    let (mut departs, mut is_next_moved, mut distance) = (Vec::new(), true, 0);
    for change in all().rev() {
        let unchanged = &held[change.batch].unchanged;
        let DeleteEvent { origin, moves_row, .. } = change.event(unchanged);
        let is_awaited = |origin| {
            moves_row
                || (is_next_moved && distance < 2)
                || (origin != 0 && awaited.contains(&origin))
        };
        departs.push(origin.is_some_and(is_awaited));
        distance += 1;
        if change.row.is_some() {
            (is_next_moved, distance) = (change.moved_by(unchanged).is_some(), 0);
        }
    }
    departs.into_iter().rev().take(changes.len()).collect()
}

impl<'a> Piece<'a> {
    /// `changes` must not be empty. `deleted_at` names the column for soft deletes.
    pub fn new(
        preparer: &'a Preparer,
        held: &'a [Held],
        changes: &'a [Change],
        later: &[Change],
        deleted_at: Option<&str>,
    ) -> Result<Self> {
        let departs = departures(held, changes, later);
        let batches = || changes.iter().map(|change| change.batch);
        let first_batch = batches().min().unwrap_or_default();
        let held = &held[first_batch..=batches().max().unwrap_or_default()];
        let (schema, key_schema) =
            (held[0].changes.batch().schema(), held[0].changes.keys()?.0.schema());
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        // A column that the table lacks has been left out of the rows too.
        let marks = |held: &'a Held| {
            let each = held.unchanged.columns.iter();
            each.filter_map(|(name, marks)| Some((find_field(names(), name)?, marks)))
        };
        let mut columns =
            BTreeSet::from_iter(held.iter().flat_map(marks).map(|(column, _)| column));
        if let Some(name) = columns
            .iter()
            .map(|at| schema.field(*at).name())
            .find(|it| key_schema.field_with_name(it).is_ok())
        {
            return Err(Error::bad_input(format!(
                "column {name:?} is in the key, so it needs a value"
            )));
        }
        if deleted_at.is_some()
            || departs.contains(&true)
            || held.iter().any(|it| !it.unchanged.expected.is_empty())
        {
            columns.extend(0..schema.fields().len());
        }
        let missing =
            |name| Error::invalid(format!("the table has no column {name:?} for soft deletes"));
        let deleted_at = deleted_at
            .map(|name| find_field(names(), name).ok_or_else(|| missing(name)))
            .transpose()?;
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
                unchanged: &held.unchanged,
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
        Ok(Self {
            preparer,
            changes,
            inputs,
            first_batch,
            columns,
            values_schema,
            departs,
            deleted_at,
            key_schema,
            keyer,
        })
    }

    /// The index of the input of `change`.
    pub fn input_of(&self, change: &Change) -> usize {
        change.batch - self.first_batch
    }

    /// The keys of all the inputs, and then their old keys.
    pub fn all_keys(&self) -> Vec<&RecordBatch> {
        let keys = self.inputs.iter().map(|input| &input.keys.0);
        keys.chain(self.inputs.iter().map(|input| &input.old_keys.0)).collect()
    }

    /// Finds the rows that the changes need, in the journal or else at the head of `table`. Returns
    /// `None` if their values would take more than `budget` bytes.
    pub async fn look_up(
        &self,
        table: Option<&Table>,
        journal: &Journal,
        budget: u64,
    ) -> Result<Option<(Versions<'_>, Option<RowsRead>)>> {
        let own = |input: &Input<'_>| {
            self.columns.iter().map(|at| input.rows.column(*at).clone()).collect()
        };
        let values = self.inputs.iter().map(own).collect();
        let mut versions = Versions { values, by_key: HashMap::default(), room: budget };
        // The keys whose row must be looked up, each with its place among all the keys.
        let mut unknown = HashMap::default();
        let mut changed = HashSet::default();
        for (change, departs) in self.changes.iter().zip(&self.departs) {
            let at = self.input_of(change);
            let (input, key) = (&self.inputs[at], self.inputs[at].keys.1.get(change.key));
            let (key, place) = match change.row {
                Some(row) if input.lacks_any(row) => {
                    (input.old_keys.1.get(row), (self.inputs.len() + at, row))
                }
                None if *departs
                    || self.deleted_at.is_some()
                    || change.expected(input.unchanged).is_some() =>
                {
                    (key, (at, change.key))
                }
                // Any other change may turn out to change nothing.
                _ => {
                    changed.insert(key);
                    continue;
                }
            };
            versions.by_key.insert(key, None);
            unknown.extend((!changed.contains(key)).then_some((key, place)));
        }
        if !self.look_in_journal(journal, &mut unknown, &mut versions)? {
            return Ok(None);
        }
        let mut unknown = Vec::from_iter(unknown);
        unknown.sort_unstable_by_key(|(_, place)| *place);
        let Some(mut table) = table.filter(|_| !unknown.is_empty()).cloned() else {
            return Ok(Some((versions, None)));
        };
        table.refresh_with_retries().await?;
        let places = Vec::from_iter(unknown.iter().map(|(_, place)| *place));
        let keys = interleave_record_batch(&self.all_keys(), &places).map_err(Error::internal)?;
        let schema = self.preparer.columns();
        let Some((rows, keys)) = RowsRead::find(&table, schema, keys).await? else {
            return Ok(Some((versions, None)));
        };
        let names = Vec::from_iter(self.values_schema.fields().iter().map(|f| f.name()));
        let scan = table.with_share(table.context.memory() / 4).scan();
        let mut batches =
            scan.with_schema(schema.clone()).select(&names)?.read_rows(rows.rows.clone())?;
        let mut keys = keys.into_iter().map(|key| unknown[key].0);
        while let Some(batch) = batches.try_next().await? {
            if !versions.add(conform(&batch, &self.values_schema, Matching::Id)?, &mut keys) {
                return Ok(None);
            }
        }
        Ok(Some((versions, Some(rows))))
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
}
