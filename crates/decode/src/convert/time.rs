//! Dates and times in the user's formats and zone. A value with two readings is refused.

use calve_core::text::{DateTime, parse_date_time, parse_decimal, parse_time};
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone as _, Timelike};

use super::Rules;
use crate::options::{TimeSyntax, Zone};

/// Which of the first two numbers of `03/04/2026` is the day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DayOrder {
    DayFirst,
    MonthFirst,
}

/// The years 0 to 9999, in seconds since 1970.
pub(crate) const WRITTEN_SECONDS: std::ops::Range<i64> = -62_167_219_200..253_402_300_800;

/// A date and time, and whether the text gave a time of day at all.
pub(super) type Written = (DateTime, bool);

fn written(date: NaiveDate, time: Option<NaiveTime>, offset: Option<i32>) -> Option<Written> {
    let utc = date.and_time(time.unwrap_or_default()).and_utc();
    // chrono gives a leap second a fraction of more than one, which no table can hold.
    let nanos = Some(utc.nanosecond()).filter(|nanos| *nanos < 1_000_000_000)?;
    Some((DateTime { seconds: utc.timestamp(), nanos, offset }, time.is_some()))
}

fn parse_items(text: &[u8], items: &[Item<'_>]) -> Option<Parsed> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, str::from_utf8(text).ok()?, items.iter()).ok()?;
    if parsed.hour_mod_12().is_some() && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    Some(parsed)
}

/// Whether a time of day would hold all of `parsed`.
fn is_only_clock(parsed: &Parsed) -> bool {
    let signed = [
        parsed.year(),
        parsed.year_mod_100(),
        parsed.isoyear(),
        parsed.isoyear_mod_100(),
        parsed.offset(),
    ];
    let counted = [
        parsed.month(),
        parsed.day(),
        parsed.ordinal(),
        parsed.isoweek(),
        parsed.week_from_mon(),
        parsed.week_from_sun(),
    ];
    signed == [None; 5] && counted == [None; 6] && parsed.weekday().is_none()
}

fn by_pattern(text: &[u8], items: &[Item<'_>]) -> Option<Written> {
    let parsed = parse_items(text, items)?;
    if parsed.timestamp().is_some() {
        let utc = parsed.to_naive_datetime_with_offset(0).ok()?;
        return written(utc.date(), Some(utc.time()), Some(0));
    }
    // `%Y` would take `26` for the year 26.
    let date =
        parsed.to_naive_date().ok().filter(|_| parsed.year().is_none_or(|year| year >= 100))?;
    let time = parsed.hour_mod_12().map(|_| parsed.to_naive_time()).transpose().ok()?;
    written(date, time, parsed.offset())
}

fn by_epoch(text: &[u8], power: u32) -> Option<DateTime> {
    let nanos = parse_decimal(text, 30, power)?;
    // A count in the wrong unit can land far outside the years 0 to 9999.
    let seconds = i64::try_from(nanos.div_euclid(1_000_000_000))
        .ok()
        .filter(|seconds| WRITTEN_SECONDS.contains(seconds))?;
    Some(DateTime { seconds, nanos: nanos.rem_euclid(1_000_000_000) as u32, offset: Some(0) })
}

/// A count since the epoch whose length shows its unit, as it does from 2001 to 2286.
fn by_plain_epoch(text: &[u8]) -> Option<DateTime> {
    match text.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        len @ (10 | 13 | 16 | 19)
            if text[0] != b'0'
                && matches!(text.get(len), None | Some(b'.'))
                // Digits after the fourteenth, or after a point, may be a date's fraction.
                && compact_pattern(&text[..len.min(14)]).is_none() =>
        {
            by_epoch(text, 19 - len as u32)
        }
        _ => None,
    }
}

/// The pattern by which digits such as `2026030112` spell a date.
///
/// Counts since the epoch before the year 2030 start with less than 19, so none of them is taken
/// for a date.
pub(super) fn compact_pattern(text: &[u8]) -> Option<&'static str> {
    let is_year = matches!(text, [b'1', b'9', ..] | [b'2', b'0' | b'1', ..]);
    let patterns: &[&str] = match text.len() {
        10 if is_year => &["%Y%m%d%H", "%y%m%d%H%M"],
        10 if text > &b"19"[..] && &text[4..6] == b"20" => &["%d%m%Y%H", "%y%m%d%H%M"],
        10 if text > &b"19"[..] => &["%y%m%d%H%M"],
        _ if !is_year => return None,
        8 => &["%Y%m%d"],
        12 => &["%Y%m%d%H%M"],
        14 => &["%Y%m%d%H%M%S"],
        17 => &["%Y%m%d%H%M%S%3f"],
        _ => return None,
    };
    let spells_date = |pattern: &&&str| {
        StrftimeItems::new(pattern).parse().is_ok_and(|items| by_pattern(text, &items).is_some())
    };
    patterns.iter().find(spells_date).copied()
}

