//! Decodes the row groups of any Parquet file in bounded memory, for scans and for input alike.
//!
//! The `parquet` crate turns pages into Arrow arrays, a fixed number of rows at a time. This module
//! fetches the pages, measures the rows ahead, and starts a new Arrow reader at the current row
//! whenever that number has to change. An ordinary row group gets one reader and one fetch.

mod body;
mod chunk;
mod encodings;
mod header;
mod inflate;
mod large_dictionary;
mod large_page;
mod leaf;
mod parts;
mod row_group;
mod sizes;
#[cfg(test)]
mod tests;
mod zstd;

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields};
use bytes::Bytes;
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::schema::types::SchemaDescriptor;

use self::chunk::ChunkPages;
use self::large_dictionary::DictionaryBudget;
use self::leaf::Leaf;
use self::row_group::RowGroupDecoder;
use super::dictionary_offset;
use crate::rows::{Decoder, Decoders, Limits, MIN_WINDOW, Spill, Window};
use crate::{Error, Result};

/// Why decoding cannot go on.
enum Stall {
    /// A window lacks bytes, and will ask for them.
    Starved,
    Failed(Error),
}

impl From<Error> for Stall {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

fn damaged() -> Error {
    Error::corrupt("a page is damaged")
}

fn miscounted() -> Error {
    Error::corrupt("a row group does not hold the rows that the footer states")
}

/// Some leaves of a schema, and the Arrow types to decode them as.
pub(crate) struct Columns {
    schema: SchemaDescriptor,
    /// The indices of the wanted leaves, in order.
    leaves: Vec<usize>,
    /// All fields of the schema, if their types are not the default ones.
    types: Option<Fields>,
    levels: FieldLevels,
}

impl Columns {
    pub fn new(
        schema: &SchemaDescriptor,
        leaves: Vec<usize>,
        types: Option<Fields>,
    ) -> Result<Self> {
        let mask = ProjectionMask::leaves(schema, leaves.iter().copied());
        let levels = parquet_to_arrow_field_levels(schema, mask, types.as_ref());
        Ok(Self { schema: schema.clone(), leaves, types, levels: levels.map_err(Error::corrupt)? })
    }
}

/// Returns `fields` with each leaf's type replaced by `change`, which is called in the file's
/// column order.
pub(crate) fn map_leaves(fields: &Fields, change: &mut dyn FnMut(&DataType) -> DataType) -> Fields {
    fn map(field: &FieldRef, change: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
        use DataType as T;
        let ty = match field.data_type() {
            T::Struct(fields) => T::Struct(map_leaves(fields, change)),
            T::List(item)
            | T::LargeList(item)
            | T::ListView(item)
            | T::LargeListView(item)
            | T::FixedSizeList(item, _) => T::List(map(item, change)),
            T::Map(entry, sorted) => T::Map(map(entry, change), *sorted),
            leaf => change(leaf),
        };
        Arc::new(field.as_ref().clone().with_data_type(ty))
    }
    fields.iter().map(|field| map(field, change)).collect()
}

/// Returns the row count of each row group. A count other than zero is checked later, as the row
/// group is decoded.
pub(crate) fn row_counts(footer: &ParquetMetaData) -> Result<Vec<u64>> {
    let counts = footer.row_groups().iter().map(|group| {
        let has_values = || group.columns().iter().any(|chunk| chunk.num_values() > 0);
        let rows = u64::try_from(group.num_rows()).ok();
        rows.filter(|rows| *rows > 0 || !has_values()).ok_or_else(miscounted)
    });
    counts.collect()
}

/// Some columns of one row group.
pub(crate) struct RowGroup {
    pub footer: Arc<ParquetMetaData>,
    pub index: usize,
    pub columns: Arc<Columns>,
    pub file_size: u64,
    pub limits: Limits,
}

impl RowGroup {
    /// Returns the byte ranges to fetch before calling [`decoders`](Self::decoders). There may be
    /// none.
    pub fn first_ranges(&self) -> Result<Vec<Range<u64>>> {
        let windows = if self.is_too_wide()? { Vec::new() } else { self.windows()? };
        Ok(windows.iter().filter_map(Window::refill).collect())
    }

