//! Strings and binaries, stored one after another or through a dictionary.

use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeBinaryArray, LargeBinaryArray, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use bytes::Bytes;

use super::column::{offsets, spread, too_large};
use super::integers::Integers;
use super::stream::Stream;
use super::stripe::Streams;
use crate::orc::proto::{Kind, StreamKind};
use crate::orc::types::Node;
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Strings {
    source: Source,
    /// Whether values are padded with spaces, which are no part of them.
    is_padded: bool,
}

#[derive(Clone)]
enum Source {
    Direct { lengths: Integers, bytes: Stream },
    Dictionary { indices: Integers, offsets: OffsetBuffer<i32>, bytes: Bytes },
}

impl Strings {
    pub fn new(node: &Node, streams: &Streams) -> Result<Self> {
        let mut lengths = streams.integers(node, StreamKind::Length, false)?;
        let source = match streams.dictionary_len(node)? {
            None => Source::Direct { lengths, bytes: streams.get(node, StreamKind::Data) },
            Some(len) => {
                let (offsets, total) = offsets(&lengths.read(len)?)?;
                let mut bytes = Vec::new();
                streams.get(node, StreamKind::DictionaryData).copy(total, &mut bytes)?;
                let indices = streams.integers(node, StreamKind::Data, false)?;
                Source::Dictionary { indices, offsets, bytes: bytes.into() }
            }
        };
        Ok(Self { source, is_padded: node.kind == Some(Kind::Char) })
    }

    /// Returns the total length of the next `count` values, without consuming them.
    pub fn measure(&mut self, count: usize) -> Result<u64> {
        match &mut self.source {
            Source::Direct { lengths, .. } => lengths.peek_total(count),
            Source::Dictionary { indices, offsets, .. } => {
                let len = |index: &i64| match offsets.get(*index as usize..) {
                    Some([start, end, ..]) => (end - start) as u64,
                    _ => 0,
                };
                Ok(indices.peek(count)?.iter().map(len).sum())
            }
        }
    }

    /// An array of the next `count` values, with `nulls` among them.
    pub fn read(
        &mut self,
        count: usize,
        nulls: Option<NullBuffer>,
        ty: &DataType,
    ) -> Result<ArrayRef> {
        let (mut lengths, mut bytes) = self.source.read(count)?;
        if self.is_padded {
            bytes = trim(&mut lengths, &bytes);
        }
        if let DataType::FixedSizeBinary(size) = ty {
            return fixed(*size, &lengths, bytes, nulls);
        }
        let (offsets, _) = offsets(&spread(lengths, nulls.as_ref()))?;
        Ok(if *ty == DataType::Utf8 {
            let strings = StringArray::try_new(offsets, bytes.into(), nulls);
            Arc::new(strings.map_err(|_| Error::corrupt("a string is not UTF-8"))?)
        } else {
            let offsets =
                OffsetBuffer::new(offsets.iter().map(|offset| i64::from(*offset)).collect());
            let blobs = LargeBinaryArray::try_new(offsets, bytes.into(), nulls);
            Arc::new(blobs.map_err(Error::corrupt)?)
        })
    }
}

impl Source {
    /// Returns the lengths of the next `count` values, and their concatenated bytes.
    fn read(&mut self, count: usize) -> Result<(Vec<i64>, Vec<u8>)> {
        let total = |lengths: &[i64]| {
            let sum = lengths.iter().fold(0_u64, |sum, len| sum.saturating_add(*len as u64));
            i32::try_from(sum).map(|sum| sum as usize).map_err(|_| too_large())
        };
        let mut out = Vec::new();
        match self {
            Self::Direct { lengths, bytes } => {
                let lengths = lengths.read(count)?;
                bytes.copy(total(&lengths)?, &mut out).map(|()| (lengths, out))
            }
            Self::Dictionary { indices, offsets, bytes } => {
                let indices = indices.read(count)?;
                if indices.iter().any(|index| *index as u64 >= offsets.len() as u64 - 1) {
                    return Err(Error::corrupt("a value lies outside its dictionary"));
                }
                let range = |index: &i64| {
                    offsets[*index as usize] as usize..offsets[*index as usize + 1] as usize
                };
                let lengths = Vec::from_iter(indices.iter().map(|index| range(index).len() as i64));
                out.try_reserve_exact(total(&lengths)?).map_err(|_| too_large())?;
                indices.iter().for_each(|index| out.extend_from_slice(&bytes[range(index)]));
                Ok((lengths, out))
            }
        }
    }
}

fn trim(lengths: &mut [i64], mut bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(bytes.len());
    for len in lengths {
        let value;
        (value, bytes) = bytes.split_at(*len as usize);
        let kept = value.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1);
        out.extend_from_slice(&value[..kept]);
        *len = kept as i64;
    }
    out
}

fn fixed(
    size: i32,
    lengths: &[i64],
    mut bytes: Vec<u8>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if let Some(len) = lengths.iter().find(|len| **len != i64::from(size)) {
        return Err(Error::corrupt(format!("a value has {len} bytes, and its type says {size}")));
    }
    if let Some(nulls) = &nulls {
        let total = i32::try_from(nulls.len()).ok().and_then(|rows| rows.checked_mul(size));
        let mut all = vec![0; total.ok_or_else(too_large)? as usize];
        for (row, value) in nulls.valid_indices().zip(bytes.chunks(size as usize)) {
            all[row * value.len()..][..value.len()].copy_from_slice(value);
        }
        bytes = all;
    }
    Ok(Arc::new(FixedSizeBinaryArray::try_new(size, bytes.into(), nulls).map_err(Error::corrupt)?))
}
