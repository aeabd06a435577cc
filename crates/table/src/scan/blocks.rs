//! Decodes files of any format in order, with several *blocks* (Parquet row groups, ORC stripes or
//! runs of Avro blocks) in progress at once.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use calve_core::deletes::Positions;
use calve_core::filter::Filter;
use calve_core::iceberg::spec::Schema;
use calve_core::manifest::DataFile;
use calve_core::rows::{BlockReader, Decoder, FileReader, Limits, Opened, Projection, Step};
use calve_core::{Error, ErrorKind, Result};
use futures::channel::mpsc;
use futures::future::{self, BoxFuture, Either};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};

use super::FileSpill;
use super::ahead::flatten_ahead;
use super::budget::{Turn, turns};
use crate::{MemoryPool, Reservation, Table};

/// How many files have their footers fetched at once.
const FOOTERS_AHEAD: usize = 8;

/// A file up to this size is fetched whole, in one request.
const SMALL_FILE: u64 = 512 << 10;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Transforms each batch of one file, given the position of the batch's first row. It runs on the
/// host's threads, in any order. Results with no rows are left out.
pub(crate) type BatchTransform =
    Box<dyn Fn(u64, RecordBatch) -> Result<Option<RecordBatch>> + Send + Sync>;

/// A read of some columns from a series of files.
pub(super) struct Blocks {
    table: Table,
    projection: Arc<Projection>,
    limits: Limits,
    /// Blocks that cannot match this filter are skipped.
    filter: Filter,
    /// How many blocks are in progress at once.
    ahead: usize,
    /// How many decoded bytes one job may produce.
    slice_bytes: usize,
    /// Whether jobs run when they are polled, instead of on the host.
    is_inline: bool,
    /// For the files that it names, only the blocks with any of these rows are read.
    wanted_rows: Arc<HashMap<String, Positions>>,
}

struct OpenFile {
    path: String,
    reader: FileReader,
    transform: BatchTransform,
    tail: Tail,
}

/// The last bytes of a file, and the offset at which they start.
type Tail = (u64, Bytes);

/// The rows of a block that are not decoded yet.
struct Rest {
    file: Arc<OpenFile>,
    reader: BlockReader,
    position: u64,
    /// The byte ranges that must be fetched before the reader can continue.
    needs: Vec<Range<u64>>,
    _memory: [Reservation; 2],
}

/// A block that may be fetched.
struct Admitted {
    file: Arc<OpenFile>,
    block: usize,
    ranges: Vec<Range<u64>>,
    /// The memory for the block's fetched bytes.
    fetched: Reservation,
    /// The block's turn to reserve memory for pages, whose sizes are known only after the fetch.
    turn: Turn,
}

/// Holds back each block until its bytes fit in the `fetched` pool beside the earlier blocks, or no
/// earlier block is left.
fn admit(
    blocks: BoxStream<'static, Result<(Arc<OpenFile>, usize)>>,
    fetched: MemoryPool,
    pages: MemoryPool,
) -> impl Stream<Item = Result<Admitted>> {
    let blocks = blocks.zip(stream::iter(turns(pages))).boxed();
    stream::try_unfold((blocks, fetched), |(mut blocks, pool)| async move {
        let Some((next, turn)) = blocks.next().await else { return Ok(None) };
        let (file, block) = next?;
        let ranges = file.reader.ranges(block).map_err(|error| error.at(&file.path))?;
        let bytes = ranges.iter().map(|range| range.end - range.start).sum();
        let fetched = pool.reserve(bytes).await;
        Ok(Some((Admitted { file, block, ranges, fetched, turn }, (blocks, pool))))
    })
}

/// The part of a block that one job decodes. Batches can be taken while the job runs, so few are
/// buffered for a fast caller.
struct Slice {
    batches: mpsc::UnboundedReceiver<RecordBatch>,
    job: BoxFuture<'static, Result<Option<Rest>>>,
}

#[cfg(panic = "abort")]
thread_local! {
    static DECODING: std::cell::Cell<Option<String>> = const { std::cell::Cell::new(None) };
}

