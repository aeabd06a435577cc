//! Turns deletes of every kind into the positions of the deleted rows of each data file.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use calve_core::Result;
use calve_core::deletes::{
    EqualityDeletes, Positions, ScanTask, path_in_table, position_schema, read_vector,
};
use calve_core::filter::Filter;
use calve_core::manifest::{DataFile, FileFormat};
use futures::stream::{self, StreamExt, TryStreamExt};

use super::blocks::BatchTransform;
use super::join::{KeyJoin, Ranks};
use crate::{Table, lock};

/// How many deletion vectors are fetched at once.
const VECTORS_AT_ONCE: usize = 16;

/// How many groups of equality deletes share the memory.
const GROUPS_AT_ONCE: usize = 4;

/// The deleted positions of each task, while jobs on many threads add to them.
#[derive(Clone)]
pub(crate) struct DeletedPositions(Arc<[Mutex<Positions>]>);

impl DeletedPositions {
    pub fn new(tasks: usize) -> Self {
        Self((0..tasks).map(|_| Mutex::default()).collect())
    }

    pub fn with<T>(&self, task: usize, change: impl FnOnce(&mut Positions) -> T) -> T {
        change(&mut lock(&self.0[task]))
    }

    fn add(&self, task: usize, positions: impl Iterator<Item = u64>) {
        let mut new = Positions::new();
        for position in positions {
            if new.try_push(position).is_err() {
                new.insert(position);
            }
        }
        self.with(task, |all| *all |= new);
    }

    /// Adds the positions of `rows`, which are the matches of a join.
    pub fn add_matches<K>(&self, task: usize, rows: &[(u64, K)]) {
        let positions = rows.iter().map(|(position, _)| *position);
        // A union is quick only if it touches few of the bitmap's containers.
        match rows {
            [first, .., last] if first.0.abs_diff(last.0) < 1 << 16 => self.add(task, positions),
            _ => self.with(task, |all| all.extend(positions)),
        }
    }
}

impl Table {
    /// The positions of the deleted rows of each of `tasks`.
    pub(crate) async fn deleted_rows(&self, tasks: &[ScanTask]) -> Result<Vec<Positions>> {
        let found = DeletedPositions::new(tasks.len());
        if tasks.iter().any(ScanTask::has_deletes) {
            self.find_positions(tasks, &found).await?;
            self.find_keys(tasks, &found).await?;
        }
        let take = |(at, task): (usize, &ScanTask)| {
            let mut positions = found.with(at, std::mem::take);
            positions.remove_range(task.file.record_count..);
            positions
        };
        Ok(tasks.iter().enumerate().map(take).collect())
    }

    async fn find_positions(&self, tasks: &[ScanTask], found: &DeletedPositions) -> Result<()> {
        let location = self.metadata().location();
        let mut vectors = Vec::new();
        let mut files = BTreeMap::new();
        for (at, task) in tasks.iter().enumerate() {
            for delete in task.position_deletes.iter().map(|entry| &entry.file) {
                if delete.format == FileFormat::Puffin {
                    vectors.push(self.find_vector(delete, at, found));
                } else {
                    let (_, named) = files.entry(&delete.path).or_insert((delete, HashMap::new()));
                    let path = path_in_table(location, &task.file.path).to_owned();
                    named.entry(path).or_insert_with(Vec::new).push(at);
                }
            }
        }
        let files = Vec::from_iter(files.into_values().map(|(file, named)| {
            (file.clone(), collect_positions(location.to_owned(), named, found.clone()))
        }));
        stream::iter(vectors).buffer_unordered(VECTORS_AT_ONCE).try_collect::<()>().await?;
        self.visit_all(&position_schema()?, Filter::default(), files).await
    }

    async fn find_vector(
        &self,
        vector: &DataFile,
        task: usize,
        found: &DeletedPositions,
    ) -> Result<()> {
        let blob = self.fetch(&vector.path, vector.vector_range()?).await?;
        let positions = read_vector(&blob, vector.record_count).map_err(|e| e.at(&vector.path))?;
        found.with(task, |all| *all |= positions);
        Ok(())
    }

    async fn find_keys(&self, tasks: &[ScanTask], found: &DeletedPositions) -> Result<()> {
        let mut groups = BTreeMap::new();
        for (at, task) in tasks.iter().enumerate() {
            for group in &task.equality_deletes {
                // Tasks that were deserialized hold equal copies of a group instead of sharing it,
                // so groups are compared by name.
                let name = (group.files.first().map(|entry| &entry.file.path), group.files.len());
                groups.entry(name).or_insert((&**group, Vec::new())).1.push((at, task));
            }
        }
        let memory = self.context.memory() / groups.len().clamp(1, GROUPS_AT_ONCE) as u64;
        let table = self.with_share(memory);
        let joins = groups.values().map(|(group, tasks)| join_of(group, tasks, found));
        let work = Vec::from_iter(joins.map(|join| join.run(&table)));
        stream::iter(work).buffer_unordered(GROUPS_AT_ONCE).try_collect().await
    }
}

/// The join of a group of equality deletes with the `tasks` that it applies to.
fn join_of(
    group: &EqualityDeletes,
    tasks: &[(usize, &ScanTask)],
    found: &DeletedPositions,
) -> KeyJoin {
    let oldest = tasks.iter().map(|(_, task)| task.sequence_number).min().unwrap_or(0);
    let deletes = group.newer_than(oldest).iter();
    let task_indexes = Vec::from_iter(tasks.iter().map(|(at, _)| *at));
    let found = found.clone();
    KeyJoin {
        field_ids: group.field_ids.clone(),
        keys: deletes.map(|d| (d.file.clone(), Ranks::All(d.sequence_number))).collect(),
        rows: tasks.iter().map(|(_, task)| (task.file.clone(), task.sequence_number)).collect(),
        on_match: Arc::new(move |file, rows| found.add_matches(task_indexes[file], rows)),
    }
}

/// Adds the rows of a position delete file to `found`. `named` maps each data file's path to its
/// tasks.
fn collect_positions(
    location: String,
    named: HashMap<String, Vec<usize>>,
    found: DeletedPositions,
) -> BatchTransform {
    Box::new(move |_, batch| {
        let paths = batch.column(0).as_string::<i32>();
        let positions = batch.column(1).as_primitive::<Int64Type>().values();
        let mut start = 0;
        while start < positions.len() {
            let path = paths.value(start);
            let run = (start..positions.len()).take_while(|row| paths.value(*row) == path).count();
            for task in named.get(path_in_table(&location, path)).into_iter().flatten() {
                found.add(*task, positions[start..start + run].iter().map(|at| *at as u64));
            }
            start += run;
        }
        Ok(None)
    })
}
