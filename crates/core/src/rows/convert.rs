//! Which types of a file can be read as which types of a table.
//!
//! These are the spec's promotions, and the other ways in which files that were not written for
//! Iceberg store the same values. A value that does not fit is an error. Only a time that is more
//! precise than its column is truncated, as in other engines.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, make_array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, TimeUnit};

use crate::{Error, Result};

pub(super) type Convert = fn(&ArrayRef, &DataType) -> Result<ArrayRef, ArrowError>;

pub(super) fn converter(from: &DataType, to: &DataType) -> Result<Convert> {
    use DataType as T;
    let is_bytes = |ty: &T| {
        matches!(ty, T::Utf8 | T::LargeUtf8 | T::Binary | T::LargeBinary | T::FixedSizeBinary(_))
    };
    Ok(match (from, to) {
        _ if from == to => |array, _| Ok(array.clone()),
        (T::Null, _) => |array, to| Ok(new_null_array(to, array.len())),
        (_, T::Int32 | T::Int64) if from.is_integer() => cast,
        (T::Float16, T::Float32) | (T::Float16 | T::Float32, T::Float64) => cast,
        (T::Decimal128(_, scale) | T::Decimal256(_, scale), T::Decimal128(_, wanted))
            if scale <= wanted =>
        {
            cast
        }
        (T::Int32, T::Date32) | (T::Int64, T::Time64(_) | T::Timestamp(..)) => relabel,
        (T::Date32 | T::Timestamp(..), T::Timestamp(..))
        | (T::Time32(_) | T::Time64(_), T::Time64(_)) => rescale,
        (T::FixedSizeBinary(_), T::FixedSizeBinary(_)) => return Err(type_mismatch(from, to)),
        (T::FixedSizeBinary(_), T::Utf8) | (T::Utf8 | T::LargeUtf8, T::FixedSizeBinary(_)) => {
            |array, to| cast(&cast(array, &T::Binary)?, to)
        }
        _ if is_bytes(from) && is_bytes(to) => cast,
        _ => return Err(type_mismatch(from, to)),
    })
}

fn type_mismatch(from: &DataType, to: &DataType) -> Error {
    let name = |ty: &DataType| match ty {
        DataType::Struct(_) => "struct".to_owned(),
        DataType::List(_) => "list".to_owned(),
        DataType::Map(..) => "map".to_owned(),
        DataType::Union(..) => "union".to_owned(),
        _ => iceberg::arrow::arrow_type_to_type(ty).map_or(ty.to_string(), |ty| ty.to_string()),
    };
    Error::corrupt(format!("the file's {} cannot be read as {}", name(from), name(to)))
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

fn relabel(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    array.to_data().into_builder().data_type(to.clone()).build().map(make_array)
}

/// Converts times to the unit of `to`. A time zone only labels the same numbers, so it is not
/// converted.
pub(crate) fn rescale(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let (have, want) = (nanos_per_tick(array.data_type()), nanos_per_tick(to));
    if have == want {
        return relabel(array, to);
    }
    let is_narrow = array.data_type().primitive_width() == Some(4);
    let ticks = relabel(array, if is_narrow { &DataType::Int32 } else { &DataType::Int64 })?;
    let ticks = cast(&ticks, &DataType::Int64)?;
    let scaled = ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|tick| {
        let scaled = if have < want {
            Some(tick.div_euclid(want / have))
        } else {
            tick.checked_mul(have / want)
        };
        scaled.ok_or_else(|| ArrowError::CastError("a time is out of its type's range".into()))
    })?;
    relabel(&(Arc::new(scaled) as ArrayRef), to)
}

fn nanos_per_tick(ty: &DataType) -> i64 {
    match ty {
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            }
        }
        _ => 86_400_000_000_000,
    }
}
