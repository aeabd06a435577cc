//! In a warehouse folder, a namespace is any folder that is not a table.

use std::collections::BTreeMap;

use async_trait::async_trait;
use calve_core::{Error, Result};

use super::FolderCatalog;
use crate::{Namespaces, TableName};

/// A marker file that makes an empty namespace exist in a store that has no folders.
const MARKER: &str = ".namespace";

impl FolderCatalog {
    async fn subfolders(&self, name: &TableName) -> Result<Vec<String>> {
        let folders = self.files.list(&self.folder(name)).await?.common_prefixes;
        let names = folders.iter().filter_map(|folder| folder.filename());
        Ok(names.filter(|name| !name.starts_with('.')).map(str::to_owned).collect())
    }

    async fn has_folder(&self, name: &TableName) -> Result<bool> {
        let Some((last, parent)) = name.levels().split_last() else { return Ok(true) };
        Ok(self.subfolders(&TableName::new(parent)?).await?.contains(last))
    }
}

#[async_trait]
impl Namespaces for FolderCatalog {
    async fn below(&self, parent: &TableName) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for folder in self.subfolders(parent).await? {
            if !self.is_table(&TableName::new(parent.levels().iter().chain([&folder]))?).await? {
                names.push(folder);
            }
        }
        Ok(names)
    }

    async fn create(&self, name: &TableName, properties: &BTreeMap<String, String>) -> Result<()> {
        if let Some(key) = properties.keys().next() {
            return Err(Error::unsupported(format!(
                "a namespace in a folder cannot keep the property {key:?}"
            )));
        }
        if self.is_table(name).await? {
            return Err(Error::invalid(format!("{name} is a table")));
        }
        // Java drops a namespace only if its folder is completely empty, so the marker is kept only
        // in a store that needs it.
        let marker = format!("{}/{MARKER}", self.folder(name));
        self.files.put(&marker, Default::default()).await?;
        self.files.delete(&marker).await?;
        if !self.has_folder(name).await? {
            self.files.put(&marker, Default::default()).await?;
        }
        Ok(())
    }

    async fn remove(&self, name: &TableName) -> Result<()> {
        let folder = self.folder(name);
        let marker = format!("{folder}/{MARKER}");
        let files = self.files.list_all(&folder).await?;
        if let Some((file, _)) = files.iter().find(|(file, _)| *file != marker) {
            return Err(Error::invalid(format!("the folder of {name} still holds {file}")));
        }
        self.files.delete(&marker).await?;
        self.files.remove_empty_folder(&folder).await
    }
}
