//! Writes values as text, for a column of strings and for messages. A nested value is JSON.

use calve_core::Value as Stored;
use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::format_value;
use num_bigint::{BigInt, Sign};

use super::binding::undeclared;
use super::times::format_time;
use super::untyped::from_base64;
use super::{Datum, Kind, MAX_DEPTH, Record, Value, too_deep};
use crate::cell::Form;
use crate::convert::Rules;
use crate::fault::{Fault, excerpt};

/// The most digits on either side of a decimal's point. PostgreSQL has 16,383 after it.
const MAX_DIGITS: usize = 16_384;

/// Formats a big-endian two's complement number of any length, with `scale` digits after the point.
fn format_decimal(bytes: &[u8], scale: i32) -> Option<String> {
    let shift = Some(scale.unsigned_abs() as usize).filter(|shift| *shift <= MAX_DIGITS)?;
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

fn write_quoted(text: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
    let text = str::from_utf8(text)
        .map_err(|_| Fault::new(0, format!("{} is not valid UTF-8", excerpt(text))))?;
    serde_json::to_writer(out, text).map_err(|error| Fault::new(0, error))
}

fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

impl Value<'_> {
    /// The value for an error message.
    #[cold]
    pub fn shown(&self) -> String {
        excerpt(&self.render(true).unwrap_or_else(|_| b"...".to_vec()))
    }

    pub fn to_text(self, rules: &Rules) -> Result<Vec<u8>, Fault> {
        self.render(rules.options.ignore_unknown)
    }

    /// The value as text. Fields that its schema lacks are a fault, unless it `skips_undeclared`.
    pub fn render(&self, skips_undeclared: bool) -> Result<Vec<u8>, Fault> {
        if let Some(text) = self.text() {
            return Ok(text.into_owned());
        }
        let mut json = Vec::new();
        match self.scalar_text()? {
            Some((text, _)) => Ok(text.into_bytes()),
            None => self.write_json(0, skips_undeclared, &mut json).map(|()| json),
        }
    }

    /// The digits and the scale in the fields `value` and `scale` of a record.
    pub(super) fn decimal_parts(&self) -> Result<(Vec<u8>, i32), Fault> {
        let (mut unscaled, mut scale) = (None, None);
        self.for_each_named(|name, field| {
            match (name, field.datum) {
                (b"scale", _) => scale = field.int().and_then(|scale| scale.try_into().ok()),
                (b"value", Datum::Bytes(bytes)) => unscaled = Some(bytes.to_vec()),
                (b"value", _) => unscaled = field.text().and_then(|text| from_base64(&text)),
                _ => {}
            }
            Ok(())
        })?;
        unscaled
            .zip(scale)
            .ok_or_else(|| Fault::new(0, "the value is not a decimal's scale and digits"))
    }

    /// The text of a value that is not a string and has no parts, and whether JSON quotes it.
    fn scalar_text(&self) -> Result<Option<(String, bool)>, Fault> {
        use PrimitiveType as T;
        let decimal = |bytes: &[u8], scale| {
            let why =
                || Fault::new(0, format!("a decimal has no digits, or more than {MAX_DIGITS}"));
            format_decimal(bytes, scale).map(|text| (text, true)).ok_or_else(why)
        };
        let float =
            |number: f64, ty| (format_value(&Stored::Float(number), &ty), !number.is_finite());
        Ok(Some(match (self.datum, self.kind()) {
            (
                Datum::Int(_) | Datum::Instant(..),
                kind @ (Kind::Date | Kind::Time(_) | Kind::Timestamp { .. }),
            ) => (
                format_time(kind, self).ok_or_else(|| Fault::new(0, "a date is out of range"))?,
                true,
            ),
            (Datum::Int(number), Kind::Enum(symbols)) => {
                match symbols.binary_search_by_key(&number, |it| it.0) {
                    Ok(at) => (symbols[at].1.clone(), true),
                    Err(_) => (number.to_string(), true),
                }
            }
            (Datum::Boolean(is_true), _) => (is_true.to_string(), false),
            (Datum::Int(number), _) => (number.to_string(), false),
            (Datum::Unsigned(number), _) => (number.to_string(), false),
            (Datum::Float(number), _) => float(number.into(), T::Float),
            (Datum::Double(number), _) => float(number, T::Double),
            (Datum::Bytes(bytes), Kind::Uuid) => {
                (format_value(&Stored::Bytes(bytes.into()), &T::Uuid), true)
            }
            (Datum::Bytes(bytes), _) if self.schema.is_connect => {
                (super::untyped::to_base64(bytes), true)
            }
            (Datum::Bytes(bytes), _) => (hex::encode(bytes), true),
            (Datum::Decimal(bytes, scale), _) => decimal(bytes, scale)?,
            (Datum::Nested(_), Kind::Record(Record { decimal: Some(_), .. })) => {
                self.decimal_parts().and_then(|(bytes, scale)| decimal(&bytes, scale))?
            }
            _ => return Ok(None),
        }))
    }

    pub fn write_json(
        &self,
        depth: usize,
        skips_undeclared: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        match (self.scalar_text()?, self.datum) {
            (Some((text, true)), _) => write_quoted(text.as_bytes(), out)?,
            (Some((text, false)), _) => out.extend_from_slice(text.as_bytes()),
            (_, Datum::Text(text)) => write_quoted(text, out)?,
            (_, Datum::Json(raw, Form::Bare)) => out.extend_from_slice(raw),
            (_, Datum::Json(raw, _)) => out.extend([b"\"", raw, b"\""].concat()),
            (_, Datum::Nested(_)) if depth >= MAX_DEPTH => return Err(too_deep()),
            (_, Datum::Nested(_)) => self.write_parts(depth + 1, skips_undeclared, out)?,
            _ => out.extend_from_slice(b"null"),
        }
        Ok(())
    }

    fn write_parts(
        &self,
        depth: usize,
        skips_undeclared: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let write = |value: &Value<'_>, out: &mut Vec<u8>| {
            value.write_json(depth, skips_undeclared, out).map(|()| out.push(b','))
        };
        let is_list = matches!(self.kind(), Kind::List(_));
        out.push(if is_list { b'[' } else { b'{' });
        match self.record() {
            _ if is_list => self.walk(&mut |_, item| write(item, out))?,
            Some(record) => self.walk(&mut |at, value| match record.fields.get(at) {
                Some(field) => {
                    write_quoted(field.name.as_bytes(), out).map(|()| out.push(b':'))?;
                    write(value, out)
                }
                None if skips_undeclared => Ok(()),
                None => Err(undeclared(value)),
            })?,
            None => {
                let (mut entries, mut key) = (std::collections::BTreeMap::new(), Vec::new());
                self.walk(&mut |part, value| {
                    let mut json = Vec::new();
                    match part {
                        0 if matches!(value.datum, Datum::Nested(_)) => value
                            .write_json(depth, skips_undeclared, &mut json)
                            .map(|()| key = json),
                        0 => value.render(skips_undeclared).map(|text| key = text),
                        _ => write(value, &mut json)
                            .map(|()| _ = entries.insert(std::mem::take(&mut key), json)),
                    }
                })?;
                for (key, value) in entries {
                    write_quoted(&key, out).map(|()| out.push(b':'))?;
                    out.extend(value);
                }
            }
        }
        close(if is_list { b']' } else { b'}' }, out);
        Ok(())
    }
}
