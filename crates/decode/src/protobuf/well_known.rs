//! The types that a schema may import without bringing their files, and those among them that
//! are one value.

use calve_core::Value as Stored;
use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::format_value;

use super::wire::{Raw, Scalar, damaged, for_each_raw};
use crate::fault::Fault;
use crate::typed::{Datum, Kind, MAX_DEPTH, too_deep};
use crate::varint::read_varint;

/// The fields of the types that are read as any message is. The others need only their names.
pub(super) const FILES: [&str; 3] = [
    "syntax = 'proto3'; package google.protobuf;
    message Any { string type_url = 1; bytes value = 2; }
    message Empty {}
    message FieldMask { repeated string paths = 1; }
    enum NullValue { NULL_VALUE = 0; }
    message Timestamp {} message Duration {} message Struct {} message Value {} message ListValue {}
    message DoubleValue {} message FloatValue {} message Int64Value {} message UInt64Value {}
    message Int32Value {} message UInt32Value {} message BoolValue {} message StringValue {}
    message BytesValue {}",
    "syntax = 'proto3'; package google.type;
    message Date {} message TimeOfDay {} message Decimal {}
    message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }
    message LatLng { double latitude = 1; double longitude = 2; }
    message Fraction { int64 numerator = 1; int64 denominator = 2; }
    message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }
    message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }
    message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }
    message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }
    message TimeZone { string id = 1; string version = 2; }
    message DateTime {
      int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5;
      int32 seconds = 6; int32 nanos = 7;
      oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
    }
    message PhoneNumber {
      message ShortCode { string region_code = 1; string number = 2; }
      oneof kind { string e164_number = 1; ShortCode short_code = 2; }
      string extension = 3;
    }
    message PostalAddress {
      int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4;
      string sorting_code = 5; string administrative_area = 6; string locality = 7;
      string sublocality = 8; repeated string address_lines = 9; repeated string recipients = 10;
      string organization = 11;
    }
    enum DayOfWeek {
      DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5;
      SATURDAY = 6; SUNDAY = 7;
    }
    enum Month {
      MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5; JUNE = 6;
      JULY = 7; AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12;
    }
    enum CalendarPeriod {
      CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2; FORTNIGHT = 3; MONTH = 4; QUARTER = 5;
      HALF = 6; YEAR = 7;
    }",
    "syntax = 'proto3'; package confluent.type;
    message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }
    message Variant { bytes metadata = 1; bytes value = 2; }",
];

/// A message that stands for one value.
#[derive(Clone, Copy, Debug)]
pub(super) enum WellKnown {
    Wrapper(Scalar),
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Struct,
    Value,
    ListValue,
}

/// Reads a `Timestamp` that has its seconds and then any nanoseconds, as encoders write it.
#[inline(always)]
fn usual_timestamp(bytes: &[u8]) -> Option<Datum<'static>> {
    let rest = &mut bytes.strip_prefix(&[1 << 3])?;
    let seconds = read_varint(rest)?;
    let nanos = match rest.split_off_first() {
        Some(tag) => read_varint(rest).filter(|it| *tag == 2 << 3 && *it < 1_000_000_000)?,
        None => 0,
    };
    rest.is_empty().then_some(Datum::Instant(seconds as i64, nanos as u32))
}

impl WellKnown {
    pub fn named(full_name: &str) -> Option<(Self, Kind)> {
        let scalar = match full_name.strip_prefix("google.")? {
            "protobuf.Timestamp" => {
                return Some((Self::Timestamp, Kind::Timestamp { unit: 0, has_zone: true }));
            }
            "protobuf.Duration" => return Some((Self::Duration, Kind::decimal(Some(21), 9))),
            "protobuf.Struct" => return Some((Self::Struct, Kind::String)),
            "protobuf.Value" => return Some((Self::Value, Kind::String)),
            "protobuf.ListValue" => return Some((Self::ListValue, Kind::String)),
            "type.Date" => return Some((Self::Date, Kind::Date)),
            "type.TimeOfDay" => return Some((Self::TimeOfDay, Kind::Time(0))),
            "type.Decimal" => "String",
            other => other.strip_prefix("protobuf.")?.strip_suffix("Value")?,
        };
        Scalar::named(&scalar.to_lowercase()).map(|(scalar, kind)| (Self::Wrapper(scalar), kind))
    }

