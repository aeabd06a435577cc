//! Reads one stream, decompressing a chunk at a time, and decodes its byte and bit runs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_buffer::{BooleanBuffer, Buffer};
use bytes::Bytes;

use crate::orc::compress::Decompressor;
use crate::rows::Window;
use crate::{Error, Result};

#[derive(Clone)]
pub(in crate::orc) struct Stream {
    decompressor: Decompressor,
    /// The chunks after the current one.
    rest: Stored,
    chunk: Bytes,
    position: usize,
}

/// The bytes of a stream as the file has them.
#[derive(Clone)]
pub(super) enum Stored {
    Whole(Bytes),
    /// A stream that is fetched in windows, with the file offset of its next chunk.
    Windowed(Arc<Mutex<Fetched>>, u64),
}

/// What has been fetched of a stream that is too large to be held whole.
pub(super) struct Fetched {
    pub window: Window,
    /// Whether a read has failed because the window ran out.
    pub is_starved: bool,
    /// Where the last chunk that was read ends.
    read_to: u64,
}

impl Fetched {
    pub fn release(&mut self) {
        self.window.release(self.read_to);
    }

    /// Returns the stored chunk at `offset`, or as much of the chunk as the stream has.
    fn chunk(&mut self, offset: u64, decompressor: Decompressor) -> Option<Bytes> {
        let end = self.window.end();
        let header = self.window.get(offset..end.min(offset + 3))?;
        match header.first_chunk() {
            _ if decompressor.is_uncompressed() => Some(self.window.contiguous(offset)),
            Some(header) => {
                self.window.get(offset..end.min(offset + Decompressor::chunk_len(*header) as u64))
            }
            None => Some(header),
        }
    }
}

impl Stored {
    pub fn windowed(window: Window, start: u64) -> Self {
        let fetched = Fetched { window, is_starved: false, read_to: start };
        Self::Windowed(Arc::new(fetched.into()), start)
    }

    pub fn fetched(&self) -> Option<MutexGuard<'_, Fetched>> {
        let Self::Windowed(fetched, _) = self else { return None };
        Some(fetched.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn next_chunk(&mut self, decompressor: Decompressor) -> Result<Bytes> {
        let (fetched, offset) = match self {
            Self::Whole(rest) => return decompressor.next_chunk(rest),
            Self::Windowed(fetched, offset) => (fetched, offset),
        };
        let mut fetched = fetched.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut chunk) = fetched.chunk(*offset, decompressor) else {
            fetched.is_starved = true;
            return Err(Error::internal("a stream has not been fetched"));
        };
        *offset += chunk.len() as u64;
        fetched.read_to = *offset;
        decompressor.next_chunk(&mut chunk)
    }
}

impl Stream {
    pub fn new(bytes: Bytes, decompressor: Decompressor) -> Self {
        Self::from_stored(Stored::Whole(bytes), decompressor)
    }

    pub(super) fn from_stored(rest: Stored, decompressor: Decompressor) -> Self {
        Self { decompressor, rest, chunk: Bytes::new(), position: 0 }
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        while self.position == self.chunk.len() {
            (self.chunk, self.position) = (self.rest.next_chunk(self.decompressor)?, 0);
        }
        Ok(())
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        if self.position == self.chunk.len() {
            self.refill()?;
        }
        self.position += 1;
        Ok(self.chunk[self.position - 1])
    }

    /// Appends the next `len` bytes to `out`.
    pub fn copy(&mut self, mut len: usize, out: &mut Vec<u8>) -> Result<()> {
        out.reserve(len.min(8 << 20));
        while len > 0 {
            if self.position == self.chunk.len() {
                self.refill()?;
            }
            let part = len.min(self.chunk.len() - self.position);
            out.extend_from_slice(&self.chunk[self.position..][..part]);
            self.position += part;
            len -= part;
        }
        Ok(())
    }

    /// A number in base 128, of at most 128 bits.
    #[inline]
    pub fn varint(&mut self) -> Result<u128> {
        let mut value = 0;
        for shift in (0..128).step_by(7) {
            let byte = self.byte()?;
            value |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::corrupt("a number is too long"))
    }

    /// A big-endian number of `len` bytes, at most eight.
    pub fn big_endian(&mut self, len: u8) -> Result<u64> {
        (0..len).try_fold(0, |value, _| Ok(value << 8 | u64::from(self.byte()?)))
    }
}

/// Run-length encoded bytes.
#[derive(Clone)]
pub(super) struct ByteRuns {
    stream: Stream,
    /// The bytes that have been decoded and not read.
    surplus: Vec<u8>,
}

impl ByteRuns {
    pub fn new(stream: Stream) -> Self {
        Self { stream, surplus: Vec::new() }
    }

    /// Returns the next `count` bytes without consuming them.
    fn peek(&mut self, count: usize) -> Result<&[u8]> {
        let out = &mut self.surplus;
        while out.len() < count {
            match self.stream.byte()? {
                header @ ..0x80 => {
                    out.resize(out.len() + usize::from(header) + 3, self.stream.byte()?);
                }
                header => self.stream.copy(0x100 - usize::from(header), out)?,
            }
        }
        Ok(&out[..count])
    }

    pub fn read(&mut self, count: usize) -> Result<Vec<u8>> {
        self.peek(count)?;
        let rest = self.surplus.split_off(count);
        Ok(std::mem::replace(&mut self.surplus, rest))
    }
}

/// Run-length encoded bits, the first in each byte's highest place.
#[derive(Clone)]
pub(super) struct BitRuns {
    bytes: ByteRuns,
    /// How many bits of the next byte have been read.
    used: usize,
}

impl BitRuns {
    pub fn new(stream: Stream) -> Self {
        Self { bytes: ByteRuns::new(stream), used: 0 }
    }

    /// Counts the set bits among the next `count` bits, without consuming them.
    pub fn peek_ones(&mut self, count: usize) -> Result<usize> {
        let bytes = self.bytes.peek((self.used + count).div_ceil(8))?;
        let bits = Buffer::from_iter(bytes.iter().map(|byte| byte.reverse_bits()));
        Ok(bits.count_set_bits_offset(self.used, count))
    }

    pub fn read(&mut self, count: usize) -> Result<BooleanBuffer> {
        let (start, end) = (self.used, self.used + count);
        let mut bytes = self.bytes.read(end.div_ceil(8))?;
        self.used = end % 8;
        if self.used > 0 {
            self.bytes.surplus.insert(0, bytes[end / 8]);
        }
        bytes.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        Ok(BooleanBuffer::new(Buffer::from_vec(bytes), start, count))
    }
}
