//! Unambiguous values, which show how to read the ambiguous values of the same input.

use super::number::{implied_separator, is_grouped, with_ascii_minus};
use super::{DayOrder, Rules, TypeSet};
use crate::DecimalSeparator;

/// The kinds of unambiguous value that have been seen.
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
    /// Observes `text`, whose possible `types` include more than a string.
    pub fn observe(&mut self, text: &[u8], types: TypeSet, rules: &Rules) {
        self.day_first |= types.day_order() == Some(DayOrder::DayFirst);
        self.month_first |= types.day_order() == Some(DayOrder::MonthFirst);
        if types.needs_separator() {
            let shown = implied_separator(text.trim_ascii(), rules.points_may_group);
            self.grouped_by_comma |= shown == Some(DecimalSeparator::Point);
            self.grouped_by_point |= shown == Some(DecimalSeparator::Comma);
        } else if !self.fraction && rules.points_may_group && types.is_fractional() {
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

    /// Returns the order of day and month, unless neither order or both were seen.
    pub fn day_order(self) -> Option<DayOrder> {
        let order = if self.day_first { DayOrder::DayFirst } else { DayOrder::MonthFirst };
        (self.day_first != self.month_first).then_some(order)
    }

    /// Returns the decimal separator with which to read `1.500`.
    pub fn separator_for_point(self) -> Option<DecimalSeparator> {
        match (self.fraction || self.grouped_by_comma, self.grouped_by_point) {
            (true, false) => Some(DecimalSeparator::Point),
            (false, true) => Some(DecimalSeparator::Comma),
            _ => None,
        }
    }

    /// Returns the decimal separator with which to read `1,500`. A `2.25` alone is not enough
    /// evidence, since people who write decimal commas also type points.
    pub fn separator_for_comma(self) -> Option<DecimalSeparator> {
        self.separator_for_point().filter(|_| self.shows_comma())
    }
}
