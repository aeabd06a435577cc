//! The one writer: it partitions, sorts and rolls rows into data files, in bounded memory.
//!
//! The first partitions to appear each get an open file. Rows of any further partition, and all
//! rows of a sorted table, go through an external sort, and are written in partition order at the
//! end. So a large number of partitions costs neither memory nor file handles, and each partition
//! still gets one file.

mod numbers;
mod open;
mod positions;
mod prepare;
mod sorter;
mod target;
mod upload;
mod upsert;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, UInt32Array, UInt64Array};
use arrow_schema::SchemaRef;
use calve_core::conform::{Matching, conform};
use calve_core::deletes::Positions;
use calve_core::iceberg::spec::FormatVersion;
use calve_core::manifest::DataFile;
use calve_core::partition::Partitioner;
use calve_core::schema::arrow_schema;
use calve_core::sort::SortKeyEncoder;
use calve_core::{Error, Result};
use futures::{Stream, StreamExt, TryStreamExt};
pub(crate) use numbers::{RowNumbers, as_base64};
use open::{OpenFiles, RowSlice};
pub use prepare::{Prepared, Preparer};
use sorter::{Sorted, Sorter};
pub(crate) use target::{GLOBAL_SPEC, PENDING_ORDER, Target};
pub(crate) use upload::Upload;
use upsert::KeyLog;

use crate::{FileSpill, Table};

/// Rows are passed to the open files about this many bytes at a time, which keeps all cores busy.
const WINDOW_BYTES: u64 = 8 << 20;

/// Writes rows to data files. It commits nothing: pass its files to [`Table::append`].
///
/// Rows of one partition keep their order, unless the table has a sort order. After an error,
/// only [`abort`](Self::abort) may be called.
pub struct Writer {
    table: Table,
    preparer: Preparer,
    open: OpenFiles,
    keyer: SortKeyEncoder,
    /// If the writer numbers its rows, the sorter's rows have an extra last column with their row numbers.
    sorter: Sorter,
    is_sorted: bool,
    budget: usize,
    keys: Option<Box<KeyLog>>,
    /// The number of the next row, if the caller is to learn where each row went.
    next_traced_row: Option<u64>,
}

impl Writer {
    pub(crate) fn new(table: &Table, target: Target) -> Result<Self> {
        let partitioner = Partitioner::new(&target.spec, &target.schema)?;
        let keyer = SortKeyEncoder::new(&partitioner, &target.order, &target.schema)?;
        let budget = usize::try_from(table.context.memory() / 2).unwrap_or(usize::MAX);
        let schema = arrow_schema(&target.schema)?;
        Ok(Self {
            sorter: Sorter::new(&table.context, schema.clone(), keyer.clone(), budget / 2),
            preparer: Preparer {
                columns: target.schema.clone(),
                schema,
                partitioner: Arc::new(partitioner),
                key: None,
            },
            is_sorted: !target.order.is_unsorted(),
            open: OpenFiles::new(table, target, budget)?,
            table: table.clone(),
            keyer,
            budget,
            keys: None,
            next_traced_row: None,
        })
    }

    /// Turns a new writer into an upsert writer.
    pub(crate) fn into_upsert_writer(mut self) -> Result<Self> {
        let metadata = self.table.metadata();
        if metadata.format_version() == FormatVersion::V1 {
            return Err(Error::invalid("a table of format version 1 cannot take upserts")
                .with_hint("Use a table of version 2 or 3."));
        }
        let keys = KeyLog::new(&self.table, self.budget / 3)?;
        self.budget -= self.budget / 3;
        let schema = upsert::numbered(&self.preparer.schema);
        self.sorter = Sorter::new(&self.table.context, schema, self.keyer.clone(), self.budget / 2);
        (self.preparer.key, self.keys) = (Some(keys.schema()), Some(Box::new(keys)));
        Ok(self)
    }

    /// Makes a new writer number its rows from zero, for [`take_numbers`](Self::take_numbers).
    pub(crate) fn trace_rows(&mut self) {
        let (context, schema) = (&self.table.context, upsert::numbered(&self.preparer.schema));
        self.sorter = Sorter::new(context, schema, self.keyer.clone(), self.budget / 2);
        self.open.number_spill = Some(Arc::new(FileSpill::of(context)));
        self.next_traced_row = Some(0);
    }

