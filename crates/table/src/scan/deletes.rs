//! Turns deletes of every kind into the positions of the deleted rows of each data file.
//!
//! Equality deletes are loaded into memory, and matched against the key columns of the data files.
//! If that would take more than a few passes, both sides go through [buckets](super::buckets) on
//! disk.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, RecordBatch};
use calve_core::deletes::{
    EqualityDeletes, KeySet, Positions, ScanTask, key_schema, path_in_table, position_schema,
    read_vector,
};
use calve_core::filter::Filter;
use calve_core::iceberg::spec::Schema;
use calve_core::manifest::{DataFile, FileFormat, ManifestEntry};
use calve_core::sort::SortKeyEncoder;
use calve_core::{Error, Result};
use futures::stream::{self, StreamExt, TryStreamExt};

use super::blocks::{BatchTransform, Batches, Blocks};
use super::buckets::{Buckets, SequenceNumbers};
use crate::Table;

/// How many deletion vectors are fetched at once.
const VECTORS_AT_ONCE: usize = 16;

/// How many groups of equality deletes share the memory.
const GROUPS_AT_ONCE: usize = 4;

/// Up to this many passes over the key columns are quicker than buckets.
const MAX_PASSES: u64 = 4;

/// The target for the memory that the keys of one bucket take, so that they stay in the CPU cache.
const BUCKET_BYTES: u64 = 16 << 20;

/// Limits the number of buckets, because each buffers a few kilobytes while it is filled.
const MAX_BUCKETS: u64 = 8192;

/// The deleted positions of each task, while jobs on many threads add to them.
#[derive(Clone)]
struct DeletedPositions(Arc<[Mutex<Positions>]>);

