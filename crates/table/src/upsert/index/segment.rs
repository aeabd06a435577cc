//! The index of some data files, and lookups in it.
//!
//! The rows of the files are numbered from zero, one file after another. A segment holds, in order:
//!
//! 1. The key of each row, in *runs* of consecutive rows whose keys are padded to one width.
//! 2. A hash table. Each *bucket* has an entry of eight bytes for each of its rows, with the key's
//!    hash above the row's number, and ends in a checksum.
//! 3. The footer: how many entries come before each bucket, and the [`Contents`] as JSON.
//! 4. The length of the JSON, the length of the footer, and the footer's checksum.
//!
//! A lookup reads one bucket, and the key of each entry that has the right hash. Such a key needs no
//! checksum, because the entry has its hash.

use std::collections::HashMap;
use std::ops::Range;

use bytes::{Buf, BufMut};
use calve_core::manifest::DataFile;
use calve_core::{Error, Result};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::key::{Probes, unpadded};
use crate::{CachedFile, MemoryPool, Reservation};

pub(super) const ENTRY_BYTES: u64 = 8;
const TRAILER_BYTES: u64 = 24;

/// Ranges that lie closer than this are read as one, since copying the gap costs less than a call.
const MAX_GAP: u64 = 2 << 10;
const MAX_READ: u64 = 128 << 10;

/// The path, the size and the row count by which a segment knows a data file.
pub(super) type FileName<'a> = (&'a str, u64, u64);

pub(super) fn name_of(file: &DataFile) -> FileName<'_> {
    (&file.path, file.size, file.record_count)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    pub files: Vec<(String, u64, u64)>,
    /// In the order of their rows.
    pub runs: Vec<Run>,
    pub table_offset: u64,
}

/// The number of a run's first row, the offset of that row's key, and the width of its keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Run(pub u32, pub u64, pub u32);

pub(super) enum Storage {
    Memory(Vec<u8>),
    Disk(Box<dyn CachedFile>),
}

/// A row whose key equals a probe's.
pub(crate) struct Match {
    pub file: usize,
    pub position: u64,
    pub probe: u32,
}

pub(super) struct Segment {
    name: String,
    storage: Storage,
    contents: Contents,
    /// How many entries come before each bucket, and then how many there are.
    bucket_starts: Vec<u32>,
    /// The number of each file's first row.
    file_starts: Vec<u64>,
    _memory: Reservation,
}

/// The bucket of `hash`. Buckets are in the order of their hashes.
#[inline]
pub(super) fn bucket_of(hash: u32, buckets: usize) -> usize {
    ((u64::from(hash) * buckets as u64) >> 32) as usize
}

/// The seed of a segment's checksums, so that they fail for bytes that belong elsewhere.
pub(super) fn seed_of(name: &str) -> u64 {
    XxHash64::oneshot(0, name.as_bytes())
}

#[inline]
pub(super) fn bucket_checksum(seed: u64, bucket: usize, entries: &[u8]) -> [u8; 8] {
    XxHash64::oneshot(seed.wrapping_add(bucket as u64), entries).to_le_bytes()
}

/// Encodes all that follows the hash table.
pub(super) fn encode_footer(
    name: &str,
    bucket_starts: &[u32],
    contents: &Contents,
) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(contents).map_err(Error::internal)?;
    let mut footer = Vec::from_iter(bucket_starts.iter().flat_map(|start| start.to_le_bytes()));
    footer.put_slice(&json);
    footer.put_u64_le(json.len() as u64);
    footer.put_u64_le(footer.len() as u64 - 8);
    footer.put_u64_le(XxHash64::oneshot(seed_of(name), &footer));
    Ok(footer)
}

