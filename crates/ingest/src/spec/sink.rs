//! Where a job's rows go, and what they do to the rows that are there.

use std::sync::Arc;

use calve_core::properties::{UPSERT_PROPERTY, upserts_by_default};
use calve_core::{TableDefinition, TableMetadata};
use calve_table::{Catalog, Scope, TableName};

use crate::RoutedSpec;

/// Where a job's rows go.
#[derive(Clone)]
#[non_exhaustive]
pub enum SinkSpec {
    /// One table.
    Table(TableSpec),
    /// A table for each record, by a name that the record gives.
    Routed(RoutedSpec),
}

impl SinkSpec {
    /// The one table, or else the settings that all the tables share.
    pub(crate) fn table(&self) -> &TableSpec {
        match self {
            Self::Table(table) | Self::Routed(RoutedSpec { tables: table, .. }) => table,
        }
    }
}

impl From<RoutedSpec> for SinkSpec {
    fn from(routed: RoutedSpec) -> Self {
        Self::Routed(routed)
    }
}

impl From<TableSpec> for SinkSpec {
    fn from(table: TableSpec) -> Self {
        Self::Table(table)
    }
}

/// A table to write to. It is created if it is missing.
#[derive(Clone)]
#[non_exhaustive]
pub struct TableSpec {
    /// The table's catalog.
    pub catalog: Arc<dyn Catalog>,
    /// The table's name in the catalog.
    pub name: TableName,
    /// The layout and the properties of a new table. An existing table must agree with them.
    pub definition: TableDefinition,
    /// What the new rows do to the table's rows. By default they are appended, unless the format is
    /// Debezium or the table's property `write.upsert.enabled` is true. An upsert sets that property
    /// in a table that it creates. Debezium's events are appended as a history.
    pub mode: Option<Mode>,
    /// Whether an upsert keeps a deleted row, with the time of the delete in the column `_deleted_at`.
    /// The table remembers this.
    pub soft_delete: bool,
    /// Whether an overwrite that is one commit may have no rows.
    pub allow_empty: bool,
    /// The branch to write to. A missing branch starts from the head of main.
    pub branch: Option<String>,
    /// Where rejected records go. Without this, the first rejected record ends the job.
    pub dead_letters: Option<DeadLetterSpec>,
    /// Whether to compact the table and expire its snapshots while writing. By default a stream
    /// does so if the table's property `calve.maintain` is true, and a bounded load does not.
    pub maintain: Option<bool>,
}

impl TableSpec {
    /// The table called `name` in `catalog`, with every default.
    pub fn new(catalog: Arc<dyn Catalog>, name: TableName) -> Self {
        Self {
            catalog,
            name,
            definition: TableDefinition::default(),
            mode: None,
            soft_delete: false,
            allow_empty: false,
            branch: None,
            dead_letters: None,
            maintain: None,
        }
    }

    /// What the metrics call the table: its name, or else its location.
    pub(crate) fn label(&self) -> String {
        let location =
            self.catalog.location_of(&self.name).filter(|_| self.name.levels().is_empty());
        location.unwrap_or_else(|| self.name.to_string())
    }

    /// The mode that is stated, or else that a property sets: one of the `existing` table, or else
    /// of the definition.
    pub(crate) fn mode_for(&self, existing: Option<&TableMetadata>) -> Option<Mode> {
        let property = match existing {
            Some(table) => table.properties().get(UPSERT_PROPERTY),
            None => self.definition.properties.get(UPSERT_PROPERTY).map(String::as_str),
        };
        let mode = |upserts| if upserts { Mode::Upsert } else { Mode::Append };
        self.mode.or(upserts_by_default(property).map(mode))
    }
}

/// What new rows do to the rows that the table has.
///
/// A bounded load overwrites in its one commit, on every run. A stream has many commits, so it
/// overwrites once, and the table remembers that under the job's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Adds the rows to the table.
    Append,
    /// Replaces all of the table's rows.
    Overwrite,
    /// Replaces the partitions that the new rows fall in.
    OverwritePartitions,
    /// Replaces each row that has the key of a new row.
    Upsert,
}

impl Mode {
    /// What the mode overwrites, if anything.
    pub(crate) fn overwrite_scope(self) -> Option<Scope> {
        match self {
            Self::Overwrite => Some(Scope::Table),
            Self::OverwritePartitions => Some(Scope::Partitions),
            Self::Append | Self::Upsert => None,
        }
    }
}

/// The table that keeps rejected records. It is created if it is missing.
#[derive(Clone)]
#[non_exhaustive]
pub struct DeadLetterSpec {
    /// The table's catalog.
    pub catalog: Arc<dyn Catalog>,
    /// The table's name in the catalog.
    pub name: TableName,
    /// The share of a thousand consecutive records, from 0 to 1, that may be rejected before the
    /// job stops. The default is a half.
    pub max_rejected_share: f64,
}

impl DeadLetterSpec {
    /// The table called `name` in `catalog`.
    pub fn new(catalog: Arc<dyn Catalog>, name: TableName) -> Self {
        Self { catalog, name, max_rejected_share: 0.5 }
    }
}
