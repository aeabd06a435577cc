//! A table on a web server. Nothing outside the table's folder is ever requested.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use calve_core::Error;
use calve_table::{Catalog, Context, FolderCatalog, MetadataFileCatalog};
use object_store::Result;
use web_sys::Url;

use crate::fetch;
use crate::store::{Backend, BrowserStorage, missing, refused};

/// A table's folder on a web server. A location is the folder's URL followed by a path that is not
/// percent-encoded.
struct WebFolder(String);

impl WebFolder {
    fn url(&self, location: &str) -> Result<String> {
        let path = location.strip_prefix(&self.0).filter(|path| path.starts_with('/'));
        let path = path.filter(|path| path.split('/').all(|part| part != ".."));
        let path = path.ok_or_else(|| refused("the file is outside the table's folder"))?;
        Ok(self.0.clone() + &Vec::from_iter(path.split('/').map(fetch::encode)).join("/"))
    }
}

#[async_trait(?Send)]
impl Backend for WebFolder {
    async fn read(&self, location: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        fetch::read(&self.url(location)?, range).await
    }

    async fn size(&self, location: &str) -> Result<u64> {
        match fetch::size(&self.url(location)?).await {
            // A bucket that may not be listed answers 403 for a missing key.
            Err(error) if fetch::is_forbidden(&error) => Err(missing(location)),
            other => other,
        }
    }
}

/// Returns a read-only catalog in which the empty name is the table at `url`. The URL is of the
/// table's folder, or of a metadata file. A relative `url` is resolved against `base`.
pub fn url_catalog(url: &str, base: &str, context: &Context) -> Result<Arc<dyn Catalog>, Error> {
    let parsed = Url::new_with_base(url, base).ok();
    let parsed = parsed.filter(|url| matches!(url.protocol().as_str(), "http:" | "https:"));
    let parsed = parsed.ok_or_else(|| {
        Error::invalid(format!("{url:?} is not an http or https URL"))
            .with_hint("`calve view` opens tables in other places.")
    })?;
    let address = parsed.origin() + parsed.pathname().trim_end_matches('/');
    let Some((folder, name)) =
        address.rsplit_once('/').filter(|_| MetadataFileCatalog::is_metadata_file(&address))
    else {
        let storage = BrowserStorage::shared(WebFolder(address.clone()));
        return Ok(Arc::new(FolderCatalog::new(&address, storage, context)));
    };
    let name = js_sys::decode_uri_component(name).map_or_else(|_| name.to_owned(), String::from);
    let root = WebFolder(folder.strip_suffix("/metadata").unwrap_or(folder).to_owned());
    Ok(Arc::new(MetadataFileCatalog::new(format!("{folder}/{name}"), BrowserStorage::shared(root))))
}
