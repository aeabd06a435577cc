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
use calve_core::deletes::{Positions, ScanTask};
use calve_core::manifest::{DataFile, ManifestEntry};
use calve_core::{Result, UpsertCounts};
pub(crate) use index::KeyIndex;
pub(crate) use search::KeyFiles;

use crate::live::LiveFiles;
use crate::{Table, lock};

/// The search for the rows of one commit's keys, with what it has found in earlier attempts.
pub(crate) struct Replacement {
    /// The keys that get a new row come first, and the tombstones last.
    keys: KeyFiles,
    /// The rows that have one of the keys, whether live or not, in each file that was searched.
    matches: HashMap<String, Positions>,
    /// For each key that gets a new row, whether a live row was found.
    is_updated: Arc<Mutex<BooleanBufferBuilder>>,
}

impl Replacement {
    pub fn new(mut files: Vec<DataFile>) -> Result<Self> {
        files.sort_by_key(|file| file.holds_tombstones);
        let upserted = files.iter().filter(|file| !file.holds_tombstones);
        let count = upserted.map(|file| file.record_count).sum::<u64>() as usize;
        let mut is_updated = BooleanBufferBuilder::new(count);
        is_updated.append_n(count, false);
        let is_updated = Arc::new(Mutex::new(is_updated));
        Ok(Self { keys: KeyFiles::new(files)?, matches: HashMap::new(), is_updated })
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
        let is_updated = self.is_updated.clone();
        let note = move |_, rows: &[(u64, u64)]| {
            let mut is_updated = lock(&is_updated);
            let count = is_updated.len() as u64;
            for (_, key) in rows.iter().filter(|(_, key)| *key < count) {
                is_updated.set_bit(*key as usize, true);
            }
        };
        let matches = self.keys.search(table, live, &tasks, Arc::new(note)).await?;
        self.matches.extend(tasks.into_iter().map(|task| task.file.path).zip(matches));
        let found = live.data().filter_map(|entry| {
            let rows = self.matches.get(&entry.file.path).filter(|rows| !rows.is_empty())?;
            Some((entry, index.task(entry.clone()), rows.clone()))
        });
        Ok(found.collect())
    }

    /// The counts of a commit that has `removed` so many live rows.
    pub fn counts(&self, removed: u64) -> UpsertCounts {
        let is_updated = lock(&self.is_updated).finish_cloned();
        UpsertCounts::new(is_updated.len() as u64, removed, is_updated.count_set_bits() as u64)
    }
}
