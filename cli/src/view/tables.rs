//! The tables that the server shows, and what the page may do to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_core::iceberg::TableUpdate;
use calve_core::positions::POSITIONS_KEY;
use calve_core::{Error, ErrorKind, Result};
use calve_table::{Catalog, Context, Table, TableName, metadata_file};
use tokio::sync::Mutex;

/// One table, or all those below a namespace.
pub struct Tables {
    pub catalog: Arc<dyn Catalog>,
    context: Context,
    root: TableName,
    /// What the page calls the table, if `root` is one.
    only: Option<String>,
    /// Locations outside the tables below which files may be read.
    pub other_folders: Vec<String>,
    pub allows_writes: bool,
    /// By the name that the page uses, with the version that it was last given.
    known: Mutex<BTreeMap<String, (TableName, Option<Table>)>>,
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
        let only = table.map(|table| match root.levels() {
            [] => table.metadata().location().rsplit('/').next().unwrap_or("table").to_owned(),
            levels => levels.join("/"),
        });
        let known = Mutex::new(only.iter().map(|id| (id.clone(), (root.clone(), None))).collect());
        Ok(Self {
            catalog,
            context,
            root,
            only,
            other_folders: Vec::new(),
            allows_writes: false,
            known,
        })
    }

    /// The names that the page may use.
    pub async fn list(&self) -> Result<Vec<String>> {
        if let Some(only) = &self.only {
            return Ok(vec![only.clone()]);
        }
        let names = self.catalog.list(&self.root).await?;
        let mut known = self.known.lock().await;
        let note = |name: TableName| {
            let id = name.levels().join("/");
            known.entry(id.clone()).or_insert((name, None));
            id
        };
        Ok(names.into_iter().map(note).collect())
    }

    async fn find(&self, id: &str) -> Result<(TableName, Option<Table>)> {
        if !self.known.lock().await.contains_key(id) {
            self.list().await?;
        }
        self.known.lock().await.get(id).cloned().ok_or_else(|| missing(id))
    }

    /// A table at its newest version, and its name in the catalog.
    pub async fn newest(&self, id: &str) -> Result<(TableName, Table)> {
        let (name, mut table) = self.find(id).await?;
        let is_fresh = match &mut table {
            Some(table) => table.refresh().await.is_ok(),
            None => false,
        };
        if !is_fresh {
            table = Table::load(self.catalog.clone(), name.clone(), &self.context).await?;
        }
        self.known.lock().await.insert(id.to_owned(), (name.clone(), table.clone()));
        Ok((name, table.ok_or_else(|| missing(id))?))
    }

    /// A table, if the page may read its file at `location`.
    pub async fn for_reading(&self, id: &str, location: &str) -> Result<Table> {
        let table = match self.find(id).await? {
            (_, Some(table)) => table,
            (_, None) => self.newest(id).await?.1,
        };
        if !self.other_folders.iter().any(|folder| table.files().is_below(location, folder)) {
            check_inside(&table, location).map_err(|error| {
                error.with_hint("To show files in another folder, name it with --allow-folder.")
            })?;
        }
        Ok(table)
    }

    /// A table at its newest version, if the page may write to it.
    pub async fn for_writing(&self, id: &str) -> Result<(TableName, Table)> {
        if !self.allows_writes {
            return Err(Error::invalid("this server is read-only")
                .with_hint("Start `calve view` with --allow-writes."));
        }
        let (name, table) = self.newest(id).await?;
        table.check_writable().map(|()| (name, table))
    }
}

fn missing(id: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no table {id:?}"))
}

fn check_inside(table: &Table, location: &str) -> Result<()> {
    let (metadata, is_below) =
        (table.metadata(), |folder| table.files().is_below(location, folder));
    // Whoever wrote a metadata file can state any location, but not where it was found.
    let is_apart = metadata.properties().get("write.metadata.path").is_some()
        && table.check_writable().is_ok();
    let found = table.metadata_location().and_then(|file| file.rsplit_once("/metadata/"));
    let is_inside = is_below(metadata.location())
        && (is_apart || found.is_none_or(|(folder, _)| is_below(folder)));
    is_inside.then_some(()).ok_or_else(|| Error::invalid("the file is outside the table's folder"))
}

/// A metadata file is not among those allowed: in a folder, to create one is to commit.
pub fn check_new_file(table: &Table, location: &str) -> Result<()> {
    check_inside(table, location)?;
    // A folder of such a name would stand in the way of a commit.
    let is_reserved = metadata_file::contains_extension(location)
        || location.contains(metadata_file::VERSION_HINT);
    match location.rsplit('.').next() {
        Some("avro" | "orc" | "parquet") if !is_reserved => Ok(()),
        _ => Err(Error::invalid("only data files and manifests can be added")),
    }
}

/// Allows what an append, a tag and a rollback need. Nothing that says where files go can change.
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
