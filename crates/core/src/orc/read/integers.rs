//! Both versions of ORC's run-length encoding of integers. Arithmetic wraps, as Java's does.

use super::stream::Stream;
use crate::orc::WIDTHS;
use crate::{Error, Result};

#[derive(Clone)]
pub(in crate::orc) struct Integers {
    stream: Stream,
    is_v2: bool,
    is_signed: bool,
    /// The values that have been decoded and not read.
    surplus: Vec<i64>,
    packed: Vec<u8>,
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

fn steps(first: i64, step: i64, count: usize) -> impl Iterator<Item = i64> {
    (0..count).map(move |index| first.wrapping_add(step.wrapping_mul(index as i64)))
}

fn damaged() -> Error {
    Error::corrupt("a run of integers is damaged")
}

impl Integers {
    pub fn new(stream: Stream, is_v2: bool, is_signed: bool) -> Self {
        Self { stream, is_v2, is_signed, surplus: Vec::new(), packed: Vec::new() }
    }

    /// Returns the next `count` values without consuming them.
    pub fn peek(&mut self, count: usize) -> Result<&[i64]> {
        let mut out = std::mem::take(&mut self.surplus);
        if out.len() < count {
            out.reserve_exact((count - out.len()).min(1 << 16) + 512);
        }
        while out.len() < count {
            let header = self.stream.byte()?;
            if self.is_v2 {
                self.read_run_v2(header, &mut out)
            } else {
                self.read_run_v1(header, &mut out)
            }?;
        }
        self.surplus = out;
        Ok(&self.surplus[..count])
    }

    /// Returns the sum of the next `count` values, which are lengths, without consuming them.
    pub fn peek_total(&mut self, count: usize) -> Result<u64> {
        Ok(self.peek(count)?.iter().fold(0, |sum: u64, len| sum.saturating_add(*len as u64)))
    }

    pub fn read(&mut self, count: usize) -> Result<Vec<i64>> {
        self.peek(count)?;
        if self.surplus.len() > 2 * count {
            return Ok(self.surplus.drain(..count).collect());
        }
        let rest = self.surplus.split_off(count);
        Ok(std::mem::replace(&mut self.surplus, rest))
    }

    fn value(&self, stored: u64) -> i64 {
        if self.is_signed { unzigzag(stored) } else { stored as i64 }
    }

    fn varint(&mut self) -> Result<i64> {
        self.stream.varint().map(|stored| self.value(stored as u64))
    }

    fn read_run_v1(&mut self, header: u8, out: &mut Vec<i64>) -> Result<()> {
        if header >= 0x80 {
            return (header..=0xff).try_for_each(|_| self.varint().map(|value| out.push(value)));
        }
        let step = self.stream.byte()? as i8;
        out.extend(steps(self.varint()?, step.into(), usize::from(header) + 3));
        Ok(())
    }

    fn read_run_v2(&mut self, header: u8, out: &mut Vec<i64>) -> Result<()> {
        let start = out.len();
        if header >> 6 == 0 {
            let stored = self.stream.big_endian((header >> 3) + 1)?;
            out.resize(start + usize::from(header & 7) + 3, self.value(stored));
            return Ok(());
        }
        let code = usize::from(header >> 1 & 31);
        let count = (usize::from(header & 1) << 8 | usize::from(self.stream.byte()?)) + 1;
        match header >> 6 {
            1 => {
                self.unpack(WIDTHS[code], count, out)?;
                if self.is_signed {
                    out[start..].iter_mut().for_each(|value| *value = unzigzag(*value as u64));
                }
                Ok(())
            }
            2 => self.read_patched_base(WIDTHS[code], count, out),
            _ => self.read_deltas(code, count, out),
        }
    }

    /// Reads a `PATCHED_BASE` run: offsets from a base value, a few of which have their high bits
    /// in a list of patches.
    fn read_patched_base(&mut self, width: u8, count: usize, out: &mut Vec<i64>) -> Result<()> {
        let (third, fourth) = (self.stream.byte()?, self.stream.byte()?);
        let base_len = (third >> 5) + 1;
        let patch_width = WIDTHS[usize::from(third & 31)];
        let entry_width = WIDTHS.into_iter().find(|w| *w > patch_width + (fourth >> 5));
        let base = self.stream.big_endian(base_len)?;
        let sign = 1 << (8 * base_len - 1);
        let base = if base & sign == 0 { base as i64 } else { -((base ^ sign) as i64) };
        let start = out.len();
        self.unpack(width, count, out)?;
        self.unpack(entry_width.ok_or_else(damaged)?, usize::from(fourth & 31), out)?;
        let (values, entries) = out[start..].split_at_mut(count);
        let mut index = 0_usize;
        for entry in entries.iter().map(|entry| *entry as u64) {
            index = index.saturating_add((entry >> patch_width) as usize);
            let patch = (entry & ((1 << patch_width) - 1)).unbounded_shl(width.into());
            *values.get_mut(index).ok_or_else(damaged)? |= patch as i64;
        }
        values.iter_mut().for_each(|value| *value = value.wrapping_add(base));
        out.truncate(start + count);
        Ok(())
    }

    /// Reads a `DELTA` run: a first value, a first delta, and further deltas with the same sign.
    fn read_deltas(&mut self, code: usize, count: usize, out: &mut Vec<i64>) -> Result<()> {
        let first = self.varint()?;
        let step = unzigzag(self.stream.varint()? as u64);
        if code == 0 {
            out.extend(steps(first, step, count));
            return Ok(());
        }
        let mut last = first.wrapping_add(step);
        out.extend([first, last]);
        let start = out.len();
        self.unpack(WIDTHS[code], count.checked_sub(2).ok_or_else(damaged)?, out)?;
        for value in &mut out[start..] {
            last = if step < 0 { last.wrapping_sub(*value) } else { last.wrapping_add(*value) };
            *value = last;
        }
        Ok(())
    }

    /// Appends `count` big-endian values of `width` bits.
    fn unpack(&mut self, width: u8, count: usize, out: &mut Vec<i64>) -> Result<()> {
        let width = usize::from(width);
        self.packed.clear();
        self.stream.copy((width * count).div_ceil(8), &mut self.packed)?;
        self.packed.extend([0; 8]);
        // A width above 32 is whole bytes, so every value lies within eight bytes.
        out.extend((0..count).map(|index| {
            let bit = index * width;
            let word = self.packed[bit / 8..].first_chunk().map_or(0, |b| u64::from_be_bytes(*b));
            (word << (bit % 8) >> (64 - width)) as i64
        }));
        Ok(())
    }
}
