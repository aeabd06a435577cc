//! Reads Avro data files. Avro has no footer, so a file is first scanned to find its blocks and
//! count their rows. A small file is then decoded from the scanned bytes, and a large file is
//! fetched again.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StructArray};
use arrow_schema::DataType;
use bytes::{Buf, Bytes};
use iceberg::spec::PrimitiveType;

use super::plan::{Plan, Skips};
use super::{Blocks, Decoders, FileReader, Limits, Opened, Projection, Spill, Step};
use crate::avro::{Codec, Column, Container, Decoder, Inflater, Shape, arrow_fields, damaged};
use crate::filter::Bounds;
use crate::manifest::DataFile;
use crate::{Error, Result};

/// Avro's own blocks are small, so they are decoded in runs of about this many stored bytes.
const RUN_BYTES: u64 = 1 << 20;

/// The most bytes that a block's count and length take together.
const BLOCK_HEADER_BYTES: usize = 20;

/// How many records are decoded between two looks at the size of their columns.
const STRIDE: usize = 32;

/// Some consecutive blocks.
struct Run {
    range: Range<u64>,
    rows: u64,
}

struct AvroFile {
    plan: Arc<Plan>,
    record: DataType,
    shape: Arc<Shape>,
    codec: Codec,
    sync: Bytes,
    limits: Limits,
    runs: Vec<Run>,
}

/// An Avro file whose blocks are being counted.
pub struct AvroScan {
    entry: DataFile,
    projection: Arc<Projection>,
    /// Present once the header has been read.
    file: Option<AvroFile>,
    /// Where the next block starts, or 0 before the header.
    offset: u64,
}

/// The most of a file that is fetched at once. A scan opens several files at a time.
pub(super) fn window_len(projection: &Projection) -> u64 {
    projection.limits.fetch_bytes / 8
}

pub(super) fn open(tail: &Bytes, entry: &DataFile, projection: &Arc<Projection>) -> Result<Opened> {
    let entry = entry.clone();
    let projection = projection.clone();
    let scan = AvroScan { entry, projection, file: None, offset: 0 };
    match tail.len() as u64 >= scan.entry.size {
        true => scan.resume(tail),
        false => Ok(Opened::Scanning(scan.into())),
    }
}

impl AvroScan {
    /// Returns the byte range that the scan needs next.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.entry.size.min(self.offset + window_len(&self.projection))
    }

    /// Continues the scan with the bytes of the [`range`](Self::range).
    pub fn resume(mut self, bytes: &[u8]) -> Result<Opened> {
        let start = self.offset;
        let size = self.entry.size;
        let mut file = match self.file.take() {
            Some(file) => file,
            None => self.read_header(bytes)?,
        };
        let has_end = start + bytes.len() as u64 >= size;
        while self.offset < size
            && let Some(rest) =
                usize::try_from(self.offset - start).ok().and_then(|offset| bytes.get(offset..))
            && (has_end || rest.len() >= BLOCK_HEADER_BYTES)
        {
            let mut header = Decoder(rest);
            let mut number =
                || header.long().and_then(|n| u64::try_from(n).ok()).ok_or_else(damaged);
            let (rows, len) = (number()?, number()?);
            let framing = rest.len() - header.0.len() + file.sync.len();
            let end = (self.offset + framing as u64).checked_add(len).filter(|end| *end <= size);
            let end = end.ok_or_else(damaged)?;
            match file.runs.last_mut().filter(|run| run.range.end - run.range.start < RUN_BYTES) {
                Some(run) => (run.range.end, run.rows) = (end, run.rows.saturating_add(rows)),
                None => file.runs.push(Run { range: self.offset..end, rows }),
            }
            self.offset = end;
        }
        match self.offset < size {
            true => Ok(Opened::Scanning(Self { file: Some(file), ..self }.into())),
            false => FileReader::ready(file, &self.entry, &self.projection),
        }
    }

    fn read_header(&mut self, bytes: &[u8]) -> Result<AvroFile> {
        let container = Container::open(bytes)?;
        let fields = container.header.get(&b"avro.schema"[..]).and_then(|json| arrow_fields(json));
        let fields = fields.ok_or_else(|| Error::corrupt("the Avro schema is not that of rows"))?;
        self.offset = (bytes.len() - container.blocks.0.len()) as u64;
        Ok(AvroFile {
            plan: Plan::new(&self.projection, &fields, &self.entry, Skips::Leaves)?.into(),
            record: DataType::Struct(fields),
            shape: container.shape.into(),
            codec: container.codec,
            sync: Bytes::copy_from_slice(container.sync),
            limits: self.projection.limits,
            runs: Vec::new(),
        })
    }
}

