//! Appends single values to columns. A value is stored exactly, or it is refused.

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::parse_value;
use calve_core::{Setting, Value as Stored, message};

use super::builder::Values;
use super::{Column, Datum, Kind, Place, Record, Value};
use crate::cell::Form;
use crate::fault::Fault;
use crate::plan;

impl Column<'_> {
    /// Appends `value`. The first arms are those of a column that was made for the value's type.
    #[inline(always)]
    pub fn push(&mut self, value: &Value<'_>, place: &Place<'_>) -> Result<(), Fault> {
        use PrimitiveType as T;
        let plan::Kind::Leaf(ty) = &self.node.kind else {
            return if value.is_null() { self.push_null() } else { self.push_nested(value, place) };
        };
        let is_integer = || matches!(value.kind(), Kind::Int | Kind::Long);
        match (value.datum, &mut self.values, ty) {
            (Datum::Null, ..) => return self.push_null(),
            (Datum::Int(number), Values::Longs(all), T::Long) if is_integer() => all.push(number),
            (Datum::Int(number), Values::Ints(all), T::Int)
                if is_integer() && i32::try_from(number).is_ok() =>
            {
                all.push(number as i32)
            }
            (Datum::Text(text), Values::Bytes(bytes, offsets), T::String)
                if is_utf8(text)
                    && (!value.schema.is_connect || matches!(value.kind(), Kind::String)) =>
            {
                bytes.extend_from_slice(text);
                offsets.push(bytes.len() as i32);
            }
            (
                Datum::Int(_) | Datum::Instant(..),
                Values::Longs(all),
                T::Timestamp | T::Timestamptz,
            ) if let Some(micros) = super::times::exact_micros(value, *ty == T::Timestamptz) => {
                all.push(micros)
            }
            (Datum::Double(number), Values::Doubles(all), _) => all.push(number),
            (Datum::Float(number), Values::Floats(all), _) => all.push(number),
            (Datum::Boolean(is_true), Values::Booleans(all), _) => all.push(is_true),
            _ => {
                return self
                    .push_converted(ty, value, place)
                    .map_err(|it| it.in_column(&self.node.path));
            }
        }
        self.len += 1;
        Ok(())
    }

    pub(super) fn push_converted(
        &mut self,
        ty: &PrimitiveType,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        use PrimitiveType as T;
        let is_binary = matches!(ty, T::Binary | T::Fixed(_));
        let stored = match (value.datum, value.kind(), ty) {
            (Datum::Json(raw, form), ..) => return self.push_untyped(ty, raw, form, value, place),
            (Datum::Text(text), ..) if !is_utf8(text) => {
                return Err(Fault::new(0, format!("{} is not valid UTF-8", value.shown())));
            }
            (_, Kind::Date | Kind::Time(_) | Kind::Timestamp { .. }, _) => {
                return self.push_time(ty, value.kind(), value, place);
            }
            (Datum::Nested(_), Kind::Record(Record { decimal: Some(_), .. }), _) => {
                return self.push_decimal_record(ty, value, place);
            }
            (Datum::Bytes(bytes), kind, T::String)
                if value.union.is_none() && !matches!(kind, Kind::Uuid | Kind::Fixed(_)) =>
            {
                return self.push_bytes_as_text(bytes, value);
            }
            (Datum::Int(number), Kind::Enum(symbols), T::String)
                if let Ok(at) = symbols.binary_search_by_key(&number, |it| it.0) =>
            {
                Some(Stored::Bytes(symbols[at].1.as_bytes().into()))
            }
            (_, _, T::String) => Some(Stored::Bytes(value.to_text(place.rules)?.into())),
            (_, Kind::Enum(_), _) if !value.schema.codec.is_number(value.ty) => None,
            (Datum::Text(_), Kind::Bytes, _) if is_binary => {
                return Err(Fault::new(0, format!("{} is not base64", value.shown())));
            }
            (Datum::Text(text), ..) if is_binary && value.schema.is_connect => {
                let bytes = super::untyped::connect_binary(text, true, &self.node.path, place)?;
                Some(Stored::Bytes(bytes.into()))
            }
            (Datum::Text(bytes), ..) if is_binary => Some(Stored::Bytes(bytes.into())),
            (Datum::Text(text), Kind::Uuid, T::Uuid) => {
                parse_value(&String::from_utf8_lossy(text), ty)
            }
            // A string for a column of another type is text, whatever format has brought it.
            (Datum::Text(text), ..) => {
                self.push_text(text, Form::Quoted, place);
                return Ok(());
            }
            (Datum::Bytes(bytes), _, T::Binary | T::Fixed(_) | T::Uuid) => {
                Some(Stored::Bytes(bytes.into()))
            }
            (Datum::Bytes(bytes), _, T::Decimal { .. }) => {
                let scale = super::untyped::stated_scale(&self.node.path, place);
                let scale =
                    scale.ok_or_else(|| super::untyped::unknown_scale(&self.node.path, value))?;
                return self.push_converted(
                    ty,
                    &Value { datum: Datum::Decimal(bytes, scale), ..*value },
                    place,
                );
            }
            (
                Datum::Int(count),
                Kind::Int | Kind::Long,
                T::Date
                | T::Time
                | T::Timestamp
                | T::Timestamptz
                | T::TimestampNs
                | T::TimestamptzNs,
            ) => {
                return self.push_count(ty, count, value, place);
            }
            (Datum::Int(number), _, T::Decimal { precision, scale }) => {
                fit(number.into(), 0, *precision, *scale)
            }
            (Datum::Unsigned(number), _, T::Decimal { precision, scale }) => {
                fit(number.into(), 0, *precision, *scale)
            }
            (Datum::Decimal(bytes, from), _, T::Decimal { precision, scale })
                if let Some(number) = to_i128(bytes) =>
            {
                fit(number, from, *precision, *scale)
            }
            (Datum::Float(number), _, T::Double) => Some(Stored::Float(number.into())),
            (Datum::Bytes(_) | Datum::Nested(_), ..)
            | (_, _, T::Binary | T::Fixed(_) | T::Uuid) => None,
            // Any other number fits a column if the column can hold all its digits.
            _ => {
                let text = String::from_utf8_lossy(&value.to_text(place.rules)?).into_owned();
                parse_value(&text, ty).filter(|stored| match (stored, text.parse::<i128>()) {
                    (Stored::Float(number), Ok(whole)) => *number as i128 == whole,
                    _ => true,
                })
            }
        };
        match stored.is_some_and(|stored| self.push_stored(&stored)) {
            true => Ok(()),
            false => Err(self.misfit(ty, value)),
        }
    }

    /// Appends a value of the column's own type. Returns false if it is too large or too long.
    #[inline]
    pub(super) fn push_stored(&mut self, value: &Stored<'_>) -> bool {
        match (&mut self.values, value) {
            (Values::Booleans(all), Stored::Int(number)) => all.push(*number != 0),
            (Values::Ints(all), Stored::Int(number)) if i32::try_from(*number).is_ok() => {
                all.push(*number as i32)
            }
            (Values::Longs(all), Stored::Int(number)) => all.push(*number),
            (Values::Floats(all), Stored::Float(number)) => all.push(*number as f32),
            (Values::Doubles(all), Stored::Float(number)) => all.push(*number),
            (Values::Decimals(all), Stored::Decimal(number)) => all.push(*number),
            (Values::Bytes(all, offsets), Stored::Bytes(bytes))
                if all.len() + bytes.len() <= i32::MAX as usize =>
            {
                all.extend_from_slice(bytes);
                offsets.push(all.len() as i32);
            }
            (Values::Fixed(all, len), Stored::Bytes(bytes)) if bytes.len() == *len => {
                all.extend_from_slice(bytes)
            }
            _ => return false,
        }
        self.len += 1;
        true
    }

    /// Avro reads bytes as a string if they are UTF-8. Kafka Connect's JSON has them in base64.
    fn push_bytes_as_text(&mut self, bytes: &[u8], value: &Value<'_>) -> Result<(), Fault> {
        let text = match value.schema.is_connect {
            true => Some(super::untyped::to_base64(bytes).into_bytes().into()),
            false => is_utf8(bytes).then(|| bytes.into()),
        };
        match text.is_some_and(|text| self.push_stored(&Stored::Bytes(text))) {
            true => Ok(()),
            false => Err(Fault::new(
                0,
                format!("the bytes {} are not UTF-8, and the column is a string", value.shown()),
            )),
        }
    }

    /// Appends the decimal that the fields `scale` and `value` of `record` make.
    pub(super) fn push_decimal_record(
        &mut self,
        ty: &PrimitiveType,
        record: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        let (unscaled, scale) = record.decimal_parts()?;
        let number = Value { datum: Datum::Decimal(&unscaled, scale), ..*record };
        self.push_converted(ty, &number, place)
    }

    #[cold]
    pub(super) fn misfit(&self, ty: &PrimitiveType, value: &Value<'_>) -> Fault {
        use PrimitiveType as T;
        let name = calve_core::syntax::format_type(&ty.clone().into());
        let fault =
            Fault::new(0, format!("{} does not fit a column of type {name}", value.shown()));
        let can_widen = match (ty, value.kind()) {
            (T::Decimal { scale, .. }, Kind::Decimal(T::Decimal { scale: same, .. })) => {
                scale == same
            }
            other => matches!(other, (T::Int, Kind::Long) | (T::Float, Kind::Double)),
        };
        fault.with_advice(match can_widen {
            true => message!["Pass ", Setting::Evolve, " to widen the column."],
            false => self.advice_on_type("string"),
        })
    }

    pub(super) fn advice_on_type(&self, ty: &str) -> calve_core::Message {
        message![
            "In a new table, ",
            Setting::ColumnType.to(format!("{}={ty}", self.node.path)),
            " keeps such values."
        ]
    }
}

#[inline]
fn is_utf8(text: &[u8]) -> bool {
    text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok()
}

/// Reads a big-endian two's complement number of at most 16 bytes.
#[inline]
fn to_i128(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(*bytes.first()? >> 7);
    (bytes.len() <= 16)
        .then(|| bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte)))
}

/// The `number` that has the scale `from` as a decimal of this precision and scale, if it is one.
#[inline]
fn fit(number: i128, from: i32, precision: u32, scale: u32) -> Option<Stored<'static>> {
    const POWERS: [i128; 39] = {
        let (mut all, mut at) = ([1; 39], 1);
        while at < all.len() {
            (all[at], at) = (all[at - 1] * 10, at + 1);
        }
        all
    };
    let power = |exponent: u64| POWERS.get(exponent as usize).copied();
    let number = match i64::from(scale) - i64::from(from) {
        shift if shift == 0 || number == 0 => number,
        shift @ 0.. => number.checked_mul(power(shift as u64)?)?,
        shift => power(shift.unsigned_abs()).filter(|it| number % it == 0).map(|it| number / it)?,
    };
    (number.unsigned_abs() < power(precision.into())?.unsigned_abs())
        .then_some(Stored::Decimal(number))
}
