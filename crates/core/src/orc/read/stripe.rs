//! Finds the streams of the wanted columns in a stripe, and decides how they are fetched.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, MutexGuard};

use bytes::Bytes;

use super::batches::StripeDecoder;
use super::integers::Integers;
use super::stream::{Fetched, Stored, Stream};
use super::{OrcFile, Stripe, check_fetched};
use crate::orc::compress::Decompressor;
use crate::orc::proto::{Encoding, StreamKind, StripeFooter};
use crate::orc::types::Node;
use crate::rows::{Decoder, Decoders, Limits, MIN_WINDOW, Window};
use crate::{Error, ErrorPlace, Result};

/// Identifies a stream within a stripe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct StreamKey {
    column: usize,
    kind: i32,
}

/// The fetched streams of a stripe, with the stripe footer that describes them.
pub(super) struct Streams {
    decompressor: Decompressor,
    footer: Arc<StripeFooter>,
    stored: BTreeMap<StreamKey, Stored>,
    /// The library that wrote the file.
    pub writer: u32,
}

fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl OrcFile {
    /// Whether any stripe may be too large to be fetched and decoded at once, in which case its
    /// footer is needed first. `columns` are indices into the [`fields`](Self::fields).
    pub fn has_large_stripe(&self, columns: &[usize], limits: Limits) -> bool {
        let nodes = Vec::from_iter(columns.iter().map(|index| &self.columns[*index]));
        let is_large = |stripe: &Stripe| {
            len(&stripe.data) > limits.fetch_bytes || stripe.page_bytes(&nodes) > limits.page_bytes
        };
        !nodes.is_empty() && self.stripes.iter().any(is_large)
    }

    /// Returns the byte ranges to fetch for the [`decoders`](Self::decoders) of `columns` in a
    /// stripe. There are none if the decoders fetch their streams in windows.
    pub fn ranges(
        &self,
        index: usize,
        columns: &[usize],
        limits: Limits,
    ) -> Result<Vec<Range<u64>>> {
        let whole = self.whole_ranges(&self.stripes[index], &self.nodes(columns)?, limits)?;
        Ok(whole.unwrap_or_default())
    }

    /// Returns the byte ranges of the streams of `nodes`, or `None` if they are too large to read
    /// at once.
    fn whole_ranges(
        &self,
        stripe: &Stripe,
        nodes: &[&Node],
        limits: Limits,
    ) -> Result<Option<Vec<Range<u64>>>> {
        if nodes.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let Some(footer) = stripe.footer.clone() else {
            return Ok(Some(std::iter::once(stripe.data.start..stripe.footer_range.end).collect()));
        };
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for (_, range) in stripe.locate(&self.decompressor.decode_message(footer)?, nodes)? {
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        let fits = ranges.iter().map(len).sum::<u64>() <= limits.fetch_bytes
            && stripe.page_bytes(nodes) <= limits.page_bytes;
        Ok(fits.then_some(ranges))
    }

    /// Returns the decoders of `columns` in a stripe, given the bytes of their
    /// [`ranges`](Self::ranges).
    pub fn decoders(
        &self,
        index: usize,
        columns: &[usize],
        limits: Limits,
        bytes: Vec<Bytes>,
    ) -> Result<Decoders> {
        let stripe = &self.stripes[index];
        let nodes = self.nodes(columns)?;
        let Some(ranges) = self.whole_ranges(stripe, &nodes, limits)? else {
            return self.windowed_decoders(stripe, &nodes, limits);
        };
        check_fetched(&ranges, &bytes)?;
        let fetched = |wanted: &Range<u64>| {
            let part = ranges.partition_point(|range| range.end < wanted.end);
            let start = ranges[part].start;
            bytes[part].slice((wanted.start - start) as usize..(wanted.end - start) as usize)
        };
        let footer = Arc::new(match &stripe.footer {
            _ if nodes.is_empty() => StripeFooter::default(),
            Some(footer) => self.decompressor.decode_message(footer.clone())?,
            None => self.decompressor.decode_message(fetched(&stripe.footer_range))?,
        });
        let located = stripe.locate(&footer, &nodes)?.into_iter();
        let stored = located.map(|(key, range)| (key, Stored::Whole(fetched(&range)))).collect();
        let streams =
            Streams { decompressor: self.decompressor, footer, stored, writer: self.writer };
        let decoder = Box::new(StripeDecoder::new(streams, &nodes, stripe.rows, limits));
        Ok(Decoders { parts: vec![decoder], page_bytes: stripe.page_bytes(&nodes) })
    }

    fn windowed_decoders(
        &self,
        stripe: &Stripe,
        nodes: &[&Node],
        limits: Limits,
    ) -> Result<Decoders> {
        let footer = stripe.footer.clone().unwrap_or_default();
        let footer: Arc<StripeFooter> = Arc::new(self.decompressor.decode_message(footer)?);
        let mut sizes = Vec::from_iter(nodes.iter().map(|node| stripe.open_size(node)));
        for (key, range) in stripe.locate(&footer, nodes)? {
            let index = nodes.partition_point(|node| node.numbers.end <= key.column);
            sizes[index] += len(&range).min(MIN_WINDOW);
        }
        let page_bytes = sizes.iter().sum::<u64>();
        let (groups, group_limits) = match page_bytes > limits.page_bytes {
            true => limits.column_groups(&sizes),
            false => (std::iter::once(0..nodes.len()).collect(), limits),
        };
        let part = |group: Range<usize>| {
            let located = stripe.locate(&footer, &nodes[group.clone()])?;
            let (keys, ranges): (Vec<_>, Vec<_>) = located.into_iter().unzip();
            let windows = Window::for_ranges(&ranges, limits.fetch_bytes).into_iter().zip(&ranges);
            let stored = windows.map(|(window, range)| Stored::windowed(window, range.start));
            let footer = footer.clone();
            let stored = keys.into_iter().zip(stored).collect();
            let streams =
                Streams { decompressor: self.decompressor, footer, stored, writer: self.writer };
            let decoder = StripeDecoder::new(streams, &nodes[group], stripe.rows, group_limits);
            Ok(Box::new(decoder) as Box<dyn Decoder>)
        };
        let parts = groups.into_iter().map(part).collect::<Result<_>>()?;
        Ok(Decoders { parts, page_bytes: limits.page_bytes })
    }

    fn nodes(&self, columns: &[usize]) -> Result<Vec<&Node>> {
        let nodes = columns.iter().map(|index| &self.columns[*index]);
        nodes
            .map(|node| node.check_readable().map(|()| node).map_err(in_column(node.field.name())))
            .collect()
    }
}

pub(super) fn in_column(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.located(ErrorPlace::Column(name.to_owned()))
}

impl Stripe {
    fn page_bytes(&self, nodes: &[&Node]) -> u64 {
        nodes.iter().map(|node| self.open_size(node)).sum()
    }

    /// Returns the byte range of each stream that holds values of `nodes`, in the file's order.
    fn locate(
        &self,
        footer: &StripeFooter,
        nodes: &[&Node],
    ) -> Result<Vec<(StreamKey, Range<u64>)>> {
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
                located.push((StreamKey { column, kind: stream.kind }, range));
            }
        }
        (end == self.data.end || nodes.is_empty()).then_some(located).ok_or_else(damaged)
    }
}

impl Streams {
    /// Returns a stream, or `None` if it is missing or empty.
    pub fn find(&self, node: &Node, kind: StreamKind) -> Option<Stream> {
        let stored = self.stored.get(&StreamKey { column: node.number(), kind: kind as i32 })?;
        Some(Stream::from_stored(stored.clone(), self.decompressor))
    }

    /// The streams that are fetched in windows, always in the same order.
    pub fn windows(&self) -> impl Iterator<Item = MutexGuard<'_, Fetched>> {
        self.stored.values().filter_map(Stored::fetched)
    }

    /// Returns a stream, which is empty if it is missing. Writers may leave out empty streams.
    pub fn get(&self, node: &Node, kind: StreamKind) -> Stream {
        self.find(node, kind).unwrap_or_else(|| Stream::new(Bytes::new(), self.decompressor))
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
