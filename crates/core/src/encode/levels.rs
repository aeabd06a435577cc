//! Flattens the columns of a batch into Parquet's leaves, with definition and repetition levels.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field};

/// One leaf column of a batch, from which any selection of rows can be encoded.
#[derive(Debug)]
pub struct LeafRows {
    pub(crate) values: ArrayRef,
    /// `None` for a top-level column, whose levels are its validity.
    pub(crate) slots: Option<Arc<Slots>>,
}

/// Every place where a leaf has a value, or where a null or an empty list stands in for one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slots {
    pub definition: Vec<u8>,
    pub repetition: Vec<u8>,
    /// The position in the array at the current depth, or [`ABSENT`].
    pub index: Vec<u32>,
    /// The first slot of each row, followed by the end of the last row's slots.
    pub row_starts: Vec<u32>,
}

pub(crate) const ABSENT: u32 = u32::MAX;

impl LeafRows {
    /// The leaves of `batch`, in the order of the file's columns.
    pub fn of(batch: &RecordBatch) -> Vec<Self> {
        let mut leaves = Vec::with_capacity(batch.num_columns());
        let rows = batch.num_rows();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if field.data_type().is_nested() {
                let slots = Slots {
                    definition: vec![0; rows],
                    repetition: vec![0; rows],
                    index: (0..rows as u32).collect(),
                    row_starts: (0..=rows as u32).collect(),
                };
                descend(field, column, slots, 0, &mut leaves);
            } else {
                leaves.push(Self { values: column.clone(), slots: None });
            }
        }
        leaves
    }
}

fn descend(
    field: &Field,
    array: &ArrayRef,
    mut slots: Slots,
    depth: u8,
    leaves: &mut Vec<LeafRows>,
) {
    if field.is_nullable() {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        for (definition, index) in slots.definition.iter_mut().zip(&mut slots.index) {
            if *index != ABSENT && nulls.is_some_and(|nulls| nulls.is_null(*index as usize)) {
                *index = ABSENT;
            }
            *definition += u8::from(*index != ABSENT);
        }
    }
    match array.data_type() {
        DataType::Struct(fields) => {
            for (field, child) in fields.iter().zip(array.as_struct().columns()) {
                descend(field, child, slots.clone(), depth, leaves);
            }
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            descend(
                item,
                list.values(),
                slots.expand(list.offsets(), depth + 1),
                depth + 1,
                leaves,
            );
        }
        DataType::Map(entry, _) => {
            let map = array.as_map();
            let entries: ArrayRef = Arc::new(map.entries().clone());
            descend(entry, &entries, slots.expand(map.offsets(), depth + 1), depth + 1, leaves);
        }
        _ => leaves.push(LeafRows { values: array.clone(), slots: Some(Arc::new(slots)) }),
    }
}

impl Slots {
    /// Replaces each slot that holds a list by one slot for each of its items.
    fn expand(&self, offsets: &[i32], depth: u8) -> Self {
        let mut inner = Self::default();
        for ((&definition, &repetition), &index) in
            self.definition.iter().zip(&self.repetition).zip(&self.index)
        {
            if repetition == 0 {
                inner.row_starts.push(inner.index.len() as u32);
            }
            let items = match index {
                ABSENT => 0..0,
                _ => offsets[index as usize] as u32..offsets[index as usize + 1] as u32,
            };
            inner.repetition.push(repetition);
            if items.is_empty() {
                inner.definition.push(definition);
                inner.index.push(ABSENT);
            } else {
                inner.index.extend(items);
                inner.definition.resize(inner.index.len(), definition + 1);
                inner.repetition.resize(inner.index.len(), depth);
            }
        }
        inner.row_starts.push(inner.index.len() as u32);
        inner
    }
}
