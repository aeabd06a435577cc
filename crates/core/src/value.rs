//! Single primitive values: partition values, bounds and the literals of filters.
//!
//! A value does not carry its Iceberg type. Types that promote to one another share a variant, so
//! a value written as an `int` equals the same value read as a `long`.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type,
    Time64MicrosecondType, TimestampMicrosecondType, TimestampNanosecondType,
};
use arrow_array::{Array, ArrayAccessor};
use arrow_schema::{DataType, TimeUnit};
use iceberg::spec::{Datum, PrimitiveType};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A primitive value that may borrow its bytes.
///
/// Equality and hashing follow the spec's rule for partition values: all NaNs are one value, and
/// `-0.0` is not `0.0`.
// Tables store this type's serde form. See docs/internals/format.md.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A boolean (0 or 1), an int, a long, a date, a time or a timestamp.
    Int(i64),
    /// A float or a double.
    Float(#[serde(with = "float_bits")] f64),
    /// A decimal, unscaled.
    Decimal(i128),
    /// A string, a UUID, a fixed or a binary.
    Bytes(Cow<'a, [u8]>),
}

/// The partition values of a file, in the order of its spec's fields.
pub type Partition = Vec<Option<Value<'static>>>;

impl Value<'_> {
    /// Copies whatever is borrowed.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Int(v) => Value::Int(v),
            Value::Float(v) => Value::Float(v),
            Value::Decimal(v) => Value::Decimal(v),
            Value::Bytes(v) => Value::Bytes(Cow::Owned(v.into_owned())),
        }
    }

    pub(crate) fn borrowed(&self) -> Value<'_> {
        match self {
            Value::Bytes(v) => Value::Bytes(Cow::Borrowed(v)),
            other => other.clone(),
        }
    }

    pub(crate) fn is_nan(&self) -> bool {
        matches!(self, Value::Float(v) if v.is_nan())
    }

    /// The order of bounds and sort orders: `-0.0` before `0.0`, and NaN last.
    #[inline]
    pub(crate) fn total_cmp(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::Int(a), Value::Int(b)) => a.cmp(b),
            (Value::Float(a), Value::Float(b)) => {
                canonicalize_nan(*a).total_cmp(&canonicalize_nan(*b))
            }
            (Value::Decimal(a), Value::Decimal(b)) => a.cmp(b),
            (Value::Bytes(a), Value::Bytes(b)) => a.as_ref().cmp(b.as_ref()),
            _ => self.rank().cmp(&other.rank()),
        }
    }

    /// The order of SQL comparisons, in which `-0.0` equals `0.0`.
    #[inline]
    pub(crate) fn sql_cmp(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::Float(a), Value::Float(b)) if a == b => Ordering::Equal,
            _ => self.total_cmp(other),
        }
    }

    fn rank(&self) -> u8 {
        match self {
            Value::Int(_) => 0,
            Value::Float(_) => 1,
            Value::Decimal(_) => 2,
            Value::Bytes(_) => 3,
        }
    }

    /// The spec's binary form of a single value of type `ty`.
    pub(crate) fn to_bytes(&self, ty: &PrimitiveType) -> Vec<u8> {
        use PrimitiveType as T;
        match (self, ty) {
            (Value::Int(v), T::Boolean) => vec![u8::from(*v != 0)],
            (Value::Int(v), T::Int | T::Date) => (*v as i32).to_le_bytes().to_vec(),
            (Value::Int(v), _) => v.to_le_bytes().to_vec(),
            (Value::Float(v), T::Float) => (*v as f32).to_le_bytes().to_vec(),
            (Value::Float(v), _) => v.to_le_bytes().to_vec(),
            (Value::Decimal(v), _) => v.to_be_bytes()[16 - decimal_len(*v)..].to_vec(),
            (Value::Bytes(v), _) => v.to_vec(),
        }
    }

    pub(crate) fn to_datum(&self, ty: &PrimitiveType) -> Result<Datum> {
        Datum::try_from_bytes(&self.to_bytes(ty), ty.clone()).map_err(crate::error::refused)
    }
}

