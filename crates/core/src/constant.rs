//! Columns in which every row is the same: defaults and partition values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float32Array,
    Float64Array, Int32Array, Int64Array, LargeBinaryArray, ListArray, MapArray, StringArray,
    StructArray, UInt32Array, make_array, new_null_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Fields};
use iceberg::spec::{Literal, NestedField, NestedFieldRef, PrimitiveLiteral, PrimitiveType, Type};
use serde_json::{Value as Json, json};

use crate::schema::children;
use crate::text::format_value;
use crate::{Error, Result, Value};

/// Which of a field's two defaults is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DefaultKind {
    /// `initial-default`: the value in rows that were written before the field was added.
    Initial,
    /// `write-default`: the value in new rows that lack the field.
    Write,
}

impl DefaultKind {
    pub fn default_of(self, field: &NestedField) -> Option<&Literal> {
        if self == DefaultKind::Initial { &field.initial_default } else { &field.write_default }
            .as_ref()
    }
}

/// Returns one row with the default of `field`, or null if it has none. `to` is its Arrow type.
pub(crate) fn default_row(
    field: &NestedField,
    to: &DataType,
    kind: DefaultKind,
) -> Result<ArrayRef> {
    literal_array(&[kind.default_of(field).cloned()], &field.field_type, to, kind)
        .map_err(|error| error.at(format!("the default of column {:?}", field.name)))
}

/// Repeats the first row of `row` `count` times.
pub(crate) fn repeat(row: &ArrayRef, count: usize) -> Result<ArrayRef> {
    if row.is_null(0) {
        return Ok(new_null_array(row.data_type(), count));
    }
    if let Some(rows) = row.as_any().downcast_ref::<StructArray>().filter(|s| s.num_columns() == 0)
    {
        return Ok(Arc::new(StructArray::new_empty_fields(count, rows.nulls().cloned())));
    }
    if let Some(text) = row.as_string_opt::<i32>().map(|row| row.value(0))
        && text.len().saturating_mul(count) <= i32::MAX as usize
    {
        return Ok(Arc::new(StringArray::new_repeated(text, count)));
    }
    arrow_select::take::take(row, &UInt32Array::from(vec![0; count]), None).map_err(Error::internal)
}

/// The value of a primitive literal.
pub(crate) fn literal_value(literal: &Literal) -> Option<Value<'static>> {
    use PrimitiveLiteral as L;
    let Literal::Primitive(literal) = literal else { return None };
    Some(match literal {
        L::Boolean(v) => Value::Int((*v).into()),
        L::Int(v) => Value::Int((*v).into()),
        L::Long(v) => Value::Int(*v),
        L::Float(v) => Value::Float(v.0.into()),
        L::Double(v) => Value::Float(v.0),
        L::String(v) => Value::Bytes(v.clone().into_bytes().into()),
        L::Binary(v) => Value::Bytes(v.clone().into()),
        L::Int128(v) => Value::Decimal(*v),
        L::UInt128(v) => Value::Bytes(v.to_be_bytes().to_vec().into()),
        L::AboveMax | L::BelowMin => return None,
    })
}

/// The spec's JSON form of a single value. A struct leaves out the fields that it does not set.
pub(crate) fn literal_json(literal: &Literal, ty: &Type) -> Json {
    let json = |value: Option<&Literal>, field: &NestedField| {
        value.map_or(Json::Null, |value| literal_json(value, &field.field_type))
    };
    match (literal, ty) {
        (Literal::Struct(values), Type::Struct(fields)) => {
            let set = values.iter().zip(fields.fields()).filter(|(value, _)| value.is_some());
            set.map(|(value, field)| (field.id.to_string(), json(value, field))).collect()
        }
        (Literal::List(items), Type::List(list)) => {
            items.iter().map(|item| json(item.as_ref(), &list.element_field)).collect()
        }
        (Literal::Map(entries), Type::Map(map)) => {
            let pairs = entries.clone().into_iter().map(|(key, value)| {
                (json(Some(&key), &map.key_field), json(value.as_ref(), &map.value_field))
            });
            let (keys, values): (Vec<_>, Vec<_>) = pairs.unzip();
            json!({"keys": keys, "values": values})
        }
        (_, Type::Primitive(ty)) => {
            literal_value(literal).map_or(Json::Null, |v| value_json(&v, ty))
        }
        _ => Json::Null,
    }
}

