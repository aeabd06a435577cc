//! `IN`, where DataFusion would take a null for false.
//!
//! It merges two lists of one column without regard to nulls. And it minds the nulls of a subquery
//! in only some forms of `NOT IN`, so a test is left to it only where null and false are the same.

use std::collections::HashSet;
use std::ops::ControlFlow;

use calve_core::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, Select, SelectItem, TableAliasColumnDef, TableFactor,
    visit_expressions,
};

use super::{alias, alias_of, body, quoted};
use crate::engine::OPAQUE;
use crate::syntax::{expression, query};

/// The addresses of the tests that are right as they stand.
#[derive(Default)]
pub(super) struct Membership(HashSet<usize>);

impl Membership {
    pub fn note(&mut self, select: &Select) {
        let mut pending = Vec::from_iter(&select.selection);
        while let Some(expr) = pending.pop() {
            match expr {
                Expr::Nested(inner) => pending.push(inner),
                Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
                    pending.extend([&**left, &**right]);
                }
                Expr::InSubquery { negated: false, .. } => {
                    self.0.insert(std::ptr::from_ref(expr).addr());
                }
                _ => {}
            }
        }
    }

    pub fn mend(&mut self, expr: &mut Expr) -> Result<()> {
        let is_right = self.0.remove(&std::ptr::from_ref(expr).addr());
        *expr = match &*expr {
            Expr::InList { .. } => {
                expression(&format!("{OPAQUE}($1)"), std::slice::from_ref(expr))?
            }
            Expr::InSubquery { expr: value, subquery, negated } if !is_right => {
                let found = Expr::InSubquery {
                    expr: value.clone(),
                    subquery: subquery.clone(),
                    negated: false,
                };
                let is_unknown = match nulls_of_correlated(subquery)? {
                    Some(nulls) => {
                        let exists = |subquery| Expr::Exists { subquery, negated: false };
                        let parts = [exists(nulls), Expr::clone(value), exists(subquery.clone())];
                        expression("$1 OR ($2 IS NULL AND $3)", &parts)?
                    }
                    None => expression(
                        "$1 + CAST($2 IS NULL AS INT) > 1",
                        &[fullness(subquery)?, Expr::clone(value)],
                    )?,
                };
                let test = "($1 IS TRUE OR (NULL AND $2))";
                let test = if *negated { format!("NOT {test}") } else { test.to_owned() };
                expression(&test, &[found, is_unknown])?
            }
            _ => return Ok(()),
        };
        Ok(())
    }
}

/// 0 if `subquery` has no rows, 1 if it has no nulls, and 2 if it has some.
fn fullness(subquery: &Query) -> Result<Expr> {
    let mut counts = query(
        "SELECT CASE WHEN count(*) = 0 THEN 0 WHEN count(*) = count(`calve:value`) THEN 1 ELSE 2 END FROM t",
        &[],
    )?;
    let mut alias = alias(quoted("calve:values"));
    alias
        .iter_mut()
        .for_each(|own| own.columns.push(TableAliasColumnDef::from_name("calve:value")));
    let subquery = Box::new(subquery.clone());
    body(&mut counts)?.from[0].relation =
        TableFactor::Derived { lateral: false, subquery, alias, sample: None };
    Ok(Expr::Subquery(counts))
}

/// The null rows of a subquery that selects a column and names an outer table. DataFusion cannot
/// plan the [`fullness`] of such a one.
fn nulls_of_correlated(subquery: &Query) -> Result<Option<Box<Query>>> {
    let mut nulls = Box::new(subquery.clone());
    let Ok(Select { projection, from, selection: Some(filter), .. }) = body(&mut nulls) else {
        return Ok(None);
    };
    let [SelectItem::UnnamedExpr(item) | SelectItem::ExprWithAlias { expr: item, .. }] =
        &projection[..]
    else {
        return Ok(None);
    };
    let tables = from
        .iter()
        .flat_map(|own| own.joins.iter().map(|join| &join.relation).chain([&own.relation]));
    let own = Vec::from_iter(tables.filter_map(alias_of));
    let outer = visit_expressions(filter, |expr| match expr {
        Expr::CompoundIdentifier(path)
            if own.iter().all(|name| !name.value.eq_ignore_ascii_case(&path[0].value)) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    let is_column = matches!(item, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    if outer.is_continue() || !is_column || subquery.limit_clause.is_some() {
        return Ok(None);
    }
    *filter = expression("$1 AND $2 IS NULL", &[filter.clone(), item.clone()])?;
    Ok(Some(nulls))
}
