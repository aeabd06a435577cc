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
        let mut dictionary = Self::default();
        let (trial, rest) =
            page.split_at(plain::split(page, width).take(TRIAL_VALUES).map(<[u8]>::len).sum());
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
        let index_bytes = indices.len() * (dictionary.len().max(1).ilog2() as usize + 1) / 8;
        (!is_last || dictionary.values.len() + index_bytes < page.len()).then_some(dictionary)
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
        let hash = |key: [u32; 2]| {
            FixedState::default().hash_one(u64::from(key[0]) << 32 | u64::from(key[1]))
        };
        indices.extend(page.as_chunks::<N>().0.iter().map(|value| {
            let mut wide = [0; 8];
            wide[..N].copy_from_slice(value);
            let wide = u64::from_le_bytes(wide);
            let key = [(wide >> 32) as u32, wide as u32];
            if let Some(entry) = self.entries.find(hash(key), |entry| entry.key == key) {
                return entry.index;
            }
            let index = self.entries.len() as u32;
            self.values.extend_from_slice(value);
            self.entries.insert_unique(hash(key), Entry { key, index }, |entry| hash(entry.key));
            index
        }));
    }

    fn encode_bytes(&mut self, page: &[u8], width: Option<usize>, indices: &mut Vec<u32>) {
        fn stored<'a>(values: &'a [u8], entry: &Entry) -> &'a [u8] {
            &values[entry.key[0] as usize..][..entry.key[1] as usize]
        }
        let hash = |value: &[u8]| FixedState::default().hash_one(value);
        let Self { values, entries } = self;
        let mut last: Option<(&[u8], u32)> = None;
        indices.extend(plain::split(page, width).map(|value| {
            // A partition column, or a sorted one, repeats its last value nearly always.
            if let Some((_, index)) = last.filter(|(last, _)| same_bytes(last, value)) {
                return index;
            }
            let hashed = hash(value);
            let known = entries
                .find(hashed, |entry| same_bytes(stored(values, entry), value))
                .map(|e| e.index);
            let index = known.unwrap_or_else(|| {
                let entry = Entry {
                    key: [values.len() as u32, value.len() as u32],
                    index: entries.len() as u32,
                };
                values.extend_from_slice(value);
                entries.insert_unique(hashed, entry, |entry| hash(stored(values, entry)));
                entry.index
            });
            last = Some((value, index));
            index
        }));
    }
}
