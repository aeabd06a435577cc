//! Finds the rows of data files that have any of the keys in other files, by reading the key columns.
//!
//! The keys are loaded into memory, as many as fit for each pass over the data files. If that would
//! take more than a few passes, both sides go through [buckets](super::buckets) on disk.

use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Int64Array, RecordBatch};
use calve_core::deletes::{KeySet, key_schema};
use calve_core::filter::Filter;
use calve_core::iceberg::spec::Schema;
use calve_core::manifest::DataFile;
use calve_core::sort::SortKeyEncoder;
use calve_core::{Error, Result};
use futures::TryStreamExt;

use super::blocks::BatchTransform;
use super::buckets::Buckets;
use crate::{Table, lock};

/// Up to this many passes over the key columns are quicker than buckets.
const MAX_PASSES: u64 = 4;

/// The target for the memory that the keys of one bucket take, so that they stay in the CPU cache.
const BUCKET_BYTES: u64 = 16 << 20;

/// Limits the number of buckets, because each buffers a few kilobytes while it is filled.
const MAX_BUCKETS: u64 = 8192;

/// The [ranks](KeySet) of the keys of one file.
#[derive(Clone, Copy)]
pub(crate) enum Ranks {
    /// All keys have this rank.
    All(i64),
    /// The keys are numbered from here on, so that a match tells which key it was.
    From(i64),
}

impl Ranks {
    pub fn at(self, position: u64) -> i64 {
        match self {
            Self::All(rank) => rank,
            Self::From(first) => first + position as i64,
        }
    }
}

/// Takes the index of a data file, and the positions of some matching rows with their keys' ranks.
/// It is called on any thread, and may be told of a row twice.
type OnMatch = Arc<dyn Fn(usize, &[(u64, i64)]) + Send + Sync>;

pub(crate) struct KeyJoin {
    pub field_ids: Vec<i32>,
    pub keys: Vec<(DataFile, Ranks)>,
    /// The data files, each with the rank of its rows.
    pub rows: Vec<(DataFile, i64)>,
    pub on_match: OnMatch,
}

impl Table {
    /// The schema of the key fields `ids`, which may have been dropped since.
    pub(crate) fn key_schema(&self, ids: &[i32]) -> Result<Schema> {
        key_schema([self.schema()].into_iter().chain(self.metadata().schemas_newest_first()), ids)
    }
}

impl KeyJoin {
    pub async fn run(self, table: &Table) -> Result<()> {
        let context = &table.context;
        let schema = table.key_schema(&self.field_ids)?;
        let files = self.keys.iter().map(|(file, ranks)| (file.clone(), with_ranks(*ranks)));
        let reader = table.with_share(context.memory() / 8);
        let mut batches = reader.read_all(&schema, Filter::default(), files.collect())?;
        let count =
            self.keys.iter().map(|(file, _)| file.record_count).fold(0, u64::saturating_add);
        let mut keys = KeySet::new(&schema, &self.field_ids)?;
        let mut loaded = 0;
        while let Some(batch) = batches.try_next().await? {
            if keys.memory_with(batch.num_rows()) as u64 > context.memory() / 2 {
                if count / MAX_PASSES > loaded {
                    let keyer = keys.keyer().clone();
                    let bytes = keys.encoded_memory(count);
                    drop((keys, batches));
                    return self.run_in_buckets(table, &schema, keyer, bytes).await;
                }
                self.run_pass(table, &schema, keys).await?;
                (keys, loaded) = (KeySet::new(&schema, &self.field_ids)?, 0);
            }
            loaded += batch.num_rows() as u64;
            let insert = move || {
                let ranks = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>();
                keys.insert(&batch, ranks.values()).map(|()| keys)
            };
            keys = context.run(insert).await?;
        }
        self.run_pass(table, &schema, keys).await
    }

    /// Matches `keys` against the key columns of the data files.
    async fn run_pass(&self, table: &Table, schema: &Schema, mut keys: KeySet) -> Result<()> {
        let (within, keys) = table.context.run(|| Ok((keys.seal(), Arc::new(keys)))).await?;
        let files = self.rows.iter().enumerate().filter(|(_, (_, rank))| keys.applies_to(*rank));
        let files = Vec::from_iter(files.map(|(at, (file, rank))| {
            let (keys, rank, on_match) = (keys.clone(), *rank, self.on_match.clone());
            let probe = move |first, batch| {
                on_match(at, &keys.matches(&batch, first, rank)?);
                Ok(None)
            };
            (file.clone(), Box::new(probe) as BatchTransform)
        }));
        table.visit_all(schema, within, files).await
    }

    /// Matches the keys, which would take about `bytes` in memory, a bucket at a time.
    async fn run_in_buckets(
        self,
        table: &Table,
        schema: &Schema,
        keyer: SortKeyEncoder,
        bytes: u64,
    ) -> Result<()> {
        let memory = table.context.memory() / 2;
        let count =
            bytes.div_ceil((memory / 2).clamp(1, BUCKET_BYTES)).clamp(1, MAX_BUCKETS) as usize;
        let keyer = Arc::new(keyer);
        let files = Vec::from_iter(self.keys.iter().map(|(file, _)| file));
        let keys = fill_buckets(table, schema, &keyer, count, files).await?;
        let files = Vec::from_iter(self.rows.iter().map(|(file, _)| file));
        let rows = fill_buckets(table, schema, &keyer, count, files).await?;
        let join = Arc::new(self);
        for bucket in 0..count {
            let (keys, rows, join) = (keys.clone(), rows.clone(), join.clone());
            let job =
                move || lock(&keys).match_bucket(&lock(&rows), bucket, &join, memory as usize);
            table.context.run(job).await?;
        }
        Ok(())
    }
}

/// Partitions the keys of `files` into `count` buckets.
async fn fill_buckets(
    table: &Table,
    schema: &Schema,
    keyer: &Arc<SortKeyEncoder>,
    count: usize,
    files: Vec<&DataFile>,
) -> Result<Arc<Mutex<Buckets>>> {
    let memory = table.context.memory() / 4;
    let buckets = Arc::new(Mutex::new(Buckets::new(&table.context, count, memory as usize)));
    let files = Vec::from_iter(files.into_iter().enumerate().map(|(at, file)| {
        let (keyer, buckets) = (keyer.clone(), buckets.clone());
        let partition = move |first: u64, batch: RecordBatch| {
            let keys = keyer.keys(&batch)?;
            let end = first + batch.num_rows() as u64;
            lock(&buckets).add(&keys, at, first..end).map(|()| None)
        };
        (file.clone(), Box::new(partition) as BatchTransform)
    }));
    table.with_share(memory).visit_all(schema, Filter::default(), files).await?;
    let flush = move || {
        lock(&buckets).flush()?;
        Ok(buckets)
    };
    table.context.run(flush).await
}

/// Adds a last column that holds the rank of each key.
fn with_ranks(ranks: Ranks) -> BatchTransform {
    Box::new(move |first, batch| {
        let positions = first..first + batch.num_rows() as u64;
        let ranks = Arc::new(Int64Array::from_iter_values(positions.map(|at| ranks.at(at))));
        let columns = batch.columns().iter().cloned().chain([ranks as _]);
        RecordBatch::try_from_iter(columns.map(|column| ("", column)))
            .map(Some)
            .map_err(Error::internal)
    })
}
