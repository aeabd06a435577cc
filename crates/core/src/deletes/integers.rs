//! Deleted integer keys, in order.
//!
//! Keys that are close in value are close in memory, unlike in a hash table. Rows mostly arrive in
//! about the order of their ids, so few lookups miss the cache.

/// A key, and its [rank](super::KeySet).
#[derive(Clone, Copy)]
pub(super) struct DeletedKey {
    pub key: i64,
    pub rank: i64,
}

/// Sorted keys, divided into ranges of equal width that hold about two keys each.
#[derive(Default)]
pub(super) struct IntegerKeys {
    keys: Vec<DeletedKey>,
    /// A key's range is its distance from the least key, without this many low bits.
    shift: u32,
    /// The index in `keys` at which each range starts, followed by the number of keys.
    starts: Vec<usize>,
}

/// Sorts `keys`, and keeps the greatest rank of each.
pub(super) fn sort_and_dedup(keys: &mut Vec<DeletedKey>) {
    keys.sort_unstable_by_key(|deleted| deleted.key);
    keys.dedup_by(|next, kept| {
        if next.key == kept.key {
            kept.rank = next.rank.max(kept.rank);
        }
        next.key == kept.key
    });
}

impl IntegerKeys {
    pub fn new(mut keys: Vec<DeletedKey>) -> Self {
        sort_and_dedup(&mut keys);
        let mut all = Self { keys, ..Self::default() };
        let Some((least, greatest)) = all.span() else { return all };
        let width = greatest.abs_diff(least) / all.keys.len() as u64;
        all.shift = (u64::BITS - width.leading_zeros()).min(u64::BITS - 1);
        for (index, DeletedKey { key, .. }) in all.keys.iter().enumerate() {
            all.starts.resize((key.abs_diff(least) >> all.shift) as usize + 1, index);
        }
        all.starts.push(all.keys.len());
        all
    }

    /// The least key and the greatest.
    pub fn span(&self) -> Option<(i64, i64)> {
        Some((self.keys.first()?.key, self.keys.last()?.key))
    }

    #[inline]
    pub fn get(&self, key: i64) -> Option<&i64> {
        let range = key.wrapping_sub(self.keys.first()?.key) as u64 >> self.shift;
        let [start, end] = *self.starts.get(usize::try_from(range).ok()?..)?.first_chunk()?;
        let near = &self.keys[start..end];
        near.binary_search_by_key(&key, |deleted| deleted.key).ok().map(|index| &near[index].rank)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map() {
        let mut state = 1_u64;
        let mut draw = |bits: u32| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            state as i64 >> (64 - bits)
        };
        let edges = [i64::MIN, -1, 0, i64::MAX];
        for (bits, count) in [(4, 0), (4, 1), (64, 1), (64, 2), (6, 200), (12, 500), (64, 500)] {
            for outliers in [&edges[..0], &edges[..1], &edges[3..], &edges] {
                let mut keys = Vec::from_iter((0..count).map(|_| (draw(bits), draw(8))));
                keys.extend(outliers.iter().map(|key| (*key, 7)));
                let mut model = BTreeMap::new();
                for (key, known_rank) in &keys {
                    let known = model.entry(*key).or_insert(*known_rank);
                    *known = (*known_rank).max(*known);
                }
                let keys = keys.into_iter().map(|(key, rank)| DeletedKey { key, rank });
                let found = IntegerKeys::new(keys.collect());
                assert!(found.starts.len() <= model.len() + 2);
                for key in model.keys().chain(&edges) {
                    for near in [key.wrapping_sub(1), *key, key.wrapping_add(1)] {
                        assert_eq!(found.get(near), model.get(&near), "{near} of {bits} bits");
                    }
                }
            }
        }
    }
}
