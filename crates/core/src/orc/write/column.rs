//! Encodes one column of one stripe.
//!
//! Only the last few values, here called a page, are held uncompressed, so a stripe costs about
//! its size on disk.

use std::sync::Arc;

use arrow_array::Array;
use bytes::Bytes;
use iceberg::spec::PrimitiveType;

use super::statistics::Statistics;
use super::{Leaf, runs, values};
use crate::Result;
use crate::encode::dictionary::Dictionary;
use crate::encode::{LeafRows, Scratch, plain};
use crate::orc::compress::CHUNK_BYTES;
use crate::orc::proto::{ColumnEncoding, Encoding, StreamKind};
use crate::orc::read::{Integers, Stream};

/// The most rows added between two checks of a page's size.
const STRIDE: usize = 512;

const MAX_DICTIONARY_BYTES: usize = 2 << 20;

/// One column of one stripe, while it is being filled.
pub(crate) struct ColumnEncoder {
    leaf: Arc<Leaf>,
    /// The open page: a byte for each row that says whether it has a value, and the plain values.
    present: Vec<u8>,
    values: Vec<u8>,
    /// The chunks of `PRESENT`, of `DATA`, of `LENGTH` or `SECONDARY`, and of `DICTIONARY_DATA`.
    streams: [Vec<Bytes>; 4],
    /// The distinct strings so far, if there are few. `DATA` then holds `indexed` dictionary
    /// indices.
    dictionary: Option<Dictionary>,
    indexed: usize,
    stats: Statistics,
    /// The size of the sealed pages before they were encoded.
    consumed: u64,
}

const PRESENT: usize = 0;
const DATA: usize = 1;
const EXTRA: usize = 2;
const DICTIONARY: usize = 3;

/// One column of one stripe, encoded.
pub(crate) struct ColumnChunk {
    pub(super) encoding: ColumnEncoding,
    pub(super) streams: Vec<(StreamKind, Vec<Bytes>)>,
    pub(super) stats: Statistics,
}

impl ColumnEncoder {
    pub(super) fn new(leaf: Arc<Leaf>) -> Self {
        Self {
            leaf,
            present: Vec::new(),
            values: Vec::new(),
            streams: Default::default(),
            dictionary: None,
            indexed: 0,
            stats: Statistics::default(),
            consumed: 0,
        }
    }

    pub fn append(
        &mut self,
        source: &LeafRows,
        rows: &[u32],
        allowance: usize,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let width = plain::width(&self.leaf.ty);
        let nulls = source.values.nulls().filter(|nulls| nulls.null_count() > 0);
        for rows in rows.chunks(STRIDE) {
            let valid = if let Some(nulls) = nulls {
                let is_valid = |row: &u32| nulls.is_valid(*row as usize);
                self.present.extend(rows.iter().map(|row| u8::from(is_valid(row))));
                scratch.indices.clear();
                scratch.indices.extend(rows.iter().copied().filter(is_valid));
                &scratch.indices
            } else {
                self.present.resize(self.present.len() + rows.len(), 1);
                rows
            };
            plain::gather(&mut self.values, &source.values, valid, width)?;
            self.stats.common.values += rows.len() as u64;
            self.stats.common.nulls += (rows.len() - valid.len()) as u64;
            if self.open_bytes() >= allowance.min(CHUNK_BYTES) {
                self.seal_page(allowance.min(MAX_DICTIONARY_BYTES), false, scratch)?;
            }
        }
        Ok(())
    }

    fn open_bytes(&self) -> usize {
        self.values.len() + self.present.len()
    }

    fn push(&mut self, stream: usize, plain: &[u8], scratch: &mut Scratch) -> Result<()> {
        if !plain.is_empty() {
            let chunks = self.leaf.codec.compress_chunks(plain, scratch)?;
            self.stats.common.bytes += chunks.len() as u64;
            self.streams[stream].push(chunks);
        }
        Ok(())
    }

    /// Removes and returns all chunks of a stream.
    fn remove(&mut self, stream: usize) -> Vec<Bytes> {
        let chunks = std::mem::take(&mut self.streams[stream]);
        self.stats.common.bytes -= chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
        chunks
    }

    fn seal_page(&mut self, limit: usize, is_last: bool, scratch: &mut Scratch) -> Result<()> {
        // Bits that do not fill a byte wait for the next page.
        let whole_bytes = |bits: &[u8]| if is_last { bits.len() } else { bits.len() / 8 * 8 };
        let rows = whole_bytes(&self.present);
        let mut encoded = Vec::new();
        runs::bits(&mut encoded, &self.present[..rows]);
        self.push(PRESENT, &encoded, scratch)?;
        self.present.drain(..rows);

        let mut page = std::mem::take(&mut self.values);
        let is_bits = self.leaf.ty == PrimitiveType::Boolean;
        let len = if is_bits { whole_bytes(&page) } else { page.len() };
        if len > 0 {
            self.write_values(&page[..len], limit, is_last, scratch)?;
        }
        page.drain(..len);
        self.values = page;
        self.consumed += (rows + len) as u64;
        Ok(())
    }

