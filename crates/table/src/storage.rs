//! Resolves the locations in a table's metadata to objects, and reads and writes them.
//!
//! A location is never percent-decoded or re-encoded: its path is the object's key as it stands.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use calve_core::deletes::without_host;
use calve_core::{Error, ErrorKind, Result};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

/// An object in a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Place {
    /// The store.
    pub store: Arc<dyn ObjectStore>,
    /// The object's key.
    pub path: Path,
    /// The minimum size of every part of a multipart upload but the last, or `usize::MAX` if a file
    /// must be put in one request.
    pub min_part_size: usize,
}

impl Place {
    /// The object `key` in a store that takes parts of any size.
    pub fn new(store: Arc<dyn ObjectStore>, key: &str) -> Result<Self> {
        let path = Path::parse(key).map_err(Error::invalid)?;
        Ok(Self { store, path, min_part_size: 0 })
    }
}

/// The future that [`Storage::list_quickly`] returns. The folder is not read until it is polled.
#[doc(hidden)]
pub type QuickListing = BoxFuture<'static, Result<Vec<String>>>;

/// Resolves locations, with whatever credentials and aliases that takes.
pub trait Storage: Send + Sync + 'static {
    /// The store and the key of `location`.
    fn locate(&self, location: &str) -> Result<Place>;

    /// Whether two locations are spellings of one folder.
    fn same_place(&self, a: &str, b: &str) -> bool {
        a == b
    }

    /// Whether `folder`, whose location starts with `root`, really is inside `root`, and is not
    /// reached through a link.
    #[doc(hidden)]
    fn is_within(&self, _folder: &str, _root: &str) -> bool {
        true
    }

    /// Whether `file`, whose location starts with `root`, resolves to a place outside `root`. The
    /// file need not exist.
    #[doc(hidden)]
    fn escapes(&self, _file: &str, _root: &str) -> bool {
        false
    }

    /// Lists the names in `folder` that are `wanted`. Returns `None` unless listing costs far less
    /// than a commit.
    #[doc(hidden)]
    fn list_quickly(&self, _folder: &str, _wanted: fn(&str) -> bool) -> Option<QuickListing> {
        None
    }

    /// Removes `folder` and its subfolders, which hold no files, in a store that has real folders.
    #[doc(hidden)]
    fn remove_empty_folder<'a>(&'a self, _folder: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

/// A [`Storage`] of one store, which holds every location that starts with a prefix.
#[derive(Debug)]
pub struct OneStore {
    prefix: String,
    store: Arc<dyn ObjectStore>,
}

impl OneStore {
    /// Creates the storage. The part of a location after `prefix` is the key in `store`.
    pub fn new(prefix: impl Into<String>, store: Arc<dyn ObjectStore>) -> Self {
        Self { prefix: prefix.into(), store }
    }
}

impl Storage for OneStore {
    fn locate(&self, location: &str) -> Result<Place> {
        let outside = || Error::unsupported(format!("{location} is outside {}", self.prefix));
        Place::new(self.store.clone(), location.strip_prefix(&self.prefix).ok_or_else(outside)?)
    }
}

/// The files of one table. Every error names its file.
#[derive(Clone)]
pub struct Files {
    storage: Arc<dyn Storage>,
    /// For a table that was moved: the path of its old folder, and the location of its new one.
    moved: Option<Arc<(String, String)>>,
}

/// What follows the scheme and the host of a location.
fn path_of(location: &str) -> &str {
    without_host(location.trim_start_matches("./"))
}

