//! Advice for the user about a value that cannot be stored as it is written.
//!
//! Advice is a list of sentences that each stand alone, because a front end drops any sentence
//! that mentions a setting which it lacks.

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::{Message, Setting, message};

use super::number::is_grouped;
use super::time::{compact_pattern, order_patterns, parse_with_order};
use super::{Ambiguity, DayOrder, Rules, TypeSet};

impl Ambiguity {
    /// Describes the ambiguity, as the rest of a sentence that starts with the value.
    pub fn cause(&self) -> &'static str {
        match self {
            Ambiguity::Point => "could have a decimal point or grouped thousands",
            Ambiguity::Comma => {
                "could be a number with a decimal comma, one with grouped thousands, or text"
            }
            Ambiguity::DayOrder => "could have the day or the month first",
            Ambiguity::SubMicrosecond { .. } => "has digits below the microsecond",
        }
    }

    /// Returns advice on how to resolve the ambiguity of `text`.
    pub fn advice(&self, text: &[u8]) -> Vec<Message> {
        let [point, comma] = ['.', ','].map(|sign| Setting::DecimalSeparator.to(sign));
        let truncate = message!["Pass ", Setting::TruncateTimes, " to drop them."];
        match self {
            Ambiguity::Point => vec![message![
                "Pass ",
                point,
                " if 1.500 is one and a half, or ",
                comma,
                " if it is fifteen hundred."
            ]],
            Ambiguity::Comma => vec![message![
                "Pass ",
                comma,
                " if 1,5 is one and a half, or ",
                point,
                " if 1,500 is fifteen hundred."
            ]],
            Ambiguity::DayOrder => {
                let [day_first, month_first] =
                    order_patterns(text).map(|pattern| Setting::TimeFormat.to(pattern));
                vec![message![
                    "Pass ",
                    day_first,
                    " if the day comes first, or ",
                    month_first,
                    " if the month does."
                ]]
            }
            Ambiguity::SubMicrosecond { fits_version_3: true } => vec![
                truncate,
                message!["A new table with ", Setting::FormatVersion.to(3), " can keep them."],
            ],
            Ambiguity::SubMicrosecond { .. } => vec![truncate],
        }
    }
}

impl Rules {
    /// Returns the ambiguity that prevents `text` from being read as a `ty`, if there is one.
    pub(super) fn find_ambiguity(&self, text: &[u8], ty: &PrimitiveType) -> Option<Ambiguity> {
        use PrimitiveType as T;
        let has_order = |order| parse_with_order(text, Some(order)).is_some();
        let is_sub_microsecond = |time: &calve_core::text::DateTime| self.micros(*time).is_none();
        match ty {
            _ if super::is_number(ty) && self.options.decimal_separator.is_some() => None,
            _ if super::is_number(ty) && self.points_may_group && is_grouped(text) => {
                Some(Ambiguity::Point)
            }
            _ if super::is_number(ty) => {
                self.infer_types(text).needs_separator().then_some(Ambiguity::Comma)
            }
            T::Time => self
                .parse_time_of_day(text)
                .filter(is_sub_microsecond)
                .map(|_| Ambiguity::SubMicrosecond { fits_version_3: false }),
            _ if !TypeSet::of_type(ty).is_temporal() => None,
            _ => match self.parse_timestamp(text) {
                Some(time)
                    if matches!(ty, T::Timestamp | T::Timestamptz) && is_sub_microsecond(&time) =>
                {
                    Some(Ambiguity::SubMicrosecond { fits_version_3: time.nanos().is_some() })
                }
                Some(_) => None,
                None => (has_order(DayOrder::DayFirst) && has_order(DayOrder::MonthFirst))
                    .then_some(Ambiguity::DayOrder),
            },
        }
    }

    /// Returns advice on `text`, which is not a valid `ty`.
    pub(super) fn advice(&self, text: &[u8], ty: &PrimitiveType) -> Vec<Message> {
        use PrimitiveType as T;
        let shown = String::from_utf8_lossy(text);
        let may_mean_null = text.len() <= 8
            && !text.iter().any(u8::is_ascii_digit)
            && shown.chars().all(|c| c.is_ascii_graphic() && c != '\'');
        if matches!(ty, T::Fixed(_) | T::Binary) {
            return vec!["Binary values are written in hexadecimal.".into()];
        }
        if may_mean_null {
            return vec![message!["Pass ", Setting::Null.to(shown), " if it means null."]];
        }
        if !TypeSet::of_type(ty).is_temporal() {
            return Vec::new();
        }
        if let Some(pattern) = compact_pattern(text) {
            return vec![
                "It could be a date or a count since 1970.".into(),
                message![
                    "Pass ",
                    Setting::TimeFormat.to(pattern),
                    " if it is a date, or ",
                    Setting::TimeFormat.to("epoch-s"),
                    " if it counts seconds."
                ],
            ];
        }
        let has_order = |order| parse_with_order(text, Some(order)).is_some();
        match self.parse_timestamp(text) {
            Some(_) if matches!(ty, T::Date | T::Time) => {
                vec!["Storing it would drop a part of it. Use a timestamp column.".into()]
            }
            Some(time)
                if time.nanos().is_none() && matches!(ty, T::TimestampNs | T::TimestamptzNs) =>
            {
                vec!["A column of nanoseconds holds only the years 1678 to 2261.".into()]
            }
            Some(time) if time.offset.is_some() => vec![
                "It has an offset, and the column has no zone.".into(),
                message![
                    "Pass ",
                    Setting::TimeZone,
                    " with the zone of the column's times, such as ",
                    Setting::TimeZone.to("UTC"),
                    "."
                ],
            ],
            Some(_) => vec![
                message![
                    "In that ",
                    Setting::TimeZone,
                    " the clocks changed, so this time happened twice or never."
                ],
                "Give it an offset.".into(),
            ],
            None if has_order(DayOrder::DayFirst) || has_order(DayOrder::MonthFirst) => {
                vec![message![
                    "Other dates of this input, or ",
                    Setting::TimeFormat,
                    ", have the day and the month the other way round."
                ]]
            }
            None => vec![message![
                "Pass ",
                Setting::TimeFormat,
                " with a pattern such as '%d %b %Y', or with epoch-s, epoch-ms, epoch-us or epoch-ns."
            ]],
        }
    }
}
