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

/// Makes a result whose columns are all strings.
pub(super) fn listing<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> Result<Rows> {
    let field =
        |name| NestedField::optional(0, name, Type::Primitive(PrimitiveType::String)).into();
    let schema = new_schema(&names.map(field))?;
    let rows = Vec::from_iter(rows);
    let column = |index: usize| {
        Arc::new(StringArray::from_iter(rows.iter().map(|row: &[Cell; N]| row[index].clone())))
            as ArrayRef
    };
    let batch = RecordBatch::try_new(arrow_schema(&schema)?, (0..N).map(column).collect());
    Ok(Rows {
        schema,
        batches: stream::iter([batch.map_err(|error| from_arrow_error(&error))]).boxed(),
        is_endless: false,
    })
}

/// Lists the `names` that match the `LIKE` pattern, sorted. As in Spark, `*` stands for `%`.
fn list_names(title: &str, mut names: Vec<String>, pattern: Option<String>) -> Result<Rows> {
    names.sort();
    names.dedup();
    let pattern = StringArray::new_scalar(
        pattern.map_or("%".to_owned(), |pattern| pattern.replace('*', "%")),
    );
    let matches = like(&StringArray::from_iter_values(&names), &pattern)
        .map_err(|error| from_arrow_error(&error))?;
    listing(
        [title],
        names
            .into_iter()
            .zip(matches.values())
            .filter(|(_, is_match)| *is_match)
            .map(|(name, _)| [Some(name)]),
    )
}

impl Session {
    pub(crate) async fn show(&self, what: Show) -> Result<Rows> {
        let catalogs = &self.catalogs;
        match what {
            Show::Catalogs => list_names("catalog", catalogs.names(), None),
            Show::CurrentCatalog => list_names("catalog", vec![catalogs.current.clone()], None),
            Show::CurrentDatabase => {
                list_names("database", vec![catalogs.database.to_string()], None)
            }
            Show::Databases(scope, pattern) => {
                let catalog = scope.as_ref().and_then(|name| catalogs.find(&name.to_string()));
                let parent = match scope.filter(|_| catalog.is_none()) {
                    Some(name) => self.find_database(&name).await?,
                    None => catalogs.root(catalog.as_ref().unwrap_or(&catalogs.current))?,
                };
                list_names("database", parent.namespaces()?.below(&parent.name).await?, pattern)
            }
            Show::Tables(Some(name), pattern) => {
                list_names("table", self.find_database(&name).await?.tables().await?, pattern)
            }
            Show::Tables(None, pattern) => list_names("table", self.table_names().await?, pattern),
            Show::Columns(name) => self.describe(&name).await,
            Show::Properties(name) => {
                let properties = properties(&catalogs.table(&name).await?.1);
                listing(
                    ["key", "value"],
                    properties.into_iter().map(|(key, value)| [Some(key), Some(value)]),
                )
            }
            Show::CreateTable(name) => {
                let statement = format_create_table(&name, &catalogs.table(&name).await?.1);
                listing(["statement"], statement.into_iter().map(|line| [Some(line)]))
            }
        }
    }

    async fn find_database(&self, name: &Name) -> Result<Address> {
        match self.catalogs.namespace(name).await? {
            (_, address, true) => Ok(address),
            _ => Err(missing_database(name)),
        }
    }

    async fn table_names(&self) -> Result<Vec<String>> {
        let mut names =
            Vec::from_iter(self.sources.iter().map(|source| source.name.last().value.clone()));
        if let Ok(root) = self.catalogs.root(&self.catalogs.current) {
            names.extend(Address { name: self.catalogs.database.clone(), ..root }.tables().await?);
        }
        Ok(names)
    }

    /// Returns the names that a shell may offer: catalogs, databases, the current database's
    /// tables, and the columns of the tables that `text` mentions. Names that cannot be listed are
    /// left out.
    pub async fn completions(&self, text: &str) -> Vec<String> {
        let mut names = self.catalogs.names();
        let text = text.to_lowercase();
        if let Ok(root) = self.catalogs.root(&self.catalogs.current)
            && let Ok(namespaces) = root.namespaces()
        {
            names.extend(namespaces.below(&root.name).await.unwrap_or_default());
        }
        for table in self.table_names().await.unwrap_or_default() {
            if text.contains(&table.to_lowercase()) {
                let columns =
                    self.describe_columns(&Name(vec![quoted(&table)])).await.unwrap_or_default();
                names.extend(columns.into_iter().filter_map(|[name, ..]| name));
            }
            names.push(table);
        }
        names
    }

    async fn describe(&self, name: &Name) -> Result<Rows> {
        listing(["name", "type", "null", "key", "comment"], self.describe_columns(name).await?)
    }

    async fn describe_columns(&self, name: &Name) -> Result<Vec<[Cell; 5]>> {
        let stored = |field: &NestedField, is_key: bool| {
            let ty = format_type(&field.field_type);
            let is_nullable = (!field.required).to_string();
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

/// Returns the table's properties, without the copy of its jobs' positions.
fn properties(table: &Table) -> Vec<(String, String)> {
    let version =
        ("format-version".to_owned(), (table.metadata().format_version() as u8).to_string());
    let stored = table
        .metadata()
        .properties()
        .iter()
        .filter(|(key, _)| !key.starts_with(calve_core::positions::POSITIONS_KEY));
    [version]
        .into_iter()
        .chain(stored.map(|(key, value)| (key.to_owned(), value.to_owned())))
        .collect()
}

/// Returns the lines of the `CREATE TABLE` statement for a table like `table`.
fn format_create_table(name: &Name, table: &Table) -> Vec<String> {
    let schema = table.schema();
    let metadata = table.metadata();
    let column = |field: &Arc<NestedField>| {
        let required = if field.required { " NOT NULL" } else { "" };
        let comment =
            field.doc.as_ref().map_or(String::new(), |doc| format!(" COMMENT {}", text(doc)));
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
            .map(move |(index, item)| format!("  {item}{}", if index < last { "," } else { "" }))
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
