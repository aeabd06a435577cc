//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use calve_core::Result;
use calve_core::properties::RowOperation;
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use super::{Action, Change, Clause, Insert, Name, When};
use crate::error::mistake;

impl Cursor {
    pub(super) fn parse_insert(&mut self) -> Result<Insert> {
        let overwrites = self.eat("overwrite");
        if !overwrites && !self.eat("into") {
            return Err(self.expected("INTO or OVERWRITE"));
        }
        self.eat("table");
        let table = self.parse_name()?;
        let options = self.parse_hint()?;
        let mut partition = Vec::new();
        if self.eat("partition") {
            partition = self.parse_list(|cursor| {
                Ok((cursor.parse_ident()?, cursor.parse_after("=", Self::parse_expr)?))
            })?;
        }
        let is_query =
            ["( select", "( with", "( values", "( ("].iter().any(|words| self.is_next(words));
        let columns = if self.is_next("(") && !is_query {
            self.parse_list(Self::parse_ident)?
        } else {
            Vec::new()
        };
        if !self.is_query_next() && !self.is_done() {
            return Err(self.unsupported("INSERT with"));
        }
        Ok(Insert { table, options, overwrites, partition, columns, query: self.parse_query()? })
    }

    pub(super) fn parse_change(&mut self) -> Result<Option<Change>> {
        let at = self.at();
        let truncates = self.eat("truncate table");
        let operation = if truncates || self.eat("delete from") {
            RowOperation::Delete
        } else if self.eat("update") {
            RowOperation::Update
        } else if self.eat("merge into") {
            RowOperation::Merge
        } else if self.eat("delete") {
            return Err(self.expected("FROM"));
        } else if self.eat("merge") {
            return Err(self.unsupported("MERGE"));
        } else {
            return Ok(None);
        };
        let table = self.parse_name()?;
        self.parse_hint()?.finish("the option")?;
        let alias = if truncates { None } else { self.parse_alias()? };
        let alias = alias.unwrap_or_else(|| table.last().clone());
        let mut change =
            Change { operation, table, alias, source: None, condition: None, clauses: Vec::new() };
        if operation == RowOperation::Merge {
            self.expect("using")?;
            change.source = Some(self.with_parser(Parser::parse_table_factor)?);
            self.expect("on")?;
            change.condition = Some(self.parse_expr()?);
            while change.clauses.is_empty() || self.is_next("when") {
                change.clauses.push(self.parse_when_clause()?);
            }
            return Ok(Some(change));
        }
        let action = match operation {
            RowOperation::Update => self.expect("set").and_then(|()| self.parse_assignments())?,
            _ => Action::Delete,
        };
        change.clauses.push(Clause { at, when: When::Matched, condition: None, action });
        change.condition =
            if truncates { None } else { self.parse_after("where", Self::parse_expr)? };
        Ok(Some(change))
    }

    fn parse_alias(&mut self) -> Result<Option<Ident>> {
        let clauses = ["set", "where", "using", "partition", "limit", "order", "returning", "from"];
        let is_bare = matches!(self.peek(0).token, Token::Word(_))
            && !clauses.iter().any(|word| self.is_next(word));
        (self.eat("as") || is_bare).then(|| self.parse_ident()).transpose()
    }

    fn parse_assignments(&mut self) -> Result<Action> {
        let assignment = |cursor: &mut Self| -> Result<(Name, Expr)> {
            let name = cursor.parse_name()?;
            cursor.expect("=")?;
            Ok((name, cursor.parse_expr()?))
        };
        self.parse_separated(",", assignment).map(Action::Update)
    }

    fn parse_when_clause(&mut self) -> Result<Clause> {
        let at = self.at();
        self.expect("when")?;
        let when = if self.eat("not matched by source") {
            When::NotMatchedBySource
        } else if self.eat_any(&["not matched by target", "not matched"]) {
            When::NotMatched
        } else {
            self.expect("matched").map(|()| When::Matched)?
        };
        let condition = self.parse_after("and", Self::parse_expr)?;
        self.expect("then")?;
        let action = match when {
            When::NotMatched if self.eat("insert *") => Action::TakeSource,
            When::NotMatched => {
                self.expect("insert")?;
                let names =
                    if self.is_next("(") { self.parse_list(Self::parse_name)? } else { Vec::new() };
                self.expect("values")?;
                let columns = names.iter().map(|name| name.last().clone()).collect();
                Action::Insert(columns, self.parse_list(Self::parse_expr)?)
            }
            When::Matched if self.eat("update set *") => Action::TakeSource,
            _ if self.eat("update set") => self.parse_assignments()?,
            _ if self.eat("delete") => Action::Delete,
            _ => return Err(mistake(self.at(), "expected UPDATE SET or DELETE")),
        };
        Ok(Clause { at, when, condition, action })
    }
}
