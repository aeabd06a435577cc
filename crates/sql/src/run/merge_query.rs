//! The query that finds the rows of a `MERGE`, an `UPDATE` or a `DELETE`, and their new values.
//!
//! The query joins the source to the table. It returns each row's scan task and position, the
//! number of the first clause that applies to the row, and the values that each clause would write.
//! A value is computed only for the rows of its own clause.

use std::ops::ControlFlow;

use calve_core::Result;
use calve_core::iceberg::spec::{NestedFieldRef, Type};
use calve_core::schema::find_field;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, Query, TableFactor, visit_expressions_mut,
    visit_relations,
};

use super::resolve_fields;
use crate::engine::OPAQUE;
use crate::error::mistake;
use crate::query::{alias, alias_of, body, derived, input, quoted, text};
use crate::syntax::{Action, Change, Clause, When, expression};

/// The name by which the query reads the target table.
pub(super) const TARGET: &str = "calve:target";

/// The columns that locate a row. They are the last two columns of the target table, and the first
/// two of the result. The result's third column is the clause's number.
pub(super) const ROW_POSITION: [&str; 2] = ["calve:task", "calve:position"];

const HAS_SOURCE: &str = "calve:source";

/// What one clause writes: columns of the table, and the column of the result that holds each.
#[derive(Default)]
pub(super) struct WrittenColumns {
    pub fields: Vec<NestedFieldRef>,
    pub columns: Vec<usize>,
}

pub(super) struct MergeQuery {
    pub query: Query,
    /// What each clause writes, in the order of the clauses.
    pub written: Vec<WrittenColumns>,
}

struct Builder<'a> {
    change: &'a Change,
    fields: &'a [NestedFieldRef],
    source: Ident,
    items: Vec<Expr>,
}

fn column(table: &Ident, name: &str) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), Ident { span: table.span, ..quoted(name) }])
}

/// Builds the query. `fields` are the table's columns, and `row_id` is the row lineage column, which
/// exists from format v3 on.
pub(super) fn build_merge_query(
    change: &Change,
    fields: &[NestedFieldRef],
    row_id: Option<&NestedFieldRef>,
) -> Result<MergeQuery> {
    let named = |factor: &TableFactor| match factor {
        TableFactor::Table { name, alias: None, .. } => name.0.last()?.as_ident().cloned(),
        other => alias_of(other).cloned(),
    };
    let source = change.source.as_ref().and_then(named);
    let source = Ident { quote_style: Some('`'), ..source.unwrap_or_else(|| quoted("source")) };
    let items = ROW_POSITION.map(|name| column(&change.alias, name)).into();
    let mut builder = Builder { change, fields, source, items };
    builder.items.push(builder.build_clause_number()?);
    let per_clause = change
        .clauses
        .iter()
        .enumerate()
        .map(|(number, clause)| builder.add_clause_values(number, clause, row_id));
    let written = per_clause.collect::<Result<_>>()?;
    Ok(MergeQuery { query: builder.build_query()?, written })
}

