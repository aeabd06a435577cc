//! Assembles column chunks into a Parquet file, and describes the file for a manifest.
//!
//! The file comes out as a series of byte buffers, to be stored in order. No page is copied.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Encoding, PageType};
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats, RowGroupMetaData};

use super::column::ColumnChunk;
use super::footer::{MAGIC, write_footer};
use super::layout::ParquetLayout;
use super::stats::ColumnStats;
use crate::manifest::{DataFile, Metrics};
use crate::{Error, Result};

/// A Parquet file whose row groups are being written.
pub struct FileAssembler {
    layout: Arc<ParquetLayout>,
    size: u64,
    row_groups: Vec<RowGroupMetaData>,
    stats: Vec<ColumnStats>,
}

impl FileAssembler {
    /// A file with no bytes yet.
    pub fn new(layout: Arc<ParquetLayout>) -> Self {
        Self {
            stats: vec![ColumnStats::default(); layout.leaves.len()],
            layout,
            size: 0,
            row_groups: Vec::new(),
        }
    }

    /// How many bytes of the file have been returned so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// About how much memory the footer holds until the file ends.
    pub fn memory(&self) -> usize {
        self.row_groups.len() * self.stats.len() * (size_of::<ColumnChunkMetaData>() + 200)
    }

    /// Adds a row group of `rows` rows, with one chunk for each leaf, and returns its bytes.
    pub fn row_group(&mut self, rows: u64, chunks: Vec<ColumnChunk>) -> Result<Vec<Bytes>> {
        let mut out = Vec::new();
        if self.size == 0 {
            out.push(Bytes::from_static(MAGIC));
            self.size = MAGIC.len() as u64;
        }
        let start = self.size as i64;
        let mut columns = Vec::with_capacity(chunks.len());
        for (chunk, stats) in chunks.into_iter().zip(&mut self.stats) {
            columns.push(describe(&chunk, self.size as i64)?);
            stats.merge(&chunk.stats);
            self.size += chunk.stats.bytes;
            out.extend(chunk.dictionary.into_iter().chain(chunk.pages).map(|page| page.bytes));
        }
        let mut row_group = RowGroupMetaData::builder(self.layout.schema.clone())
            .set_num_rows(rows as i64)
            .set_total_byte_size(columns.iter().map(ColumnChunkMetaData::uncompressed_size).sum())
            .set_file_offset(start)
            .set_column_metadata(columns);
        if let Ok(ordinal) = self.row_groups.len().try_into() {
            row_group = row_group.set_ordinal(ordinal);
        }
        self.row_groups.push(row_group.build().map_err(Error::internal)?);
        Ok(out)
    }

    /// Returns the footer, and fills in the format, size, record count, metrics and split offsets
    /// of `file`.
    pub fn finish(self, file: &mut DataFile) -> Result<Bytes> {
        let leaves = self.layout.leaves.iter().zip(&self.stats);
        file.metrics = Metrics::new(
            &leaves.map(|(leaf, stats)| (leaf.id, stats.for_manifest(leaf))).collect(),
        );
        write_footer(&self.layout, self.row_groups, self.size, file).map(Bytes::from)
    }
}

fn describe(chunk: &ColumnChunk, start: i64) -> Result<ColumnChunkMetaData> {
    // Java prunes a row group by its dictionary only if these statistics show that every page uses
    // it.
    let pages = [
        (PageType::DICTIONARY_PAGE, Encoding::PLAIN, chunk.dictionary.iter().len()),
        (PageType::DATA_PAGE, Encoding::RLE_DICTIONARY, chunk.dictionary_pages),
        (PageType::DATA_PAGE, Encoding::PLAIN, chunk.pages.len() - chunk.dictionary_pages),
    ];
    let used = pages.into_iter().filter(|(_, _, count)| *count > 0);
    let used: Vec<_> = used
        .map(|(page_type, encoding, count)| PageEncodingStats {
            page_type,
            encoding,
            count: count as i32,
        })
        .collect();
    let dictionary_len = chunk.dictionary.as_ref().map(|page| page.bytes.len() as i64);
    let plain_size: usize =
        chunk.dictionary.iter().chain(&chunk.pages).map(|page| page.plain_size).sum();
    ColumnChunkMetaData::builder(chunk.leaf.descriptor.clone())
        .set_compression(chunk.leaf.codec.in_footer())
        .set_encodings(used.iter().map(|pages| pages.encoding).chain([Encoding::RLE]).collect())
        .set_page_encoding_stats(used)
        .set_num_values(chunk.stats.values as i64)
        .set_total_compressed_size(chunk.stats.bytes as i64)
        .set_total_uncompressed_size(plain_size as i64)
        .set_dictionary_page_offset(dictionary_len.map(|_| start))
        .set_data_page_offset(start + dictionary_len.unwrap_or(0))
        .set_statistics(chunk.stats.for_footer(&chunk.leaf))
        .build()
        .map_err(Error::internal)
}
