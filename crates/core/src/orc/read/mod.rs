//! Reads an ORC file from byte ranges that the caller fetches.
//!
//! No length or count in a file is trusted: memory grows only as values are really decoded.

mod batches;
mod bounds;
mod column;
mod integers;
mod stream;
mod strings;
mod stripe;
mod timestamps;

use std::ops::Range;

use arrow_schema::Fields;
use bytes::Bytes;
pub(super) use integers::Integers;
use prost::Message;
pub(super) use stream::Stream;

use super::compress::Decompressor;
use super::proto::{Footer, Metadata, PostScript, StripeInformation};
use super::types::{self, Node};
use crate::{Error, Result};

/// The result of parsing the end of a file.
pub(crate) enum Tail {
    Ready(OrcFile),
    /// Try again with this many of the file's last bytes.
    Needs(u64),
}

/// A file whose tail has been read.
pub(crate) struct OrcFile {
    decompressor: Decompressor,
    columns: Vec<Node>,
    fields: Fields,
    stripes: Vec<Stripe>,
    /// Which implementation wrote the file, and its version, which shows which bugs had been fixed.
    writer: u32,
    writer_version: u32,
}

struct Stripe {
    rows: u64,
    /// The offset of the stripe's first stream. The index streams, which are not read, come first.
    start: u64,
    data: Range<u64>,
    footer_range: Range<u64>,
    footer: Option<Bytes>,
    /// The encoded statistics, by column number. Empty if the file has none.
    statistics: Vec<Bytes>,
}

impl OrcFile {
    /// Opens the file of `file_size` bytes that ends in `tail`.
    pub fn open(tail: &Bytes, file_size: u64) -> Result<Tail> {
        let not_orc = || Error::corrupt("the file is not ORC, or is cut short");
        let tail_start = file_size.checked_sub(tail.len() as u64).ok_or_else(not_orc)?;
        let needs = |len| if len <= file_size { Ok(Tail::Needs(len)) } else { Err(not_orc()) };
        let script_len = 1 + usize::from(*tail.last().ok_or_else(not_orc)?);
        let Some(script_at) = tail.len().checked_sub(script_len) else {
            return needs(script_len as u64);
        };
        let script = PostScript::decode(&tail[script_at..tail.len() - 1]).map_err(|_| not_orc())?;
        if script.magic.as_ref().is_some_and(|magic| magic != "ORC") || script.footer_length == 0 {
            return Err(not_orc());
        }
        if let [major @ (1..), minor, ..] = script.version[..] {
            return Err(Error::unsupported(format!(
                "ORC version {major}.{minor} is not supported"
            )));
        }
        let tail_len = script.footer_length.saturating_add(script.metadata_length);
        let tail_len = tail_len.saturating_add(script_len as u64);
        if tail_len > tail.len() as u64 {
            return needs(tail_len);
        }
        let decompressor = Decompressor::new(&script)?;
        let footer_at = script_at - script.footer_length as usize;
        let footer: Footer = decompressor.decode_message(tail.slice(footer_at..script_at))?;
        if footer.encryption.is_some() {
            return Err(Error::unsupported("the file is encrypted"));
        }
        let metadata_at = footer_at - script.metadata_length as usize;
        let metadata: Metadata = decompressor.decode_message(tail.slice(metadata_at..footer_at))?;
        let mut stripes = stripes(&footer, file_size - tail_len)
            .ok_or_else(|| Error::corrupt("the list of stripes is damaged"))?;
        if metadata.stripes.len() == stripes.len() {
            for (stripe, statistics) in stripes.iter_mut().zip(metadata.stripes) {
                stripe.statistics = statistics.columns;
            }
        }
        for stripe in stripes.iter_mut().filter(|stripe| stripe.footer_range.start >= tail_start) {
            let Range { start, end } = stripe.footer_range;
            let footer = &tail[(start - tail_start) as usize..(end - tail_start) as usize];
            stripe.footer = Some(Bytes::copy_from_slice(footer));
        }
        let columns = Node::root(&footer.types)?.children;
        Ok(Tail::Ready(Self {
            decompressor,
            fields: types::fields(&columns),
            columns,
            stripes,
            writer: footer.writer,
            writer_version: script.writer_version,
        }))
    }

    /// The file's top-level columns. A field's id is in its metadata, under the same key as for
    /// Parquet.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// How many rows each stripe holds.
    pub fn stripe_rows(&self) -> impl Iterator<Item = u64> {
        self.stripes.iter().map(|stripe| stripe.rows)
    }

    /// The stripes' footers that the tail did not hold. Without its footer, a stripe has to be
    /// fetched whole.
    pub fn missing_footers(&self) -> Vec<Range<u64>> {
        let missing = self.stripes.iter().filter(|stripe| stripe.footer.is_none());
        missing.map(|stripe| stripe.footer_range.clone()).collect()
    }

    /// Takes the bytes of the [`missing_footers`](Self::missing_footers).
    pub fn add_footers(&mut self, bytes: Vec<Bytes>) -> Result<()> {
        check_fetched(&self.missing_footers(), &bytes)?;
        let missing = self.stripes.iter_mut().filter(|stripe| stripe.footer.is_none());
        // A slice would keep alive whatever was fetched around it.
        missing.zip(bytes).for_each(|(stripe, bytes)| stripe.footer = Some(bytes.to_vec().into()));
        Ok(())
    }
}

/// Returns the stripes of `footer`, or `None` unless they are in order, end by `end`, and have the
/// footer's row count in total.
fn stripes(footer: &Footer, end: u64) -> Option<Vec<Stripe>> {
    let mut position = 0;
    let mut rows = 0_u64;
    let stripe = |stripe: &StripeInformation| {
        let data_start = stripe.offset.checked_add(stripe.index_length)?;
        let data_end = data_start.checked_add(stripe.data_length)?;
        let is_next = stripe.offset >= position;
        position = data_end.checked_add(stripe.footer_length)?;
        rows = rows.checked_add(stripe.number_of_rows)?;
        (is_next && position <= end && stripe.footer_length > 0).then(|| Stripe {
            rows: stripe.number_of_rows,
            start: stripe.offset,
            data: data_start..data_end,
            footer_range: data_end..position,
            footer: None,
            statistics: Vec::new(),
        })
    };
    let stripes = footer.stripes.iter().map(stripe).collect::<Option<_>>();
    stripes.filter(|_| rows == footer.number_of_rows)
}

fn check_fetched(ranges: &[Range<u64>], bytes: &[Bytes]) -> Result<()> {
    let lengths = bytes.iter().map(|bytes| bytes.len() as u64);
    let is_whole = lengths.eq(ranges.iter().map(|range| range.end - range.start));
    is_whole.then_some(()).ok_or_else(|| Error::corrupt("the file is cut short"))
}
