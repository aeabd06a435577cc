//! A stable external sort of rows by partition, then by the table's sort order.
//!
//! Rows are held until they fill the budget, then sorted and spilled as a run. Runs are merged in
//! tiers, so that neither memory nor open files grow with the input.

use std::io::{BufReader, BufWriter};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::interleave::interleave_record_batch;
use calve_core::rows::row_offsets;
use calve_core::sort::{SortKeyEncoder, SortKeys};
use calve_core::{Error, Result};

use crate::{Context, Reservation, SpillFile};

/// How many runs of one tier are merged into one run of the next tier.
const FAN_IN: usize = 16;

/// The extra memory that sorting takes per row: the row's key, and its entry in the sort order.
const ROW_OVERHEAD: usize = 64;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Clone)]
struct Settings {
    context: Context,
    schema: SchemaRef,
    keyer: Arc<SortKeyEncoder>,
    /// The size of the batches in a run. A merge holds one or two batches for each of its runs.
    batch_bytes: usize,
}

pub(super) struct Sorter {
    settings: Settings,
    budget: usize,
    held: Vec<RecordBatch>,
    /// The memory of `held`.
    memory: Reservation,
    /// Each run with its tier, oldest first.
    runs: Vec<(u32, Box<dyn SpillFile>)>,
}

/// All rows, in order.
pub(super) struct Sorted(Batches);

fn spill_error(error: impl Into<ArrowError>) -> Error {
    let cause = match error.into() {
        ArrowError::IoError(_, cause) => cause.to_string(),
        other => other.to_string(),
    };
    Error::io(format!("could not spill rows to a temporary file: {cause}"))
        .with_hint("Set TMPDIR to a folder with more room.")
}

impl Sorter {
    pub fn new(context: &Context, schema: SchemaRef, keyer: SortKeyEncoder, budget: usize) -> Self {
        let batch_bytes = (budget / (4 * FAN_IN)).min(2 << 20);
        let settings =
            Settings { context: context.clone(), schema, keyer: Arc::new(keyer), batch_bytes };
        let memory = context.pool().reservation();
        Self { settings, budget, held: Vec::new(), memory, runs: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.runs.is_empty()
    }

    pub fn push(&mut self, batch: RecordBatch) {
        if batch.num_rows() > 0 {
            let size = batch.get_array_memory_size() + batch.num_rows() * ROW_OVERHEAD;
            self.memory.resize(self.memory.bytes() + size as u64);
            self.held.push(batch);
        }
    }

    pub async fn spill_if_full(&mut self) -> Result<()> {
        let is_full = self.memory.bytes() > self.memory.allowance(self.budget) as u64;
        if is_full { self.spill().await } else { Ok(()) }
    }

    async fn spill(&mut self) -> Result<()> {
        let settings = self.settings.clone();
        let held = self.take_held();
        let run =
            self.settings.context.run(move || settings.write_run(settings.sort(held)?)).await?;
        self.runs.push((0, run));
        while let Some([first, .., last]) = self.runs.last_chunk::<FAN_IN>()
            && first.0 == last.0
        {
            let tier = first.0 + 1;
            let settings = self.settings.clone();
            let runs = self.runs.split_off(self.runs.len() - FAN_IN);
            let run = self
                .settings
                .context
                .run(move || settings.write_run(settings.merge(runs)?))
                .await?;
            self.runs.push((tier, run));
        }
        Ok(())
    }

    fn take_held(&mut self) -> Vec<RecordBatch> {
        self.memory.resize(0);
        std::mem::take(&mut self.held)
    }

    /// Empties the sorter, and returns its rows in order.
    pub async fn drain(&mut self) -> Result<Sorted> {
        if !self.runs.is_empty() && !self.held.is_empty() {
            self.spill().await?;
        }
        let settings = self.settings.clone();
        let held = self.take_held();
        let runs = std::mem::take(&mut self.runs);
        let sort = move || if runs.is_empty() { settings.sort(held) } else { settings.merge(runs) };
        self.settings.context.run(sort).await.map(Sorted)
    }
}

impl Iterator for Sorted {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

/// Returns the first 16 bytes of a key as a number. Keys with different prefixes are ordered by
/// their prefixes. No key is a prefix of another key, so keys of up to 16 bytes with equal prefixes
/// are equal.
#[inline]
fn key_prefix(key: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    let len = key.len().min(16);
    bytes[..len].copy_from_slice(&key[..len]);
    u128::from_be_bytes(bytes)
}

/// Returns the size of each row of a batch. An average would not do, because a sort can bring all
/// the long rows together.
fn row_sizes(batch: &RecordBatch) -> Vec<u32> {
    let offsets = row_offsets(batch.columns(), batch.num_rows());
    offsets.windows(2).map(|pair| u32::try_from(pair[1] - pair[0]).unwrap_or(u32::MAX)).collect()
}

fn pick(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    interleave_record_batch(&Vec::from_iter(batches), rows).map_err(Error::internal)
}

impl Settings {
    fn sort(&self, batches: Vec<RecordBatch>) -> Result<Batches> {
        let keys =
            batches.iter().map(|batch| self.keyer.keys(batch)).collect::<Result<Vec<_>>>()?;
        let mut order = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
        for (at, (batch, keys)) in (0_u32..).zip(batches.iter().zip(&keys)) {
            order.extend(
                (0..batch.num_rows()).map(|row| (key_prefix(keys.get(row)), at, row as u32)),
            );
        }
        order.sort_unstable();
        let whole = |(_, at, row): &(u128, u32, u32)| keys[*at as usize].get(*row as usize);
        for tied in order.chunk_by_mut(|a, b| a.0 == b.0) {
            if tied.len() > 1 && whole(&tied[0]).len() > 16 {
                tied.sort_by(|a, b| whole(a).cmp(whole(b)));
            }
        }
        let mut order = Vec::from_iter(order.into_iter().map(|(_, at, row)| (at, row))).into_iter();
        let sizes = Vec::from_iter(batches.iter().map(row_sizes));
        let batch_bytes = self.batch_bytes;
        Ok(Box::new(std::iter::from_fn(move || {
            let mut rows = Vec::new();
            let mut bytes = 0;
            while bytes <= batch_bytes
                && let Some((at, row)) = order.next()
            {
                rows.push((at as usize, row as usize));
                bytes += sizes[at as usize][row as usize] as usize;
            }
            (!rows.is_empty()).then(|| pick(&batches, &rows))
        })))
    }

