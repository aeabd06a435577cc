//! Finds the tables that a query names, and replaces their names by generated ones.

use std::ops::ControlFlow;

use calve_core::{Error, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Spanned, TableFactor, TableVersion, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::clauses::reject_clauses;
use super::{alias, input, to_control_flow, to_result};
use crate::error::refusal;
use crate::syntax::{Name, Options};

/// A table as a query names it.
pub(crate) struct Relation {
    /// The generated name by which the query now refers to the table. It is unique in the query.
    pub input: String,
    pub name: Name,
    pub options: Options,
    /// The expression after `TIMESTAMP AS OF`.
    pub time: Option<Expr>,
}

type Expand<'a> = &'a dyn Fn(&Name, TableFactor) -> Result<TableFactor>;

struct Finder<'a> {
    found: Vec<Relation>,
    /// The name of each `WITH` query, and where it comes into scope.
    ctes: Vec<(String, Location)>,
    expand: Expand<'a>,
}

/// Replaces the table names in `query`, and returns the tables. `expand` may wrap each table in a
/// subquery.
pub(crate) fn take_relations(query: &mut Query, expand: Expand<'_>) -> Result<Vec<Relation>> {
    let mut finder = Finder { found: Vec::new(), ctes: Vec::new(), expand };
    to_result(query.visit(&mut finder)).map(|()| finder.found)
}

impl VisitorMut for Finder<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let Some(with) = &query.with else { return ControlFlow::Continue(()) };
        self.ctes.extend(with.cte_tables.iter().map(|cte| {
            let start =
                if with.recursive { cte.alias.name.span } else { cte.closing_paren_token.0.span };
            (cte.alias.name.value.to_lowercase(), start.start)
        }));
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        to_control_flow(self.replace_table(factor))
    }
}

impl Finder<'_> {
    fn replace_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        if let TableFactor::Derived { sample: Some(_), subquery, .. } = factor {
            return Err(refusal(subquery.span().start, "TABLESAMPLE"));
        }
        let TableFactor::Table {
            name,
            alias: user_alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            sample,
            ..
        } = factor
        else {
            return Ok(());
        };
        let name = Name(name.0.iter().filter_map(|part| part.as_ident()).cloned().collect());
        if name.last().value.starts_with("calve:") {
            return Ok(());
        }
        let clauses = [
            (sample.is_some(), "TABLESAMPLE"),
            (!with_hints.is_empty(), "WITH after a table"),
            (*with_ordinality, "WITH ORDINALITY"),
            (!partitions.is_empty(), "PARTITION after a table in a query"),
        ];
        reject_clauses(name.at(), &clauses)?;
        let time = match version.clone() {
            Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time)) => {
                Some(time)
            }
            Some(other) => return Err(refusal(name.at(), other)),
            None => None,
        };
        let options = match args {
            Some(arguments) => Options::from_table_args(arguments)?,
            None => Some(Options::default()),
        };
        let lower = name.to_string().to_lowercase();
        let is_cte = self.ctes.iter().any(|(cte, from)| *cte == lower && *from < name.at());
        let Some(options) = options.filter(|_| !is_cte) else {
            let has_options = is_cte && args.is_some();
            return reject_clauses(
                name.at(),
                &[(time.is_some() || has_options, "an option of a query")],
            );
        };
        let input_name = format!("{name}#{}", self.found.len() + 1);
        let default_alias = Ident { quote_style: Some('`'), ..name.last().clone() };
        *factor = (self.expand)(
            &name,
            input(&input_name, user_alias.clone().or_else(|| alias(default_alias))),
        )?;
        self.found.push(Relation { input: input_name, name, options, time });
        Ok(())
    }
}
