//! What to tell the user about a value that cannot be stored as it stands.

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::{Message, Setting, message};

use super::number::is_grouped;
use super::time::{by_order, compact_pattern, order_patterns};
use super::{DayOrder, Doubt, Fits, Rules};

impl Doubt {
    /// What is in doubt, as the rest of a sentence that starts with the value.
    pub fn cause(&self) -> &'static str {
        match self {
            Doubt::Point => "could have a decimal point or grouped thousands",
            Doubt::Comma => {
                "could be a number with a decimal comma, one with grouped thousands, or text"
            }
            Doubt::DayOrder => "could have the day or the month first",
            Doubt::FineTime { .. } => "has digits below the microsecond",
        }
    }

    /// How to settle the doubt about `text`.
    pub fn advice(&self, text: &[u8]) -> Message {
        let [point, comma] = ['.', ','].map(|sign| Setting::DecimalSeparator.to(sign));
        let truncate = message!["Pass ", Setting::TruncateTimes, " to drop them."];
        match self {
            Doubt::Point => message![
                "Pass ",
                point,
                " if 1.500 is one and a half, or ",
                comma,
                " if it is fifteen hundred."
            ],
            Doubt::Comma => message![
                "Pass ",
                comma,
                " if 1,5 is one and a half, or ",
                point,
                " if 1,500 is fifteen hundred."
            ],
            Doubt::DayOrder => {
                let [day_first, month_first] =
                    order_patterns(text).map(|pattern| Setting::TimeFormat.to(pattern));
                message![
                    "Pass ",
                    day_first,
                    " if the day comes first, or ",
                    month_first,
                    " if the month does."
                ]
            }
            Doubt::FineTime { fits_version_3: true } => {
                message![
                    truncate,
                    " A new table with ",
                    Setting::FormatVersion.to(3),
                    " can keep them."
                ]
            }
            Doubt::FineTime { .. } => truncate,
        }
    }
}

impl Rules {
    /// The doubt that keeps `text` from being a `ty`, if one does.
    pub(super) fn doubt(&self, text: &[u8], ty: &PrimitiveType) -> Option<Doubt> {
        use PrimitiveType as T;
        let has_order = |order| by_order(text, Some(order)).is_some();
        let is_fine = |time: &calve_core::text::DateTime| self.micros(*time).is_none();
        match ty {
            _ if super::is_number(ty) && self.options.decimal_separator.is_some() => None,
            _ if super::is_number(ty) && self.points_may_group && is_grouped(text) => {
                Some(Doubt::Point)
            }
            _ if super::is_number(ty) => self.fits(text).needs_separator().then_some(Doubt::Comma),
            T::Time => self
                .time_of_day(text)
                .filter(is_fine)
                .map(|_| Doubt::FineTime { fits_version_3: false }),
            _ if !Fits::of_type(ty).is_temporal() => None,
            _ => match self.date_time(text) {
                Some(time) if matches!(ty, T::Timestamp | T::Timestamptz) && is_fine(&time) => {
                    Some(Doubt::FineTime { fits_version_3: time.nanos().is_some() })
                }
                Some(_) => None,
                None => (has_order(DayOrder::DayFirst) && has_order(DayOrder::MonthFirst))
                    .then_some(Doubt::DayOrder),
            },
        }
    }

    /// What to do about `text`, which is not a `ty`.
    pub(super) fn advice(&self, text: &[u8], ty: &PrimitiveType) -> Option<Message> {
        use PrimitiveType as T;
        let shown = String::from_utf8_lossy(text);
        let may_mean_null = text.len() <= 8
            && !text.iter().any(u8::is_ascii_digit)
            && shown.chars().all(|c| c.is_ascii_graphic() && c != '\'');
        if matches!(ty, T::Fixed(_) | T::Binary) {
            return Some("Binary values are written in hexadecimal.".into());
        }
        if may_mean_null {
            return Some(message!["Pass ", Setting::Null.to(shown), " if it means null."]);
        }
        if !Fits::of_type(ty).is_temporal() {
            return None;
        }
        if let Some(pattern) = compact_pattern(text) {
            return Some(message![
                "It could be a date or a count since 1970. Pass ",
                Setting::TimeFormat.to(pattern),
                " if it is a date, or ",
                Setting::TimeFormat.to("epoch-s"),
                " if it counts seconds."
            ]);
        }
        let has_order = |order| by_order(text, Some(order)).is_some();
        let advice = match self.date_time(text) {
            Some(_) if matches!(ty, T::Date | T::Time) => {
                "Storing it would drop a part of it. Use a timestamp column.".into()
            }
            Some(time)
                if time.nanos().is_none() && matches!(ty, T::TimestampNs | T::TimestamptzNs) =>
            {
                "A column of nanoseconds holds only the years 1678 to 2261.".into()
            }
            Some(time) if time.offset.is_some() => {
                message![
                    "It has an offset, and the column has no zone. Pass ",
                    Setting::TimeZone,
                    " with the zone of the column's times, such as ",
                    Setting::TimeZone.to("UTC"),
                    "."
                ]
            }
            Some(_) => {
                message![
                    "In that ",
                    Setting::TimeZone,
                    " the clocks changed, so this time happened twice or never. Give it an offset."
                ]
            }
            None if has_order(DayOrder::DayFirst) || has_order(DayOrder::MonthFirst) => {
                message![
                    "Other dates of this input, or ",
                    Setting::TimeFormat,
                    ", have the day and the month the other way round."
                ]
            }
            None => {
                message![
                    "Pass ",
                    Setting::TimeFormat,
                    " with a pattern such as '%d %b %Y', or with epoch-s, epoch-ms, epoch-us or epoch-ns."
                ]
            }
        };
        Some(advice)
    }
}
