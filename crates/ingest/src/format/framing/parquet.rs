//! Reads a Parquet file as typed rows.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use bytes::Bytes;
use calve_core::conform::default_row_size;
use calve_core::parquet::{ParquetInput, footer_len};
use calve_core::rows::Limits;
use calve_core::schema::without_nanos;
use calve_core::{Error, ErrorKind, Result, Setting, message};
use calve_table::FileSpill;

use super::text::Pace;
use super::{Framer, path_columns};
use crate::batch::{CHUNK_BYTES, DeclaredColumns, Payload, RowBatch, RowNumbers};

/// The file is on a local disk, so it is read a little at a time.
const FETCH_BYTES: u64 = 4 << 20;

/// A batch has at least this many bytes for each column, since each column has a cost of its own.
const MIN_COLUMN_BYTES: usize = 1 << 10;

/// The comment of a column that holds durations is this, followed by their unit.
const DURATION_DOC: &str = "A duration in ";

struct ParquetFile<'a> {
    framer: &'a Framer<'a>,
    name: &'a str,
    file: File,
    input: ParquetInput,
}

impl Framer<'_> {
    /// Sends the columns and then the rows of `file`. Its `size` is for reporting progress.
    pub(super) fn read_parquet(&mut self, name: &str, file: File, size: Option<u64>) -> Result<()> {
        let (sender, request) = (self.sender, self.sender.request());
        let input = open(&file).map_err(|error| refusal(error, name))?;
        if request.options.timezone.is_some() {
            let why = message![Setting::TimeZone, " is for text, and this is Parquet"];
            return Err(Error::described(ErrorKind::InvalidArgument, why)
                .with_advice("Its times are taken as they are.")
                .with_advice(message![Setting::Transform, " can shift them."])
                .at(name));
        }
        path_columns::check(request, name, || Ok(input.names()))?;
        let durations =
            Vec::from_iter(input.durations().map(|(name, unit)| (name.to_owned(), unit)));
        for (column, unit) in &durations {
            self.check_duration_unit(column, unit).map_err(|error| error.at(name))?;
        }
        let parquet = ParquetFile { framer: self, name, file, input };
        sender.send(Payload::Columns(parquet.columns()?))?;
        for (column, unit) in durations {
            sender.note(format!(
                "{name}: column {column:?} is a duration, and is read as its {unit}"
            ))?;
        }
        let total_rows =
            parquet.input.row_counts().iter().map(|rows| u128::from(*rows)).sum::<u128>();
        let mut next_row = 1;
        parquet.for_each_batch(|rows| {
            let first_row = next_row;
            next_row += rows.num_rows() as u64;
            let share = u128::from(size.unwrap_or(0)) * rows.num_rows() as u128 / total_rows.max(1);
            sender.link().bytes_read.fetch_add(share as u64, Ordering::Relaxed);
            sender.send(Payload::Rows(RowBatch {
                rows,
                input: name.to_owned(),
                numbers: RowNumbers::From(first_row),
                columns: None,
                marks: None,
            }))
        })
    }

    /// Fails if the table, or an earlier file, counts the durations of `column` in another unit.
    fn check_duration_unit(&mut self, column: &str, unit: &str) -> Result<()> {
        let schema = self.sender.request().schema.as_ref();
        let field = schema.and_then(|schema| schema.field_by_name_case_insensitive(column));
        let stored = field.and_then(|field| field.doc.as_ref()?.strip_prefix(DURATION_DOC));
        let known = self.duration_units.entry(column.to_lowercase());
        let first = known.or_insert_with(|| stored.unwrap_or(unit).to_owned());
        if first == unit {
            return Ok(());
        }
        let why =
            format!("column {column:?} is a duration in {unit}, and other rows have it in {first}");
        Err(Error::bad_input(why)
            .with_advice(format!("Write the file with its durations in {first}.")))
    }
}

fn open(file: &File) -> Result<ParquetInput> {
    let size = file.metadata().map_err(Error::from_io)?.len();
    let tail = |len: u64| read(file, size.saturating_sub(len)..size);
    ParquetInput::open(&tail(footer_len(&tail(8)?)?)?, size)
}

fn read(file: &File, range: Range<u64>) -> Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map_err(Error::from_io)?;
    Ok(bytes.into())
}

/// The Parquet reader calls an unreadable file corrupt, as a file of a table would be. Here the file
/// is bad input.
fn refusal(error: Error, name: &str) -> Error {
    match error.kind() {
        ErrorKind::Corrupt | ErrorKind::Unsupported => {
            error.with_kind(ErrorKind::BadInput).at(name)
        }
        _ => error.at(name),
    }
}

impl ParquetFile<'_> {
    /// The columns that hold the file, or why there are none. An INT96 needs nanoseconds only if
    /// some value has them, so the file is read for that where a new column could keep them.
    fn columns(&self) -> Result<DeclaredColumns> {
        let mut samples = Vec::new();
        let request = self.framer.sender.request();
        let options = &request.options;
        let keeps_nanos = options.has_nanosecond_types && !options.truncate_times;
        let may_add_columns = request.schema.is_none() || options.evolve;
        if keeps_nanos && may_add_columns && self.input.has_int96() {
            self.for_each_batch(|batch| {
                if !samples.contains(batch.schema_ref()) {
                    samples.push(batch.schema());
                }
                Ok(())
            })?;
        }
        let columns = self.input.table_columns(&samples).map_err(|error| {
            let advice = message![
                "Pass ",
                Setting::Schema,
                " without it, and ",
                Setting::IgnoreUnknown,
                "."
            ];
            error.with_advice(advice).at(self.name)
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

    fn limits(&self) -> Result<Limits> {
        let defaults = Limits::for_memory(self.framer.sender.input().context.memory() / 2);
        let batch_bytes = CHUNK_BYTES.max(self.input.leaf_count() * MIN_COLUMN_BYTES);
        // Each row is later given a default or a null for every column that the file lacks.
        let table = self.framer.sender.request().schema.as_deref();
        let added = table.map_or(Ok(0), |table| default_row_size(table, &self.input.names()))?;
        let batch_rows = defaults.batch_rows.min(defaults.batch_bytes / (added as usize).max(1));
        Ok(Limits { fetch_bytes: FETCH_BYTES, batch_bytes, batch_rows, ..defaults })
    }

    fn for_each_batch(&self, mut visit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let Self { framer, name, file, input } = self;
        let limits = self.limits()?;
        let refuse = |error| refusal(error, name);
        let truncates = framer.sender.request().options.truncate_times;
        for group in (0..input.row_counts().len()).filter(|group| input.row_counts()[*group] > 0) {
            let spill = Arc::new(FileSpill::new(|| Ok(Box::new(tempfile::tempfile()?))));
            let batches = input.batches(group, limits, spill, |range| read(file, range));
            for batch in batches.map_err(refuse)? {
                let batch = framer.attempt_at(Pace::Bulk, name, || Ok(batch))?;
                visit(batch.and_then(|batch| input.typed(batch, truncates)).map_err(refuse)?)?;
            }
        }
        Ok(())
    }
}
