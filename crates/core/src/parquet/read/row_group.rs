//! Runs the Arrow reader over the leaves of a row group, with as many rows in each batch as fit.

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelector};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::leaf::{Feed, Leaf};
use super::sizes::Scratch;
use super::{RowGroup, Stall, damaged, miscounted};
use crate::rows::{BatchSizer, Decoder, Step, catch_panic};
use crate::{Error, Result};

pub(super) struct RowGroupDecoder {
    group: RowGroup,
    leaves: Vec<Leaf>,
    sizer: BatchSizer,
    scratch: Scratch,
    /// How many rows have been returned.
    position: u64,
    /// The reader, with the number of rows in its batches.
    reader: Option<(usize, ParquetRecordBatchReader)>,
}

impl RowGroupDecoder {
    pub fn new(group: RowGroup, leaves: Vec<Leaf>) -> Self {
        let sizer = BatchSizer::new(group.limits);
        let scratch = Scratch::default();
        Self { group, leaves, sizer, scratch, position: 0, reader: None }
    }

    fn next_batch(&mut self) -> Result<RecordBatch, Stall> {
        let start = self.position;
        let total = self.group.rows();
        let end_of = |rows: usize| total.min(start + rows as u64);
        let batch_rows = self.sizer.next(|rows, limit| {
            let mut bytes = 0;
            for leaf in &mut self.leaves {
                bytes += leaf.load(start..end_of(rows), total, limit - bytes, &mut self.scratch)?;
                if bytes > limit {
                    break;
                }
            }
            Ok::<_, Stall>(bytes)
        })?;
        let mut reader = match self.reader.take().filter(|(rows, _)| *rows == batch_rows) {
            Some((_, reader)) => reader,
            None => self.new_reader((end_of(batch_rows) - start) as usize)?,
        };
        let batch = reader.next().transpose().map_err(Error::corrupt)?;
        (self.position, self.reader) = (end_of(batch_rows), Some((batch_rows, reader)));
        self.leaves.iter_mut().for_each(|leaf| leaf.release(self.position));
        let batch = batch.filter(|batch| start + batch.num_rows() as u64 == self.position);
        Ok(batch.ok_or_else(miscounted)?)
    }

    /// A reader that starts at the current row.
    fn new_reader(&mut self, batch_rows: usize) -> Result<ParquetRecordBatchReader> {
        let past = self.position as usize;
        let total = self.group.rows() as usize;
        let rest = || vec![RowSelector::skip(past), RowSelector::select(total - past)].into();
        let feeds = self.leaves.iter_mut().map(Leaf::new_feed).collect();
        ParquetRecordBatchReader::try_new_with_row_groups(
            &self.group.columns.levels,
            &Feeds { group: &self.group, feeds },
            batch_rows,
            (past > 0).then(rest),
        )
        .map_err(Error::corrupt)
    }
}

impl Decoder for RowGroupDecoder {
    fn step(&mut self) -> Result<Step> {
        if self.position == self.group.rows() {
            return Ok(Step::End);
        }
        catch_panic(|| match self.next_batch() {
            Ok(batch) => Ok(Step::Rows(batch)),
            Err(Stall::Starved) => {
                let ranges = self.leaves.iter().filter_map(|leaf| leaf.pages.window.refill());
                let ranges = Some(Vec::from_iter(ranges)).filter(|ranges| !ranges.is_empty());
                ranges.map(Step::Needs).ok_or_else(damaged)
            }
            Err(Stall::Failed(error)) => Err(error),
        })
    }

    fn supply(&mut self, bytes: Vec<Bytes>) {
        let mut bytes = bytes.into_iter();
        self.leaves.iter_mut().for_each(|leaf| leaf.pages.window.supply(&mut bytes));
    }
}

/// A row group as the Arrow reader sees it.
struct Feeds<'a> {
    group: &'a RowGroup,
    feeds: Vec<Feed>,
}

impl RowGroups for Feeds<'_> {
    fn num_rows(&self) -> usize {
        self.group.rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let index = self.group.columns.leaves.binary_search(&leaf);
        let index = index.map_err(|_| ParquetError::General("a column was not fetched".into()))?;
        Ok(Box::new(OneChunk(Some(self.feeds[index].clone()))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group.footer.row_group(self.group.index)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.group.footer
    }
}

struct OneChunk(Option<Feed>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}
