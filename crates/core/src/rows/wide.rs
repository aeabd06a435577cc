//! Reads a block whose columns are too many, or too large, to be open at the same time.
//!
//! A few columns at a time are decoded and spilled. Their batches are then read back side by
//! side, so memory holds one small batch of each group and the time stays linear.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema};
use arrow_select::take::take_record_batch;
use bytes::Bytes;

use super::{Decoder, Spill, Step};
use crate::{Error, Result};

/// The decoders of one block, none of which has decompressed anything yet.
pub(crate) struct Decoders {
    /// One decoder, unless the columns are too large to be open together. In that case each decoder
    /// returns all rows of one group of columns.
    pub parts: Vec<Box<dyn Decoder>>,
    /// About how many bytes of pages and dictionaries are held while the block is decoded.
    pub page_bytes: u64,
}

impl Decoders {
    /// One decoder of all the columns.
    pub fn joined(self, spill: Arc<dyn Spill>) -> Box<dyn Decoder> {
        match <[_; 1]>::try_from(self.parts) {
            Ok([only]) => only,
            Err(parts) => Box::new(Joined {
                groups: parts.iter().map(|_| Group::default()).collect(),
                unread: parts.into(),
                spill,
            }),
        }
    }
}

struct Joined {
    /// The decoders of the last groups, which have not ended yet.
    unread: VecDeque<Box<dyn Decoder>>,
    groups: Vec<Group>,
    spill: Arc<dyn Spill>,
}

/// The rows of one group of columns that have not been returned yet.
#[derive(Default)]
struct Group {
    current: Option<RecordBatch>,
    spilled: VecDeque<Range<u64>>,
}

fn encode(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    writer.into_inner()
}

fn decode(bytes: &[u8]) -> Result<Option<RecordBatch>, ArrowError> {
    StreamReader::try_new(bytes, None)?.next().transpose()
}

impl Joined {
    fn next_batch(&mut self) -> Result<Step> {
        for group in self.groups.iter_mut().filter(|group| group.current.is_none()) {
            if let Some(place) = group.spilled.pop_front() {
                group.current = decode(&self.spill.read(&place)?).map_err(Error::internal)?;
            }
        }
        let counts = self.groups.iter().map(|group| group.current.as_ref().map(|b| b.num_rows()));
        let Some(count) = counts.min().flatten() else { return Ok(Step::End) };
        let rows = UInt32Array::from_iter_values(0..count as u32);
        let mut fields = Vec::new();
        let mut columns = Vec::new();
        for group in &mut self.groups {
            let Some(batch) = group.current.take() else { continue };
            // A slice would keep the whole piece alive, and count it once for each column.
            let copy = take_record_batch(&batch, &rows).map_err(Error::internal)?;
            fields.extend_from_slice(copy.schema_ref().fields());
            columns.extend_from_slice(copy.columns());
            let left = batch.num_rows() - count;
            group.current = (left > 0).then(|| batch.slice(count, left));
        }
        let batch = RecordBatch::try_new(Schema::new(fields).into(), columns);
        batch.map(Step::Rows).map_err(Error::internal)
    }
}

impl Decoder for Joined {
    fn step(&mut self) -> Result<Step> {
        while let Some(decoder) = self.unread.front_mut() {
            match decoder.step()? {
                Step::Rows(batch) => {
                    let place = self.spill.add(&encode(&batch).map_err(Error::internal)?)?;
                    let index = self.groups.len() - self.unread.len();
                    self.groups[index].spilled.push_back(place);
                }
                Step::Needs(ranges) => return Ok(Step::Needs(ranges)),
                Step::End => drop(self.unread.pop_front()),
            }
        }
        self.next_batch()
    }

    fn supply(&mut self, bytes: Vec<Bytes>) {
        if let Some(decoder) = self.unread.front_mut() {
            decoder.supply(bytes);
        }
    }
}
