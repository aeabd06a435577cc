//! Turns a page of plain values into the bytes of ORC's streams.

use iceberg::spec::PrimitiveType;

use super::runs;
use crate::encode::plain::{self, numbers};
use crate::orc::{EPOCH, NANOS_PER_SECOND};
use crate::value::decimal_from_bytes;

/// Appends the values of `page` to the `DATA` stream, and to `extra`, which is the `LENGTH` or the
/// `SECONDARY` stream of a type that has one.
pub(super) fn encode(ty: &PrimitiveType, page: &[u8], data: &mut Vec<u8>, extra: &mut Vec<u8>) {
    use PrimitiveType as T;
    let width = plain::width(ty);
    let whole = || match width {
        Some(4) => Vec::from_iter(numbers(page, i32::from_le_bytes).map(i64::from)),
        _ => Vec::from_iter(numbers(page, i64::from_le_bytes)),
    };
    match ty {
        T::Boolean => runs::bits(data, page),
        T::Int | T::Long | T::Date | T::Time => runs::integers(data, &whole(), true),
        T::Float | T::Double => data.extend_from_slice(page),
        T::Timestamp | T::Timestamptz => timestamps::<1_000_000>(whole(), data, extra),
        T::TimestampNs | T::TimestamptzNs => timestamps::<NANOS_PER_SECOND>(whole(), data, extra),
        T::Decimal { scale, .. } => {
            let mut add = |value| runs::varint(data, runs::zigzag(value));
            match width {
                Some(4 | 8) => whole().into_iter().for_each(|value| add(value.into())),
                _ => plain::split(page, width).filter_map(decimal_from_bytes).for_each(add),
            }
            runs::integers(extra, &vec![(*scale).into(); page.len() / width.unwrap_or(1)], true);
        }
        T::String | T::Binary | T::Uuid | T::Fixed(_) => {
            let start = if width.is_some() { 0 } else { 4 };
            let lengths = Vec::from_iter(plain::split(page, width).map(|value| {
                data.extend_from_slice(&value[start..]);
                (value.len() - start) as i64
            }));
            runs::integers(extra, &lengths, false);
        }
    }
}

fn timestamps<const PER_SECOND: i64>(
    mut values: Vec<i64>,
    data: &mut Vec<u8>,
    extra: &mut Vec<u8>,
) {
    let nanos = Vec::from_iter(values.iter_mut().map(|value| {
        let nanos = value.rem_euclid(PER_SECOND) * (NANOS_PER_SECOND / PER_SECOND);
        let (seconds, nanos) = encode_timestamp(value.div_euclid(PER_SECOND), nanos);
        *value = seconds - EPOCH;
        nanos
    }));
    runs::integers(data, &values, true);
    runs::integers(extra, &nanos, false);
}

/// Returns the stored seconds and encoded nanoseconds that Iceberg's Java readers decode as this
/// time.
#[inline]
fn encode_timestamp(seconds: i64, nanos: i64) -> (i64, i64) {
    // Readers take a second off a time before 1970 that has milliseconds.
    let has_millis = nanos > 999_999;
    if seconds == -1 && has_millis {
        // Adding that second would move the time into 1970, where none is taken off. So the
        // nanoseconds count backward, and readers take a second off for their milliseconds.
        let backward = nanos - NANOS_PER_SECOND;
        return ((backward <= -1_000_000).into(), backward << 3);
    }
    let seconds = seconds + i64::from(seconds < 0 && has_millis);
    if nanos == 0 || nanos % 100 != 0 {
        return (seconds, nanos << 3);
    }
    let (mut digits, mut zeros) = (nanos / 100, 1);
    while digits % 10 == 0 && zeros < 7 {
        (digits, zeros) = (digits / 10, zeros + 1);
    }
    (seconds, digits << 3 | zeros)
}
