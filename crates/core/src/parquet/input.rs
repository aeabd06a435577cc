//! A Parquet file that is to be loaded, with the types that it states for itself.
//!
//! Its rows are decoded in the same way as a table's data files. Only the types differ: no table
//! schema says what they should be, so no value may be truncated and no type guessed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    Array, ArrayRef, Decimal128Array, ListArray, MapArray, RecordBatch, RecordBatchOptions,
    StructArray, make_array,
};
use arrow_schema::{DataType, Fields, Schema, TimeUnit};
use bytes::Bytes;
use iceberg::spec::NestedFieldRef;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::read::{Columns, RowGroup, map_leaves, row_counts};
use super::read_footer;
use crate::rows::{Limits, Spill, batches, catch_panic};
use crate::schema::fields_for;
use crate::{Error, ErrorPlace, Result, Setting, message};

/// The Julian day of 1970-01-01, from which INT96 counts.
const EPOCH_DAY: i128 = 2_440_588;
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// A file whose footer has been read.
pub struct ParquetInput {
    footer: Arc<ParquetMetaData>,
    size: u64,
    row_counts: Vec<u64>,
    /// The file's columns, with each INT96 as its twelve bytes.
    decoded: Fields,
    columns: Arc<Columns>,
    /// Whether each leaf is an INT96.
    int96: Vec<bool>,
    /// The units of the durations in each top-level column.
    durations: BTreeMap<String, Vec<TimeUnit>>,
}

impl ParquetInput {
    /// Opens the file of `size` bytes that ends in `tail`, which must hold the whole footer.
    pub fn open(tail: &[u8], size: u64) -> Result<Self> {
        let footer = read_footer(tail, None)?;
        let footer = footer.ok_or_else(|| Error::corrupt("the footer is longer than the file"))?;
        let metadata = footer.file_metadata();
        let row_counts = row_counts(&footer)?;
        // Some writers leave the total at 0. A total that is too high may stand for lost rows.
        let (stated, found) = (metadata.num_rows(), row_counts.iter().map(|n| *n as i128).sum());
        if i128::from(stated) > found {
            let message = format!("the footer counts {stated} rows, and its row groups {found}");
            return Err(Error::corrupt(message));
        }
        let schema = metadata.schema_descr();
        let stated = catch_panic(|| {
            parquet_to_arrow_schema(schema, metadata.key_value_metadata()).map_err(Error::corrupt)
        })?;
        let mut leaves = schema.columns().iter();
        let mut durations = BTreeMap::<_, Vec<_>>::new();
        let decoded =
            map_leaves(stated.fields(), &mut |ty| match (leaves.next(), plain_type(ty)) {
                (Some(leaf), _) if leaf.physical_type() == Physical::INT96 => {
                    DataType::FixedSizeBinary(12)
                }
                (Some(leaf), DataType::Duration(unit)) => {
                    durations.entry(leaf.path().parts()[0].clone()).or_default().push(unit);
                    DataType::Int64
                }
                (_, ty) => ty,
            });
        let int96 = schema.columns().iter().map(|leaf| leaf.physical_type() == Physical::INT96);
        let raw = int96_as_bytes(&schema.root_schema_ptr()).map_err(Error::corrupt)?;
        let raw = SchemaDescriptor::new(raw);
        let all = (0..schema.num_columns()).collect();
        let columns = Arc::new(Columns::new(&raw, all, Some(decoded.clone()))?);
        let int96 = int96.collect();
        let footer = Arc::new(footer);
        Ok(Self { footer, size, row_counts, decoded, columns, int96, durations })
    }

    /// How many rows each row group holds.
    pub fn row_counts(&self) -> &[u64] {
        &self.row_counts
    }

    /// The names of the top-level columns.
    pub fn names(&self) -> Vec<String> {
        self.decoded.iter().map(|field| field.name().clone()).collect()
    }

    /// How many primitive columns there are.
    pub fn leaf_count(&self) -> usize {
        self.int96.len()
    }

    /// Whether any column is an INT96, whose type does not tell if it needs nanoseconds.
    pub fn has_int96(&self) -> bool {
        self.int96.contains(&true)
    }

    /// Iterates over the top-level columns that hold durations, with their units. Iceberg has no
    /// duration type, so a duration is read as a count of its unit.
    pub fn durations(&self) -> impl Iterator<Item = (&str, String)> {
        let name = |unit: &TimeUnit| match unit {
            TimeUnit::Second => "seconds",
            TimeUnit::Millisecond => "milliseconds",
            TimeUnit::Microsecond => "microseconds",
            TimeUnit::Nanosecond => "nanoseconds",
        };
        self.durations.iter().map(move |(column, units)| {
            (column.as_str(), Vec::from_iter(units.iter().map(name)).join(" and "))
        })
    }

