//! Casts a value by SQL's rules for assignment, at any depth.
//!
//! A fraction may be lost. A value that is out of range is an error, and so is text that does not
//! parse as the target type.

use std::sync::Arc;

use calve_core::iceberg::spec::{PrimitiveType, Type};
use calve_core::schema::{children, find_field};
use calve_core::text::{parse_double, parse_float, parse_value};
use calve_core::{Error, Result, Value};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, Float32Array, Float64Array, ListArray,
    MapArray, StructArray,
};
use datafusion::arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Fields, Float32Type, Float64Type};
use datafusion::arrow::error::ArrowError;

use super::view::UUID;
use crate::error::from_arrow_error;

/// Whether `from` may be assigned to `to`. This is stricter than Arrow, which would also cast a
/// number to a time or a boolean.
pub(super) fn is_assignable(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    let is_instant = |ty: &T| matches!(ty, T::Date32 | T::Date64 | T::Timestamp(..));
    match (from, to) {
        (T::Null, _) => true,
        (T::Dictionary(_, values), _) => is_assignable(values, to),
        (T::List(from), T::List(to)) => is_assignable(from.data_type(), to.data_type()),
        (T::Map(from, _), T::Map(to, _))
            if let (T::Struct(from), T::Struct(to)) = (from.data_type(), to.data_type()) =>
        {
            from.iter().zip(to).all(|(from, to)| is_assignable(from.data_type(), to.data_type()))
        }
        // Members that do not match are named when a value is assigned.
        (T::Struct(from), T::Struct(to)) => {
            (match_members(from, to).unwrap_or_default().into_iter().zip(to))
                .all(|(at, to)| is_assignable(from[at].data_type(), to.data_type()))
        }
        (_, T::FixedSizeBinary(16)) if from.is_string() => true,
        // A boolean, a float or a time may have been inferred from text, and a cast would not
        // restore that text.
        (T::Boolean | T::Float32 | T::Float64, T::Utf8) => false,
        (_, T::Utf8) if from.is_temporal() => false,
        _ if from.is_string() || to.is_string() => {
            !from.is_nested() && !to.is_nested() && can_cast_types(from, to)
        }
        _ => {
            from.is_numeric() == to.is_numeric()
                && is_instant(from) == is_instant(to)
                && from.is_nested() == to.is_nested()
                && can_cast_types(from, to)
        }
    }
}

/// Casts `column` to `ty`, whose Arrow type is `to`.
pub(super) fn assign(column: &ArrayRef, to: &DataType, ty: &Type) -> Result<ArrayRef> {
    use DataType as T;
    let nulls = column.nulls().cloned();
    let inner = children(ty);
    let child = |values: &ArrayRef, to: &T, at: usize| assign(values, to, &inner[at].field_type);
    // Arrow's cast from a decimal can miss the nearest float, and its cast from text can overflow.
    let has_digits = column.data_type().is_string() || column.data_type().is_decimal();
    match (column.data_type(), to) {
        (from, _) if from == to => Ok(column.clone()),
        (from, _) if from.is_string() && *ty == UUID => {
            let values = parse_each(column, "a UUID", |text| {
                match parse_value(text, &PrimitiveType::Uuid)? {
                    Value::Bytes(bytes) => Some(bytes),
                    _ => None,
                }
            });
            to_array_ref(FixedSizeBinaryArray::try_from_sparse_iter_with_size(
                values?.into_iter(),
                16,
            ))
        }
        (_, T::Float32) if has_digits => {
            let values = parse_each(column, "a float", |text| parse_float(text.trim().as_bytes()));
            Ok(Arc::new(Float32Array::from(values?)))
        }
        (_, T::Float64) if has_digits => {
            let values =
                parse_each(column, "a double", |text| parse_double(text.trim().as_bytes()));
            Ok(Arc::new(Float64Array::from(values?)))
        }
        (T::Float64, T::Float32) => to_array_ref(
            column.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow),
        ),
        (T::Struct(source), T::Struct(fields)) => {
            let members = match_members(source, fields)?.into_iter().zip(fields).enumerate().map(
                |(at, (position, field))| {
                    child(column.as_struct().column(position), field.data_type(), at)
                },
            );
            to_array_ref(StructArray::try_new(
                fields.clone(),
                members.collect::<Result<_>>()?,
                nulls,
            ))
        }
        (T::List(_), T::List(item)) => {
            let list = column.as_list::<i32>();
            let values = child(list.values(), item.data_type(), 0)?;
            to_array_ref(ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls))
        }
        (T::Map(..), T::Map(entry, sorted)) if let T::Struct(pair) = entry.data_type() => {
            let map = column.as_map();
            let keys = child(map.keys(), pair[0].data_type(), 0)?;
            let values = child(map.values(), pair[1].data_type(), 1)?;
            to_array_ref(StructArray::try_new(pair.clone(), vec![keys, values], None).and_then(
                |entries| {
                    MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls, *sorted)
                },
            ))
        }
        _ => cast(column, to),
    }
}

fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(column, to, &options).map_err(|error| from_arrow_error(&error))
}

fn to_array_ref(array: Result<impl Array + 'static, ArrowError>) -> Result<ArrayRef> {
    Ok(Arc::new(array.map_err(|error| from_arrow_error(&error))?))
}

fn narrow(wide: f64) -> Result<f32, ArrowError> {
    match wide as f32 {
        narrow if narrow.is_finite() || !wide.is_finite() => Ok(narrow),
        _ => Err(ArrowError::CastError(format!("{wide:e} is too large for a float"))),
    }
}

/// Returns the position in `source` of each of `fields`. Members match by name, or by position if
/// no name is shared.
fn match_members(source: &Fields, fields: &Fields) -> Result<Vec<usize>> {
    let [names, wanted] =
        [source, fields].map(|all| Vec::from_iter(all.iter().map(|field| field.name().as_str())));
    let found = Vec::from_iter(wanted.iter().map(|name| find_field(names.iter().copied(), name)));
    let is_positional = found.iter().all(Option::is_none);
    if names.len() != wanted.len() || (!is_positional && found.contains(&None)) {
        let names = names.join(", ");
        let wanted = wanted.join(", ");
        return Err(Error::invalid(format!("a struct of {names} is given for one of {wanted}")));
    }
    Ok(found.into_iter().enumerate().map(|(at, found)| found.unwrap_or(at)).collect())
}

/// Parses the text of each value with `read`. `what` names the expected type in an error.
fn parse_each<T>(
    column: &ArrayRef,
    what: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Vec<Option<T>>> {
    let read = |text| read(text).ok_or_else(|| Error::bad_input(format!("{text:?} is not {what}")));
    let texts = cast(column, &DataType::Utf8)?;
    texts.as_string::<i32>().iter().map(|text| text.map(read).transpose()).collect()
}