impl<'a> Value<'a> {
    /// Reads the spec's binary form, also where it was written before a promotion to `ty`.
    pub fn from_bytes(bytes: &'a [u8], ty: &PrimitiveType) -> Option<Self> {
        use PrimitiveType as T;
        let narrow = <[u8; 4]>::try_from(bytes).ok();
        let int = narrow.map(|b| i64::from(i32::from_le_bytes(b)));
        let wide = <[u8; 8]>::try_from(bytes).ok();
        let long = wide.map(i64::from_le_bytes);
        let from_date = |per_day: i64| long.or_else(|| int?.checked_mul(per_day));
        match ty {
            T::Boolean => bytes.first().map(|b| Value::Int(i64::from(*b != 0))),
            T::Int | T::Date | T::Long => int.or(long).map(Value::Int),
            T::Time | T::Timestamptz | T::TimestamptzNs => long.map(Value::Int),
            T::Timestamp => from_date(MICROS_PER_DAY).map(Value::Int),
            T::TimestampNs => from_date(MICROS_PER_DAY * 1000).map(Value::Int),
            T::Float | T::Double => narrow
                .map(|b| f64::from(f32::from_le_bytes(b)))
                .or(wide.map(f64::from_le_bytes))
                .map(Value::Float),
            T::Decimal { .. } => decimal_from_bytes(bytes).map(Value::Decimal),
            T::String | T::Uuid | T::Fixed(_) | T::Binary => Some(Value::Bytes(bytes.into())),
        }
    }
}

impl PartialEq for Value<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Value::Bytes(a), Value::Bytes(b)) => crate::text::same_bytes(a, b),
            _ => self.total_cmp(other).is_eq(),
        }
    }
}

impl Eq for Value<'_> {}

impl Hash for Value<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Int(v) => state.write_i64(*v),
            Value::Float(v) => state.write_u64(canonicalize_nan(*v).to_bits()),
            Value::Decimal(v) => state.write_i128(*v),
            Value::Bytes(v) => state.write(v),
        }
    }
}

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(crate) fn canonicalize_nan(value: f64) -> f64 {
    if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value }
}

/// The fewest two's complement bytes that hold `value`.
pub(crate) fn decimal_len(value: i128) -> usize {
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    (128 - sign_bits as usize) / 8 + 1
}

/// The width in bytes of a decimal of `precision` digits in Avro and Parquet.
pub(crate) fn decimal_width(precision: u32) -> usize {
    decimal_len(10_i128.pow(precision.min(38)) - 1)
}

pub(crate) fn decimal_from_bytes(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 16];
    wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

/// Calls `visit` with each row of a primitive column, in order. The loop is compiled once for each
/// Arrow type, so `visit` pays for no dispatch.
#[inline]
pub(crate) fn for_each<'a>(
    array: &'a dyn Array,
    mut visit: impl FnMut(Option<Value<'a>>),
) -> Result<()> {
    #[inline]
    fn each<'a, A: ArrayAccessor>(
        array: A,
        visit: &mut impl FnMut(Option<Value<'a>>),
        wrap: impl Fn(A::Item) -> Value<'a>,
    ) {
        arrow_array::iterator::ArrayIter::new(array).for_each(|item| visit(item.map(&wrap)));
    }
    let visit = &mut visit;
    let int = |v: i32| Value::Int(v.into());
    let bytes = |v: &'a [u8]| Value::Bytes(Cow::Borrowed(v));
    match array.data_type() {
        DataType::Boolean => each(array.as_boolean(), visit, |v| Value::Int(v.into())),
        DataType::Int32 => each(array.as_primitive::<Int32Type>(), visit, int),
        DataType::Date32 => each(array.as_primitive::<Date32Type>(), visit, int),
        DataType::Int64 => each(array.as_primitive::<Int64Type>(), visit, Value::Int),
        DataType::Time64(TimeUnit::Microsecond) => {
            each(array.as_primitive::<Time64MicrosecondType>(), visit, Value::Int);
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            each(array.as_primitive::<TimestampMicrosecondType>(), visit, Value::Int);
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            each(array.as_primitive::<TimestampNanosecondType>(), visit, Value::Int);
        }
        DataType::Float32 => {
            each(array.as_primitive::<Float32Type>(), visit, |v| Value::Float(v.into()));
        }
        DataType::Float64 => each(array.as_primitive::<Float64Type>(), visit, Value::Float),
        DataType::Decimal128(..) => {
            each(array.as_primitive::<Decimal128Type>(), visit, Value::Decimal);
        }
        DataType::Utf8 => each(array.as_string::<i32>(), visit, |v| bytes(v.as_bytes())),
        DataType::LargeBinary => each(array.as_binary::<i64>(), visit, bytes),
        DataType::FixedSizeBinary(_) => each(array.as_fixed_size_binary(), visit, bytes),
        other => return Err(Error::invalid(format!("{other} is not a primitive Iceberg type"))),
    }
    Ok(())
}

/// JSON has no NaN, so a float is serialized as its bits.
mod float_bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}
