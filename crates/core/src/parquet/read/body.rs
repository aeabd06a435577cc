//! The bytes of a very large page, fetched and decompressed only as far as they are wanted.
//!
//! A call that stalls because bytes are missing can be repeated.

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

/// The body of a page, which follows its header.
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
    /// How many bytes of output to drop, because they were already produced before a restart.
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
        let mut ranges = [0..0, 0..0];
        let mut end = 0_usize;
        for (index, place) in ranges.iter_mut().enumerate() {
            *place = match self.header.level_lens {
                Some(lens) => end..end.saturating_add(lens[index] as usize),
                None if max[index] > 0 => end + 4..self.end_of_sized(end, window)?,
                None => end..end,
            };
            end = place.end;
        }
        self.fill(end, window)?;
        let levels = Bytes::copy_from_slice(self.take(end).as_slice());
        let runs = |index: usize| {
            Hybrid::new(levels.slice(ranges[index].clone()), bit_width(max[index] as u32))
                .ok_or_else(damaged)
        };
        Ok([runs(0)?, runs(1)?])
    }

    /// Returns the end of the length-prefixed value that begins at `start` in the output.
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

    /// Decompresses a little more. Returns false at the end of the page.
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
            let mut rest = &input[..];
            let before = self.output.len();
            match inflater.inflate(&mut rest, &mut self.output) {
                Ok(()) => {}
                Err(Failure::Damaged) => return Err(damaged().into()),
                Err(Failure::NeedsHistory) => return self.restart_with_history(window),
            }
            let used = input.len() - rest.len();
            let made = (self.output.len() - before) as u64;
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

    /// Restarts decompression and keeps all output as history. Snappy allows a copy from any
    /// distance, so a page with a distant copy has to be held whole.
    fn restart_with_history(&mut self, window: &mut Window) -> Result<bool, Stall> {
        let output = std::mem::take(&mut self.output);
        let repeated = self.inflated;
        *self = Self {
            output,
            repeated,
            ..Self::with_history(self.header, self.codec, self.start, true)?
        };
        window.rewind(self.start);
        Ok(true)
    }
}
