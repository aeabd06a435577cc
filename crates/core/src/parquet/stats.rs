//! A column's statistics, as the Parquet footer holds them.

use parquet::basic::Type as Physical;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::layout::Leaf;
use crate::Value;
pub(super) use crate::encode::stats::ColumnStats;
use crate::manifest::ColumnMetrics;

/// The most characters or bytes of a bound in the Parquet footer.
const MAX_FOOTER_BOUND_LEN: usize = 64;

impl ColumnStats {
    pub(super) fn for_manifest(&self, leaf: &Leaf) -> ColumnMetrics {
        self.metrics(&leaf.ty, leaf.metrics, leaf.descriptor.max_rep_level() > 0)
    }

    pub(super) fn for_footer(&self, leaf: &Leaf) -> Statistics {
        let (lower, upper) = self.bounds(&leaf.ty, MAX_FOOTER_BOUND_LEN);
        let range = lower.zip(upper);
        let int = |value: &Value<'_>| match value {
            Value::Int(v) => *v,
            Value::Decimal(v) => *v as i64,
            _ => 0,
        };
        let float = |value: &Value<'_>| if let Value::Float(v) = value { *v } else { f64::NAN };
        let bytes = |value: &Value<'_>| match (value, leaf.width()) {
            (Value::Decimal(v), Some(width)) => {
                ByteArray::from(v.to_be_bytes()[16 - width..].to_vec())
            }
            _ => ByteArray::from(value.to_bytes(&leaf.ty)),
        };
        match leaf.descriptor.physical_type() {
            Physical::BOOLEAN => self.typed(&range, |v| int(v) != 0).into(),
            Physical::INT32 => self.typed(&range, |v| int(v) as i32).into(),
            Physical::INT64 => self.typed(&range, int).into(),
            Physical::FLOAT => self.typed(&range, |v| float(v) as f32).into(),
            Physical::DOUBLE => self.typed(&range, float).into(),
            Physical::BYTE_ARRAY => self.typed(&range, bytes).into(),
            _ => Statistics::FixedLenByteArray(self.typed(&range, |v| bytes(v).into())),
        }
    }

    fn typed<T>(
        &self,
        range: &Option<(Value<'_>, Value<'_>)>,
        convert: impl Fn(&Value<'_>) -> T,
    ) -> ValueStatistics<T> {
        let Some(((low, high), (least, greatest))) = range.as_ref().zip(self.range.as_ref()) else {
            return ValueStatistics::new(None, None, None, Some(self.nulls), false);
        };
        ValueStatistics::new(Some(convert(low)), Some(convert(high)), None, Some(self.nulls), false)
            .with_min_is_exact(low == least)
            .with_max_is_exact(high == greatest)
    }
}