/// Returns the file whose decoder has panicked. This is for a panic hook, on targets where a panic
/// cannot be caught.
#[cfg(panic = "abort")]
pub fn undecodable_file() -> Option<String> {
    DECODING.take()
}

/// Turns a panic in `job` into an error. A decoder can panic on damaged pages, and a host need not
/// survive a job that panics.
fn catch_panics<T>(path: String, job: impl FnOnce() -> Result<T>) -> impl FnOnce() -> Result<T> {
    || {
        #[cfg(panic = "abort")]
        DECODING.set(Some(path.clone()));
        let result = catch_unwind(AssertUnwindSafe(job));
        #[cfg(panic = "abort")]
        DECODING.set(None);
        result.unwrap_or_else(|_| Err(Error::internal("a panic"))).map_err(|error| {
            match error.kind() {
                ErrorKind::Internal => Error::corrupt("the file cannot be decoded").at(path),
                _ => error.at(path),
            }
        })
    }
}

impl Blocks {
    pub fn new(table: &Table, schema: &Schema, filter: Filter) -> Result<Self> {
        let ahead = table.context.host().parallelism() + 1;
        let limits = Limits::for_memory(table.context.memory());
        Ok(Self {
            table: table.clone(),
            projection: Arc::new(Projection::new(table.metadata(), schema)?.with_limits(limits)),
            limits,
            filter,
            ahead,
            // The block that the caller is consuming holds two slices, and every other block holds
            // one.
            slice_bytes: (table.context.memory() / 2 / (ahead as u64 + 1)) as usize,
            is_inline: false,
            wanted_rows: Arc::default(),
        })
    }

    /// Skips the blocks that hold none of the `wanted_rows` of their file.
    pub fn with_rows(self, wanted_rows: Arc<HashMap<String, Positions>>) -> Self {
        Self { wanted_rows, ..self }
    }

    /// Reads nothing ahead, for a caller who wants only the first few rows.
    pub fn lazy(self) -> Self {
        Self { ahead: 1, slice_bytes: 0, ..self }
    }

    /// Decodes each batch on the caller's thread when it is asked for, so that the batch is still
    /// in that core's cache.
    pub fn inline(self) -> Self {
        Self { slice_bytes: 0, is_inline: true, ..self }
    }

    pub fn read(self, files: BoxStream<'static, Result<(DataFile, BatchTransform)>>) -> Batches {
        let ahead = self.ahead;
        flatten_ahead(self.blocks(files), ahead).boxed()
    }

    /// Each block, as a future that starts it and gives its batches.
    fn blocks(
        self,
        files: BoxStream<'static, Result<(DataFile, BatchTransform)>>,
    ) -> BoxStream<'static, BoxFuture<'static, Batches>> {
        let ahead = self.ahead;
        let blocks = Arc::new(self);
        let opening = blocks.clone();
        let context = &blocks.table.context;
        let fetched = context.pool().share(context.memory() / 2);
        let pages = context.pool().share(blocks.limits.page_bytes);
        let opened = files
            .map_ok(move |(file, transform)| opening.clone().open(file, transform))
            .try_buffered(if ahead == 1 { 1 } else { FOOTERS_AHEAD })
            .map_ok(|blocks| stream::iter(blocks.into_iter().map(Ok)))
            .try_flatten();
        let parts = admit(opened.boxed(), fetched, pages).map(move |block| {
            let blocks = blocks.clone();
            let first = async move { Ok((blocks.start(block?).await?, blocks)) };
            let all = first.map(|first| match first {
                Ok((slice, blocks)) => blocks.stream_block(slice),
                Err(error) => stream::iter([Err(error)]).boxed(),
            });
            all.boxed()
        });
        parts.boxed()
    }

