//! A read-only table that is opened from one metadata file, with no catalog (Java's static table).

use std::sync::Arc;

use async_trait::async_trait;
use calve_core::iceberg::{TableRequirement, TableUpdate};
use calve_core::{Error, ErrorKind, Result, TableMetadata};

use super::{Catalog, Outcome, Staged, TableName, TableState};
use crate::metadata_file::MetadataFileName;
use crate::{Files, Storage};

/// A read-only catalog that answers every name with one metadata file.
pub struct MetadataFileCatalog {
    location: String,
    files: Files,
}

impl MetadataFileCatalog {
    /// The catalog of the `*.metadata.json` file at `location`.
    pub fn new(location: impl Into<String>, storage: Arc<dyn Storage>) -> Self {
        Self { location: location.into(), files: Files::new(storage) }
    }

    /// Whether `location` is named as a metadata file, plain or gzipped. Open any other location of
    /// a table with a [`FolderCatalog`](crate::FolderCatalog).
    pub fn is_metadata_file(location: &str) -> bool {
        MetadataFileName::parse(location).is_some()
    }

    fn refusal(&self) -> Error {
        Error::invalid(format!("{} is a metadata file, which is read-only", self.location))
            .with_hint("Name the table's folder, or the table in its catalog.")
    }
}

/// Parses the metadata file at `location`. If the file is in the `metadata` folder of a table that
/// was copied or moved, the table's other files are resolved against the new folder too.
pub(super) fn open(bytes: &[u8], location: &str, files: &Files) -> Result<TableState> {
    let metadata = TableMetadata::from_bytes(bytes).map_err(|error| error.at(location))?;
    // A file in the folder that `write.metadata.path` names does not show where the table is.
    let metadata_path =
        metadata.properties().get("write.metadata.path").map(|path| path.trim_end_matches('/'));
    let folder = location.rsplit_once('/').map(|(folder, _)| folder);
    let folder =
        folder.filter(|folder| metadata_path.is_none_or(|path| !files.same_place(path, folder)));
    let folder = folder.and_then(|folder| folder.strip_suffix("/metadata"));
    let stated = metadata.location().to_owned();
    let (files, is_moved) = files.found_at(&stated, folder.unwrap_or(&stated));
    let mut state = TableState::new(metadata, Some(location.to_owned()), files);
    state.read_only = is_moved.then(|| {
        Error::invalid(format!("the table was copied or moved from {stated}, so it is read-only"))
            .with_hint("Its metadata names the old place, where other engines would look. Load its rows into a new table.")
    });
    Ok(state)
}

#[async_trait]
impl Catalog for MetadataFileCatalog {
    async fn load(&self, _: &TableName, _: Option<&TableState>) -> Result<Option<TableState>> {
        let bytes = match self.files.get(&self.location).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        Ok(Some(TableState {
            read_only: Some(self.refusal()),
            ..open(&bytes, &self.location, &self.files)?
        }))
    }

    async fn stage(&self, _: &TableName, _: &TableMetadata, _: Option<&str>) -> Result<Staged> {
        Err(self.refusal())
    }

    async fn commit(
        &self,
        _: &TableName,
        _: Option<&TableState>,
        _: &[TableRequirement],
        _: &[TableUpdate],
    ) -> Result<Outcome> {
        Err(self.refusal())
    }

    async fn list(&self, _: &TableName) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }
}
