//! Builds a [segment](super::segment) from the key columns of its data files, in bounded memory.
//!
//! Keys are stored as they are read. The entries of the hash table are divided by hash into
//! *shards* that spill, and each shard is then sorted into its buckets in memory.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use calve_core::filter::Filter;
use calve_core::manifest::DataFile;
use calve_core::rows::Spill;
use calve_core::{Error, Result};
use futures::stream::{self, StreamExt, TryStreamExt};

use super::key::{Key, unpadded};
use super::segment::{
    Contents, ENTRY_BYTES, Run, Segment, Storage, bucket_checksum, bucket_of, encode_footer,
    seed_of,
};
use crate::scan::BatchTransform;
use crate::{Context, FileSpill, Reservation, Table, lock};

/// A shard has about this many entries, so that it is sorted within the CPU cache.
const SHARD_ENTRIES: u64 = 1 << 19;

/// A shard can be far larger than the mean only if very many rows have one key.
const MAX_SHARD_ENTRIES: usize = 8 * SHARD_ENTRIES as usize;

/// The shards together buffer about this much, and each at least `MIN_PIECE`, before they spill.
const BUFFER_BYTES: usize = 8 << 20;
const MIN_PIECE: usize = 4 << 10;

/// The bytes of a segment. They move to the disk cache once they are sure to outgrow `allowance`.
struct Output {
    context: Context,
    name: String,
    storage: Storage,
    len: u64,
    allowance: u64,
}

