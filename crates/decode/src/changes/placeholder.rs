//! The values that Debezium sends in place of those that the source has left out of an event.

use crate::cell::Form;
use crate::plan::{Kind, Node};
use crate::typed::{Datum, Value};

const TEXT: &[u8] = b"__debezium_unavailable_value";

/// The placeholder for an unchanged large value as text, in base64 and in hexadecimal; in an array of
/// UUIDs or of numbers; as an hstore, a geometry and a geography. Spaces and quotes are left out.
const SPELLINGS: [&str; 8] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
    "b68a35a7-17ad-35b3-af2a-ae46edb4545a",
    "95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101",
    "{__debezium_unavailable_value:__debezium_unavailable_value}",
    "{wkb:AQEAACDmEAAAAAAA/IPXl8EAAAD8g9eXwQ==,srid:4326",
    "{wkb:AQEAACDmEAAADCHn/f9/ZkAYQs77/39WQA==,srid:4326",
];

/// No spelling is longer, even with a line for each number.
const MAX_LEN: usize = 1024;

/// Whether `value` stands for a large value that did not change.
#[inline]
pub(super) fn is_placeholder(value: &Value<'_>) -> bool {
    match value.datum {
        Datum::Bytes(bytes) => bytes == TEXT,
        Datum::Text(text) | Datum::Json(text, Form::Quoted | Form::Escaped) => {
            text.len() >= TEXT.len()
                && matches!(
                    text,
                    [b'_', b'_', ..] | [b'X', b'1', ..] | [b'5', b'f', ..] | [b'{', ..]
                )
                && is_spelling(text, false)
        }
        Datum::Json(text, _) => text.len() >= TEXT.len() && is_spelling(text, true),
        Datum::Nested(bytes) => {
            (TEXT.len()..MAX_LEN).contains(&bytes.len()) && is_nested_placeholder(value, bytes)
        }
        _ => false,
    }
}

fn is_nested_placeholder(value: &Value<'_>, bytes: &[u8]) -> bool {
    // An array of dates has the numbers too.
    let (mut count, mut is_numbers) = (0, true);
    let walked = value.walk(&mut |_, item| {
        is_numbers &= item
            .int()
            .is_some_and(|number| TEXT.get(count).is_some_and(|it| i64::from(*it) == number));
        count += 1;
        Ok(())
    });
    walked.is_ok()
        && ((is_numbers && count == TEXT.len())
            || (count <= 3
                && bytes.len() < 160
                && value.render(true).is_ok_and(|json| is_spelling(&json, true))))
}

fn is_spelling(text: &[u8], is_nested: bool) -> bool {
    if text.len() >= MAX_LEN {
        return false;
    }
    let (text, spellings) = match text {
        [b'[', items @ .., b']'] if is_nested => (items, &SPELLINGS[..5]),
        [b'{', ..] => (text, &SPELLINGS[5..]),
        _ => return SPELLINGS[..3].iter().any(|it| it.as_bytes() == text),
    };
    spellings.iter().any(|spelling| {
        let mut plain = text.iter().filter(|byte| !b"\"\\ \t\r\n".contains(byte));
        // A geometry may have further fields.
        spelling.bytes().all(|byte| plain.next() == Some(&byte))
            && (spelling.starts_with("{wkb") || plain.next().is_none())
    })
}

/// Whether PostgreSQL's connector sends a null where a value of this column did not change.
pub(super) fn is_sent_as_null(column: &Node) -> bool {
    use calve_core::iceberg::spec::PrimitiveType as T;
    match &column.kind {
        Kind::List(items) => !matches!(
            items[0].kind,
            Kind::Leaf(T::String | T::Binary | T::Uuid | T::Int | T::Long | T::Date)
        ),
        Kind::Struct(members) => {
            members.find("x", false).is_none()
                && ["wkb", "dimensions"].iter().any(|it| members.find(it, false).is_some())
        }
        _ => false,
    }
}

/// Whether `value` may only fill the place of a column that a partial `before` lacks. That is the
/// column's default, or else the zero of its type.
pub(super) fn may_be_filler(value: &Value<'_>) -> bool {
    let is_zero = match value.datum {
        Datum::Null | Datum::Nested(_) | Datum::Json([b'{' | b'[', ..], Form::Bare) => true,
        Datum::Boolean(is_true) => !is_true,
        Datum::Int(number) | Datum::Instant(number, _) => number == 0,
        Datum::Unsigned(number) => number == 0,
        Datum::Float(number) => number == 0.0,
        Datum::Double(number) => number == 0.0,
        Datum::Bytes(bytes) | Datum::Decimal(bytes, _) => matches!(bytes, [] | [0]),
        Datum::Text(text) | Datum::Json(text, _) => {
            let time = text.strip_prefix(b"1970-01-01").unwrap_or(text);
            matches!(text, b"false" | b"AA==" | b"{}" | b"P0Y0M0DT0H0M0S")
                || time.iter().all(|byte| b"0.:TZ".contains(byte))
        }
    };
    let is_default = |default: &[u8]| match value.datum {
        Datum::Int(number) => default == number.to_string().as_bytes(),
        Datum::Decimal(bytes, _) => value
            .schema
            .value(value.ty, Datum::Bytes(bytes))
            .render(true)
            .is_ok_and(|it| it == default),
        _ => value.render(true).is_ok_and(|text| text == default),
    };
    is_zero || value.schema.codec.default_text(value.ty).is_some_and(is_default)
}
