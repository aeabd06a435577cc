//! Partition transforms on single values.
//!
//! The `iceberg` crate's functions are not used here: its `day` is a day late for some instants
//! before 1970, and its `truncate` refuses binary columns.

use std::borrow::Cow;

use iceberg::spec::{PrimitiveType, Transform};

use crate::text::civil_from_days;
use crate::value::{MICROS_PER_DAY, Value, decimal_len};

/// Applies `transform` to a value of type `source`. `void` and unknown transforms return null.
#[inline]
pub(crate) fn apply<'a>(
    transform: Transform,
    source: &PrimitiveType,
    value: Value<'a>,
) -> Option<Value<'a>> {
    match (transform, value) {
        (Transform::Identity, value) => Some(value),
        (Transform::Bucket(count), value) => {
            Some(Value::Int((hash(source, &value) & 0x7fff_ffff).checked_rem(count)?.into()))
        }
        (Transform::Truncate(width), value) => truncate(width, source, value),
        (Transform::Hour, Value::Int(v)) => {
            Some(Value::Int(micros(source, v).div_euclid(MICROS_PER_DAY / 24)))
        }
        (Transform::Day, Value::Int(v)) => Some(Value::Int(days(source, v))),
        (Transform::Month, Value::Int(v)) => {
            let (year, month, _) = civil_from_days(days(source, v));
            Some(Value::Int((year - 1970) * 12 + i64::from(month) - 1))
        }
        (Transform::Year, Value::Int(v)) => {
            Some(Value::Int(civil_from_days(days(source, v)).0 - 1970))
        }
        _ => None,
    }
}

fn micros(source: &PrimitiveType, value: i64) -> i64 {
    match source {
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => value.div_euclid(1000),
        _ => value,
    }
}

fn days(source: &PrimitiveType, value: i64) -> i64 {
    match source {
        PrimitiveType::Date => value,
        _ => micros(source, value).div_euclid(MICROS_PER_DAY),
    }
}

fn hash(source: &PrimitiveType, value: &Value<'_>) -> u32 {
    // Reading from a slice cannot fail.
    let murmur = |mut bytes: &[u8]| murmur3::murmur3_32(&mut bytes, 0).unwrap_or_default();
    match value {
        Value::Int(v) => murmur(&micros(source, *v).to_le_bytes()),
        Value::Float(v) => murmur(&v.to_le_bytes()),
        Value::Decimal(v) => murmur(&v.to_be_bytes()[16 - decimal_len(*v)..]),
        Value::Bytes(v) => murmur(v),
    }
}

/// Integers wrap at the bottom of their range, as Java's do, so that all engines agree.
fn truncate<'a>(width: u32, source: &PrimitiveType, value: Value<'a>) -> Option<Value<'a>> {
    Some(match value {
        Value::Int(v) => {
            let floor = v.wrapping_sub(v.checked_rem_euclid(width.into())?);
            Value::Int(if *source == PrimitiveType::Int { (floor as i32).into() } else { floor })
        }
        Value::Decimal(v) => Value::Decimal(v.wrapping_sub(v.checked_rem_euclid(width.into())?)),
        Value::Bytes(bytes) => {
            let end = prefix_len(&bytes, width as usize, *source == PrimitiveType::String);
            Value::Bytes(match bytes {
                Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[..end]),
                Cow::Owned(bytes) => Cow::Owned(bytes[..end].to_vec()),
            })
        }
        Value::Float(_) => return None,
    })
}

/// The length in bytes of the first `width` characters of text, or bytes of anything else.
pub(crate) fn prefix_len(bytes: &[u8], width: usize, is_text: bool) -> usize {
    if !is_text {
        return width.min(bytes.len());
    }
    let mut starts = bytes.iter().enumerate().filter(|(_, byte)| **byte & 0xc0 != 0x80);
    starts.nth(width).map_or(bytes.len(), |(offset, _)| offset)
}

#[cfg(test)]
mod tests {
    use PrimitiveType as T;

    use super::*;
    use crate::text::parse_value;

    fn run(transform: Transform, ty: &T, text: &str) -> Value<'static> {
        apply(transform, ty, parse_value(text, ty).unwrap()).unwrap()
    }

    #[test]
    fn hashes_are_those_of_the_spec() {
        let decimal = T::Decimal { precision: 9, scale: 2 };
        for (ty, text, expected) in [
            (T::Int, "34", 2017239379),
            (T::Long, "34", 2017239379),
            (decimal, "14.20", -500754589),
            (T::Date, "2017-11-16", -653330422),
            (T::Time, "22:31:08", -662762989),
            (T::Timestamp, "2017-11-16T22:31:08", -2047944441),
            (T::Timestamp, "2017-11-16T22:31:08.000001", -1207196810),
            (T::Timestamptz, "2017-11-16T14:31:08-08:00", -2047944441),
            (T::Timestamptz, "2017-11-16T14:31:08.000001-08:00", -1207196810),
            (T::TimestampNs, "2017-11-16T22:31:08.000001001", -1207196810),
            (T::TimestamptzNs, "2017-11-16T14:31:08.000001001-08:00", -1207196810),
            (T::String, "iceberg", 1210000089),
            (T::Uuid, "f79c3e09-677c-4bbd-a479-3f349cb785e7", 1488055340),
            (T::Fixed(4), "00010203", -188683207),
            (T::Binary, "00010203", -188683207),
        ] {
            assert_eq!(hash(&ty, &parse_value(text, &ty).unwrap()) as i32, expected, "{text}");
            let bucket = i64::from((expected & i32::MAX) % 16);
            assert_eq!(run(Transform::Bucket(16), &ty, text), Value::Int(bucket));
        }
    }

    #[test]
    fn truncation_is_that_of_the_spec() {
        for (width, ty, text, expected) in [
            (10, T::Int, "1", "0"),
            (10, T::Int, "-1", "-10"),
            (10, T::Long, "-1", "-10"),
            (50, T::Decimal { precision: 9, scale: 2 }, "10.65", "10.50"),
            (3, T::String, "iceberg", "ice"),
            (2, T::String, "é😀x", "é😀"),
            (3, T::Binary, "0102030405", "010203"),
        ] {
            let expected = parse_value(expected, &ty).unwrap();
            assert_eq!(run(Transform::Truncate(width), &ty, text), expected);
        }
    }

    #[test]
    fn times_before_1970_round_down() {
        for (text, expected) in [
            ("1970-01-01T00:00:00", [0, 0, 0, 0]),
            ("1969-12-31T23:59:59.999999", [-1, -1, -1, -1]),
            ("1969-12-31T00:00:00", [-1, -1, -1, -24]),
            ("1969-12-30T23:59:59.5", [-1, -1, -2, -25]),
            ("1968-12-31T12:00:00", [-2, -13, -366, -8772]),
            ("2017-11-16T22:31:08", [47, 574, 17486, 419686]),
        ] {
            for ty in [T::Timestamp, T::TimestampNs] {
                let transforms =
                    [Transform::Year, Transform::Month, Transform::Day, Transform::Hour];
                assert_eq!(
                    transforms.map(|t| run(t, &ty, text)),
                    expected.map(Value::Int),
                    "{text}"
                );
            }
        }
    }
}
