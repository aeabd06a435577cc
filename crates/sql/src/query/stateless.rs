//! Rejects a query in which the result for a row depends on other rows.

use std::ops::ControlFlow;

use calve_core::{Error, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Query, Select, SetExpr, Spanned, TableFactor, Visit, Visitor,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::to_result;
use crate::engine::is_aggregate;
use crate::error::Place;

pub(crate) fn check_stateless(query: &Query) -> Result<()> {
    to_result(query.visit(&mut StatelessCheck))
}

fn needs_state(at: Location, what: &str) -> ControlFlow<Error> {
    let error = Error::unsupported(format!(
        "{what} needs state across batches, which a stream does not keep"
    ));
    let hint = "A stream can project, filter, cast, compute and explode. Load it into a table, and query that table for the rest.";
    ControlFlow::Break(error.with_hint(hint).placed(at))
}

struct StatelessCheck;

impl Visitor for StatelessCheck {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        match (&query.order_by, &query.limit_clause, &*query.body) {
            (Some(order), ..) => needs_state(order.span().start, "ORDER BY"),
            (_, Some(limit), _) => needs_state(limit.span().start, "LIMIT"),
            _ if query.fetch.is_some() => needs_state(query.span().start, "FETCH"),
            (.., SetExpr::SetOperation { op, right, .. }) => {
                let error = Error::unsupported(format!("{op} is not supported in a stream"));
                ControlFlow::Break(error.placed(right.span().start))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        let joined = select.from.iter().flat_map(|from| &from.joins).map(|join| &join.relation);
        let mut others = joined.chain(select.from.iter().skip(1).map(|from| &from.relation));
        let is_grouped =
            !matches!(&select.group_by, GroupByExpr::Expressions(by, _) if by.is_empty());
        let at = select.select_token.0.span.start;
        match others.find(|factor| !matches!(factor, TableFactor::UNNEST { .. })) {
            Some(factor) => needs_state(factor.span().start, "a join"),
            None if is_grouped => {
                needs_state(select.group_by.span().start, "an aggregate with GROUP BY")
            }
            None if select.having.is_some() => needs_state(at, "an aggregate with HAVING"),
            None if select.distinct.is_some() => needs_state(at, "DISTINCT"),
            None => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Error> {
        match factor {
            TableFactor::TableFunction { expr, .. } => needs_state(expr.span().start, "a window"),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        let what = match expr {
            Expr::Function(call) if call.over.is_some() => {
                format!("the window function {}", call.name)
            }
            Expr::Function(call) if is_aggregate(&call.name.to_string().to_lowercase()) => {
                format!("the aggregate {}", call.name)
            }
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => {
                "a subquery, which is a join,".to_owned()
            }
            _ => return ControlFlow::Continue(()),
        };
        needs_state(expr.span().start, &what)
    }
}
