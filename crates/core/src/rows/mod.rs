//! Reads the rows of a data file or a delete file, from byte ranges that the caller fetches.
//!
//! Each format presents its file's schema as Arrow fields. One set of rules then finds the table's
//! columns among those fields, so a column resolves alike in Parquet, ORC and Avro. Reading a file
//! returns as many rows as its manifest states, or an error.

mod avro;
mod block;
mod convert;
mod decoder;
mod footer;
mod mapping;
mod orc;
mod parquet;
mod plan;
mod size;
mod spill;
mod wide;
mod window;

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_schema::SchemaRef;
use bytes::Bytes;
use iceberg::spec::{PrimitiveType, Schema, Transform};

pub use self::avro::AvroScan;
pub use self::block::BlockReader;
pub(crate) use self::convert::rescale;
pub(crate) use self::decoder::BatchSizer;
pub use self::decoder::{Decoder, Limits, Step, batches};
pub use self::footer::{ChunkInfo, RowGroupInfo, describe_parquet};
use self::mapping::FieldIdResolver;
use self::plan::{Origin, Plan};
pub use self::size::{row_offsets, row_size};
pub use self::spill::Spill;
pub(crate) use self::wide::Decoders;
pub(crate) use self::window::{MIN_WINDOW, Window};
use crate::filter::{Bounds, Filter};
use crate::manifest::{Content, DataFile, FileFormat};
use crate::schema::arrow_schema;
use crate::{Error, Partition, Result, TableMetadata};

/// How much of a file's end to fetch in the hope that it holds the whole footer.
const FOOTER_GUESS: u64 = 64 << 10;

/// The columns to read, and the table metadata needed to find them in files. One projection serves
/// a whole scan.
pub struct Projection {
    schema: Schema,
    arrow: SchemaRef,
    field_ids: FieldIdResolver,
    /// For each partition spec, the source field id of each partition field that has the identity
    /// transform.
    identities: HashMap<i32, Vec<Option<i32>>>,
    parquet_layouts: parquet::Layouts,
    limits: Limits,
}

impl Projection {
    /// Prepares to read the columns of `schema` from files of `table`.
    ///
    /// The schema may be empty, and may hold reserved fields, dropped columns, and structs with
    /// only some of their fields.
    pub fn new(table: &TableMetadata, schema: &Schema) -> Result<Self> {
        let identities = table.specs().map(|spec| {
            let fields = spec.fields().iter();
            let sources =
                fields.map(|f| (f.transform == Transform::Identity).then_some(f.source_id));
            (spec.spec_id(), sources.collect())
        });
        Ok(Self {
            schema: schema.clone(),
            arrow: arrow_schema(schema)?,
            field_ids: FieldIdResolver::new(table),
            identities: identities.collect(),
            parquet_layouts: parquet::Layouts::default(),
            limits: Limits::for_memory(0),
        })
    }

    /// Sets how much memory the decoding of each block may take.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }
}

/// The result of opening a file.
pub enum Opened {
    /// The file can be read.
    Ready(FileReader),
    /// Open the file again with this many of its last bytes, which is more than were given.
    NeedsTail(u64),
    /// The file has no footer, and has to be read through.
    Scanning(Box<AvroScan>),
}

/// A file in one format, cut into blocks that can be decoded apart.
trait Blocks: Send + Sync {
    fn plan(&self) -> &Arc<Plan>;

    /// How many rows each block holds.
    fn row_counts(&self) -> Result<Vec<u64>>;

    /// What the file's statistics say of a leaf, whose values are read as `ty`.
    fn bounds(&self, block: usize, leaf: usize, ty: &PrimitiveType) -> Bounds<'_>;

    fn footer_ranges(&self) -> Vec<Range<u64>> {
        Vec::new()
    }

    fn add_footers(&mut self, _: Vec<Bytes>) -> Result<()> {
        Ok(())
    }

    fn ranges(&self, block: usize) -> Result<Vec<Range<u64>>>;

    /// Returns the decoders of the leaves that the plan wants, in the file's own types.
    fn decoders(&self, block: usize, bytes: Vec<Bytes>, spill: &Arc<dyn Spill>)
    -> Result<Decoders>;
}

/// A file whose footer has been read.
pub struct FileReader {
    file: Box<dyn Blocks>,
    /// The position of each block's first row, and then the count of all rows.
    starts: Vec<u64>,
    partition: Arc<Partition>,
    size: u64,
    batch_bytes: u64,
}

impl FileReader {
    /// How many of a file's last bytes to [`open`](Self::open) it with at first.
    pub fn first_tail_len(file: &DataFile, projection: &Projection) -> u64 {
        let is_whole = file.format == FileFormat::Avro && file.size <= avro::window_len(projection);
        if is_whole { file.size } else { file.size.min(FOOTER_GUESS) }
    }

