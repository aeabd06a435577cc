//! Adapts anything that reads bytes by location to an [`ObjectStore`].
//!
//! JavaScript values cannot leave their thread, and there is no other thread, so they are wrapped
//! only to be `Send`. Each location gets a store of its own, since not every location is a valid
//! key.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use calve_table::{Place, Storage};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use send_wrapper::SendWrapper;

/// Where a browser gets the files of a table.
#[async_trait(?Send)]
pub(crate) trait Backend {
    /// Reads a byte range of a file, or the whole file. The result is shorter if the file ends
    /// early.
    async fn read(&self, location: &str, range: Option<Range<u64>>) -> Result<Bytes>;

    async fn size(&self, location: &str) -> Result<u64>;

    /// Lists the relative path and the size of every file in `folder`. Files in subfolders may be
    /// left out.
    async fn list(&self, _folder: &str) -> Result<Vec<(String, u64)>> {
        Err(refused("it cannot be listed"))
    }

    async fn put(&self, _location: &str, _bytes: Bytes, _mode: PutMode) -> Result<()> {
        Err(refused("it is read-only"))
    }

    async fn delete(&self, _location: &str) -> Result<()> {
        Err(refused("it cannot be deleted from a browser"))
    }

    /// Returns the ETag that distinguishes a file from an earlier file of the same name. A table's
    /// files never change except to be emptied, so the size is enough for a reader.
    fn tag(&self, size: u64) -> Option<String> {
        Some(size.to_string())
    }
}

pub(crate) fn refused(reason: impl fmt::Display) -> Error {
    Error::NotSupported { source: reason.to_string().into() }
}

pub(crate) fn failed(reason: impl fmt::Display) -> Error {
    Error::Generic { store: "browser", source: reason.to_string().into() }
}

pub(crate) fn missing(location: &str) -> Error {
    Error::NotFound { path: location.to_owned(), source: "no such file".into() }
}

#[derive(Clone)]
pub(crate) struct BrowserStorage(SendWrapper<Rc<dyn Backend>>);

impl BrowserStorage {
    pub fn shared(backend: impl Backend + 'static) -> Arc<dyn Storage> {
        Arc::new(Self(SendWrapper::new(Rc::new(backend))))
    }
}

impl Storage for BrowserStorage {
    fn locate(&self, location: &str) -> calve_core::Result<Place> {
        let object = Object { storage: self.clone(), location: location.to_owned() };
        let mut place = Place::new(Arc::new(object), "object")?;
        // A file is always sent whole.
        place.min_part_size = usize::MAX;
        Ok(place)
    }
}

/// The store of one location, which ignores the keys that it is given.
struct Object {
    storage: BrowserStorage,
    location: String,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Object {
    /// No backend knows a file's age. Each file counts as new, so that none is deleted for being
    /// old.
    fn meta(&self, location: Path, size: u64) -> ObjectMeta {
        let now = UNIX_EPOCH + Duration::from_millis(js_sys::Date::now() as u64);
        let e_tag = self.storage.0.tag(size);
        ObjectMeta { location, last_modified: now.into(), size, e_tag, version: None }
    }
}

#[async_trait]
impl ObjectStore for Object {
    async fn put_opts(&self, _: &Path, payload: PutPayload, how: PutOptions) -> Result<PutResult> {
        SendWrapper::new(self.storage.0.put(&self.location, payload.into(), how.mode)).await?;
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(refused("it cannot be stored in parts"))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let range = match options.range {
            None => None,
            Some(GetRange::Bounded(range)) => Some(range),
            Some(_) => return Err(refused("a range needs both its ends")),
        };
        let start = range.as_ref().map_or(0, |range| range.start);
        let (bytes, size) = if options.head {
            (Bytes::new(), Some(SendWrapper::new(self.storage.0.size(&self.location)).await?))
        } else if range.as_ref().is_some_and(Range::is_empty) {
            (Bytes::new(), None)
        } else {
            (SendWrapper::new(self.storage.0.read(&self.location, range)).await?, None)
        };
        let range = start..start + bytes.len() as u64;
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()),
            meta: self.meta(path.clone(), size.unwrap_or(range.end)),
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let (storage, location) = (self.storage.clone(), self.location.clone());
        let delete = move |path| {
            let (storage, location) = (storage.clone(), location.clone());
            SendWrapper::new(async move { storage.0.delete(&location).await.map(|()| path) })
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([Err(refused("it can only be listed a folder at a time"))]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        let mut folders = BTreeSet::new();
        let mut objects = Vec::new();
        for (path, size) in SendWrapper::new(self.storage.0.list(&self.location)).await? {
            match path.split_once('/') {
                Some((folder, _)) => folders.extend(Path::parse(folder)),
                None => objects.extend(Path::parse(path).map(|name| self.meta(name, size))),
            }
        }
        let common_prefixes = folders.into_iter().collect();
        Ok(ListResult { common_prefixes, objects, extensions: Default::default() })
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(refused("it cannot be copied"))
    }
}
