//! Rewrites the expressions in which DataFusion would treat some types differently from Flink and
//! Spark.

mod interval;
mod membership;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::expr_fn::replace;
use datafusion::functions_nested::expr_fn::{array_length, array_to_string};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, lit};

use super::{OPAQUE, opaque};

#[derive(Debug)]
pub(super) struct Coercion;

/// Returns the operands of `expr` that are coerced to a common type.
fn operands(expr: &mut Expr) -> Vec<&mut Expr> {
    let picks = ["coalesce", "nvl", "nullif", "greatest", "least", "make_array"];
    match expr {
        Expr::BinaryExpr(binary) if binary.op != Operator::StringConcat => {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(in_list) => {
            [&mut *in_list.expr].into_iter().chain(&mut in_list.list).collect()
        }
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then);
            results.chain(&mut case.else_expr).map(|result| &mut **result).collect()
        }
        Expr::ScalarFunction(call) if picks.contains(&call.name()) => {
            call.args.iter_mut().collect()
        }
        _ => Vec::new(),
    }
}

/// Coerces the operands of `expr`. DataFusion would cast a float to a decimal when the two meet,
/// which fails for NaN and large numbers. It would also compare a timestamp with text in
/// nanoseconds, whose range ends in the year 2262.
fn unify(expr: &mut Expr, type_of: &dyn Fn(&Expr) -> DataType) {
    let compares = match &*expr {
        Expr::BinaryExpr(binary) => binary.op.negate().is_some(),
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    };
    let operands = operands(expr);
    let types = Vec::from_iter(operands.iter().map(|operand| type_of(operand)));
    let has_float = types.iter().any(DataType::is_floating);
    let timestamp = types.iter().find(|ty| matches!(ty, DataType::Timestamp(..)));
    for (operand, ty) in operands.into_iter().zip(&types) {
        if compares && ty.is_floating() {
            *operand = opaque::function().call(vec![operand.clone()]);
        }
        let wanted = match (ty, operand.as_literal()) {
            (DataType::Decimal128(..), _) if has_float => &DataType::Float64,
            (DataType::Utf8, Some(_)) if let Some(timestamp) = timestamp => timestamp,
            _ => continue,
        };
        // Casting a literal through its digits yields the nearest float.
        let digits = operand.as_literal().and_then(|literal| literal.cast_to(&DataType::Utf8).ok());
        *operand = cast(digits.map_or_else(|| operand.clone(), lit), wanted.clone());
    }
}

/// Rewrites a division in which one side is a decimal and the other is not a float.
///
/// Arrow truncates a quotient at the dividend's scale plus four, which is too few digits. It first
/// shifts the dividend by those four digits and by the divisor's scale, which may overflow 128
/// bits.
fn divide_decimals(
    (left, dividend): (&Expr, DataType),
    (right, divisor): (&Expr, DataType),
) -> Option<Expr> {
    use DataType::{Decimal128, Decimal256};
    let (precision, scale) = match (dividend, &divisor) {
        (_, divisor) if divisor.is_floating() => return None,
        (Decimal128(precision, scale @ ..=10), _) => (precision + 8, scale + 8),
        (Decimal128(precision, scale), _) => (precision, scale),
        (whole, Decimal128(..)) if whole.is_integer() => (28, 8),
        _ => return None,
    };
    let (shift, wide) = match divisor {
        Decimal128(precision, scale) => (scale, cast(right.clone(), Decimal256(precision, scale))),
        _ => (0, right.clone()),
    };
    Some(if precision as i8 + 4 + shift <= 38 {
        cast(left.clone(), Decimal128(precision, scale)) / right.clone()
    } else {
        cast(
            cast(left.clone(), Decimal256(precision, scale)) / wide,
            Decimal128(38, 38.min(scale + 4)),
        )
    })
}

impl FunctionRewrite for Coercion {
    fn name(&self) -> &str {
        "coercion"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let type_of = |operand: &Expr| operand.get_type(schema).unwrap_or(DataType::Null);
        let is_instant = |ty: &DataType| matches!(ty, DataType::Timestamp(..));
        let conversion = match &expr {
            Expr::Cast(cast) => Some((&*cast.expr, cast.field.data_type())),
            Expr::TryCast(cast) => Some((&*cast.expr, cast.field.data_type())),
            _ => None,
        };
        if let Some((value, to)) = conversion {
            let from = type_of(value);
            if (from.is_numeric() && is_instant(to)) || (is_instant(&from) && to.is_numeric()) {
                return plan_err!(
                    "a cast between a number and a timestamp has no unit: use to_timestamp_seconds, to_timestamp_millis or to_unixtime"
                );
            }
            if let (DataType::Timestamp(unit, _), true) = (from, to.is_string()) {
                let text =
                    cast(cast(value.clone(), DataType::Timestamp(unit, None)), DataType::Utf8);
                return Ok(Transformed::yes(replace(text, lit("T"), lit(" "))));
            }
        }
        match &mut expr {
            Expr::BinaryExpr(binary) if binary.op.is_logic_operator() => {
                return Ok(Transformed::no(expr));
            }
            Expr::BinaryExpr(binary) if binary.op == Operator::Divide => {
                match divide_decimals(
                    (&binary.left, type_of(&binary.left)),
                    (&binary.right, type_of(&binary.right)),
                ) {
                    Some(exact) => expr = exact,
                    None => unify(&mut expr, &type_of),
                }
            }
            Expr::Exists(test) => membership::check_exists(&test.subquery.subquery)?,
            Expr::InSubquery(test) => expr = membership::prepare_in_subquery(test)?,
            Expr::ScalarFunction(call)
                if let (OPAQUE, [Expr::InSubquery(test)]) = (call.name(), &call.args[..]) =>
            {
                expr = membership::make_null_aware(test)?;
            }
            Expr::ScalarFunction(call) if call.name() == "concat_ws" && !call.args.is_empty() => {
                let separator = call.args[0].clone();
                for list in call
                    .args
                    .iter_mut()
                    .filter(|argument| matches!(type_of(argument), DataType::List(_)))
                {
                    *list = array_to_string(list.clone(), separator.clone());
                }
            }
            Expr::ScalarFunction(call)
                if call.name() == "array_element" && call.args.get(1) == Some(&lit(0_i64)) =>
            {
                return plan_err!("the elements of an array count from 1, as in Flink");
            }
            // DataFusion's `cardinality` counts the leaves of nested arrays.
            Expr::ScalarFunction(call) if call.name() == "cardinality" => {
                if let [list] = &call.args[..]
                    && let DataType::List(item) = type_of(list)
                    && item.data_type().is_nested()
                {
                    expr = array_length(list.clone());
                }
            }
            Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Plus | Operator::Minus) => {
                interval::keep_hours(binary, &type_of);
                unify(&mut expr, &type_of);
            }
            // The result's type depends on the number of places, which DataFusion cannot read
            // through a cast.
            Expr::ScalarFunction(call) if call.name() == "round" => {
                if let [_, Expr::Literal(places, _)] = &mut call.args[..] {
                    *places = places.cast_to(&DataType::Int32)?;
                }
            }
            // An integer literal is a long, but a map's keys may be ints.
            Expr::ScalarFunction(call) if call.name() == "get_field" => {
                if let [map, Expr::Literal(key, _)] = &mut call.args[..]
                    && let DataType::Map(entry, _) = type_of(map)
                    && let DataType::Struct(pair) = entry.data_type()
                {
                    *key = key.cast_to(pair[0].data_type())?;
                }
            }
            other => unify(other, &type_of),
        }
        Ok(Transformed::yes(expr))
    }
}
