//! The numbered metadata files in one table's folder, and the version hint that points at the
//! newest.
//!
//! The version hint may be stale or wrong. An old metadata file is emptied instead of deleted, so
//! that a stalled writer cannot create that version again. These empty files, called stubs, are
//! deleted days later, oldest first.

use bytes::Bytes;
use calve_core::Result;
use futures::future::try_join_all;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};

use crate::metadata_file::{
    MetadataFileName, VERSION_HINT, hadoop_name, hadoop_names, hadoop_version,
};
use crate::storage::store_error;
use crate::{Files, Place};

pub(crate) const STUB_LIFE_MS: i64 = 3 * 86_400_000;

/// A metadata file.
#[derive(Clone, Debug)]
pub(super) struct Version {
    pub number: u64,
    pub location: String,
    pub meta: ObjectMeta,
}

/// When a version was last seen to be the newest, and the ETag of the version hint at that time.
#[derive(Clone)]
pub(crate) struct LastSeen {
    pub at_ms: i64,
    pub hint: UpdateVersion,
}

/// The metadata files of a folder, by naming scheme. Numbered files are in ascending order.
#[derive(Default)]
pub(super) struct Listing {
    /// The files named `vN`, as a Hadoop catalog names them.
    pub hadoop: Vec<Version>,
    /// The files named `NNNNN-uuid`, as a Hive, SQL or REST catalog names them.
    pub metastore: Vec<Version>,
    /// The locations of the files that Java writers have yet to rename.
    pub temporary: Vec<String>,
}

/// A table's `metadata` folder.
pub(super) struct Versions<'a> {
    pub files: &'a Files,
    pub folder: String,
}

impl Versions<'_> {
    pub fn location(&self, number: u64, gzip: bool) -> String {
        format!("{}/{}", self.folder, hadoop_name(number, gzip))
    }

    pub fn hint_location(&self) -> String {
        format!("{}/{VERSION_HINT}", self.folder)
    }

    /// Returns the number in the version hint, or 0 if the hint is missing or malformed.
    pub async fn hint(&self) -> Result<u64> {
        Ok(self.tagged_hint().await?.map_or(0, |(number, _)| number))
    }

    /// Returns the number in the version hint, and the hint's ETag.
    pub async fn tagged_hint(&self) -> Result<Option<(u64, UpdateVersion)>> {
        let location = self.hint_location();
        let Place { store, path, .. } = self.files.locate(&location)?;
        let read = async {
            let found = store.get(&path).await?;
            let tag = UpdateVersion {
                e_tag: found.meta.e_tag.clone(),
                version: found.meta.version.clone(),
            };
            let number = String::from_utf8_lossy(&found.bytes().await?).trim().parse::<u32>();
            Ok((number.unwrap_or(0).into(), tag))
        };
        match read.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| store_error(&location, &error)),
        }
    }

    /// Points the version hint at `number`, if the hint is unchanged since `last_seen`. Returns
    /// whether that succeeded. Not every store supports this conditional put.
    pub async fn swap_hint(&self, last_seen: &LastSeen, number: u64) -> bool {
        let Ok(Place { store, path, .. }) = self.files.locate(&self.hint_location()) else {
            return false;
        };
        let mode = PutMode::Update(last_seen.hint.clone());
        store.put_opts(&path, number.to_string().into(), mode.into()).await.is_ok()
    }

    /// Points the version hint at `number`, or at any later version that exists. Some engines trust
    /// the hint, so two writers that finish out of order must not leave it stale.
    pub async fn set_hint(&self, mut number: u64) -> Result<()> {
        loop {
            self.files.put(&self.hint_location(), number.to_string().into()).await?;
            match self.last_from(number + 1).await? {
                Some(newer) => number = newer.number,
                None => return Ok(()),
            }
        }
    }

    /// Finds version `number`, under any of its file names.
    pub async fn find(&self, number: u64) -> Result<Option<Version>> {
        Ok(self.find_all(number).await?.into_iter().next())
    }

    /// Finds every file that claims to be version `number`.
    pub async fn find_all(&self, number: u64) -> Result<Vec<Version>> {
        let probe = |name| async move {
            let location = format!("{}/{name}", self.folder);
            let meta = self.files.head(&location).await?;
            Ok::<_, calve_core::Error>(meta.map(|meta| Version { number, location, meta }))
        };
        Ok(try_join_all(hadoop_names(number).map(probe)).await?.into_iter().flatten().collect())
    }

    /// Finds the last of the consecutive versions that start at `number`.
    pub async fn last_from(&self, number: u64) -> Result<Option<Version>> {
        let mut last = None;
        while let Some(found) =
            self.find(last.as_ref().map_or(number, |v: &Version| v.number + 1)).await?
        {
            last = Some(found);
        }
        Ok(last)
    }

    pub async fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for meta in self.files.list(&self.folder).await?.objects {
            let location =
                format!("{}/{}", self.folder, meta.location.filename().unwrap_or_default());
            match MetadataFileName::parse(&location) {
                Some(MetadataFileName::Hadoop(number)) => {
                    listing.hadoop.push(Version { number, location, meta })
                }
                Some(MetadataFileName::Metastore(number)) => {
                    listing.metastore.push(Version { number, location, meta })
                }
                Some(MetadataFileName::Temporary) => listing.temporary.push(location),
                Some(MetadataFileName::Other) | None => {}
            }
        }
        listing.hadoop.sort_by_key(|version| version.number);
        listing.metastore.sort_by_key(|version| version.number);
        Ok(listing)
    }

    /// Empties an old metadata file, which frees its space and keeps its version number taken.
    pub async fn retire(&self, location: &str) -> Result<()> {
        match hadoop_version(location) {
            Some(_) => self.files.put(location, Bytes::new()).await,
            None => Ok(()),
        }
    }

    /// Deletes every version. The newest goes last, so that no reader sees the table at an older
    /// version.
    pub async fn delete_all(&self) -> Result<()> {
        let all =
            Vec::from_iter(self.list().await?.hadoop.into_iter().map(|version| version.location));
        let Some((newest, older)) = all.split_last() else { return Ok(()) };
        self.files.discard(older.to_vec()).await;
        if let [left, _, ..] = &self.list().await?.hadoop[..] {
            return Err(
                calve_core::Error::io("it could not be deleted, or is new").at(&left.location)
            );
        }
        self.files.delete(&self.hint_location()).await?;
        self.files.delete(newest).await
    }

    /// Deletes the stubs that are older than `STUB_LIFE_MS`, oldest first, and stops at the first
    /// file that is not such a stub.
    pub async fn sweep(&self, now_ms: i64) -> Result<()> {
        let is_due = |v: &&Version| {
            v.meta.size == 0 && now_ms - v.meta.last_modified.timestamp_millis() > STUB_LIFE_MS
        };
        for stub in self.list().await?.hadoop.iter().take_while(is_due) {
            self.files.delete(&stub.location).await?;
        }
        Ok(())
    }
}
