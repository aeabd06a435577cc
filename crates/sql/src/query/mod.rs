//! Rewrites the syntax tree of a query, before DataFusion plans it.

mod clauses;
mod explode;
mod functions;
mod membership;
mod patterns;
mod relations;
mod spelling;
mod stateless;

use std::ops::ControlFlow;

use calve_core::{Error, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, Query, Select, SetExpr, TableAlias, TableFactor, Value, VisitMut,
    VisitorMut,
};
pub(crate) use relations::{Relation, take_relations};
pub(crate) use spelling::Spelling;
pub(crate) use stateless::check_stateless;

/// Rejects what DataFusion would ignore, and translates Flink's and Spark's syntax to DataFusion's.
pub(crate) fn translate(query: &mut Query, is_stream: bool) -> Result<()> {
    struct Translator {
        is_stream: bool,
        membership: membership::Membership,
    }

    impl VisitorMut for Translator {
        type Break = Error;

        fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
            to_control_flow(clauses::check_query(query))
        }

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
            clauses::name_columns(select, self.is_stream);
            let flattened = clauses::check_select(select).and_then(|()| explode::flatten(select));
            self.membership.collect_safe_tests(select);
            to_control_flow(flattened)
        }

        fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
            to_control_flow(
                self.membership.wrap_unsafe_test(expr).and_then(|()| functions::translate(expr)),
            )
        }
    }

    to_result(query.visit(&mut Translator { is_stream, membership: Default::default() }))
}

fn to_control_flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn to_result(flow: ControlFlow<Error>) -> Result<()> {
    flow.break_value().map_or(Ok(()), Err)
}

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

pub(crate) fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

pub(crate) fn alias(name: Ident) -> Option<TableAlias> {
    Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None })
}

/// Returns a reference to the query's input that is called `name`.
pub(crate) fn input(name: &str, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Table {
        name: ObjectName::from(vec![quoted(name)]),
        alias,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

/// Returns the body of a query that Calve generated, which is a single `SELECT`.
pub(crate) fn body(query: &mut Query) -> Result<&mut Select> {
    match &mut *query.body {
        SetExpr::Select(select) => Ok(select),
        _ => Err(Error::internal("a query is not a SELECT")),
    }
}

/// Builds `(SELECT projection FROM from) AS alias`. `arguments` fill the placeholders in
/// `projection`.
pub(crate) fn derived(
    projection: &str,
    arguments: &[Expr],
    from: TableFactor,
    alias: Option<TableAlias>,
) -> Result<TableFactor> {
    let mut subquery = crate::syntax::query(&format!("SELECT {projection} FROM t"), arguments)?;
    body(&mut subquery)?.from[0].relation = from;
    Ok(TableFactor::Derived { lateral: false, subquery, alias, sample: None })
}

/// The alias of a table or of a subquery.
pub(crate) fn alias_of(factor: &TableFactor) -> Option<&Ident> {
    match factor {
        TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } => {
            alias.as_ref().map(|alias| &alias.name)
        }
        _ => None,
    }
}