impl Output {
    /// Prepares for the segment to grow to about `size` bytes.
    fn reserve(&mut self, size: u64) -> Result<()> {
        let Storage::Memory(bytes) = &mut self.storage else { return Ok(()) };
        if size <= self.allowance {
            bytes.reserve_exact((size - self.len) as usize);
            return Ok(());
        }
        let cache = self.context.host().disk_cache();
        let cache = cache.ok_or_else(|| Error::io("there is no disk cache to keep it in"))?;
        let mut file = cache.create(&self.name).map_err(Error::from_io)?;
        file.reserve(size).and_then(|()| file.append(bytes)).map_err(Error::from_io)?;
        self.storage = Storage::Disk(file);
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.reserve(self.len + bytes.len() as u64)?;
        self.len += bytes.len() as u64;
        match &mut self.storage {
            Storage::Memory(all) => all.extend_from_slice(bytes),
            Storage::Disk(file) => file.append(bytes).map_err(Error::from_io)?,
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
struct Shard {
    buffered: Vec<u8>,
    spilled: Vec<Range<u64>>,
}

struct Builder {
    output: Output,
    rows: u64,
    runs: Vec<Run>,
    shards: Vec<Shard>,
    spill: Arc<FileSpill>,
    /// Why keys could not be stored. The reader's error would blame their data file.
    failure: Option<Error>,
    _memory: Reservation,
}

/// The keys of one batch, ready to be added.
struct Encoded {
    bytes: Vec<u8>,
    /// Their offsets count from the start of `bytes`.
    runs: Vec<Run>,
    entries: Vec<u64>,
}

impl Encoded {
    fn new(key: &Key, batch: &RecordBatch, first_row: u32) -> Result<Self> {
        let encoded = key.encode(batch)?;
        let keys = Vec::from_iter((0..batch.num_rows()).map(|row| unpadded(encoded.get(row))));
        let numbered = keys.iter().zip(u64::from(first_row)..);
        let entries = numbered.map(|(bytes, row)| u64::from(key.hasher.hash(bytes)) << 32 | row);
        let mut all = Self { bytes: Vec::new(), runs: Vec::new(), entries: entries.collect() };
        let mut left = &keys[..];
        while !left.is_empty() {
            let (count, width) = longest_run(left);
            let (row, offset) = (first_row + (keys.len() - left.len()) as u32, all.bytes.len());
            all.runs.push(Run(row, offset as u64, width as u32));
            all.bytes.resize(offset + count * width, 0);
            for (at, key) in left.split_off(..count).unwrap_or_default().iter().enumerate() {
                all.bytes[offset + at * width..][..key.len()].copy_from_slice(key);
            }
        }
        Ok(all)
    }
}

/// How many of the first `keys` can be padded to one width without much more than doubling their
/// size, and that width.
fn longest_run(keys: &[&[u8]]) -> (usize, usize) {
    let (mut width, mut bytes) = (0, 0);
    for (count, key) in keys.iter().enumerate() {
        bytes += key.len();
        if width.max(key.len()) * (count + 1) > 2 * bytes + 4096 {
            return (count, width);
        }
        width = width.max(key.len());
    }
    (keys.len(), width)
}

impl Builder {
    fn add(&mut self, Encoded { bytes, runs, entries }: Encoded) -> Result<()> {
        if self.runs.is_empty() {
            let row_bytes = bytes.len().div_ceil(entries.len().max(1)) as u64 + ENTRY_BYTES + 1;
            self.output.reserve(self.rows * row_bytes)?;
        }
        let start = self.output.len;
        self.runs.extend(runs.into_iter().map(|Run(row, at, width)| Run(row, start + at, width)));
        self.output.append(&bytes)?;
        let count = self.shards.len();
        let piece = (BUFFER_BYTES / count).max(MIN_PIECE).next_multiple_of(ENTRY_BYTES as usize);
        for entry in entries {
            let shard = &mut self.shards[bucket_of((entry >> 32) as u32, count)];
            if shard.buffered.len() == shard.buffered.capacity() {
                if shard.buffered.is_empty() {
                    shard.buffered.reserve_exact(piece.min((self.rows * ENTRY_BYTES) as usize));
                } else {
                    shard.spilled.push(self.spill.add(&shard.buffered)?);
                    shard.buffered.clear();
                }
            }
            shard.buffered.extend_from_slice(&entry.to_le_bytes());
        }
        Ok(())
    }
}

impl Shard {
    /// Encodes `buckets` of a table that has `total` of them. Also returns the size of each.
    fn into_buckets(
        self,
        spill: &FileSpill,
        seed: u64,
        buckets: Range<usize>,
        total: usize,
    ) -> Result<(Vec<u8>, Vec<u32>)> {
        let mut pieces = vec![self.buffered];
        for place in &self.spilled {
            pieces.push(spill.read(place)?);
            if pieces.len() * pieces[1].len() > MAX_SHARD_ENTRIES * ENTRY_BYTES as usize {
                return Err(Error::unsupported("too many rows have the same key"));
            }
        }
        let entries = || pieces.iter().flat_map(|piece| piece.as_chunks::<8>().0);
        let bucket = |entry: &[u8; 8]| {
            bucket_of((u64::from_le_bytes(*entry) >> 32) as u32, total) - buckets.start
        };
        let mut sizes = vec![0_u32; buckets.len()];
        entries().for_each(|entry| sizes[bucket(entry)] += 1);
        let mut len = 0;
        let starts = sizes.iter().map(|size| {
            len += *size as usize + 1;
            len - *size as usize - 1
        });
        let mut ends = Vec::from_iter(starts);
        let mut slots = vec![[0; 8]; len];
        entries().for_each(|entry| {
            let end = &mut ends[bucket(entry)];
            slots[*end] = *entry;
            *end += 1;
        });
        for ((bucket, end), size) in buckets.zip(ends).zip(&sizes) {
            slots[end] =
                bucket_checksum(seed, bucket, slots[end - *size as usize..end].as_flattened());
        }
        Ok((slots.into_flattened(), sizes))
    }
}

/// Indexes `files`. The segment stays in memory if it takes at most `allowance` bytes.
pub(super) async fn build(
    table: &Table,
    key: &Arc<Key>,
    files: &[&DataFile],
    allowance: u64,
) -> Result<Segment> {
    let context = &table.context;
    let rows: u64 = files.iter().map(|file| file.record_count).sum();
    if u32::try_from(rows).is_err() {
        return Err(Error::unsupported("a data file has too many rows"));
    }
    let name = format!("{}-{}", key.identity, context.uuid().simple());
    let storage = Storage::Memory(Vec::new());
    let output = Output { context: context.clone(), name, storage, len: 0, allowance };
    let shards = vec![Shard::default(); rows.div_ceil(SHARD_ENTRIES) as usize];
    let mut _memory = context.pool().reservation();
    _memory.resize((rows * ENTRY_BYTES).min(3 * BUFFER_BYTES as u64));
    let spill = Arc::new(FileSpill::of(context));
    let builder = Builder { output, rows, runs: Vec::new(), shards, spill, failure: None, _memory };
    let builder = Arc::new(Mutex::new(builder));

    let mut next_row = 0;
    let reads = Vec::from_iter(files.iter().map(|file| {
        let (key, builder, first_row) = (key.clone(), builder.clone(), next_row);
        next_row += file.record_count;
        let add = move |position: u64, batch: RecordBatch| {
            let encoded = Encoded::new(&key, &batch, (first_row + position) as u32)?;
            let mut builder = lock(&builder);
            builder.add(encoded).map(|()| None).inspect_err(|e| builder.failure = Some(e.clone()))
        };
        (DataFile::clone(file), Box::new(add) as BatchTransform)
    }));
    let reader = table.with_share(context.memory() / 2);
    let read = reader.visit_all(&key.schema, Filter::default(), reads).await;
    lock(&builder).failure.take().map_or(read, Err)?;

    let table_offset = lock(&builder).output.len;
    let bucket_starts = write_hash_table(context, &builder).await?;
    let files =
        files.iter().map(|file| (file.path.clone(), file.size, file.record_count)).collect();
    let finish = move || {
        let Builder { output, runs, .. } = &mut *lock(&builder);
        runs.sort_unstable_by_key(|Run(row, ..)| *row);
        let contents = Contents { files, runs: std::mem::take(runs), table_offset };
        if let Storage::Disk(file) = &mut output.storage {
            let footer = encode_footer(&output.name, &bucket_starts, &contents)?;
            file.append(&footer).and_then(|()| file.finish()).map_err(Error::from_io)?;
        }
        let storage = std::mem::replace(&mut output.storage, Storage::Memory(Vec::new()));
        Ok(Segment::new(
            output.name.clone(),
            storage,
            bucket_starts,
            contents,
            output.context.pool(),
        ))
    };
    context.run(finish).await
}

/// Returns how many entries come before each bucket, and then how many there are.
async fn write_hash_table(context: &Context, builder: &Arc<Mutex<Builder>>) -> Result<Vec<u32>> {
    let (shards, spill, seed, rows) = {
        let Builder { shards, spill, output, rows, .. } = &mut *lock(builder);
        (std::mem::take(shards), spill.clone(), seed_of(&output.name), *rows)
    };
    // The start of each bucket is held in memory, so larger segments have larger buckets.
    let bucket_rows = (rows.isqrt() / 64).clamp(8, 256);
    let per_shard = rows.div_ceil(bucket_rows * shards.len() as u64) as usize;
    let total = per_shard * shards.len();
    let sort = |(at, shard): (usize, Shard)| {
        let (spill, buckets) = (spill.clone(), at * per_shard..(at + 1) * per_shard);
        context.run(move || shard.into_buckets(&spill, seed, buckets, total))
    };
    let mut sorted = stream::iter(shards.into_iter().enumerate()).map(sort).buffered(2);
    let mut bucket_starts = Vec::with_capacity(total + 1);
    let mut next = 0;
    while let Some((bytes, sizes)) = sorted.try_next().await? {
        for size in sizes {
            bucket_starts.push(next);
            next += size;
        }
        let builder = builder.clone();
        context.run(move || lock(&builder).output.append(&bytes)).await?;
    }
    if u64::from(next) != rows {
        return Err(Error::internal("the key index does not have every row"));
    }
    bucket_starts.push(next);
    Ok(bucket_starts)
}
