//! Appends JSON that has no schema. In a change event, the column's type shows how Debezium has
//! encoded the value. What it does not show is asked of the user, and never guessed.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE};
use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{parse_date_time, parse_double};
use calve_core::{Message, Setting, Value as Stored, message};

use super::{Column, Datum, Kind, Place, Value};
use crate::cell::Form;
use crate::fault::{Fault, excerpt};
use crate::options::TimeSyntax;
use crate::{BinaryEncoding, DecimalEncoding};

pub(super) fn to_base64(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

pub(super) fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    BASE64.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()
}

fn ambiguous(text: &[u8], readings: &str, settings: Message) -> Fault {
    Fault::new(0, format!("{} could be {readings}", excerpt(text)))
        .with_advice("The event has no schema.")
        .with_advice(message!["Pass ", settings, ", or have the connector send schemas."])
}

/// The bytes that Debezium has written as `text`. If a schema says that it `is_string`, the
/// connector is not in its default mode.
pub(super) fn connect_binary(
    text: &[u8],
    is_string: bool,
    path: &str,
    place: &Place<'_>,
) -> Result<Vec<u8>, Fault> {
    let is_hex = || {
        text.len().is_multiple_of(2)
            && text.iter().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
    };
    let stated = |column| place.rules.options.binary.iter().rfind(|it| it.0.as_deref() == column);
    let is_hex = match stated(Some(path)).or(stated(None)) {
        Some((_, encoding)) => *encoding == BinaryEncoding::Hex,
        None if is_string => true,
        None if !is_hex() => false,
        None if text.is_empty() || from_base64(text).is_none() => true,
        None => {
            return Err(ambiguous(
                text,
                "hexadecimal or base64",
                Setting::Binary.to("hex|base64").into(),
            ));
        }
    };
    let (bytes, name, other) = match is_hex {
        true => (hex::decode(text).ok(), "hexadecimal", "base64"),
        false => (from_base64(text), "base64", "hex"),
    };
    bytes.ok_or_else(|| {
        Fault::new(0, format!("{} is not {name}", excerpt(text))).with_advice(message![
            "Pass ",
            Setting::Binary.to(other),
            " if the connector writes that, or ",
            Setting::Binary.to(format!("{path}={other}")),
            " for this column."
        ])
    })
}

pub(super) fn stated_scale(path: &str, place: &Place<'_>) -> Option<i32> {
    place.rules.options.scales.iter().rfind(|(column, _)| column == path).map(|(_, scale)| *scale)
}

pub(super) fn unknown_scale(path: &str, value: &Value<'_>) -> Fault {
    Fault::new(
        0,
        format!("{} is the digits of a decimal, and its scale is not known", value.shown()),
    )
    .with_advice(message![
        "Pass ",
        Setting::Scale.to(format!("{path}=N")),
        " with the scale that the column has in the source."
    ])
}

/// What a bare number means in a column of dates or times, if the user has said so.
pub(super) fn kind_of_count(path: &str, ty: &PrimitiveType, place: &Place<'_>) -> Option<Kind> {
    let options = &place.rules.options;
    let unit = |column| {
        options.time_units.iter().rfind(|it| it.column.as_deref() == column).map(|it| it.power)
    };
    let unit = unit(Some(path)).or(unit(None));
    let epoch = || {
        options
            .time_formats
            .iter()
            .find_map(|it| if let TimeSyntax::Epoch(power) = it.0 { Some(power) } else { None })
    };
    match ty {
        PrimitiveType::Date => Some(Kind::Date),
        PrimitiveType::Time => unit.map(Kind::Time),
        _ => unit.or_else(epoch).map(|unit| Kind::Timestamp { unit, has_zone: false }),
    }
}

/// Whether `value` has just the fields of Debezium's decimal with a variable scale.
fn is_decimal_record(value: &Value<'_>) -> bool {
    let mut count = 0;
    let counted = value.for_each_named(|_, _| {
        count += 1;
        Ok(())
    });
    counted.is_ok() && count == 2 && value.decimal_parts().is_ok()
}

