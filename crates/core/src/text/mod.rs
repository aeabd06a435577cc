//! Converts values to and from text. One set of rules serves input files, filters and printed rows,
//! so Calve can load whatever it prints.

mod calendar;
mod number;
mod render;

use iceberg::spec::PrimitiveType;

pub(crate) use calendar::civil_from_days;
pub use calendar::{DateTime, parse_date, parse_date_time, parse_time};
pub(crate) use number::parse_scaled;
pub use number::{parse_bool, parse_decimal, parse_double, parse_float, parse_long};
pub use render::{Cell, cells, csv_field, format_millis, format_value, json_rows};

use crate::Value;

/// Reads `text` as a value of type `ty`. Returns `None` if the type cannot hold the value exactly.
///
/// Times are ISO 8601, in UTC unless they give an offset. Binary is hexadecimal.
pub fn parse_value(text: &str, ty: &PrimitiveType) -> Option<Value<'static>> {
    use PrimitiveType as T;
    let bytes = text.trim().as_bytes();
    Some(match ty {
        T::Boolean => Value::Int(parse_bool(bytes)?.into()),
        T::Int => Value::Int(i32::try_from(parse_long(bytes)?).ok()?.into()),
        T::Long => Value::Int(parse_long(bytes)?),
        T::Float => Value::Float(parse_float(bytes)?.into()),
        T::Double => Value::Float(parse_double(bytes)?),
        T::Decimal { precision, scale } => {
            Value::Decimal(parse_decimal(bytes, *precision, *scale)?)
        }
        T::Date => Value::Int(parse_date(bytes)?.into()),
        T::Time => Value::Int(parse_time(bytes)?),
        T::Timestamp | T::Timestamptz => Value::Int(parse_date_time(bytes)?.micros()?),
        T::TimestampNs | T::TimestamptzNs => Value::Int(parse_date_time(bytes)?.nanos()?),
        T::String => Value::Bytes(text.as_bytes().to_vec().into()),
        T::Uuid => {
            Value::Bytes(uuid::Uuid::try_parse_ascii(bytes).ok()?.as_bytes().to_vec().into())
        }
        T::Fixed(len) => {
            Value::Bytes(hex::decode(bytes).ok().filter(|v| v.len() as u64 == *len)?.into())
        }
        T::Binary => Value::Bytes(hex::decode(bytes).ok()?.into()),
    })
}

/// Reads a time in ISO 8601, as milliseconds since the epoch.
pub fn parse_millis(text: &str) -> Option<i64> {
    let time = parse_date_time(text.as_bytes())?;
    Some(time.micros().or(time.nanos().map(|nanos| nanos.div_euclid(1000)))?.div_euclid(1000))
}

/// `a == b`. Short values are compared as two overlapping words, which is much faster than memcmp.
#[inline(always)]
pub fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            0 => true,
            4..8 => ends::<4>(a, b),
            8..16 => ends::<8>(a, b),
            16..=32 => ends::<16>(a, b),
            _ => a == b,
        }
}
