//! Finds and deletes orphan files: files in a table's folders that no metadata refers to.
//!
//! The folders are listed before the table is read, so a file that is committed in between is seen
//! to be in use. A file that is written and not yet committed is protected by its age alone.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use calve_core::manifest::ManifestEntry;
use calve_core::{Error, ErrorKind, Result, TableMetadata};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::reach::SIDE_FOLDER;
use super::{DeleteCandidates, FileKind};
use crate::Table;
use crate::catalog::STUB_LIFE_MS;
use crate::metadata_file::{self, VERSION_HINT, hadoop_version};

/// The default age at which an unreferenced file counts as an orphan.
pub const ORPHAN_AGE: Duration = Duration::from_secs(3 * 86_400);

/// The minimum safe age. A shorter age may delete the files of a running writer, so all writers
/// must be stopped first.
pub const SAFE_ORPHAN_AGE: Duration = Duration::from_secs(86_400);

/// How long a table is watched for a stream that was not stopped.
const WRITER_WATCH_TIME: Duration = Duration::from_secs(2);

type Listing = Vec<(String, ObjectMeta)>;

fn is_inside(location: &str, folder: &str) -> bool {
    location.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

/// Hadoop's rule for files that are not data, such as `_SUCCESS` and checksums.
fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with(['.', '_']) && !part.contains('='))
}

fn refusal(candidate: &str, used: &str) -> Error {
    Error::unsupported(format!("{candidate} may be the same file as {used}, which the table uses"))
        .with_hint("Nothing was deleted. If they are two files, delete the first by hand.")
}

impl Table {
    /// Deletes the files that [`find_orphans`](Self::find_orphans) finds, and returns their
    /// locations.
    pub async fn remove_orphans(&mut self, older_than: Duration) -> Result<Vec<String>> {
        let before = self.metadata().last_updated_ms();
        let orphans = self.find_orphans(older_than).await?;
        if older_than < SAFE_ORPHAN_AGE && !orphans.is_empty() {
            self.context.host().sleep(WRITER_WATCH_TIME).await;
            self.refresh().await?;
            if self.metadata().last_updated_ms() != before {
                let message = "a writer is running, and files this young may be its own";
                return Err(Error::new(ErrorKind::Conflict, message).with_hint(
                    "Nothing was deleted. Stop the writer, or use an age of a day or more.",
                ));
            }
        }
        let (versions, others): (Vec<_>, Vec<_>) =
            orphans.iter().cloned().partition(|location| hadoop_version(location).is_some());
        self.delete_all(others).await?;
        // Numbered metadata files go one at a time, oldest first: a gap in the numbers could let a
        // stalled writer fork the table.
        for version in versions {
            self.files().delete(&version).await?;
        }
        Ok(orphans)
    }

    /// Returns the files in the table's data, metadata and `_calve` folders that are older than
    /// `older_than`, and are not reachable from the newest metadata. Fails if such a file may be a
    /// file in use under another spelling of its location.
    pub async fn find_orphans(&mut self, older_than: Duration) -> Result<Vec<String>> {
        self.check_deletable()?;
        let now_ms = self.context.host().now_ms();
        let age_ms = |meta: &ObjectMeta| (now_ms - meta.last_modified.timestamp_millis()).max(0);
        let listing = self.list_table_files().await?;
        self.refresh().await?;
        self.check_deletable()?;
        let metadata = self.metadata();
        let mut candidates = DeleteCandidates::default();
        let side_folder = format!("{}/{SIDE_FOLDER}", metadata.location());
        let old = listing.iter().filter(|(_, meta)| age_ms(meta) as u128 >= older_than.as_millis());
        let (mut side, others): (Vec<_>, Vec<_>) =
            old.map(|(location, _)| location.clone()).partition(|l| is_inside(l, &side_folder));
        side.retain(|location| !is_inside(location, &self.journal_folder()));
        self.retain_unnamed(&mut side)?;
        // Only the main table knows which of a dead-letter table's files are waiting to be added.
        let may_be_pending =
            |location: &str| self.holds_dead_letters() && is_inside(location, &self.folder("data"));
        for location in side.into_iter().chain(others).filter(|l| !may_be_pending(l)) {
            candidates.add(FileKind::Content, location);
        }
        let log = metadata.metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        let known = HashSet::from_iter(log.chain(self.metadata_location()));
        known.iter().for_each(|location: &&str| candidates.mark_used(location));
        self.mark_reachable(&mut candidates, ManifestEntry::is_live).await?;
        let classified = candidates.classify(self.files()).await?;
        if let [(candidate, used), ..] = &classified.ambiguous[..] {
            return Err(refusal(candidate, used));
        }
        let unused: HashSet<String> = classified.unused.into_iter().map(|(_, file)| file).collect();
        check_links(&listing, &unused)?;
        if !unused.is_empty() {
            self.check_folder_not_shared(&listing, &known).await?;
        }

        // Numbered metadata files are taken oldest first, and only while they are older than
        // `STUB_LIFE_MS`, whatever `older_than` is.
        let (mut versions, others): (Vec<_>, Vec<_>) =
            listing.iter().partition(|(location, _)| hadoop_version(location).is_some());
        versions.sort_by_key(|(location, _)| hadoop_version(location));
        let versions = versions.into_iter().take_while(|(location, meta)| {
            unused.contains(location) && age_ms(meta) > STUB_LIFE_MS
        });
        let others = others.into_iter().filter(|(location, _)| unused.contains(location));
        Ok(others.chain(versions).map(|(location, _)| location.clone()).collect())
    }

