//! Joins Parquet files of one schema by copying their row groups, which stay encoded.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{PrimitiveType, Schema, SortOrder};
use parquet::basic::LogicalType;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::ParquetLayout;
use super::footer::{MAGIC, dictionary_offset, read_footer, write_footer};
use crate::lineage::{LAST_UPDATED, ROW_ID};
use crate::manifest::{ColumnMetrics, DataFile, Metrics};
use crate::properties::Properties;
use crate::{Error, Result, Value};

/// Joins files of one schema.
pub struct Splicer(ParquetLayout);

/// A file whose row groups can be copied.
pub struct SpliceInput {
    /// The file as its manifest describes it.
    pub file: DataFile,
    /// Each row group, and where its bytes lie.
    row_groups: Vec<(RowGroupMetaData, Range<u64>)>,
}

impl SpliceInput {
    /// The parts of the file to copy, in order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.row_groups.iter().map(|(_, range)| range.clone())
    }
}

/// The bytes of a row group, if its columns follow one another inside a file of `size` bytes.
fn span(group: &RowGroupMetaData, size: u64) -> Option<Range<u64>> {
    let start_of = |c: &ColumnChunkMetaData| dictionary_offset(c).unwrap_or(c.data_page_offset());
    let start = start_of(group.columns().first()?);
    let end = group.columns().iter().try_fold(start, |offset, column| {
        let is_next = start_of(column) == offset
            && column.compressed_size() > 0
            && column.file_path().is_none();
        offset
            .checked_add(column.compressed_size())
            .filter(|end| is_next && column.data_page_offset() < *end)
    })?;
    Some(u64::try_from(start).ok()?..u64::try_from(end).ok().filter(|end| *end <= size)?)
}

/// Whether every row has its lineage stored. A row that inherits its lineage would lose it in
/// another file.
fn stores_lineage(group: &RowGroupMetaData) -> bool {
    group.columns().iter().all(|column| {
        let id = column.column_descr().self_type().get_basic_info().id();
        !matches!(id, ROW_ID | LAST_UPDATED)
            || column.statistics().is_some_and(|s| s.null_count_opt() == Some(0))
    })
}

impl Splicer {
    /// A splicer of files that hold exactly the columns of `schema`.
    pub fn new(schema: &Schema, properties: &Properties) -> Result<Self> {
        ParquetLayout::new(schema, &SortOrder::unsorted_order(), properties).map(Self)
    }

    /// Reads the footer of `file` from `tail`. Returns `None` if the row groups cannot be copied,
    /// so that the rows must be decoded and rewritten.
    pub fn piece(&self, file: &DataFile, tail: &[u8]) -> Option<SpliceInput> {
        let footer = read_footer(tail, None).ok()??;
        let metadata = footer.file_metadata();
        let groups = footer.row_groups();
        let rows =
            groups.iter().try_fold(0_u64, |rows, g| rows.checked_add_signed(g.num_rows()))?;
        // The new footer vouches for the statistics, and some old writers got theirs wrong.
        let is_alike = metadata.schema().get_fields() == self.0.schema.root_schema().get_fields()
            && (metadata.column_orders().is_some() || metadata.created_by()?.starts_with("calve "))
            && rows == file.record_count
            && groups.iter().all(stores_lineage);
        let groups = groups.iter().map(|group| Some((group.clone(), span(group, file.size)?)));
        is_alike.then(|| {
            Some(SpliceInput { file: file.clone(), row_groups: groups.collect::<Option<_>>()? })
        })?
    }

    /// Returns the bytes that go before and after the [ranges](SpliceInput::ranges) of `pieces` to
    /// make one file. Fills in the format, size, record count, metrics and split offsets of `entry`.
    pub fn join(&self, pieces: &[SpliceInput], entry: &mut DataFile) -> Result<(Bytes, Bytes)> {
        let mut size = MAGIC.len() as i64;
        let mut groups = Vec::new();
        for (group, range) in pieces.iter().flat_map(|piece| &piece.row_groups) {
            groups.push(
                self.moved(group, size - range.start as i64, size, groups.len())
                    .map_err(Error::corrupt)?,
            );
            size += (range.end - range.start) as i64;
        }
        let columns = self.0.leaves.iter().map(|leaf| {
            let all = pieces.iter().map(|piece| piece.file.metrics.column(leaf.id));
            (leaf.id, all.reduce(|a, b| merge_metrics(a, b, &leaf.ty)).unwrap_or_default())
        });
        entry.metrics = Metrics::new(&BTreeMap::from_iter(columns));
        let footer = write_footer(&self.0, groups, size as u64, entry)?;
        Ok((Bytes::from_static(MAGIC), footer.into()))
    }

    /// Returns the metadata of `group` moved by `shift` bytes, without the page indexes and Bloom
    /// filters, which lie outside the row group and are not copied.
    fn moved(
        &self,
        group: &RowGroupMetaData,
        shift: i64,
        start: i64,
        ordinal: usize,
    ) -> parquet::errors::Result<RowGroupMetaData> {
        let columns = group.columns().iter().map(|column| {
            let builder = column
                .clone()
                .into_builder()
                .set_dictionary_page_offset(dictionary_offset(column).map(|offset| offset + shift))
                .set_data_page_offset(column.data_page_offset() + shift)
                .set_index_page_offset(None)
                .set_bloom_filter_offset(None)
                .set_bloom_filter_length(None)
                .set_column_index_offset(None)
                .set_column_index_length(None)
                .set_offset_index_offset(None)
                .set_offset_index_length(None);
            // Java would misread the bounds of UUIDs, which other writers do keep.
            let is_uuid = column.column_descr().logical_type_ref() == Some(&LogicalType::Uuid);
            if is_uuid { builder.clear_statistics() } else { builder }.build()
        });
        let mut moved = RowGroupMetaData::builder(Arc::clone(&self.0.schema))
            .set_num_rows(group.num_rows())
            .set_total_byte_size(group.total_byte_size())
            .set_file_offset(start)
            .set_column_metadata(columns.collect::<Result<_, _>>()?);
        if let Ok(ordinal) = ordinal.try_into() {
            moved = moved.set_ordinal(ordinal);
        }
        moved.build()
    }
}

/// Merges the metrics of a column in two files.
fn merge_metrics(a: ColumnMetrics, b: ColumnMetrics, ty: &PrimitiveType) -> ColumnMetrics {
    let sum = |get: fn(&ColumnMetrics) -> Option<i64>| get(&a)?.checked_add(get(&b)?);
    let is_all_null =
        |metrics: &ColumnMetrics| metrics.values.is_some() && metrics.values == metrics.nulls;
    let bound = |get: fn(&ColumnMetrics) -> &Option<Vec<u8>>, wanted: std::cmp::Ordering| {
        let known = [&a, &b].into_iter().filter(|metrics| !is_all_null(metrics));
        let values = known.map(|m| Value::from_bytes(get(m).as_ref()?, ty).filter(|v| !v.is_nan()));
        let values =
            values.collect::<Option<Vec<_>>>().filter(|_| *ty != PrimitiveType::Uuid)?.into_iter();
        Some(values.reduce(|a, b| if b.total_cmp(&a) == wanted { b } else { a })?.to_bytes(ty))
    };
    ColumnMetrics {
        size: sum(|m| m.size),
        values: sum(|m| m.values),
        nulls: sum(|m| m.nulls),
        nans: sum(|m| m.nans),
        lower: bound(|m| &m.lower, std::cmp::Ordering::Less),
        upper: bound(|m| &m.upper, std::cmp::Ordering::Greater),
    }
}
