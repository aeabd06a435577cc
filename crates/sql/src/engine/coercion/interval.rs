//! Arithmetic on a date and an interval, for which DataFusion would return a date and lose the
//! hours.

use datafusion::arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast};

/// Casts the date in `sum` to a timestamp, unless the interval is known to be whole days.
pub(super) fn keep_hours(sum: &mut BinaryExpr, type_of: &dyn Fn(&Expr) -> DataType) {
    let (date, span) = match (type_of(&sum.left), type_of(&sum.right)) {
        (DataType::Date32, DataType::Interval(_)) => (&mut *sum.left, &sum.right),
        (DataType::Interval(_), DataType::Date32) => (&mut *sum.right, &sum.left),
        _ => return,
    };
    if !is_whole_days(span, type_of) {
        *date = cast(date.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
    }
}

/// Whether `span` is known to be whole days. It is an interval, or text that is cast to an
/// interval.
fn is_whole_days(span: &Expr, type_of: &dyn Fn(&Expr) -> DataType) -> bool {
    let is_whole = |expr: &Expr| is_whole_days(expr, type_of);
    let spells_days = |text: &str| {
        parse_interval_month_day_nano(text).is_ok_and(|interval| interval.nanoseconds == 0)
    };
    match span {
        Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _) => {
            interval.nanoseconds == 0
        }
        Expr::Literal(value, _) => value.is_null() || spells_days(&value.to_string()),
        Expr::Negative(inner) => is_whole(inner),
        Expr::Cast(cast) => is_whole(&cast.expr),
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then);
            results.chain(&case.else_expr).all(|result| is_whole(result))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            is_whole(left) && is_whole(right)
        }
        // A count joined to its unit, as the translation of `timestampadd` produces.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
            let ty = type_of(left);
            (ty.is_integer() || matches!(ty, DataType::Null | DataType::Decimal128(_, 0)))
                && right.as_literal().is_some_and(|unit| spells_days(&format!("1{unit}")))
        }
        _ => false,
    }
}
