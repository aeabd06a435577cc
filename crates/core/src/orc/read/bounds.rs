//! Column bounds from a stripe's statistics. A bound that may be wrong is left out.

use arrow_schema::{DataType, TimeUnit};
use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use prost::Message;

use super::{OrcFile, Stripe};
use crate::Value;
use crate::filter::Bounds;
use crate::orc::compress::CHUNK_BYTES;
use crate::orc::proto::{ColumnStatistics, Kind};
use crate::orc::types::Node;
use crate::text::parse_scaled;

type MinMax = (Option<Value<'static>>, Option<Value<'static>>);

/// The writer id of ORC's Java implementation.
const JAVA: u32 = 0;

impl OrcFile {
    /// Returns the bounds of a column in a stripe, as values of `ty`. `path` is the column's index
    /// among the [`fields`](Self::fields), followed by its index in each nested struct.
    pub fn bounds(&self, stripe: usize, path: &[usize], ty: &PrimitiveType) -> Bounds<'static> {
        let stripe = &self.stripes[stripe];
        let node = path.split_first().and_then(|(first, rest)| {
            rest.iter().try_fold(self.columns.get(*first)?, |node, index| {
                node.children.get(*index).filter(|_| node.kind == Some(Kind::Struct))
            })
        });
        // The first Java writer got the greatest value of a stripe wrong.
        let node = node.filter(|_| self.writer_version > 0);
        let Some((node, stats)) = node.and_then(|node| Some((node, stripe.statistics(node)?)))
        else {
            return Bounds::UNKNOWN;
        };
        let values = stats.number_of_values;
        let has_null = stats.has_null;
        let (lower, upper) = self.min_max(node, stats, ty).unwrap_or_default();
        Bounds {
            lower,
            upper,
            may_have_null: has_null == Some(true) || values != Some(stripe.rows),
            may_have_nan: matches!(ty, PrimitiveType::Float | PrimitiveType::Double),
            may_have_value: has_null != Some(true) || values != Some(0),
        }
    }

    fn min_max(&self, node: &Node, stats: ColumnStatistics, ty: &PrimitiveType) -> Option<MinMax> {
        use {DataType as D, PrimitiveType as T};
        let count = stats.number_of_values.filter(|count| *count > 0)?;
        let ints =
            |low: Option<i64>, high: Option<i64>| (low.map(Value::Int), high.map(Value::Int));
        match (node.field.data_type(), ty) {
            (D::Boolean, T::Boolean) => {
                let trues = *stats.booleans?.count.first()?;
                Some(ints(Some((trues == count).into()), Some((trues > 0).into())))
            }
            (D::Int32 | D::Int64, T::Int | T::Long) | (D::Time64(_), T::Time) => {
                stats.integers.map(|stats| ints(stats.minimum, stats.maximum))
            }
            (D::Date32, T::Date) => stats.dates.map(|stats| ints(stats.minimum, stats.maximum)),
            // A NaN can hide other values from the bounds. Only the sum shows that there is none.
            (D::Float32 | D::Float64, T::Float | T::Double) => {
                let stats = stats.doubles.filter(|s| s.sum.is_some_and(|sum| !sum.is_nan()))?;
                Some((stats.minimum.map(Value::Float), stats.maximum.map(Value::Float)))
            }
            (D::Utf8, T::String) if node.kind != Some(Kind::Char) => {
                let stats = stats.strings?;
                let bound = |bytes: Option<Bytes>| Some(Value::Bytes(bytes?.to_vec().into()));
                let (low, high) = (stats.minimum, stats.maximum);
                Some((bound(low.or(stats.lower_bound)), bound(high.or(stats.upper_bound))))
            }
            // One version of the Java writer got the bounds of short decimals wrong.
            (D::Decimal128(..=18, _), _) if (self.writer, self.writer_version) == (JAVA, 6) => None,
            (D::Decimal128(_, stored), T::Decimal { scale, .. }) if *stored as u32 == *scale => {
                let stats = stats.decimals?;
                let (low, _) = parse_scaled(stats.minimum?.as_bytes(), *scale)?;
                let (high, is_exact) = parse_scaled(stats.maximum?.as_bytes(), *scale)?;
                let high = high.saturating_add((!is_exact).into());
                Some((Some(Value::Decimal(low)), Some(Value::Decimal(high))))
            }
            (D::Timestamp(unit, zone), _) => {
                let per_milli = match (unit, ty) {
                    (TimeUnit::Microsecond, T::Timestamp | T::Timestamptz) => 1000,
                    (TimeUnit::Nanosecond, T::TimestampNs | T::TimestamptzNs) => 1_000_000,
                    _ => return None,
                };
                // Writers round in different ways before 1970. A writer that does not know Iceberg,
                // and so writes no field ids, may use a local time zone, and be off by that zone's
                // offset.
                let is_utc = zone.is_some() || !node.field.metadata().is_empty();
                let margin = if is_utc { 1001 } else { 86_400_000 };
                let bound =
                    |millis: Option<i64>, by| millis?.checked_add(by)?.checked_mul(per_milli);
                let stats = stats.timestamps?;
                Some(ints(bound(stats.minimum_utc, -margin), bound(stats.maximum_utc, margin)))
            }
            _ => None,
        }
    }
}

impl Stripe {
    fn statistics(&self, node: &Node) -> Option<ColumnStatistics> {
        ColumnStatistics::decode(self.statistics.get(node.number())?.clone()).ok()
    }

    /// Estimates how many bytes the decompressed chunks of a column take at any one time.
    pub(super) fn open_size(&self, node: &Node) -> u64 {
        let stats = self.statistics(node).unwrap_or_default();
        let count = stats.number_of_values.unwrap_or(0).max(self.rows);
        let lengths = stats.strings.and_then(|s| s.sum).or(stats.binaries.and_then(|s| s.sum));
        let size = match node.field.data_type() {
            DataType::FixedSizeBinary(size) => count.saturating_mul(*size as u64),
            DataType::Utf8 | DataType::LargeBinary => {
                lengths.map_or(self.data.end - self.data.start, i64::unsigned_abs)
            }
            _ => count.saturating_mul(8),
        };
        let children: u64 = node.children.iter().map(|child| self.open_size(child)).sum();
        children + size.min(CHUNK_BYTES as u64)
    }
}