    /// Fails if another table has metadata files in this table's folder. That happens when a
    /// catalog renames a table and then creates a new table with the old name. The `known` files
    /// belong to this table, and are not read.
    async fn check_folder_not_shared(
        &self,
        listing: &Listing,
        known: &HashSet<&str>,
    ) -> Result<()> {
        let others = listing.iter().filter(|(location, meta)| {
            meta.size > 0
                && metadata_file::contains_extension(location)
                && !known.contains(location.as_str())
        });
        let check = |(location, _): &(String, ObjectMeta)| self.check_same_table(location.clone());
        stream::iter(Vec::from_iter(others.map(check))).buffer_unordered(8).try_collect().await
    }

    async fn check_same_table(&self, location: String) -> Result<()> {
        let version = match self.files().get(&location).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            other => TableMetadata::from_bytes(&other?),
        };
        match version.ok().and_then(|version| version.uuid()) {
            Some(uuid) if Some(uuid) != self.metadata().uuid() => Err(Error::unsupported(format!(
                "another table shares this folder: {location} is of the table {uuid}"
            ))
            .with_hint(
                "Nothing was deleted. If that table is gone, delete its metadata files by hand.",
            )),
            _ => Ok(()),
        }
    }

    /// Lists the files in the folders that the table writes to, except the files of tables nested
    /// there. A folder outside the table's location may be shared, and is left out.
    async fn list_table_files(&self) -> Result<Listing> {
        let root = self.metadata().location();
        let standard = ["data", "metadata", SIDE_FOLDER].map(|name| format!("{root}/{name}"));
        let metadata_folders = [standard[1].clone(), self.folder("metadata")];
        let mut folders = [&standard[..], &[self.folder("data"), self.folder("metadata")]].concat();
        folders.sort();
        folders.dedup();
        let mut listing = Listing::new();
        let mut nested = HashSet::new();
        let mut within = HashMap::new();
        for folder in folders.iter().filter(|folder| is_inside(folder, root)) {
            for (location, meta) in self.files().list_all(folder).await? {
                let (parent, name) = location.rsplit_once('/').unwrap_or_default();
                let marks_a_table = name == VERSION_HINT || metadata_file::contains_extension(name);
                if marks_a_table && metadata_folders.iter().all(|folder| folder != parent) {
                    nested.insert(parent.strip_suffix("/metadata").unwrap_or(parent).to_owned());
                }
                let is_own = *within
                    .entry(parent.to_owned())
                    .or_insert_with(|| self.files().is_within(parent, root));
                if is_own && name != VERSION_HINT && !is_hidden(&location[folder.len()..]) {
                    listing.push((location, meta));
                }
            }
        }
        listing.retain(|(location, _)| !nested.iter().any(|table| is_inside(location, table)));
        listing.sort_by(|a, b| a.0.cmp(&b.0));
        listing.dedup_by(|a, b| a.0 == b.0);
        Ok(listing)
    }
}

/// Fails if an unused file has the same ETag, size and time as a file that stays, as a link does.
fn check_links(listing: &Listing, unused: &HashSet<String>) -> Result<()> {
    let mut candidates = Vec::new();
    let mut others = HashMap::new();
    for (location, meta) in listing.iter().filter(|(_, meta)| meta.e_tag.is_some() && meta.size > 0)
    {
        let identity = (&meta.e_tag, meta.size, meta.last_modified);
        if unused.contains(location) {
            candidates.push((identity, location));
        } else {
            others.insert(identity, location);
        }
    }
    let link = candidates.iter().find_map(|(identity, file)| Some((file, others.get(identity)?)));
    link.map_or(Ok(()), |(candidate, used)| Err(refusal(candidate, used)))
}
