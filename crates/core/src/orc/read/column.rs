//! Decodes a column's streams into Arrow arrays.
//!
//! A null appears only in its column's `PRESENT` stream. It takes no place in any other stream, not
//! even in the streams of nested columns. Values are decoded first, and then spread among the
//! nulls.

use std::sync::Arc;

use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType,
};
use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, MapArray, PrimitiveArray, StructArray,
};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Fields, TimeUnit};

use super::integers::Integers;
use super::stream::{BitRuns, ByteRuns, Stream};
use super::strings::Strings;
use super::stripe::Streams;
use super::timestamps::Timestamps;
use crate::orc::proto::{Kind, StreamKind};
use crate::orc::types::Node;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Column {
    ty: DataType,
    present: Option<BitRuns>,
    values: Values,
    children: Vec<Column>,
}

#[derive(Clone)]
enum Values {
    Booleans(BitRuns),
    Bytes(ByteRuns),
    Integers(Integers),
    Floats(Stream),
    Decimals {
        digits: Stream,
        scales: Integers,
    },
    Timestamps(Timestamps),
    Strings(Strings),
    /// The lengths of lists or of maps.
    Lengths(Integers),
    Struct,
}

impl Column {
    pub fn new(node: &Node, streams: &Streams) -> Result<Self> {
        let data = || streams.get(node, StreamKind::Data);
        let ty = node.field.data_type().clone();
        let values = match ty {
            DataType::Boolean => Values::Booleans(BitRuns::new(data())),
            _ if node.kind == Some(Kind::Byte) => Values::Bytes(ByteRuns::new(data())),
            DataType::Float32 | DataType::Float64 => Values::Floats(data()),
            DataType::Decimal128(..) => Values::Decimals {
                digits: data(),
                scales: streams.integers(node, StreamKind::Secondary, true)?,
            },
            DataType::Timestamp(..) => Values::Timestamps(Timestamps::new(node, streams)?),
            DataType::Utf8 | DataType::LargeBinary | DataType::FixedSizeBinary(_) => {
                Values::Strings(Strings::new(node, streams)?)
            }
            DataType::List(_) | DataType::Map(..) => {
                Values::Lengths(streams.integers(node, StreamKind::Length, false)?)
            }
            DataType::Struct(_) => Values::Struct,
            _ => Values::Integers(streams.integers(node, StreamKind::Data, true)?),
        };
        let present = streams.find(node, StreamKind::Present).map(BitRuns::new);
        let children = node.children.iter().map(|child| Self::new(child, streams));
        Ok(Self { ty, present, values, children: children.collect::<Result<_>>()? })
    }

    /// Estimates the decoded size of the next `rows` rows, without consuming them. The enclosing
    /// struct is not null in `stored` of those rows. Counting stops once the size is over `limit`.
    pub fn measure(&mut self, rows: usize, stored: usize, limit: u64) -> Result<u64> {
        let width = match self.ty {
            DataType::FixedSizeBinary(size) => size as u64,
            _ => self.ty.primitive_width().unwrap_or(0).max(8) as u64,
        };
        let mut bytes = rows as u64 * width;
        let varies = matches!(self.ty, DataType::Utf8 | DataType::LargeBinary);
        if bytes > limit || (!varies && self.children.is_empty()) {
            return Ok(bytes);
        }
        let count =
            self.present.as_mut().map_or(Ok(stored), |present| present.peek_ones(stored))?;
        let (rows, stored) = match &mut self.values {
            Values::Strings(strings) => return Ok(bytes.saturating_add(strings.measure(count)?)),
            Values::Lengths(lengths) => match i32::try_from(lengths.peek_total(count)?) {
                Ok(items) => (items as usize, items as usize),
                Err(_) => return Ok(u64::MAX),
            },
            _ => (rows, count),
        };
        for child in &mut self.children {
            bytes =
                bytes.saturating_add(child.measure(rows, stored, limit.saturating_sub(bytes))?);
        }
        Ok(bytes)
    }

    /// Reads the next `rows` rows. They are null wherever the enclosing struct, `outer`, is null.
    pub fn read(&mut self, rows: usize, outer: Option<&NullBuffer>) -> Result<ArrayRef> {
        let count_of = |nulls: Option<&NullBuffer>| rows - nulls.map_or(0, NullBuffer::null_count);
        let nulls = match &mut self.present {
            Some(present) => Some(spread_bits(present.read(count_of(outer))?, outer).into()),
            None => outer.cloned(),
        };
        let nulls = nulls.filter(|nulls: &NullBuffer| nulls.null_count() > 0);
        let count = count_of(nulls.as_ref());
        let ty = &self.ty;
        Ok(match (&mut self.values, ty) {
            (Values::Booleans(bits), _) => {
                Arc::new(BooleanArray::new(spread_bits(bits.read(count)?, nulls.as_ref()), nulls))
            }
            (Values::Bytes(bytes), _) => {
                let values = bytes.read(count)?.iter().map(|byte| (*byte as i8).into()).collect();
                array::<Int32Type>(values, nulls, ty)
            }
            (Values::Integers(integers), _) => whole_numbers(integers.read(count)?, nulls, ty)?,
            (Values::Floats(stream), DataType::Float32) => {
                array::<Float32Type>(floats(stream, count, f32::from_le_bytes)?, nulls, ty)
            }
            (Values::Floats(stream), _) => {
                array::<Float64Type>(floats(stream, count, f64::from_le_bytes)?, nulls, ty)
            }
            (Values::Decimals { digits, scales }, DataType::Decimal128(precision, scale)) => {
                let values = decimals(digits, &scales.read(count)?, *precision, *scale)?;
                array::<Decimal128Type>(values, nulls, ty)
            }
            (Values::Timestamps(timestamps), DataType::Timestamp(unit, _)) => {
                whole_numbers(timestamps.read(count, *unit)?, nulls, ty)?
            }
            (Values::Strings(strings), _) => strings.read(count, nulls, ty)?,
            (Values::Struct, DataType::Struct(fields)) => {
                Arc::new(structs(&mut self.children, fields, rows, nulls)?)
            }
            (Values::Lengths(lengths), DataType::List(item)) => {
                let (offsets, total) = offsets(&spread(lengths.read(count)?, nulls.as_ref()))?;
                let items = self.children[0].read(total, None)?;
                let lists = ListArray::try_new(item.clone(), offsets, items, nulls);
                Arc::new(lists.map_err(Error::corrupt)?)
            }
            (Values::Lengths(lengths), DataType::Map(entry, _))
                if let DataType::Struct(fields) = entry.data_type() =>
            {
                let (offsets, total) = offsets(&spread(lengths.read(count)?, nulls.as_ref()))?;
                let entries = structs(&mut self.children, fields, total, None)?;
                let maps = MapArray::try_new(entry.clone(), offsets, entries, nulls, false);
                Arc::new(maps.map_err(Error::corrupt)?)
            }
            _ => return Err(Error::internal(format!("no ORC decoder gives {ty}"))),
        })
    }
}

