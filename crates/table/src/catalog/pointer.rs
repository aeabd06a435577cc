//! Catalogs that record only the location of each table's metadata file, as the Hive and SQL
//! catalogs do.

use std::sync::Arc;

use async_trait::async_trait;
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, ErrorKind, Result, TableMetadata};

use super::forks::mark_unanswered;
use super::{Catalog, Namespaces, Outcome, Staged, TableName, TableState, obsolete_metadata_files};
use crate::metadata_file::next_metastore_name;
use crate::{Context, Files, Storage};

/// A compare-and-swap of a table's metadata location. The new metadata file is already stored.
#[non_exhaustive]
pub struct Swap<'a> {
    /// The table.
    pub name: &'a TableName,
    /// The version that the table must be at, or `None` if the table must not exist.
    pub base: Option<&'a TableState>,
    /// The new version.
    pub next: &'a TableMetadata,
    /// The location of the new version's metadata file.
    pub location: &'a str,
}

/// The outcome of a [`Swap`].
pub enum Swapped {
    /// The swap landed.
    Yes,
    /// The table was at another version. The swap did not land, and never will.
    No,
    /// The table is at another version, perhaps because the transport repeated this swap and the
    /// first request landed.
    Overtaken,
    /// The swap may have landed, or may still land.
    Unknown(Error),
}

/// Keeps the location of each table's metadata file.
#[async_trait]
pub trait Pointers: Send + Sync + 'static {
    /// The location of a table's current metadata file, if the table exists.
    async fn current(&self, name: &TableName) -> Result<Option<String>>;

    /// The folder that a new table gets unless the user names one.
    async fn usual_folder(&self, name: &TableName) -> Result<String>;

    /// Performs a swap atomically, and creates the namespace of a new table if it is missing. An
    /// `Err` promises that nothing landed.
    async fn swap(&self, swap: Swap<'_>) -> Result<Swapped>;

    /// Whether a swap that got no answer may still be applied after later swaps, and overwrite
    /// them.
    #[doc(hidden)]
    fn may_fork(&self) -> bool {
        false
    }

    /// Lists the tables in a namespace and in its nested namespaces, in any order.
    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>>;

    /// Removes a table from the catalog, and leaves its files.
    async fn remove(&self, name: &TableName) -> Result<()>;

    /// The namespaces, if they can be managed.
    fn namespaces(&self) -> Option<&dyn Namespaces> {
        None
    }
}

/// A [`Catalog`] built on [`Pointers`]. Its metadata files are named `NNNNN-uuid`, as Java's are.
pub struct PointerCatalog {
    pointers: Box<dyn Pointers>,
    files: Files,
    context: Context,
}

impl PointerCatalog {
    /// Creates a catalog whose tables keep their files in `storage`.
    pub fn new(pointers: impl Pointers, storage: Arc<dyn Storage>, context: &Context) -> Self {
        Self { pointers: Box::new(pointers), files: Files::new(storage), context: context.clone() }
    }

    fn next_location(&self, base: Option<&str>, next: &TableMetadata, gzip: bool) -> String {
        let default_folder = format!("{}/metadata", next.location());
        let folder = next.properties().get("write.metadata.path").unwrap_or(&default_folder);
        let name = next_metastore_name(base, self.context.uuid(), gzip);
        format!("{}/{name}", folder.trim_end_matches('/'))
    }
}

#[async_trait]
impl Catalog for PointerCatalog {
    async fn load(
        &self,
        name: &TableName,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>> {
        let mut current = self.pointers.current(name).await?;
        while let Some(location) = current {
            if let Some(known) =
                known.filter(|known| known.metadata_location.as_ref() == Some(&location))
            {
                return Ok(Some(known.clone()));
            }
            match self.files.get(&location).await {
                // Later commits may have deleted the metadata file since its location was read.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    current = self.pointers.current(name).await?;
                    if current.as_ref() == Some(&location) {
                        return Err(error);
                    }
                }
                bytes => {
                    let metadata =
                        TableMetadata::from_bytes(&bytes?).map_err(|error| error.at(&location))?;
                    return Ok(Some(TableState::new(metadata, Some(location), self.files.clone())));
                }
            }
        }
        Ok(None)
    }

    async fn stage(
        &self,
        name: &TableName,
        _: &TableMetadata,
        wanted: Option<&str>,
    ) -> Result<Staged> {
        let folder = match wanted {
            Some(wanted) => wanted.to_owned(),
            None => self.pointers.usual_folder(name).await?,
        };
        Ok(Staged::at(folder.trim_end_matches('/'), self.files.clone()))
    }

    async fn commit(
        &self,
        name: &TableName,
        base: Option<&TableState>,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Result<Outcome> {
        let current = base.map(|base| &*base.metadata);
        let now_ms = self.context.host().now_ms();
        if !requirements.iter().all(|requirement| TableMetadata::meets(current, requirement)) {
            return Ok(Outcome::Conflict);
        }
        let previous = base.and_then(|base| base.metadata_location.as_deref());
        let next = match current {
            Some(current) => current.updated(updates, previous, now_ms)?,
            None => TableMetadata::create(updates, now_ms)?,
        };
        let gzip = next.properties().gzips_metadata()?;
        let old = obsolete_metadata_files(base, &next)?;
        let location = self.next_location(previous, &next, gzip);
        self.files.put(&location, next.to_bytes(gzip)?.into()).await?;
        let (unused, outcome) = match self
            .pointers
            .swap(Swap { name, base, next: &next, location: &location })
            .await
        {
            Ok(Swapped::Yes) => (
                old,
                Ok(Outcome::Committed(TableState::new(next, Some(location), self.files.clone()))),
            ),
            Ok(Swapped::Overtaken) => (Vec::new(), Ok(Outcome::Conflict)),
            Ok(Swapped::Unknown(error)) => {
                if base.is_some() && self.may_fork() {
                    mark_unanswered(&self.files, &next, &location).await;
                }
                (Vec::new(), Ok(Outcome::Unknown(error)))
            }
            refused => (vec![location], refused.map(|_| Outcome::Conflict)),
        };
        self.files.discard(unused).await;
        outcome
    }

    fn may_rebase(&self) -> bool {
        false
    }

    fn may_fork(&self) -> bool {
        self.pointers.may_fork()
    }

    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>> {
        let mut names = self.pointers.list(namespace).await?;
        names.sort();
        Ok(names)
    }

    async fn drop_table(&self, name: &TableName, _: bool) -> Result<bool> {
        self.pointers.remove(name).await.map(|()| false)
    }

    fn namespaces(&self) -> Option<&dyn Namespaces> {
        self.pointers.namespaces()
    }
}
