//! The keys of equality deletes, and the rows that they match. A null equals a null.

use std::sync::Arc;

use arrow_array::RecordBatch;
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type};

use super::EncodedKeys;
use super::integers::{DeletedKey, IntegerKeys, sort_and_dedup};
use crate::filter::Filter;
use crate::partition::Partitioner;
use crate::schema::{Column, FieldPath};
use crate::sort::SortKeyEncoder;
use crate::value::{self, Value};
use crate::{Error, Result};

/// Integer keys are not deduplicated while they are being added until there are this many.
const MIN_KEYS_TO_DEDUP: usize = 1 << 15;

/// A schema of only the fields `ids` and the structs around them. Each field is taken from the
/// first of `schemas` that has it, since a delete still applies after its column is dropped.
pub fn key_schema<'a>(
    schemas: impl Iterator<Item = &'a Arc<Schema>> + Clone,
    ids: &[i32],
) -> Result<Schema> {
    if ids.is_empty() {
        return Err(Error::corrupt("an equality delete compares no column"));
    }
    let mut fields = Vec::new();
    for id in ids {
        let holder = schemas.clone().find(|schema| Column::find(schema, *id).is_some());
        let holder = holder.ok_or_else(|| {
            Error::unsupported(format!("a key has field {id}, which is no primitive column"))
        })?;
        add_field_path(&mut fields, holder.as_struct(), *id);
    }
    Schema::builder().with_fields(fields).build().map_err(Error::internal)
}

/// Adds to `fields` the field `id` of `source`, with the structs that enclose it.
fn add_field_path(fields: &mut Vec<NestedFieldRef>, source: &StructType, id: i32) {
    let Some(path) = FieldPath::find(source, id) else { return };
    let mut field = NestedField::clone(&source.fields()[path.root()]);
    let earlier =
        fields.iter().position(|known| known.id == field.id).map(|index| fields.remove(index));
    if let Type::Struct(members) = &*field.field_type {
        let mut kept = earlier.map_or(Vec::new(), |old| crate::schema::children(&old.field_type));
        add_field_path(&mut kept, members, id);
        *field.field_type = Type::Struct(StructType::new(kept));
    }
    if fields.iter().any(|known| known.name == field.name) {
        field.name = format!("{}#{}", field.name, field.id);
    }
    fields.push(Arc::new(field));
}

/// Deleted keys, each with a *rank*. A key matches only rows of a lower rank, and a key that is added
/// twice keeps the greater one. For equality deletes, ranks are data sequence numbers.
pub struct KeySet {
    /// The field id and the column, if the key is a single integer. Such keys are not encoded: they
    /// are collected in `added`, and then looked up in `integers`.
    integer: Option<(i32, Column)>,
    added: Vec<DeletedKey>,
    /// How many keys `added` had when it was last deduplicated.
    distinct: usize,
    integers: IntegerKeys,
    null: Option<i64>,
    keyer: SortKeyEncoder,
    encoded: EncodedKeys,
    greatest_rank: i64,
}

impl KeySet {
    /// An empty set for batches of `schema`, keyed by the fields `ids`.
    pub fn new(schema: &Schema, ids: &[i32]) -> Result<Self> {
        let only = if let [id] = ids { Column::find(schema, *id) } else { None };
        let integer = only.filter(|c| matches!(c.ty, PrimitiveType::Int | PrimitiveType::Long));
        Ok(Self {
            integer: integer.map(|column| (ids[0], column)),
            added: Vec::new(),
            distinct: 0,
            integers: IntegerKeys::default(),
            null: None,
            keyer: SortKeyEncoder::of_fields(&Partitioner(Vec::new()), ids, schema)?,
            encoded: EncodedKeys::default(),
            greatest_rank: i64::MIN,
        })
    }

    /// Estimates the peak memory while `rows` more keys are added. While a table grows, it is held
    /// beside a new table of twice its size, and sealing takes no more than that.
    pub fn memory_with(&self, rows: usize) -> usize {
        let grows = self.added.len() + rows > self.added.capacity();
        let integers = self.added.capacity() * size_of::<DeletedKey>() * if grows { 3 } else { 1 };
        integers + self.encoded.memory_with(rows)
    }

    /// The encoder of keys for [`EncodedKeys`].
    pub fn keyer(&self) -> &SortKeyEncoder {
        &self.keyer
    }

    /// About how much memory `count` keys like those of the set would take as [`EncodedKeys`].
    pub fn encoded_memory(&self, count: u64) -> u64 {
        let len = self.encoded.mean_len().unwrap_or(1 + size_of::<i64>());
        count.saturating_mul(EncodedKeys::ENTRY_BYTES + 2 * len as u64)
    }

    /// Whether any key can match rows of this rank.
    pub fn applies_to(&self, rank: i64) -> bool {
        self.greatest_rank > rank
    }

    /// Adds the keys of `batch`, which have `ranks`.
    pub fn insert(&mut self, batch: &RecordBatch, ranks: &[i64]) -> Result<()> {
        self.greatest_rank = ranks.iter().copied().fold(self.greatest_rank, i64::max);
        if let Some((_, column)) = &self.integer {
            let mut ranks = ranks.iter().copied();
            value::for_each(&column.path.values(batch)?, |value| match (value, ranks.next()) {
                (Some(Value::Int(key)), Some(rank)) => self.added.push(DeletedKey { key, rank }),
                (_, rank) => self.null = self.null.max(rank),
            })?;
            // A stream deletes the same keys again and again.
            if self.added.len() >= 2 * self.distinct.max(MIN_KEYS_TO_DEDUP) {
                sort_and_dedup(&mut self.added);
                self.distinct = self.added.len();
            }
            return Ok(());
        }
        let keys = self.keyer.keys(batch)?;
        ranks.iter().enumerate().for_each(|(row, rank)| self.encoded.insert(keys.get(row), *rank));
        Ok(())
    }

    /// Ends the adding of keys. Returns a filter that passes every row that has a deleted key.
    pub fn seal(&mut self) -> Filter {
        self.integers = IntegerKeys::new(std::mem::take(&mut self.added));
        match (&self.integer, self.integers.span(), self.null) {
            (Some((id, column)), Some(span), None) => Filter::between(*id, &column.ty, span),
            _ => Filter::default(),
        }
    }

    /// Returns the position of each matching row of `batch`, with its key's rank. The rows have
    /// `rank`, and the first is at position `first`. The set must be [sealed](Self::seal).
    pub fn matches(&self, batch: &RecordBatch, first: u64, rank: i64) -> Result<Vec<(u64, i64)>> {
        let mut rows = Vec::new();
        let mut position = first;
        let mut note = |key_rank: Option<&i64>| {
            if let Some(key_rank) = key_rank.filter(|key_rank| **key_rank > rank) {
                rows.push((position, *key_rank));
            }
            position += 1;
        };
        if let Some((_, column)) = &self.integer {
            value::for_each(&column.path.values(batch)?, |value| match value {
                Some(Value::Int(key)) => note(self.integers.get(key)),
                _ => note(self.null.as_ref()),
            })?;
        } else {
            let keys = self.keyer.keys(batch)?;
            (0..batch.num_rows()).for_each(|row| note(self.encoded.get(keys.get(row))));
        }
        Ok(rows)
    }
}