fn structs(
    children: &mut [Column],
    fields: &Fields,
    rows: usize,
    nulls: Option<NullBuffer>,
) -> Result<StructArray> {
    let arrays = children.iter_mut().map(|child| child.read(rows, nulls.as_ref()));
    let arrays = arrays.collect::<Result<_>>()?;
    StructArray::try_new_with_length(fields.clone(), arrays, nulls, rows).map_err(Error::corrupt)
}

fn array<T: ArrowPrimitiveType>(
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
    ty: &DataType,
) -> ArrayRef {
    let values = spread(values, nulls.as_ref());
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(ty.clone()))
}

fn whole_numbers(values: Vec<i64>, nulls: Option<NullBuffer>, ty: &DataType) -> Result<ArrayRef> {
    let narrow = |values: Vec<i64>| {
        let fits = values.iter().fold(true, |fits, value| fits & i32::try_from(*value).is_ok());
        let values = fits.then(|| values.iter().map(|value| *value as i32).collect());
        values.ok_or_else(|| Error::corrupt("a value does not fit in 32 bits"))
    };
    Ok(match ty {
        DataType::Int32 => array::<Int32Type>(narrow(values)?, nulls, ty),
        DataType::Date32 => array::<Date32Type>(narrow(values)?, nulls, ty),
        DataType::Time64(_) => array::<Time64MicrosecondType>(values, nulls, ty),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            array::<TimestampNanosecondType>(values, nulls, ty)
        }
        DataType::Timestamp(..) => array::<TimestampMicrosecondType>(values, nulls, ty),
        _ => array::<Int64Type>(values, nulls, ty),
    })
}

fn floats<const N: usize, T>(
    stream: &mut Stream,
    count: usize,
    read: impl Fn([u8; N]) -> T,
) -> Result<Vec<T>> {
    let mut bytes = Vec::new();
    stream.copy(count.saturating_mul(N), &mut bytes)?;
    Ok(bytes.as_chunks().0.iter().map(|bytes| read(*bytes)).collect())
}

/// Reads decimals, each of which is stored with its own scale. A value with too many decimal places
/// is rounded half up, as in Java.
fn decimals(digits: &mut Stream, scales: &[i64], precision: u8, scale: i8) -> Result<Vec<i128>> {
    let limit = 10_u128.pow(precision.into());
    let rescale = |value: i128, stored_scale: i64| {
        let factor = 10_i128.checked_pow(stored_scale.abs_diff(scale.into()).try_into().ok()?)?;
        if stored_scale < scale.into() {
            return value.checked_mul(factor);
        }
        Some(value.checked_add(value.signum() * (factor / 2))? / factor)
    };
    let mut values = Vec::with_capacity(scales.len());
    for &stored_scale in scales {
        let stored = digits.varint()?;
        let value = (stored >> 1) as i128 ^ -((stored & 1) as i128);
        let is_scaled = stored_scale == i64::from(scale);
        let value = if is_scaled { Some(value) } else { rescale(value, stored_scale) };
        values.push(value.filter(|value| value.unsigned_abs() < limit).ok_or_else(|| {
            Error::corrupt(format!("a value does not fit in a decimal({precision}, {scale})"))
        })?);
    }
    Ok(values)
}

/// Moves each value to its row, and leaves a zero in each null row.
pub(super) fn spread<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    let mut rows = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(values).for_each(|(row, value)| rows[row] = value);
    rows
}

fn spread_bits(bits: BooleanBuffer, nulls: Option<&NullBuffer>) -> BooleanBuffer {
    let Some(nulls) = nulls else { return bits };
    let mut rows = BooleanBufferBuilder::new(nulls.len());
    rows.append_n(nulls.len(), false);
    nulls.valid_indices().zip(&bits).for_each(|(row, bit)| rows.set_bit(row, bit));
    rows.finish()
}

/// Converts lengths to offsets. Also returns the total length.
pub(super) fn offsets(lengths: &[i64]) -> Result<(OffsetBuffer<i32>, usize)> {
    let mut end = 0_u64;
    let mut offsets = Vec::with_capacity(lengths.len() + 1);
    offsets.push(0);
    offsets.extend(lengths.iter().map(|len| {
        end = end.saturating_add(*len as u64);
        end as i32
    }));
    let end = i32::try_from(end).map_err(|_| too_large())?;
    Ok((OffsetBuffer::new(offsets.into()), end as usize))
}

pub(super) fn too_large() -> Error {
    Error::corrupt("its lengths are damaged, or its values are too large to be read")
}
