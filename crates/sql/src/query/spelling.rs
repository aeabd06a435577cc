//! Makes names match case-insensitively. DataFusion can do that only by lowercasing every name.
//!
//! Names that differ only by case all get the spelling of the first column with that name, both in
//! the query and in its tables. Columns of one table that differ only by case keep their own
//! spellings.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart, Query,
    Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableAlias, TableFactor,
    VisitMut, VisitorMut, WildcardAdditionalOptions,
};

#[derive(Default)]
pub(crate) struct Spelling {
    /// The chosen spelling of each name, keyed by the name in lower case.
    chosen: HashMap<String, String>,
    exact: HashSet<String>,
    /// The names of fields inside columns, which cannot be respelled.
    nested: Vec<String>,
    /// The names of tables, in lower case. The identifier after a table's name is a column, and not
    /// a nested field.
    tables: HashSet<String>,
    /// The aliases of the result's columns, by their chosen spelling.
    written: HashMap<String, String>,
}

impl Spelling {
    pub fn new(tables: impl Iterator<Item = SchemaRef>) -> Self {
        let mut spelling = Self::default();
        for table in tables {
            let mut seen = HashMap::new();
            for field in table.fields() {
                let name = field.name();
                let lower = field.name().to_lowercase();
                if let Some(twin) = seen.insert(lower.clone(), name) {
                    spelling.exact.extend([twin.clone(), name.clone()]);
                }
                spelling.chosen.entry(lower).or_insert_with(|| name.clone());
                spelling.add_nested(field.data_type());
            }
        }
        spelling
    }

    fn add_nested(&mut self, ty: &DataType) {
        match ty {
            DataType::List(inner) | DataType::Map(inner, _) => self.add_nested(inner.data_type()),
            DataType::Struct(fields) => fields.iter().for_each(|field| {
                self.nested.push(field.name().clone());
                self.add_nested(field.data_type());
            }),
            _ => {}
        }
    }

    fn spelling_of<'a>(&'a self, name: &'a str) -> &'a str {
        let chosen = self.chosen.get(&name.to_lowercase()).filter(|_| !self.exact.contains(name));
        chosen.map_or(name, String::as_str)
    }

    pub fn respell(&self, table: &SchemaRef) -> SchemaRef {
        let field =
            |field: &Arc<Field>| Field::clone(field).with_name(self.spelling_of(field.name()));
        Arc::new(Schema::new(Vec::from_iter(table.fields().iter().map(field))))
    }

    /// Returns the name of a result column as the query wrote it.
    pub fn as_written(&self, name: &str) -> String {
        self.written.get(name).map_or(name, String::as_str).to_owned()
    }

    pub fn apply(&mut self, query: &mut Query) {
        let mut body = &*query.body;
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let items = body.as_select().into_iter().flat_map(|select| &select.projection);
        let aliases = Vec::from_iter(items.filter_map(|item| match item {
            // An alias with no source location is generated, and only repeats how the query spelled
            // a column.
            SelectItem::ExprWithAlias { alias, .. } if alias.span.start.line > 0 => {
                Some(alias.value.clone())
            }
            _ => None,
        }));
        let _ = query.visit(self);
        self.written =
            aliases.into_iter().map(|name| (self.spelling_of(&name).to_owned(), name)).collect();
    }

    fn respell_name(&mut self, name: &mut Ident) {
        self.chosen.entry(name.value.to_lowercase()).or_insert_with(|| name.value.clone());
        name.value = self.spelling_of(&name.value).to_owned();
    }

    fn respell_field(&self, name: &mut Ident) {
        let lower = name.value.to_lowercase();
        if !self.nested.contains(&name.value)
            && let Some(nested) = self.nested.iter().find(|nested| nested.to_lowercase() == lower)
        {
            name.value.clone_from(nested);
        }
    }

    fn respell_object(&mut self, name: &mut ObjectName) {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(name) = part {
                self.respell_name(name);
            }
        }
    }

    fn respell_alias(&mut self, alias: &mut TableAlias) {
        self.respell_name(&mut alias.name);
        alias.columns.iter_mut().for_each(|column| self.respell_name(&mut column.name));
    }

    fn respell_wildcard(&mut self, options: &mut WildcardAdditionalOptions) {
        if let Some(except) = &mut options.opt_except {
            self.respell_name(&mut except.first_element);
            except.additional_elements.iter_mut().for_each(|name| self.respell_name(name));
        }
        for item in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
            self.respell_name(&mut item.column_name);
        }
    }
}

impl VisitorMut for Spelling {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let named = query.with.iter_mut().flat_map(|with| &mut with.cte_tables);
        named.for_each(|cte| self.respell_alias(&mut cte.alias));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        use JoinOperator as J;
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.respell_name(alias),
                SelectItem::Wildcard(options) => self.respell_wildcard(options),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    self.respell_object(name);
                    self.respell_wildcard(options);
                }
                _ => {}
            }
        }
        for from in &mut select.from {
            let factors =
                [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation));
            let names = factors.filter_map(super::alias_of);
            self.tables.extend(names.map(|name| name.value.to_lowercase()));
            for join in &mut from.joins {
                if let J::Join(on)
                | J::Inner(on)
                | J::Left(on)
                | J::LeftOuter(on)
                | J::Right(on)
                | J::RightOuter(on)
                | J::FullOuter(on)
                | J::Semi(on)
                | J::LeftSemi(on)
                | J::Anti(on)
                | J::LeftAnti(on) = &mut join.join_operator
                    && let JoinConstraint::Using(names) = on
                {
                    names.iter_mut().for_each(|name| self.respell_object(name));
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args, .. } = factor {
            match (args, &mut name.0[..]) {
                (Some(_), [ObjectNamePart::Identifier(function)]) => {
                    function.value.make_ascii_lowercase()
                }
                _ => self.respell_object(name),
            }
        }
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = factor
        {
            self.respell_alias(alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(name) => self.respell_name(name),
            Expr::CompoundIdentifier(parts) => {
                let is_qualified = self.tables.contains(&parts[0].value.to_lowercase())
                    || !self.nested.iter().any(|nested| {
                        parts.get(1).is_some_and(|part| part.value.eq_ignore_ascii_case(nested))
                    });
                let (names, fields) = parts.split_at_mut(1 + usize::from(is_qualified));
                names.iter_mut().for_each(|name| self.respell_name(name));
                fields.iter_mut().for_each(|name| self.respell_field(name));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    /// Respells the names after a subscript as nested fields. `pre_visit_expr` treated them as
    /// columns.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::CompoundFieldAccess { access_chain, .. } = expr {
            for step in
                access_chain.iter_mut().skip_while(|step| matches!(step, AccessExpr::Dot(_)))
            {
                if let AccessExpr::Dot(Expr::Identifier(name)) = step {
                    self.respell_field(name);
                }
            }
        }
        ControlFlow::Continue(())
    }
}
