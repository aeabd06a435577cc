//! The integer encodings that tell how long the rows of a page are: levels, dictionary indices and
//! prefix lengths. Each is decoded a little at a time, since a few bytes can stand for billions of
//! values. `None` means that the page is damaged.

use bytes::{Buf, Bytes};

pub(super) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

pub(super) fn zigzag(bytes: &mut &[u8]) -> Option<i64> {
    varint(bytes).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// Reads from the front of `bytes`.
fn take<T>(bytes: &mut Bytes, read: impl FnOnce(&mut &[u8]) -> Option<T>) -> Option<T> {
    let mut rest = &bytes[..];
    let value = read(&mut rest)?;
    bytes.advance(bytes.len() - rest.len());
    Some(value)
}

/// Values of one width, of at most 32 bits, with the lowest bit first.
#[derive(Default)]
struct Packed {
    bytes: Bytes,
    bit: usize,
    width: usize,
}

impl Packed {
    /// Takes `count` values from the front of `bytes`. Writers may leave out the last ones.
    fn split_from(bytes: &mut Bytes, count: u64, width: usize) -> Self {
        let len = count.saturating_mul(width as u64).div_ceil(8).min(bytes.len() as u64);
        Self { bytes: bytes.split_to(len as usize), bit: 0, width }
    }

    fn read(&mut self, count: usize) -> impl Iterator<Item = u32> {
        let bytes = &self.bytes[..];
        let first = self.bit;
        let width = self.width;
        self.bit += count * width;
        (0..count).map(move |index| {
            let bit = first + index * width;
            let rest = bytes.get(bit / 8..).unwrap_or_default();
            let word = match rest.first_chunk() {
                Some(word) => u64::from_le_bytes(*word),
                None => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
            };
            (word >> (bit % 8) & ((1 << width) - 1)) as u32
        })
    }
}

/// Parquet's hybrid of run lengths and bit packing.
pub(super) struct Hybrid {
    rest: Bytes,
    width: usize,
    /// How many values the current run has left.
    left: u64,
    /// The value of the current run, unless the run is `packed`.
    repeated: Option<u32>,
    packed: Packed,
}

impl Hybrid {
    pub fn new(bytes: Bytes, width: u32) -> Option<Self> {
        let width = width as usize;
        let packed = Packed::default();
        (width <= 32).then_some(Self { rest: bytes, width, left: 0, repeated: None, packed })
    }

    /// Takes the next `count` levels in the deprecated `BIT_PACKED` encoding, which has no runs.
    pub fn without_runs(bytes: &mut Bytes, count: u64, width: u32) -> Self {
        let packed = Packed::split_from(bytes, count, width as usize);
        Self { rest: Bytes::new(), width: packed.width, left: count, repeated: None, packed }
    }

    /// Replaces the contents of `out` by the next `count` values.
    pub fn read(&mut self, count: usize, out: &mut Vec<u32>) -> Option<()> {
        out.clear();
        while out.len() < count {
            if self.left == 0 {
                self.start_run()?;
            }
            let len = self.left.min((count - out.len()) as u64) as usize;
            match self.repeated {
                Some(value) => out.resize(out.len() + len, value),
                None => out.extend(self.packed.read(len)),
            }
            self.left -= len as u64;
        }
        Some(())
    }

    fn start_run(&mut self) -> Option<()> {
        let head = take(&mut self.rest, varint)?;
        if head & 1 == 1 {
            (self.left, self.repeated) = ((head >> 1).checked_mul(8)?, None);
            self.packed = Packed::split_from(&mut self.rest, self.left, self.width);
        } else {
            let len = self.width.div_ceil(8);
            let value = self.rest.try_get_uint_le(len).ok()?;
            (self.left, self.repeated) = (head >> 1, Some(value as u32));
        }
        Some(())
    }
}

/// 32-bit integers in the encoding `DELTA_BINARY_PACKED`.
pub(super) struct Deltas {
    rest: Bytes,
    miniblocks: usize,
    miniblock_len: u64,
    /// The last value that was read, or the first value if none has been read.
    last: u32,
    has_begun: bool,
    min_delta: u32,
    /// The widths of the block's further miniblocks.
    widths: Bytes,
    /// How many values `packed` has left.
    left: u64,
    packed: Packed,
}

impl Deltas {
    pub fn new(mut bytes: Bytes) -> Option<Self> {
        let (block_len, miniblocks, _, first) = take(&mut bytes, |rest| {
            Some((varint(rest)?, varint(rest)?, varint(rest)?, zigzag(rest)?))
        })?;
        Some(Self {
            rest: bytes,
            miniblocks: miniblocks.try_into().ok()?,
            miniblock_len: block_len.checked_div(miniblocks)?,
            last: first as u32,
            has_begun: false,
            min_delta: 0,
            widths: Bytes::new(),
            left: 0,
            packed: Packed::default(),
        })
    }

    /// Replaces the contents of `out` by the next `count` values.
    pub fn read(&mut self, count: usize, out: &mut Vec<u32>) -> Option<()> {
        out.clear();
        if count > 0 && !std::mem::replace(&mut self.has_begun, true) {
            out.push(self.last);
        }
        while out.len() < count {
            if self.left == 0 {
                self.start_miniblock()?;
            }
            let len = self.left.min((count - out.len()) as u64) as usize;
            out.extend(self.packed.read(len).map(|delta| {
                self.last = self.last.wrapping_add(self.min_delta).wrapping_add(delta);
                self.last
            }));
            self.left -= len as u64;
        }
        Some(())
    }

    fn start_miniblock(&mut self) -> Option<()> {
        if self.widths.is_empty() {
            self.min_delta = take(&mut self.rest, zigzag)? as u32;
            self.widths = self.rest.split_to(self.miniblocks.min(self.rest.len()));
        }
        let width = self.widths.try_get_u8().ok().filter(|width| *width <= 32)?;
        self.left = self.miniblock_len;
        self.packed = Packed::split_from(&mut self.rest, self.left, width.into());
        Some(())
    }
}
