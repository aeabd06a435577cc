//! Finds the streams of the wanted columns in a stripe, and decodes them a batch at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;

use super::column::Column;
use super::integers::Integers;
use super::stream::Stream;
use super::{OrcFile, Stripe, check_fetched};
use crate::orc::compress::Expander;
use crate::orc::proto::{Encoding, StreamKind, StripeFooter};
use crate::orc::types::{self, Node};
use crate::rows::{BATCH_BYTES, BATCH_ROWS};
use crate::{Error, Result};

/// A stream's column number and kind.
type Name = (usize, i32);

/// The fetched streams of a stripe, and what its footer says of them.
pub(super) struct Streams {
    expander: Expander,
    footer: StripeFooter,
    bytes: BTreeMap<Name, Bytes>,
    /// The library that wrote the file.
    pub writer: u32,
}

impl OrcFile {
    /// The parts of the file that [`reader`](Self::reader) needs for some columns of a stripe.
    /// `columns` are positions among the [`fields`](Self::fields).
    pub fn ranges(&self, stripe: usize, columns: &[usize]) -> Result<Vec<Range<u64>>> {
        let (stripe, nodes) = (&self.stripes[stripe], self.nodes(columns)?);
        if nodes.is_empty() {
            return Ok(Vec::new());
        }
        let Some(footer) = stripe.footer.clone() else {
            return Ok(std::iter::once(stripe.data.start..stripe.footer_range.end).collect());
        };
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (_, range) in stripe.locate(&self.expander.message(footer)?, &nodes)? {
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        Ok(ranges)
    }

    /// Decodes those columns from the bytes of their [`ranges`](Self::ranges).
    pub fn reader(&self, at: usize, columns: &[usize], bytes: Vec<Bytes>) -> Result<StripeReader> {
        let ranges = self.ranges(at, columns)?;
        check_fetched(&ranges, &bytes)?;
        let fetched = |wanted: &Range<u64>| {
            let part = ranges.partition_point(|range| range.end < wanted.end);
            let start = ranges[part].start;
            bytes[part].slice((wanted.start - start) as usize..(wanted.end - start) as usize)
        };
        let (stripe, nodes) = (&self.stripes[at], self.nodes(columns)?);
        let footer = match &stripe.footer {
            _ if nodes.is_empty() => StripeFooter::default(),
            Some(footer) => self.expander.message(footer.clone())?,
            None => self.expander.message(fetched(&stripe.footer_range))?,
        };
        let located = stripe.locate(&footer, &nodes)?.into_iter();
        let bytes = located.map(|(name, range)| (name, fetched(&range))).collect();
        let streams = Streams { expander: self.expander, footer, bytes, writer: self.writer };
        let decoded =
            nodes.iter().map(|node| stripe.decoded_size(node)).fold(0, u64::saturating_add);
        let column =
            |node: &&Node| Column::new(node, &streams).map_err(in_column(node.field.name()));
        Ok(StripeReader {
            columns: nodes.iter().map(column).collect::<Result<_>>()?,
            schema: Arc::new(Schema::new(types::fields(nodes))),
            rows_left: stripe.rows,
            batch_rows: (BATCH_BYTES as u64 / (decoded / stripe.rows.max(1)).max(1))
                .clamp(1, BATCH_ROWS as u64),
        })
    }

    fn nodes(&self, columns: &[usize]) -> Result<Vec<&Node>> {
        let nodes = columns.iter().map(|at| &self.columns[*at]);
        nodes
            .map(|node| node.check_readable().map(|()| node).map_err(in_column(node.field.name())))
            .collect()
    }
}

fn in_column(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.at(format_args!("column {name:?}"))
}

impl Stripe {
    /// Where the streams lie that hold the values of `nodes`, in the file's order.
    fn locate(&self, footer: &StripeFooter, nodes: &[&Node]) -> Result<Vec<(Name, Range<u64>)>> {
        let damaged = || Error::corrupt("a stripe's list of streams is damaged");
        let mut is_wanted = vec![false; nodes.iter().map(|n| n.numbers.end).max().unwrap_or(0)];
        nodes.iter().for_each(|node| is_wanted[node.numbers.clone()].fill(true));
        let mut located = Vec::new();
        let mut end = self.start;
        for stream in &footer.streams {
            let range = end..end.saturating_add(stream.length);
            end = range.end;
            let column = stream.column as usize;
            let holds_values = StreamKind::try_from(stream.kind).is_ok() && !range.is_empty();
            if holds_values && is_wanted.get(column) == Some(&true) {
                if range.start < self.data.start {
                    return Err(damaged());
                }
                located.push(((column, stream.kind), range));
            }
        }
        (end == self.data.end || nodes.is_empty()).then_some(located).ok_or_else(damaged)
    }
}

impl Streams {
    /// A stream, unless it is missing or empty.
    pub fn find(&self, node: &Node, kind: StreamKind) -> Option<Stream> {
        let bytes = self.bytes.get(&(node.number(), kind as i32))?;
        Some(Stream::new(bytes.clone(), self.expander))
    }

    /// A stream. Writers may leave out one that is empty.
    pub fn get(&self, node: &Node, kind: StreamKind) -> Stream {
        self.find(node, kind).unwrap_or_else(|| Stream::new(Bytes::new(), self.expander))
    }

    pub fn integers(&self, node: &Node, kind: StreamKind, is_signed: bool) -> Result<Integers> {
        let is_v2 = matches!(self.encoding(node)?.0, Encoding::DirectV2 | Encoding::DictionaryV2);
        Ok(Integers::new(self.get(node, kind), is_v2, is_signed))
    }

    /// How many values the column's dictionary has, if it has one.
    pub fn dictionary_len(&self, node: &Node) -> Result<Option<usize>> {
        let (encoding, len) = self.encoding(node)?;
        Ok(matches!(encoding, Encoding::Dictionary | Encoding::DictionaryV2).then_some(len))
    }

    fn encoding(&self, node: &Node) -> Result<(Encoding, usize)> {
        let column = self.footer.columns.get(node.number());
        let known = column.and_then(|column| {
            Some((column.kind.try_into().ok()?, column.dictionary_size.unwrap_or(0) as usize))
        });
        known.ok_or_else(|| Error::corrupt("its encoding is missing or unknown"))
    }

    pub fn writer_zone(&self) -> &str {
        self.footer.writer_timezone.as_deref().unwrap_or_default()
    }
}

/// The batches of one stripe. It ends at its first error.
pub(crate) struct StripeReader {
    columns: Vec<Column>,
    schema: SchemaRef,
    rows_left: u64,
    batch_rows: u64,
}

impl StripeReader {
    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        let columns = self.columns.iter_mut().zip(self.schema.fields());
        let arrays = columns.map(|(c, field)| c.read(rows, None).map_err(in_column(field.name())));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let arrays = arrays.collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)
            .map_err(Error::corrupt)
    }
}

impl Iterator for StripeReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = Some(self.rows_left.min(self.batch_rows)).filter(|rows| *rows > 0)?;
        let batch = self.read(rows as usize);
        self.rows_left = if batch.is_ok() { self.rows_left - rows } else { 0 };
        Some(batch)
    }
}
