//! Reshapes Arrow batches to a table's schema, by field id or by name.
//!
//! A value is never rounded, wrapped or nulled to make it fit.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::builder::FixedSizeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    Array, ArrayRef, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    new_null_array,
};
use arrow_cast::display::array_value_to_string;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::TimeUnit::{Microsecond, Nanosecond};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Fields, SchemaRef};
use iceberg::spec::{NestedField, PrimitiveType, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::constant::{DefaultKind, default_row, repeat};
use crate::rows::{rescale, row_size};
use crate::schema::{arrow_schema, find_field};
use crate::text::{format_value, parse_value};
use crate::{Error, ErrorPlace, Result, Setting, Value, message};

/// How the fields of a batch are matched to the fields of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Matching {
    /// By field id. A field that the table lacks was dropped, and is left out.
    Id,
    /// By name. A field that the table lacks is an error.
    Name,
    /// By name. A field that the table lacks is left out.
    KnownName,
}

/// The error for input that has a column which the table lacks.
pub fn unknown_column(name: &str) -> Error {
    Error::bad_input(format!("the table has no column {name:?}")).with_advice(message![
        "Pass ",
        Setting::Evolve,
        " to add it, or ",
        Setting::IgnoreUnknown,
        " to leave it out."
    ])
}

/// Returns the rows of `batch` with the columns of `schema`. An optional column that the batch
/// lacks is null.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef, matching: Matching) -> Result<RecordBatch> {
    conform_by(batch, schema, Rules { matching, table: None, truncates_times: false })
}

/// Like [`conform`], for rows that are to be written. A field that the batch lacks, at any depth,
/// gets its write default from `table`. `schema` holds some or all columns of `table`.
pub fn conform_with_defaults(
    batch: &RecordBatch,
    schema: &SchemaRef,
    matching: Matching,
    table: &Schema,
) -> Result<RecordBatch> {
    conform_input(batch, schema, matching, table, false)
}

/// Like [`conform_with_defaults`]. With `truncates_times`, a time that is more precise than its
/// column is truncated instead of refused.
pub fn conform_input(
    batch: &RecordBatch,
    schema: &SchemaRef,
    matching: Matching,
    table: &Schema,
    truncates_times: bool,
) -> Result<RecordBatch> {
    conform_by(batch, schema, Rules { matching, table: Some(table), truncates_times })
}

/// Returns how many bytes of defaults and nulls are added to a row of `table` that has only the
/// columns `names`.
pub fn default_row_size(table: &Schema, names: &[String]) -> Result<u64> {
    let given = HashSet::<String>::from_iter(names.iter().map(|name| name.to_lowercase()));
    let arrow = arrow_schema(table)?;
    let fields = table.as_struct().fields().iter().zip(arrow.fields());
    let missing = fields.filter(|(field, _)| !given.contains(&field.name.to_lowercase()));
    let size = |(field, arrow): (&Arc<NestedField>, &FieldRef)| {
        default_row(field, arrow.data_type(), DefaultKind::Write).map(|row| row_size(&row))
    };
    missing.map(size).sum()
}

/// Returns one row with the write default of `field`, if the field has one. `ty` is its Arrow type.
pub fn write_default(field: &NestedField, ty: &DataType) -> Result<Option<ArrayRef>> {
    field.write_default.as_ref().map(|_| default_row(field, ty, DefaultKind::Write)).transpose()
}

#[derive(Clone, Copy)]
struct Rules<'a> {
    matching: Matching,
    /// The table's schema, which supplies write defaults and shows which fields are UUIDs.
    table: Option<&'a Schema>,
    truncates_times: bool,
}

impl Rules<'_> {
    /// Arrow has the same type for a UUID as for any 16 bytes.
    fn is_uuid(&self, field: &Field) -> bool {
        let stated = self.table.and_then(|table| table.field_by_id(field_id(field)?));
        stated.and_then(|stated| stated.field_type.as_primitive_type())
            == Some(&PrimitiveType::Uuid)
    }
}

fn conform_by(batch: &RecordBatch, schema: &SchemaRef, rules: Rules<'_>) -> Result<RecordBatch> {
    if batch.schema_ref() == schema {
        return Ok(batch.clone());
    }
    let columns = conform_members(&StructArray::from(batch.clone()), schema.fields(), rules)?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(to_bad_input)
}

