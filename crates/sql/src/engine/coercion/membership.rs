//! Rewrites `IN (SELECT …)` and `EXISTS` into forms that DataFusion can turn into joins.
//!
//! The rewrite works on the plan, since only the plan shows which columns belong to the outer
//! query.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, ScalarValue, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, cast,
    exists, ident, in_subquery, lit, scalar_subquery,
};

use crate::engine::opaque;

/// The alias of a subquery's only column. DataFusion would confuse some other names with the
/// columns of the subquery's input.
const VALUE: &str = "calve:value";

/// Returns `test` with its subquery's column renamed to [`VALUE`], or as a comparison if the
/// subquery has exactly one row.
pub(super) fn prepare_in_subquery(test: &InSubquery) -> Result<Expr> {
    let mut rows = &test.subquery.subquery;
    while let LogicalPlan::Distinct(Distinct::All(all)) = &**rows {
        rows = all;
    }
    let (column, input) = match &**rows {
        LogicalPlan::Projection(projection) => {
            (projection.expr[0].clone().unalias(), &projection.input)
        }
        other => (Column::from(other.schema().qualified_field(0)).into(), rows),
    };
    let rows = LogicalPlanBuilder::from(input.clone()).project([column.alias(VALUE)])?.build()?;
    let rows = Arc::new(rows);
    let is_one_row = matches!(&**input, LogicalPlan::Aggregate(aggregate)
        if aggregate.group_expr.is_empty() && can_join(&aggregate.input));
    if can_join(&rows) {
        let mut test = test.clone();
        test.subquery.subquery = rows;
        Ok(Expr::InSubquery(test))
    } else if is_one_row {
        let found = Expr::clone(&test.expr).eq(scalar_subquery(rows));
        Ok(if test.negated { !found } else { found })
    } else {
        not_impl_err!("this kind of correlated subquery after IN")
    }
}

/// Rejects an `EXISTS` subquery that DataFusion would join wrongly.
pub(super) fn check_exists(rows: &LogicalPlan) -> Result<()> {
    use LogicalPlan as P;
    let refusal = || not_impl_err!("this kind of correlated subquery after EXISTS");
    match rows {
        P::Projection(projection) => check_exists(&projection.input),
        P::SubqueryAlias(_) | P::Distinct(_) | P::Window(_) => {
            rows.inputs().into_iter().try_for_each(check_exists)
        }
        P::Limit(limit) if matches!(limit.get_skip_type()?, SkipType::Literal(0)) => {
            check_exists(&limit.input)
        }
        P::Filter(having)
            if let P::Aggregate(groups) = &*having.input
                && groups.group_expr.is_empty()
                && split_conjunction(&having.predicate)
                    .into_iter()
                    .any(|condition| fails_on_no_rows(condition, groups)) =>
        {
            if can_join(&groups.input) { Ok(()) } else { refusal() }
        }
        _ if can_join(rows) => Ok(()),
        _ => refusal(),
    }
}

/// Whether `test` is certain to fail on the aggregates of an empty input, a case that DataFusion
/// never evaluates.
fn fails_on_no_rows(test: &Expr, groups: &Aggregate) -> bool {
    let Expr::BinaryExpr(test) = test else { return false };
    let at = test.left.try_as_col().and_then(|column| groups.schema.maybe_index_of_column(column));
    let Some(Expr::AggregateFunction(call)) = at.map(|at| groups.aggr_expr[at].clone().unalias())
    else {
        return false;
    };
    match (call.func.name(), test.op, test.right.as_literal()) {
        ("count", Operator::Gt, Some(ScalarValue::Int64(Some(0..)))) => true,
        ("count", Operator::GtEq | Operator::Eq, Some(ScalarValue::Int64(Some(1..)))) => true,
        ("sum" | "avg" | "min" | "max", op, _) => op.returns_null_on_null(),
        _ => false,
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

/// Whether the filters of `plan` that refer to outer columns give the same result when they are
/// applied last, which is where DataFusion applies them.
fn can_join(plan: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    let lets_filters_move_up = match plan {
        P::Filter(_) => true,
        _ if plan.contains_outer_reference() => false,
        P::Projection(_) | P::SubqueryAlias(_) | P::Distinct(Distinct::All(_)) => true,
        P::Join(join) => match join.join_type {
            JoinType::Left => !is_correlated(&join.right),
            JoinType::Right => !is_correlated(&join.left),
            other => other == JoinType::Inner,
        },
        P::Aggregate(aggregate) => {
            !matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_), ..])
        }
        _ => false,
    };
    !is_correlated(plan) || (lets_filters_move_up && plan.inputs().into_iter().all(can_join))
}

/// Makes a test from [`prepare_in_subquery`] return null where SQL requires null. DataFusion's
/// joins return false in those cases.
pub(super) fn make_null_aware(test: &InSubquery) -> Result<Expr> {
    let value = Expr::clone(&test.expr);
    let rows = &test.subquery.subquery;
    let from = LogicalPlanBuilder::from(rows.clone());
    let is_null = ident(VALUE).is_null();
    let is_unknown = if is_correlated(rows) {
        let nulls = from.filter(is_null)?.build()?;
        let any = exists(nulls.into()).or(value.clone().is_null().and(exists(rows.clone())));
        // These always-true terms keep the outer columns in use, because DataFusion cannot drop
        // them from the result of a nested-loop mark join.
        let kept = rows.all_out_ref_exprs().into_iter().filter_map(|term| match term {
            Expr::OuterReferenceColumn(_, column) => Some(Expr::Column(column).is_null()),
            _ => None,
        });
        kept.map(|term| opaque::function().call(vec![term]).is_not_null()).fold(any, Expr::and)
    } else {
        // This takes one pass, where `EXISTS` would be a nested loop. The maximum of no rows is
        // null.
        let number = |test| cast(test, DataType::Int32);
        let nulls = from.aggregate(Vec::<Expr>::new(), [max(number(is_null))])?.build()?;
        (scalar_subquery(nulls.into()) + number(value.clone().is_null())).gt(lit(0)).is_true()
    };
    let found = in_subquery(value, rows.clone()).is_true();
    let found = found.or(lit(ScalarValue::Boolean(None)).and(is_unknown));
    Ok(if test.negated { !found } else { found })
}
