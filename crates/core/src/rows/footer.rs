//! Describes the row groups and the column chunks in a Parquet footer, for display.

use iceberg::spec::Schema;
use parquet::file::metadata::ColumnChunkMetaData;
use serde::{Deserialize, Serialize};

use super::parquet::bounds;
use crate::parquet::read_footer;
use crate::text::format_value;
use crate::{Error, Result};

/// One row group of a Parquet file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RowGroupInfo {
    /// The number of rows.
    pub rows: i64,
    /// The column chunks, in the file's order.
    pub columns: Vec<ChunkInfo>,
}

/// One column of one row group.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChunkInfo {
    /// The column's path in the file, with dots.
    pub name: String,
    /// The Parquet physical type.
    pub physical_type: String,
    /// The compression codec.
    pub compression: String,
    /// The encodings of the chunk's pages.
    pub encodings: Vec<String>,
    /// The size of the chunk in the file, in bytes.
    pub size: i64,
    /// The size of the chunk before compression, in bytes.
    pub uncompressed_size: i64,
    /// The number of nulls.
    pub nulls: Option<u64>,
    /// A lower bound of the values.
    pub lower: Option<String>,
    /// An upper bound of the values.
    pub upper: Option<String>,
}

/// The row groups of the file that ends in `tail`. Bounds are decoded for columns of `schema`.
pub fn describe_parquet(tail: &[u8], schema: &Schema) -> Result<Vec<RowGroupInfo>> {
    let footer = read_footer(tail, None)?;
    let footer = footer.ok_or_else(|| Error::corrupt("the footer is longer than the file"))?;
    let groups = footer.row_groups().iter().map(|group| RowGroupInfo {
        rows: group.num_rows(),
        columns: group.columns().iter().map(|chunk| describe_chunk(chunk, schema)).collect(),
    });
    Ok(groups.collect())
}

fn describe_chunk(chunk: &ColumnChunkMetaData, schema: &Schema) -> ChunkInfo {
    let name = chunk.column_path().string();
    let info = chunk.column_descr().self_type();
    let info = info.get_basic_info();
    let field =
        if info.has_id() { schema.field_by_id(info.id()) } else { schema.field_by_name(&name) };
    let ty = field.and_then(|field| field.field_type.as_primitive_type());
    let [lower, upper] = ty.map_or([None, None], |ty| {
        let found = bounds(chunk, ty);
        [found.lower, found.upper].map(|bound| Some(format_value(&bound?, ty)))
    });
    // A codec prints with a level, which files do not record.
    let codec = chunk.compression().to_string();
    ChunkInfo {
        name,
        physical_type: chunk.column_type().to_string(),
        compression: codec.split('(').next().unwrap_or_default().to_owned(),
        encodings: chunk.encodings().map(|encoding| encoding.to_string()).collect(),
        size: chunk.compressed_size(),
        uncompressed_size: chunk.uncompressed_size(),
        nulls: chunk.statistics().and_then(|stats| stats.null_count_opt()),
        lower,
        upper,
    }
}
