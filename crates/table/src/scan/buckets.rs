//! Matches rows against more deleted keys than fit in memory, as a partitioned hash join
//! does.
//!
//! The deleted keys and the keys of the rows are partitioned by hash into the same buckets, on
//! disk. A bucket's deleted keys then fit in memory, and can match only that bucket's rows. So each
//! key is written and read once, however many keys there are.

use std::hash::BuildHasher;
use std::ops::Range;

use bytes::{Buf, BufMut};
use calve_core::Result;
use calve_core::deletes::EncodedKeys;
use calve_core::rows::Spill;
use calve_core::sort::SortKeys;
use foldhash::quality::FixedState;

use super::FileSpill;
use super::join::KeyJoin;
use crate::Context;

/// The minimum and the maximum number of bytes that a bucket buffers before it spills.
const MIN_PIECE: usize = 2 << 10;
const MAX_PIECE: usize = 256 << 10;

/// A key, and the row in which it was found.
struct Record<'a> {
    key: &'a [u8],
    /// The number of the delete file or of the data file.
    file: usize,
    position: u64,
}

fn records(mut piece: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let len = piece.try_get_u32_le().ok()? as usize;
        let file = piece.get_u32_le() as usize;
        let position = piece.get_u64_le();
        Some(Record { key: piece.split_off(..len)?, file, position })
    })
}

/// The keys of one side of the join: the delete files or the data files.
pub(super) struct Buckets {
    spill: FileSpill,
    piece_len: usize,
    /// For each bucket, the records that have not been written yet.
    open: Vec<Vec<u8>>,
    /// For each bucket, the byte ranges of its spilled records.
    written: Vec<Vec<Range<u64>>>,
}

impl Buckets {
    /// Creates `count` empty buckets, which together buffer about `memory` bytes before they spill.
    pub fn new(context: &Context, count: usize, memory: usize) -> Self {
        Self {
            spill: FileSpill::of(context),
            piece_len: (memory / count).clamp(MIN_PIECE, MAX_PIECE),
            open: vec![Vec::new(); count],
            written: vec![Vec::new(); count],
        }
    }

    /// Adds the keys of the rows at `positions` of a file.
    pub fn add(&mut self, keys: &SortKeys, file: usize, positions: Range<u64>) -> Result<()> {
        for (row, position) in positions.enumerate() {
            let key = keys.get(row);
            let bucket = (FixedState::default().hash_one(key) % self.open.len() as u64) as usize;
            if self.open[bucket].len() + 16 + key.len() > self.piece_len {
                self.write(bucket)?;
            }
            let open = &mut self.open[bucket];
            open.reserve_exact(self.piece_len.saturating_sub(open.len()));
            open.put_u32_le(key.len() as u32);
            open.put_u32_le(file as u32);
            open.put_u64_le(position);
            open.put_slice(key);
        }
        Ok(())
    }

    fn write(&mut self, bucket: usize) -> Result<()> {
        let piece = std::mem::take(&mut self.open[bucket]);
        if !piece.is_empty() {
            self.written[bucket].push(self.spill.add(&piece)?);
        }
        Ok(())
    }

    /// Spills the buffered records, which frees their memory.
    pub fn flush(&mut self) -> Result<()> {
        (0..self.open.len()).try_for_each(|bucket| self.write(bucket))
    }

    /// Reports to `join` each row in one bucket of `rows` that a key in `self` matches. Both sides
    /// must have been [flushed](Self::flush).
    pub fn match_bucket(
        &self,
        rows: &Self,
        bucket: usize,
        join: &KeyJoin,
        memory: usize,
    ) -> Result<()> {
        let mut pieces = self.written[bucket].iter().peekable();
        // More than one round is needed only if later keys were much longer than the first keys,
        // from which the bucket count was estimated.
        while pieces.peek().is_some() {
            let mut keys = EncodedKeys::default();
            while let Some(place) = pieces.next_if(|_| keys.memory_with(0) <= memory) {
                let piece = self.spill.read(place)?;
                for Record { key, file, position } in records(&piece) {
                    keys.insert(key, join.keys[file].1.at(position));
                }
            }
            for place in &rows.written[bucket] {
                let piece = rows.spill.read(place)?;
                let matched = records(&piece).filter_map(|Record { key, file, position }| {
                    let rank = keys.get(key).filter(|rank| **rank > join.rows[file].1)?;
                    Some((file, (position, *rank)))
                });
                for run in Vec::from_iter(matched).chunk_by(|a, b| a.0 == b.0) {
                    (join.on_match)(run[0].0, &Vec::from_iter(run.iter().map(|(_, row)| *row)));
                }
            }
        }
        Ok(())
    }
}