    fn write_run(&self, batches: Batches) -> Result<Box<dyn SpillFile>> {
        let mut file = self.context.host().spill_file().map_err(spill_error)?;
        let mut writer =
            StreamWriter::try_new(BufWriter::new(&mut file), &self.schema).map_err(spill_error)?;
        for batch in batches {
            writer.write(&batch?).map_err(spill_error)?;
        }
        writer.finish().and_then(|()| writer.flush()).map_err(spill_error)?;
        drop(writer);
        file.rewind().map_err(spill_error).map(|()| file)
    }

    fn merge(&self, runs: Vec<(u32, Box<dyn SpillFile>)>) -> Result<Batches> {
        let mut merge = Merge {
            settings: self.clone(),
            cursors: Vec::new(),
            queue: Vec::new(),
            sources: Vec::new(),
        };
        for (at, (_, file)) in runs.into_iter().enumerate() {
            let reader = StreamReader::try_new(BufReader::new(file), None).map_err(spill_error)?;
            merge.cursors.push(Cursor {
                reader,
                keys: SortKeys::default(),
                source: 0,
                row: 0,
                sizes: Vec::new(),
            });
            merge.enqueue(at)?;
        }
        Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
    }
}

struct Cursor {
    reader: StreamReader<BufReader<Box<dyn SpillFile>>>,
    keys: SortKeys,
    /// The index of the cursor's current batch in the merge's `sources`.
    source: usize,
    row: usize,
    /// The size of each row of the cursor's current batch.
    sizes: Vec<u32>,
}

struct Merge {
    settings: Settings,
    cursors: Vec<Cursor>,
    /// The cursors that have rows left. The cursor with the smallest key is last.
    queue: Vec<usize>,
    sources: Vec<RecordBatch>,
}

impl Merge {
    /// Puts a cursor in the queue, after reading its next batch if it needs one.
    fn enqueue(&mut self, at: usize) -> Result<()> {
        let cursor = &mut self.cursors[at];
        if cursor.row == cursor.sizes.len() {
            let Some(batch) = cursor.reader.next().transpose().map_err(spill_error)? else {
                return Ok(());
            };
            cursor.keys = self.settings.keyer.keys(&batch)?;
            (cursor.row, cursor.sizes) = (0, row_sizes(&batch));
            cursor.source = self.sources.len();
            self.sources.push(batch);
        }
        // Equal keys come out in the order of their runs, which keeps the sort stable.
        let rank = |at: usize| (self.cursors[at].keys.get(self.cursors[at].row), at);
        let place = self.queue.partition_point(|other| rank(*other) > rank(at));
        self.queue.insert(place, at);
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut rows = Vec::new();
        let mut bytes = 0;
        while let Some(at) = self.queue.pop_if(|_| bytes <= self.settings.batch_bytes) {
            let cursor = &mut self.cursors[at];
            rows.push((cursor.source, cursor.row));
            bytes += cursor.sizes[cursor.row] as usize;
            cursor.row += 1;
            self.enqueue(at)?;
        }
        let batch = (!rows.is_empty()).then(|| pick(&self.sources, &rows)).transpose()?;
        let sources = std::mem::take(&mut self.sources);
        for at in &self.queue {
            let source = std::mem::replace(&mut self.cursors[*at].source, self.sources.len());
            self.sources.push(sources[source].clone());
        }
        Ok(batch)
    }
}
