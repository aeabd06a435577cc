//! Decodes the columns of a stripe a batch at a time.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;

use super::column::Column;
use super::stripe::{Streams, in_column};
use crate::orc::types::{self, Node};
use crate::rows::{BatchSizer, Decoder, Limits, Step};
use crate::{Error, Result};

pub(super) struct StripeDecoder {
    streams: Streams,
    nodes: Vec<Node>,
    schema: SchemaRef,
    cursor: Cursor,
}

/// All state that decoding changes. When streams are fetched in windows, the cursor is saved before
/// each batch, so that the batch can be retried if a window runs out in the middle.
#[derive(Clone)]
struct Cursor {
    /// Empty until the first batch, since making a column reads its dictionary.
    columns: Vec<Column>,
    sizer: BatchSizer,
    rows_left: u64,
}

impl StripeDecoder {
    pub fn new(streams: Streams, nodes: &[&Node], rows: u64, limits: Limits) -> Self {
        Self {
            streams,
            nodes: nodes.iter().copied().cloned().collect(),
            schema: Arc::new(Schema::new(types::fields(nodes.iter().copied()))),
            cursor: Cursor { columns: Vec::new(), sizer: BatchSizer::new(limits), rows_left: rows },
        }
    }

    fn read(&mut self) -> Result<RecordBatch> {
        let Cursor { columns, sizer, rows_left } = &mut self.cursor;
        for node in &self.nodes[columns.len()..] {
            columns.push(Column::new(node, &self.streams).map_err(in_column(node.field.name()))?);
        }
        let at_most = |rows: usize| (*rows_left).min(rows as u64) as usize;
        let rows = sizer.next(|rows, limit| {
            columns.iter_mut().zip(&self.nodes).try_fold(0_u64, |bytes, (column, node)| {
                let size =
                    column.measure(at_most(rows), at_most(rows), limit.saturating_sub(bytes));
                size.map(|size| bytes.saturating_add(size)).map_err(in_column(node.field.name()))
            })
        });
        let rows = at_most(rows?);
        let arrays = columns
            .iter_mut()
            .zip(&self.nodes)
            .map(|(column, node)| column.read(rows, None).map_err(in_column(node.field.name())));
        let arrays = arrays.collect::<Result<_>>()?;
        *rows_left -= rows as u64;
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
            .map_err(Error::corrupt)
    }
}

impl Decoder for StripeDecoder {
    fn step(&mut self) -> Result<Step> {
        if self.cursor.rows_left == 0 {
            return Ok(Step::End);
        }
        let may_starve = self.streams.windows().any(|fetched| !fetched.window.is_complete());
        let saved = may_starve.then(|| self.cursor.clone());
        match (self.read(), saved) {
            (Err(_), Some(saved)) if self.streams.windows().any(|fetched| fetched.is_starved) => {
                self.cursor = saved;
                let ranges = self.streams.windows().filter_map(|fetched| fetched.window.refill());
                Ok(Step::Needs(ranges.collect()))
            }
            (batch, _) => {
                self.streams.windows().for_each(|mut fetched| fetched.release());
                batch.map(Step::Rows)
            }
        }
    }

    fn supply(&mut self, bytes: Vec<Bytes>) {
        let mut bytes = bytes.into_iter();
        for mut fetched in self.streams.windows() {
            fetched.window.supply(&mut bytes);
            fetched.is_starved = false;
        }
    }
}
