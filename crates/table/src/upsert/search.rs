//! Searches data files for keys: through the [index](super::index) if the keys are few, and
//! otherwise by reading the key columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use calve_core::deletes::{DeleteIndex, Positions, ScanTask};
use calve_core::filter::Filter;
use calve_core::manifest::{DataFile, ManifestEntry};
use calve_core::{Error, Result};
use futures::TryStreamExt;

use super::index::{Key, KeyIndex, Match, Probes};
use crate::Table;
use crate::live::LiveFiles;
use crate::scan::{BatchTransform, DeletedPositions, KeyJoin, Ranks};
use crate::write::GLOBAL_SPEC;

/// Looking a key up in the index costs about as much as reading the keys of this many rows.
const ROWS_PER_LOOKUP: u64 = 16;

/// Takes the index of a task, and some of its live rows, each as its position and its key's number.
pub(crate) type OnLiveRows = Arc<dyn Fn(usize, &[(u64, u64)]) + Send + Sync>;

/// Files of distinct keys, which are numbered from zero in the order of the files.
#[derive(Clone, Debug)]
pub(crate) struct KeyFiles {
    field_ids: Vec<i32>,
    /// The files as equality deletes that apply to every row of the table.
    entries: Vec<ManifestEntry>,
}

impl KeyFiles {
    pub fn new(files: Vec<DataFile>) -> Result<Self> {
        let field_ids = files.first().map_or(Vec::new(), |file| file.equality_ids.clone());
        if files.iter().any(|file| file.equality_ids != field_ids) {
            return Err(Error::invalid("the files of one commit are upserts by different keys"));
        }
        let entries = files.into_iter().map(|file| {
            let mut entry = ManifestEntry::added(0, file);
            entry.sequence_number = i64::MAX;
            (entry.file.spec_id, entry.file.partition) = (GLOBAL_SPEC, Vec::new());
            entry
        });
        Ok(Self { field_ids, entries: entries.collect() })
    }

    /// Those of the data `files` whose column bounds admit some of the keys.
    pub fn candidates<'a>(
        &self,
        table: &Table,
        files: impl Iterator<Item = &'a ManifestEntry>,
    ) -> Vec<&'a ManifestEntry> {
        let index = DeleteIndex::new(table.metadata(), self.entries.iter().cloned());
        let may_match = |entry: &&ManifestEntry| {
            entry.file.record_count > 0 && index.applying(entry).next().is_some()
        };
        files.filter(may_match).collect()
    }

    /// Each file, with the number of its first key.
    fn numbered(&self) -> impl Iterator<Item = (DataFile, u64)> {
        self.entries.iter().scan(0, |next, ManifestEntry { file, .. }| {
            Some((file.clone(), std::mem::replace(next, *next + file.record_count)))
        })
    }

    /// Returns the rows of each of `tasks` that have one of the keys, and tells `on_live_rows` of
    /// those that are not deleted. It may be told of a row twice.
    pub async fn search(
        &self,
        table: &Table,
        live: &LiveFiles,
        tasks: &[ScanTask],
        on_live_rows: OnLiveRows,
    ) -> Result<Vec<Positions>> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let found = Found { matches: DeletedPositions::new(tasks.len()), on_live_rows };
        // The source of a stream and its maintenance are at work meanwhile.
        let table = &table.with_share(table.context.memory() / 2);
        let keys: u64 = self.entries.iter().map(|entry| entry.file.record_count).sum();
        let rows: u64 = tasks.iter().map(|task| task.file.record_count).sum();
        let mut is_done = false;
        if keys.saturating_mul(ROWS_PER_LOOKUP) < rows || table.context.forces_key_collisions() {
            let key = Arc::new(Key::new(table, &self.field_ids)?);
            let mut index = table.shared.key_index.lock().await;
            is_done = index.cover(table, &key, live, tasks).await?
                && self.look_up(table, &key, &mut index, tasks, &found).await?;
        }
        if !is_done {
            self.scan(table, tasks, &found).await?;
        }
        Ok((0..tasks.len()).map(|task| found.matches.with(task, std::mem::take)).collect())
    }

    async fn scan(&self, table: &Table, tasks: &[ScanTask], found: &Found) -> Result<()> {
        let mut first_task = 0;
        for tasks in table.scan().portions(tasks.to_vec()) {
            let deleted = table.cached_deleted_rows(&tasks).await?;
            let found = found.clone();
            let on_match = move |task: usize, rows: &[(u64, i64)]| {
                let rows = rows.iter().map(|(position, key)| (*position, *key as u64));
                found.add(first_task + task, rows.collect(), |at| deleted[task].contains(at));
            };
            let join = KeyJoin {
                field_ids: self.field_ids.clone(),
                keys: self
                    .numbered()
                    .map(|(file, first)| (file, Ranks::From(first as i64)))
                    .collect(),
                rows: tasks.iter().map(|task| (task.file.clone(), -1)).collect(),
                on_match: Arc::new(on_match),
            };
            first_task += tasks.len();
            Box::pin(join.run(table)).await?;
        }
        Ok(())
    }

    /// Returns false if the index turns out to be damaged.
    async fn look_up(
        &self,
        table: &Table,
        key: &Arc<Key>,
        index: &mut KeyIndex,
        tasks: &[ScanTask],
        found: &Found,
    ) -> Result<bool> {
        let keep = |(file, _)| (file, Box::new(|_, batch| Ok(Some(batch))) as BatchTransform);
        let reader = table.with_share(table.context.memory() / 8);
        let files = self.numbered().map(keep).collect();
        let mut batches = reader.read_all(&key.schema, Filter::default(), files)?;
        let mut first_key = 0;
        loop {
            let mut portion = Vec::new();
            let mut bytes = 0;
            while bytes <= table.context.memory() / 8
                && let Some(batch) = batches.try_next().await?
            {
                bytes += Probes::memory_for(&batch);
                portion.push(batch);
            }
            if portion.is_empty() {
                return Ok(true);
            }
            let key = key.clone();
            let probes = table.context.run(move || Probes::new(&key, &portion)).await?;
            let count = probes.len() as u64;
            let Some(matches) = index.find(table, probes, tasks).await else { return Ok(false) };
            let mut by_task = BTreeMap::<_, Vec<_>>::new();
            for Match { file, position, probe } in matches {
                by_task.entry(file).or_default().push((position, first_key + u64::from(probe)));
            }
            let touched = by_task.keys().map(|task| tasks[*task].clone()).collect();
            let mut by_task = by_task.into_iter();
            for touched in table.scan().portions(touched) {
                let deleted = table.cached_deleted_rows(&touched).await?;
                for (deleted, (task, mut rows)) in deleted.into_iter().zip(by_task.by_ref()) {
                    rows.sort_unstable();
                    found.add(task, rows, |position| deleted.contains(position));
                }
            }
            first_key += count;
        }
    }
}

#[derive(Clone)]
struct Found {
    matches: DeletedPositions,
    on_live_rows: OnLiveRows,
}

impl Found {
    fn add(&self, task: usize, mut rows: Vec<(u64, u64)>, is_deleted: impl Fn(u64) -> bool) {
        self.matches.add_matches(task, &rows);
        rows.retain(|(position, _)| !is_deleted(*position));
        (self.on_live_rows)(task, &rows);
    }
}
