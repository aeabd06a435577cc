//! Reads Parquet data files. Each row group is a block.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_schema::DataType;
use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetStatisticsPolicy,
};
use parquet::file::statistics::Statistics;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, TypePtr};

use super::plan::{PartitionCopy, Plan, Skips};
use super::{Blocks, Decoders, FileReader, Limits, Opened, Projection, Spill};
use crate::filter::Bounds;
use crate::manifest::{Content, DataFile};
use crate::parquet::read::{Columns, RowGroup, map_leaves, row_counts};
use crate::parquet::{footer_len, read_footer};
use crate::{Error, Result, Value};

/// How many layouts a scan remembers.
const LAYOUTS_KEPT: usize = 16;

/// The read plan that follows from a file's schema. Most files of a table share one layout.
struct Layout {
    key: (TypePtr, i32, Content, Skips),
    plan: Arc<Plan>,
    /// The leaves that the plan wants.
    columns: Arc<Columns>,
}

#[derive(Default)]
pub(super) struct Layouts(Mutex<Vec<Arc<Layout>>>);

impl Layout {
    fn get_or_build(
        schema: &SchemaDescriptor,
        file: &DataFile,
        projection: &Projection,
        skips: Skips,
    ) -> Result<Arc<Self>> {
        let kept = || projection.parquet_layouts.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (schema.root_schema_ptr(), file.spec_id, file.content, skips);
        if let Some(layout) = kept().iter().find(|layout| layout.key == key) {
            return Ok(layout.clone());
        }
        let fields = parquet_to_arrow_schema(schema, None).map_err(Error::corrupt)?.fields;
        let plan = Plan::new(projection, &fields, file, skips)?;
        let leaves: Vec<_> =
            (0..plan.leaves.len()).filter(|leaf| plan.leaves[*leaf].is_some()).collect();
        let is_int96 = |leaf: &usize| schema.column(*leaf).physical_type() == Physical::INT96;
        // INT96 is decoded straight to the wanted unit, because nanoseconds end in the year 2262.
        let types = leaves.iter().any(is_int96).then(|| {
            let mut wanted = plan.leaves.iter().enumerate();
            map_leaves(&fields, &mut |ty| match wanted.next() {
                Some((leaf, Some(DataType::Timestamp(unit, _)))) if is_int96(&leaf) => {
                    DataType::Timestamp(*unit, None)
                }
                _ => ty.clone(),
            })
        });
        let columns = Columns::new(schema, leaves, types)?.into();
        let layout = Arc::new(Self { key, plan: plan.into(), columns });
        let mut kept = kept();
        kept.truncate(LAYOUTS_KEPT - 1);
        kept.insert(0, layout.clone());
        Ok(layout)
    }
}

struct ParquetFile {
    footer: Arc<ParquetMetaData>,
    layout: Arc<Layout>,
    size: u64,
    limits: Limits,
}

pub(super) fn open(tail: &[u8], file: &DataFile, projection: &Projection) -> Result<Opened> {
    let options =
        ParquetMetaDataOptions::new().with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let Some(footer) = read_footer(tail, Some(&options))? else {
        return footer_len(tail).map(Opened::NeedsTail);
    };
    let layout = |skips| {
        Layout::get_or_build(footer.file_metadata().schema_descr(), file, projection, skips)
    };
    let whole = layout(Skips::Leaves)?;
    // Repeating a partition's string is faster than decoding it, if the footer shows that every row
    // holds it.
    let is_true_copy = |copy: &PartitionCopy| {
        let Some(value @ Some(Value::Bytes(_))) = file.partition.get(copy.partition_index) else {
            return false;
        };
        footer.row_groups().iter().all(|group| {
            let stored = bounds(group.column(copy.leaf), &PrimitiveType::String);
            !stored.may_have_null && stored.lower == *value && stored.upper == *value
        })
    };
    let copies = &whole.plan.copies;
    let skips_copies = !copies.is_empty() && copies.iter().all(is_true_copy);
    let layout = if skips_copies { layout(Skips::Copies)? } else { whole };
    let footer = Arc::new(footer);
    let size = file.size;
    let limits = projection.limits;
    FileReader::ready(ParquetFile { footer, layout, size, limits }, file, projection)
}

impl ParquetFile {
    fn row_group(&self, index: usize) -> RowGroup {
        let footer = self.footer.clone();
        let columns = self.layout.columns.clone();
        RowGroup { footer, index, columns, file_size: self.size, limits: self.limits }
    }
}

impl Blocks for ParquetFile {
    fn plan(&self) -> &Arc<Plan> {
        &self.layout.plan
    }

    fn row_counts(&self) -> Result<Vec<u64>> {
        row_counts(&self.footer)
    }

    fn bounds(&self, block: usize, leaf: usize, ty: &PrimitiveType) -> Bounds<'_> {
        bounds(self.footer.row_group(block).column(leaf), ty)
    }

    fn ranges(&self, block: usize) -> Result<Vec<Range<u64>>> {
        self.row_group(block).first_ranges()
    }

    fn decoders(
        &self,
        block: usize,
        bytes: Vec<Bytes>,
        spill: &Arc<dyn Spill>,
    ) -> Result<Decoders> {
        self.row_group(block).decoders(bytes, spill)
    }
}

pub(super) fn bounds<'a>(chunk: &'a ColumnChunkMetaData, ty: &PrimitiveType) -> Bounds<'a> {
    let Some(stats) = chunk.statistics() else { return Bounds::UNKNOWN };
    let nulls = stats.null_count_opt();
    let bound = |bytes: Option<&'a [u8]>| footer_value(stats, chunk.column_descr(), bytes?, ty);
    Bounds {
        lower: bound(stats.min_bytes_opt()),
        upper: bound(stats.max_bytes_opt()),
        may_have_null: nulls != Some(0),
        may_have_nan: matches!(ty, PrimitiveType::Float | PrimitiveType::Double),
        may_have_value: nulls != Some(chunk.num_values() as u64),
    }
}

/// Decodes a bound from a footer, if its sort order and its unit are certain to match `ty`.
fn footer_value<'a>(
    stats: &Statistics,
    column: &ColumnDescriptor,
    bytes: &'a [u8],
    ty: &PrimitiveType,
) -> Option<Value<'a>> {
    use PrimitiveType as T;
    let unit = match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp { unit, .. } | LogicalType::Time { unit, .. }), _) => {
            Some(*unit)
        }
        (_, ConvertedType::TIMESTAMP_MICROS | ConvertedType::TIME_MICROS) => Some(TimeUnit::MICROS),
        _ => None,
    };
    match (ty, stats) {
        (T::Time | T::Timestamp | T::Timestamptz, _) if unit != Some(TimeUnit::MICROS) => None,
        (T::TimestampNs | T::TimestamptzNs, _) if unit != Some(TimeUnit::NANOS) => None,
        (T::Decimal { scale, .. }, _) if column.type_scale() != *scale as i32 => None,
        (T::Int | T::Long, _) if !column.sort_order().is_signed() => None,
        (T::Decimal { .. }, Statistics::Int32(_) | Statistics::Int64(_)) => {
            match Value::from_bytes(bytes, &T::Long)? {
                Value::Int(unscaled) => Some(Value::Decimal(unscaled.into())),
                _ => None,
            }
        }
        // Old writers compared bytes as signed numbers.
        (_, Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_))
            if stats.is_min_max_deprecated() =>
        {
            None
        }
        _ => Value::from_bytes(bytes, ty),
    }
}
