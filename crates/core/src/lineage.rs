//! Row lineage, from format v3: each row's id, and the commit that last changed it.
//!
//! A data file may store either value for a row. Where it does not, the row inherits the value from
//! the file's manifest entry.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, Int64Array, RecordBatch};
use iceberg::spec::{NestedField, PrimitiveType, Schema, Type};

use crate::conform::field_id;
use crate::error::refused;
use crate::{Error, Result};

pub(crate) const ROW_ID: i32 = 2_147_483_540;
pub(crate) const LAST_UPDATED: i32 = 2_147_483_539;
pub(crate) const FIELDS: [(i32, &str); 2] =
    [(ROW_ID, "_row_id"), (LAST_UPDATED, "_last_updated_sequence_number")];

/// `schema` with the columns `_row_id` and `_last_updated_sequence_number` at its end.
pub fn with_lineage(schema: &Schema) -> Result<Schema> {
    let field =
        |(id, name)| NestedField::optional(id, name, Type::Primitive(PrimitiveType::Long)).into();
    schema.clone().into_builder().with_fields(FIELDS.map(field)).build().map_err(refused)
}

/// Fills the nulls in the lineage columns of `batch`, if it has any. `first_id` is the row id that
/// the batch's first row inherits, and is `None` for a file from before the table had lineage.
pub fn inherit(
    batch: RecordBatch,
    first_id: Option<i64>,
    sequence_number: i64,
) -> Result<RecordBatch> {
    let Some(first_id) = first_id else { return Ok(batch) };
    let (schema, mut columns, rows) = batch.into_parts();
    for (field, column) in schema.fields().iter().zip(&mut columns) {
        let (first, step) = match field_id(field) {
            Some(ROW_ID) if column.null_count() > 0 => (first_id, 1),
            Some(LAST_UPDATED) if column.null_count() > 0 => (sequence_number, 0),
            _ => continue,
        };
        let stored = column.as_primitive::<Int64Type>().iter().zip(0..);
        let filled = stored.map(|(value, row)| value.unwrap_or(first.wrapping_add(step * row)));
        *column = Arc::new(Int64Array::from_iter_values(filled));
    }
    let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(Error::internal)
}