fn read_footer(file: &dyn CachedFile, name: &str) -> Option<(Vec<u32>, Contents)> {
    let size = file.size().ok()?;
    let mut trailer = [0; TRAILER_BYTES as usize];
    file.read_at(size.checked_sub(TRAILER_BYTES)?, &mut trailer).ok()?;
    let mut trailer = &trailer[..];
    let [json_len, len, checksum] = std::array::from_fn(|_| trailer.get_u64_le());
    // A damaged length must not ask for much memory.
    let start = (size - TRAILER_BYTES).checked_sub(len).filter(|_| len < 1 << 28)?;
    let mut footer = vec![0; len as usize + 16];
    file.read_at(start, &mut footer).ok()?;
    let footer = Some(&footer).filter(|f| XxHash64::oneshot(seed_of(name), f) == checksum)?;
    let (starts, json) = footer[..len as usize].split_at((len - json_len) as usize);
    let starts = starts.as_chunks().0.iter().map(|start| u32::from_le_bytes(*start));
    Some((starts.collect(), serde_json::from_slice(json).ok()?))
}

fn damaged() -> Error {
    Error::corrupt("a file of the key cache is damaged")
}

impl Storage {
    /// Calls `visit` with each of `items` and the bytes of its range. It is quickest if the ranges
    /// ascend.
    fn read_each<T>(
        &self,
        mut items: &[T],
        range_of: impl Fn(&T) -> Range<u64>,
        mut visit: impl FnMut(&T, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut visit_within = |items: &[T], start: u64, bytes: &[u8]| {
            items.iter().try_for_each(|item| {
                let range = range_of(item);
                visit(item, &bytes[(range.start - start) as usize..(range.end - start) as usize])
            })
        };
        let file = match self {
            Self::Memory(bytes) => return visit_within(items, 0, bytes),
            Self::Disk(file) => file,
        };
        let (mut reads, mut counts) = (Vec::<Range<u64>>::new(), Vec::new());
        for next in items.iter().map(&range_of) {
            let is_near = |read: &Range<u64>| {
                (read.start..=read.end + MAX_GAP).contains(&next.start)
                    && next.end <= read.start + MAX_READ
            };
            match reads.last_mut().zip(counts.last_mut()).filter(|(read, _)| is_near(read)) {
                Some((read, count)) => (read.end, *count) = (read.end.max(next.end), *count + 1),
                None => {
                    reads.push(next);
                    counts.push(1);
                }
            }
        }
        file.prefetch(&reads);
        let mut buffer = Vec::new();
        for (read, count) in reads.into_iter().zip(counts) {
            let len = (read.end - read.start) as usize;
            buffer.resize(buffer.len().max(len), 0);
            file.read_at(read.start, &mut buffer[..len]).map_err(Error::from_io)?;
            visit_within(items.split_off(..count).unwrap_or_default(), read.start, &buffer[..len])?;
        }
        Ok(())
    }
}

impl Segment {
    pub fn new(
        name: String,
        storage: Storage,
        bucket_starts: Vec<u32>,
        contents: Contents,
        pool: &MemoryPool,
    ) -> Self {
        let rows = contents.files.iter().map(|(_, _, rows)| *rows);
        let file_starts = rows.scan(0, |next, rows| Some(std::mem::replace(next, *next + rows)));
        let file_starts = file_starts.collect();
        let directory = size_of_val(&bucket_starts[..]) + size_of_val(&contents.runs[..]);
        let mut segment = Self {
            name,
            storage,
            contents,
            bucket_starts,
            file_starts,
            _memory: pool.reservation(),
        };
        let bytes = directory as u64 + segment.bytes_in_memory();
        segment._memory.resize(bytes);
        segment
    }

    /// Reads the footer of a cached segment. A file that is damaged or unfinished is removed.
    pub fn open(file: Box<dyn CachedFile>, name: String, pool: &MemoryPool) -> Option<Self> {
        let Some((bucket_starts, contents)) = read_footer(&*file, &name) else {
            file.remove();
            return None;
        };
        Some(Self::new(name, Storage::Disk(file), bucket_starts, contents, pool))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rows(&self) -> u64 {
        self.bucket_starts.last().map_or(0, |rows| u64::from(*rows))
    }

    pub fn files(&self) -> impl Iterator<Item = FileName<'_>> {
        self.contents.files.iter().map(|(path, size, rows)| (&**path, *size, *rows))
    }

