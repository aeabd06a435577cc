//! Turns changes to a table's schema, partition spec and properties into metadata updates.
//!
//! No alteration changes what a file that is already written means.

mod columns;
mod partitions;
mod properties;

use std::collections::BTreeMap;

use iceberg::spec::{FormatVersion, NestedField, Type};
use iceberg::{TableRequirement, TableUpdate};

use crate::properties::parse_format_version;
use crate::{Error, Result, TableMetadata};

/// Names that other engines show as table properties, but fill from other parts of the metadata.
const RESERVED: [&str; 9] = [
    "uuid",
    "location",
    "snapshot-count",
    "current-snapshot-id",
    "current-snapshot-summary",
    "current-snapshot-timestamp-ms",
    "current-schema",
    "default-partition-spec",
    "default-sort-order",
];

/// The names from a top-level column down to a field. They match in any letter case. The fields of
/// a list's or a map's structs may be named with or without `element` or `value`.
pub type ColumnPath = Vec<String>;

/// Where a column goes among its siblings.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Position {
    /// After all other columns.
    #[default]
    Last,
    /// Before all other columns.
    First,
    /// After the column of this name.
    After(String),
}

/// One change to a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Alteration {
    /// Adds a field, whose ids are ignored, to the struct at a path. The empty path is the table.
    AddColumn(ColumnPath, Box<NestedField>, Position),
    /// Drops a column.
    DropColumn(ColumnPath),
    /// Gives a column a new name.
    RenameColumn(ColumnPath, String),
    /// Promotes a column to a wider type. Its current type is accepted and changes nothing.
    WidenColumn(ColumnPath, Type),
    /// Lets a column be null.
    MakeOptional(ColumnPath),
    /// Sets a column's comment.
    CommentColumn(ColumnPath, String),
    /// Moves a column among its siblings.
    MoveColumn(ColumnPath, Position),
    /// Adds a partition field, as in `bucket(16, id)`, perhaps with a name.
    AddPartitionField(String, Option<String>),
    /// Drops a partition field, identified by its transform, as in `bucket(16, id)`, or by its
    /// name.
    DropPartitionField(String),
    /// Sets properties. `format-version` upgrades the table.
    SetProperties(BTreeMap<String, String>),
    /// Removes properties.
    RemoveProperties(Vec<String>),
}

/// Returns the requirements and the updates of a commit that applies `alterations` in order.
pub fn plan(
    table: &TableMetadata,
    alterations: &[Alteration],
) -> Result<(Vec<TableRequirement>, Vec<TableUpdate>)> {
    let mut altered = table.clone();
    let mut updates = Vec::new();
    for alteration in alterations {
        let more = updates_for(&altered, alteration)?;
        altered = altered.updated(&more, None, 0)?;
        updates.extend(more);
    }
    altered.properties().check(altered.schema())?;
    let requirements = vec![
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.schema().schema_id() },
        TableRequirement::LastAssignedFieldIdMatch {
            last_assigned_field_id: table.last_column_id(),
        },
        TableRequirement::DefaultSpecIdMatch { default_spec_id: table.spec().spec_id() },
        TableRequirement::LastAssignedPartitionIdMatch {
            last_assigned_partition_id: table.last_partition_id(),
        },
    ];
    Ok((requirements, updates))
}

fn updates_for(table: &TableMetadata, alteration: &Alteration) -> Result<Vec<TableUpdate>> {
    match alteration {
        Alteration::AddPartitionField(term, name) => partitions::add(table, term, name.as_deref()),
        Alteration::DropPartitionField(term) => partitions::drop(table, term),
        Alteration::SetProperties(properties) => {
            if let Some(name) = RESERVED.iter().find(|name| properties.contains_key(**name)) {
                return Err(Error::invalid(format!("the property {name} is reserved")));
            }
            let mut properties = properties.clone();
            let version = properties.remove("format-version");
            let upgrade = version.map(|text| upgrade(table, parse_format_version(&text)?));
            let set = TableUpdate::SetProperties { updates: properties.into_iter().collect() };
            upgrade.into_iter().chain([Ok(set)]).collect()
        }
        Alteration::RemoveProperties(names) => {
            Ok(vec![TableUpdate::RemoveProperties { removals: names.clone() }])
        }
        _ => columns::alter(table, alteration),
    }
}

fn upgrade(table: &TableMetadata, format_version: FormatVersion) -> Result<TableUpdate> {
    if format_version < table.format_version() {
        return Err(Error::invalid("a table's format version cannot be lowered"));
    }
    if table.uuid().is_none() && format_version > FormatVersion::V1 {
        return Err(Error::unsupported(
            "the table has no UUID, which every format version after 1 needs",
        )
        .with_hint("Spark or Flink gives it one at their next commit."));
    }
    if format_version == FormatVersion::V3 {
        crate::schema::check_version(table.schema(), None, format_version)?;
    }
    Ok(TableUpdate::UpgradeFormatVersion { format_version })
}
