//! Maps Arrow column types to Iceberg types, and marks UUID columns with Arrow's extension type.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, SchemaRef, TimeUnit};
use iceberg::spec::{
    ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};

use crate::schema::{arrow_schema, children, with_children};
use crate::{Error, Result};

/// Returns Iceberg fields for `columns`, all optional and with no ids yet. `uuids` says for each
/// leaf column in turn whether it is a UUID, which its Arrow type does not show.
pub fn fields_for(
    columns: &Fields,
    uuids: impl IntoIterator<Item = bool>,
) -> Result<Vec<NestedFieldRef>> {
    convert_members(columns, &mut uuids.into_iter())
}

/// Returns `fields` with each nanosecond timestamp type replaced by its microsecond type, because
/// tables before format version 3 have only microseconds.
pub fn without_nanos(fields: &[NestedFieldRef]) -> Vec<NestedFieldRef> {
    let coarse = |field: &NestedFieldRef| {
        let ty = match &*field.field_type {
            Type::Primitive(PrimitiveType::TimestampNs) => PrimitiveType::Timestamp.into(),
            Type::Primitive(PrimitiveType::TimestamptzNs) => PrimitiveType::Timestamptz.into(),
            other => with_children(other, without_nanos(&children(other))),
        };
        Arc::new(NestedField { field_type: Box::new(ty), ..NestedField::clone(field) })
    };
    fields.iter().map(coarse).collect()
}

fn convert_members(
    columns: &Fields,
    uuids: &mut dyn Iterator<Item = bool>,
) -> Result<Vec<NestedFieldRef>> {
    columns
        .iter()
        .map(|column| {
            Ok(NestedField::optional(0, column.name(), convert_type(column, uuids)?).into())
        })
        .collect()
}

fn convert_type(field: &Field, uuids: &mut dyn Iterator<Item = bool>) -> Result<Type> {
    Ok(match field.data_type() {
        DataType::Struct(inner) => Type::Struct(StructType::new(convert_members(inner, uuids)?)),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Type::List(ListType::new(
                NestedField::list_element(0, convert_type(item, uuids)?, false).into(),
            ))
        }
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => Type::Map(MapType::optional(
                0,
                convert_type(&pair[0], uuids)?,
                0,
                convert_type(&pair[1], uuids)?,
            )),
            _ => {
                return Err(Error::bad_input(format!(
                    "map {:?} has no keys and values",
                    field.name()
                )));
            }
        },
        _ if uuids.next() == Some(true) => Type::Primitive(PrimitiveType::Uuid),
        other => Type::Primitive(primitive(other).ok_or_else(|| {
            Error::unsupported(format!(
                "column {:?} is of type {other}, which Iceberg lacks",
                field.name()
            ))
        })?),
    })
}

fn primitive(ty: &DataType) -> Option<PrimitiveType> {
    use {DataType as A, PrimitiveType as T};
    Some(match ty {
        A::Boolean => T::Boolean,
        A::Int8 | A::Int16 | A::Int32 | A::UInt8 | A::UInt16 => T::Int,
        A::Int64 | A::UInt32 => T::Long,
        A::UInt64 => T::Decimal { precision: 20, scale: 0 },
        A::Float16 | A::Float32 => T::Float,
        A::Float64 => T::Double,
        A::Decimal32(p, s)
        | A::Decimal64(p, s)
        | A::Decimal128(p, s)
        | A::Decimal256(p @ ..=38, s) => {
            T::Decimal { precision: (*p).into(), scale: (*s).try_into().ok()? }
        }
        A::Date32 | A::Date64 => T::Date,
        A::Time32(_) | A::Time64(_) => T::Time,
        A::Timestamp(TimeUnit::Nanosecond, None) => T::TimestampNs,
        A::Timestamp(TimeUnit::Nanosecond, Some(_)) => T::TimestamptzNs,
        A::Timestamp(_, None) => T::Timestamp,
        A::Timestamp(_, Some(_)) => T::Timestamptz,
        A::Null | A::Utf8 | A::LargeUtf8 | A::Utf8View => T::String,
        A::Binary | A::LargeBinary | A::BinaryView => T::Binary,
        A::FixedSizeBinary(len) => T::Fixed((*len).try_into().ok()?),
        A::Dictionary(_, values) => return primitive(values),
        _ => return None,
    })
}

/// Returns the Arrow schema in which rows leave Calve, with UUID columns marked.
/// [`conform`](crate::conform::conform) converts batches to this schema.
pub fn marked_schema(schema: &Schema) -> Result<SchemaRef> {
    let fields = mark_uuids(arrow_schema(schema)?.fields(), schema.as_struct().fields());
    Ok(Arc::new(arrow_schema::Schema::new(fields)))
}

/// `fields` with Arrow's extension type on each UUID, which is otherwise just 16 bytes.
fn mark_uuids(fields: &[FieldRef], types: &[NestedFieldRef]) -> Vec<FieldRef> {
    let mark = |(field, iceberg_field): (&FieldRef, &NestedFieldRef)| {
        let mut field = Field::clone(field);
        let inner = children(&iceberg_field.field_type);
        let within = |field: &FieldRef| match field.data_type() {
            DataType::Struct(pair) => Field::clone(field)
                .with_data_type(DataType::Struct(mark_uuids(pair, &inner).into()))
                .into(),
            _ => field.clone(),
        };
        if *iceberg_field.field_type == Type::Primitive(PrimitiveType::Uuid) {
            field.metadata_mut().insert("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned());
        }
        let ty = match field.data_type() {
            DataType::Struct(members) => DataType::Struct(mark_uuids(members, &inner).into()),
            DataType::List(item) => {
                DataType::List(mark_uuids(std::slice::from_ref(item), &inner).swap_remove(0))
            }
            DataType::Map(entry, sorted) => DataType::Map(within(entry), *sorted),
            other => other.clone(),
        };
        Arc::new(field.with_data_type(ty))
    };
    fields.iter().zip(types).map(mark).collect()
}
