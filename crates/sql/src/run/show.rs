//! `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use calve_core::Result;
use calve_core::iceberg::spec::{NestedField, PrimitiveType, Type};
use calve_core::schema::{arrow_schema, new_schema};
use calve_core::syntax::{format_partition_spec, format_type};
use calve_core::text::Cell;
use calve_table::Table;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::like;
use futures::{StreamExt, stream};

use super::define::missing_database;
use crate::catalogs::Address;
use crate::error::from_arrow_error;
use crate::query::{quoted, text};
use crate::syntax::{Column, Name, Show};
use crate::{Rows, Session};

/// Rows of text.
pub(super) fn listing<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> Result<Rows> {
    let field =
        |name| NestedField::optional(0, name, Type::Primitive(PrimitiveType::String)).into();
    let (schema, rows) = (new_schema(&names.map(field))?, Vec::from_iter(rows));
    let column = |at: usize| {
        Arc::new(StringArray::from_iter(rows.iter().map(|row: &[Cell; N]| row[at].clone())))
            as ArrayRef
    };
    let batch = RecordBatch::try_new(arrow_schema(&schema)?, (0..N).map(column).collect());
    Ok(Rows {
        schema,
        batches: stream::iter([batch.map_err(|e| from_arrow_error(&e))]).boxed(),
        is_endless: false,
    })
}

/// `names` in order, as far as they are like `pattern`, in which Spark has `*` for `%`.
fn names(title: &str, mut names: Vec<String>, pattern: Option<String>) -> Result<Rows> {
    names.sort();
    names.dedup();
    let pattern =
        StringArray::new_scalar(pattern.map_or("%".to_owned(), |own| own.replace('*', "%")));
    let matches =
        like(&StringArray::from_iter_values(&names), &pattern).map_err(|e| from_arrow_error(&e))?;
    listing(
        [title],
        names.into_iter().zip(matches.values()).filter(|(_, is)| *is).map(|(name, _)| [Some(name)]),
    )
}

impl Session {
    pub(crate) async fn show(&self, what: Show) -> Result<Rows> {
        let catalogs = &self.catalogs;
        match what {
            Show::Catalogs => names("catalog", catalogs.names(), None),
            Show::CurrentCatalog => names("catalog", vec![catalogs.current.clone()], None),
            Show::CurrentDatabase => names("database", vec![catalogs.database.to_string()], None),
            Show::Databases(scope, pattern) => {
                let catalog = scope.as_ref().and_then(|own| catalogs.find(&own.to_string()));
                let parent = match scope.filter(|_| catalog.is_none()) {
                    Some(name) => self.database(&name).await?,
                    None => catalogs.root(catalog.as_ref().unwrap_or(&catalogs.current))?,
                };
                names("database", parent.namespaces()?.below(&parent.name).await?, pattern)
            }
            Show::Tables(Some(name), pattern) => {
                names("table", self.database(&name).await?.tables().await?, pattern)
            }
            Show::Tables(None, pattern) => names("table", self.table_names().await?, pattern),
            Show::Columns(name) => self.describe(&name).await,
            Show::Properties(name) => {
                let properties = properties(&catalogs.table(&name).await?.1);
                listing(
                    ["key", "value"],
                    properties.into_iter().map(|(key, value)| [Some(key), Some(value)]),
                )
            }
            Show::CreateTable(name) => {
                let statement = create_statement(&name, &catalogs.table(&name).await?.1);
                listing(["statement"], statement.into_iter().map(|line| [Some(line)]))
            }
        }
    }

    async fn database(&self, name: &Name) -> Result<Address> {
        match self.catalogs.namespace(name).await? {
            (_, address, true) => Ok(address),
            _ => Err(missing_database(name)),
        }
    }

    async fn table_names(&self) -> Result<Vec<String>> {
        let mut all = Vec::from_iter(self.sources.iter().map(|own| own.name.last().value.clone()));
        if let Ok(root) = self.catalogs.root(&self.catalogs.current) {
            all.extend(Address { name: self.catalogs.database.clone(), ..root }.tables().await?);
        }
        Ok(all)
    }

