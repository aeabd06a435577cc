//! Writes the rows of a table to stdout, batch by batch.

use std::collections::HashMap;
use std::io::{BufWriter, Stdout, Write};

use arrow_array::RecordBatch;
use calve_core::iceberg::spec::Schema;
use calve_core::text::{cells, json_rows};
use calve_core::{Error, Result};

use super::arrow::ArrowStream;
use super::parquet::ParquetFile;
use super::{Grid, IS_TERMINAL, RowFormat, stdout, write_json};
use crate::Failure;

pub struct RowWriter {
    out: BufWriter<Stdout>,
    encoding: Encoding,
}

enum Encoding {
    Json,
    Grid { grid: Grid, field_ids: Vec<i32> },
    Parquet(Box<ParquetFile>),
    Arrow(Box<ArrowStream>),
}

impl RowWriter {
    pub fn new(format: RowFormat, schema: &Schema) -> Result<Self, Failure> {
        if matches!(format, RowFormat::Parquet | RowFormat::Arrow) && *IS_TERMINAL {
            return Err(Error::invalid("this format is binary, and stdout is a terminal")
                .with_hint("Redirect it to a file.")
                .into());
        }
        let fields = schema.as_struct().fields().iter();
        let encoding = match format {
            RowFormat::Json => Encoding::Json,
            RowFormat::Table | RowFormat::Csv => {
                let names = fields.clone().map(|field| field.name.as_str());
                Encoding::Grid {
                    grid: Grid::new(format == RowFormat::Csv, names),
                    field_ids: fields.map(|field| field.id).collect(),
                }
            }
            RowFormat::Parquet => Encoding::Parquet(ParquetFile::new(schema)?.into()),
            RowFormat::Arrow => Encoding::Arrow(ArrowStream::new(schema)?.into()),
        };
        Ok(Self { out: stdout(), encoding })
    }

    /// Writes `batch`, whose columns are `schema`. If the table's columns have changed since the
    /// start, JSON has the new columns, and the other formats keep the columns of their header.
    pub fn write(&mut self, batch: &RecordBatch, schema: &Schema) -> Result<(), Failure> {
        let out = &mut self.out;
        match &mut self.encoding {
            Encoding::Json => Ok(json_rows(batch, schema.as_struct())?
                .iter()
                .try_for_each(|row| write_json(out, row))?),
            Encoding::Grid { grid, field_ids } => {
                let columns = schema.as_struct().fields().iter().zip(batch.columns());
                let by_id =
                    HashMap::<i32, _>::from_iter(columns.map(|column| (column.0.id, column)));
                let column = |id: &i32| {
                    by_id
                        .get(id)
                        .map_or(Ok(Vec::new()), |(field, column)| cells(column, &field.field_type))
                        .map(Vec::into_iter)
                };
                let mut columns = field_ids.iter().map(column).collect::<Result<Vec<_>>>()?;
                Ok((0..batch.num_rows()).try_for_each(|_| {
                    grid.push_row(out, columns.iter_mut().map(|column| column.next().flatten()))
                })?)
            }
            Encoding::Parquet(file) => file.write(out, batch),
            Encoding::Arrow(stream) => stream.write(out, batch),
        }
    }

    /// Flushes the buffered rows to stdout.
    pub fn flush(&mut self) -> Result<(), Failure> {
        if let Encoding::Grid { grid, .. } = &mut self.encoding {
            grid.draw(&mut self.out)?;
        }
        Ok(self.out.flush()?)
    }

    pub fn finish(mut self) -> Result<(), Failure> {
        self.flush()?;
        match self.encoding {
            Encoding::Parquet(file) => file.finish(&mut self.out)?,
            Encoding::Arrow(stream) => stream.finish(&mut self.out)?,
            Encoding::Json | Encoding::Grid { .. } => {}
        }
        Ok(self.out.flush()?)
    }
}
