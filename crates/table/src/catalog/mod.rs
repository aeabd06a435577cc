//! Catalogs: where a table's current version is recorded, and swapped for the next.

mod file;
mod folder;
mod forks;
mod lineage;
mod pointer;
mod versions;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, Result, TableMetadata};

use uuid::Uuid;

pub use file::MetadataFileCatalog;
pub use folder::FolderCatalog;
pub(crate) use lineage::VersionId;
pub use pointer::{PointerCatalog, Pointers, Swap, Swapped};
pub(crate) use versions::{STUB_LIFE_MS, number_of};

use crate::Files;

/// The name of a table or of a namespace, as its levels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName(Vec<String>);

impl TableName {
    /// The name with these levels. None may be empty, or hold a slash.
    pub fn new(levels: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let name = Self(levels.into_iter().map(Into::into).collect());
        if name
            .0
            .iter()
            .any(|level| matches!(level.as_str(), "" | "." | "..") || level.contains('/'))
        {
            return Err(Error::invalid(format!("{:?} is not a table name", name.to_string())));
        }
        Ok(name)
    }

    /// Reads `namespace.name`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(text.split('.'))
    }

    /// The levels, outermost first.
    pub fn levels(&self) -> &[String] {
        &self.0
    }

    /// The levels of the namespace, and the last. It is an error if there is no namespace.
    pub fn split(&self) -> Result<(&[String], &str)> {
        match &self.0[..] {
            [namespace @ .., last] if !namespace.is_empty() => Ok((namespace, last)),
            _ => Err(Error::invalid(format!("{:?} has no namespace", self.to_string()))
                .with_hint("Write a table in this catalog as namespace.name.")),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// One version of a table, and the way to its files.
#[derive(Clone)]
#[non_exhaustive]
pub struct TableState {
    /// The metadata.
    pub metadata: Arc<TableMetadata>,
    /// Where the metadata is stored. A table that is staged has no such file yet.
    pub metadata_location: Option<String>,
    /// Resolves the locations in the metadata.
    pub files: Files,
    /// Why the table cannot be written, if it cannot.
    pub read_only: Option<Error>,
    /// The store's tag for the metadata file, by which a catalog sees that it is unchanged.
    pub e_tag: Option<String>,
    pub(crate) sighting: Option<versions::Sighting>,
    /// Whether no Java writer can still rename its own version over this one.
    pub(crate) is_settled: bool,
}

impl TableState {
    /// A version that can be written.
    pub fn new(metadata: TableMetadata, metadata_location: Option<String>, files: Files) -> Self {
        Self {
            metadata: Arc::new(metadata),
            metadata_location,
            files,
            read_only: None,
            e_tag: None,
            sighting: None,
            is_settled: false,
        }
    }
}

/// What a catalog decides for a table that is about to be created.
#[non_exhaustive]
pub struct Staged {
    /// Where its files go.
    pub location: String,
    /// The way to them.
    pub files: Files,
    /// The UUID that it must have.
    pub uuid: Option<Uuid>,
    /// The properties that it has unless the user says otherwise.
    pub properties: BTreeMap<String, String>,
    /// The table itself, from a catalog that could only create it at once.
    pub created: Option<TableState>,
}

impl Staged {
    /// A place, with no other conditions.
    pub fn at(location: impl Into<String>, files: Files) -> Self {
        Self {
            location: location.into(),
            files,
            uuid: None,
            properties: BTreeMap::new(),
            created: None,
        }
    }
}

/// What became of an attempt to commit.
pub enum Outcome {
    /// It landed, and this is the new version.
    Committed(TableState),
    /// The table had changed. The attempt can no longer land, though a copy of it that the
    /// transport sent earlier may have.
    Conflict,
    /// It may have landed, and may still.
    Unknown(Error),
}

/// Keeps the current version of each of its tables.
#[async_trait]
pub trait Catalog: Send + Sync + 'static {
    /// The newest version of a table, if the table exists. `known` is a version loaded earlier,
    /// which may save work.
    async fn load(
        &self,
        name: &TableName,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>>;

    /// Finds a place for a new table like `draft`. `wanted` is the user's choice, if any.
    async fn stage(
        &self,
        name: &TableName,
        draft: &TableMetadata,
        wanted: Option<&str>,
    ) -> Result<Staged>;

    /// Applies `updates` atomically and durably if `requirements` hold. `base` is the version
    /// that they were made from, or `None` to create the table.
    ///
    /// An `Err` promises that nothing landed. Where that is not certain, the answer must be
    /// [`Outcome::Unknown`].
    async fn commit(
        &self,
        name: &TableName,
        base: Option<&TableState>,
        requirements: &[TableRequirement],
        updates: &[TableUpdate],
    ) -> Result<Outcome>;

    /// Does what is due after a commit that was not reported as committed, and was found in `state`.
    #[doc(hidden)]
    async fn found_committed(&self, name: &TableName, state: &TableState) -> Result<()> {
        let _ = (name, state);
        Ok(())
    }

    /// Waits for the commits that overlapped the one which made `state`, where one of them could
    /// still replace it. Gives the newest version if `state` may have been replaced.
    #[doc(hidden)]
    async fn settle(&self, name: &TableName, state: &TableState) -> Result<Option<TableState>> {
        let _ = (name, state);
        Ok(None)
    }

    /// Whether a commit's updates may be applied to a newer version than its base, if that meets
    /// the requirements. Otherwise the next version is made from the base, as it is given.
    #[doc(hidden)]
    fn may_rebase(&self) -> bool {
        true
    }

    /// Whether a change that got no answer may still be applied after later ones, and replace them.
    #[doc(hidden)]
    fn may_fork(&self) -> bool {
        false
    }

    /// The tables in a namespace and in those below it, in order.
    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>>;

    /// Forgets a table. `purge` says that its files are to go too, and the answer whether the
    /// catalog itself sees to that.
    async fn drop_table(&self, name: &TableName, purge: bool) -> Result<bool> {
        let _ = purge;
        Err(Error::unsupported(format!("this catalog cannot drop {name}")))
    }

    /// Whether a table is nothing but its files, so that it cannot be dropped without them.
    #[doc(hidden)]
    fn needs_purge(&self) -> bool {
        false
    }

    /// The catalog's namespaces, if it can manage them.
    #[doc(hidden)]
    fn namespaces(&self) -> Option<&dyn Namespaces> {
        None
    }
}

/// The namespaces of a catalog. A new table's is created with it, whether or not this is used.
#[async_trait]
pub trait Namespaces: Send + Sync {
    /// The names of those directly below `parent`, in any order.
    async fn below(&self, parent: &TableName) -> Result<Vec<String>>;

    /// Creates one that is missing. The usual properties are `comment` and `location`.
    async fn create(&self, name: &TableName, properties: &BTreeMap<String, String>) -> Result<()>;

    /// Removes one that has no tables.
    async fn remove(&self, name: &TableName) -> Result<()>;
}

/// The metadata files that are to go once `next` has followed `base`.
fn outlived(base: Option<&TableState>, next: &TableMetadata) -> Result<Vec<String>> {
    let deletes = next.properties().retention()?.metadata_files.is_some();
    let log = base.filter(|_| deletes).map_or(&[][..], |base| base.metadata.metadata_log());
    let oldest_kept = next.metadata_log().first().map(|entry| &entry.metadata_file);
    let files = log.iter().map(|entry| &entry.metadata_file);
    Ok(files.take_while(|file| Some(*file) != oldest_kept).cloned().collect())
}
