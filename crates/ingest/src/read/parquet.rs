//! Reads a Parquet file as typed rows.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use bytes::Bytes;
use calve_core::conform::default_row_size;
use calve_core::iceberg::spec::NestedFieldRef;
use calve_core::parquet::{ParquetInput, footer_len};
use calve_core::rows::Limits;
use calve_core::schema::without_nanos;
use calve_core::{Error, ErrorKind, Result};
use calve_table::FileSpill;

use super::files::{Pace, attempt};
use super::{CHUNK_BYTES, Halt, Outlet, Piece, Rows};
use crate::{Source, hive};

/// The file is on a local disk, so it is read a little at a time.
const FETCH_BYTES: u64 = 4 << 20;

/// A batch has at least this many bytes for each column, since each column has a cost of its own.
const MIN_COLUMN_BYTES: usize = 1 << 10;

/// With a unit, the comment of a column that holds durations.
const DURATION_DOC: &str = "A duration in ";

struct ParquetSource<'a> {
    outlet: &'a Outlet,
    source: &'a Source,
    file: File,
    input: ParquetInput,
}

pub(super) fn read_parquet(outlet: &Outlet, source: &Source, file: File) -> Result<(), Halt> {
    let input = open(&file).map_err(|error| refusal(error, source))?;
    if outlet.job.options.timezone.is_some() {
        return Err(Error::invalid("--timezone is for text, and this is Parquet")
            .with_hint("Its times are taken as they are. --select can shift them.")
            .at(source)
            .into());
    }
    hive::check(&outlet.job, outlet.schema.as_deref(), &source.to_string(), || Ok(input.names()))?;
    let parquet = ParquetSource { outlet, source, file, input };
    outlet.send(Piece::Columns(parquet.columns()?))?;
    for (column, unit) in parquet.input.durations() {
        parquet.check_unit(column, &unit)?;
        let note = format!("{source}: column {column:?} is a duration, and is read as its {unit}");
        outlet.send(Piece::Note(note))?;
    }
    let total = parquet.input.row_counts().iter().map(|rows| u128::from(*rows)).sum::<u128>();
    let (size, mut rows) = (u128::from(source.size().unwrap_or(0)), 0);
    parquet.for_each_batch(|batch| {
        let first = rows + 1;
        rows += batch.num_rows();
        let share = size * batch.num_rows() as u128 / total.max(1);
        outlet.shared.bytes.fetch_add(share as u64, Ordering::Relaxed);
        outlet.send(Piece::Rows(Rows { batch, source: source.to_string(), first }))
    })
}

fn open(file: &File) -> Result<ParquetInput> {
    let size = file.metadata().map_err(Error::io)?.len();
    let tail = |len: u64| read(file, size.saturating_sub(len)..size);
    ParquetInput::open(&tail(footer_len(&tail(8)?)?)?, size)
}

fn read(file: &File, range: Range<u64>) -> Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map_err(Error::io)?;
    Ok(bytes.into())
}

/// The decoders call a file that they cannot read corrupt, as it would be in a table.
fn refusal(error: Error, source: &Source) -> Error {
    match error.kind() {
        ErrorKind::Corrupt | ErrorKind::Unsupported => Error::bad_input(error).at(source),
        _ => error.at(source),
    }
}

impl ParquetSource<'_> {
    /// The columns that hold the file, or why there are none. An INT96 needs nanoseconds only if
    /// some value has them, so the file is read for that where a new column could keep them.
    fn columns(&self) -> Result<Result<Vec<NestedFieldRef>>, Halt> {
        let mut samples = Vec::new();
        let options = &self.outlet.job.options;
        let keeps_nanos = options.has_nanosecond_types && !options.truncate_times;
        let may_add_columns = self.outlet.schema.is_none() || options.evolve;
        if keeps_nanos && may_add_columns && self.input.has_int96() {
            self.for_each_batch(|batch| {
                if !samples.contains(batch.schema_ref()) {
                    samples.push(batch.schema());
                }
                Ok(())
            })?;
        }
        let columns = self.input.table_columns(&samples).map_err(|error| {
            error.with_hint("Pass --schema without it, and --ignore-unknown.").at(self.source)
        });
        Ok(columns.map(|mut columns| {
            for (name, unit) in self.input.durations() {
                for column in columns.iter_mut().filter(|column| column.name == name) {
                    Arc::make_mut(column).doc = Some(format!("{DURATION_DOC}{unit}"));
                }
            }
            if keeps_nanos { columns } else { without_nanos(&columns) }
        }))
    }

    /// Fails if the table, or an earlier file, counts the durations of `column` in another unit.
    fn check_unit(&self, column: &str, unit: &str) -> Result<()> {
        let field =
            self.outlet.schema.as_ref().and_then(|own| own.field_by_name_case_insensitive(column));
        let stored = field.and_then(|field| field.doc.as_ref()?.strip_prefix(DURATION_DOC));
        let mut units = self.outlet.shared.duration_units.lock().map_err(Error::internal)?;
        let first =
            units.entry(column.to_lowercase()).or_insert_with(|| stored.unwrap_or(unit).to_owned());
        if first == unit {
            return Ok(());
        }
        let message =
            format!("column {column:?} is a duration in {unit}, and other rows have it in {first}");
        Err(Error::bad_input(message)
            .with_hint(format!("Write the file with its durations in {first}."))
            .at(self.source))
    }

    fn limits(&self) -> Result<Limits> {
        let usual = Limits::for_memory(self.outlet.memory / 2);
        let batch_bytes = CHUNK_BYTES.max(self.input.leaf_count() * MIN_COLUMN_BYTES);
        // Each row is later given a default or a null for every column that the file lacks.
        let table = self.outlet.schema.as_deref();
        let added = table.map_or(Ok(0), |table| default_row_size(table, &self.input.names()))?;
        let batch_rows = usual.batch_rows.min(usual.batch_bytes / (added as usize).max(1));
        Ok(Limits { fetch_bytes: FETCH_BYTES, batch_bytes, batch_rows, ..usual })
    }

    fn for_each_batch(
        &self,
        mut visit: impl FnMut(RecordBatch) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let Self { outlet, source, file, input } = self;
        let (limits, refuse) = (self.limits()?, |error| refusal(error, source));
        for group in (0..input.row_counts().len()).filter(|at| input.row_counts()[*at] > 0) {
            let spill = Arc::new(FileSpill::new(|| Ok(Box::new(tempfile::tempfile()?))));
            let batches = input.batches(group, limits, spill, |range| read(file, range));
            for batch in batches.map_err(refuse)? {
                let batch = attempt(outlet, source, Pace::Bulk, || Ok(batch))?;
                let truncates = outlet.job.options.truncate_times;
                visit(batch.and_then(|batch| input.typed(batch, truncates)).map_err(refuse)?)?;
            }
        }
        Ok(())
    }
}