    /// The path of each finished file, with the numbers of its rows.
    pub(crate) fn take_numbers(&mut self) -> impl Iterator<Item = (String, RowNumbers)> + use<> {
        self.open.take_numbers().into_iter().map(|(file, numbers)| (file.path, numbers))
    }

    /// Returns the preparer that makes batches for [`write_prepared`](Self::write_prepared).
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    /// Writes one batch, whose columns are matched to the table's by name.
    pub async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let preparer = self.preparer();
        let prepared = self.table.context.run(move || preparer.prepare(&batch)).await?;
        self.write_prepared(vec![prepared]).await
    }

    /// Writes all of `batches`, on all cores, and returns the number of rows.
    pub async fn write_all(
        &mut self,
        batches: impl Stream<Item = Result<RecordBatch>>,
    ) -> Result<u64> {
        let mut batches = std::pin::pin!(batches.fuse());
        let mut rows = 0;
        while !batches.is_done() {
            let mut window = Vec::new();
            let mut bytes = 0;
            while bytes < WINDOW_BYTES.min(self.table.context.memory() / 16)
                && let Some(batch) = batches.try_next().await?
            {
                bytes += batch.get_array_memory_size() as u64;
                rows += batch.num_rows() as u64;
                window.push(batch);
            }
            let preparer = self.preparer();
            let prepare = move || window.iter().map(|batch| preparer.prepare(batch)).collect();
            self.write_prepared(self.table.context.run(prepare).await?).await?;
        }
        Ok(rows)
    }

    /// Writes several batches, in order. A few megabytes at a time keep all cores busy.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn write_prepared(&mut self, mut batches: Vec<Prepared>) -> Result<()> {
        for prepared in &mut batches {
            let is_ours = prepared.batch.schema_ref() == &self.preparer.schema;
            let first = match (&mut self.keys, prepared.keys.take()) {
                (None, None) if is_ours => self.next_traced_row,
                (Some(log), Some(keys)) if is_ours => Some(log.push(keys)?),
                _ => return Err(Error::invalid("the batch was prepared for another writer")),
            };
            let rows = prepared.batch.num_rows() as u64;
            prepared.numbers =
                first.map(|first| UInt64Array::from_iter_values(first..first + rows));
            self.next_traced_row = self.next_traced_row.map(|first| first + rows);
        }
        let mut keys = self.keys.take();
        let spill = async {
            match &mut keys {
                Some(keys) => keys.log.spill_if_full().await,
                None => Ok(()),
            }
        };
        let (spilled, written) = futures::join!(spill, self.write_rows(batches));
        self.keys = keys;
        written.and(spilled)
    }

    async fn write_rows(&mut self, batches: Vec<Prepared>) -> Result<()> {
        // An upsert must remember which file each row went to, and that takes memory. Rows that
        // wait in the sorter need no such record.
        let sorts_all = self.is_sorted || self.open.numbers_memory() > self.budget / 4;
        for prepared in batches.into_iter().map(Arc::new) {
            let mut left_over = Vec::new();
            for (group, (partition, rows)) in prepared.groups.iter().enumerate() {
                if sorts_all || !self.open.offer(partition, RowSlice::new(&prepared, group)) {
                    left_over.extend_from_slice(rows);
                }
            }
            if !left_over.is_empty() {
                self.sorter.push(rows_of(&prepared, left_over)?);
            }
        }
        let budget = if self.sorter.is_empty() { self.budget } else { self.budget / 2 };
        self.open.encode(budget).await?;
        self.sorter.spill_if_full().await
    }

    /// Closes all files, and returns them. The writer can then be used again.
    pub async fn finish(&mut self) -> Result<Vec<DataFile>> {
        let Some(keys) = &mut self.keys else {
            return self.close(None).await.map(|()| self.open.take_files());
        };
        let (closed, resolved) = futures::join!(self.open.close_all(), keys.resolve());
        let (key_files, superseded) = resolved?;
        self.open.adopt(key_files);
        closed?;
        let numbered = self.open.take_numbers();
        let superseded = Arc::new(superseded);
        self.close(Some(superseded.clone())).await?;
        let find = move || {
            let each = numbered
                .into_iter()
                .map(|(file, rows)| Ok((file, Arc::new(rows.positions_of(&superseded)?))));
            each.collect()
        };
        let positions = self.table.context.run(find).await?;
        self.open.adopt(self.table.write_position_deletes(positions).await?);
        Ok(self.open.take_files())
    }

    /// Closes the open files, and writes the rows in the sorter, except the rows in `superseded`.
    async fn close(&mut self, superseded: Option<Arc<Positions>>) -> Result<()> {
        self.open.close_all().await?;
        let context = &self.table.context;
        let preparer = Preparer { key: None, ..self.preparer() };
        let is_traced = self.next_traced_row.is_some();
        let start = |mut sorted: Sorted| {
            let (preparer, superseded) = (preparer.clone(), superseded.clone());
            context.run(move || {
                let Some(mut batch) = sorted.next().transpose()? else { return Ok(None) };
                if let Some(superseded) = superseded {
                    batch = upsert::survivors(batch, &superseded)?;
                }
                let numbers = is_traced.then(|| upsert::take_numbers(&mut batch));
                let numbers = numbers.map(|numbers| numbers.as_primitive().clone());
                Ok(Some((Arc::new(Prepared { numbers, ..preparer.prepare(&batch)? }), sorted)))
            })
        };
        let mut next = start(self.sorter.drain().await?);
        while let Some((prepared, rest)) = next.await? {
            next = start(rest);
            for (group, (partition, _)) in prepared.groups.iter().enumerate() {
                // Partitions arrive in order, so when there is no room, all open partitions are
                // complete.
                while !self.open.offer(partition, RowSlice::new(&prepared, group)) {
                    self.open.encode(self.budget / 2).await?;
                    self.open.close_all().await?;
                }
            }
            self.open.encode(self.budget / 2).await?;
            self.open.close_all_but_last().await?;
        }
        self.open.close_all().await
    }

    /// Takes over what `earlier`, a writer of an older schema, has written. Call it before writing.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) async fn take_over(&mut self, earlier: &mut Writer) -> Result<()> {
        let (ours, theirs) = match (&mut self.keys, &mut earlier.keys) {
            (Some(ours), Some(theirs)) => (ours, theirs),
            (None, None) => return earlier.finish().await.map(|files| self.open.adopt(files)),
            _ => return Err(Error::invalid("only an upsert writer can succeed another")),
        };
        // The last record of each key is not known yet, so the key log and the unwritten rows move
        // to this writer.
        earlier.open.close_all().await?;
        self.open.take_over(&mut earlier.open);
        ours.next_row = std::mem::take(&mut theirs.next_row);
        let key = ours.schema();
        move_rows(&self.table, &mut theirs.log, &mut ours.log, &key).await?;
        move_rows(&self.table, &mut earlier.sorter, &mut self.sorter, &self.preparer.schema).await
    }

    /// Deletes every file that [`finish`](Self::finish) has not returned.
    pub async fn abort(self) {
        self.open.abort().await;
        if let Some(keys) = self.keys {
            Box::pin(keys.abort()).await;
        }
    }
}

