//! Deleted keys of any type, encoded as bytes by a [`SortKeyEncoder`](crate::sort::SortKeyEncoder).

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Keys, each with the greatest [rank](super::KeySet) that it was added with.
#[derive(Default)]
pub struct EncodedKeys {
    hasher: RandomState,
    /// Where each key lies in `bytes`, and its rank.
    entries: HashTable<(Range<usize>, i64)>,
    bytes: Vec<u8>,
}

impl EncodedKeys {
    /// About the most memory that a key takes besides twice its own bytes.
    pub const ENTRY_BYTES: u64 = 96;

    /// Estimates the peak memory while `count` more keys are added. While the hash table grows, it
    /// is held beside a new table of twice its size.
    pub fn memory_with(&self, count: usize) -> usize {
        let grows = self.entries.len() + count > self.entries.capacity();
        self.entries.allocation_size() * if grows { 3 } else { 1 } + 2 * self.bytes.len()
    }

    /// The mean length of the keys.
    pub(super) fn mean_len(&self) -> Option<usize> {
        self.bytes.len().checked_div(self.entries.len())
    }

    /// Adds `key` with `rank`.
    #[inline]
    pub fn insert(&mut self, key: &[u8], rank: i64) {
        let Self { hasher, entries, bytes } = self;
        let entry = entries.entry(
            hasher.hash_one(key),
            |(known, _)| bytes[known.clone()] == *key,
            |(known, _)| hasher.hash_one(&bytes[known.clone()]),
        );
        let entry = entry.or_insert_with(|| {
            bytes.extend_from_slice(key);
            (bytes.len() - key.len()..bytes.len(), rank)
        });
        let (_, known_rank) = entry.into_mut();
        *known_rank = rank.max(*known_rank);
    }

    /// Returns the greatest rank of `key`.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&i64> {
        let is_key = |(known, _): &(Range<usize>, i64)| self.bytes[known.clone()] == *key;
        self.entries.find(self.hasher.hash_one(key), is_key).map(|(_, known_rank)| known_rank)
    }
}
