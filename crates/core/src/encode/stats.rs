//! The counts and the bounds of a column, for the file's footer and for the manifest.
//!
//! Engines disagree on NaN and on `-0.0`, so bounds are chosen to be safe under every reading: a
//! zero bound covers both zeros, and a column that holds a NaN has no upper bound.
//!
//! A UUID column has no bounds at all. Java orders UUIDs as two signed numbers and every other
//! engine as bytes, so with any pair of bounds some engine would skip rows that match a range.

use iceberg::spec::PrimitiveType;

use super::metrics::MetricsMode;
use super::plain::{self, numbers};
use crate::Value;
use crate::manifest::ColumnMetrics;
use crate::transform::prefix_len;
use crate::value::decimal_from_bytes;

#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnStats {
    pub values: u64,
    pub nulls: u64,
    pub bytes: u64,
    pub nans: u64,
    /// The least and the greatest value that is not NaN.
    pub range: Option<(Value<'static>, Value<'static>)>,
}

impl ColumnStats {
    pub fn merge(&mut self, other: &Self) {
        self.values += other.values;
        self.nulls += other.nulls;
        self.bytes += other.bytes;
        self.nans += other.nans;
        self.widen(other.range.clone());
    }

    fn widen(&mut self, range: Option<(Value<'_>, Value<'_>)>) {
        match (&mut self.range, range) {
            (_, None) => {}
            (None, Some((low, high))) => self.range = Some((low.into_owned(), high.into_owned())),
            (Some((least, greatest)), Some((low, high))) => {
                if low.total_cmp(least).is_lt() {
                    *least = low.into_owned();
                }
                if high.total_cmp(greatest).is_gt() {
                    *greatest = high.into_owned();
                }
            }
        }
    }

    /// Updates the statistics with plain-encoded values. A float column must pass every value, so
    /// that its NaNs are counted. Any other column may pass each distinct value only once.
    pub fn observe(&mut self, ty: &PrimitiveType, plain: &[u8]) {
        use PrimitiveType as T;
        let is_decimal = matches!(ty, T::Decimal { .. });
        let whole = |v: i64| if is_decimal { Value::Decimal(v.into()) } else { Value::Int(v) };
        let range = match (ty, plain::width(ty)) {
            (T::Uuid, _) => None,
            (_, None) => byte_extremes(plain),
            (T::Fixed(_), width) => {
                extremes(plain::split(plain, width), |v| Value::Bytes(v.into()))
            }
            (T::Boolean, _) => extremes(plain.iter().copied(), |v| whole(v.into())),
            (T::Float, _) => self.observe_floats(numbers(plain, f32::from_le_bytes).map(f64::from)),
            (T::Double, _) => self.observe_floats(numbers(plain, f64::from_le_bytes)),
            (_, Some(4)) => extremes(numbers(plain, i32::from_le_bytes), |v| whole(v.into())),
            (_, Some(8)) => extremes(numbers(plain, i64::from_le_bytes), whole),
            (_, width) => {
                extremes(plain::split(plain, width).filter_map(decimal_from_bytes), Value::Decimal)
            }
        };
        self.widen(range);
    }

    fn observe_floats(
        &mut self,
        values: impl Iterator<Item = f64>,
    ) -> Option<(Value<'static>, Value<'static>)> {
        let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
        for value in values {
            self.nans += u64::from(value.is_nan());
            low = if value < low { value } else { low };
            high = if value > high { value } else { high };
        }
        let zero_as = |value: f64, zero: f64| Value::Float(if value == 0.0 { zero } else { value });
        (low <= high).then(|| (zero_as(low, -0.0), zero_as(high, 0.0)))
    }

    /// Returns the lower and upper bounds. Text and binary bounds are truncated to `length`.
    pub fn bounds(
        &self,
        ty: &PrimitiveType,
        length: usize,
    ) -> (Option<Value<'_>>, Option<Value<'_>>) {
        let is_text = *ty == PrimitiveType::String;
        match &self.range {
            None => (None, None),
            Some((Value::Bytes(low), Value::Bytes(high)))
                if is_text || *ty == PrimitiveType::Binary =>
            {
                let low = Value::Bytes(low[..prefix_len(low, length, is_text)].into());
                (
                    Some(low),
                    upper_bound(high, length, is_text).map(|high| Value::Bytes(high.into())),
                )
            }
            Some((low, high)) => (Some(low.borrowed()), (self.nans == 0).then(|| high.borrowed())),
        }
    }

