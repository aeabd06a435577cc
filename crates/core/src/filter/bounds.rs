//! The one rule by which manifests, partitions, files and row groups are skipped.
//!
//! The rule may keep rows that hold no match. It must never skip rows that hold a match.

use super::Test;
use crate::{Partition, Value};

/// What is known of one column's values in some set of rows.
#[derive(Clone, Debug)]
pub(crate) struct Bounds<'a> {
    /// A lower bound of the values that are neither null nor NaN.
    pub lower: Option<Value<'a>>,
    /// An upper bound of the values that are neither null nor NaN.
    pub upper: Option<Value<'a>>,
    pub may_have_null: bool,
    pub may_have_nan: bool,
    /// Whether there may be a value that is neither null nor NaN.
    pub may_have_value: bool,
}

impl<'a> Bounds<'a> {
    pub const UNKNOWN: Self = Self {
        lower: None,
        upper: None,
        may_have_null: true,
        may_have_nan: true,
        may_have_value: true,
    };

    /// The bounds of rows that all hold `value`.
    pub fn exactly(value: Option<Value<'a>>) -> Self {
        let is_nan = value.as_ref().is_some_and(Value::is_nan);
        Self {
            may_have_null: value.is_none(),
            may_have_nan: is_nan,
            may_have_value: value.is_some() && !is_nan,
            lower: value.clone(),
            upper: value,
        }
    }

    /// Returns the bounds of the partition field at `index` in one partition.
    pub fn in_partition(partition: &'a Partition, index: i32) -> Self {
        let value = partition.get(index as usize);
        value.map_or(Self::UNKNOWN, |value| Self::exactly(value.as_ref().map(Value::borrowed)))
    }

    /// Whether the two sets of rows may have a value in common. A null equals a null.
    pub fn may_overlap(&self, other: &Bounds<'_>) -> bool {
        let is_before = |upper: &Option<Value<'_>>, lower: &Option<Value<'_>>| {
            let pair = upper.as_ref().zip(lower.as_ref());
            pair.is_some_and(|(upper, lower)| !lower.is_nan() && upper.sql_cmp(lower).is_lt())
        };
        (self.may_have_null && other.may_have_null)
            || (self.may_have_nan && other.may_have_nan)
            || (self.may_have_value
                && other.may_have_value
                && !is_before(&self.upper, &other.lower)
                && !is_before(&other.upper, &self.lower))
    }

    pub(super) fn may_satisfy(&self, test: &Test) -> bool {
        if matches!(test, Test::IsNull) {
            return self.may_have_null;
        }
        (self.may_have_nan && test.accepts(&Value::Float(f64::NAN)))
            || (self.may_have_value && self.range_may_satisfy(test))
    }

    fn range_may_satisfy(&self, test: &Test) -> bool {
        // Some old writers let a NaN into their bounds, which makes those bounds meaningless.
        if [&self.lower, &self.upper].into_iter().flatten().any(Value::is_nan) {
            return true;
        }
        let (lower, upper) = (self.lower.as_ref(), self.upper.as_ref());
        let within = |value: &Value<'_>| {
            lower.is_none_or(|l| l.sql_cmp(value).is_le())
                && upper.is_none_or(|u| u.sql_cmp(value).is_ge())
        };
        match test {
            Test::IsNull | Test::NotNull => true,
            Test::Below { .. } => lower.is_none_or(|lower| test.accepts(lower)),
            Test::Above { .. } => upper.is_none_or(|upper| test.accepts(upper)),
            Test::In { values, negated: false } => values.iter().any(within),
            Test::In { negated: true, .. } => match lower.zip(upper) {
                Some((lower, upper)) if lower.sql_cmp(upper).is_eq() => test.accepts(lower),
                _ => true,
            },
            Test::StartsWith { prefix, negated: false } => {
                within(&Value::Bytes(prefix.into())) || lower.is_some_and(|l| test.accepts(l))
            }
            Test::StartsWith { negated: true, .. } => {
                [lower, upper].into_iter().any(|bound| bound.is_none_or(|b| test.accepts(b)))
            }
        }
    }
}
