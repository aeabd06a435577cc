//! The numbered metadata files of one table's folder, and the hint that points among them.
//!
//! The hint is only a hint. An old version is emptied instead of deleted, so that a writer who
//! stalls cannot create its number again; the stubs go days later, oldest first.

use bytes::Bytes;
use calve_core::Result;
use futures::future::try_join_all;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};

use crate::storage::store_error;
use crate::{Files, Place};

/// The endings that Java gives a metadata file: plain, gzipped, and gzipped as it once was.
const ENDINGS: [&str; 3] = [".metadata.json", ".gz.metadata.json", ".metadata.json.gz"];

pub(crate) const STUB_LIFE_MS: i64 = 3 * 86_400_000;

/// A metadata file.
#[derive(Clone, Debug)]
pub(super) struct Version {
    pub number: u64,
    pub location: String,
    pub meta: ObjectMeta,
}

/// When a version was last seen to be the newest, and the hint that then pointed at it.
#[derive(Clone)]
pub(crate) struct Sighting {
    pub at_ms: i64,
    pub hint: UpdateVersion,
}

/// The metadata files of a folder, each kind by rising number.
#[derive(Default)]
pub(super) struct Listing {
    /// Named `vN`.
    pub own: Vec<Version>,
    /// Named `NNNNN-uuid`, by some catalog.
    pub foreign: Vec<Version>,
    /// The locations of the files that Java writers have yet to rename.
    pub temporary: Vec<String>,
}

/// A table's `metadata` folder.
pub(super) struct Versions<'a> {
    pub files: &'a Files,
    pub folder: String,
}

fn stem(location: &str) -> Option<&str> {
    let name = location.rsplit('/').next()?;
    ENDINGS.iter().rev().find_map(|ending| name.strip_suffix(ending))
}

/// The N of a location that ends in `vN.metadata.json`.
pub(crate) fn number_of(location: &str) -> Option<u64> {
    stem(location)?.strip_prefix('v')?.parse().ok()
}

/// Whether a file has the name under which Java writes a version, before it renames it to `vN`.
pub(super) fn is_temporary(location: &str) -> bool {
    stem(location).is_some_and(|stem| uuid::Uuid::try_parse(stem).is_ok())
}

pub(super) fn foreign_number_of(location: &str) -> Option<u64> {
    let (number, id) = stem(location)?.split_once('-')?;
    uuid::Uuid::try_parse(id).ok().and(number.parse().ok())
}

impl Versions<'_> {
    pub fn location(&self, number: u64, gzip: bool) -> String {
        format!("{}/v{number}{}", self.folder, ENDINGS[usize::from(gzip)])
    }

    pub fn hint_location(&self) -> String {
        format!("{}/version-hint.text", self.folder)
    }

    /// What the hint says, or 0 if it is missing or makes no sense.
    pub async fn hint(&self) -> Result<u64> {
        Ok(self.tagged_hint().await?.map_or(0, |(number, _)| number))
    }

    /// What the hint says, and the store's tag for it.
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

    /// Whether the hint was still as in `sighting`, and now points at `number`. Not every store can.
    pub async fn swap_hint(&self, sighting: &Sighting, number: u64) -> bool {
        let Ok(Place { store, path, .. }) = self.files.locate(&self.hint_location()) else {
            return false;
        };
        let mode = PutMode::Update(sighting.hint.clone());
        store.put_opts(&path, number.to_string().into(), mode.into()).await.is_ok()
    }

    /// Points the hint at `number` or at what has followed it. Some engines trust the hint, so it
    /// must not be left behind by two writers finishing out of order.
    pub async fn set_hint(&self, mut number: u64) -> Result<()> {
        loop {
            self.files.put(&self.hint_location(), number.to_string().into()).await?;
            match self.last_from(number + 1).await? {
                Some(newer) => number = newer.number,
                None => return Ok(()),
            }
        }
    }

    /// Version `number`, under any of its names.
    pub async fn find(&self, number: u64) -> Result<Option<Version>> {
        Ok(self.find_all(number).await?.into_iter().next())
    }

    /// Every file that claims to be version `number`.
    pub async fn find_all(&self, number: u64) -> Result<Vec<Version>> {
        let probe = |ending| async move {
            let location = format!("{}/v{number}{ending}", self.folder);
            let meta = self.files.head(&location).await?;
            Ok::<_, calve_core::Error>(meta.map(|meta| Version { number, location, meta }))
        };
        Ok(try_join_all(ENDINGS.map(probe)).await?.into_iter().flatten().collect())
    }

    /// The end of the unbroken run of versions that starts at `number`.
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
            if let Some(number) = number_of(&location) {
                listing.own.push(Version { number, location, meta });
            } else if let Some(number) = foreign_number_of(&location) {
                listing.foreign.push(Version { number, location, meta });
            } else if is_temporary(&location) {
                listing.temporary.push(location);
            }
        }
        listing.own.sort_by_key(|version| version.number);
        listing.foreign.sort_by_key(|version| version.number);
        Ok(listing)
    }

    /// Frees the space of an old version, and keeps its number taken.
    pub async fn retire(&self, location: &str) -> Result<()> {
        match number_of(location) {
            Some(_) => self.files.put(location, Bytes::new()).await,
            None => Ok(()),
        }
    }

    /// Deletes every version. The newest goes last, so that the table is never seen at an older one.
    pub async fn delete_all(&self) -> Result<()> {
        let all =
            Vec::from_iter(self.list().await?.own.into_iter().map(|version| version.location));
        let Some((newest, older)) = all.split_last() else { return Ok(()) };
        self.files.discard(older.to_vec()).await;
        if let [left, _, ..] = &self.list().await?.own[..] {
            return Err(
                calve_core::Error::io("it could not be deleted, or is new").at(&left.location)
            );
        }
        self.files.delete(&self.hint_location()).await?;
        self.files.delete(newest).await
    }

    /// Deletes the oldest stubs, in order, as far as they are days old.
    pub async fn sweep(&self, now_ms: i64) -> Result<()> {
        let is_due = |v: &&Version| {
            v.meta.size == 0 && now_ms - v.meta.last_modified.timestamp_millis() > STUB_LIFE_MS
        };
        for stub in self.list().await?.own.iter().take_while(is_due) {
            self.files.delete(&stub.location).await?;
        }
        Ok(())
    }
}
