//! Candidates for deletion: files that count as unused until something is found to use them.
//!
//! One file can have several locations: `s3://` and `s3a://`, a host's name and its address, a
//! symbolic link. All those locations end in the same file name. So a candidate is dropped when its
//! exact location is in use, and is otherwise compared with every used location of the same file
//! name.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use calve_core::manifest::{ManifestEntry, ManifestFile};
use calve_core::{ErrorKind, Result};

use crate::{Files, Table};

/// How many manifests have their paths in memory at once.
const MANIFESTS_AT_ONCE: usize = 16;

/// The kind of a file in the metadata tree. Each kind is found through the next kind, and so is
/// deleted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Content,
    Manifest,
    List,
}

/// The candidates that share one file name.
#[derive(Default)]
struct SameName {
    candidates: BTreeMap<String, FileKind>,
    /// The locations with that file name that are in use.
    used: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct DeleteCandidates {
    by_name: HashMap<String, SameName>,
    /// The manifests whose entries have been looked at.
    read: HashSet<String>,
}

#[derive(Default)]
pub(crate) struct Classified {
    /// The files that are certainly unused, in the order in which to delete them.
    pub unused: Vec<(FileKind, String)>,
    /// Pairs of a candidate and a used location that may be the same file.
    pub ambiguous: Vec<(String, String)>,
}

fn split(location: &str) -> (&str, &str) {
    location.rsplit_once('/').unwrap_or(("", location))
}

/// What two locations of the same file have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    size: u64,
    modified_seconds: i64,
}

/// Returns `None` if the file cannot be found.
async fn read_stamp(files: &Files, location: &str) -> Result<Option<Stamp>> {
    match files.head(location).await {
        Err(error) if error.kind() != ErrorKind::Io => Ok(None),
        other => Ok(other?.map(|meta| Stamp {
            size: meta.size,
            modified_seconds: meta.last_modified.timestamp(),
        })),
    }
}

impl DeleteCandidates {
    pub fn add(&mut self, kind: FileKind, location: String) {
        let same_name = self.by_name.entry(split(&location).1.to_owned()).or_default();
        same_name.candidates.insert(location, kind);
    }

    /// Records that `location` is in use. Call this only after all candidates have been added.
    pub fn mark_used(&mut self, location: &str) {
        let name = split(location).1;
        let Some(same_name) = self.by_name.get_mut(name) else { return };
        same_name.candidates.remove(location);
        if same_name.candidates.is_empty() {
            self.by_name.remove(name);
        } else {
            same_name.used.insert(location.to_owned());
        }
    }

    /// Marks as used the files of the entries in `manifests` that are `in_use`. No manifest is read
    /// twice.
    pub async fn mark_entries_used(
        &mut self,
        table: &Table,
        mut manifests: Vec<ManifestFile>,
        in_use: impl Fn(&ManifestEntry) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let mut distinct = HashSet::new();
        manifests.retain(|m| !self.read.contains(&m.path) && distinct.insert(m.path.clone()));
        let path = move |entry: ManifestEntry| in_use(&entry).then_some(entry.file.path);
        for chunk in manifests.chunks(MANIFESTS_AT_ONCE) {
            table
                .entries(chunk.to_vec(), path.clone())
                .await?
                .iter()
                .for_each(|p| self.mark_used(p));
            self.read.extend(chunk.iter().map(|manifest| manifest.path.clone()));
        }
        Ok(())
    }

    pub async fn classify(self, files: &Files) -> Result<Classified> {
        let mut classified = Classified::default();
        let key = |location: &str| files.locate(location).ok().map(|place| place.path);
        for SameName { mut candidates, used } in self.by_name.into_values() {
            let keys: HashSet<_> = used.iter().filter_map(|location| key(location)).collect();
            // A candidate in a store that is out of reach could not be deleted anyway.
            candidates.retain(|location, _| key(location).is_some_and(|key| !keys.contains(&key)));
            let mut by_stamp = HashMap::<_, Vec<&String>>::new();
            for location in used.iter().filter(|_| !candidates.is_empty()) {
                by_stamp.entry(read_stamp(files, location).await?).or_default().push(location);
            }
            for (location, kind) in candidates {
                let candidate_stamp =
                    if used.is_empty() { None } else { read_stamp(files, &location).await? };
                // A used file that cannot be found at its stated location may be any file of that
                // name.
                let alike = [candidate_stamp, None]
                    .map(|stamp| by_stamp.get(&stamp).filter(|_| candidate_stamp.is_some()));
                let mut alike = alike.into_iter().flatten().flatten();
                let is_same =
                    |other: &&String| files.same_place(split(other).0, split(&location).0);
                match alike.clone().next() {
                    None => classified.unused.push((kind, location)),
                    Some(_) if alike.any(is_same) => {}
                    Some(other) => classified.ambiguous.push((location, (*other).clone())),
                }
            }
        }
        classified.unused.sort();
        classified.ambiguous.sort();
        Ok(classified)
    }
}