    /// Those of `files` that the segment covers.
    pub fn files_among<'a>(&self, files: &HashMap<&str, &'a DataFile>) -> Vec<&'a DataFile> {
        let find = |name: FileName<'_>| files.get(name.0).copied().filter(|f| name_of(f) == name);
        self.files().filter_map(find).collect()
    }

    pub fn bytes_in_memory(&self) -> u64 {
        if let Storage::Memory(bytes) = &self.storage { bytes.capacity() as u64 } else { 0 }
    }

    /// Takes the segment out of the disk cache, if it is there.
    pub fn remove(&self) {
        if let Storage::Disk(file) = &self.storage {
            file.remove();
        }
    }

    /// Looks up a `part` of the sorted probes. `wanted` has, for each file of the segment that is to
    /// be searched, the number by which its matches name it.
    pub fn find(
        &self,
        probes: &Probes,
        part: Range<usize>,
        wanted: &[Option<usize>],
    ) -> Result<Vec<Match>> {
        let mut rows = self.rows_by_hash(&probes.sorted[part])?;
        rows.sort_unstable_by_key(|(row, ..)| *row);
        let runs = &self.contents.runs;
        let (mut file, mut run) = (0, 0);
        let candidates = rows.into_iter().filter_map(|(row, hash, probe)| {
            while self.file_starts.get(file + 1).is_some_and(|next| *next <= u64::from(row)) {
                file += 1;
            }
            while runs.get(run + 1).is_some_and(|next| next.0 <= row) {
                run += 1;
            }
            let Run(first, offset, width) = runs[run];
            let start = offset + u64::from(row - first) * u64::from(width);
            let position = u64::from(row) - self.file_starts[file];
            let found = Match { file: wanted[file]?, position, probe };
            Some((start..start + u64::from(width), hash, found))
        });
        let candidates = Vec::from_iter(candidates);
        let mut matches = Vec::with_capacity(candidates.len());
        let compare = |(_, hash, found): &(_, u32, Match), stored: &[u8]| {
            match unpadded(stored) {
                stored if stored == probes.key(found.probe) => matches.push(Match { ..*found }),
                stored if probes.hasher.hash(stored) != *hash => return Err(damaged()),
                _ => {}
            }
            Ok(())
        };
        self.storage.read_each(&candidates, |(range, ..)| range.clone(), compare)?;
        Ok(matches)
    }

    /// Returns each row that has the hash of one of `probes`, with that hash and the probe's number.
    fn rows_by_hash(&self, probes: &[(u32, u32)]) -> Result<Vec<(u32, u32, u32)>> {
        let buckets = self.bucket_starts.len() - 1;
        let offset = |bucket: usize| {
            let entries = u64::from(self.bucket_starts[bucket]) + bucket as u64;
            self.contents.table_offset + ENTRY_BYTES * entries
        };
        let groups = probes.chunk_by(|a, b| bucket_of(a.0, buckets) == bucket_of(b.0, buckets));
        let groups = Vec::from_iter(groups.map(|group| (bucket_of(group[0].0, buckets), group)));
        let (seed, is_on_disk) = (seed_of(&self.name), matches!(self.storage, Storage::Disk(_)));
        let mut rows = Vec::new();
        let search = |(bucket, group): &(usize, &[(u32, u32)]), bytes: &[u8]| {
            let (entries, checksum) = bytes.split_last_chunk().ok_or_else(damaged)?;
            if is_on_disk && bucket_checksum(seed, *bucket, entries) != *checksum {
                return Err(damaged());
            }
            for (hash, probe) in *group {
                let entries = entries.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
                let equal = entries.filter(|entry| (entry >> 32) as u32 == *hash);
                rows.extend(equal.map(|entry| (entry as u32, *hash, *probe)));
            }
            Ok(())
        };
        self.storage.read_each(
            &groups,
            |(bucket, _)| offset(*bucket)..offset(bucket + 1),
            search,
        )?;
        Ok(rows)
    }
}
