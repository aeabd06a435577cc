//! Applies a piece's changes, in order, to the rows that they replace.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, TimestampMicrosecondArray};
use arrow_select::interleave::{interleave, interleave_record_batch};
use calve_core::conform::{Matching, conform};
use calve_core::rows::row_offsets;
use calve_core::{Error, Result};
use foldhash::HashMap;

use super::Completed;
use super::departed::Departed;
use super::piece::{Change, Piece, Place, Versions};

struct Replay<'a, 'p> {
    piece: &'a Piece<'p>,
    versions: Versions<'a>,
    /// The rows that deletes have removed and that a row may still take, by origin.
    departed: HashMap<u64, Vec<Place>>,
    /// The origins whose rows, from earlier pieces, are no longer wanted.
    taken: Vec<u64>,
    /// For each new row, its place in the inputs, and the place of each value that is read.
    rows: Vec<Place>,
    sources: Vec<Vec<Place>>,
    /// The places of the deleted keys among all the keys.
    deleted: Vec<Place>,
    is_delete: Vec<bool>,
    /// The times of the soft deletes, which are the last batch of the versions.
    times: Vec<i64>,
    unmatched: Vec<(usize, usize)>,
}

impl Piece<'_> {
    /// Returns `None` if the values take more than `budget` bytes.
    pub fn replay<'a>(
        &'a self,
        versions: Versions<'a>,
        departed: &mut Departed,
        budget: u64,
        stops_at_unmatched: bool,
    ) -> Result<Option<Completed>> {
        let (rows, deleted, is_delete, times, taken, unmatched) = Default::default();
        let sources = vec![Vec::new(); self.columns.len()];
        let mut replay = Replay {
            piece: self,
            versions,
            departed: HashMap::default(),
            taken,
            rows,
            sources,
            deleted,
            is_delete,
            times,
            unmatched,
        };
        let origins = self
            .changes
            .iter()
            .filter_map(|it| it.moved_by(self.inputs[self.input_of(it)].unchanged));
        for (origin, row) in origins.filter_map(|origin| Some((origin, departed.get(origin)?))) {
            let values = &mut replay.versions.values;
            replay.departed.entry(origin).or_insert(vec![(values.len(), 0); self.columns.len()]);
            values.push(conform(row, &self.values_schema, Matching::Id)?.columns().to_vec());
        }
        replay.apply_all(stops_at_unmatched)?;
        replay.finish(departed, budget)
    }
}

