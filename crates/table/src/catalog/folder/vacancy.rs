//! Checks that a folder is free to become a table.
//!
//! A table would hide the other contents of its folder from listings and loads, and orphan file
//! removal could delete them. So the folder may hold only what a failed load, a dropped table or a
//! concurrent creation of the table leaves behind.

use calve_core::{Error, ErrorKind, Result, TableMetadata};
use futures::{StreamExt, TryStreamExt};
use uuid::Uuid;

use super::FolderCatalog;
use crate::TableName;
use crate::metadata_file;
use crate::storage::store_error;

fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

/// Whether an Iceberg writer would give a file this name. Calve's names start with a UUID, and
/// Java's data file names with two numbers and a UUID. Spark's plain output files, such as
/// `part-0-UUID`, do not belong to a table.
fn is_table_file(name: &str) -> bool {
    let is_id = |text: &str| text.get(..36).is_some_and(|id| Uuid::try_parse(id).is_ok());
    let is_number = |text: &&str| text.bytes().all(|byte| byte.is_ascii_digit());
    let numbered = name.splitn(3, '-').take(2).filter(is_number).count() == 2;
    let is_content =
        [".parquet", ".orc", ".avro", ".puffin", ".stats"].iter().any(|e| name.ends_with(e));
    let has_id = is_id(name) || (numbered && name.splitn(3, '-').nth(2).is_some_and(is_id));
    (is_content && (has_id || name.starts_with("snap-")))
        || metadata_file::contains_extension(name)
        || metadata_file::is_hint_or_temporary_hint(name)
}

impl FolderCatalog {
    /// Fails if the folder of the new table `draft` holds unrelated files.
    pub(super) async fn check_vacant(&self, name: &TableName, draft: &TableMetadata) -> Result<()> {
        let folder = self.folder(name);
        let unrelated = match self.find_unrelated_file(&folder, draft).await {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::NotFound) => {
                None
            }
            other => other?,
        };
        match unrelated {
            Some(entry) if !self.is_table(name).await? => Err(Error::invalid(format!(
                "{folder} is not a table, and cannot become one because it holds {entry:?}"
            ))
            .with_hint(
                "Name a new or empty folder for the table. In a load, it comes after the sources.",
            )),
            _ => Ok(()),
        }
    }

    /// Returns the path, relative to `folder`, of a file or subfolder that does not belong to a
    /// table.
    async fn find_unrelated_file(
        &self,
        folder: &str,
        draft: &TableMetadata,
    ) -> Result<Option<String>> {
        let listing = self.files.list(folder).await?;
        let is_chosen = |entry: &str| {
            ["write.data.path", "write.metadata.path"].into_iter().any(|property| {
                let path = draft.properties().get(property).map(|path| path.trim_end_matches('/'));
                path.is_some_and(|path| {
                    self.files.is_below(&format!("{path}/file"), &format!("{folder}/{entry}"))
                })
            })
        };
        // Some stores list a marker of the folder itself.
        let marker = self.files.locate(folder)?.path;
        let files = listing.objects.iter().filter(|file| file.size > 0 || file.location != marker);
        let entries = files.map(|file| &file.location).chain(&listing.common_prefixes);
        let names = entries.filter_map(|entry| entry.filename());
        let (standard, others): (Vec<_>, Vec<_>) = names
            .filter(|entry| !is_hidden(entry) && !is_chosen(entry))
            .partition(|entry| ["data", "metadata"].contains(entry));
        if let Some(other) = others.into_iter().min() {
            return Ok(Some(other.to_owned()));
        }
        for inner in standard {
            let place = self.files.locate(&format!("{folder}/{inner}"))?;
            let is_unrelated = |file: &object_store::ObjectMeta| {
                let name = file.location.filename().unwrap_or_default();
                std::future::ready(file.size > 0 && !is_hidden(name) && !is_table_file(name))
            };
            let mut unrelated = place.store.list(Some(&place.path)).try_filter(is_unrelated);
            if let Some(file) = unrelated.next().await {
                let path = file.map_err(|error| store_error(folder, &error))?.location;
                let inside = path.as_ref().strip_prefix(place.path.as_ref()).unwrap_or_default();
                return Ok(Some(format!("{inner}{inside}")));
            }
        }
        Ok(None)
    }
}