/// Takes the given rows of a batch, with their row numbers if they have any.
fn rows_of(prepared: &Prepared, rows: Vec<u32>) -> Result<RecordBatch> {
    let mut batch = prepared.batch.clone();
    let count = prepared.batch.num_rows();
    if let Some(numbers) = &prepared.numbers {
        batch = upsert::with_numbers(&batch, Arc::new(numbers.clone()))?;
    }
    if rows.len() == count {
        return Ok(batch);
    }
    arrow_select::take::take_record_batch(&batch, &UInt32Array::from(rows)).map_err(Error::internal)
}

/// Moves numbered rows from one sorter to another, whose columns are those of `schema`.
async fn move_rows(
    table: &Table,
    from: &mut Sorter,
    to: &mut Sorter,
    schema: &SchemaRef,
) -> Result<()> {
    let mut sorted = from.drain().await?;
    loop {
        let schema = schema.clone();
        let next = table.context.run(move || {
            let Some(mut batch) = sorted.next().transpose()? else { return Ok(None) };
            let numbers = upsert::take_numbers(&mut batch);
            let batch = upsert::with_numbers(&conform(&batch, &schema, Matching::Id)?, numbers)?;
            Ok(Some((batch, sorted)))
        });
        let Some((batch, rest)) = next.await? else { return Ok(()) };
        sorted = rest;
        to.push(batch);
        to.spill_if_full().await?;
    }
}
