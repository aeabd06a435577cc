//! Turns Debezium's encodings into the text that the JSON decoder reads.
//!
//! No digit is dropped here. The decoder then rejects a value that its column cannot hold.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{format_value, parse_date_time, parse_double, parse_long};
use calve_core::{Message, Setting, Value, message};
use num_bigint::{BigInt, Sign};

use super::envelope::Encoding;
use crate::cell::{Cell, Form, Syntax};
use crate::convert::FOUR_DIGIT_YEAR_SECONDS;
use crate::fault::{Fault, excerpt};
use crate::json::Lexer;
use crate::options::TimeSyntax;
use crate::{DecimalEncoding, Options};

/// The maximum number of digits on either side of a decimal's point. PostgreSQL declares up to
/// 1,000.
const MAX_DIGITS: usize = 2000;

const NANOS_PER_DAY: i64 = 86_400_000_000_000;

/// Debezium's placeholders for an unchanged TOAST value: as text, as bytes, as an array of text,
/// bytes or UUIDs, as an hstore, as a geometry and as a geography. Spaces and quotes are left out.
const PLACEHOLDERS: [&str; 8] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "[__debezium_unavailable_value]",
    "[X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==]",
    "[b68a35a7-17ad-35b3-af2a-ae46edb4545a]",
    "{__debezium_unavailable_value:__debezium_unavailable_value}",
    "{wkb:AQEAACDmEAAAAAAA/IPXl8EAAAD8g9eXwQ==,srid:4326}",
    "{wkb:AQEAACDmEAAADCHn/f9/ZkAYQs77/39WQA==,srid:4326}",
];

#[inline]
pub(super) fn is_placeholder(json: &[u8]) -> bool {
    let plain = || json.iter().filter(|byte| !b"\"\\ \t\r\n".contains(byte));
    // In an array of numbers, the placeholder has one number for each byte of its text.
    let is_numbers = || match json {
        [b'[', items @ .., b']'] => (items.split(|byte| *byte == b','))
            .map(|item| parse_long(item.trim_ascii()))
            .eq(PLACEHOLDERS[0].bytes().map(|byte| Some(byte.into()))),
        _ => false,
    };
    json.len() >= PLACEHOLDERS[0].len()
        && matches!(json, [b'[' | b'{', ..] | [b'"', b'_' | b'X' | b'{', ..])
        && (PLACEHOLDERS.iter().any(|known| plain().eq(known.as_bytes())) || is_numbers())
}

/// Derives the encoding of a value that has no schema from the type of its column. Returns `None`
/// if the value needs no conversion, and a fault if it is ambiguous.
pub(super) fn encoding_for_column(
    path: &str,
    ty: &PrimitiveType,
    cell: Cell,
    text: &[u8],
    options: &Options,
) -> Result<Option<Encoding>, Fault> {
    use PrimitiveType as T;
    let raw = cell.raw(text);
    let is_bare = cell.form() == Form::Bare;
    let is_number = is_bare && matches!(raw, [b'0'..=b'9' | b'-', ..]);
    let ambiguity_fault = |what: &str, settings: Message| {
        Fault::new(cell.start(), format!("{} could be {what}", excerpt(raw)))
            .with_advice("The event has no schema.")
            .with_advice(message!["Pass ", settings, ", or have the connector send schemas."])
    };
    let unit = |default: Option<u32>| {
        let units = || options.time_units.iter();
        let for_column = units().rfind(|unit| unit.column.as_deref() == Some(path));
        let unit = for_column.or_else(|| units().rfind(|unit| unit.column.is_none()));
        unit.map(|unit| unit.power).or(default).ok_or_else(|| {
            let for_column = Setting::TimeUnit.to(format!("{path}=UNIT"));
            let hint =
                message![Setting::TimeUnit.to("ms|us|ns"), ", or ", for_column, " for one column"];
            ambiguity_fault("milliseconds, microseconds or nanoseconds", hint)
        })
    };
    Ok(Some(match ty {
        T::Date if is_number => Encoding::Days,
        T::Date if !is_bare => Encoding::ZonedDate,
        T::Time if is_number => Encoding::TimeOfDay(unit(None)?),
        T::Time if !is_bare => Encoding::ZonedTime,
        T::Timestamp | T::Timestamptz | T::TimestampNs | T::TimestamptzNs if is_number => {
            Encoding::Timestamp(unit(options.time_formats.iter().find_map(|format| {
                if let TimeSyntax::Epoch(power) = format.0 { Some(power) } else { None }
            }))?)
        }
        T::Decimal { .. } | T::Double | T::Long | T::Int if is_bare && raw.starts_with(b"{") => {
            Encoding::VariableDecimal
        }
        T::Decimal { scale, .. } if !is_bare => {
            let is_base64 = match options.decimals {
                Some(encoding) => encoding == DecimalEncoding::Base64,
                None if parse_double(raw).is_none() => true,
                None if BASE64.decode(raw).is_err() => false,
                None => {
                    return Err(ambiguity_fault(
                        "digits or base64",
                        Setting::Decimals.to("base64|string").into(),
                    ));
                }
            };
            if !is_base64 {
                return Ok(None);
            }
            Encoding::Decimal { precision: None, scale: *scale as i32 }
        }
        T::Binary | T::Fixed(_) if !is_bare => Encoding::Base64,
        _ => return Ok(None),
    }))
}

