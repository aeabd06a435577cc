//! What the decoders of all formats share: how they ask for bytes, and how large a batch may be.

use std::ops::Range;

use arrow_array::RecordBatch;
use bytes::Bytes;

use crate::Result;

/// The most rows in a batch.
const BATCH_ROWS: usize = 8192;

/// About how many bytes a batch of a table takes once it is decoded.
const BATCH_BYTES: usize = 4 << 20;

/// How much memory the decoding of one row group or stripe may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most stored bytes that are fetched at once. A larger block is fetched in windows.
    pub fetch_bytes: u64,
    /// The most bytes in the open pages and the dictionaries of all columns together. A block that
    /// needs more is decoded a few columns at a time.
    pub page_bytes: u64,
    /// About how many bytes a batch takes once it is decoded. A longer row is a batch by itself.
    pub batch_bytes: usize,
    /// The most rows in a batch.
    pub batch_rows: usize,
}

impl Limits {
    /// The limits of a scan that has `memory` bytes. Pages get more than half of a small memory,
    /// so that a row group of ordinary width is not spilled.
    pub fn for_memory(memory: u64) -> Self {
        Self {
            fetch_bytes: (memory / 2).max(16 << 20),
            page_bytes: (memory / 2).max(memory.clamp(32 << 20, 128 << 20)),
            batch_bytes: BATCH_BYTES,
            batch_rows: BATCH_ROWS,
        }
    }

    /// Divides columns that take `sizes` bytes into groups that each fit in half of `page_bytes`.
    /// Returns the groups and the limits for each group. One batch of every group is later held at
    /// the same time.
    pub(crate) fn column_groups(self, sizes: &[u64]) -> (Vec<Range<usize>>, Self) {
        let mut groups = Vec::<Range<usize>>::new();
        let mut held = 0_u64;
        for (index, size) in sizes.iter().enumerate() {
            held = held.saturating_add(*size);
            match groups.last_mut() {
                Some(group) if held <= self.page_bytes / 2 => group.end = index + 1,
                _ => {
                    groups.push(index..index + 1);
                    held = *size;
                }
            }
        }
        let batch_bytes = 2 * self.batch_bytes / groups.len().max(2);
        (groups, Self { batch_bytes, ..self })
    }
}

/// The result of one step of a [`Decoder`].
pub enum Step {
    /// The next rows.
    Rows(RecordBatch),
    /// The decoder can continue once these byte ranges have been [supplied](Decoder::supply).
    Needs(Vec<Range<u64>>),
    /// There are no more rows.
    End,
}

/// Decodes the rows of one block in order, and asks for the bytes that it lacks. It must not be
/// used after an error.
pub trait Decoder: Send {
    /// Decodes the next batch, if it has the bytes.
    fn step(&mut self) -> Result<Step>;

    /// Takes the bytes of the ranges that the last step needed.
    fn supply(&mut self, bytes: Vec<Bytes>);
}

/// Iterates over the batches of `decoder`, for a caller that can `read` a range synchronously. The
/// iterator ends after an error.
pub fn batches(
    decoder: Box<dyn Decoder>,
    mut read: impl FnMut(Range<u64>) -> Result<Bytes>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut next = move |decoder: &mut dyn Decoder| loop {
        match decoder.step()? {
            Step::Rows(batch) => return Ok(Some(batch)),
            Step::Needs(ranges) => {
                decoder.supply(ranges.into_iter().map(&mut read).collect::<Result<_>>()?);
            }
            Step::End => return Ok(None),
        }
    };
    let mut decoder = Some(decoder);
    std::iter::from_fn(move || {
        let batch = next(decoder.as_deref_mut()?);
        decoder.take_if(|_| !matches!(batch, Ok(Some(_))));
        batch.transpose()
    })
}

/// Chooses the number of rows in each batch from what the rows ahead will take once decoded.
///
/// Row counts are powers of two, and change only when they are far off, since a change can force a
/// decoder to restart.
#[derive(Clone, Copy)]
pub(crate) struct BatchSizer {
    limits: Limits,
    /// The rows of the last batch, or 0 before the first.
    rows: usize,
    /// How many batches in a row were much smaller than they could have been.
    small_batches: u32,
}

impl BatchSizer {
    /// After this many small batches, larger ones are tried.
    const MAX_SMALL_BATCHES: u32 = 8;

    pub fn new(limits: Limits) -> Self {
        Self { limits, rows: 0, small_batches: 0 }
    }

    /// Returns the row count of the next batch, which may be more rows than are left.
    /// `measure(rows, limit)` returns the decoded size of that many rows, and may stop counting
    /// once the size is over `limit`.
    pub fn next<E>(
        &mut self,
        mut measure: impl FnMut(usize, u64) -> Result<u64, E>,
    ) -> Result<usize, E> {
        let target = self.limits.batch_bytes as u64;
        let mut fits = |rows: usize, limit: u64| {
            let limit = if rows == 1 { u64::MAX } else { limit };
            measure(rows, limit).map(|bytes| (bytes <= limit).then_some(bytes))
        };
        let mut rows = 1 << self.limits.batch_rows.max(1).ilog2();
        if self.rows > 0 && self.small_batches < Self::MAX_SMALL_BATCHES {
            if let Some(bytes) = fits(self.rows, 2 * target)? {
                let is_small = bytes < target / 4 && self.rows < rows;
                self.small_batches = if is_small { self.small_batches + 1 } else { 0 };
                return Ok(self.rows);
            }
            rows = self.rows / 2;
        }
        while fits(rows, target + target / 2)?.is_none() {
            rows /= 2;
        }
        (self.rows, self.small_batches) = (rows, 0);
        Ok(rows)
    }
}
