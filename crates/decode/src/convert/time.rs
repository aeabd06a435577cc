//! Parses dates and times in the user's formats and zone. An ambiguous value is rejected.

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
pub(crate) const FOUR_DIGIT_YEAR_SECONDS: std::ops::Range<i64> = -62_167_219_200..253_402_300_800;

/// A parsed date or timestamp.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ParsedTime {
    pub time: DateTime,
    /// Whether the text had a time of day.
    pub has_time: bool,
}

impl ParsedTime {
    fn new(date: NaiveDate, time: Option<NaiveTime>, offset: Option<i32>) -> Option<Self> {
        let utc = date.and_time(time.unwrap_or_default()).and_utc();
        // chrono represents a leap second as a fraction of more than one, which no table can hold.
        let nanos = Some(utc.nanosecond()).filter(|nanos| *nanos < 1_000_000_000)?;
        let has_time = time.is_some();
        Some(Self { time: DateTime { seconds: utc.timestamp(), nanos, offset }, has_time })
    }
}

fn parse_items(text: &[u8], items: &[Item<'_>]) -> Option<Parsed> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, str::from_utf8(text).ok()?, items.iter()).ok()?;
    if parsed.hour_mod_12().is_some() && parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    Some(parsed)
}

/// Whether `parsed` has only a time of day, with no date or offset.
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

fn parse_with_pattern(text: &[u8], items: &[Item<'_>]) -> Option<ParsedTime> {
    let parsed = parse_items(text, items)?;
    if parsed.timestamp().is_some() {
        let utc = parsed.to_naive_datetime_with_offset(0).ok()?;
        return ParsedTime::new(utc.date(), Some(utc.time()), Some(0));
    }
    // `%Y` would read `26` as the year 26.
    let date =
        parsed.to_naive_date().ok().filter(|_| parsed.year().is_none_or(|year| year >= 100))?;
    let time = parsed.hour_mod_12().map(|_| parsed.to_naive_time()).transpose().ok()?;
    ParsedTime::new(date, time, parsed.offset())
}

fn parse_epoch(text: &[u8], power: u32) -> Option<DateTime> {
    let nanos = parse_decimal(text, 30, power)?;
    // A count in the wrong unit can land far outside the years 0 to 9999.
    let seconds = i64::try_from(nanos.div_euclid(1_000_000_000))
        .ok()
        .filter(|seconds| FOUR_DIGIT_YEAR_SECONDS.contains(seconds))?;
    Some(DateTime { seconds, nanos: nanos.rem_euclid(1_000_000_000) as u32, offset: Some(0) })
}

/// Parses a count since the epoch whose length implies its unit, as it does from 2001 to 2286.
fn parse_epoch_by_length(text: &[u8]) -> Option<DateTime> {
    match text.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        len @ (10 | 13 | 16 | 19)
            if text[0] != b'0'
                && matches!(text.get(len), None | Some(b'.'))
                // Digits after the fourteenth, or after a point, may be a date's fraction.
                && compact_pattern(&text[..len.min(14)]).is_none() =>
        {
            parse_epoch(text, 19 - len as u32)
        }
        _ => None,
    }
}

/// Returns the pattern under which digits such as `2026030112` spell a date.
///
/// The first two digits of an epoch count before the year 2030 are less than 19, so no such count
/// is mistaken for a date.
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
        StrftimeItems::new(pattern)
            .parse()
            .is_ok_and(|items| parse_with_pattern(text, &items).is_some())
    };
    patterns.iter().find(spells_date).copied()
}

const CLOCK_PATTERNS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

fn parse_clock(text: &str) -> Option<NaiveTime> {
    CLOCK_PATTERNS.iter().find_map(|pattern| NaiveTime::parse_from_str(text, pattern).ok())
}

/// Returns the day-first and the month-first pattern for a date such as `03.04.2026 9:05`.
pub(super) fn order_patterns(text: &[u8]) -> [String; 2] {
    let text = String::from_utf8_lossy(text);
    let separator = text.chars().find(|c| "/.-".contains(*c)).unwrap_or('/');
    let clock = text.trim().split_once(' ').and_then(|(_, time)| {
        CLOCK_PATTERNS.iter().find(|pattern| NaiveTime::parse_from_str(time, pattern).is_ok())
    });
    let clock = clock.map_or(String::new(), |pattern| format!(" {pattern}"));
    [("%d", "%m"), ("%m", "%d")].map(|(a, b)| format!("{a}{separator}{b}{separator}%Y{clock}"))
}

/// Swaps the first two numbers of a date such as `03/04/2026`.
fn swap_day_and_month(text: &[u8]) -> Option<Vec<u8>> {
    let mut parts = text.splitn(3, |byte| !byte.is_ascii_digit());
    let (first, second, rest) = (parts.next()?, parts.next()?, parts.next()?);
    Some([second, first, rest].join(text.get(first.len())?))
}

/// Parses a date as spreadsheets write it, such as `3/4/2026` or `03.04.2026 9:05`. The year has
/// four digits. If the year comes first, no `order` is needed.
pub(super) fn parse_with_order(text: &[u8], order: Option<DayOrder>) -> Option<ParsedTime> {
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
    ParsedTime::new(date, time.map_or(Some(None), |time| parse_clock(time).map(Some))?, None)
}

