//! The dictionary of one column chunk, and the estimate of whether dictionary encoding is worth it.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::plain;
use crate::text::same_bytes;

/// If this many values of the first page are mostly distinct, the column gets no dictionary.
const TRIAL_VALUES: usize = 2048;

/// A dictionary expected to outgrow this is slower to fill than its values are to compress.
const WORTHWHILE_BYTES: usize = 512 << 10;

#[derive(Debug, Default)]
pub(crate) struct Dictionary {
    /// The distinct values in plain encoding, which is the dictionary page.
    pub values: Vec<u8>,
    entries: HashTable<Entry>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    /// The value itself if it has a width of 4 or 8. Otherwise its offset and length in `values`.
    key: [u32; 2],
    index: u32,
}

impl Entry {
    #[inline]
    fn stored<'a>(&self, values: &'a [u8]) -> &'a [u8] {
        &values[self.key[0] as usize..][..self.key[1] as usize]
    }
}

#[inline]
fn hash_number(key: [u32; 2]) -> u64 {
    FixedState::default().hash_one(u64::from(key[0]) << 32 | u64::from(key[1]))
}

#[inline]
fn hash_bytes(value: &[u8]) -> u64 {
    FixedState::default().hash_one(value)
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn memory(&self) -> usize {
        self.values.capacity() + self.entries.allocation_size()
    }

    /// Encodes the first page of a chunk, unless its values are too varied for a dictionary.
    /// `is_last` says that no later page can share the dictionary's cost.
    pub fn try_first_page(
        page: &[u8],
        width: Option<usize>,
        limit: usize,
        is_last: bool,
        indices: &mut Vec<u32>,
    ) -> Option<Self> {
        let (count, bytes) = plain::split(page, width)
            .take(TRIAL_VALUES)
            .fold((0, 0), |(count, bytes), value| (count + 1, bytes + value.len()));
        let (trial, rest) = page.split_at(bytes);
        // Growing the table from nothing would cost a varied column more than the trial itself.
        let mut dictionary = Self { values: Vec::new(), entries: HashTable::with_capacity(count) };
        for part in [trial, rest] {
            dictionary.encode(part, width, indices);
            // Among n draws from d values, about n * n / 2d are repeats.
            let (seen, distinct) = (indices.len() as u64, dictionary.len() as u64);
            let expected = (seen * distinct / (2 * (seen - distinct)).max(1)).max(distinct);
            let expected_bytes = expected * dictionary.values.len() as u64 / distinct.max(1);
            if seen == distinct || expected_bytes > limit.min(WORTHWHILE_BYTES) as u64 {
                return None;
            }
        }
        dictionary.shrink_to_fit(width);
        let index_bytes = indices.len() * (dictionary.len().max(1).ilog2() as usize + 1) / 8;
        (!is_last || dictionary.values.len() + index_bytes < page.len()).then_some(dictionary)
    }

    fn shrink_to_fit(&mut self, width: Option<usize>) {
        let Self { values, entries } = self;
        entries.shrink_to_fit(|entry| match width {
            Some(4 | 8) => hash_number(entry.key),
            _ => hash_bytes(entry.stored(values)),
        });
    }

    /// Appends the index of each value of `page` to `indices`, adding the values that are new.
    pub fn encode(&mut self, page: &[u8], width: Option<usize>, indices: &mut Vec<u32>) {
        match width {
            Some(4) => self.encode_numbers::<4>(page, indices),
            Some(8) => self.encode_numbers::<8>(page, indices),
            _ => self.encode_bytes(page, width, indices),
        }
    }

    fn encode_numbers<const N: usize>(&mut self, page: &[u8], indices: &mut Vec<u32>) {
        indices.extend(page.as_chunks::<N>().0.iter().map(|value| {
            let mut wide = [0; 8];
            wide[..N].copy_from_slice(value);
            let wide = u64::from_le_bytes(wide);
            let key = [(wide >> 32) as u32, wide as u32];
            let hash = hash_number(key);
            if let Some(entry) = self.entries.find(hash, |entry| entry.key == key) {
                return entry.index;
            }
            let index = self.entries.len() as u32;
            self.values.extend_from_slice(value);
            self.entries.insert_unique(hash, Entry { key, index }, |entry| hash_number(entry.key));
            index
        }));
    }

    fn encode_bytes(&mut self, page: &[u8], width: Option<usize>, indices: &mut Vec<u32>) {
        let Self { values, entries } = self;
        let mut last: Option<(&[u8], u32)> = None;
        indices.extend(plain::split(page, width).map(|value| {
            // A partition column, or a sorted one, repeats its last value nearly always.
            if let Some((_, index)) = last.filter(|(last, _)| same_bytes(last, value)) {
                return index;
            }
            let hash = hash_bytes(value);
            let known = entries
                .find(hash, |entry| same_bytes(entry.stored(values), value))
                .map(|entry| entry.index);
            let index = known.unwrap_or_else(|| {
                let entry = Entry {
                    key: [values.len() as u32, value.len() as u32],
                    index: entries.len() as u32,
                };
                values.extend_from_slice(value);
                entries.insert_unique(hash, entry, |entry| hash_bytes(entry.stored(values)));
                entry.index
            });
            last = Some((value, index));
            index
        }));
    }
}