impl Builder<'_> {
    fn has_clause(&self, when: When) -> bool {
        self.change.clauses.iter().any(|clause| clause.when == when)
    }

    /// Qualifies the bare columns of `expr` for a `NOT MATCHED` clause, which sees only one side of
    /// the join.
    fn qualify_columns(&self, mut expr: Expr, when: When) -> Result<Expr> {
        let (side, other) = match when {
            When::Matched => return Ok(expr),
            When::NotMatched => (&self.source, &self.change.alias),
            When::NotMatchedBySource => (&self.change.alias, &self.source),
        };
        if visit_relations(&expr, |_| ControlFlow::Break(())).is_break() {
            return Ok(expr);
        }
        let is_column = |name: &Ident| {
            find_field(self.fields.iter().map(|field| field.name.as_str()), &name.value).is_some()
        };
        let unseen = visit_expressions_mut(&mut expr, |node| {
            match node {
                Expr::Identifier(name) if is_column(name) => {
                    *node = Expr::CompoundIdentifier(vec![
                        Ident { span: name.span, ..side.clone() },
                        name.clone(),
                    ]);
                }
                Expr::CompoundIdentifier(parts)
                    if parts[0].value.eq_ignore_ascii_case(&other.value) =>
                {
                    let message = format!("{} has no row in this clause", other.value);
                    return ControlFlow::Break(mistake(parts[0].span.start, message));
                }
                _ => {}
            }
            ControlFlow::Continue(())
        });
        unseen.break_value().map_or(Ok(expr), Err)
    }

    /// Builds the expression for the number of the first clause that applies to a row. A clause's
    /// condition is tested only on the rows of its kind that no earlier clause has taken.
    fn build_clause_number(&self) -> Result<Expr> {
        let mut arguments = vec![self.items[0].clone(), column(&self.source, HAS_SOURCE)];
        let mut template = String::new();
        let kinds = [
            (When::NotMatched, "$1 IS NULL"),
            (When::NotMatchedBySource, "$2 IS NULL"),
            (When::Matched, "true"),
        ];
        for (when, test) in kinds.into_iter().filter(|(when, _)| self.has_clause(*when)) {
            let mut choice = String::new();
            let mut is_closed = false;
            for (number, clause) in
                self.change.clauses.iter().enumerate().filter(|(_, clause)| clause.when == when)
            {
                if std::mem::replace(&mut is_closed, clause.condition.is_none()) {
                    return Err(mistake(
                        clause.at,
                        "this clause cannot be reached: an earlier one has no condition",
                    ));
                }
                arguments.push(match &clause.condition {
                    Some(condition) => self.qualify_columns(condition.clone(), when)?,
                    None => expression("true", &[])?,
                });
                choice += &format!(" WHEN ${} THEN {number}", arguments.len());
            }
            template += &format!(" WHEN {test} THEN CASE{choice} END");
        }
        expression(&format!("{OPAQUE}(CASE{template} END)"), &arguments)
    }

    fn add_clause_values(
        &mut self,
        number: usize,
        clause: &Clause,
        row_id: Option<&NestedFieldRef>,
    ) -> Result<WrittenColumns> {
        let alias = &self.change.alias;
        let mut fields = self.fields.to_vec();
        let mut values = match &clause.action {
            Action::Delete => return Ok(WrittenColumns::default()),
            Action::TakeSource => {
                fields.iter().map(|field| column(&self.source, &field.name)).collect()
            }
            Action::Insert(names, values) => {
                if !names.is_empty() {
                    fields = resolve_fields(self.fields, names)?;
                }
                values
                    .iter()
                    .map(|value| self.qualify_columns(value.clone(), clause.when))
                    .collect::<Result<_>>()?
            }
            Action::Update(assignments) => {
                let assignments = assignments.iter().map(|(name, value)| {
                    let is_qualified =
                        name.0.len() > 1 && name.0[0].value.eq_ignore_ascii_case(&alias.value);
                    Ok((
                        &name.0[usize::from(is_qualified)..],
                        self.qualify_columns(value.clone(), clause.when)?,
                    ))
                });
                apply_assignments(
                    self.fields,
                    std::slice::from_ref(alias),
                    assignments.collect::<Result<_>>()?,
                )?
            }
        };
        if values.len() != fields.len() {
            return Err(mistake(
                clause.at,
                format!("{} values are given for {} columns", values.len(), fields.len()),
            ));
        }
        if let Some(row_id) = row_id.filter(|_| clause.when != When::NotMatched) {
            fields.push(row_id.clone());
            values.push(column(alias, &row_id.name));
        }
        let columns =
            values.into_iter().map(|value| self.add_item(number, value)).collect::<Result<_>>()?;
        Ok(WrittenColumns { fields, columns })
    }

    /// Adds `value` to the result for the rows of clause `number`, and returns its column index.
    fn add_item(&mut self, number: usize, mut value: Expr) -> Result<usize> {
        let cannot_fail =
            matches!(value, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_));
        if !cannot_fail && self.change.source.is_some() {
            value = expression(
                &format!("CASE WHEN $1 = {number} THEN $2 END"),
                &[self.items[2].clone(), value],
            )?;
        }
        Ok(self.items.iter().position(|known| cannot_fail && *known == value).unwrap_or_else(
            || {
                self.items.push(value);
                self.items.len() - 1
            },
        ))
    }

    fn build_query(&self) -> Result<Query> {
        let items = Vec::from_iter((1..=self.items.len()).map(|n| format!("${n} AS `calve:{n}`")));
        let mut query =
            crate::syntax::query(&format!("SELECT {} FROM t", items.join(", ")), &self.items)?;
        let select = body(&mut query)?;
        let target = input(TARGET, alias(self.change.alias.clone()));
        let (Some(mut source), Some(on)) =
            (self.change.source.clone(), self.change.condition.clone())
        else {
            select.from[0].relation = target;
            select.selection = self.change.condition.clone();
            return Ok(*query);
        };
        if self.has_clause(When::NotMatchedBySource) || alias_of(&source).is_none() {
            let projection = format!("*, true AS `{HAS_SOURCE}`");
            source = derived(&projection, &[], source, alias(self.source.clone()))?;
        }
        let join =
            match (self.has_clause(When::NotMatched), self.has_clause(When::NotMatchedBySource)) {
                (false, false) => JoinOperator::Inner,
                (true, false) => JoinOperator::LeftOuter,
                (false, true) => JoinOperator::RightOuter,
                (true, true) => JoinOperator::FullOuter,
            };
        select.from[0].relation = source;
        let join_operator = join(JoinConstraint::On(on));
        select.from[0].joins.push(Join { relation: target, global: false, join_operator });
        Ok(*query)
    }
}

