//! Appends dates and times to columns, and writes them as text.

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::text::{DateTime, format_value, parse_date, parse_date_time};
use calve_core::{Setting, Value as Stored, message};

use super::{Column, Datum, Kind, Place, Value};
use crate::cell::Form;
use crate::convert::FOUR_DIGIT_YEAR_SECONDS;
use crate::fault::Fault;

const SECONDS_PER_DAY: i64 = 86_400;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The counts, of any unit, that Debezium sends for PostgreSQL's infinite timestamps.
const INFINITIES: [(i64, &str); 4] = [
    (9_223_372_036_825_200_000, "infinity"),
    (-9_223_372_036_832_400_000, "-infinity"),
    (i64::MAX, "infinity"),
    (i64::MIN, "-infinity"),
];

/// The counts of days that it sends for infinite dates.
const INFINITE_DATES: [(i64, &str); 2] =
    [(2_146_033_979, "infinity"), (-2_147_472_691, "-infinity")];

/// The text that it sends for both in ISO 8601.
const INFINITE_TEXTS: [(&str, &str); 4] = [
    ("+292278994-08-16T23:00:00Z", "infinity"),
    ("-292275055-05-16T23:00:00Z", "-infinity"),
    ("+5877611-06-21Z", "infinity"),
    ("-5877611-06-22Z", "-infinity"),
];

#[inline]
fn from_count(count: i64, unit: u32) -> (i64, u32) {
    match unit {
        0 => (count.div_euclid(NANOS_PER_SECOND), count.rem_euclid(NANOS_PER_SECOND) as u32),
        3 => (count.div_euclid(1_000_000), count.rem_euclid(1_000_000) as u32 * 1000),
        6 => (count.div_euclid(1000), count.rem_euclid(1000) as u32 * 1_000_000),
        _ => (count, 0),
    }
}

/// The time that `datum` stands for. A time of day is one on the first day of 1970, or is out of
/// its range.
#[inline]
fn to_time(kind: &Kind, datum: Datum<'_>) -> Option<DateTime> {
    let offset = matches!(kind, Kind::Timestamp { has_zone: true, .. }).then_some(0);
    let (seconds, nanos) = match (kind, datum) {
        (Kind::Date, Datum::Int(days)) => (days.checked_mul(SECONDS_PER_DAY)?, 0),
        (Kind::Time(unit) | Kind::Timestamp { unit, .. }, Datum::Int(count)) => {
            from_count(count, *unit)
        }
        (_, Datum::Instant(seconds, nanos)) => (seconds, nanos),
        (Kind::Date, Datum::Text(text)) => {
            (i64::from(parse_date(text.strip_suffix(b"Z").unwrap_or(text))?) * SECONDS_PER_DAY, 0)
        }
        (Kind::Time(_), Datum::Text(text)) if !text.starts_with(b"24") => {
            let time = parse_date_time(&[b"1970-01-01T", text].concat())?;
            let seconds = time.seconds - i64::from(time.offset.unwrap_or(0));
            (seconds.rem_euclid(SECONDS_PER_DAY), time.nanos)
        }
        // Debezium ends a wall-clock time with a Z too.
        (Kind::Timestamp { .. }, Datum::Text(text)) => {
            let time = parse_date_time(text)?;
            (time.seconds - i64::from(time.offset.unwrap_or(0)), time.nanos)
        }
        _ => return None,
    };
    Some(DateTime { seconds, nanos, offset })
}

/// The microseconds of a timestamp that needs no more than them, in a column that `has_zone` as it does.
#[inline(always)]
pub(super) fn exact_micros(value: &Value<'_>, has_zone: bool) -> Option<i64> {
    let micros = match (value.kind(), value.datum) {
        (Kind::Timestamp { has_zone: own, .. }, _) if *own != has_zone => return None,
        (Kind::Timestamp { unit: 3, .. }, Datum::Int(micros)) => micros,
        (Kind::Timestamp { unit: 6, .. }, Datum::Int(millis)) => millis.checked_mul(1000)?,
        (Kind::Timestamp { .. }, Datum::Instant(seconds, nanos)) if nanos % 1000 == 0 => {
            seconds.checked_mul(1_000_000)?.checked_add((nanos / 1000).into())?
        }
        _ => return None,
    };
    let std::ops::Range { start, end } = FOUR_DIGIT_YEAR_SECONDS;
    (start * 1_000_000..end * 1_000_000).contains(&micros).then_some(micros)
}