fn to_bad_input(error: ArrowError) -> Error {
    Error::bad_input(match error {
        ArrowError::CastError(why) | ArrowError::InvalidArgumentError(why) => why,
        other => other.to_string(),
    })
}

pub(crate) fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn conform_members(from: &StructArray, to: &Fields, rules: Rules<'_>) -> Result<Vec<ArrayRef>> {
    let mut columns = vec![None; to.len()];
    for (index, (field, column)) in from.fields().iter().zip(from.columns()).enumerate() {
        let target = match (rules.matching, field_id(field)) {
            (Matching::Id, None) => None,
            (Matching::Id, id) if to.get(index).is_some_and(|f| field_id(f) == id) => Some(index),
            (Matching::Id, id) => to.iter().position(|f| field_id(f) == id),
            _ if to.get(index).is_some_and(|f| f.name() == field.name()) => Some(index),
            _ => find_field(to.iter().map(|f| f.name().as_str()), field.name()),
        };
        match target {
            Some(index) if columns[index].is_some() => {
                return Err(Error::bad_input(format!(
                    "column {:?} appears twice",
                    to[index].name()
                )));
            }
            Some(index) => columns[index] = Some(conform_column(column, &to[index], rules)?),
            None if rules.matching == Matching::Name => return Err(unknown_column(field.name())),
            None => {}
        }
    }
    let or_default = |(column, field): (Option<ArrayRef>, &FieldRef)| {
        if let Some(column) = column {
            return Ok(column);
        }
        let stated = rules.table.and_then(|table| table.field_by_id(field_id(field)?));
        match stated.map_or(Ok(None), |stated| write_default(stated, field.data_type()))? {
            Some(row) => repeat(&row, from.len()),
            None if field.is_nullable() => Ok(new_null_array(field.data_type(), from.len())),
            None => Err(Error::bad_input(format!("required column {:?} is missing", field.name()))),
        }
    };
    columns.into_iter().zip(to).map(or_default).collect()
}

fn conform_column(array: &ArrayRef, field: &Field, rules: Rules<'_>) -> Result<ArrayRef> {
    reshape(array, field, rules).map_err(|e| e.located(ErrorPlace::Column(field.name().clone())))
}

fn reshape(array: &ArrayRef, field: &Field, rules: Rules<'_>) -> Result<ArrayRef> {
    use DataType as T;
    let to = field.data_type();
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (T::Null, _) => new_null_array(to, array.len()),
        (T::Dictionary(_, values), _) => reshape(&cast(array, values)?, field, rules)?,
        (T::LargeList(item) | T::FixedSizeList(item, _), _) => {
            reshape(&cast(array, &T::List(item.clone()))?, field, rules)?
        }
        (T::Struct(_), T::Struct(fields)) => {
            let columns = conform_members(array.as_struct(), fields, rules)?;
            let rows =
                StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len());
            Arc::new(rows.map_err(to_bad_input)?)
        }
        (T::List(_), T::List(item)) => {
            let list = array.as_list::<i32>();
            let values = reshape(list.values(), item, rules)?;
            Arc::new(
                ListArray::try_new(item.clone(), list.offsets().clone(), values, nulls)
                    .map_err(to_bad_input)?,
            )
        }
        (T::Map(..), T::Map(entry, sorted)) => {
            let (map, T::Struct(pair)) = (array.as_map(), entry.data_type()) else {
                return Err(Error::internal("a map's entries are not structs"));
            };
            let columns =
                map.entries().columns().iter().zip(pair).map(|(c, f)| conform_column(c, f, rules));
            let entries = StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None);
            let entries = entries.map_err(to_bad_input)?;
            let offsets = map.offsets().clone();
            Arc::new(
                MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)
                    .map_err(to_bad_input)?,
            )
        }
        (T::Utf8 | T::LargeUtf8 | T::Utf8View, T::FixedSizeBinary(16)) if rules.is_uuid(field) => {
            parse_uuids(array)?
        }
        (T::Timestamp(Nanosecond, _), T::Timestamp(Microsecond, _))
        | (T::Time64(Nanosecond), T::Time64(Microsecond)) => {
            if !rules.truncates_times {
                check_whole_microseconds(array)?;
            }
            rescale(array, to).map_err(to_bad_input)?
        }
        (T::Timestamp(..), T::Timestamp(Nanosecond, _)) => rescale(array, to).map_err(|_| {
            Error::bad_input("a time lies outside the years 1677 to 2262, which nanoseconds span")
        })?,
        (from, to) if type_family(from).is_some() && type_family(from) == type_family(to) => {
            exact_cast(array, to)?
        }
        (from, to) => {
            return Err(Error::bad_input(format!("{from} values cannot be read as {to}")));
        }
    })
}

