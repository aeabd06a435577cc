//! Keys as the index holds them: as bytes, with a hash of 32 bits.

use std::ops::Range;

use arrow_array::RecordBatch;
use calve_core::Result;
use calve_core::iceberg::spec::{PartitionSpec, Schema};
use calve_core::partition::Partitioner;
use calve_core::sort::{SortKeyEncoder, SortKeys};
use twox_hash::XxHash64;

use crate::Table;

/// It changes with the layout of a segment or the encoding of keys.
const VERSION: u32 = 1;

/// Fewer probes than this are not worth a thread of their own.
const MIN_PART: usize = 4096;

/// The key of one table.
pub(crate) struct Key {
    pub schema: Schema,
    /// A digest of all that decides, besides a data file itself, what is indexed for that file.
    pub(super) identity: String,
    encoder: SortKeyEncoder,
    pub(super) hasher: KeyHasher,
}

#[derive(Clone, Copy)]
pub(super) struct KeyHasher {
    mask: u32,
}

impl KeyHasher {
    #[inline]
    pub fn hash(self, key: &[u8]) -> u32 {
        XxHash64::oneshot(0, key) as u32 & self.mask
    }
}

/// No encoded key is a prefix of another, so keys that differ still do without their last zeros.
/// That lets the index pad them with zeros.
#[inline]
pub(super) fn unpadded(key: &[u8]) -> &[u8] {
    &key[..key.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}

impl Key {
    pub fn new(table: &Table, field_ids: &[i32]) -> Result<Self> {
        let metadata = table.metadata();
        let schema = table.key_schema(field_ids)?;
        let unpartitioned = Partitioner::new(&PartitionSpec::unpartition_spec(), &schema)?;
        let encoder = SortKeyEncoder::of_fields(&unpartitioned, field_ids, &schema)?;
        let mask = if table.context.forces_key_collisions() { 0xc000_0000 } else { u32::MAX };
        let field = |id: &i32| Some((*id, schema.field_by_id(*id)?.field_type.to_string()));
        // Branches are kept apart, or each would retire the other's segments.
        let described = serde_json::json!([
            VERSION,
            mask,
            metadata.uuid(),
            metadata.location(),
            table.branch(),
            Vec::from_iter(field_ids.iter().map(field)),
            metadata.properties().get("schema.name-mapping.default"),
        ]);
        let identity = format!("{:016x}", XxHash64::oneshot(0, described.to_string().as_bytes()));
        Ok(Self { schema, identity, encoder, hasher: KeyHasher { mask } })
    }

    pub(super) fn encode(&self, batch: &RecordBatch) -> Result<SortKeys> {
        self.encoder.keys(batch)
    }
}

/// Keys to look up, which are numbered from zero.
pub(crate) struct Probes {
    pub(super) hasher: KeyHasher,
    bytes: Vec<u8>,
    /// Where each key starts in `bytes`, and then where the last one ends.
    starts: Vec<usize>,
    /// The hash and the number of each key, in the order of the hashes.
    pub(super) sorted: Vec<(u32, u32)>,
}

impl Probes {
    /// About how much memory the probes of `batch` and their matches take.
    pub fn memory_for(batch: &RecordBatch) -> u64 {
        (2 * batch.get_array_memory_size() + 64 * batch.num_rows()) as u64
    }

    pub fn new(key: &Key, batches: &[RecordBatch]) -> Result<Self> {
        let (mut bytes, mut starts, mut sorted) = (Vec::new(), vec![0], Vec::new());
        for batch in batches {
            let keys = key.encode(batch)?;
            for encoded in (0..batch.num_rows()).map(|row| unpadded(keys.get(row))) {
                sorted.push((key.hasher.hash(encoded), sorted.len() as u32));
                bytes.extend_from_slice(encoded);
                starts.push(bytes.len());
            }
        }
        sorted.sort_unstable_by_key(|(hash, _)| *hash);
        Ok(Self { hasher: key.hasher, bytes, starts, sorted })
    }

    pub fn len(&self) -> usize {
        self.sorted.len()
    }

    pub(super) fn key(&self, number: u32) -> &[u8] {
        &self.bytes[self.starts[number as usize]..self.starts[number as usize + 1]]
    }

    /// Splits the sorted probes into at most `count` ranges.
    pub(super) fn parts(&self, count: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (len, size) = (self.len(), self.len().div_ceil(count).max(MIN_PART));
        (0..len).step_by(size).map(move |start| start..len.min(start + size))
    }
}
