//! Routes typed rows, such as those of a Parquet file. The rows of one route make one frame.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, UInt64Array};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_select::take::take_record_batch;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::schema::{arrow_schema, fields_for, find_field, new_schema};
use calve_core::text::cells;
use calve_core::{Error, Result};

use crate::batch::{RejectedRecord, RowBatch};
use crate::format::reject_row;

/// `rows` in the Arrow types that a table would give them, and the table's schema.
fn as_in_a_table(rows: &RecordBatch) -> Result<(RecordBatch, Schema)> {
    let schema = new_schema(&fields_for(rows.schema_ref().fields(), std::iter::repeat(false))?)?;
    Ok((conform(rows, &arrow_schema(&schema)?, Matching::Name)?, schema))
}

/// The text of each row's value in the column `name`.
pub(super) fn texts(batch: &RowBatch, name: &str) -> Result<Vec<Option<String>>> {
    let wrong =
        |why: &str| Error::bad_input(format!("{why} {name:?} to route by")).at(&batch.input);
    let names = batch.rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let (mut rows, mut path) = (batch.rows.clone(), name);
    let mut found = find_field(names, path);
    while found.is_none() {
        let (outer, inner) = path.split_once('.').ok_or_else(|| wrong("there is no column"))?;
        let members = rows.column_by_name(outer).and_then(|column| column.as_struct_opt());
        let (fields, columns) = members.ok_or_else(|| wrong("there is no column"))?.flatten();
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        (rows, path) = (RecordBatch::try_new(schema, columns).map_err(Error::internal)?, inner);
        found = rows.schema_ref().index_of(path).ok();
    }
    let (column, schema) =
        as_in_a_table(&rows.project(found.as_slice()).map_err(Error::internal)?)?;
    let ty = &schema.as_struct().fields()[0].field_type;
    if !ty.is_primitive() {
        return Err(wrong("there is no plain value in column"));
    }
    cells(column.column(0), ty)
}

pub(super) fn reject(
    rows: &RecordBatch,
    input: &str,
    number: u64,
    error: Error,
) -> Result<RejectedRecord> {
    let (row, schema) = as_in_a_table(rows)?;
    reject_row(&row, &schema, input, number, error)
}

/// Encodes the rows of `batch` at `indexes`, and their numbers.
pub(super) fn encode(batch: &RowBatch, indexes: Vec<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::from((indexes.len() as u64).to_le_bytes());
    bytes.extend(indexes.iter().flat_map(|index| batch.number(*index as usize).to_le_bytes()));
    let write = || {
        let rows = take_record_batch(&batch.rows, &UInt64Array::from(indexes))?;
        let mut writer = StreamWriter::try_new(bytes, rows.schema_ref())?;
        writer.write(&rows)?;
        writer.into_inner()
    };
    write().map_err(Error::internal)
}

/// The rows and the numbers that [`encode`] has written.
pub(super) fn decode(bytes: &[u8]) -> Result<(RecordBatch, Vec<u64>)> {
    let damaged = || Error::internal("routed rows are damaged");
    let (count, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    let (numbers, stream) =
        rest.split_at_checked(8 * u64::from_le_bytes(*count) as usize).ok_or_else(damaged)?;
    let rows =
        StreamReader::try_new(stream, None).map_err(Error::internal)?.next().ok_or_else(damaged)?;
    let numbers = numbers.as_chunks().0.iter().map(|number| u64::from_le_bytes(*number));
    Ok((rows.map_err(Error::internal)?, numbers.collect()))
}