    /// Opens the file that ends in `tail`. Errors do not name the file, so the caller must add its
    /// location.
    pub fn open(tail: Bytes, file: &DataFile, projection: &Arc<Projection>) -> Result<Opened> {
        if file.key_metadata.as_ref().is_some_and(|key| !key.is_empty()) {
            return Err(Error::unsupported("the file is encrypted"));
        }
        let given = tail.len() as u64;
        let opened = catch_panic(|| match file.format {
            FileFormat::Parquet => parquet::open(&tail, file, projection),
            FileFormat::Avro => avro::open(&tail, file, projection),
            FileFormat::Orc => orc::open(&tail, file, projection),
            FileFormat::Puffin => Err(Error::corrupt("a Puffin file holds no rows")),
        });
        match opened? {
            Opened::NeedsTail(len) if len <= given || len > file.size => {
                Err(Error::corrupt("the footer is longer than the file"))
            }
            opened => Ok(opened),
        }
    }

    fn ready(
        file: impl Blocks + 'static,
        entry: &DataFile,
        projection: &Projection,
    ) -> Result<Opened> {
        let mut starts = vec![0];
        let mut found = 0_u64;
        for rows in file.row_counts()? {
            found = found.saturating_add(rows);
            starts.push(found);
        }
        // Some manifests undercount the rows of equality delete files, and no reader relies on that
        // count.
        let has_more_keys = entry.content == Content::EqualityDeletes && found > entry.record_count;
        if found != entry.record_count && !has_more_keys {
            return Err(Error::corrupt(format!(
                "there are {found} rows, and the manifest says {}",
                entry.record_count
            )));
        }
        let partition = Arc::new(entry.partition.clone());
        let size = entry.size;
        let batch_bytes = projection.limits.batch_bytes as u64;
        Ok(Opened::Ready(Self { file: Box::new(file), starts, partition, size, batch_bytes }))
    }

    /// Returns the byte ranges, outside the tail, of the stripe footers that locate the wanted
    /// columns. Only ORC has any. Until they are [added](Self::add_footers), a block's ranges cover
    /// all its columns.
    pub fn footer_ranges(&self) -> Vec<Range<u64>> {
        self.file.footer_ranges()
    }

    /// Takes the bytes of the [`footer_ranges`](Self::footer_ranges).
    pub fn add_footers(&mut self, bytes: Vec<Bytes>) -> Result<()> {
        self.file.add_footers(bytes)
    }

    /// The row groups, stripes or runs of Avro blocks that may hold a row which passes `filter`.
    pub fn blocks(&self, filter: &Filter) -> Vec<usize> {
        let may_match = |block: usize| {
            filter.may_match(&|id, ty| match self.file.plan().origin(id, &self.partition) {
                Origin::Leaf(leaf) => self.file.bounds(block, leaf, ty),
                Origin::Known(bounds) => bounds,
            })
        };
        let all = 0..self.starts.len() - 1;
        all.filter(|block| !self.positions(*block).is_empty() && may_match(*block)).collect()
    }

    /// How many rows the file holds.
    pub fn rows(&self) -> u64 {
        self.starts.last().copied().unwrap_or(0)
    }

    /// The positions in the file of a block's rows.
    pub fn positions(&self, block: usize) -> Range<u64> {
        self.starts[block]..self.starts[block + 1]
    }

    /// Returns the byte ranges to fetch before creating a block's [`reader`](Self::reader). There
    /// may be none.
    pub fn ranges(&self, block: usize) -> Result<Vec<Range<u64>>> {
        let ranges = self.file.ranges(block)?;
        let is_inside = ranges.iter().all(|range| range.end <= self.size);
        is_inside.then_some(ranges).ok_or_else(outside)
    }

    /// The reader of a block, given the bytes of its [`ranges`](Self::ranges). It decompresses
    /// nothing before its first step.
    pub fn reader(
        &self,
        block: usize,
        bytes: Vec<Bytes>,
        spill: Arc<dyn Spill>,
    ) -> Result<BlockReader> {
        let positions = self.positions(block);
        let decoders = catch_panic(|| self.file.decoders(block, bytes, &spill))?;
        Ok(BlockReader {
            page_bytes: decoders.page_bytes,
            decoder: decoders.joined(spill),
            plan: self.file.plan().clone(),
            partition: self.partition.clone(),
            rows_left: positions.end - positions.start,
            batch_bytes: self.batch_bytes,
            pending: Vec::new(),
        })
    }
}

fn outside() -> Error {
    Error::corrupt("a column lies outside the file")
}

/// Runs `job` and turns a panic into an error, because the `parquet` crate can panic on damaged
/// pages.
pub(crate) fn catch_panic<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(job))
        .unwrap_or_else(|_| Err(Error::corrupt("the file cannot be decoded")))
}