impl Blocks for AvroFile {
    fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    fn row_counts(&self) -> Result<Vec<u64>> {
        Ok(self.runs.iter().map(|run| run.rows).collect())
    }

    fn bounds(&self, _: usize, _: usize, _: &PrimitiveType) -> Bounds<'_> {
        Bounds::UNKNOWN
    }

    fn ranges(&self, block: usize) -> Result<Vec<Range<u64>>> {
        Ok(vec![self.runs[block].range.clone()])
    }

    fn decoders(&self, _: usize, mut bytes: Vec<Bytes>, _: &Arc<dyn Spill>) -> Result<Decoders> {
        let records = Records {
            columns: Column::new(&self.record, &mut self.plan.leaves.iter()),
            shape: self.shape.clone(),
            codec: self.codec,
            sync: self.sync.clone(),
            limits: self.limits,
            inflater: Inflater::default(),
            blocks: bytes.pop().ok_or_else(damaged)?,
            current: (0, Bytes::new()),
        };
        Ok(Decoders { parts: vec![Box::new(records)], page_bytes: 0 })
    }
}

struct Records {
    columns: Option<Column>,
    shape: Arc<Shape>,
    codec: Codec,
    sync: Bytes,
    limits: Limits,
    inflater: Inflater,
    /// The blocks that are left, as they are stored.
    blocks: Bytes,
    /// The number of records left in the current block, and their decompressed bytes.
    current: (u64, Bytes),
}

impl super::Decoder for Records {
    fn step(&mut self) -> Result<Step> {
        let rows = match (self.read().ok_or_else(damaged)?, &mut self.columns) {
            (0, _) => return Ok(Step::End),
            (_, Some(columns)) => columns.finish().map_err(Error::corrupt)?.as_struct().clone(),
            (rows, None) => StructArray::new_empty_fields(rows, None),
        };
        let has_null_record = arrow_array::Array::null_count(&rows) > 0;
        (!has_null_record).then(|| Step::Rows(RecordBatch::from(rows))).ok_or_else(damaged)
    }

    fn supply(&mut self, _: Vec<Bytes>) {}
}

impl Records {
    /// Decodes the records of one batch, and returns their count.
    fn read(&mut self) -> Option<usize> {
        let mut rows = 0;
        let mut bytes = 0;
        while rows < self.limits.batch_rows && bytes < self.limits.batch_bytes {
            let (left, data) = &mut self.current;
            if *left == 0 {
                data.is_empty().then_some(())?;
                if self.blocks.is_empty() {
                    break;
                }
                self.current = self.next_block()?;
                continue;
            }
            let mut decoder = Decoder(data);
            match &mut self.columns {
                Some(columns) => columns.read(&mut decoder, &self.shape)?,
                None => decoder.skip(&self.shape)?,
            }
            let len = data.len() - decoder.0.len();
            data.advance(len);
            (*left, rows, bytes) = (*left - 1, rows + 1, bytes + len);
            // A null, a small number and an enum's symbol all grow as they are decoded.
            if rows % STRIDE == 0 || rows.is_power_of_two() {
                bytes = self.columns.as_ref().map_or(0, Column::size);
            }
        }
        Some(rows)
    }

    fn next_block(&mut self) -> Option<(u64, Bytes)> {
        let mut rest = Decoder(&self.blocks);
        let (count, stored) = (rest.long()?.try_into().ok()?, rest.bytes()?);
        (rest.fixed(self.sync.len())? == self.sync).then_some(())?;
        let records = self.codec.decompress(stored, &mut self.inflater)?;
        self.blocks = self.blocks.slice(self.blocks.len() - rest.0.len()..);
        Some((count, records.into()))
    }
}
