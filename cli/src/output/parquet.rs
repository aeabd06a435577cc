//! Writes rows as a Parquet file.

use std::io::Write;
use std::sync::Arc;

use arrow_array::RecordBatch;
use calve_core::Result;
use calve_core::encode::{ColumnEncoder, FileAssembler, FileLayout, LeafRows, Scratch};
use calve_core::iceberg::spec::{Schema, SortOrder};
use calve_core::manifest::DataFile;
use calve_core::properties::Properties;

use crate::Failure;

/// A row group ends once its encoders use this much memory.
const ROW_GROUP_BYTES: usize = 32 << 20;

pub struct ParquetFile {
    layout: Arc<FileLayout>,
    file: FileAssembler,
    encoders: Vec<ColumnEncoder>,
    rows: u64,
    scratch: Scratch,
}

impl ParquetFile {
    pub fn new(schema: &Schema) -> Result<Self> {
        let layout = Arc::new(FileLayout::new(
            schema,
            &SortOrder::unsorted_order(),
            &Properties::default(),
        )?);
        Ok(Self {
            file: FileAssembler::new(layout.clone()),
            encoders: layout.encoders(),
            layout,
            rows: 0,
            scratch: Scratch::default(),
        })
    }

    pub fn write(&mut self, out: &mut impl Write, batch: &RecordBatch) -> Result<(), Failure> {
        let row_indices = Vec::from_iter(0..batch.num_rows() as u32);
        let allowance = ROW_GROUP_BYTES / 4 / self.encoders.len().max(1);
        for (encoder, leaf) in self.encoders.iter_mut().zip(LeafRows::of(batch)) {
            encoder.append(&leaf, &row_indices, allowance, &mut self.scratch)?;
        }
        self.rows += row_indices.len() as u64;
        let is_full =
            self.encoders.iter().map(ColumnEncoder::memory).sum::<usize>() >= ROW_GROUP_BYTES;
        if is_full { self.end_row_group(out) } else { Ok(()) }
    }

    fn end_row_group(&mut self, out: &mut impl Write) -> Result<(), Failure> {
        let encoders = std::mem::replace(&mut self.encoders, self.layout.encoders());
        let chunks = encoders
            .into_iter()
            .map(|encoder| encoder.finish(&mut self.scratch))
            .collect::<Result<_>>()?;
        Ok(self
            .file
            .row_group(std::mem::take(&mut self.rows), chunks)?
            .iter()
            .try_for_each(|bytes| out.write_all(bytes))?)
    }

    pub fn finish(mut self, out: &mut impl Write) -> Result<(), Failure> {
        if self.rows > 0 {
            self.end_row_group(out)?;
        }
        Ok(out.write_all(&self.file.finish(&mut DataFile::default())?)?)
    }
}
