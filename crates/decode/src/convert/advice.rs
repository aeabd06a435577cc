//! What to tell the user about a value that cannot be stored as it stands.

use calve_core::iceberg::spec::PrimitiveType;

use super::number::is_grouped;
use super::time::{by_order, compact_pattern, order_patterns};
use super::{DayOrder, Doubt, Fits, Rules};

const COMMA_ADVICE: &str = "Pass --decimal-separator , if 1,5 is one and a half, or --decimal-separator . if 1,500 is fifteen hundred.";
const POINT_ADVICE: &str = "Pass --decimal-separator . if 1.500 is one and a half, or --decimal-separator , if it is fifteen hundred.";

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
    pub fn advice(&self, text: &[u8]) -> String {
        match self {
            Doubt::Point => POINT_ADVICE.to_owned(),
            Doubt::Comma => COMMA_ADVICE.to_owned(),
            Doubt::DayOrder => {
                let [day_first, month_first] = order_patterns(text);
                format!(
                    "Pass --time-format '{day_first}' if the day comes first, or --time-format '{month_first}' if the month does."
                )
            }
            Doubt::FineTime { fits_version_3: true } => {
                "Pass --truncate-times to drop them. A new table with --format-version 3 can keep them.".to_owned()
            }
            Doubt::FineTime { .. } => "Pass --truncate-times to drop them.".to_owned(),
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
    pub(super) fn advice(&self, text: &[u8], ty: &PrimitiveType) -> Option<String> {
        use PrimitiveType as T;
        let shown = String::from_utf8_lossy(text);
        let may_mean_null = text.len() <= 8
            && !text.iter().any(u8::is_ascii_digit)
            && shown.chars().all(|c| c.is_ascii_graphic() && c != '\'');
        if matches!(ty, T::Fixed(_) | T::Binary) {
            return Some("Binary values are written in hexadecimal.".to_owned());
        }
        if may_mean_null {
            return Some(format!("Pass --null '{shown}' if it means null."));
        }
        if !Fits::of_type(ty).is_temporal() {
            return None;
        }
        if let Some(pattern) = compact_pattern(text) {
            return Some(format!(
                "It could be a date or a count since 1970. Pass --time-format '{pattern}' if it is a date, or --time-format epoch-s if it counts seconds."
            ));
        }
        let has_order = |order| by_order(text, Some(order)).is_some();
        let advice = match self.date_time(text) {
            Some(_) if matches!(ty, T::Date | T::Time) => {
                "Storing it would drop a part of it. Use a timestamp column."
            }
            Some(time)
                if time.nanos().is_none() && matches!(ty, T::TimestampNs | T::TimestamptzNs) =>
            {
                "A column of nanoseconds holds only the years 1678 to 2261."
            }
            Some(time) if time.offset.is_some() => {
                "It has an offset, and the column has no zone. Pass --timezone with the zone of the column's times, such as --timezone UTC."
            }
            Some(_) => {
                "In that --timezone the clocks changed, so this time happened twice or never. Give it an offset."
            }
            None if has_order(DayOrder::DayFirst) || has_order(DayOrder::MonthFirst) => {
                "Other dates of this input, or --time-format, have the day and the month the other way round."
            }
            None => {
                "Pass --time-format with a pattern such as '%d %b %Y', or with epoch-s, epoch-ms, epoch-us or epoch-ns."
            }
        };
        Some(advice.to_owned())
    }
}