/// Reads the spec's JSON form of a value of type `ty`. Unlike the `iceberg` crate, this reads the
/// strings that stand for NaN and the infinities, at any depth.
pub(crate) fn json_literal(json: &Json, ty: &Type) -> Option<Literal> {
    let optional = |json: &Json, field: &NestedField| match json {
        Json::Null => Some(None),
        _ => json_literal(json, &field.field_type).map(Some),
    };
    Some(match (json, ty) {
        (Json::String(text), Type::Primitive(PrimitiveType::Float)) => {
            Literal::float(text.parse::<f32>().ok()?)
        }
        (Json::String(text), Type::Primitive(PrimitiveType::Double)) => {
            Literal::double(text.parse::<f64>().ok()?)
        }
        (Json::Array(items), Type::List(list)) => {
            let items = items.iter().map(|item| optional(item, &list.element_field));
            Literal::List(items.collect::<Option<_>>()?)
        }
        (Json::Object(_), Type::Map(map)) => {
            let pairs = json["keys"].as_array()?.iter().zip(json["values"].as_array()?);
            let pairs = pairs.map(|(key, value)| {
                Some((optional(key, &map.key_field)??, optional(value, &map.value_field)?))
            });
            Literal::Map(pairs.collect::<Option<_>>()?)
        }
        (Json::Object(_), Type::Struct(fields)) => {
            let values =
                fields.fields().iter().map(|field| optional(&json[field.id.to_string()], field));
            Literal::Struct(values.collect::<Option<_>>()?)
        }
        _ => Literal::try_from_json(json.clone(), ty).ok()??,
    })
}

/// The JSON form of a primitive value. JSON has no NaN and no infinity, so Java writes those as strings.
pub(crate) fn value_json(value: &Value<'_>, ty: &PrimitiveType) -> Json {
    use PrimitiveType as T;
    let text = format_value(value, ty);
    match ty {
        T::Boolean | T::Int | T::Long | T::Float | T::Double => {
            text.parse().unwrap_or_else(|_| text.into())
        }
        _ => text.into(),
    }
}