fn parse_uuids(texts: &ArrayRef) -> Result<ArrayRef> {
    let texts = cast(texts, &DataType::Utf8)?;
    let mut uuids = FixedSizeBinaryBuilder::new(16);
    for text in texts.as_string::<i32>() {
        match text.map(|text| (text, parse_value(text, &PrimitiveType::Uuid))) {
            None => uuids.append_null(),
            Some((_, Some(Value::Bytes(uuid)))) => {
                uuids.append_value(uuid).map_err(to_bad_input)?
            }
            Some((text, _)) => return Err(Error::bad_input(format!("{text:?} is not a uuid"))),
        }
    }
    Ok(Arc::new(uuids.finish()))
}

/// Fails if any of the nanosecond `times` is finer than a microsecond. The error says what to do.
fn check_whole_microseconds(times: &ArrayRef) -> Result<()> {
    let nanos = cast(times, &DataType::Int64)?;
    let mut nanos = nanos.as_primitive::<Int64Type>().iter().flatten();
    let Some(finer) = nanos.find(|nanos| nanos % 1000 != 0) else { return Ok(()) };
    let truncate = message!["Pass ", Setting::TruncateTimes, " to cut such times to microseconds."];
    let ty = match times.data_type() {
        DataType::Timestamp(_, None) => PrimitiveType::TimestampNs,
        DataType::Timestamp(..) => PrimitiveType::TimestamptzNs,
        _ => {
            let whole = format_value(&Value::Int(finer / 1000), &PrimitiveType::Time);
            return Err(Error::bad_input(format!("the time near {whole} has nanoseconds"))
                .with_advice(truncate)
                .with_advice("Iceberg has no finer time of day."));
        }
    };
    let value = format_value(&Value::Int(finer), &ty);
    Err(Error::bad_input(format!("{value} is finer than the column's microseconds"))
        .with_advice(truncate)
        .with_advice(message![
            format!("Or keep them as {ty} in a new table with "),
            Setting::FormatVersion.to(3),
            ", where the first file or the stated schema must have that type."
        ]))
}

/// Groups the types between which a cast keeps a value's meaning.
fn type_family(ty: &DataType) -> Option<u8> {
    use DataType as T;
    match ty {
        _ if ty.is_numeric() => Some(0),
        T::Date32 | T::Date64 | T::Timestamp(..) => Some(1),
        T::Time32(_) | T::Time64(_) => Some(2),
        T::Utf8 | T::LargeUtf8 | T::Utf8View => Some(3),
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => Some(3),
        _ => None,
    }
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(to_bad_input)
}

/// Casts, and proves that nothing was lost by casting back.
fn exact_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    // A time zone only labels the same instants, so it is removed for the cast instead of
    // converted.
    let unzoned = |ty: &T| {
        if let T::Timestamp(unit, _) = ty { T::Timestamp(*unit, None) } else { ty.clone() }
    };
    let relabel = |array: &ArrayRef, ty: T| -> Result<ArrayRef> {
        if *array.data_type() == ty {
            return Ok(array.clone());
        }
        array
            .to_data()
            .into_builder()
            .data_type(ty)
            .build()
            .map(arrow_array::make_array)
            .map_err(to_bad_input)
    };
    let from = relabel(array, unzoned(array.data_type()))?;
    let converted = cast(&from, &unzoned(to))?;
    let is_widening =
        matches!((from.data_type(), to), (T::Int32, T::Int64) | (T::Float32, T::Float64));
    if type_family(to) != Some(3) && !is_widening && from.data_type() != converted.data_type() {
        let back = cast(&converted, from.data_type())?;
        let differs = |row: &usize| *back.slice(*row, 1) != *from.slice(*row, 1);
        if let Some(row) = (*back != *from).then(|| (0..from.len()).find(differs)).flatten() {
            let value = array_value_to_string(&from, row).map_err(to_bad_input)?;
            return Err(Error::bad_input(format!("{value} cannot be stored exactly as {to}")));
        }
    }
    relabel(&converted, to.clone())
}
