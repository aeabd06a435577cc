//! Assembles encoded columns into an ORC file, and describes the file for a manifest.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::statistics::{self, Statistics};
use super::{ColumnChunk, OrcLayout};
use crate::Result;
use crate::encode::Scratch;
use crate::manifest::{DataFile, FileFormat, Metrics};
use crate::orc::compress::CHUNK_BYTES;
use crate::orc::proto::{
    ColumnEncoding, Footer, Metadata, PostScript, Stream, StripeFooter, StripeInformation,
    StripeStatistics,
};

const MAGIC: &str = "ORC";

/// A writer id that no implementation has registered, so readers apply no workarounds for known
/// bugs.
const WRITER: u32 = u32::MAX;

/// The first version of any writer but Java's.
const WRITER_VERSION: u32 = 6;

/// The calendar that Iceberg's Java code declares. Java's readers shift old dates in files that
/// declare any other calendar.
const JULIAN_GREGORIAN: i32 = 1;

/// An ORC file whose stripes are being written.
pub(crate) struct FileAssembler {
    layout: Arc<OrcLayout>,
    size: u64,
    stripes: Vec<StripeInformation>,
    metadata: Metadata,
    stats: Vec<Statistics>,
    memory: usize,
}

impl OrcLayout {
    fn statistics<'a>(&self, rows: u64, stats: impl Iterator<Item = &'a Statistics>) -> Vec<Bytes> {
        let columns = stats.zip(&self.leaves).map(|(stats, leaf)| stats.encode(&leaf.ty));
        std::iter::once(statistics::encode_root(rows)).chain(columns).collect()
    }
}

impl FileAssembler {
    pub fn new(layout: Arc<OrcLayout>) -> Self {
        let stats = vec![Statistics::default(); layout.leaves.len()];
        Self {
            layout,
            size: 0,
            stripes: Vec::new(),
            metadata: Metadata::default(),
            stats,
            memory: 0,
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    /// Returns the file header on the first call, and no bytes after that.
    fn header(&mut self) -> Bytes {
        let header = if self.size == 0 { MAGIC } else { "" };
        self.size += header.len() as u64;
        header.into()
    }

    pub fn stripe(&mut self, rows: u64, chunks: Vec<ColumnChunk>) -> Result<Vec<Bytes>> {
        let mut out = Vec::from_iter(Some(self.header()).filter(|header| !header.is_empty()));
        let columns = self.layout.statistics(rows, chunks.iter().map(|chunk| &chunk.stats));
        self.memory += columns.iter().map(|stats| size_of::<Bytes>() + stats.len()).sum::<usize>();
        self.metadata.stripes.push(StripeStatistics { columns });
        let mut footer = StripeFooter {
            streams: Vec::new(),
            columns: vec![ColumnEncoding::default()],
            writer_timezone: Some("UTC".to_owned()),
        };
        for ((chunk, stats), column) in chunks.into_iter().zip(&mut self.stats).zip(1..) {
            stats.merge(&chunk.stats);
            footer.columns.push(chunk.encoding);
            for (kind, parts) in chunk.streams {
                let length = parts.iter().map(|part| part.len() as u64).sum();
                footer.streams.push(Stream { kind: kind.into(), column, length });
                out.extend(parts);
            }
        }
        let data_length = footer.streams.iter().map(|stream| stream.length).sum();
        let footer =
            self.layout.codec.compress_chunks(&footer.encode_to_vec(), &mut Scratch::default())?;
        self.stripes.push(StripeInformation {
            offset: self.size,
            index_length: 0,
            data_length,
            footer_length: footer.len() as u64,
            number_of_rows: rows,
        });
        self.size += data_length + footer.len() as u64;
        out.push(footer);
        Ok(out)
    }

    pub fn finish(mut self, file: &mut DataFile) -> Result<Bytes> {
        let header = self.header();
        let layout = &self.layout;
        let scratch = &mut Scratch::default();
        let rows = self.stripes.iter().map(|stripe| stripe.number_of_rows).sum();
        let leaves = layout.leaves.iter().zip(&self.stats);
        let metrics =
            leaves.map(|(leaf, s)| (leaf.id, s.common.metrics(&leaf.ty, leaf.metrics, false)));
        file.format = FileFormat::Orc;
        file.record_count = rows;
        file.metrics = Metrics::new(&metrics.collect());
        file.split_offsets = self.stripes.iter().map(|stripe| stripe.offset as i64).collect();
        let footer = Footer {
            header_length: MAGIC.len() as u64,
            content_length: self.size,
            stripes: self.stripes,
            types: layout.types.clone(),
            number_of_rows: rows,
            statistics: layout.statistics(rows, self.stats.iter()),
            row_index_stride: 0,
            writer: WRITER,
            encryption: None,
            calendar: Some(JULIAN_GREGORIAN),
            software_version: Some(format!("calve {}", env!("CARGO_PKG_VERSION"))),
        };
        let metadata = layout.codec.compress_chunks(&self.metadata.encode_to_vec(), scratch)?;
        let footer = layout.codec.compress_chunks(&footer.encode_to_vec(), scratch)?;
        let script = PostScript {
            footer_length: footer.len() as u64,
            compression: Some(layout.codec.kind.into()),
            compression_block_size: Some(CHUNK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: metadata.len() as u64,
            writer_version: WRITER_VERSION,
            magic: Some(MAGIC.to_owned()),
        };
        let script = script.encode_to_vec();
        let tail = [&header[..], &metadata, &footer, &script, &[script.len() as u8]].concat();
        file.size = self.size + (tail.len() - header.len()) as u64;
        Ok(tail.into())
    }
}
