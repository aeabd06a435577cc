//! Gathers values from an Arrow array into Parquet's plain encoding, and walks that encoding.
//! Parquet and ORC both hold the page that is being filled in this encoding.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{Array, OffsetSizeTrait, downcast_integer_array, downcast_temporal_array};
use arrow_buffer::ToByteSlice;
use arrow_schema::DataType;
use iceberg::spec::PrimitiveType;

use crate::value::decimal_width;
use crate::{Error, Result};

/// Returns the width in bytes of a value of type `ty`, or `None` if the length varies. A boolean
/// takes one byte. A decimal wider than eight bytes is big-endian.
pub(crate) fn width(ty: &PrimitiveType) -> Option<usize> {
    use PrimitiveType as T;
    match ty {
        T::Boolean => Some(1),
        T::Int | T::Date | T::Float | T::Decimal { precision: ..=9, .. } => Some(4),
        T::Long | T::Time | T::Double | T::Decimal { precision: ..=18, .. } => Some(8),
        T::Timestamp | T::Timestamptz | T::TimestampNs | T::TimestamptzNs => Some(8),
        T::Decimal { precision, .. } => Some(decimal_width(*precision)),
        T::Uuid => Some(16),
        T::Fixed(len) => Some(*len as usize),
        T::String | T::Binary => None,
    }
}

/// Iterates over the plain-encoded values in `plain`, each `N` bytes wide.
#[inline]
pub(crate) fn numbers<const N: usize, T>(
    plain: &[u8],
    read: impl Fn([u8; N]) -> T,
) -> impl Iterator<Item = T> {
    plain.as_chunks::<N>().0.iter().map(move |bytes| read(*bytes))
}

/// Appends the values of `array` at `indices`. `width` is the width of the leaf column, which for a
/// decimal decides its physical type.
pub(crate) fn gather(
    out: &mut Vec<u8>,
    array: &dyn Array,
    indices: &[u32],
    width: Option<usize>,
) -> Result<()> {
    match (array.data_type(), width) {
        (DataType::Utf8, _) => {
            let strings = array.as_string::<i32>();
            gather_variable(out, strings.value_data(), strings.value_offsets(), indices);
        }
        (DataType::LargeBinary, _) => {
            let blobs = array.as_binary::<i64>();
            gather_variable(out, blobs.value_data(), blobs.value_offsets(), indices);
        }
        (DataType::Boolean, _) => {
            let bits = array.as_boolean().values();
            out.extend(indices.iter().map(|index| u8::from(bits.value(*index as usize))));
        }
        (DataType::FixedSizeBinary(_), _) => {
            let blobs = array.as_fixed_size_binary();
            indices.iter().for_each(|index| out.extend_from_slice(blobs.value(*index as usize)));
        }
        (DataType::Decimal128(..), Some(width)) => {
            let decimals = array.as_primitive::<Decimal128Type>().values();
            for value in indices.iter().map(|index| decimals[*index as usize]) {
                match width {
                    4 => out.extend_from_slice(&(value as i32).to_le_bytes()),
                    8 => out.extend_from_slice(&(value as i64).to_le_bytes()),
                    _ => out.extend_from_slice(&value.to_be_bytes()[16 - width..]),
                }
            }
        }
        (_, Some(4)) => gather_fixed::<4>(out, native_bytes(array)?, indices),
        _ => gather_fixed::<8>(out, native_bytes(array)?, indices),
    }
    Ok(())
}

const _: () =
    assert!(cfg!(target_endian = "little"), "plain values are copied as they lie in memory");

fn native_bytes(array: &dyn Array) -> Result<&[u8]> {
    Ok(downcast_integer_array!(
        array => array.values().to_byte_slice(),
        DataType::Float32 => array.as_primitive::<Float32Type>().values().to_byte_slice(),
        DataType::Float64 => array.as_primitive::<Float64Type>().values().to_byte_slice(),
        _ => downcast_temporal_array!(
            array => array.values().to_byte_slice(),
            other => return Err(Error::internal(format!("{other} is not a primitive type"))),
        ),
    ))
}

fn gather_fixed<const N: usize>(out: &mut Vec<u8>, bytes: &[u8], indices: &[u32]) {
    let values = bytes.as_chunks::<N>().0;
    let start = out.len();
    out.resize(start + N * indices.len(), 0);
    let slots = out[start..].as_chunks_mut::<N>().0;
    slots.iter_mut().zip(indices).for_each(|(slot, index)| *slot = values[*index as usize]);
}

fn gather_variable<O: OffsetSizeTrait>(
    out: &mut Vec<u8>,
    bytes: &[u8],
    offsets: &[O],
    indices: &[u32],
) {
    for index in indices {
        let (start, end) =
            (offsets[*index as usize].as_usize(), offsets[*index as usize + 1].as_usize());
        out.extend_from_slice(&((end - start) as u32).to_le_bytes());
        // Copying a fixed 32 bytes and dropping the excess is much faster than a call to memcpy.
        match bytes[start..].first_chunk::<32>() {
            Some(padded) if end - start <= 32 => {
                let len = out.len() + end - start;
                out.extend_from_slice(padded);
                out.truncate(len);
            }
            _ => out.extend_from_slice(&bytes[start..end]),
        }
    }
}

/// Each value of plain-encoded `bytes`, with its length in front if it has one.
#[inline]
pub(crate) fn split(mut bytes: &[u8], width: Option<usize>) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = width.or_else(|| Some(4 + u32::from_le_bytes(*bytes.first_chunk()?) as usize))?;
        bytes.split_off(..len)
    })
}
