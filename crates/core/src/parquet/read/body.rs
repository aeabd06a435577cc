//! The bytes of a very large page, fetched and decompressed only as far as they are wanted.
//!
//! A call that stalls for want of bytes can be repeated.

use std::ops::Range;
use std::vec::Drain;

use bytes::{Buf, Bytes};
use parquet::basic::Compression;

use super::encodings::Hybrid;
use super::header::PageHeader;
use super::inflate::{Failure, Inflater};
use super::{Stall, damaged};
use crate::parquet::hybrid::bit_width;
use crate::rows::Window;
use crate::{Error, Result};

/// How many stored bytes the codec is given at once, unless it needs more.
const INPUT_BYTES: u64 = 64 << 10;

/// The page after its header.
pub(super) struct Body {
    header: PageHeader,
    codec: Compression,
    start: u64,
    /// The stored bytes that have not been decompressed.
    input: Range<u64>,
    inflater: Inflater,
    crc: flate2::Crc,
    /// The bytes that have been decompressed and not taken.
    output: Vec<u8>,
    /// How many bytes have been decompressed in all.
    inflated: u64,
    /// How many bytes are dropped, because they were decompressed before a new start.
    repeated: u64,
}

impl Body {
    /// The page whose `header` ends at `start`.
    pub fn new(header: PageHeader, codec: Compression, start: u64) -> Result<Self> {
        let codec = if header.has_uncompressed_values { Compression::UNCOMPRESSED } else { codec };
        Self::with_history(header, codec, start, false)
    }

    fn with_history(
        header: PageHeader,
        codec: Compression,
        start: u64,
        keeps_history: bool,
    ) -> Result<Self> {
        Ok(Self {
            header,
            codec,
            start,
            input: start..start + header.stored_len,
            inflater: Inflater::new(codec, keeps_history).ok_or_else(damaged)?,
            crc: flate2::Crc::new(),
            output: Vec::new(),
            inflated: 0,
            repeated: 0,
        })
    }

    /// Takes `len` bytes that the output has been [filled](Self::fill) with.
    pub fn take(&mut self, len: usize) -> Drain<'_, u8> {
        self.output.drain(..len)
    }

    /// Takes the levels from the start of the page.
    pub fn take_levels(
        &mut self,
        max: [i16; 2],
        window: &mut Window,
    ) -> Result<[Hybrid; 2], Stall> {
        let (mut places, mut end) = ([0..0, 0..0], 0_usize);
        for (at, place) in places.iter_mut().enumerate() {
            *place = match self.header.level_lens {
                Some(lens) => end..end.saturating_add(lens[at] as usize),
                None if max[at] > 0 => end + 4..self.end_of_sized(end, window)?,
                None => end..end,
            };
            end = place.end;
        }
        self.fill(end, window)?;
        let levels = Bytes::copy_from_slice(self.take(end).as_slice());
        let runs = |at: usize| {
            Hybrid::new(levels.slice(places[at].clone()), bit_width(max[at] as u32))
                .ok_or_else(damaged)
        };
        Ok([runs(0)?, runs(1)?])
    }

    /// Where the bytes end that have their length in front of them, at `start` in the output.
    #[inline]
    pub fn end_of_sized(&mut self, start: usize, window: &mut Window) -> Result<usize, Stall> {
        self.fill(start + 4, window)?;
        let end = start as u64 + 4 + u64::from((&self.output[start..]).get_u32_le());
        Ok((end <= self.header.uncompressed_len).then_some(end as usize).ok_or_else(damaged)?)
    }

    /// Decompresses until the output has `len` bytes.
    #[inline]
    pub fn fill(&mut self, len: usize, window: &mut Window) -> Result<(), Stall> {
        while self.output.len() < len {
            if !self.inflate(window)? {
                return Err(damaged().into());
            }
        }
        Ok(())
    }

    /// Decompresses the rest, and checks the page against its header.
    pub fn finish(&mut self, window: &mut Window) -> Result<(), Stall> {
        while self.inflate(window)? {}
        if self.header.crc.is_some_and(|crc| crc != self.crc.sum()) {
            return Err(Error::corrupt("a page does not match its checksum").into());
        }
        let is_whole = self.input.is_empty() && self.inflated == self.header.uncompressed_len;
        Ok(is_whole.then_some(()).ok_or_else(damaged)?)
    }

    /// Decompresses a little more. Gives false if there is no more.
    fn inflate(&mut self, window: &mut Window) -> Result<bool, Stall> {
        let levels_end = self.start + self.header.level_lens.map_or(0, |[a, b]| a + b);
        let (Range { start, mut end }, mut wanted) = (self.input.clone(), INPUT_BYTES);
        let mut stored_as_is = Inflater::Stored;
        let inflater = if start < levels_end {
            end = end.min(levels_end);
            &mut stored_as_is
        } else {
            &mut self.inflater
        };
        loop {
            let input = window.get(start..end.min(start + wanted)).ok_or(Stall::Starved)?;
            let (mut rest, before) = (&input[..], self.output.len());
            match inflater.inflate(&mut rest, &mut self.output) {
                Ok(()) => {}
                Err(Failure::Damaged) => return Err(damaged().into()),
                Err(Failure::NeedsHistory) => return self.start_again(window),
            }
            let (used, made) = (input.len() - rest.len(), (self.output.len() - before) as u64);
            if self.header.crc.is_some() {
                self.crc.update(&input[..used]);
            }
            self.input.start += used as u64;
            window.release(self.input.start);
            let dropped = self.repeated.min(made);
            self.output.drain(before..before + dropped as usize);
            (self.inflated, self.repeated) = (self.inflated + made, self.repeated - dropped);
            if self.inflated > self.header.uncompressed_len {
                return Err(damaged().into());
            }
            if used > 0 || made > 0 || start + wanted >= end {
                return Ok(used > 0 || made > 0);
            }
            wanted *= 2;
        }
    }

    /// Snappy allows a copy from any distance, so a page that has one is held whole after all.
    fn start_again(&mut self, window: &mut Window) -> Result<bool, Stall> {
        let (output, repeated) = (std::mem::take(&mut self.output), self.inflated);
        *self = Self {
            output,
            repeated,
            ..Self::with_history(self.header, self.codec, self.start, true)?
        };
        window.rewind(self.start);
        Ok(true)
    }
}
