//! The footer of a Parquet file: its length, reading it and writing it.

use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaData,
};

use super::ParquetLayout;
use crate::manifest::{DataFile, FileFormat};
use crate::rows::catch_panic;
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"PAR1";

/// Returns the length of the footer of the file that ends in `tail`, including the last eight
/// bytes.
pub fn footer_len(tail: &[u8]) -> Result<u64> {
    match tail.last_chunk() {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => {
            Ok(u64::from(u32::from_le_bytes([a, b, c, d])) + 8)
        }
        Some([.., b'P', b'A', b'R', b'E']) => Err(Error::unsupported("the file is encrypted")),
        _ => Err(Error::corrupt("the file is not Parquet, or is cut short")),
    }
}

/// Decodes the footer of the file that ends in `tail`. Returns `None` if `tail` holds only part of
/// it.
pub(crate) fn read_footer(
    tail: &[u8],
    options: Option<&ParquetMetaDataOptions>,
) -> Result<Option<ParquetMetaData>> {
    let Some(start) = (tail.len() as u64).checked_sub(footer_len(tail)?) else { return Ok(None) };
    let footer = &tail[start as usize..tail.len() - 8];
    catch_panic(|| {
        ParquetMetaDataReader::decode_metadata_with_options(footer, options)
            .map(Some)
            .map_err(Error::corrupt)
    })
}

/// Returns the offset of the dictionary page. Some writers state 0 where there is no dictionary.
pub(crate) fn dictionary_offset(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.dictionary_page_offset().filter(|offset| *offset != 0)
}

/// Encodes the footer that follows the row `groups`, which end at offset `size`. Fills in the
/// format, size, record count and split offsets of `entry`.
pub(super) fn write_footer(
    layout: &ParquetLayout,
    groups: Vec<RowGroupMetaData>,
    size: u64,
    entry: &mut DataFile,
) -> Result<Vec<u8>> {
    let rows = groups.iter().map(RowGroupMetaData::num_rows).sum();
    entry.format = FileFormat::Parquet;
    entry.record_count = rows as u64;
    entry.split_offsets = groups.iter().filter_map(RowGroupMetaData::file_offset).collect();
    // Java trusts the statistics of strings only from a writer named in this form.
    let writer = format!("calve version {} (build release)", env!("CARGO_PKG_VERSION"));
    let file_metadata = FileMetaData::new(1, rows, Some(writer), None, layout.schema.clone(), None);
    let mut footer = if size == 0 { MAGIC.to_vec() } else { Vec::new() };
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(file_metadata, groups))
        .finish()
        .map_err(Error::internal)?;
    entry.size = size + footer.len() as u64;
    Ok(footer)
}
