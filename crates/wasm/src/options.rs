//! The options of each call, which arrive as JSON. A misspelled option is an error.

use std::collections::BTreeMap;

use calve_core::iceberg::spec::Schema;
use calve_core::syntax::{parse_filter, parse_schema};
use calve_core::{Error, Result, TableDefinition};
use calve_table::{At, Scan, Table};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    // Parse by way of a `Value`, so that an error names no line of a JSON text that the caller
    // never wrote.
    let options = serde_json::from_str(json).and_then(serde_json::from_value);
    options.map_err(|error| Error::invalid(error).at("options"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object")]
pub struct CreateOptions {
    schema: String,
    partition_by: Option<String>,
    sort_by: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

impl CreateOptions {
    pub fn define(self) -> Result<(Schema, TableDefinition)> {
        let mut definition = TableDefinition::default();
        (definition.partition_by, definition.sort_by) = (self.partition_by, self.sort_by);
        definition.properties = self.properties.unwrap_or_default();
        Ok((parse_schema(&self.schema).map_err(|error| error.at("schema"))?, definition))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct FilesOptions {
    snapshot: Option<String>,
}

impl FilesOptions {
    pub fn point(&self, table: &Table) -> Result<At> {
        point(table, self.snapshot.as_deref())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct ScanOptions {
    snapshot: Option<String>,
    columns: Option<Vec<String>>,
    r#where: Option<String>,
    limit: Option<u64>,
}

impl ScanOptions {
    pub fn scan(&self, table: &Table) -> Result<Scan> {
        let mut scan = table.scan().at(&point(table, self.snapshot.as_deref())?)?;
        let schema = scan.table_schema().clone();
        if let Some(text) = &self.r#where {
            let filter =
                parse_filter(text, &schema).map_err(|e| scan.refusal(text, e).at("where"))?;
            scan = scan.filter(&filter)?;
        }
        if let Some(names) = &self.columns {
            scan = scan
                .clone()
                .select(names)
                .map_err(|e| scan.refusal(&names.join(", "), e).at("columns"))?;
        }
        if let Some(rows) = self.limit {
            scan = scan.limit(rows);
        }
        // There is one thread, so decoding ahead would only take memory.
        Ok(scan.shared_among(1))
    }
}

fn point(table: &Table, snapshot: Option<&str>) -> Result<At> {
    snapshot.map_or(Ok(At::Current), |text| table.parse_at(text))
}
