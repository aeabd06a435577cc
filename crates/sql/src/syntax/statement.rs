//! Dispatches on the kind of statement, and parses the short statements.

use calve_core::Result;

use super::cursor::Cursor;
use super::{Kind, Name, Options, Show};

const DATABASE: &[&str] = &["database", "namespace", "schema"];

impl Cursor {
    pub(super) fn parse_statement(&mut self) -> Result<Kind> {
        let kind = if self.is_query_next() {
            Kind::Query(self.parse_query()?)
        } else if self.eat("explain") {
            self.eat("plan for");
            Kind::Explain(if self.is_query_next() {
                self.parse_query()?
            } else {
                Err(self.unsupported("EXPLAIN"))?
            })
        } else if self.eat("insert") {
            Kind::Insert(self.parse_insert()?.into())
        } else if self.eat("create") {
            self.parse_create()?
        } else if self.eat("drop") {
            self.parse_drop()?
        } else if self.eat("alter") {
            self.parse_alter()?
        } else if self.eat("show") {
            Kind::Show(self.parse_show()?)
        } else if self.eat_any(&["describe", "desc"]) {
            self.eat("table");
            if self.is_next("extended") || self.is_next("formatted") {
                return Err(self
                    .unsupported("DESCRIBE")
                    .with_hint("SHOW CREATE TABLE gives all of it."));
            }
            Kind::Show(Show::Columns(self.parse_name()?))
        } else if self.eat("use catalog") {
            Kind::UseCatalog(self.parse_ident()?)
        } else if self.eat("use") {
            self.eat_any(DATABASE);
            Kind::Use(self.parse_name()?)
        } else if self.eat("set") {
            Kind::Set(self.parse_setting()?)
        } else if let Some(change) = self.parse_change()? {
            Kind::Change(change.into())
        } else {
            return Err(self.unsupported("the statement"));
        };
        self.expect_end().map(|()| kind)
    }

    pub(super) fn is_query_next(&self) -> bool {
        ["select", "with", "values", "("].iter().any(|word| self.is_next(word))
    }

    /// Parses the pair after `SET`. Older Flink scripts do not quote the key or the value.
    fn parse_setting(&mut self) -> Result<Options> {
        let at = self.at();
        let mut options = Options::default();
        let mut side = || {
            let mut text = String::new();
            while !self.is_done() && !self.eat("=") {
                text += &self.parse_text().unwrap_or_else(|_| self.next().to_string());
            }
            text
        };
        match (side(), side()) {
            (_, value) if value.is_empty() => Err(self.expected("'key' = 'value'")),
            (key, value) => options.insert(key, value, at).map(|()| options),
        }
    }

    fn parse_create(&mut self) -> Result<Kind> {
        let mut options = Options::default();
        if self.eat("catalog") {
            let if_not_exists = self.eat("if not exists");
            let name = self.parse_ident()?;
            self.expect("with")?;
            self.parse_options(&mut options)?;
            return Ok(Kind::CreateCatalog { name, if_not_exists, options });
        }
        if !self.eat_any(DATABASE) {
            return self.parse_create_table().map(|table| Kind::CreateTable(table.into()));
        }
        let if_not_exists = self.eat("if not exists");
        let name = self.parse_name()?;
        loop {
            let at = self.at();
            if let Some(key) = ["comment", "location"].into_iter().find(|key| self.eat(key)) {
                options.insert(key.to_owned(), self.parse_text()?, at)?;
            } else if self.eat_any(&["with dbproperties", "with properties", "with"]) {
                self.parse_options(&mut options)?;
            } else {
                let properties = options.take_all(|_| true);
                return Ok(Kind::CreateDatabase { name, if_not_exists, properties });
            }
        }
    }

    fn parse_drop(&mut self) -> Result<Kind> {
        if self.eat("catalog") {
            Ok(Kind::DropCatalog { if_exists: self.eat("if exists"), name: self.parse_ident()? })
        } else if self.eat_any(DATABASE) {
            let if_exists = self.eat("if exists");
            let name = self.parse_name()?;
            let cascade = !self.eat("restrict") && self.eat("cascade");
            Ok(Kind::DropDatabase { name, if_exists, cascade })
        } else if self.eat_any(&["table", "temporary table"]) {
            let if_exists = self.eat("if exists");
            let name = self.parse_name()?;
            Ok(Kind::DropTable { name, if_exists, purge: self.eat("purge") })
        } else {
            Err(self.unsupported("DROP"))
        }
    }

    fn parse_show(&mut self) -> Result<Show> {
        Ok(if self.eat("catalogs") {
            Show::Catalogs
        } else if self.eat("current catalog") {
            Show::CurrentCatalog
        } else if self.eat_any(&["current database", "current namespace", "current schema"]) {
            Show::CurrentDatabase
        } else if self.eat_any(&["databases", "namespaces", "schemas"]) {
            Show::Databases(self.parse_scope()?, self.parse_after("like", Self::parse_text)?)
        } else if self.eat("tables") {
            Show::Tables(self.parse_scope()?, self.parse_after("like", Self::parse_text)?)
        } else if self.eat_any(&["columns from", "columns in"]) {
            Show::Columns(self.parse_name()?)
        } else if self.eat("tblproperties") {
            Show::Properties(self.parse_name()?)
        } else if self.eat("create table") {
            Show::CreateTable(self.parse_name()?)
        } else {
            return Err(self.unsupported("SHOW"));
        })
    }

    fn parse_scope(&mut self) -> Result<Option<Name>> {
        self.eat_any(&["from", "in"]).then(|| self.parse_name()).transpose()
    }
}
