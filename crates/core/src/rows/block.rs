//! Turns the decoded columns of a file into those of the table.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use bytes::Bytes;

use super::plan::Plan;
use super::{Decoder, Step, catch_panic};
use crate::{Error, Partition, Result};

/// Every row of one block, in order and in the projection's schema.
pub struct BlockReader {
    pub(super) decoder: Box<dyn Decoder>,
    pub(super) page_bytes: u64,
    pub(super) plan: Arc<Plan>,
    pub(super) partition: Arc<Partition>,
    pub(super) rows_left: u64,
    /// The most bytes of defaults and partition values that may be added to one batch.
    pub(super) batch_bytes: u64,
    /// The parts of a decoded batch that was split to stay within `batch_bytes`. The next part is
    /// last.
    pub(super) pending: Vec<RecordBatch>,
}

impl BlockReader {
    /// About how many bytes of pages and dictionaries the reader holds while it decodes.
    pub fn page_bytes(&self) -> u64 {
        self.page_bytes
    }

    fn next(&mut self) -> Result<Step> {
        let miscounted = || Error::corrupt("a block does not hold the rows that the file states");
        let mut batch = match self.pending.pop() {
            Some(batch) => batch,
            None => match self.decoder.step()? {
                Step::Rows(batch) => batch,
                Step::End if self.rows_left > 0 => return Err(miscounted()),
                other => return Ok(other),
            },
        };
        while batch.num_rows() > 1
            && self.plan.constant_bytes(&batch, &self.partition) > self.batch_bytes
        {
            let half = batch.num_rows() / 2;
            let all = batch.num_rows();
            self.pending.push(copy_rows(&batch, half, all)?);
            batch = copy_rows(&batch, 0, half)?;
        }
        let left = self.rows_left.checked_sub(batch.num_rows() as u64);
        self.rows_left = left.ok_or_else(miscounted)?;
        self.plan.apply(&batch, &self.partition).map(Step::Rows)
    }
}

/// Copies a range of rows. A slice would keep all list items of the batch, and each item may get a
/// default.
fn copy_rows(batch: &RecordBatch, start: usize, end: usize) -> Result<RecordBatch> {
    if !batch.columns().iter().any(|column| column.data_type().is_nested()) {
        return Ok(batch.slice(start, end - start));
    }
    let rows = UInt32Array::from_iter_values(start as u32..end as u32);
    take_record_batch(batch, &rows).map_err(Error::internal)
}

impl Decoder for BlockReader {
    fn step(&mut self) -> Result<Step> {
        catch_panic(|| self.next())
    }

    fn supply(&mut self, bytes: Vec<Bytes>) {
        self.decoder.supply(bytes);
    }
}
