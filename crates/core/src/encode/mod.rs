//! Writes data files and delete files, as Parquet or as ORC, with no I/O.
//!
//! A file is a series of row groups, which ORC calls stripes. Each primitive column of a row group
//! has an encoder of its own, so that columns can be encoded on different threads. An encoder
//! gathers values by row number, so partitioning copies nothing, and allocates nothing ahead, so
//! an open file is cheap.

pub(crate) mod dictionary;
pub(crate) mod levels;
pub(crate) mod metrics;
pub(crate) mod plain;
pub(crate) mod stats;

use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{Schema, SortOrder};
pub use levels::LeafRows;

use crate::manifest::{DataFile, FileFormat};
use crate::orc::{self, OrcLayout};
use crate::parquet::{self, ParquetLayout};
use crate::properties::Properties;
use crate::{Error, Result};

#[derive(Debug)]
enum Format<P, O> {
    Parquet(P),
    Orc(O),
}

/// Evaluates the same expression for whichever format is there.
macro_rules! either {
    ($format:expr, $inner:ident => $body:expr) => {
        match $format {
            Format::Parquet($inner) => $body,
            Format::Orc($inner) => $body,
        }
    };
}

/// The format and the column settings that all files of one schema share.
#[derive(Debug)]
pub struct FileLayout(Format<Arc<ParquetLayout>, Arc<OrcLayout>>);

/// One primitive column of one row group, while it is being filled.
pub struct ColumnEncoder(Format<parquet::ColumnEncoder, orc::ColumnEncoder>);

/// One primitive column of one row group, encoded.
pub struct ColumnChunk(Format<parquet::ColumnChunk, orc::ColumnChunk>);

/// A file whose row groups are being written. It comes out as byte buffers, to be stored in order.
pub struct FileAssembler(Format<parquet::FileAssembler, orc::FileAssembler>);

/// Working memory that the encoders of one layout share on one thread.
#[derive(Default)]
pub struct Scratch {
    /// The page about to be compressed.
    pub(crate) page: Vec<u8>,
    /// Positions of values in an array, or in a dictionary.
    pub(crate) indices: Vec<u32>,
    pub(crate) zstd: Option<zstd::bulk::Compressor<'static>>,
    pub(crate) zlib: Option<flate2::Compress>,
}

impl FileLayout {
    /// The layout of rows of `schema`, by `write.format.default` and the other `write.*` properties.
    pub fn new(schema: &Schema, order: &SortOrder, properties: &Properties) -> Result<Self> {
        let name = "write.format.default";
        Ok(Self(match properties.parse(name, "parquet".to_owned())?.as_str() {
            "parquet" => Format::Parquet(ParquetLayout::new(schema, order, properties)?.into()),
            "orc" => Format::Orc(OrcLayout::new(schema, order, properties)?.into()),
            other => {
                return Err(Error::unsupported(format!("table property {name} is {other:?}"))
                    .with_hint("Calve writes parquet and orc."));
            }
        }))
    }

    /// The file format.
    pub fn format(&self) -> FileFormat {
        match self.0 {
            Format::Parquet(_) => FileFormat::Parquet,
            Format::Orc(_) => FileFormat::Orc,
        }
    }

    /// The file name extension, without the dot.
    pub fn extension(&self) -> &'static str {
        match self.0 {
            Format::Parquet(_) => "parquet",
            Format::Orc(_) => "orc",
        }
    }

    /// How many primitive columns a file has.
    pub fn leaf_count(&self) -> usize {
        either!(&self.0, layout => layout.leaf_count())
    }

    /// `write.parquet.row-group-size-bytes` or `write.orc.stripe-size-bytes`.
    pub fn row_group_bytes(&self) -> u64 {
        either!(&self.0, layout => layout.row_group_bytes())
    }

    /// An empty encoder for each primitive column, in the order of [`LeafRows::of`].
    pub fn encoders(&self) -> Vec<ColumnEncoder> {
        match &self.0 {
            Format::Parquet(layout) => {
                layout.encoders().into_iter().map(Format::Parquet).map(ColumnEncoder).collect()
            }
            Format::Orc(layout) => {
                layout.encoders().into_iter().map(Format::Orc).map(ColumnEncoder).collect()
            }
        }
    }
}

impl ColumnEncoder {
    /// Adds the given rows of `source`. The uncompressed page and the dictionary each try to stay
    /// within `allowance` bytes.
    pub fn append(
        &mut self,
        source: &LeafRows,
        rows: &[u32],
        allowance: usize,
        scratch: &mut Scratch,
    ) -> Result<()> {
        either!(&mut self.0, encoder => encoder.append(source, rows, allowance, scratch))
    }

    /// The memory that the encoder holds.
    pub fn memory(&self) -> usize {
        either!(&self.0, encoder => encoder.memory())
    }

    /// About how many bytes the chunk would take in the file if it ended now.
    pub fn estimated_size(&self) -> u64 {
        either!(&self.0, encoder => encoder.estimated_size())
    }

    /// Ends the chunk.
    pub fn finish(self, scratch: &mut Scratch) -> Result<ColumnChunk> {
        Ok(ColumnChunk(match self.0 {
            Format::Parquet(encoder) => Format::Parquet(encoder.finish(scratch)?),
            Format::Orc(encoder) => Format::Orc(encoder.finish(scratch)?),
        }))
    }
}

impl FileAssembler {
    /// A file with no bytes yet.
    pub fn new(layout: Arc<FileLayout>) -> Self {
        Self(match &layout.0 {
            Format::Parquet(layout) => Format::Parquet(parquet::FileAssembler::new(layout.clone())),
            Format::Orc(layout) => Format::Orc(orc::FileAssembler::new(layout.clone())),
        })
    }

    /// How many bytes of the file have been returned so far.
    pub fn size(&self) -> u64 {
        either!(&self.0, file => file.size())
    }

    /// About how much memory the footer holds until the file ends.
    pub fn memory(&self) -> usize {
        either!(&self.0, file => file.memory())
    }

    /// Adds a row group of `rows` rows, with one chunk for each column, and returns its bytes.
    pub fn row_group(&mut self, rows: u64, chunks: Vec<ColumnChunk>) -> Result<Vec<Bytes>> {
        let mut parquet = Vec::new();
        let mut orc = Vec::new();
        for chunk in chunks {
            match chunk.0 {
                Format::Parquet(chunk) => parquet.push(chunk),
                Format::Orc(chunk) => orc.push(chunk),
            }
        }
        match &mut self.0 {
            Format::Parquet(file) if orc.is_empty() => file.row_group(rows, parquet),
            Format::Orc(file) if parquet.is_empty() => file.stripe(rows, orc),
            _ => Err(Error::invalid("a column chunk is not in its file's format")),
        }
    }

    /// Returns the footer, and fills in the format, size, record count, metrics and split offsets
    /// of `entry`.
    pub fn finish(self, entry: &mut DataFile) -> Result<Bytes> {
        either!(self.0, file => file.finish(entry))
    }
}