    /// Returns the columns of a table that can hold the file. An INT96 column is in microseconds,
    /// unless it is in nanoseconds in any of `samples`, which are schemas of [typed](Self::typed)
    /// batches.
    pub fn table_columns(&self, samples: &[Arc<Schema>]) -> Result<Vec<NestedFieldRef>> {
        let mut units = vec![TimeUnit::Microsecond; self.int96.len()];
        for sample in samples {
            let mut units = units.iter_mut();
            map_leaves(sample.fields(), &mut |ty| {
                if let (Some(unit), DataType::Timestamp(sampled, _)) = (units.next(), ty) {
                    *unit = (*unit).max(*sampled);
                }
                ty.clone()
            });
        }
        let mut leaves = self.int96.iter().zip(units);
        let fields = map_leaves(&self.decoded, &mut |ty| match leaves.next() {
            Some((true, unit)) => instant(unit),
            _ => ty.clone(),
        });
        let leaves = self.footer.file_metadata().schema_descr().columns().iter();
        fields_for(&fields, leaves.map(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid)))
    }

    /// Iterates over the batches of a row group. `read` fetches a byte range of the file. The
    /// iterator ends after an error.
    pub fn batches(
        &self,
        index: usize,
        limits: Limits,
        spill: Arc<dyn Spill>,
        mut read: impl FnMut(Range<u64>) -> Result<Bytes>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let footer = self.footer.clone();
        let columns = self.columns.clone();
        let group = RowGroup { footer, index, columns, file_size: self.size, limits };
        let bytes = group.first_ranges()?.into_iter().map(&mut read).collect::<Result<_>>()?;
        Ok(batches(catch_panic(|| group.decoders(bytes, &spill))?.joined(spill), read))
    }

    /// Converts each INT96 column of a decoded batch to timestamps, in the coarser unit that holds
    /// all its values. If neither unit does, nanoseconds are truncated if `truncates` allows it.
    pub fn typed(&self, batch: RecordBatch, truncates: bool) -> Result<RecordBatch> {
        if !self.has_int96() {
            return Ok(batch);
        }
        let mut int96 = self.int96.iter();
        let count = batch.num_rows();
        let rows = with_instants(&StructArray::from(batch), &mut int96, truncates)?;
        let (fields, columns, _) = rows.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)
            .map_err(Error::internal)
    }
}

fn instant(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some("+00:00".into()))
}

/// Returns the equivalent type whose arrays hold each value in full and share no buffer with a
/// page.
fn plain_type(ty: &DataType) -> DataType {
    match ty {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView => DataType::LargeBinary,
        other => other.clone(),
    }
}

/// Retypes each INT96 column as twelve fixed bytes, whose pages are encoded identically. The
/// `parquet` crate would either wrap an INT96 beyond the year 2262 or truncate its nanoseconds, and
/// the raw bytes keep both.
fn int96_as_bytes(ty: &TypePtr) -> ParquetResult<TypePtr> {
    Ok(match &**ty {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(int96_as_bytes).collect::<ParquetResult<_>>()?;
            Type::GroupType { basic_info: basic_info.clone(), fields }.into()
        }
        Type::PrimitiveType { basic_info, physical_type: Physical::INT96, .. } => {
            let bytes =
                Type::primitive_type_builder(basic_info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
            bytes.with_repetition(basic_info.repetition()).with_length(12).build()?.into()
        }
        Type::PrimitiveType { .. } => ty.clone(),
    })
}

fn with_instants(
    rows: &StructArray,
    int96: &mut std::slice::Iter<'_, bool>,
    truncates: bool,
) -> Result<StructArray> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (field, column) in rows.fields().iter().zip(rows.columns()) {
        let column = convert(column, int96, truncates);
        let column =
            column.map_err(|error| error.located(ErrorPlace::Column(field.name().clone())))?;
        fields.push(field.as_ref().clone().with_data_type(column.data_type().clone()));
        columns.push(column);
    }
    StructArray::try_new_with_length(fields.into(), columns, rows.nulls().cloned(), rows.len())
        .map_err(Error::internal)
}

fn convert(
    array: &ArrayRef,
    int96: &mut std::slice::Iter<'_, bool>,
    truncates: bool,
) -> Result<ArrayRef> {
    let retyped = |field: &arrow_schema::Field, values: &dyn Array| {
        Arc::new(field.clone().with_data_type(values.data_type().clone()))
    };
    let nulls = array.nulls().cloned();
    Ok(match array.data_type() {
        DataType::Struct(_) => Arc::new(with_instants(array.as_struct(), int96, truncates)?),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let values = convert(list.values(), int96, truncates)?;
            let offsets = list.offsets();
            let list = ListArray::try_new(retyped(item, &values), offsets.clone(), values, nulls);
            Arc::new(list.map_err(Error::internal)?)
        }
        DataType::Map(entry, sorted) => {
            let map = array.as_map();
            let pairs = with_instants(map.entries(), int96, truncates)?;
            let offsets = map.offsets();
            let map =
                MapArray::try_new(retyped(entry, &pairs), offsets.clone(), pairs, nulls, *sorted);
            Arc::new(map.map_err(Error::internal)?)
        }
        _ if int96.next() == Some(&true) => instants(array, truncates)?,
        _ => array.clone(),
    })
}

fn instants(int96: &dyn Array, truncates: bool) -> Result<ArrayRef> {
    let nanos = Decimal128Array::from_iter(int96.as_fixed_size_binary().iter().map(|bytes| {
        let (time, day) = bytes?.split_first_chunk()?;
        let day = i128::from(i32::from_le_bytes(*day.first_chunk()?)) - EPOCH_DAY;
        Some(day * NANOS_PER_DAY + i128::from(i64::from_le_bytes(*time)))
    }));
    let in_unit = |unit: TimeUnit, per_tick: i128| {
        let ticks =
            nanos.try_unary::<_, Int64Type, _>(|n| n.div_euclid(per_tick).try_into()).ok()?;
        ticks.to_data().into_builder().data_type(instant(unit)).build().ok().map(make_array)
    };
    let has_nanos = nanos.iter().flatten().any(|value| value % 1000 != 0);
    match has_nanos.then(|| in_unit(TimeUnit::Nanosecond, 1)) {
        Some(Some(exact)) => Ok(exact),
        Some(None) if !truncates => Err(Error::bad_input(
            "some times have nanoseconds, and others lie outside the years 1677 to 2262 that a \
             type of nanoseconds holds",
        )
        .with_advice(message![
            "Pass ",
            Setting::TruncateTimes,
            " to cut them to microseconds."
        ])),
        _ => in_unit(TimeUnit::Microsecond, 1000)
            .ok_or_else(|| Error::bad_input("a time is out of the range of a timestamp")),
    }
}