    async fn open(
        self: Arc<Self>,
        file: DataFile,
        transform: BatchTransform,
    ) -> Result<Vec<(Arc<OpenFile>, usize)>> {
        let file = Arc::new(file);
        let (mut reader, tail) = match self.read_tail(&file).await {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                self.read_true_tail(&file).await?.ok_or(error)?
            }
            other => other?,
        };
        let mut blocks = reader.blocks(&self.filter);
        if let Some(rows) = self.wanted_rows.get(&file.path) {
            blocks.retain(|block| rows.range_cardinality(reader.positions(*block)) > 0);
        }
        let path = file.path.clone();
        let footers = reader.footer_ranges();
        if !footers.is_empty() && !blocks.is_empty() {
            let bytes = self.table.with_retries(|| self.table.files().get_ranges(&path, &footers));
            reader.add_footers(bytes.await?).map_err(|error| error.at(&path))?;
        }
        let open = Arc::new(OpenFile { path, reader, transform, tail });
        Ok(blocks.into_iter().map(|block| (open.clone(), block)).collect())
    }

    /// Reads the tail at the file's real size. Some manifests state a wrong size for a file that is
    /// complete, and has the stated row count.
    async fn read_true_tail(&self, stated: &DataFile) -> Result<Option<(FileReader, Tail)>> {
        let found = self.table.with_retries(|| self.table.files().head(&stated.path)).await?;
        let Some(found) = found.filter(|f| f.size != stated.size && f.size > 0) else {
            return Ok(None);
        };
        let mut file = stated.clone();
        file.size = found.size;
        match self.read_tail(&Arc::new(file)).await {
            Err(error) if error.kind() == ErrorKind::Corrupt => Ok(None),
            other => other.map(Some),
        }
    }

    async fn read_tail(&self, file: &Arc<DataFile>) -> Result<(FileReader, Tail)> {
        let mut len = if file.size <= SMALL_FILE {
            file.size
        } else {
            FileReader::first_tail_len(file, &self.projection)
        };
        loop {
            let start = file.size.saturating_sub(len);
            let tail = self.table.fetch(&file.path, start..file.size).await?;
            let (bytes, entry, projection) = (tail.clone(), file.clone(), self.projection.clone());
            let open = move || FileReader::open(bytes, &entry, &projection);
            let mut opened = self.table.context.run(catch_panics(file.path.clone(), open)).await?;
            len = loop {
                match opened {
                    Opened::NeedsTail(more) => break more,
                    Opened::Ready(reader) => return Ok((reader, (start, tail))),
                    Opened::Scanning(scan) => {
                        let bytes = self.table.fetch(&file.path, scan.range()).await?;
                        let resume = catch_panics(file.path.clone(), move || scan.resume(&bytes));
                        opened = self.table.context.run(resume).await?;
                    }
                }
            };
        }
    }

    async fn fetch(&self, file: &OpenFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match ranges.iter().map(|range| file.in_tail(range)).collect() {
            Some(bytes) => Ok(bytes),
            None => {
                self.table.with_retries(|| self.table.files().get_ranges(&file.path, ranges)).await
            }
        }
    }

    async fn start(self: &Arc<Self>, admitted: Admitted) -> Result<Slice> {
        let Admitted { file, block, ranges, fetched, turn } = admitted;
        let bytes = self.fetch(&file, &ranges).await?;
        let reader = file.reader.reader(block, bytes, Arc::new(FileSpill::of(&self.table.context)));
        let reader = reader.map_err(|error| error.at(&file.path))?;
        let _memory = [fetched, turn.reserve(reader.page_bytes()).await];
        let position = file.reader.positions(block).start;
        Ok(self.start_slice(Rest { file, reader, position, needs: Vec::new(), _memory }))
    }

    /// Starts on the next slice of a block, after fetching what the block needs for it.
    fn start_slice(self: &Arc<Self>, mut rest: Rest) -> Slice {
        let (sender, batches) = mpsc::unbounded();
        if rest.needs.is_empty() {
            return Slice { batches, job: self.decode(rest, sender) };
        }
        let blocks = self.clone();
        let job = async move {
            let bytes = blocks.fetch(&rest.file, &std::mem::take(&mut rest.needs)).await?;
            rest.reader.supply(bytes);
            blocks.decode(rest, sender).await
        };
        Slice { batches, job: job.boxed() }
    }

    /// Starts to decode a slice at once, unless the read is inline.
    fn decode(
        &self,
        mut rest: Rest,
        sender: mpsc::UnboundedSender<RecordBatch>,
    ) -> BoxFuture<'static, Result<Option<Rest>>> {
        let max_bytes = self.slice_bytes;
        let job = catch_panics(rest.file.path.clone(), move || {
            let mut bytes = 0;
            while bytes <= max_bytes && !sender.is_closed() {
                let batch = match rest.reader.step()? {
                    Step::Rows(batch) => batch,
                    Step::Needs(needs) => return Ok(Some(Rest { needs, ..rest })),
                    Step::End => return Ok(None),
                };
                let first = rest.position;
                rest.position += batch.num_rows() as u64;
                if let Some(batch) =
                    (rest.file.transform)(first, batch)?.filter(|b| b.num_rows() > 0)
                {
                    bytes += batch.get_array_memory_size();
                    let _ = sender.unbounded_send(batch);
                }
            }
            Ok(Some(rest))
        });
        match self.is_inline {
            true => future::lazy(|_| job()).boxed(),
            false => self.table.context.run(job).boxed(),
        }
    }

    /// Streams the batches of a block, from its first slice on. Each slice is decoded while the
    /// caller consumes the rest of the previous slice.
    fn stream_block(self: Arc<Self>, first: Slice) -> Batches {
        let step = move |slice: Option<Slice>| {
            let blocks = self.clone();
            async move {
                let Some(Slice { mut batches, job }) = slice else { return Ok::<_, Error>(None) };
                let more = match future::select(job, batches.next()).await {
                    Either::Left((more, _)) => more?,
                    Either::Right((None, job)) => job.await?,
                    Either::Right((Some(batch), job)) => {
                        let one = stream::iter([batch]).left_stream();
                        return Ok(Some((one.map(Ok), Some(Slice { batches, job }))));
                    }
                };
                let next = more.map(|rest| blocks.start_slice(rest));
                Ok(Some((batches.right_stream().map(Ok), next)))
            }
        };
        stream::try_unfold(Some(first), step).try_flatten().boxed()
    }
}