    /// The names that a shell may offer: catalogs, databases, the current database's tables, and the
    /// columns of those that `text` mentions. What cannot be listed is left out.
    pub async fn completions(&self, text: &str) -> Vec<String> {
        let (mut all, text) = (self.catalogs.names(), text.to_lowercase());
        if let Ok(root) = self.catalogs.root(&self.catalogs.current)
            && let Ok(namespaces) = root.namespaces()
        {
            all.extend(namespaces.below(&root.name).await.unwrap_or_default());
        }
        for table in self.table_names().await.unwrap_or_default() {
            if text.contains(&table.to_lowercase()) {
                let columns = self.columns(&Name(vec![quoted(&table)])).await.unwrap_or_default();
                all.extend(columns.into_iter().filter_map(|[name, ..]| name));
            }
            all.push(table);
        }
        all
    }

    async fn describe(&self, name: &Name) -> Result<Rows> {
        listing(["name", "type", "null", "key", "comment"], self.columns(name).await?)
    }

    async fn columns(&self, name: &Name) -> Result<Vec<[Cell; 5]>> {
        let stored = |field: &NestedField, is_key: bool| {
            let (ty, is_nullable) = (format_type(&field.field_type), (!field.required).to_string());
            [
                Some(field.name.clone()),
                Some(ty),
                Some(is_nullable),
                is_key.then(|| "PRI".to_owned()),
                field.doc.clone(),
            ]
        };
        if let Some(source) = self.source(name) {
            let other = |name: &str, what| [Some(name.to_owned()), Some(what), None, None, None];
            return Ok(Vec::from_iter(source.columns.iter().map(|column| match column {
                Column::Stored(field) => stored(field, false),
                Column::Metadata(name, key) => {
                    other(&name.value, format!("METADATA FROM {}", text(key)))
                }
                Column::Computed(name, value) => other(&name.value, format!("AS {value}")),
            })));
        }
        let schema = self.catalogs.table(name).await?.1.schema().clone();
        let is_key = |field: &NestedField| schema.identifier_field_ids().any(|id| id == field.id);
        Ok(schema.as_struct().fields().iter().map(|field| stored(field, is_key(field))).collect())
    }
}

/// The table's properties, without the copy of its jobs' positions.
fn properties(table: &Table) -> Vec<(String, String)> {
    let version =
        ("format-version".to_owned(), (table.metadata().format_version() as u8).to_string());
    let all = table
        .metadata()
        .properties()
        .iter()
        .filter(|(key, _)| !key.starts_with(calve_core::positions::POSITIONS_KEY));
    [version]
        .into_iter()
        .chain(all.map(|(key, value)| (key.to_owned(), value.to_owned())))
        .collect()
}

/// The lines of the statement that makes a table like `table`.
fn create_statement(name: &Name, table: &Table) -> Vec<String> {
    let (schema, metadata) = (table.schema(), table.metadata());
    let column = |field: &Arc<NestedField>| {
        let required = if field.required { " NOT NULL" } else { "" };
        let comment =
            field.doc.as_ref().map_or(String::new(), |own| format!(" COMMENT {}", text(own)));
        format!("{} {}{required}{comment}", quoted(&field.name), format_type(&field.field_type))
    };
    let fields = schema.as_struct().fields();
    let key = fields.iter().filter(|field| schema.identifier_field_ids().any(|id| id == field.id));
    let key = Vec::from_iter(key.map(|field| quoted(&field.name).to_string())).join(", ");
    let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({key}) NOT ENFORCED"));
    let block = |items: Vec<String>| {
        let last = items.len().saturating_sub(1);
        items
            .into_iter()
            .enumerate()
            .map(move |(at, item)| format!("  {item}{}", if at < last { "," } else { "" }))
    };
    let name = Vec::from_iter(name.0.iter().map(ToString::to_string)).join(".");
    let mut lines = vec![format!("CREATE TABLE {name} (")];
    lines.extend(block(fields.iter().map(column).chain(key).collect()));
    lines.push(match format_partition_spec(metadata.spec(), schema) {
        terms if terms.is_empty() => ") WITH (".to_owned(),
        terms => format!(") PARTITIONED BY ({terms}) WITH ("),
    });
    lines.extend(block(
        properties(table)
            .iter()
            .map(|(key, value)| format!("{} = {}", text(key), text(value)))
            .collect(),
    ));
    lines.push(")".to_owned());
    lines
}