fn literal_array(
    rows: &[Option<Literal>],
    ty: &Type,
    to: &DataType,
    kind: DefaultKind,
) -> Result<ArrayRef> {
    let nulls = Some(rows.iter().map(Option::is_some).collect::<NullBuffer>());
    let columns = |inner: &[NestedFieldRef], fields: &Fields, values: &[Vec<Option<Literal>>]| {
        let columns = inner.iter().zip(fields).zip(values).map(|((field, arrow), values)| {
            literal_array(values, &field.field_type, arrow.data_type(), kind)
        });
        columns.collect::<Result<Vec<_>>>()
    };
    let inner = children(ty);
    let mut values = vec![Vec::new(); inner.len()];
    let mut lengths = Vec::new();
    for row in rows {
        let before = values.first().map_or(0, Vec::len);
        match (row, ty, &mut values[..]) {
            (Some(Literal::List(items)), Type::List(_), [values]) => {
                values.extend(items.iter().cloned());
            }
            (Some(Literal::Map(map)), Type::Map(_), [keys, values]) => {
                for (key, value) in map.clone() {
                    keys.push(Some(key));
                    values.push(value);
                }
            }
            // A field that the struct's default does not set takes the field's own default.
            (_, Type::Struct(_), values) => {
                for (index, (field, values)) in inner.iter().zip(values).enumerate() {
                    let stated = match row {
                        Some(Literal::Struct(row)) if row.fields().len() == inner.len() => {
                            row.fields()[index].as_ref()
                        }
                        _ => None,
                    };
                    values.push(row.as_ref().and(stated.or(kind.default_of(field))).cloned());
                }
            }
            _ => {}
        }
        lengths.push(values.first().map_or(0, Vec::len) - before);
    }
    let offsets = OffsetBuffer::from_lengths(lengths);
    let array: Result<ArrayRef, ArrowError> = match to {
        DataType::Struct(fields) => {
            let columns = columns(&inner, fields, &values)?;
            StructArray::try_new_with_length(fields.clone(), columns, nulls, rows.len())
                .map(|rows| Arc::new(rows) as _)
        }
        DataType::List(item) => {
            let items = columns(&inner, &[item.clone()].into(), &values)?.swap_remove(0);
            ListArray::try_new(item.clone(), offsets, items, nulls).map(|rows| Arc::new(rows) as _)
        }
        DataType::Map(entry, sorted) => {
            let DataType::Struct(pair) = entry.data_type() else {
                return Err(Error::internal("a map's entries are not structs"));
            };
            StructArray::try_new(pair.clone(), columns(&inner, pair, &values)?, None)
                .and_then(|pairs| MapArray::try_new(entry.clone(), offsets, pairs, nulls, *sorted))
                .map(|rows| Arc::new(rows) as _)
        }
        _ => {
            let values: Vec<_> = rows.iter().map(|row| literal_value(row.as_ref()?)).collect();
            return value_array(&values.iter().map(Option::as_ref).collect::<Vec<_>>(), to);
        }
    };
    array.map_err(Error::corrupt)
}

/// An array of the primitive type `to`.
pub(crate) fn value_array(values: &[Option<&Value<'_>>], to: &DataType) -> Result<ArrayRef> {
    fn collect<'a, T, A: FromIterator<Option<T>>>(
        values: &[Option<&'a Value<'a>>],
        read: impl Fn(&'a Value<'a>) -> Option<T>,
    ) -> Option<A> {
        values.iter().map(|value| value.map_or(Some(None), |v| read(v).map(Some))).collect()
    }
    fn bytes<'a>(value: &'a Value<'a>) -> Option<&'a [u8]> {
        if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
    }
    let int = |value: &Value<'_>| if let Value::Int(v) = value { Some(*v) } else { None };
    let float = |value: &Value<'_>| if let Value::Float(v) = value { Some(*v) } else { None };
    let decimal = |value: &Value<'_>| if let Value::Decimal(v) = value { Some(*v) } else { None };
    let data = match to {
        DataType::Boolean => collect(values, |v| Some(int(v)? != 0)).map(BooleanArray::into_data),
        DataType::Int32 | DataType::Date32 => {
            collect(values, |v| i32::try_from(int(v)?).ok()).map(Int32Array::into_data)
        }
        DataType::Float32 => {
            collect(values, |v| Some(float(v)? as f32)).map(Float32Array::into_data)
        }
        DataType::Float64 => collect(values, float).map(Float64Array::into_data),
        DataType::Decimal128(..) => collect(values, decimal).map(Decimal128Array::into_data),
        DataType::Utf8 => {
            collect(values, |v| str::from_utf8(bytes(v)?).ok()).map(StringArray::into_data)
        }
        DataType::LargeBinary => collect(values, bytes).map(LargeBinaryArray::into_data),
        DataType::FixedSizeBinary(len) => collect(values, bytes).and_then(|rows: Vec<_>| {
            let rows = FixedSizeBinaryArray::try_from_sparse_iter_with_size(rows.into_iter(), *len);
            rows.ok().map(Array::into_data)
        }),
        _ => collect(values, int).map(Int64Array::into_data),
    };
    let data = data.and_then(|data| data.into_builder().data_type(to.clone()).build().ok());
    data.map(make_array).ok_or_else(|| Error::corrupt("the value is not of the column's type"))
}
