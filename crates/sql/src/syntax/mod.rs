//! Parses a script into statements. Queries and expressions are left to `sqlparser`.
//!
//! Each statement is parsed to its last token, so an unknown clause is an error.

mod alter;
mod create;
mod cursor;
mod options;
mod script;
mod statement;
mod types;
mod write;

use std::collections::BTreeMap;

use calve_core::alter::Alteration;
use calve_core::iceberg::spec::NestedField;
use calve_core::properties::RowOperation;
pub(crate) use cursor::{expression, query};
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, TableFactor};
use datafusion::sql::sqlparser::tokenizer::Location;
pub(crate) use options::Options;
pub(crate) use script::MAX_OPERATOR_CHAIN;
pub use script::{is_complete, parse};
pub(crate) use types::parse_type;

/// One statement of a script.
#[derive(Clone)]
pub struct Statement {
    pub(crate) kind: Kind,
    pub(crate) at: Location,
}

/// A name with its qualifiers. It has at least one part.
#[derive(Clone, Debug)]
pub(crate) struct Name(pub Vec<Ident>);

impl Name {
    pub fn at(&self) -> Location {
        self.0[0].span.start
    }

    pub fn last(&self) -> &Ident {
        &self.0[self.0.len() - 1]
    }

    pub fn parts(&self) -> Vec<String> {
        self.0.iter().map(|part| part.value.clone()).collect()
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.parts().join("."))
    }
}

#[derive(Clone)]
pub(crate) enum Kind {
    CreateCatalog { name: Ident, if_not_exists: bool, options: Options },
    DropCatalog { name: Ident, if_exists: bool },
    UseCatalog(Ident),
    Use(Name),
    CreateDatabase { name: Name, if_not_exists: bool, properties: BTreeMap<String, String> },
    DropDatabase { name: Name, if_exists: bool, cascade: bool },
    CreateTable(Box<CreateTable>),
    DropTable { name: Name, if_exists: bool, purge: bool },
    AlterTable { name: Name, if_exists: bool, alterations: Vec<Alteration> },
    Show(Show),
    Set(Options),
    Query(Box<Query>),
    Explain(Box<Query>),
    Insert(Box<Insert>),
    Change(Box<Change>),
}

#[derive(Clone)]
pub(crate) enum Show {
    Catalogs,
    CurrentCatalog,
    CurrentDatabase,
    /// The catalog or the namespace after `IN`, and the pattern after `LIKE`.
    Databases(Option<Name>, Option<String>),
    Tables(Option<Name>, Option<String>),
    Columns(Name),
    Properties(Name),
    CreateTable(Name),
}

#[derive(Clone)]
pub(crate) struct CreateTable {
    pub name: Name,
    pub is_temporary: bool,
    pub if_not_exists: bool,
    pub columns: Vec<Column>,
    pub key: Vec<Ident>,
    /// Each partition field in Calve's syntax for partition specs, with its location.
    pub partition_by: Vec<(String, Location)>,
    pub options: Options,
    pub location: Option<String>,
    pub query: Option<Box<Query>>,
}

#[derive(Clone)]
pub(crate) enum Column {
    Stored(NestedField),
    /// A source table's metadata column, with the key of the message metadata that it reads.
    Metadata(Ident, String),
    /// A source table's computed column.
    Computed(Ident, Box<Expr>),
}

#[derive(Clone)]
pub(crate) struct Insert {
    pub table: Name,
    pub options: Options,
    pub overwrites: bool,
    /// The columns after `PARTITION`, some with values.
    pub partition: Vec<(Ident, Option<Expr>)>,
    pub columns: Vec<Ident>,
    pub query: Box<Query>,
}

/// A `MERGE`. An `UPDATE` or a `DELETE` is represented as a merge with no source and one clause.
#[derive(Clone)]
pub(crate) struct Change {
    pub operation: RowOperation,
    pub table: Name,
    pub alias: Ident,
    pub source: Option<TableFactor>,
    /// The condition after `ON` or `WHERE`.
    pub condition: Option<Expr>,
    pub clauses: Vec<Clause>,
}

#[derive(Clone)]
pub(crate) struct Clause {
    pub at: Location,
    pub when: When,
    pub condition: Option<Expr>,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

#[derive(Clone)]
pub(crate) enum Action {
    Delete,
    Update(Vec<(Name, Expr)>),
    Insert(Vec<Ident>, Vec<Expr>),
    /// `UPDATE SET *` or `INSERT *`.
    TakeSource,
}
