//! A table's rows as a query sees them.
//!
//! As in Spark, a UUID is a string. The fields of a null struct are null, even if they are
//! required, because DataFusion reads a field without checking whether its struct is null.

use std::sync::Arc;

use calve_core::Result;
use calve_core::iceberg::spec::{PrimitiveType, Schema, Type};
use calve_core::schema::{arrow_schema, children};
use calve_core::text::cells;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray,
    StructArray,
};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{self, DataType, Field, FieldRef, SchemaRef};
use datafusion::arrow::error::ArrowError;

use crate::error::from_arrow_error;

pub(super) const UUID: Type = Type::Primitive(PrimitiveType::Uuid);

pub(crate) fn view_of(schema: &Schema) -> Result<SchemaRef> {
    let arrow = arrow_schema(schema)?;
    let fields = schema.as_struct().fields().iter().zip(arrow.fields()).map(|(column, field)| {
        Field::new(
            field.name(),
            view_type(field.data_type(), &column.field_type),
            field.is_nullable(),
        )
    });
    Ok(Arc::new(datatypes::Schema::new(Vec::from_iter(fields))))
}

/// Returns `arrow`, the Arrow type of `ty`, without field ids and with every field optional except
/// a map's keys.
fn view_type(arrow: &DataType, ty: &Type) -> DataType {
    let inner = children(ty);
    let field = |(at, child): (usize, &FieldRef)| {
        Field::new(child.name(), view_type(child.data_type(), &inner[at].field_type), true)
    };
    match arrow {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().enumerate().map(field).collect())
        }
        DataType::List(item) => DataType::List(field((0, item)).into()),
        DataType::Map(entry, sorted) if let DataType::Struct(pair) = entry.data_type() => {
            let pair = [field((0, &pair[0])).with_nullable(false), field((1, &pair[1]))];
            DataType::Map(Field::new_struct(entry.name(), pair.to_vec(), false).into(), *sorted)
        }
        _ if *ty == UUID => DataType::Utf8,
        other => other.clone(),
    }
}

fn to_view_array(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = array.nulls().cloned();
    Ok(match to {
        DataType::Struct(fields) => {
            let absent = (array.null_count() > 0).then(|| is_null(array)).transpose()?;
            let members =
                array.as_struct().columns().iter().zip(fields).map(
                    |(member, field)| match &absent {
                        Some(absent) => to_view_array(&nullif(member, absent)?, field.data_type()),
                        None => to_view_array(member, field.data_type()),
                    },
                );
            let members = members.collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, array.len())?)
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let values = to_view_array(list.values(), item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls)?)
        }
        DataType::Map(entry, sorted) => {
            let map = array.as_map();
            let entries =
                to_view_array(&(Arc::new(map.entries().clone()) as ArrayRef), entry.data_type())?;
            let offsets = map.offsets().clone();
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        DataType::Utf8 if *array.data_type() == DataType::FixedSizeBinary(16) => {
            let texts =
                cells(array, &UUID).map_err(|error| ArrowError::ExternalError(error.into()))?;
            Arc::new(StringArray::from(texts))
        }
        _ => array.clone(),
    })
}

/// Converts `batch` to the names and the types of `view`.
pub(super) fn apply_view(batch: RecordBatch, view: &SchemaRef) -> Result<RecordBatch> {
    let (_, mut columns, rows) = batch.into_parts();
    for (column, field) in columns.iter_mut().zip(view.fields()) {
        *column =
            to_view_array(column, field.data_type()).map_err(|error| from_arrow_error(&error))?;
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(view.clone(), columns, &options)
        .map_err(|e| from_arrow_error(&e))
}