impl OpenFile {
    fn in_tail(&self, range: &Range<u64>) -> Option<Bytes> {
        let (start, tail) = &self.tail;
        let offset = |at: u64| usize::try_from(at.checked_sub(*start)?).ok();
        tail.get(offset(range.start)?..offset(range.end)?).map(|part| tail.slice_ref(part))
    }
}

impl Table {
    /// Reads the blocks of `files` that may hold a row which passes `filter`.
    pub(crate) fn read_all(
        &self,
        schema: &Schema,
        filter: Filter,
        files: Vec<(DataFile, BatchTransform)>,
    ) -> Result<Batches> {
        Ok(Blocks::new(self, schema, filter)?.read(stream::iter(files).map(Ok).boxed()))
    }

    /// As [`read_all`](Self::read_all), for transforms that return no rows. With no order to keep,
    /// no block waits for an earlier one.
    pub(crate) async fn visit_all(
        &self,
        schema: &Schema,
        filter: Filter,
        files: Vec<(DataFile, BatchTransform)>,
    ) -> Result<()> {
        let blocks = Blocks::new(self, schema, filter)?;
        let ahead = blocks.ahead;
        let drain = |block: BoxFuture<'static, Batches>| {
            async { block.await.try_for_each(|_| future::ok(())).await }.boxed()
        };
        let blocks = blocks.blocks(stream::iter(files).map(Ok).boxed());
        blocks.map(drain).boxed().buffer_unordered(ahead).try_collect().await
    }

    /// How many rows the footer of `file` counts.
    pub(crate) async fn rows_in_footer(&self, file: &DataFile) -> Result<u64> {
        let nothing = Schema::builder().build().map_err(Error::internal)?;
        let blocks = Blocks::new(self, &nothing, Filter::default())?;
        Ok(blocks.read_tail(&Arc::new(file.clone())).await?.0.rows())
    }

    /// Fetches one byte range of a file, with retries.
    pub(crate) async fn fetch(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let ranges = [range];
        Ok(self.with_retries(|| self.files().get_ranges(path, &ranges)).await?.swap_remove(0))
    }
}
