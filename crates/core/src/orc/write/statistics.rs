//! A column's statistics, as ORC's stripes and footer hold them.

use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use prost::Message;

use crate::Value;
use crate::encode::plain::{self, numbers};
use crate::encode::stats::ColumnStats;
use crate::orc::proto::{
    BinaryStatistics, BucketStatistics, ColumnStatistics, DecimalStatistics, DoubleStatistics,
    IntegerStatistics, StringStatistics, TimestampStatistics,
};
use crate::text::format_value;

/// The most characters of a string's bound.
const MAX_BOUND_CHARS: usize = 256;

#[derive(Clone, Debug, Default)]
pub(super) struct Statistics {
    pub common: ColumnStats,
    /// The sum of a float column. Readers trust the column's bounds only if the sum is not NaN.
    sum: f64,
    /// How many booleans are true, or how many bytes the strings or binaries hold.
    total: u64,
}

impl Statistics {
    /// Adds a page of plain values to the sums.
    pub fn add_to_sums(&mut self, ty: &PrimitiveType, page: &[u8]) {
        use PrimitiveType as T;
        match ty {
            T::Float => self.sum += numbers(page, f32::from_le_bytes).map(f64::from).sum::<f64>(),
            T::Double => self.sum += numbers(page, f64::from_le_bytes).sum::<f64>(),
            T::Boolean => self.total += page.iter().map(|bit| u64::from(*bit)).sum::<u64>(),
            T::Uuid | T::Fixed(_) => self.total += page.len() as u64,
            T::String | T::Binary => {
                self.total += (page.len() - 4 * plain::split(page, None).count()) as u64;
            }
            _ => {}
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.common.merge(&other.common);
        self.sum += other.sum;
        self.total += other.total;
    }

    pub fn encode(&self, ty: &PrimitiveType) -> Bytes {
        use PrimitiveType as T;
        let Self { common, sum, total } = self;
        let mut stats = ColumnStatistics {
            number_of_values: Some(common.values - common.nulls),
            has_null: Some(common.nulls > 0),
            bytes_on_disk: Some(common.bytes),
            ..ColumnStatistics::default()
        };
        let (low, high) = common.range.as_ref().map(|(low, high)| (low, high)).unzip();
        let int = |end| if let Some(&Value::Int(value)) = end { Some(value) } else { None };
        let float = |end| if let Some(&Value::Float(value)) = end { Some(value) } else { None };
        let integers = Some(IntegerStatistics { minimum: int(low), maximum: int(high) });
        match ty {
            T::Boolean => stats.booleans = Some(BucketStatistics { count: vec![*total] }),
            T::Int | T::Long | T::Time => stats.integers = integers,
            T::Date => stats.dates = integers,
            // Readers differ on where NaN sorts, so no bounds are safe for every reader.
            T::Float | T::Double if common.nans > 0 => {}
            T::Float | T::Double => {
                let (minimum, maximum) = (float(low), float(high));
                stats.doubles = Some(DoubleStatistics { minimum, maximum, sum: Some(*sum) });
            }
            T::Decimal { .. } => {
                let [minimum, maximum] = [low, high].map(|end| Some(format_value(end?, ty)));
                stats.decimals = Some(DecimalStatistics { minimum, maximum });
            }
            T::Timestamp | T::Timestamptz => {
                stats.timestamps = timestamps(int(low), int(high), 1000)
            }
            T::TimestampNs | T::TimestamptzNs => {
                stats.timestamps = timestamps(int(low), int(high), 1_000_000);
            }
            T::String => stats.strings = self.strings(),
            T::Binary | T::Uuid | T::Fixed(_) => {
                stats.binaries = Some(BinaryStatistics { sum: Some(*total as i64) });
            }
        }
        stats.encode_to_vec().into()
    }

    fn strings(&self) -> Option<StringStatistics> {
        let ty = PrimitiveType::String;
        let (least, greatest) = self.common.range.as_ref()?;
        let (low, high) = self.common.bounds(&ty, MAX_BOUND_CHARS);
        let exact_or_cut = |bound: Value<'_>, end: &Value<'_>| {
            let bytes = Some(Bytes::from(bound.to_bytes(&ty)));
            if bound == *end { (bytes, None) } else { (None, bytes) }
        };
        let (minimum, lower_bound) = exact_or_cut(low?, least);
        let (maximum, upper_bound) = exact_or_cut(high?, greatest);
        let sum = Some(self.total as i64);
        Some(StringStatistics { minimum, maximum, sum, lower_bound, upper_bound })
    }
}

fn timestamps(low: Option<i64>, high: Option<i64>, per_milli: i64) -> Option<TimestampStatistics> {
    let nanos = |value: i64| (value.rem_euclid(per_milli) * (1_000_000 / per_milli) + 1) as i32;
    Some(TimestampStatistics {
        minimum_utc: Some(low?.div_euclid(per_milli)),
        maximum_utc: Some(high?.div_euclid(per_milli)),
        minimum_nanos: low.map(nanos),
        maximum_nanos: high.map(nanos),
    })
}

/// The statistics of the struct that holds all columns.
pub(super) fn encode_root(rows: u64) -> Bytes {
    let number_of_values = Some(rows);
    let has_null = Some(false);
    ColumnStatistics { number_of_values, has_null, ..Default::default() }.encode_to_vec().into()
}