const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

fn clock(text: &str) -> Option<NaiveTime> {
    CLOCKS.iter().find_map(|pattern| NaiveTime::parse_from_str(text, pattern).ok())
}

/// The patterns that read a date such as `03.04.2026 9:05` with the day first, and with the month.
pub(super) fn order_patterns(text: &[u8]) -> [String; 2] {
    let text = String::from_utf8_lossy(text);
    let separator = text.chars().find(|c| "/.-".contains(*c)).unwrap_or('/');
    let clock = text.trim().split_once(' ').and_then(|(_, time)| {
        CLOCKS.iter().find(|pattern| NaiveTime::parse_from_str(time, pattern).is_ok())
    });
    let clock = clock.map_or(String::new(), |pattern| format!(" {pattern}"));
    [("%d", "%m"), ("%m", "%d")].map(|(a, b)| format!("{a}{separator}{b}{separator}%Y{clock}"))
}

/// A date such as `03/04/2026` with its first two numbers exchanged.
fn swapped(text: &[u8]) -> Option<Vec<u8>> {
    let mut parts = text.splitn(3, |byte| !byte.is_ascii_digit());
    let (first, second, rest) = (parts.next()?, parts.next()?, parts.next()?);
    Some([second, first, rest].join(text.get(first.len())?))
}

/// A date as spreadsheets write it, such as `3/4/2026` or `03.04.2026 9:05`. The year has four
/// digits. Where it comes first, no order is needed.
pub(super) fn by_order(text: &[u8], order: Option<DayOrder>) -> Option<Written> {
    let separator = *text
        .iter()
        .take(5)
        .find(|byte| !byte.is_ascii_digit())
        .filter(|byte| b"/.-".contains(byte))?;
    let text = str::from_utf8(text).ok()?;
    let (date, time) = text.split_once(' ').map_or((text, None), |(date, time)| (date, Some(time)));
    let mut parts = date.split(char::from(separator));
    let (year, month, day) =
        match ([parts.next()?, parts.next()?, parts.next()?], parts.next(), order) {
            (_, Some(_), _) => return None,
            ([year, month, day], _, _) if year.len() == 4 && separator != b'.' => {
                (year, month, day)
            }
            ([day, month, year], _, Some(DayOrder::DayFirst))
            | ([month, day, year], _, Some(DayOrder::MonthFirst)) => (year, month, day),
            _ => return None,
        };
    let number = |part: &str, lens: [usize; 2]| {
        part.parse().ok().filter(|_| lens.contains(&part.len()) && !part.starts_with('+'))
    };
    let date = NaiveDate::from_ymd_opt(
        number(year, [4, 4])? as i32,
        number(month, [1, 2])?,
        number(day, [1, 2])?,
    )?;
    written(date, time.map_or(Some(None), |time| clock(time).map(Some))?, None)
}

/// A date with an English month, such as `4 Mar 2026`, `04-MAR-2026` or `March 4, 2026 9:05`.
fn by_month_name(text: &[u8]) -> Option<Written> {
    if text.len() > 48 || !text.iter().any(u8::is_ascii_digit) {
        return None;
    }
    let text = str::from_utf8(text).ok()?;
    let (date, rest) = ["%d %B %Y", "%d-%B-%Y", "%B %d %Y", "%B %d, %Y"]
        .iter()
        .find_map(|pattern| NaiveDate::parse_and_remainder(text, pattern).ok())?;
    // chrono takes a short year, and needs no space before it: it reads `Mar 2026` as 20 March 26.
    if date.year() < 1000 {
        return None;
    }
    let time = if rest.is_empty() { None } else { Some(clock(rest.strip_prefix(' ')?)?) };
    written(date, time, None)
}

impl Rules {
    fn by_user_pattern(&self, text: &[u8]) -> Option<Written> {
        self.options.time_formats.iter().find_map(|format| match &format.0 {
            TimeSyntax::Pattern(items) => by_pattern(text, items),
            TimeSyntax::Epoch(_) => None,
        })
    }

    /// A date or a time written out, by the user's patterns or else in a way that needs none.
    pub(super) fn written_without_order(&self, text: &[u8]) -> Option<Written> {
        self.by_user_pattern(text)
            .or_else(|| Some((parse_date_time(text)?, text.len() > 10)))
            .or_else(|| by_order(text, None))
            .or_else(|| by_month_name(text))
    }

