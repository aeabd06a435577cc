//! `CREATE TABLE`.

use calve_core::Result;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::{Cursor, is_word};
use super::{Column, CreateTable, Options};
use crate::error::{mistake, refusal};

impl Cursor {
    pub(super) fn parse_create_table(&mut self) -> Result<CreateTable> {
        let is_temporary = self.eat("temporary table");
        if !is_temporary && !self.eat("table") {
            return Err(self.unsupported("CREATE"));
        }
        self.is_spark = self.appears_later(["using", "iceberg"]);
        let mut table = CreateTable {
            is_temporary,
            if_not_exists: self.eat("if not exists"),
            name: self.parse_name()?,
            columns: Vec::new(),
            key: Vec::new(),
            partition_by: Vec::new(),
            options: Options::default(),
            location: None,
            query: None,
        };
        if self.is_next("(") {
            self.parse_list(|cursor| cursor.parse_element(&mut table))?;
        }
        while self.parse_table_clause(&mut table)? {}
        table.query = self.parse_after("as", Self::parse_query)?;
        Ok(table)
    }

    fn parse_element(&mut self, table: &mut CreateTable) -> Result<()> {
        let is_constraint = self.parse_after("constraint", Self::parse_ident)?.is_some();
        if self.eat("primary key") {
            let key = self.parse_list(Self::parse_ident)?;
            return self.finish_primary_key(table, key);
        }
        let others = ["watermark for", "unique (", "foreign key", "check (", "period for"];
        if is_constraint || others.iter().any(|words| self.is_next(words)) {
            return Err(self.unsupported(""));
        }
        let name = self.parse_ident()?;
        if let Some(expr) = self.parse_after("as", Self::parse_expr)? {
            table.columns.push(Column::Computed(name, expr.into()));
            return Ok(());
        }
        let mut field = self.parse_field(&name.value, 0)?;
        if self.eat("metadata") {
            let key =
                self.parse_after("from", Self::parse_text)?.unwrap_or_else(|| name.value.clone());
            self.eat("virtual");
            table.columns.push(Column::Metadata(name, key));
            return Ok(());
        }
        if self.eat("primary key") {
            self.finish_primary_key(table, vec![name])?;
            field.doc = self.parse_after("comment", Self::parse_text)?.or(field.doc);
        }
        table.columns.push(Column::Stored(field));
        Ok(())
    }

    fn finish_primary_key(&mut self, table: &mut CreateTable, key: Vec<Ident>) -> Result<()> {
        if !self.eat("not enforced") {
            return Err(refusal(self.at(), "a PRIMARY KEY without NOT ENFORCED")
                .with_hint("Iceberg does not check that keys are unique."));
        }
        match std::mem::replace(&mut table.key, key).is_empty() {
            true => Ok(()),
            false => Err(mistake(table.key[0].span.start, "a table has only one primary key")),
        }
    }

    /// Parses one clause after the columns. Returns whether there was a clause.
    fn parse_table_clause(&mut self, table: &mut CreateTable) -> Result<bool> {
        let at = self.at();
        if self.eat("using") {
            if !self.eat("iceberg") {
                return Err(self.unsupported("USING"));
            }
        } else if self.eat("comment") {
            table.options.insert("comment".to_owned(), self.parse_text()?, at)?;
        } else if self.eat("location") {
            table.location = Some(self.parse_text()?);
        } else if self.eat_any(&["with", "tblproperties", "options"]) {
            self.parse_options(&mut table.options)?;
        } else if self.eat("partitioned by") {
            self.parse_list(|cursor| cursor.parse_partition_field(table))?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Parses one item of `PARTITIONED BY`. As in Hive, the item may declare a column.
    fn parse_partition_field(&mut self, table: &mut CreateTable) -> Result<()> {
        let at = self.at();
        let term = if matches!(self.peek(1).token, Token::Word(_)) {
            let name = self.parse_ident()?.value;
            table.columns.push(Column::Stored(self.parse_field(&name, 0)?));
            Ident::with_quote('`', name).to_string()
        } else {
            self.parse_partition_term()?
        };
        table.partition_by.push((term, at));
        Ok(())
    }

    /// Parses a column or a transform of a column, and returns it in Calve's syntax for partition
    /// specs.
    pub(super) fn parse_partition_term(&mut self) -> Result<String> {
        let argument = |cursor: &mut Self| match cursor.peek(0).token {
            Token::Number(..) => Ok(cursor.next().to_string()),
            _ => {
                let parts = cursor.parse_name()?.0.into_iter();
                let quoted = parts.map(|part| Ident::with_quote('`', part.value).to_string());
                Ok(Vec::from_iter(quoted).join("."))
            }
        };
        if !is_word(self.peek(1), "(") {
            return argument(self);
        }
        let transform = match self.parse_ident()?.value.to_lowercase().as_str() {
            "date" => "day".to_owned(),
            "date_hour" => "hour".to_owned(),
            other => other.to_owned(),
        };
        Ok(format!("{transform}({})", self.parse_list(argument)?.join(", ")))
    }
}
