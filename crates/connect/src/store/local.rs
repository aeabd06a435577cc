//! Tables on the local file system.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use calve_core::{Error, Result};
use calve_table::{Place, QuickListing, Storage};
use object_store::local::LocalFileSystem;

use super::listings::Listings;

/// The local file system. Every write is synced, with its folder, before it returns.
pub(crate) struct LocalStorage {
    store: Arc<LocalFileSystem>,
    listings: Arc<Listings>,
}

impl LocalStorage {
    pub fn new() -> Self {
        Self { store: Arc::new(LocalFileSystem::new().with_fsync(true)), listings: Arc::default() }
    }
}

/// The path of `file:///a`, `file://localhost/a`, `file:/a` or `/a`.
pub(crate) fn local_path(location: &str) -> Option<&str> {
    let prefixes = ["file://localhost", "file://", "file:", ""];
    prefixes
        .iter()
        .find_map(|prefix| location.strip_prefix(prefix))
        .filter(|path| path.starts_with('/'))
}

impl Storage for LocalStorage {
    fn locate(&self, location: &str) -> Result<Place> {
        let elsewhere =
            || Error::unsupported(format!("{location} is not on the local file system"));
        Place::new(self.store.clone(), local_path(location).ok_or_else(elsewhere)?)
    }

    fn same_place(&self, a: &str, b: &str) -> bool {
        a == b
            || (local_path(a).is_some() && local_path(a) == local_path(b))
            || (canonical_path(a).is_some() && canonical_path(a) == canonical_path(b))
    }

    /// Reads the folder directly. The store's own listing also gets the size of every file, which
    /// is far slower.
    fn list_quickly(&self, folder: &str, wanted: fn(&str) -> bool) -> Option<QuickListing> {
        let folder = local_path(folder)?.to_owned();
        let listings = self.listings.clone();
        Some(Box::pin(async move {
            let list = move || match listings.names(&folder, wanted) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
                other => other.map_err(|error| Error::from_io(error).at(&folder)),
            };
            match tokio::runtime::Handle::try_current() {
                Ok(runtime) => runtime.spawn_blocking(list).await.map_err(Error::internal)?,
                Err(_) => list(),
            }
        }))
    }

    fn is_within(&self, folder: &str, root: &str) -> bool {
        canonical_path(folder)
            .zip(canonical_path(root))
            .is_some_and(|(folder, root)| folder.starts_with(root))
    }

    fn escapes(&self, file: &str, root: &str) -> bool {
        let mut places = local_path(file).into_iter().flat_map(|path| Path::new(path).ancestors());
        let nearest = places.find(|place| place.symlink_metadata().is_ok());
        let nearest = nearest.and_then(|place| place.canonicalize().ok());
        nearest.zip(canonical_path(root)).is_none_or(|(place, root)| !place.starts_with(root))
    }
}

fn canonical_path(location: &str) -> Option<PathBuf> {
    std::fs::canonicalize(local_path(location)?).ok()
}

/// The absolute `file://` location of a path that the user typed. The path need not exist.
pub(crate) fn location_of(path: &str) -> Result<String> {
    let absolute =
        std::path::absolute(path).map_err(|error| Error::invalid(error).at(format!("{path:?}")))?;
    let mut clean = PathBuf::new();
    for component in absolute.components() {
        if component != Component::ParentDir {
            clean.push(component);
        } else if let Some(parent) = clean.canonicalize().as_deref().unwrap_or(&clean).parent() {
            clean = parent.to_owned();
        }
    }
    let text = clean
        .to_str()
        .ok_or_else(|| Error::invalid(format!("{} is not UTF-8", clean.display())))?;
    Ok(format!("file://{text}"))
}

/// Removes `folder` and its subfolders, except any that hold a file.
pub(crate) fn remove_empty(folder: &Path) {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|entry| remove_empty(&entry.path()));
    let _ = std::fs::remove_dir(folder);
}
