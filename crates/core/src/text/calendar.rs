//! ISO 8601 dates and times, parsed by hand because they are the most expensive part of many loads.
//!
//! Nothing here knows the host's time zone.

/// A date and a time of day as they were written, with the offset if one was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DateTime {
    /// Seconds from 1970-01-01 00:00 on the same wall clock.
    pub seconds: i64,
    /// The fraction of the second.
    pub nanos: u32,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl DateTime {
    /// Microseconds since the epoch, unless that would drop digits. No offset means UTC.
    #[inline]
    pub fn micros(self) -> Option<i64> {
        let whole = self.utc_seconds().checked_mul(1_000_000)?;
        self.nanos.is_multiple_of(1000).then(|| whole.checked_add((self.nanos / 1000).into()))?
    }

    /// Nanoseconds since the epoch, if they fit. No offset means UTC.
    #[inline]
    pub fn nanos(self) -> Option<i64> {
        (i128::from(self.utc_seconds()) * 1_000_000_000 + i128::from(self.nanos)).try_into().ok()
    }

    #[inline]
    fn utc_seconds(self) -> i64 {
        self.seconds - i64::from(self.offset.unwrap_or(0))
    }
}

#[inline]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

/// Reads `2026-03-31` or `2026/03/31` as days since 1970-01-01.
#[inline]
pub fn parse_date(text: &[u8]) -> Option<i32> {
    let &[y0, y1, y2, y3, first @ (b'-' | b'/'), m0, m1, second, d0, d1] = text else {
        return None;
    };
    let year = two_digits(y0, y1)? * 100 + two_digits(y2, y3)?;
    let (month, day) = (two_digits(m0, m1)?, two_digits(d0, d1)?);
    let is_leap = || year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let longest = [0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31].get(month as usize)?;
    if first != second || day == 0 || day > *longest || (month == 2 && day == 29 && !is_leap()) {
        return None;
    }
    // Years are counted from March, and from 400 years before year 0 so that none is negative.
    let (year, month) = if month > 2 { (year + 400, month - 3) } else { (year + 399, month + 9) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 1;
    Some(days as i32 - 719_468 - 146_097)
}

/// The year, month and day of a count of days since 1970-01-01.
pub(crate) fn civil_from_days(days: i64) -> (i64, u32, u32) {
    let from_march_0000 = days + 719_468;
    let day_of_era = from_march_0000.rem_euclid(146_097) as u32;
    let year = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year + year / 4 - year / 100);
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    let year = i64::from(year) + from_march_0000.div_euclid(146_097) * 400;
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

/// Reads `HH:MM[:SS[.fraction]]` into seconds and nanoseconds, and returns what follows.
#[inline]
fn parse_clock(text: &[u8]) -> Option<(u32, u32, &[u8])> {
    let &[h0, h1, b':', m0, m1, ref rest @ ..] = text else { return None };
    let (hour, minute) = (two_digits(h0, h1)?, two_digits(m0, m1)?);
    let minutes = (hour < 24 && minute < 60).then_some(hour * 3600 + minute * 60)?;
    let &[b':', s0, s1, ref rest @ ..] = rest else { return Some((minutes, 0, rest)) };
    let seconds = minutes + two_digits(s0, s1).filter(|s| *s < 60)?;
    match rest {
        // Six digits and nothing more is by far the most common fraction.
        &[b'.', a, b, c, d, e, f]
            if f.is_ascii_digit() && d.is_ascii_digit() && b.is_ascii_digit() =>
        {
            let micros = two_digits(a, b)? * 10_000 + two_digits(c, d)? * 100 + two_digits(e, f)?;
            Some((seconds, micros * 1000, &[]))
        }
        [b'.' | b',', rest @ ..] => {
            let count = rest.iter().take_while(|b| b.is_ascii_digit()).count();
            let unit = 10_u32.pow(9_u32.checked_sub(count as u32).filter(|_| count > 0)?);
            let fraction = rest[..count].iter().fold(0, |n, b| n * 10 + u32::from(b - b'0'));
            Some((seconds, fraction * unit, &rest[count..]))
        }
        _ => Some((seconds, 0, rest)),
    }
}

/// Reads a time of day as microseconds since midnight.
pub fn parse_time(text: &[u8]) -> Option<i64> {
    let (seconds, nanos, []) = parse_clock(text)? else { return None };
    DateTime { seconds: seconds.into(), nanos, offset: None }.micros()
}

fn parse_offset(text: &[u8]) -> Option<i32> {
    let (sign, hours, minutes) = match *text.strip_prefix(b" ").unwrap_or(text) {
        [b'Z' | b'z'] | [b'U', b'T', b'C'] => return Some(0),
        [sign, h0, h1] => (sign, two_digits(h0, h1)?, 0),
        [sign, h0, h1, m0, m1] | [sign, h0, h1, b':', m0, m1] => {
            (sign, two_digits(h0, h1)?, two_digits(m0, m1)?)
        }
        _ => return None,
    };
    let seconds = (hours < 24 && minutes < 60).then_some((hours * 3600 + minutes * 60) as i32)?;
    match sign {
        b'+' => Some(seconds),
        b'-' => Some(-seconds),
        _ => None,
    }
}

/// Reads a date, then optionally `T` or a space, a time and an offset.
#[inline]
pub fn parse_date_time(text: &[u8]) -> Option<DateTime> {
    let (date, rest) = text.split_at_checked(10)?;
    let midnight = i64::from(parse_date(date)?) * 86_400;
    let (seconds, nanos, zone) = match rest {
        [] => (0, 0, rest),
        [b'T' | b't' | b' ', clock @ ..] => parse_clock(clock)?,
        _ => return None,
    };
    let offset = if zone.is_empty() { None } else { Some(parse_offset(zone)?) };
    Some(DateTime { seconds: midnight + i64::from(seconds), nanos, offset })
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, NaiveDate};

    use super::*;

    #[test]
    fn dates_agree_with_chrono() {
        for year in (0..=9999).step_by(37).chain([1900, 1969, 1970, 2000, 2024, 9999]) {
            for (month, day) in (0..=13).flat_map(|m| (0..=32).map(move |d| (m, d))) {
                let expected = NaiveDate::from_ymd_opt(year, month, day);
                let text = format!("{year:04}-{month:02}-{day:02}");
                let days = parse_date(text.as_bytes());
                assert_eq!(days, expected.map(|d| d.num_days_from_ce() - 719_163), "{text}");
                if let Some(days) = days {
                    assert_eq!(civil_from_days(days.into()), (year.into(), month, day));
                }
            }
        }
    }

    #[test]
    fn instants_agree_with_chrono() {
        for zone in ["Z", "+00:00", "-08:00", "+05:45"] {
            for digits in 0..=9 {
                let fraction = &".260514789"[..if digits == 0 { 0 } else { digits + 1 }];
                let text = format!("1969-03-31T03:17:37{fraction}{zone}");
                let expected = chrono::DateTime::parse_from_rfc3339(&text).unwrap();
                let parsed = parse_date_time(text.as_bytes()).unwrap();
                assert_eq!(parsed.nanos(), expected.timestamp_nanos_opt(), "{text}");
                assert_eq!(parsed.micros(), (digits <= 6).then(|| expected.timestamp_micros()));
            }
        }
        let short_zone = parse_date_time(b"1970-01-01 01:00:00.123+01").unwrap();
        assert_eq!(short_zone.micros(), Some(123_000));
    }

    #[test]
    fn near_misses_are_refused() {
        for text in ["2026-03-31T24:00:00", "2026-03-31T10:00:00.", "2026-03/31", "2026-03-31 x"] {
            assert_eq!(parse_date_time(text.as_bytes()), None, "{text}");
        }
    }
}
