//! Rejects the clauses of a query that DataFusion would ignore, and names the query's columns.

use std::collections::HashSet;

use calve_core::Result;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, LimitClause, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr,
    SetOperator, SetQuantifier,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::quoted;
use crate::error::refusal;
use crate::syntax::expression;

pub(super) fn reject_clauses(at: Location, clauses: &[(bool, &str)]) -> Result<()> {
    let found = clauses.iter().find(|(is_there, _)| *is_there);
    found.map_or(Ok(()), |(_, name)| Err(refusal(at, name)))
}

/// Rejects the unsupported clauses of `query`, and turns `FETCH FIRST` into a limit.
pub(super) fn check_query(query: &mut Query) -> Result<()> {
    if let Some(fetch) = query
        .fetch
        .take_if(|fetch| !fetch.with_ties && !fetch.percent && query.limit_clause.is_none())
    {
        let limit = Some(fetch.quantity.map_or_else(|| expression("1", &[]), Ok)?);
        query.limit_clause =
            Some(LimitClause::LimitOffset { limit, offset: None, limit_by: Vec::new() });
    }
    order_by_position(query)?;
    let mut bodies = vec![&*query.body];
    let mut counts_rows = false;
    while let Some(body) = bodies.pop() {
        if let SetExpr::SetOperation { op, set_quantifier, left, right } = body {
            counts_rows |= *op != SetOperator::Union && *set_quantifier == SetQuantifier::All;
            bodies.extend([&**left, &**right]);
        }
    }
    let clauses = [
        (counts_rows, "ALL after EXCEPT or INTERSECT"),
        (!query.locks.is_empty(), "FOR UPDATE"),
        (query.for_clause.is_some(), "FOR after a query"),
        (query.settings.is_some(), "SETTINGS"),
        (query.format_clause.is_some(), "FORMAT"),
    ];
    reject_clauses(Location::empty(), &clauses)
}

pub(super) fn check_select(select: &Select) -> Result<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    let clauses = [
        (select.into.is_some(), "SELECT INTO"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!modifiers.is_empty(), "GROUP BY … WITH"),
    ];
    reject_clauses(select.select_token.0.span.start, &clauses)
}

/// Names each computed column after its text, and adds a suffix to a name that is taken. In a
/// stream, a cast column keeps its name, since there is no `ORDER BY` that could confuse the cast
/// with the original column.
pub(super) fn name_columns(select: &mut Select, is_stream: bool) {
    let mut taken = HashSet::new();
    let plain = |expr: &Expr| match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()),
        _ => None,
    };
    for item in &mut select.projection {
        let (expr, name) = match &*item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone()),
            SelectItem::UnnamedExpr(expr @ Expr::Cast { expr: inner, .. }) if is_stream => {
                (expr, plain(inner).unwrap_or_else(|| expr.to_string()))
            }
            SelectItem::UnnamedExpr(expr) => {
                (expr, plain(expr).unwrap_or_else(|| expr.to_string()))
            }
            _ => continue,
        };
        let mut names = [name.clone()].into_iter().chain((1..).map(|n| format!("{name}_{n}")));
        let free = names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
        let is_named = matches!(
            item,
            SelectItem::ExprWithAlias { .. } | SelectItem::UnnamedExpr(Expr::Identifier(_))
        );
        if free != name || !is_named {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(&free) };
        }
    }
}

/// Replaces `ORDER BY` expressions by column positions. After `DISTINCT`, DataFusion does not find
/// an expression among aliased columns.
fn order_by_position(query: &mut Query) -> Result<()> {
    let (Some(OrderBy { kind: OrderByKind::Expressions(terms), .. }), Some(select)) =
        (&mut query.order_by, query.body.as_select())
    else {
        return Ok(());
    };
    let columns = Vec::from_iter(select.projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }));
    let is_computed = |expr: &Expr| !matches!(expr, Expr::Identifier(_) | Expr::Value(_));
    for term in terms.iter_mut().filter(|term| select.distinct.is_some() && is_computed(&term.expr))
    {
        if let Some(at) = columns.iter().position(|column| **column == term.expr) {
            term.expr = expression(&(at + 1).to_string(), &[])?;
        }
    }
    Ok(())
}
