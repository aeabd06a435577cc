//! Cuts the levels of one data page into small pages of plain values.

use parquet::basic::Encoding;
use parquet::column::page::Page;
use parquet::schema::types::ColumnDescriptor;

use super::damaged;
use super::encodings::Hybrid;
use crate::Result;
use crate::parquet::column::write_levels;

/// About the size of a part.
pub(super) const PART_BYTES: usize = 512 << 10;

/// The most levels in a part.
const PART_LEVELS: u64 = 32 << 10;

/// The levels of a page that have not been returned yet. Each pair holds the repetition levels,
/// then the definition levels.
pub(super) struct Parts {
    max_levels: [i16; 2],
    runs: [Option<Hybrid>; 2],
    /// How many levels have not been taken from `runs`.
    undecoded: u64,
    /// How many levels have been decoded but not returned. `levels` holds them if the leaf has
    /// levels.
    pending: usize,
    levels: [Vec<u32>; 2],
}

pub(super) fn max_levels(column: &ColumnDescriptor) -> [i16; 2] {
    [column.max_rep_level(), column.max_def_level()]
}

impl Parts {
    /// Whether the levels of `column` can be written again, which takes a byte for each.
    pub fn supports(column: &ColumnDescriptor) -> bool {
        column.max_def_level() <= u8::MAX.into()
    }

    pub fn new(column: &ColumnDescriptor, runs: [Option<Hybrid>; 2], count: u64) -> Self {
        let max_levels = max_levels(column);
        let levels = Default::default();
        Self { max_levels, runs, undecoded: count, pending: 0, levels }
    }

    /// How many levels are left.
    pub fn left(&self) -> u64 {
        self.undecoded + self.pending as u64
    }

    /// Whether each level that may go into the next part has a value.
    pub fn peek(&mut self) -> Result<impl Iterator<Item = bool>> {
        if self.pending == 0 {
            self.pending = self.undecoded.min(PART_LEVELS) as usize;
            self.undecoded -= self.pending as u64;
            for index in (0..2).filter(|index| self.max_levels[*index] > 0) {
                let runs = self.runs[index].as_mut();
                runs.and_then(|runs| runs.read(self.pending, &mut self.levels[index]))
                    .ok_or_else(damaged)?;
            }
        }
        let levels = &self.levels[1];
        let max = self.max_levels[1] as u32;
        Ok((0..self.pending).map(move |index| levels.get(index).is_none_or(|level| *level == max)))
    }

    /// Returns a page of the first `count` pending levels with their `values`. The page may begin
    /// and end inside a row.
    pub fn take(&mut self, count: usize, values: &[u8]) -> Page {
        let mut buf = Vec::with_capacity(values.len() + count);
        for (levels, max) in self.levels.iter_mut().zip(self.max_levels).filter(|(_, max)| *max > 0)
        {
            let levels = Vec::from_iter(levels.drain(..count).map(|level| level as u8));
            write_levels(&mut buf, &levels, max);
        }
        buf.extend_from_slice(values);
        self.pending -= count;
        Page::DataPage {
            buf: buf.into(),
            num_values: count as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        }
    }
}
