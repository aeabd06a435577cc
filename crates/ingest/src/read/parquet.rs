//! Reads a Parquet file as typed rows.

use std::fmt::Display;
use std::fs::File;
use std::sync::atomic::Ordering;

use calve_core::schema::fields_for;
use calve_core::{Error, Result};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::LogicalType;

use super::files::{Pace, attempt};
use super::{CHUNK_BYTES, Halt, Outlet, Piece, Rows};
use crate::{Source, hive};

pub(super) fn read_parquet(outlet: &Outlet, source: &Source, file: File) -> Result<(), Halt> {
    let refuse = |error: &dyn Display| Error::bad_input(error).at(source);
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(|error| refuse(&error))?;
    let leaves = builder.parquet_schema().columns().iter();
    if outlet.job.options.timezone.is_some() {
        return Err(Error::invalid("--timezone is for text, and this is Parquet")
            .with_hint("Its times are taken as they are. --select can shift them.")
            .at(source)
            .into());
    }
    hive::check(&outlet.job, outlet.schema.as_deref(), &source.to_string(), || {
        Ok(builder.schema().fields().iter().map(|field| field.name().clone()).collect())
    })?;
    let uuids = leaves.map(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid));
    let columns = fields_for(builder.schema().fields(), uuids)
        .map_err(|error| error.with_hint("Pass --schema without it, and --ignore-unknown."));
    outlet.send(Piece::Columns(columns.map_err(|error| error.at(source))))?;
    let groups = builder.metadata().row_groups();
    let row_bytes = groups
        .iter()
        .map(|group| group.total_byte_size() / group.num_rows().max(1))
        .max()
        .unwrap_or(0);
    let row_bytes =
        (row_bytes.max(0) as usize).max(8 * builder.parquet_schema().num_columns()).max(1);
    let (size, total) =
        (source.size().unwrap_or(0), builder.metadata().file_metadata().num_rows().max(1));
    let batches = builder
        .with_batch_size((CHUNK_BYTES / row_bytes).max(1))
        .build()
        .map_err(|error| refuse(&error))?;
    let mut rows = 0;
    for batch in batches {
        let batch =
            attempt(outlet, source, Pace::Bulk, || Ok(batch))?.map_err(|error| refuse(&error))?;
        let first = rows + 1;
        rows += batch.num_rows();
        let share = u128::from(size) * batch.num_rows() as u128 / total as u128;
        outlet.shared.bytes.fetch_add(share as u64, Ordering::Relaxed);
        outlet.send(Piece::Rows(Rows { batch, source: source.to_string(), first }))?;
    }
    Ok(())
}