    /// A date such as `03/04/2026`, in the order that its input shows. Where that shows none, the
    /// date must have only one reading.
    fn written_with_order(&self, text: &[u8]) -> Option<Written> {
        let read = |order| by_order(text, Some(order));
        let contradicts_user = !self.options.time_formats.is_empty()
            && swapped(text).is_some_and(|other| self.by_user_pattern(&other).is_some());
        if contradicts_user {
            return None;
        }
        let is_date = || read(DayOrder::DayFirst).or_else(|| read(DayOrder::MonthFirst)).is_some();
        let survey = self.survey.as_ref().filter(|survey| survey.knows_day_order() || is_date());
        match survey.and_then(|survey| survey.day_order()) {
            Some(order) => read(order),
            None => match (read(DayOrder::DayFirst), read(DayOrder::MonthFirst)) {
                (Some(a), Some(b)) => (a == b).then_some(a),
                (a, b) => a.or(b),
            },
        }
    }

    /// Microseconds since the epoch, unless that would drop digits that the user wants kept.
    pub(super) fn micros(&self, time: DateTime) -> Option<i64> {
        let dropped = if self.options.truncate_times { time.nanos % 1000 } else { 0 };
        DateTime { nanos: time.nanos - dropped, ..time }.micros()
    }

    pub(super) fn date_time(&self, text: &[u8]) -> Option<DateTime> {
        let unit = self.options.time_formats.iter().find_map(|format| match format.0 {
            TimeSyntax::Epoch(power) => Some(power),
            TimeSyntax::Pattern(_) => None,
        });
        let counted = || unit.map_or_else(|| by_plain_epoch(text), |power| by_epoch(text, power));
        let written = self.written_without_order(text).or_else(|| self.written_with_order(text));
        written.map(|(time, _)| time).or_else(counted)
    }

    /// A date, which may be written with a time of midnight.
    pub(super) fn date(&self, text: &[u8]) -> Option<i32> {
        let time =
            self.date_time(text).filter(|time| time.seconds % 86_400 == 0 && time.nanos == 0)?;
        (time.seconds / 86_400).try_into().ok()
    }

    /// A time of day, by one of the user's patterns.
    fn time_by_pattern(&self, text: &[u8]) -> Option<NaiveTime> {
        self.options.time_formats.iter().find_map(|format| match &format.0 {
            TimeSyntax::Pattern(items) => {
                parse_items(text, items).filter(is_only_clock)?.to_naive_time().ok()
            }
            TimeSyntax::Epoch(_) => None,
        })
    }

    /// A time of day, as that time on the first day of the epoch.
    pub(super) fn time_of_day(&self, text: &[u8]) -> Option<DateTime> {
        let time = self.time_by_pattern(text).or_else(|| {
            // A decimal comma is part of ISO 8601, and chrono does not read it.
            clock(&str::from_utf8(text).ok()?.replace(',', "."))
        });
        Some(written(NaiveDate::default(), Some(time?), None)?.0)
    }

    /// A time of day that can be nothing else. `12:30` may as well be minutes and seconds.
    pub(super) fn unmistakable_time_of_day(&self, text: &[u8]) -> Option<DateTime> {
        let is_iso = matches!(text, [_, _, b':', _, _, b':', _, .., b'0'..=b'9']);
        (is_iso || self.time_by_pattern(text).is_some()).then(|| self.time_of_day(text))?
    }

    pub(super) fn time(&self, text: &[u8]) -> Option<i64> {
        let iso = parse_time(text).filter(|_| self.options.time_formats.is_empty());
        iso.or_else(|| self.micros(self.time_of_day(text)?))
    }

    /// `time` as a column with or without a zone holds it. The user's zone gives an instant to a
    /// wall clock time, and a wall clock time to an instant. Without the user's zone, a time such
    /// as `10:00+02:00` has two readings in a column with no zone: 10:00 and 08:00.
    pub(super) fn in_zone(&self, time: DateTime, has_zone: bool) -> Option<DateTime> {
        let Some(zone) = self.options.timezone.filter(|_| time.offset.is_some() != has_zone) else {
            return Some(time).filter(|_| has_zone || time.offset.unwrap_or(0) == 0);
        };
        let seconds = time.seconds - i64::from(time.offset.unwrap_or(0));
        let naive: NaiveDateTime = chrono::DateTime::from_timestamp(seconds, 0)?.naive_utc();
        let offset = match zone.0 {
            Zone::Fixed(offset) => offset,
            Zone::Named(zone) if has_zone => {
                zone.offset_from_local_datetime(&naive).single()?.fix()
            }
            Zone::Named(zone) => zone.offset_from_utc_datetime(&naive).fix(),
        };
        let east = offset.local_minus_utc();
        Some(DateTime {
            seconds,
            nanos: time.nanos,
            offset: Some(if has_zone { east } else { -east }),
        })
    }
}