    fn write_values(
        &mut self,
        page: &[u8],
        limit: usize,
        is_last: bool,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let known = self.dictionary.as_ref().map_or(0, |dictionary| dictionary.values.len());
        let indices = &mut scratch.indices;
        indices.clear();
        if let Some(dictionary) = &mut self.dictionary {
            dictionary.encode(page, None, indices);
        } else if self.leaf.ty == PrimitiveType::String && self.stats.common.range.is_none() {
            self.dictionary = Dictionary::try_first_page(page, None, limit, is_last, indices);
        }
        self.stats.add_to_sums(&self.leaf.ty, page);
        let Some(dictionary) = &self.dictionary else {
            self.stats.common.observe(&self.leaf.ty, page);
            return self.write_direct(page, DATA, scratch);
        };
        self.stats.common.observe(&self.leaf.ty, &dictionary.values[known..]);
        let is_full = dictionary.values.len() > limit;
        let mut encoded = Vec::new();
        runs::integers(
            &mut encoded,
            &Vec::from_iter(indices.iter().map(|index| i64::from(*index))),
            false,
        );
        self.indexed += indices.len();
        self.push(DATA, &encoded, scratch)?;
        if is_full { self.abandon_dictionary(scratch) } else { Ok(()) }
    }

    fn write_direct(&mut self, page: &[u8], stream: usize, scratch: &mut Scratch) -> Result<()> {
        let mut data = std::mem::take(&mut scratch.page);
        let mut extra = Vec::new();
        data.clear();
        values::encode(&self.leaf.ty, page, &mut data, &mut extra);
        self.push(stream, &data, scratch)?;
        scratch.page = data;
        self.push(EXTRA, &extra, scratch)
    }

    /// Rewrites the dictionary-encoded values as direct values, because a column has only one
    /// encoding in a stripe.
    fn abandon_dictionary(&mut self, scratch: &mut Scratch) -> Result<()> {
        let Some(dictionary) = self.dictionary.take() else { return Ok(()) };
        let entries = Vec::from_iter(plain::split(&dictionary.values, None));
        let stream = Stream::new(self.remove(DATA).concat().into(), self.leaf.codec.decompressor());
        let mut indices = Integers::new(stream, true, false);
        let mut page = Vec::new();
        for done in (0..self.indexed).step_by(STRIDE) {
            for index in indices.read(STRIDE.min(self.indexed - done))? {
                page.extend_from_slice(entries[index as usize]);
                if page.len() >= CHUNK_BYTES {
                    self.write_direct(&page, DATA, scratch)?;
                    page.clear();
                }
            }
        }
        self.write_direct(&page, DATA, scratch)
    }

    pub fn memory(&self) -> usize {
        let open = self.values.capacity() + self.present.capacity();
        open + self.dictionary.as_ref().map_or(0, Dictionary::memory)
            + self.stats.common.bytes as usize
    }

    pub fn estimated_size(&self) -> u64 {
        let sealed = self.stats.common.bytes;
        let ratio = if self.consumed == 0 { 1.0 } else { sealed as f64 / self.consumed as f64 };
        let dictionary = self.dictionary.as_ref().map_or(0, |known| known.values.len() / 2);
        sealed + (self.open_bytes() as f64 * ratio) as u64 + dictionary as u64
    }

    pub fn finish(mut self, scratch: &mut Scratch) -> Result<ColumnChunk> {
        use {PrimitiveType as T, StreamKind as S};
        self.seal_page(usize::MAX, true, scratch)?;
        let dictionary = self.dictionary.take();
        if let Some(dictionary) = &dictionary {
            self.write_direct(&dictionary.values, DICTIONARY, scratch)?;
        }
        let (encoding, kinds): (_, &[_]) = match self.leaf.ty {
            _ if dictionary.is_some() => {
                (Encoding::DictionaryV2, &[S::Present, S::Data, S::Length, S::DictionaryData])
            }
            T::Boolean | T::Float | T::Double => (Encoding::Direct, &[S::Present, S::Data]),
            T::Int | T::Long | T::Date | T::Time => (Encoding::DirectV2, &[S::Present, S::Data]),
            T::String | T::Binary | T::Uuid | T::Fixed(_) => {
                (Encoding::DirectV2, &[S::Present, S::Data, S::Length])
            }
            T::Decimal { .. }
            | T::Timestamp
            | T::Timestamptz
            | T::TimestampNs
            | T::TimestamptzNs => (Encoding::DirectV2, &[S::Present, S::Data, S::Secondary]),
        };
        let has_nulls = self.stats.common.nulls > 0;
        if !has_nulls {
            self.remove(PRESENT);
        }
        let dictionary_size = dictionary.map(|dictionary| dictionary.len() as u32);
        Ok(ColumnChunk {
            encoding: ColumnEncoding { kind: encoding.into(), dictionary_size },
            streams: kinds.iter().copied().zip(self.streams).skip((!has_nulls).into()).collect(),
            stats: self.stats,
        })
    }
}