fn infinity(kind: &Kind, value: &Value<'_>) -> Option<&'static str> {
    if let Datum::Text(text) = value.datum {
        return INFINITE_TEXTS.iter().find(|(known, _)| known.as_bytes() == text).map(|it| it.1);
    }
    let known = match kind {
        Kind::Date => &INFINITE_DATES[..],
        Kind::Timestamp { .. } => &INFINITIES,
        _ => &[],
    };
    let count = value.int().filter(|_| value.schema.is_connect)?;
    known.iter().find(|(known, _)| *known == count).map(|(_, text)| *text)
}

/// The text of a date or a time that is a number.
pub(super) fn format_time(kind: &Kind, value: &Value<'_>) -> Option<String> {
    if let Some(text) = infinity(kind, value) {
        return Some(text.to_owned());
    }
    let DateTime { seconds, nanos, offset } = to_time(kind, value.datum)?;
    let clock = |seconds: u64, nanos: u32| {
        let whole = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
        match (nanos, nanos % 1000) {
            (0, _) => whole,
            (_, 0) => format!("{whole}.{:06}", nanos / 1000),
            _ => format!("{whole}.{nanos:09}"),
        }
    };
    let date =
        || format_value(&Stored::Int(seconds.div_euclid(SECONDS_PER_DAY)), &PrimitiveType::Date);
    Some(match kind {
        Kind::Date => date(),
        Kind::Time(_) if seconds >= 0 => clock(seconds.unsigned_abs(), nanos),
        Kind::Time(_) if nanos == 0 => format!("-{}", clock(seconds.unsigned_abs(), 0)),
        Kind::Time(_) => {
            format!("-{}", clock(seconds.unsigned_abs() - 1, NANOS_PER_SECOND as u32 - nanos))
        }
        _ => {
            let time = clock(seconds.rem_euclid(SECONDS_PER_DAY).unsigned_abs(), nanos);
            format!("{}T{time}{}", date(), offset.map_or("", |_| "+00:00"))
        }
    })
}

/// A date or a time for an error message.
fn shown_time(kind: &Kind, value: &Value<'_>) -> String {
    format_time(kind, value).map_or_else(|| value.shown(), |text| format!("{text:?}"))
}

impl Column<'_> {
    /// Appends `value`, which is a date or a time of this `kind`.
    #[inline]
    pub(super) fn push_time(
        &mut self,
        ty: &PrimitiveType,
        kind: &Kind,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        use PrimitiveType as T;
        let (rules, is_time_of_day) = (place.rules, matches!(kind, Kind::Time(_)));
        let range = if is_time_of_day { 0..SECONDS_PER_DAY } else { FOUR_DIGIT_YEAR_SECONDS };
        let time = to_time(kind, value.datum)
            .filter(|time| range.contains(&time.seconds) && infinity(kind, value).is_none());
        let count = match (ty, time) {
            (T::String, _) => {
                let text = infinity(kind, value)
                    .map(|text| text.as_bytes().into())
                    .or_else(|| value.text())
                    .or_else(|| format_time(kind, value).map(|it| it.into_bytes().into()));
                return match text.is_some_and(|text| self.push_stored(&Stored::Bytes(text))) {
                    true => Ok(()),
                    false => Err(self.misfit(ty, value)),
                };
            }
            // An integer column keeps the count.
            (T::Int | T::Long, _) => value.int().filter(|_| value.schema.codec.is_number(value.ty)),
            (_, None) => return self.push_out_of_range(kind, value, place),
            (T::Time, Some(time)) if is_time_of_day => rules.micros(time),
            _ if is_time_of_day => None,
            (T::Date, Some(time)) => {
                let days = time.seconds.div_euclid(SECONDS_PER_DAY);
                (days * SECONDS_PER_DAY == time.seconds && time.nanos == 0).then_some(days)
            }
            (T::Timestamp | T::Timestamptz, Some(time)) => {
                rules.apply_zone(time, *ty == T::Timestamptz).and_then(|time| rules.micros(time))
            }
            (T::TimestampNs | T::TimestamptzNs, Some(time)) => {
                rules.apply_zone(time, *ty == T::TimestamptzNs).and_then(DateTime::nanos)
            }
            _ => None,
        };
        match count.is_some_and(|count| self.push_stored(&Stored::Int(count))) {
            true => Ok(()),
            false => Err(self.time_misfit(
                ty,
                kind,
                value,
                time.is_some_and(|it| rules.micros(it).is_none()),
            )),
        }
    }

    #[cold]
    fn time_misfit(
        &self,
        ty: &PrimitiveType,
        kind: &Kind,
        value: &Value<'_>,
        has_nanos: bool,
    ) -> Fault {
        use PrimitiveType as T;
        let shown = shown_time(kind, value);
        if !has_nanos || !matches!(ty, T::Time | T::Timestamp | T::Timestamptz) {
            let name = calve_core::syntax::format_type(&ty.clone().into());
            let fault = Fault::new(0, format!("{shown} does not fit a column of type {name}"));
            return fault.with_advice(self.advice_on_type("string"));
        }
        let fault = Fault::new(0, format!("{shown} has digits below the microsecond"))
            .with_advice(message!["Pass ", Setting::TruncateTimes, " to drop them."])
            .with_advice(self.advice_on_type("string"));
        match kind {
            Kind::Timestamp { unit: 0, .. } => {
                fault.with_advice(message!["So does ", Setting::FormatVersion.to(3), "."])
            }
            _ => fault,
        }
    }

    /// Appends a null if the user has said that `value` stands for one.
    #[cold]
    fn push_out_of_range(
        &mut self,
        kind: &Kind,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        let raw =
            value.text().or_else(|| value.int().map(|count| count.to_string().into_bytes().into()));
        if raw.as_ref().is_some_and(|raw| place.rules.options.is_null(raw)) {
            return self.push_null();
        }
        let shown = shown_time(kind, value);
        let wanted = match kind {
            Kind::Time(_) => "a time of day",
            Kind::Date => "a date in the years 0 to 9999",
            _ => "a time in the years 0 to 9999",
        };
        let fault = Fault::new(0, format!("{shown} is not {wanted}"))
            .with_advice(self.advice_on_type("string"));
        Err(match raw.filter(|raw| raw.len() <= 40) {
            Some(raw) => fault.with_advice(message![
                "Or pass ",
                Setting::Null.to(String::from_utf8_lossy(&raw)),
                " to load it as null."
            ]),
            None => fault,
        })
    }

    /// Appends an integer that has no logical type to a column of dates or times.
    pub(super) fn push_count(
        &mut self,
        ty: &PrimitiveType,
        count: i64,
        value: &Value<'_>,
        place: &Place<'_>,
    ) -> Result<(), Fault> {
        match super::untyped::kind_of_count(&self.node.path, ty, place)
            .filter(|_| value.schema.is_connect)
        {
            Some(kind) => self.push_time(ty, &kind, value, place),
            None => {
                self.push_text(count.to_string().as_bytes(), Form::Bare, place);
                Ok(())
            }
        }
    }
}