impl Column<'_> {
    /// Appends `value`, which is the JSON `raw`.
    pub(super) fn push_untyped(
        &mut self,
        ty: &PrimitiveType,
        raw: &[u8],
        form: Form,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        use PrimitiveType as T;
        let options = &place.rules.options;
        let is_plain =
            !place.is_debezium || matches!(ty, T::String | T::Boolean | T::Float | T::Uuid);
        if place.is_debezium && *ty == T::String && form == Form::Bare && is_decimal_record(value) {
            return self.push_decimal_record(ty, value, place);
        }
        let text = value.text().filter(|text| !is_plain && !options.is_null(text));
        let is_timestamp =
            matches!(ty, T::Timestamp | T::Timestamptz | T::TimestampNs | T::TimestamptzNs);
        let typed = |datum| Value { datum, ..*value };
        match (text.as_deref(), form == Form::Bare, ty) {
            (Some([b'{', ..]), true, T::Decimal { .. } | T::Double | T::Long | T::Int) => {
                return self.push_decimal_record(ty, value, place);
            }
            (Some([b'0'..=b'9' | b'-', ..]), true, _)
                if is_timestamp || matches!(ty, T::Date | T::Time) =>
            {
                let path = &self.node.path;
                let kind = kind_of_count(path, ty, place).ok_or_else(|| {
                    let for_column = Setting::TimeUnit.to(format!("{path}=UNIT"));
                    let settings = message![
                        Setting::TimeUnit.to("ms|us|ns"),
                        ", or ",
                        for_column,
                        " for one column"
                    ];
                    ambiguous(raw, "milliseconds, microseconds or nanoseconds", settings)
                })?;
                let count = value.int().ok_or_else(|| self.misfit(ty, value))?;
                return self.push_time(ty, &kind, &typed(Datum::Int(count)), place);
            }
            (Some(text @ [.., b'Z']), false, T::Date) if text.len() == 11 => {
                return self.push_time(ty, &Kind::Date, &typed(Datum::Text(text)), place);
            }
            (Some(text), false, T::Time)
                if parse_date_time(&[b"1970-01-01T", text].concat())
                    .is_some_and(|it| it.offset.is_some()) =>
            {
                return self.push_time(ty, &Kind::Time(0), &typed(Datum::Text(text)), place);
            }
            (Some(text @ ([.., b'Z'] | b"infinity" | b"-infinity")), false, _) if is_timestamp => {
                let kind = Kind::Timestamp {
                    unit: 3,
                    has_zone: matches!(ty, T::Timestamptz | T::TimestamptzNs),
                };
                return self.push_time(ty, &kind, &typed(Datum::Text(text)), place);
            }
            (Some(text), false, T::Decimal { scale, .. }) => {
                if let Some((bytes, scale)) = self.unscaled(text, *scale as i32, value, place)? {
                    return self.push_converted(ty, &typed(Datum::Decimal(&bytes, scale)), place);
                }
            }
            (Some(text), false, T::Binary | T::Fixed(_)) => {
                let bytes =
                    Stored::Bytes(connect_binary(text, false, &self.node.path, place)?.into());
                return if self.push_stored(&bytes) { Ok(()) } else { Err(self.misfit(ty, value)) };
            }
            _ => {}
        }
        self.push_text(raw, form, place);
        Ok(())
    }

    /// The digits and the scale of a decimal, if `text` is in base64.
    fn unscaled(
        &self,
        text: &[u8],
        column_scale: i32,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<Option<(Vec<u8>, i32)>, Fault> {
        let path = &self.node.path;
        let bytes = BASE64.decode(text).ok().filter(|bytes| !bytes.is_empty());
        let scale = match (stated_scale(path, place), place.rules.options.decimals) {
            (Some(scale), _) => scale,
            (None, Some(DecimalEncoding::Base64)) => column_scale,
            (None, Some(DecimalEncoding::String)) => return Ok(None),
            (None, None) if bytes.is_none() => return Ok(None),
            (None, None) if parse_double(text).is_some() => {
                return Err(ambiguous(
                    text,
                    "digits or base64",
                    Setting::Decimals.to("base64|string").into(),
                ));
            }
            (None, None) => {
                return Err(unknown_scale(path, value).with_advice(message![
                    "Or pass ",
                    Setting::Decimals.to("base64"),
                    " if each column has the source's scale, or have the connector send schemas."
                ]));
            }
        };
        let bytes = bytes.ok_or_else(|| {
            Fault::new(0, format!("{} is not a decimal in base64", excerpt(text)))
        })?;
        Ok(Some((bytes, scale)))
    }
}