/// Returns the value of each of `fields` after `assignments`. The fields are at `path`, and the
/// names in `assignments` are relative to `path`.
fn apply_assignments(
    fields: &[NestedFieldRef],
    path: &[Ident],
    assignments: Vec<(&[Ident], Expr)>,
) -> Result<Vec<Expr>> {
    let mut by_field = vec![Vec::new(); fields.len()];
    for (name, value) in assignments {
        let field = resolve_fields(fields, [&name[0]])?.swap_remove(0);
        by_field[fields.iter().take_while(|other| **other != field).count()].push((name, value));
    }
    let value = |(field, mut to_field): (&NestedFieldRef, Vec<(&[Ident], Expr)>)| {
        let path = [path, &[quoted(&field.name)]].concat();
        let Some(at) = to_field.last().map(|(name, _)| name[0].span.start) else {
            return Ok(Expr::CompoundIdentifier(path));
        };
        match (&*field.field_type, to_field.iter().any(|(name, _)| name.len() == 1)) {
            (_, true) if to_field.len() == 1 => Ok(to_field.swap_remove(0).1),
            (_, true) => {
                Err(mistake(at, format!("there are two values for column {:?}", field.name)))
            }
            (Type::Struct(inner), false) => {
                let below = to_field.into_iter().map(|(name, value)| (&name[1..], value)).collect();
                let pairs =
                    inner.fields().iter().zip(apply_assignments(inner.fields(), &path, below)?);
                let arguments =
                    Vec::from_iter(pairs.flat_map(|(child, value)| [text(&child.name), value]));
                let placeholders = Vec::from_iter((1..=arguments.len()).map(|n| format!("${n}")));
                expression(&format!("named_struct({})", placeholders.join(", ")), &arguments)
            }
            _ => Err(mistake(at, format!("column {:?} is not a struct", field.name))),
        }
    };
    fields.iter().zip(by_field).map(value).collect()
}