    /// The decoders of the columns, given the bytes of the [`first_ranges`](Self::first_ranges).
    pub fn decoders(self, bytes: Vec<Bytes>, spill: &Arc<dyn Spill>) -> Result<Decoders> {
        if self.is_too_wide()? {
            return self.decoders_by_column_group(spill);
        }
        let leaves = self.leaves(bytes, spill)?;
        let memory = |(leaf, chunk): (&Leaf, _)| leaf.pages.memory(uncompressed_len(chunk));
        let page_bytes = leaves.iter().zip(self.chunks()).map(memory).fold(0, u64::saturating_add);
        if page_bytes > self.limits.page_bytes && self.roots().len() > 1 {
            return self.decoders_by_column_group(spill);
        }
        Ok(Decoders { parts: vec![Box::new(RowGroupDecoder::new(self, leaves))], page_bytes })
    }

    fn rows(&self) -> u64 {
        self.footer.row_group(self.index).num_rows() as u64
    }

    fn chunks(&self) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.columns.leaves.iter().map(|leaf| self.footer.row_group(self.index).column(*leaf))
    }

    fn chunk_ranges(&self) -> Result<Vec<Range<u64>>> {
        let range = |chunk: &ColumnChunkMetaData| {
            let start = u64::try_from(dictionary_offset(chunk).unwrap_or(chunk.data_page_offset()));
            let start = start.ok()?;
            let len = u64::try_from(chunk.compressed_size()).ok()?;
            (start + len <= self.file_size).then_some(start..start + len)
        };
        let ranges = self.chunks().map(|chunk| match chunk.compression() {
            Compression::LZO => Err(Error::unsupported("the file is compressed with LZO")),
            _ => range(chunk).ok_or_else(|| Error::corrupt("a column lies outside the file")),
        });
        ranges.collect()
    }

    fn windows(&self) -> Result<Vec<Window>> {
        Ok(Window::for_ranges(&self.chunk_ranges()?, self.limits.fetch_bytes))
    }

    /// Whether even the smallest windows on all the columns would take too much memory.
    fn is_too_wide(&self) -> Result<bool> {
        let ranges = self.chunk_ranges()?;
        let min_bytes: u64 =
            ranges.iter().map(|range| (range.end - range.start).min(MIN_WINDOW)).sum();
        Ok(min_bytes > self.limits.page_bytes && self.roots().len() > 1)
    }

    fn leaves(&self, bytes: Vec<Bytes>, spill: &Arc<dyn Spill>) -> Result<Vec<Leaf>> {
        let mut bytes = bytes.into_iter();
        let all = self.chunks().zip(self.chunk_ranges()?).zip(self.windows()?);
        let leaves = all.zip(&self.columns.leaves).map(|(((chunk, range), mut window), leaf)| {
            window.supply(&mut bytes);
            let column = self.columns.schema.column(*leaf);
            let budget =
                DictionaryBudget { max_bytes: self.limits.page_bytes / 4, spill: spill.clone() };
            let pages =
                ChunkPages::new(column.clone(), chunk.compression(), range.start, window, budget);
            Leaf::new(column, chunk.num_values(), pages)
        });
        Ok(leaves.collect())
    }

    /// The leaves of each top-level column.
    fn roots(&self) -> Vec<&[usize]> {
        let root = |leaf: &usize| self.columns.schema.get_column_root_idx(*leaf);
        self.columns.leaves.chunk_by(|a, b| root(a) == root(b)).collect()
    }

    fn decoders_by_column_group(&self, spill: &Arc<dyn Spill>) -> Result<Decoders> {
        let group = self.footer.row_group(self.index);
        let roots = self.roots();
        let size = |leaves: &&[usize]| {
            let sizes = leaves.iter().map(|leaf| uncompressed_len(group.column(*leaf)));
            sizes.fold(0, u64::saturating_add)
        };
        let (groups, limits) = self.limits.column_groups(&Vec::from_iter(roots.iter().map(size)));
        let part = |group: Range<usize>| {
            let Columns { schema, types, .. } = &*self.columns;
            let columns = Arc::new(Columns::new(schema, roots[group].concat(), types.clone())?);
            let part = Self { footer: self.footer.clone(), columns, limits, ..*self };
            let leaves = part.leaves(Vec::new(), spill)?;
            Ok(Box::new(RowGroupDecoder::new(part, leaves)) as Box<dyn Decoder>)
        };
        let parts = groups.into_iter().map(part).collect::<Result<_>>()?;
        Ok(Decoders { parts, page_bytes: limits.page_bytes })
    }
}

fn uncompressed_len(chunk: &ColumnChunkMetaData) -> u64 {
    chunk.uncompressed_size().max(chunk.compressed_size()).max(0) as u64
}
