//! Finds the stored rows that an upsert replaces or deletes.
//!
//! An upsert's writer leaves its keys in *key files*, which have the form of equality deletes. Unless
//! the table asks for equality deletes, they are never committed: each attempt resolves them against
//! the head that it builds on, and searches only the data files that no earlier attempt has seen.

mod index;
mod search;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_array::builder::BooleanBufferBuilder;
use calve_core::deletes::{DeleteIndex, Positions, ScanTask};
use calve_core::manifest::{DataFile, ManifestEntry};
use calve_core::{Result, UpsertCounts};
pub(crate) use index::KeyIndex;
pub(crate) use search::KeyFiles;

use crate::live::LiveFiles;
use crate::{Table, lock};

/// The updated rows of up to this many keys are remembered, and counted again after a conflict.
const MAX_RECOUNTED_KEYS: usize = 1 << 20;

/// The search for the rows of one commit's keys, with what it has found in earlier attempts.
pub(crate) struct Replacement {
    /// The keys that get a new row come first, and the tombstones last.
    keys: KeyFiles,
    /// The rows that have one of the keys, whether live or not, in each file that was searched.
    matches: HashMap<String, Positions>,
    updates: Arc<Mutex<Updates>>,
}

/// The stored rows whose keys get a new row.
struct Updates {
    /// For each such key, whether a live row was found.
    is_updated: BooleanBufferBuilder,
    /// The position and the key of those rows in each data file, unless the keys are too many.
    /// Without these, a key still counts as updated if a rival deletes it before the commit.
    rows: Option<HashMap<String, Vec<(u64, u64)>>>,
}

impl Updates {
    fn add(&mut self, path: &str, rows: &[(u64, u64)]) {
        let count = self.is_updated.len() as u64;
        let rows = rows.iter().filter(|(_, key)| *key < count);
        rows.clone().for_each(|(_, key)| self.is_updated.set_bit(*key as usize, true));
        if let Some(by_file) = &mut self.rows {
            by_file.entry(path.to_owned()).or_default().extend(rows);
        }
    }
}

impl Replacement {
    pub fn new(mut files: Vec<DataFile>) -> Result<Self> {
        files.sort_by_key(|file| file.holds_tombstones);
        let upserted = files.iter().filter(|file| !file.holds_tombstones);
        let count = upserted.map(|file| file.record_count).sum::<u64>() as usize;
        let mut is_updated = BooleanBufferBuilder::new(count);
        is_updated.append_n(count, false);
        let rows = (count <= MAX_RECOUNTED_KEYS).then(HashMap::new);
        let updates = Arc::new(Mutex::new(Updates { is_updated, rows }));
        Ok(Self { keys: KeyFiles::new(files)?, matches: HashMap::new(), updates })
    }

    pub fn keys(&self) -> &KeyFiles {
        &self.keys
    }

    /// Returns each data file of `live` that has any of the keys, with the positions of those rows.
    /// Some of the rows may be deleted already.
    pub async fn resolve<'a>(
        &mut self,
        table: &Table,
        live: &'a LiveFiles,
    ) -> Result<Vec<(&'a ManifestEntry, ScanTask, Positions)>> {
        table.evict_deleted_rows(live);
        let index = live.index(table.metadata());
        let new = live.data().filter(|entry| !self.matches.contains_key(&entry.file.path));
        let tasks = Vec::from_iter(
            self.keys.candidates(table, new).into_iter().map(|entry| index.task(entry.clone())),
        );
        self.forget_deleted_updates(table, live, &index).await?;
        let updates = self.updates.clone();
        let paths = Vec::from_iter(tasks.iter().map(|task| task.file.path.clone()));
        let note = move |task: usize, rows: &[(u64, u64)]| lock(&updates).add(&paths[task], rows);
        let matches = self.keys.search(table, live, &tasks, Arc::new(note)).await?;
        self.matches.extend(tasks.into_iter().map(|task| task.file.path).zip(matches));
        let found = live.data().filter_map(|entry| {
            let rows = self.matches.get(&entry.file.path).filter(|rows| !rows.is_empty())?;
            Some((entry, index.task(entry.clone()), rows.clone()))
        });
        Ok(found.collect())
    }

    /// Marks as updated only the keys whose rows, as earlier attempts found them, are still live.
    async fn forget_deleted_updates(
        &self,
        table: &Table,
        live: &LiveFiles,
        index: &DeleteIndex,
    ) -> Result<()> {
        let Some(earlier) = lock(&self.updates).rows.clone().filter(|rows| !rows.is_empty()) else {
            return Ok(());
        };
        let files = live.data().filter(|entry| earlier.contains_key(&entry.file.path));
        let tasks = Vec::from_iter(files.map(|entry| index.task(entry.clone())));
        let deleted = table.cached_deleted_rows(&tasks).await?;
        let is_updated = &mut lock(&self.updates).is_updated;
        is_updated.as_slice_mut().fill(0);
        for (task, deleted) in tasks.iter().zip(deleted) {
            let rows = earlier[&task.file.path].iter().filter(|(at, _)| !deleted.contains(*at));
            rows.for_each(|(_, key)| is_updated.set_bit(*key as usize, true));
        }
        Ok(())
    }

    /// The counts of a commit that has `removed` so many live rows.
    pub fn counts(&self, removed: u64) -> UpsertCounts {
        let is_updated = lock(&self.updates).is_updated.finish_cloned();
        UpsertCounts::new(is_updated.len() as u64, removed, is_updated.count_set_bits() as u64)
    }
}