/// Converts a value to JSON for a column of type `ty`. Returns `None` if it needs no conversion.
pub(super) fn convert(
    encoding: &Encoding,
    ty: Option<&PrimitiveType>,
    cell: Cell,
    text: &[u8],
) -> Result<Option<String>, Fault> {
    use PrimitiveType as T;
    let raw = cell.raw(text);
    let wrong = |what: &str| Fault::new(cell.start(), format!("{} is not {what}", excerpt(raw)));
    let quoted = |count: i64, ty: T| format!("\"{}\"", format_value(&Value::Int(count), &ty));
    let bytes = |cell: Cell| {
        let base64 = cell.text(text, Syntax::Json).ok().filter(|_| cell.form() != Form::Bare)?;
        BASE64.decode(base64).ok()
    };
    Ok(Some(match (encoding, ty) {
        // An integer column keeps the raw count, and a string column keeps the zone.
        (
            Encoding::Days | Encoding::TimeOfDay(_) | Encoding::Timestamp(_),
            Some(T::Int | T::Long),
        )
        | (Encoding::ZonedDate | Encoding::ZonedTime, Some(T::String)) => return Ok(None),
        (Encoding::Days, _) => {
            let days = parse_long(raw).filter(|days| (-719_528..=2_932_896).contains(days));
            quoted(days.ok_or_else(|| out_of_range(wrong("a count of days"), raw))?, T::Date)
        }
        (Encoding::ZonedDate, _) => match raw.strip_suffix(b"Z").filter(|date| date.len() == 10) {
            Some(date) if cell.form() == Form::Quoted => {
                format!("\"{}\"", String::from_utf8_lossy(date))
            }
            _ => return Ok(None),
        },
        (Encoding::TimeOfDay(power), _) => {
            let nanos = parse_long(raw).and_then(|count| count.checked_mul(10_i64.pow(*power)));
            let nanos = nanos.filter(|nanos| (0..NANOS_PER_DAY).contains(nanos));
            format_time_of_day(nanos.ok_or_else(|| wrong("a time of day"))?)
        }
        (Encoding::ZonedTime, _) => {
            let zoned = parse_date_time(&[b"1970-01-01T", raw].concat());
            let Some(nanos) = zoned.and_then(|time| time.nanos()) else { return Ok(None) };
            format_time_of_day(nanos.rem_euclid(NANOS_PER_DAY))
        }
        (Encoding::Timestamp(power), _) => {
            let count = parse_long(raw).ok_or_else(|| wrong("a count since the epoch"))?;
            let Some(power) = power.checked_sub(3) else {
                return Ok(Some(quoted(count, T::TimestampNs)));
            };
            let micros = count.checked_mul(10_i64.pow(power));
            let micros =
                micros.filter(|us| FOUR_DIGIT_YEAR_SECONDS.contains(&us.div_euclid(1_000_000)));
            quoted(micros.ok_or_else(|| out_of_range(wrong("a time"), raw))?, T::Timestamp)
        }
        // The converter's `decimal.format=NUMERIC` writes a number.
        (Encoding::Decimal { .. }, _) if cell.form() == Form::Bare => return Ok(None),
        (Encoding::Decimal { scale, .. }, _) => bytes(cell)
            .and_then(|bytes| format_decimal(&bytes, (*scale).into()))
            .ok_or_else(|| wrong("a decimal in base64"))?,
        (Encoding::VariableDecimal, _) => {
            let (mut scale, mut unscaled) = (None, None);
            if cell.form() == Form::Bare && raw.starts_with(b"{") {
                Lexer { text, at: cell.start() }.items(b'}', |lexer| {
                    match (lexer.key()?.raw(text), lexer.value(0)?) {
                        (b"scale", value) => scale = parse_long(value.raw(text)),
                        (b"value", value) => unscaled = bytes(value),
                        _ => {}
                    }
                    Ok(())
                })?;
            }
            let number =
                unscaled.zip(scale).and_then(|(bytes, scale)| format_decimal(&bytes, scale));
            number.ok_or_else(|| wrong("a decimal's scale and value"))?
        }
        (Encoding::Base64, Some(T::String)) => return Ok(None),
        (Encoding::Base64, _) => {
            format!("\"{}\"", hex::encode(bytes(cell).ok_or_else(|| wrong("base64"))?))
        }
        _ => return Ok(None),
    }))
}

fn out_of_range(fault: Fault, raw: &[u8]) -> Fault {
    let null = Setting::Null.to(String::from_utf8_lossy(&raw[..raw.len().min(80)]));
    fault.with_advice("The years are 0 to 9999.").with_advice(message![
        "If it stands for infinity, pass ",
        null,
        " to load it as null."
    ])
}

fn format_time_of_day(nanos: i64) -> String {
    let instant = format_value(&Value::Int(nanos), &PrimitiveType::TimestampNs);
    format!("\"{}\"", instant.split_once('T').map_or("", |(_, clock)| clock))
}

/// Formats a big-endian two's complement number of any length, with `scale` digits after the point.
fn format_decimal(bytes: &[u8], scale: i64) -> Option<String> {
    let shift = usize::try_from(scale.unsigned_abs()).ok().filter(|shift| *shift <= MAX_DIGITS)?;
    let number =
        (1..=MAX_DIGITS).contains(&bytes.len()).then(|| BigInt::from_signed_bytes_be(bytes))?;
    if scale <= 0 {
        return Some((number * BigInt::from(10).pow(shift as u32)).to_string());
    }
    let sign = if number.sign() == Sign::Minus { "-" } else { "" };
    let mut text = format!("{sign}{:01$}", number.magnitude(), shift + 1);
    text.insert(text.len() - shift, '.');
    Some(text)
}
