//! The tables that the server shows, and what the page may do to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_core::iceberg::TableUpdate;
use calve_core::positions::POSITIONS_KEY;
use calve_core::{Error, ErrorKind, Result};
use calve_table::{Catalog, Context, Table, TableName, metadata_file};
use tokio::sync::Mutex;

/// One table, or all the tables below a namespace.
pub struct Tables {
    pub catalog: Arc<dyn Catalog>,
    context: Context,
    root: TableName,
    /// The page's id for the table, if `root` names a table and not a namespace.
    single_table_id: Option<String>,
    /// Folders outside the tables' locations whose files the page may also read.
    pub other_folders: Vec<String>,
    pub allows_writes: bool,
    /// The tables that have been listed, by the id that the page uses.
    known: Mutex<BTreeMap<String, KnownTable>>,
}

#[derive(Clone)]
struct KnownTable {
    name: TableName,
    /// The version of the table that was last sent to the page.
    loaded: Option<Table>,
}

/// A table and its name in the catalog.
pub struct NamedTable {
    pub name: TableName,
    pub table: Table,
}

impl Tables {
    pub async fn open(
        catalog: Arc<dyn Catalog>,
        root: TableName,
        context: Context,
    ) -> Result<Self> {
        let table = match Table::load(catalog.clone(), root.clone(), &context).await {
            // In most catalogs, a name of one level or none can only be a namespace's.
            Err(error) if error.kind() == ErrorKind::InvalidArgument && root.split().is_err() => {
                None
            }
            other => other?,
        };
        let single_table_id = table.map(|table| match root.levels() {
            [] => table.metadata().location().rsplit('/').next().unwrap_or("table").to_owned(),
            levels => levels.join("/"),
        });
        let known = Mutex::new(
            single_table_id
                .iter()
                .map(|id| (id.clone(), KnownTable { name: root.clone(), loaded: None }))
                .collect(),
        );
        Ok(Self {
            catalog,
            context,
            root,
            single_table_id,
            other_folders: Vec::new(),
            allows_writes: false,
            known,
        })
    }

    /// Returns the ids of the tables that the page may use.
    pub async fn list(&self) -> Result<Vec<String>> {
        if let Some(single_table_id) = &self.single_table_id {
            return Ok(vec![single_table_id.clone()]);
        }
        let names = self.catalog.list(&self.root).await?;
        let mut known = self.known.lock().await;
        let remember = |name: TableName| {
            let id = name.levels().join("/");
            known.entry(id.clone()).or_insert(KnownTable { name, loaded: None });
            id
        };
        Ok(names.into_iter().map(remember).collect())
    }

    async fn find(&self, id: &str) -> Result<KnownTable> {
        if !self.known.lock().await.contains_key(id) {
            self.list().await?;
        }
        self.known.lock().await.get(id).cloned().ok_or_else(|| missing_table(id))
    }

    /// Loads the latest version of a table.
    pub async fn load_latest(&self, id: &str) -> Result<NamedTable> {
        let KnownTable { name, loaded: mut table } = self.find(id).await?;
        let is_fresh = match &mut table {
            Some(table) => table.refresh().await.is_ok(),
            None => false,
        };
        if !is_fresh {
            table = Table::load(self.catalog.clone(), name.clone(), &self.context).await?;
        }
        self.known
            .lock()
            .await
            .insert(id.to_owned(), KnownTable { name: name.clone(), loaded: table.clone() });
        Ok(NamedTable { name, table: table.ok_or_else(|| missing_table(id))? })
    }

    /// Returns a table, or fails if the page may not read the file at `location`.
    pub async fn load_for_reading(&self, id: &str, location: &str) -> Result<Table> {
        let table = match self.find(id).await?.loaded {
            Some(table) => table,
            None => self.load_latest(id).await?.table,
        };
        if !self.other_folders.iter().any(|folder| table.files().is_below(location, folder)) {
            check_inside(&table, location).map_err(|error| {
                error.with_hint("To show files in another folder, name it with --allow-folder.")
            })?;
        }
        Ok(table)
    }

    /// Loads the latest version of a table, or fails if the page may not write to the table.
    pub async fn load_for_writing(&self, id: &str) -> Result<NamedTable> {
        if !self.allows_writes {
            return Err(Error::invalid("this server is read-only")
                .with_hint("Start `calve view` with --allow-writes."));
        }
        let latest = self.load_latest(id).await?;
        latest.table.check_writable().map(|()| latest)
    }
}

fn missing_table(id: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no table {id:?}"))
}

fn check_inside(table: &Table, location: &str) -> Result<()> {
    let metadata = table.metadata();
    let is_below = |folder| table.files().is_below(location, folder);
    // The writer of a metadata file can state any table location, but cannot change where the
    // metadata file was found. So both folders are checked.
    let has_metadata_path = metadata.properties().get("write.metadata.path").is_some()
        && table.check_writable().is_ok();
    let metadata_parent = table.metadata_location().and_then(|file| file.rsplit_once("/metadata/"));
    let is_inside = is_below(metadata.location())
        && (has_metadata_path || metadata_parent.is_none_or(|(folder, _)| is_below(folder)));
    is_inside.then_some(()).ok_or_else(|| Error::invalid("the file is outside the table's folder"))
}

/// Allows only data files and manifests. In a folder catalog, creating a metadata file would be a
/// commit.
pub fn check_new_file(table: &Table, location: &str) -> Result<()> {
    check_inside(table, location)?;
    // A folder that is named like a metadata file or the version hint would block a commit.
    let is_reserved = metadata_file::contains_extension(location)
        || location.contains(metadata_file::VERSION_HINT);
    match location.rsplit('.').next() {
        Some("avro" | "orc" | "parquet") if !is_reserved => Ok(()),
        _ => Err(Error::invalid("only data files and manifests can be added")),
    }
}

/// Allows the updates that an append, a tag and a rollback need, and none that changes where files
/// are written.
pub fn check_update(table: &Table, update: &TableUpdate) -> Result<()> {
    let is_positions = |key: &String| key.starts_with(&format!("{POSITIONS_KEY}."));
    match update {
        TableUpdate::AddSnapshot { snapshot } => check_inside(table, snapshot.manifest_list()),
        TableUpdate::SetSnapshotRef { .. } => Ok(()),
        TableUpdate::SetProperties { updates } if updates.keys().all(is_positions) => Ok(()),
        TableUpdate::RemoveProperties { removals } if removals.iter().all(is_positions) => Ok(()),
        _ => Err(Error::invalid("a commit from the page can only add snapshots and move refs")),
    }
}
