//! Values with one reading, which show how their neighbours with two are to be read.

use super::number::{is_grouped, separator_shown, with_ascii_minus};
use super::{DayOrder, Fits, Rules};
use crate::DecimalSeparator;

/// Which such values have been seen.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Evidence {
    /// A date such as `25/04/2026`.
    day_first: bool,
    /// A date such as `04/25/2026`.
    month_first: bool,
    /// A number such as `2.25`, whose point cannot group thousands.
    fraction: bool,
    /// A number such as `4,779,736` or `1,234.5`.
    grouped_by_comma: bool,
    /// A number such as `4.779.736` or `1.234,5`.
    grouped_by_point: bool,
}

impl Evidence {
    /// Takes in `text`, which `fits` something other than a string.
    pub fn observe(&mut self, text: &[u8], fits: Fits, rules: &Rules) {
        self.day_first |= fits.day_order() == Some(DayOrder::DayFirst);
        self.month_first |= fits.day_order() == Some(DayOrder::MonthFirst);
        if fits.needs_separator() {
            let shown = separator_shown(text.trim_ascii(), rules.points_may_group);
            self.grouped_by_comma |= shown == Some(DecimalSeparator::Point);
            self.grouped_by_point |= shown == Some(DecimalSeparator::Comma);
        } else if !self.fraction && rules.points_may_group && fits.is_fractional() {
            self.fraction = !is_grouped(&with_ascii_minus(text.trim_ascii()));
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            day_first: self.day_first || other.day_first,
            month_first: self.month_first || other.month_first,
            fraction: self.fraction || other.fraction,
            grouped_by_comma: self.grouped_by_comma || other.grouped_by_comma,
            grouped_by_point: self.grouped_by_point || other.grouped_by_point,
        }
    }

    pub fn shows_order(self) -> bool {
        self.day_first || self.month_first
    }

    pub fn shows_point(self) -> bool {
        self.fraction || self.shows_comma()
    }

    pub fn shows_comma(self) -> bool {
        self.grouped_by_comma || self.grouped_by_point
    }

    /// The order of day and month, unless none or both were seen.
    pub fn day_order(self) -> Option<DayOrder> {
        let order = if self.day_first { DayOrder::DayFirst } else { DayOrder::MonthFirst };
        (self.day_first != self.month_first).then_some(order)
    }

    /// The decimal separator by which to read `1.500`.
    pub fn separator_for_point(self) -> Option<DecimalSeparator> {
        match (self.fraction || self.grouped_by_comma, self.grouped_by_point) {
            (true, false) => Some(DecimalSeparator::Point),
            (false, true) => Some(DecimalSeparator::Comma),
            _ => None,
        }
    }

    /// The decimal separator by which to read `1,500`. A `2.25` alone does not settle it, since
    /// people who write decimal commas also type points.
    pub fn separator_for_comma(self) -> Option<DecimalSeparator> {
        self.separator_for_point().filter(|_| self.shows_comma())
    }
}