    /// Returns the column's metrics for a manifest. `is_repeated` says that the column is inside a
    /// list or a map.
    pub fn metrics(
        &self,
        ty: &PrimitiveType,
        mode: MetricsMode,
        is_repeated: bool,
    ) -> ColumnMetrics {
        let mut metrics = ColumnMetrics::default();
        if mode == MetricsMode::None {
            return metrics;
        }
        metrics.size = Some(self.bytes as i64);
        // Counts inside a list or a map are of slots, not of rows, and would mislead a planner.
        if is_repeated {
            return metrics;
        }
        let is_float = matches!(ty, PrimitiveType::Float | PrimitiveType::Double);
        metrics.values = Some(self.values as i64);
        metrics.nulls = Some(self.nulls as i64);
        metrics.nans = is_float.then_some(self.nans as i64);
        if let MetricsMode::Bounds(length) = mode {
            let (lower, upper) = self.bounds(ty, length);
            metrics.lower = lower.map(|value| value.to_bytes(ty));
            metrics.upper = upper.map(|value| value.to_bytes(ty));
        }
        metrics
    }
}

fn extremes<'a, T: Copy + Ord>(
    mut values: impl Iterator<Item = T>,
    wrap: impl Fn(T) -> Value<'a>,
) -> Option<(Value<'a>, Value<'a>)> {
    let first = values.next()?;
    let (low, high) = values.fold((first, first), |(low, high), v| (low.min(v), high.max(v)));
    Some((wrap(low), wrap(high)))
}

/// Compares the first 16 bytes as one number, and whole values only when that does not decide.
fn byte_extremes(mut plain: &[u8]) -> Option<(Value<'_>, Value<'_>)> {
    let first = &plain::split(plain, None).next()?[4..];
    let (mut low, mut high) = ((u128::MAX, first), (0, first));
    while let Some((len, rest)) = plain.split_first_chunk() {
        let (value, after) = rest.split_at(u32::from_le_bytes(*len) as usize);
        let head = rest
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|index| value.get(index).copied().unwrap_or(0)));
        let head =
            u128::from_be_bytes(head) & !u128::MAX.unbounded_shr(8 * value.len().min(16) as u32);
        if head <= low.0 && value <= low.1 {
            low = (head, value);
        }
        if head >= high.0 && value >= high.1 {
            high = (head, value);
        }
        plain = after;
    }
    Some((Value::Bytes(low.1.into()), Value::Bytes(high.1.into())))
}

/// The least value of at most `length` characters or bytes that is not below `value`, if any.
fn upper_bound(value: &[u8], length: usize, is_text: bool) -> Option<Vec<u8>> {
    let head = &value[..prefix_len(value, length, is_text)];
    if head.len() == value.len() {
        return Some(value.to_vec());
    }
    if !is_text {
        let last = head.iter().rposition(|byte| *byte < u8::MAX)?;
        return Some([&head[..last], &[head[last] + 1]].concat());
    }
    let head = str::from_utf8(head).ok()?;
    let (offset, next) = head
        .char_indices()
        .rev()
        .find_map(|(offset, c)| Some((offset, (c..=char::MAX).nth(1)?)))?;
    Some(format!("{}{next}", &head[..offset]).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::upper_bound;

    #[test]
    fn a_cut_upper_bound_stays_above_its_value() {
        for (value, expected) in [
            ("ab", Some("ab")),
            ("abc", Some("ac")),
            ("a\u{d7ff}x", Some("a\u{e000}")),
            ("a\u{10ffff}x", Some("b")),
            ("\u{10ffff}\u{10ffff}x", None),
        ] {
            assert_eq!(
                upper_bound(value.as_bytes(), 2, true).as_deref(),
                expected.map(str::as_bytes)
            );
        }
        assert_eq!(upper_bound(&[1, 255, 0], 2, false), Some(vec![2]));
        assert_eq!(upper_bound(&[255, 255, 0], 2, false), None);
    }
}