impl DeletedPositions {
    fn with<T>(&self, task: usize, change: impl FnOnce(&mut Positions) -> T) -> T {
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
}

impl Table {
    /// The positions of the deleted rows of each of `tasks`.
    pub(crate) async fn deleted_rows(&self, tasks: &[ScanTask]) -> Result<Vec<Positions>> {
        let found = DeletedPositions(tasks.iter().map(|_| Mutex::default()).collect());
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

    /// Reads the blocks of `files` that may hold a row which passes `filter`.
    fn read_all(
        &self,
        schema: &Schema,
        filter: Filter,
        files: Vec<(DataFile, BatchTransform)>,
    ) -> Result<Batches> {
        Ok(Blocks::new(self, schema, filter)?.read(stream::iter(files).map(Ok).boxed()))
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
        self.read_all(&position_schema()?, Filter::default(), files)?
            .try_for_each(async |_| Ok(()))
            .await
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
        let work =
            Vec::from_iter(groups.values().map(|(g, tasks)| table.apply_group(g, tasks, found)));
        stream::iter(work).buffer_unordered(GROUPS_AT_ONCE).try_collect().await
    }

    async fn apply_group(
        &self,
        group: &EqualityDeletes,
        tasks: &[(usize, &ScanTask)],
        found: &DeletedPositions,
    ) -> Result<()> {
        let schemas = [self.schema()].into_iter().chain(self.metadata().schemas_newest_first());
        let schema = key_schema(schemas, &group.field_ids)?;
        let oldest = tasks.iter().map(|(_, task)| task.sequence_number).min().unwrap_or(0);
        let reader = self.with_share(self.context.memory() / 8);
        let deletes = group.newer_than(oldest);
        let files = Vec::from_iter(
            deletes.iter().map(|d| (d.file.clone(), with_sequence_number(d.sequence_number))),
        );
        let mut batches = reader.read_all(&schema, Filter::default(), files)?;
        let count = deletes.iter().map(|d| d.file.record_count).fold(0, u64::saturating_add);
        let mut keys = KeySet::new(&schema, &group.field_ids)?;
        let mut loaded = 0;
        while let Some(batch) = batches.try_next().await? {
            if keys.memory_with(batch.num_rows()) as u64 > self.context.memory() / 2 {
                if count / MAX_PASSES > loaded {
                    let keyer = keys.keyer().clone();
                    let bytes = keys.encoded_memory(count);
                    drop((keys, batches));
                    return self.apply_spilled(&schema, keyer, bytes, deletes, tasks, found).await;
                }
                self.apply_keys(&schema, keys, tasks, found).await?;
                (keys, loaded) = (KeySet::new(&schema, &group.field_ids)?, 0);
            }
            loaded += batch.num_rows() as u64;
            let insert = move || {
                let last = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>();
                keys.insert(&batch, last.value(0)).map(|()| keys)
            };
            keys = self.context.run(insert).await?;
        }
        self.apply_keys(&schema, keys, tasks, found).await
    }

    /// Matches `keys` against the key columns of `tasks`, in one pass.
    async fn apply_keys(
        &self,
        schema: &Schema,
        mut keys: KeySet,
        tasks: &[(usize, &ScanTask)],
        found: &DeletedPositions,
    ) -> Result<()> {
        let (within, keys) = self.context.run(|| Ok((keys.seal(), Arc::new(keys)))).await?;
        let files = tasks.iter().filter(|(_, task)| keys.applies_to(task.sequence_number));
        let files = Vec::from_iter(files.map(|(at, task)| {
            let transform = collect_matches(keys.clone(), task.sequence_number, *at, found.clone());
            (task.file.clone(), transform)
        }));
        self.read_all(schema, within, files)?.try_for_each(async |_| Ok(())).await
    }

    /// Applies `deletes`, whose keys would take about `bytes` in memory, a bucket at a time.
    async fn apply_spilled(
        &self,
        schema: &Schema,
        keyer: SortKeyEncoder,
        bytes: u64,
        deletes: &[ManifestEntry],
        tasks: &[(usize, &ScanTask)],
        found: &DeletedPositions,
    ) -> Result<()> {
        let memory = self.context.memory() / 2;
        let count =
            bytes.div_ceil((memory / 2).clamp(1, BUCKET_BYTES)).clamp(1, MAX_BUCKETS) as usize;
        let keyer = Arc::new(keyer);
        let files = Vec::from_iter(deletes.iter().map(|delete| &delete.file));
        let keys = self.fill_buckets(schema, &keyer, count, files).await?;
        let files = Vec::from_iter(tasks.iter().map(|(_, task)| &task.file));
        let rows = self.fill_buckets(schema, &keyer, count, files).await?;
        let sequence_numbers = Arc::new(SequenceNumbers {
            delete_files: Vec::from_iter(deletes.iter().map(|delete| delete.sequence_number)),
            data_files: Vec::from_iter(tasks.iter().map(|(_, task)| task.sequence_number)),
        });
        let task_indexes = Arc::<[usize]>::from_iter(tasks.iter().map(|(at, _)| *at));
        for bucket in 0..count {
            let (keys, rows, sequence_numbers) =
                (keys.clone(), rows.clone(), sequence_numbers.clone());
            let (task_indexes, found) = (task_indexes.clone(), found.clone());
            let note = move |matches: &[(usize, u64)]| {
                for run in matches.chunk_by(|a, b| a.0 == b.0) {
                    found.with(task_indexes[run[0].0], |all| {
                        all.extend(run.iter().map(|(_, at)| *at))
                    });
                }
            };
            let job = move || {
                lock(&keys).match_bucket(
                    &lock(&rows),
                    bucket,
                    &sequence_numbers,
                    memory as usize,
                    note,
                )
            };
            self.context.run(job).await?;
        }
        Ok(())
    }

    /// Partitions the keys of `files` into `count` buckets.
    async fn fill_buckets(
        &self,
        schema: &Schema,
        keyer: &Arc<SortKeyEncoder>,
        count: usize,
        files: Vec<&DataFile>,
    ) -> Result<Arc<Mutex<Buckets>>> {
        let memory = self.context.memory() / 4;
        let buckets = Buckets::new(&self.context, count, memory as usize);
        let buckets = Arc::new(Mutex::new(buckets));
        let files = Vec::from_iter(files.into_iter().enumerate().map(|(at, file)| {
            let (keyer, buckets) = (keyer.clone(), buckets.clone());
            let partition = move |first: u64, batch: RecordBatch| {
                let keys = keyer.keys(&batch)?;
                let end = first + batch.num_rows() as u64;
                lock(&buckets).add(&keys, at, first..end).map(|()| None)
            };
            (file.clone(), Box::new(partition) as BatchTransform)
        }));
        let batches = self.with_share(memory).read_all(schema, Filter::default(), files)?;
        batches.try_for_each(async |_| Ok(())).await?;
        let flush = move || {
            lock(&buckets).flush()?;
            Ok(buckets)
        };
        self.context.run(flush).await
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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

/// Adds a last column that holds `sequence_number`.
fn with_sequence_number(sequence_number: i64) -> BatchTransform {
    Box::new(move |_, batch| {
        let numbers = Arc::new(Int64Array::from_value(sequence_number, batch.num_rows()));
        let columns = batch.columns().iter().cloned().chain([numbers as _]);
        RecordBatch::try_from_iter(columns.map(|column| ("", column)))
            .map(Some)
            .map_err(Error::internal)
    })
}

fn collect_matches(
    keys: Arc<KeySet>,
    sequence_number: i64,
    task: usize,
    found: DeletedPositions,
) -> BatchTransform {
    Box::new(move |first, batch| {
        let rows = keys.matches(&batch, sequence_number)?;
        found.add(task, rows.into_iter().map(|row| first + u64::from(row)));
        Ok(None)
    })
}