pub(crate) fn store_error(location: &str, error: &object_store::Error) -> Error {
    use object_store::Error as E;
    if let E::Generic { source, .. } = error
        && let Some(inner) = source.downcast_ref::<Error>()
    {
        return inner.clone().at(location);
    }
    match (error, os_error(error)) {
        (E::NotFound { .. }, _) => {
            Error::new(ErrorKind::NotFound, format!("{location} does not exist"))
        }
        (E::NotSupported { source }, _) => Error::unsupported(source).at(location),
        (_, Some(cause)) => {
            use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
            let cause = std::io::Error::from_raw_os_error(cause.raw_os_error().unwrap_or(0));
            let is_denied = matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem);
            let error = Error::from_io(cause).at(location);
            if is_denied { error.refusal() } else { error }
        }
        (E::Generic { source, .. }, None) => Error::io(source).at(location),
        (_, None) => Error::io(error).at(location),
    }
}

/// Returns the operating system error behind `error`, which says more than the wrapping errors.
pub(crate) fn os_error(error: &object_store::Error) -> Option<&std::io::Error> {
    let causes =
        std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .find(|e| e.raw_os_error().is_some())
}

impl Files {
    /// Creates access to the files of a table that has not been moved.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, moved: None }
    }

    /// Whether two locations are spellings of one folder.
    pub(crate) fn same_place(&self, a: &str, b: &str) -> bool {
        self.storage.same_place(a, b)
    }

    pub(crate) async fn remove_empty_folder(&self, folder: &str) -> Result<()> {
        self.storage.remove_empty_folder(folder).await
    }

    pub(crate) fn list_quickly(
        &self,
        folder: &str,
        wanted: fn(&str) -> bool,
    ) -> Option<QuickListing> {
        self.storage.list_quickly(folder, wanted)
    }

    pub(crate) fn is_within(&self, folder: &str, root: &str) -> bool {
        self.storage.is_within(folder, root)
    }

    /// Returns the files of a table whose metadata says `stated`, and that was found at `found`.
    /// The second value says whether the table was moved.
    pub(crate) fn found_at(&self, stated: &str, found: &str) -> (Self, bool) {
        let is_moved = !self.same_place(stated, found);
        let moved =
            is_moved.then(|| Arc::new((format!("{}/", path_of(stated)), format!("{found}/"))));
        (Self { storage: self.storage.clone(), moved }, is_moved)
    }

    /// Where `location` is now, given that its table may have been moved.
    fn relocated<'a>(&self, location: &'a str) -> Cow<'a, str> {
        let moved = self.moved.as_deref().and_then(|(old, new)| {
            // A table location that ended in a slash leaves a double slash in the paths of its
            // files.
            let inside = path_of(location).strip_prefix(old)?.trim_start_matches('/');
            Some(format!("{new}{inside}"))
        });
        moved.map_or(location.into(), Cow::Owned)
    }

    /// The store and the key of `location`.
    pub fn locate(&self, location: &str) -> Result<Place> {
        self.storage.locate(&self.relocated(location))
    }

    /// Whether `location` is below `folder`, however each is spelled, and no link leads out of the
    /// folder.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn is_below(&self, location: &str, folder: &str) -> bool {
        let file = self.relocated(location);
        let folder = format!("{folder}/");
        let folder = self.relocated(&folder);
        let folder = folder.trim_end_matches('/');
        let mut parents = file.rmatch_indices('/').map(|(at, _)| &file[..at]);
        self.storage.locate(&file).is_ok()
            && parents.any(|parent| self.same_place(parent, folder))
            && !self.storage.escapes(&file, folder)
    }

    /// Reads a whole file.
    pub async fn get(&self, location: &str) -> Result<Bytes> {
        let Place { store, path, .. } = self.locate(location)?;
        async { store.get(&path).await?.bytes().await }.await.map_err(|e| store_error(location, &e))
    }

    /// Streams a file, in chunks as they arrive.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn stream<'a>(
        &'a self,
        location: &'a str,
    ) -> impl Stream<Item = Result<Bytes>> + Send + 'a {
        let failed = move |error| store_error(location, &error);
        let open = async move {
            let Place { store, path, .. } = self.locate(location)?;
            Ok(store.get(&path).await.map_err(failed)?.into_stream().map_err(failed))
        };
        open.try_flatten_stream()
    }

    /// Lists the location of every non-empty file in `folder`, at any depth.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn list_non_empty(&self, folder: &str) -> Result<Vec<String>> {
        let all = self.list_all(folder).await?.into_iter();
        Ok(all.filter(|(_, meta)| meta.size > 0).map(|(location, _)| location).collect())
    }

    /// Lists the location and the object metadata of every file in `folder`, at any depth.
    pub(crate) async fn list_all(&self, folder: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let place = self.locate(folder)?;
        let located = |meta: ObjectMeta| {
            let inside = meta.location.as_ref().strip_prefix(place.path.as_ref());
            (format!("{folder}{}", inside.unwrap_or_default()), meta)
        };
        let listed = place.store.list(Some(&place.path)).map_ok(located).try_collect().await;
        let mut listed: Vec<_> = listed.map_err(|error| store_error(folder, &error))?;
        listed.retain(|(location, _)| location.len() > folder.len());
        Ok(listed)
    }

    /// Reads byte ranges of a file. Each result has exactly the length asked for.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn get_ranges(
        &self,
        location: &str,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        let Place { store, path, .. } = self.locate(location)?;
        let short = || Error::corrupt("the file is shorter than the table says").at(location);
        let parts = match store.get_ranges(&path, ranges).await {
            Ok(parts) => parts,
            // A range beyond the end of the file gives the same error as a transient outage, so the
            // file's size decides.
            Err(error) => {
                let size = store.head(&path).await.map_or(u64::MAX, |meta| meta.size);
                let is_short = ranges.iter().any(|range| range.end > size);
                return Err(if is_short { short() } else { store_error(location, &error) });
            }
        };
        let mut pairs = parts.iter().zip(ranges);
        let is_whole = pairs.all(|(part, range)| part.len() as u64 == range.end - range.start);
        is_whole.then_some(parts).ok_or_else(short)
    }

    /// The size of a file, if it exists.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn size(&self, location: &str) -> Result<Option<u64>> {
        Ok(self.head(location).await?.map(|meta| meta.size))
    }

    /// The size and the version of a file, if it exists.
    pub(crate) async fn head(&self, location: &str) -> Result<Option<ObjectMeta>> {
        let Place { store, path, .. } = self.locate(location)?;
        match store.head(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| store_error(location, &error)),
        }
    }

    /// The files and the folders directly in a folder.
    pub(crate) async fn list(&self, folder: &str) -> Result<object_store::ListResult> {
        let Place { store, path, .. } = self.locate(folder)?;
        store.list_with_delimiter(Some(&path)).await.map_err(|error| store_error(folder, &error))
    }

    /// Stores a whole file, durably.
    pub async fn put(&self, location: &str, bytes: Bytes) -> Result<()> {
        let Place { store, path, .. } = self.locate(location)?;
        store
            .put(&path, bytes.into())
            .await
            .map(drop)
            .map_err(|error| store_error(location, &error))
    }

    /// Stores a file that does not exist yet. Fails with a conflict if the file exists.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn create(&self, location: &str, bytes: Bytes) -> Result<()> {
        let Place { store, path, .. } = self.locate(location)?;
        match store.put_opts(&path, bytes.into(), object_store::PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => {
                Err(Error::new(ErrorKind::Conflict, format!("{location} exists already")))
            }
            other => other.map(drop).map_err(|error| store_error(location, &error)),
        }
    }

    pub(crate) async fn delete(&self, location: &str) -> Result<()> {
        let Place { store, path, .. } = self.locate(location)?;
        match store.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(store_error(location, &error)),
        }
    }

    /// Deletes files that nothing refers to. A file that cannot be deleted is only an orphan, so
    /// this cannot fail.
    pub(crate) async fn discard(&self, locations: Vec<String>) {
        let delete = |location: String| async move {
            if let Err(error) = self.delete(&location).await {
                tracing::warn!("could not delete an unused file: {error}");
            }
        };
        futures::stream::iter(locations).for_each_concurrent(16, delete).await;
    }
}
