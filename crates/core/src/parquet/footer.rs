//! The footer of a Parquet file: its length, reading it and writing it.

use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, ParquetMetaDataWriter, RowGroupMetaData,
};

use super::ParquetLayout;
use crate::manifest::{DataFile, FileFormat};
use crate::rows::guarded;
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"PAR1";

/// The length of the footer of the file that ends in `tail`, with its last eight bytes.
pub fn footer_len(tail: &[u8]) -> Result<u64> {
    match tail.last_chunk() {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => {
            Ok(u64::from(u32::from_le_bytes([a, b, c, d])) + 8)
        }
        Some([.., b'P', b'A', b'R', b'E']) => Err(Error::unsupported("the file is encrypted")),
        _ => Err(Error::corrupt("the file is not Parquet, or is cut short")),
    }
}

/// The footer of the file that ends in `tail`, if all of it is there.
pub(crate) fn read_footer(
    tail: &[u8],
    options: Option<&ParquetMetaDataOptions>,
) -> Result<Option<ParquetMetaData>> {
    let Some(start) = (tail.len() as u64).checked_sub(footer_len(tail)?) else { return Ok(None) };
    let footer = &tail[start as usize..tail.len() - 8];
    guarded(|| {
        ParquetMetaDataReader::decode_metadata_with_options(footer, options)
            .map(Some)
            .map_err(Error::corrupt)
    })
}

/// Some writers state 0 where there is no dictionary.
pub(crate) fn dictionary_offset(chunk: &ColumnChunkMetaData) -> Option<i64> {
    chunk.dictionary_page_offset().filter(|offset| *offset != 0)
}

/// The footer that follows `groups`, which end at `size`. Fills in `entry`, all but its metrics.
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
    let about = FileMetaData::new(1, rows, Some(writer), None, layout.schema.clone(), None);
    let mut footer = if size == 0 { MAGIC.to_vec() } else { Vec::new() };
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(about, groups))
        .finish()
        .map_err(Error::internal)?;
    entry.size = size + footer.len() as u64;
    Ok(footer)
}
