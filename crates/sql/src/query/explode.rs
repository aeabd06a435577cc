//! Flink's `CROSS JOIN UNNEST` and Spark's `LATERAL VIEW explode`, which DataFusion cannot run as
//! joins. Both are rewritten to `unnest` in a subquery.

use std::ops::ControlFlow;

use calve_core::Result;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, LateralView, Select, Spanned, TableFactor,
    visit_expressions_mut,
};

use super::functions::arguments;
use super::{alias, alias_of, derived, quoted};
use crate::error::refusal;

/// An array that is expanded to one row for each element.
struct Explosion {
    array: Expr,
    /// The alias of the table of elements.
    table: Option<Ident>,
    /// The name of the column of elements.
    column: Ident,
}

pub(super) fn flatten(select: &mut Select) -> Result<()> {
    let mut explosions = Vec::new();
    let is_unnest = |factor: &TableFactor| matches!(factor, TableFactor::UNNEST { .. });
    let Some((first, others)) = select.from.split_first() else { return Ok(()) };
    let is_cross =
        |join: &JoinOperator| matches!(join, JoinOperator::CrossJoin(JoinConstraint::None));
    if !first.joins.iter().all(|join| is_unnest(&join.relation) && is_cross(&join.join_operator))
        || !others.iter().all(|other| is_unnest(&other.relation) && other.joins.is_empty())
    {
        return Ok(());
    }
    let joined = first.joins.iter().map(|join| &join.relation);
    for factor in joined.chain(others.iter().map(|other| &other.relation)) {
        explosions.push(parse_unnest(factor)?);
    }
    for view in std::mem::take(&mut select.lateral_views) {
        explosions.push(parse_lateral_view(view)?);
    }
    select.from.truncate(1);
    select.from[0].joins.clear();
    let name = alias_of(&select.from[0].relation).cloned().unwrap_or_else(|| quoted("exploded"));
    let tables = Vec::from_iter(explosions.iter().filter_map(|explosion| explosion.table.clone()));
    for Explosion { array, column, .. } in explosions {
        let from = &mut select.from[0].relation;
        let all = format!("*, unnest($1) AS {}", quoted(&column.value));
        *from = derived(&all, &[array], from.clone(), alias(name.clone()))?;
    }
    if !tables.is_empty() {
        let _ = visit_expressions_mut(select, |expr| {
            if let Expr::CompoundIdentifier(parts) = expr
                && tables.iter().any(|table| table.value.eq_ignore_ascii_case(&parts[0].value))
            {
                parts[0].value.clone_from(&name.value);
            }
            ControlFlow::<()>::Continue(())
        });
    }
    Ok(())
}

fn parse_unnest(factor: &TableFactor) -> Result<Explosion> {
    if let TableFactor::UNNEST {
        alias: Some(alias),
        array_exprs,
        with_offset: false,
        with_ordinality: false,
        ..
    } = factor
        && let ([array], [column]) = (&array_exprs[..], &alias.columns[..])
    {
        let table = Some(alias.name.clone());
        return Ok(Explosion { array: array.clone(), table, column: column.name.clone() });
    }
    Err(refusal(factor.span().start, "this form of UNNEST")
        .with_hint("Write UNNEST(array) AS t (element)."))
}

fn parse_lateral_view(view: LateralView) -> Result<Explosion> {
    if let (Expr::Function(call), [column], false) =
        (&view.lateral_view, &view.lateral_col_alias[..], view.outer)
        && call.name.to_string().eq_ignore_ascii_case("explode")
        && let Some([array]) = arguments(call).as_deref()
    {
        let table = view.lateral_view_name.0.first().and_then(|part| part.as_ident());
        return Ok(Explosion {
            array: array.clone(),
            table: table.cloned(),
            column: column.clone(),
        });
    }
    Err(refusal(view.lateral_view.span().start, "this form of LATERAL VIEW")
        .with_hint("Write LATERAL VIEW explode(array) t AS element."))
}
