//! The current time in a streaming query. DataFusion's own functions return the moment at which the
//! query was planned.

use std::sync::Arc;
use std::time::SystemTime;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

const DAY_MICROS: i64 = 86_400_000_000;

pub(super) fn functions() -> Vec<ScalarUDF> {
    let function = |name, value: fn(i64) -> ScalarValue| {
        let now = move |_: &[ColumnarValue]| {
            let micros = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros());
            Ok(ColumnarValue::Scalar(value(micros as i64)))
        };
        create_udf(name, Vec::new(), value(0).data_type(), Volatility::Volatile, Arc::new(now))
    };
    let instant = |micros| ScalarValue::TimestampMicrosecond(Some(micros), Some("+00:00".into()));
    let date = |micros| ScalarValue::Date32(Some((micros / DAY_MICROS) as i32));
    vec![
        function("now", instant),
        function("current_timestamp", instant),
        function("current_date", date),
        function("today", date),
        function("current_time", |micros| {
            ScalarValue::Time64Microsecond(Some(micros % DAY_MICROS))
        }),
    ]
}