/// Parses a date with an English month, such as `4 Mar 2026`, `04-MAR-2026` or
/// `March 4, 2026 9:05`.
fn parse_with_month_name(text: &[u8]) -> Option<ParsedTime> {
    if text.len() > 48 || !text.iter().any(u8::is_ascii_digit) {
        return None;
    }
    let text = str::from_utf8(text).ok()?;
    let (date, rest) = ["%d %B %Y", "%d-%B-%Y", "%B %d %Y", "%B %d, %Y"]
        .iter()
        .find_map(|pattern| NaiveDate::parse_and_remainder(text, pattern).ok())?;
    // chrono accepts a short year with no space before it, so it reads `Mar 2026` as 20 March 26.
    if date.year() < 1000 {
        return None;
    }
    let time = if rest.is_empty() { None } else { Some(parse_clock(rest.strip_prefix(' ')?)?) };
    ParsedTime::new(date, time, None)
}

impl Rules {
    fn parse_with_user_pattern(&self, text: &[u8]) -> Option<ParsedTime> {
        self.options.time_formats.iter().find_map(|format| match &format.0 {
            TimeSyntax::Pattern(items) => parse_with_pattern(text, items),
            TimeSyntax::Epoch(_) => None,
        })
    }

    /// Parses a date or a timestamp with the user's patterns, or else in a format that leaves no
    /// doubt about the order of day and month.
    pub(super) fn parse_unordered_date(&self, text: &[u8]) -> Option<ParsedTime> {
        self.parse_with_user_pattern(text)
            .or_else(|| {
                Some(ParsedTime { time: parse_date_time(text)?, has_time: text.len() > 10 })
            })
            .or_else(|| parse_with_order(text, None))
            .or_else(|| parse_with_month_name(text))
    }

    /// Parses a date such as `03/04/2026` in the order that its input implies. If the input implies
    /// no order, the date must be unambiguous.
    fn parse_ordered_date(&self, text: &[u8]) -> Option<ParsedTime> {
        let read = |order| parse_with_order(text, Some(order));
        let contradicts_user = !self.options.time_formats.is_empty()
            && swap_day_and_month(text)
                .is_some_and(|other| self.parse_with_user_pattern(&other).is_some());
        if contradicts_user {
            return None;
        }
        let is_date = || read(DayOrder::DayFirst).or_else(|| read(DayOrder::MonthFirst)).is_some();
        let lookahead =
            self.lookahead.as_ref().filter(|lookahead| lookahead.knows_day_order() || is_date());
        match lookahead.and_then(|lookahead| lookahead.day_order()) {
            Some(order) => read(order),
            None => match (read(DayOrder::DayFirst), read(DayOrder::MonthFirst)) {
                (Some(a), Some(b)) => (a == b).then_some(a),
                (a, b) => a.or(b),
            },
        }
    }

    /// Converts `time` to microseconds since the epoch, unless that would drop digits that the user
    /// wants kept.
    #[inline]
    pub(crate) fn micros(&self, time: DateTime) -> Option<i64> {
        let dropped = if self.options.truncate_times { time.nanos % 1000 } else { 0 };
        DateTime { nanos: time.nanos - dropped, ..time }.micros()
    }

    pub(super) fn parse_timestamp(&self, text: &[u8]) -> Option<DateTime> {
        let unit = self.options.time_formats.iter().find_map(|format| match format.0 {
            TimeSyntax::Epoch(power) => Some(power),
            TimeSyntax::Pattern(_) => None,
        });
        let counted =
            || unit.map_or_else(|| parse_epoch_by_length(text), |power| parse_epoch(text, power));
        let written = self.parse_unordered_date(text).or_else(|| self.parse_ordered_date(text));
        written.map(|parsed| parsed.time).or_else(counted)
    }

    /// Parses a date, which may be written with a time of midnight, as days since the epoch.
    pub(super) fn parse_days(&self, text: &[u8]) -> Option<i32> {
        let time = self
            .parse_timestamp(text)
            .filter(|time| time.seconds % 86_400 == 0 && time.nanos == 0)?;
        (time.seconds / 86_400).try_into().ok()
    }

    /// Parses a time of day with one of the user's patterns.
    fn parse_time_with_user_pattern(&self, text: &[u8]) -> Option<NaiveTime> {
        self.options.time_formats.iter().find_map(|format| match &format.0 {
            TimeSyntax::Pattern(items) => {
                parse_items(text, items).filter(is_only_clock)?.to_naive_time().ok()
            }
            TimeSyntax::Epoch(_) => None,
        })
    }

    /// Parses a time of day, and returns that time on the first day of the epoch.
    pub(super) fn parse_time_of_day(&self, text: &[u8]) -> Option<DateTime> {
        let time = self.parse_time_with_user_pattern(text).or_else(|| {
            // A decimal comma is part of ISO 8601, and chrono does not read it.
            parse_clock(&str::from_utf8(text).ok()?.replace(',', "."))
        });
        Some(ParsedTime::new(NaiveDate::default(), Some(time?), None)?.time)
    }

    /// Parses a time of day that can be nothing else. `12:30` could also be minutes and seconds.
    pub(super) fn parse_unambiguous_time_of_day(&self, text: &[u8]) -> Option<DateTime> {
        let is_iso = matches!(text, [_, _, b':', _, _, b':', _, .., b'0'..=b'9']);
        (is_iso || self.parse_time_with_user_pattern(text).is_some())
            .then(|| self.parse_time_of_day(text))?
    }

    pub(super) fn parse_time_micros(&self, text: &[u8]) -> Option<i64> {
        let iso = parse_time(text).filter(|_| self.options.time_formats.is_empty());
        iso.or_else(|| self.micros(self.parse_time_of_day(text)?))
    }

    /// Converts `time` for a column with or without a zone. The user's zone turns a wall clock time
    /// into an instant, and an instant into a wall clock time. Without the user's zone,
    /// `10:00+02:00` is ambiguous in a column with no zone: it could be 10:00 or 08:00.
    #[inline]
    pub(crate) fn apply_zone(&self, time: DateTime, has_zone: bool) -> Option<DateTime> {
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