    /// Calls `visit` with the value that the message `bytes` stands for.
    #[inline]
    pub fn read(
        self,
        bytes: &[u8],
        visit: impl FnOnce(Datum<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if let Self::Struct | Self::Value | Self::ListValue = self {
            let mut json = String::new();
            return self
                .write_json(bytes, 0, &mut json)
                .and_then(|()| visit(Datum::Text(json.as_bytes())));
        }
        if let (Self::Timestamp, Some(time)) = (self, usual_timestamp(bytes)) {
            return visit(time);
        }
        let mut fields = [None; 4];
        for_each_raw(bytes, |number, raw| {
            fields.get_mut(number as usize - 1).into_iter().for_each(|field| *field = Some(raw));
            Ok(())
        })?;
        let int = |at: usize| match fields[at] {
            None => Ok(0),
            Some(Raw::Varint(number)) => Ok(number as i64),
            Some(_) => Err(damaged("a field has another type than its schema says")),
        };
        let out_of_range =
            |name: &str| Fault::new(0, format!("a {name} has a field that is out of range"));
        match self {
            Self::Wrapper(scalar) => {
                visit(fields[0].map_or(Ok(scalar.default()), |raw| scalar.read(raw))?)
            }
            Self::Timestamp => match int(1)? {
                nanos @ 0..1_000_000_000 => visit(Datum::Instant(int(0)?, nanos as u32)),
                _ => Err(out_of_range("Timestamp")),
            },
            Self::Duration => {
                let nanos = i128::from(int(0)?) * 1_000_000_000 + i128::from(int(1)? as i32);
                visit(Datum::Decimal(&nanos.to_be_bytes(), 9))
            }
            Self::TimeOfDay => match (int(0)?, int(1)?, int(2)?, int(3)?) {
                (hours @ 0..=24, minutes @ 0..60, seconds @ 0..=60, nanos @ 0..1_000_000_000) => {
                    visit(Datum::Instant(hours * 3600 + minutes * 60 + seconds, nanos as u32))
                }
                _ => Err(out_of_range("TimeOfDay")),
            },
            // A date may lack its year, month or day, and then only a string can hold it.
            _ => {
                let (year, month, day) = (int(0)?, int(1)?, int(2)?);
                let date = || {
                    chrono::NaiveDate::from_ymd_opt(
                        year.try_into().ok()?,
                        month.try_into().ok()?,
                        day.try_into().ok()?,
                    )
                };
                match date().filter(|_| year != 0) {
                    Some(date) => visit(Datum::Int(date.to_epoch_days().into())),
                    None if year == 0 => {
                        visit(Datum::Text(format!("--{month:02}-{day:02}").as_bytes()))
                    }
                    None => visit(Datum::Text(format!("{year:04}-{month:02}-{day:02}").as_bytes())),
                }
            }
        }
    }

    fn write_json(self, bytes: &[u8], depth: usize, out: &mut String) -> Result<(), Fault> {
        if depth >= 2 * MAX_DEPTH {
            return Err(too_deep());
        }
        let quoted = |text: &[u8]| {
            let text = str::from_utf8(text).map_err(|_| damaged("a string is not UTF-8"))?;
            Ok::<_, Fault>(serde_json::Value::from(text).to_string())
        };
        // The last kind of a `Value` wins, and the parts of that one merge.
        let (mut parts, mut last, mut merged) = (Vec::new(), None, Vec::new());
        for_each_raw(bytes, |number, raw| {
            if number <= 6 {
                if last.replace((number, raw)).is_some_and(|(before, _)| before != number) {
                    merged.clear();
                }
                merged.push(raw.bytes());
            }
            parts.extend((number == 1).then(|| raw.bytes()));
            Ok(())
        })?;
        let mut members = Vec::new();
        let brackets = match (self, last) {
            (Self::Struct, _) => {
                let mut entries = std::collections::BTreeMap::new();
                for entry in parts {
                    let (mut key, mut value) = (&b""[..], Vec::new());
                    for_each_raw(entry, |number, raw| {
                        match number {
                            1 => key = raw.bytes(),
                            2 => value.extend_from_slice(raw.bytes()),
                            _ => {}
                        }
                        Ok(())
                    })?;
                    entries.insert(key, value);
                }
                for (key, value) in entries {
                    members.push((quoted(key)? + ":", value));
                }
                ['{', '}']
            }
            (Self::ListValue, _) => {
                members.extend(parts.into_iter().map(|item| (String::new(), item.to_vec())));
                ['[', ']']
            }
            (_, Some((5, _))) => return Self::Struct.write_json(&merged.concat(), depth + 1, out),
            (_, Some((6, _))) => {
                return Self::ListValue.write_json(&merged.concat(), depth + 1, out);
            }
            (_, scalar) => {
                out.push_str(&match scalar {
                    Some((2, raw)) => {
                        let number = f64::from_bits(raw.number());
                        let text = format_value(&Stored::Float(number), &PrimitiveType::Double);
                        if number.is_finite() { text } else { format!("{text:?}") }
                    }
                    Some((3, raw)) => quoted(raw.bytes())?,
                    Some((4, raw)) => (raw.number() != 0).to_string(),
                    _ => "null".to_owned(),
                });
                return Ok(());
            }
        };
        out.push(brackets[0]);
        for (at, (key, value)) in members.into_iter().enumerate() {
            out.extend([if at > 0 { "," } else { "" }, &key]);
            Self::Value.write_json(&value, depth + 1, out)?;
        }
        out.push(brackets[1]);
        Ok(())
    }
}
