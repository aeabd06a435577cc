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
pub(crate) use versions::STUB_LIFE_MS;

use crate::Files;

/// The name of a table or of a namespace, as its levels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName(Vec<String>);

impl TableName {
    /// Creates a name from its levels. A level must not be empty or contain a slash.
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

    /// Parses `namespace.name`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::new(text.split('.'))
    }

    /// The levels, outermost first.
    pub fn levels(&self) -> &[String] {
        &self.0
    }

    /// Returns the levels of the namespace, and the last level. Fails if there is no namespace.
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

/// One version of a table's metadata, with access to the table's files.
#[derive(Clone)]
#[non_exhaustive]
pub struct TableState {
    /// The metadata.
    pub metadata: Arc<TableMetadata>,
    /// The location of the metadata file. A staged table has no metadata file yet.
    pub metadata_location: Option<String>,
    /// Resolves the locations in the metadata.
    pub files: Files,
    /// Why the table cannot be written, if it cannot.
    pub read_only: Option<Error>,
    /// The ETag of the metadata file, by which a catalog sees that the file is unchanged.
    pub e_tag: Option<String>,
    pub(crate) last_seen: Option<versions::LastSeen>,
    /// True once no Java writer can rename its own metadata file over this version.
    pub(crate) is_settled: bool,
}

impl TableState {
    /// Creates the state of a writable table.
    pub fn new(metadata: TableMetadata, metadata_location: Option<String>, files: Files) -> Self {
        Self {
            metadata: Arc::new(metadata),
            metadata_location,
            files,
            read_only: None,
            e_tag: None,
            last_seen: None,
            is_settled: false,
        }
    }
}

/// What a catalog decides for a table that is about to be created.
#[non_exhaustive]
pub struct Staged {
    /// The table's location.
    pub location: String,
    /// Access to the files at that location.
    pub files: Files,
    /// The UUID that the table must have.
    pub uuid: Option<Uuid>,
    /// Default table properties, which the user's properties override.
    pub properties: BTreeMap<String, String>,
    /// The table itself, if the catalog cannot stage a creation and has created the table already.
    pub created: Option<TableState>,
}

impl Staged {
    /// Stages a table at `location`, with no required UUID and no default properties.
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

/// The outcome of one commit attempt.
pub enum Outcome {
    /// The commit landed, and this is the new version.
    Committed(TableState),
    /// The table had changed. The attempt can no longer land, though a duplicate request that the
    /// transport sent earlier may have landed.
    Conflict,
    /// The commit state is unknown: the commit may have landed, or may still land.
    Unknown(Error),
}

/// Keeps the current version of each of its tables.
#[async_trait]
pub trait Catalog: Send + Sync + 'static {
    /// Returns the newest version of a table, if the table exists. `known` is a version that was
    /// loaded earlier, which may save work.
    async fn load(
        &self,
        name: &TableName,
        known: Option<&TableState>,
    ) -> Result<Option<TableState>>;

    /// Chooses the location of the new table `draft`. `wanted` is the user's choice, if any.
    async fn stage(
        &self,
        name: &TableName,
        draft: &TableMetadata,
        wanted: Option<&str>,
    ) -> Result<Staged>;

    /// Applies `updates` atomically and durably if `requirements` hold. `base` is the version that
    /// the updates were made from, or `None` to create the table.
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

    /// Runs the post-commit work for a commit that was not reported as committed, but was later
    /// found in `state`.
    #[doc(hidden)]
    async fn found_committed(&self, name: &TableName, state: &TableState) -> Result<()> {
        let _ = (name, state);
        Ok(())
    }

    /// Waits for any concurrent commits that could still overwrite `state`. Returns the newest
    /// version if `state` may have been overwritten.
    #[doc(hidden)]
    async fn settle(&self, name: &TableName, state: &TableState) -> Result<Option<TableState>> {
        let _ = (name, state);
        Ok(None)
    }

    /// Whether the catalog may apply a commit's updates to a version newer than the commit's base,
    /// provided that version meets the requirements. If not, the next version is always made from
    /// the base exactly as it was passed in.
    #[doc(hidden)]
    fn may_rebase(&self) -> bool {
        true
    }

    /// Whether a request that got no answer may still be applied after later commits, and overwrite
    /// them.
    #[doc(hidden)]
    fn may_fork(&self) -> bool {
        false
    }

    /// Where the table `name` is or would be, if its name alone decides that.
    #[doc(hidden)]
    fn location_of(&self, name: &TableName) -> Option<String> {
        let _ = name;
        None
    }

    /// Lists the tables in a namespace and in its nested namespaces, sorted by name.
    async fn list(&self, namespace: &TableName) -> Result<Vec<TableName>>;

    /// Removes a table from the catalog. `purge` asks for the table's files to be deleted too.
    /// Returns true if the catalog deletes the files itself.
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

/// Manages the namespaces of a catalog. A catalog creates the namespace of a new table whether or
/// not it implements this trait.
#[async_trait]
pub trait Namespaces: Send + Sync {
    /// Lists the names of the namespaces directly below `parent`, in any order.
    async fn below(&self, parent: &TableName) -> Result<Vec<String>>;

    /// Creates a namespace that does not exist yet. The usual properties are `comment` and
    /// `location`.
    async fn create(&self, name: &TableName, properties: &BTreeMap<String, String>) -> Result<()>;

    /// Removes a namespace that has no tables.
    async fn remove(&self, name: &TableName) -> Result<()>;
}

/// Returns the old metadata files to delete once `next` has replaced `base`.
fn obsolete_metadata_files(base: Option<&TableState>, next: &TableMetadata) -> Result<Vec<String>> {
    let deletes = next.properties().retention()?.metadata_files.is_some();
    let log = base.filter(|_| deletes).map_or(&[][..], |base| base.metadata.metadata_log());
    let oldest_kept = next.metadata_log().first().map(|entry| &entry.metadata_file);
    let files = log.iter().map(|entry| &entry.metadata_file);
    Ok(files.take_while(|file| Some(*file) != oldest_kept).cloned().collect())
}
