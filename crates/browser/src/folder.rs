//! The files of a folder that the user has picked or dropped. They are read in place.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use calve_table::{Catalog, Context, FolderCatalog};
use object_store::Result;
use web_sys::Blob;

use crate::fetch::{bytes_of, thrown};
use crate::store::{Backend, BrowserStorage, missing, refused};

const ROOT: &str = "folder://";

/// The picked files, by location.
struct Picked(BTreeMap<String, Blob>);

impl Picked {
    fn find(&self, location: &str) -> Result<&Blob> {
        if !location.starts_with(ROOT) {
            return Err(refused("the file is outside the table's folder"));
        }
        self.0.get(location).ok_or_else(|| missing(location))
    }
}

#[async_trait(?Send)]
impl Backend for Picked {
    async fn read(&self, location: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let file = self.find(location)?;
        let (start, end) = range.map_or((0.0, file.size()), |r| (r.start as f64, r.end as f64));
        bytes_of(file.slice_with_f64_and_f64(start, end).map_err(thrown)?.array_buffer()).await
    }

    async fn size(&self, location: &str) -> Result<u64> {
        Ok(self.find(location)?.size() as u64)
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>> {
        let prefix = format!("{folder}/");
        let below = self.0.range(prefix.clone()..).map_while(|(location, file)| {
            Some((location.strip_prefix(&prefix)?.to_owned(), file.size() as u64))
        });
        Ok(below.collect())
    }
}

/// Returns a read-only catalog of the tables among `files`. Each file is paired with its relative
/// path.
pub fn folder_catalog(
    files: impl IntoIterator<Item = (String, Blob)>,
    context: &Context,
) -> Arc<dyn Catalog> {
    let files = files.into_iter().map(|(path, file)| (format!("{ROOT}/{path}"), file));
    let storage = BrowserStorage::shared(Picked(files.collect()));
    Arc::new(FolderCatalog::new(&format!("{ROOT}/"), storage, context))
}