impl<'a> Replay<'a, '_> {
    fn apply_all(&mut self, stops_at_unmatched: bool) -> Result<()> {
        let (piece, mut left_out) = (self.piece, None);
        for (change, departs) in piece.changes.iter().zip(&piece.departs) {
            let input = &piece.inputs[piece.input_of(change)];
            let key = input.keys.1.get(change.key);
            let is_matched = match change.row {
                _ if left_out == Some((change.batch, change.key)) => continue,
                Some(row) => self.upsert(change, key, row),
                None => self.delete(change, key, *departs)?,
            };
            if !is_matched {
                self.unmatched.push((change.batch, change.key));
                if stops_at_unmatched {
                    break;
                }
                let has_row = change.event(input.unchanged).starts_update;
                left_out = has_row.then_some((change.batch, change.key + 1));
            }
        }
        Ok(())
    }

    /// The places of the values of the row that `key` has, unless it has none or is deleted.
    fn live(&self, key: &[u8]) -> Option<&Vec<Place>> {
        let places = self.versions.by_key.get(key)?.as_ref()?;
        let is_deleted = self.piece.deleted_at.is_some_and(|column| {
            let (batch, row) = places[column];
            self.versions.values.get(batch).is_none_or(|values| values[column].is_valid(row))
        });
        (!is_deleted).then_some(places)
    }

    fn set(&mut self, key: &[u8], version: Option<Vec<Place>>) {
        if let Some(known) = self.versions.by_key.get_mut(key) {
            *known = version;
        }
    }

    fn add_row(&mut self, key: &[u8], place: Place, places: Vec<Place>) {
        self.sources.iter_mut().zip(&places).for_each(|(all, place)| all.push(*place));
        self.rows.push(place);
        self.is_delete.push(false);
        self.set(key, Some(places));
    }

    /// Returns false if the row lacks values, and there is no row to take them from.
    fn upsert(&mut self, change: &Change, key: &[u8], row: usize) -> bool {
        let at = self.piece.input_of(change);
        let input = &self.piece.inputs[at];
        let (old_key, origin) = (input.old_keys.1.get(row), change.moved_by(input.unchanged));
        let old = self.live(old_key).or_else(|| self.departed.get(&origin?));
        let source =
            |column| if input.lacks(column, row) { Some(old?[column]) } else { Some((at, row)) };
        let places = (0..self.piece.columns.len()).map(source).collect::<Option<Vec<_>>>();
        if origin.is_some() || self.rows.is_empty() || !self.departed.is_empty() {
            for origin in origin.into_iter().chain([0]) {
                self.departed.remove(&origin);
                self.taken.push(origin);
            }
        }
        let Some(places) = places else { return false };
        if old_key != key {
            self.set(old_key, None);
            self.deleted.push((self.piece.inputs.len() + at, row));
            self.is_delete.push(true);
        }
        self.add_row(key, (at, row), places);
        true
    }

    /// Returns false if the key's row does not have the values that the delete expects.
    fn delete(&mut self, change: &Change, key: &[u8], departs: bool) -> Result<bool> {
        let at = self.piece.input_of(change);
        let (unchanged, old) = (self.piece.inputs[at].unchanged, self.live(key).cloned());
        let event = change.event(unchanged);
        if let Some(expected) = change.expected(unchanged)
            && !old.as_ref().map_or(Ok(!event.needs_row), |it| self.has_values(it, expected))?
        {
            return Ok(false);
        }
        self.departed.extend(event.origin.filter(|_| departs).zip(old.clone()));
        match (self.piece.deleted_at, old) {
            (None, _) => {
                self.deleted.push((at, change.key));
                self.is_delete.push(true);
                self.set(key, None);
            }
            (Some(column), Some(mut places)) => {
                places[column] = (self.versions.values.len(), self.times.len());
                self.times.push(event.time_us);
                // Every column is read, so the row needs no place in the inputs.
                self.add_row(key, (at, 0), places);
            }
            (Some(_), None) => {}
        }
        Ok(true)
    }

    /// A null in the row agrees with any value, since a column may have been added with a default.
    fn has_values(&self, places: &[Place], expected: &RecordBatch) -> Result<bool> {
        let schema = &self.piece.values_schema;
        for (field, value) in expected.schema_ref().fields().iter().zip(expected.columns()) {
            let Ok(column) = schema.index_of(field.name()) else { continue };
            let stored = self.versions.values[places[column].0][column].slice(places[column].1, 1);
            if stored.data_type() == value.data_type()
                && stored.is_valid(0)
                && value.is_valid(0)
                && *stored != **value
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn finish(mut self, departed: &mut Departed, budget: u64) -> Result<Option<Completed>> {
        let (piece, values) = (self.piece, &mut self.versions.values);
        if let Some(column) = piece.deleted_at {
            let mut times = values[0].clone();
            let ty = times[column].data_type().clone();
            times[column] =
                Arc::new(TimestampMicrosecondArray::from(self.times).with_data_type(ty));
            values.push(times);
        }
        let size_of_column = |(column, places): (usize, &Vec<Place>)| {
            let sizes =
                |batch: &Vec<ArrayRef>| row_offsets(&batch[column..=column], batch[column].len());
            let offsets = Vec::from_iter(values.iter().map(sizes));
            places
                .iter()
                .map(|(batch, row)| offsets[*batch][row + 1] - offsets[*batch][*row])
                .sum::<u64>()
        };
        if self.sources.iter().enumerate().map(size_of_column).sum::<u64>() > budget {
            return Ok(None);
        }
        self.taken.into_iter().for_each(|origin| departed.remove(origin));
        for (origin, places) in self.departed {
            let value = |(column, (batch, row)): (usize, &Place)| {
                interleave(&[&*values[*batch][column]], &[(0, *row)])
            };
            let row = places.iter().enumerate().map(value).collect::<Result<_, _>>();
            let row = row.and_then(|row| RecordBatch::try_new(piece.values_schema.clone(), row));
            if piece.columns.len() == piece.inputs[0].rows.num_columns() {
                departed.insert(origin, row.map_err(Error::internal)?);
            }
        }
        let schema = piece.inputs[0].rows.schema();
        let column = |index: usize| {
            let (arrays, places): (Vec<&dyn Array>, _) = match piece.columns.binary_search(&index) {
                Ok(at) => (values.iter().map(|batch| &*batch[at]).collect(), &self.sources[at]),
                Err(_) => (
                    piece.inputs.iter().map(|input| &**input.rows.column(index)).collect(),
                    &self.rows,
                ),
            };
            interleave(&arrays, places)
        };
        let columns = (0..schema.fields().len()).map(column).collect::<Result<_, _>>();
        let rows = columns
            .and_then(|columns| RecordBatch::try_new(schema, columns))
            .map_err(Error::internal)?;
        let deleted =
            interleave_record_batch(&piece.all_keys(), &self.deleted).map_err(Error::internal)?;
        let changes = piece.preparer.prepare_changes(&rows, &deleted, &self.is_delete)?;
        Ok(Some(Completed { changes, unmatched: self.unmatched }))
    }
}
