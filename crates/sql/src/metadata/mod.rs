//! The metadata tables, with the same names and columns as in Iceberg's Java library.
//!
//! Each table is built as JSON rows, which the decoder converts to Arrow.

mod files;
mod history;

use calve_core::syntax::parse_schema;
use calve_core::{Error, Result};
use calve_decode::{Decoder, Format, Options, Splitter};
use calve_table::{At, Table};
use serde_json::Value as Json;

use crate::engine::{FileRows, no_rows};

/// A metadata table's name.
#[derive(Clone, Copy)]
pub(crate) struct View(&'static str);

/// The contents of a metadata table.
struct MetadataRows {
    /// The schema, in the syntax of [`parse_schema`].
    columns: String,
    rows: Vec<Json>,
}

impl View {
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            "snapshots",
            "history",
            "metadata_log_entries",
            "refs",
            "manifests",
            "all_manifests",
            "partitions",
            "entries",
            "all_entries",
            "files",
            "data_files",
            "delete_files",
            "all_files",
            "all_data_files",
            "all_delete_files",
        ];
        all.into_iter().find(|known| known.eq_ignore_ascii_case(name)).map(Self)
    }
}

pub(crate) async fn rows(table: &Table, View(name): View, at: &At) -> Result<FileRows> {
    let metadata = table.metadata();
    let (snapshots, name) = match name.strip_prefix("all_") {
        Some(name) => (Vec::from_iter(metadata.snapshots().cloned()), name),
        None => (Vec::from_iter(table.resolve(at)?.0), name),
    };
    let MetadataRows { columns, rows } = match name {
        "snapshots" => history::snapshots(metadata),
        "history" => history::history(metadata),
        "metadata_log_entries" => history::metadata_log_entries(table),
        "refs" => history::refs(table),
        "manifests" => files::manifests(table, &snapshots).await?,
        "partitions" => files::partitions(table, &snapshots).await?,
        "entries" => files::entries(table, &snapshots).await?,
        kind => files::files(table, &snapshots, kind).await?,
    };
    let schema = parse_schema(&columns)?;
    let mut options = Options::default();
    let mut text = Vec::new();
    options.ignore_unknown = true;
    if rows.is_empty() {
        return FileRows::from_batch(&schema, no_rows(&schema)?);
    }
    for row in rows {
        serde_json::to_writer(&mut text, &row).map_err(Error::internal)?;
        text.push(b'\n');
    }
    let chunk = Splitter::new(name, Format::Json, &options, Some(&schema)).finish(&mut text)?;
    FileRows::from_batch(&schema, Decoder::new(&schema, &options)?.decode(&chunk)?.batch)
}
