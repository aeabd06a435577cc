//! The fetched part of a range of a file that is read from start to end.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, Bytes};

/// A window is at least this large. Stores join ranges that lie closer together anyway.
pub(crate) const MIN_WINDOW: u64 = 1 << 20;

/// Some consecutive bytes of a column chunk or a stream, addressed by their offsets in the file.
pub(crate) struct Window {
    parts: VecDeque<Bytes>,
    /// The offsets that `parts` cover.
    held: Range<u64>,
    /// Where the whole range ends.
    end: u64,
    /// How many bytes to hold.
    size: u64,
    /// The furthest offset that was asked for.
    wanted: u64,
}

impl Window {
    /// Creates an empty window on each of `ranges`. If all ranges fit in `limit` bytes, each window
    /// covers its whole range. Otherwise the windows share a quarter of `limit` in proportion, so
    /// that they run out at about the same row.
    pub fn for_ranges(ranges: &[Range<u64>], limit: u64) -> Vec<Self> {
        let len = |range: &Range<u64>| range.end - range.start;
        let total = ranges.iter().map(len).fold(0, u64::saturating_add);
        let parts = if total <= limit { 1 } else { total.div_ceil(limit.div_ceil(4)) };
        let window = |range| Self::new(Range::clone(range), (len(range) / parts).max(MIN_WINDOW));
        ranges.iter().map(window).collect()
    }

    pub fn new(range: Range<u64>, size: u64) -> Self {
        let Range { start, end } = range;
        Self { parts: VecDeque::new(), held: start..start, end, size, wanted: start }
    }

    /// Where the whole range ends.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether all of the rest of the range has been fetched.
    pub fn is_complete(&self) -> bool {
        self.held.end >= self.end
    }

    /// Empties the window, and moves it back to `offset`.
    pub fn rewind(&mut self, offset: u64) {
        *self = Self::new(offset..self.end, self.size);
    }

    /// The bytes from `offset` on that can be had without a copy. There may be none.
    pub fn contiguous(&self, offset: u64) -> Bytes {
        let mut start = self.held.start;
        for part in &self.parts {
            if (start..start + part.len() as u64).contains(&offset) {
                return part.slice((offset - start) as usize..);
            }
            start += part.len() as u64;
        }
        Bytes::new()
    }

    /// The bytes of `range`. If they have not all been fetched, the next refill brings them.
    pub fn get(&mut self, range: Range<u64>) -> Option<Bytes> {
        self.wanted = self.wanted.max(range.end);
        if range.start < self.held.start || range.end > self.held.end {
            return None;
        }
        let first = self.contiguous(range.start);
        let len = (range.end - range.start) as usize;
        if first.len() >= len {
            return Some(first.slice(..len));
        }
        let mut joined = Vec::with_capacity(len);
        while joined.len() < len {
            let part = self.contiguous(range.start + joined.len() as u64);
            joined.extend_from_slice(&part[..part.len().min(len - joined.len())]);
        }
        Some(joined.into())
    }

    /// Forgets the bytes before `offset`.
    pub fn release(&mut self, offset: u64) {
        while self.held.start < offset
            && let Some(part) = self.parts.front_mut()
        {
            let len = (offset - self.held.start).min(part.len() as u64);
            part.advance(len as usize);
            self.held.start += len;
            self.parts.pop_front_if(|part| part.is_empty());
        }
    }

    /// Returns the range to fetch next, if the window has run short or is less than half full. A
    /// window that is full and still short doubles in size.
    pub fn refill(&self) -> Option<Range<u64>> {
        let held = self.held.end - self.held.start;
        let is_due = self.wanted > self.held.end || held < self.size / 2;
        let more = self.size.saturating_sub(held).max(held);
        let end = self.held.end.saturating_add(more).max(self.wanted).min(self.end);
        (is_due && !self.is_complete()).then_some(self.held.end..end)
    }

    /// Takes the next item of `fetched`, if the window asked for a [refill](Self::refill).
    pub fn supply(&mut self, fetched: &mut impl Iterator<Item = Bytes>) {
        if let Some(bytes) = self.refill().and_then(|_| fetched.next()) {
            self.held.end += bytes.len() as u64;
            self.parts.push_back(bytes);
        }
    }
}
