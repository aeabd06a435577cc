//! Manifest lists: the manifests of one snapshot, each with partition summaries for pruning.

use bytes::Bytes;
use iceberg::spec::{FormatVersion, PrimitiveType, Snapshot};

use super::read::for_each_field;
use super::{Status, UNASSIGNED, schema};
use crate::avro::{Codec, Container, ContainerWriter, Decoder, Encoder, Shape};
use crate::filter::{Bounds, literal};
use crate::{Error, Result, TableMetadata, Value};

/// A manifest, as a manifest list describes it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ManifestFile {
    /// The location of the manifest.
    pub path: String,
    /// The size of the manifest in bytes.
    pub length: u64,
    /// The id of the partition spec of all files in the manifest.
    pub spec_id: i32,
    /// Whether the manifest lists delete files instead of data files.
    pub has_deletes: bool,
    /// The sequence number of the snapshot that added the manifest.
    pub sequence_number: i64,
    /// The least data sequence number of the live files in the manifest.
    pub min_sequence_number: i64,
    /// The id of the snapshot that added the manifest.
    pub added_snapshot_id: i64,
    /// The counts of added, existing and deleted files. Early v1 writers left the counts out.
    pub(crate) counts: Option<[Count; 3]>,
    pub(crate) partitions: Option<Vec<FieldSummary>>,
    pub(crate) key_metadata: Option<Vec<u8>>,
    pub(crate) first_row_id: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Count {
    pub files: i64,
    pub rows: i64,
}

/// The values of one partition field across a manifest.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FieldSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

impl FieldSummary {
    pub fn bounds<'a>(&'a self, ty: &PrimitiveType) -> Bounds<'a> {
        // Java has ordered UUIDs as signed numbers here, and others as bytes.
        let bound = |bytes: &'a Option<Vec<u8>>| {
            Value::from_bytes(bytes.as_ref().filter(|_| *ty != PrimitiveType::Uuid)?, ty)
        };
        let is_float = matches!(ty, PrimitiveType::Float | PrimitiveType::Double);
        Bounds {
            lower: bound(&self.lower),
            upper: bound(&self.upper),
            may_have_null: self.contains_null,
            may_have_nan: is_float && self.contains_nan != Some(false),
            may_have_value: self.lower.is_some() || !self.contains_null,
        }
    }
}

impl ManifestFile {
    /// Builds the description of a manifest from its `bytes`, for an early v1 snapshot that names
    /// its manifests directly instead of in a manifest list.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn inline(path: String, bytes: &[u8], snapshot_id: i64) -> Result<Self> {
        let container = Container::open(bytes).map_err(|error| error.at(&path))?;
        let spec_id = container.header.get(&b"partition-spec-id"[..]);
        let spec_id = spec_id.and_then(|id| str::from_utf8(id).ok()?.parse().ok()).unwrap_or(0);
        Ok(Self {
            path,
            length: bytes.len() as u64,
            spec_id,
            added_snapshot_id: snapshot_id,
            ..Self::default()
        })
    }

    pub(super) fn count_index(status: Status) -> usize {
        match status {
            Status::Added => 0,
            Status::Existing => 1,
            Status::Deleted => 2,
        }
    }

    /// Returns the bounds of the partition field at `index`, across all files in the manifest.
    pub(crate) fn bounds(&self, index: i32, ty: &PrimitiveType) -> Bounds<'_> {
        let field = self.partitions.iter().flatten().nth(index as usize);
        field.map_or(Bounds::UNKNOWN, |field| field.bounds(ty))
    }

    /// The name of each partition field, and the range of its values in words.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn describe_bounds(&self, table: &TableMetadata) -> Result<Vec<(String, String)>> {
        let spec = table.spec_by_id(self.spec_id)?;
        let fields = spec.fields().iter().zip(table.partition_types(spec)?).zip(0..);
        let described = fields.map(|((field, ty), index)| {
            let bounds = self.bounds(index, &ty);
            let text = bounds.describe(&|value| literal(field.transform, value, &ty));
            let has_both = bounds.may_have_null && bounds.lower.is_some();
            (field.name.clone(), if has_both { format!("{text}, or null") } else { text })
        });
        Ok(described.collect())
    }

    /// Returns how many entries of the manifest have `status`, if the manifest list records that.
    pub fn file_count(&self, status: Status) -> Option<u64> {
        self.counts.map(|counts| counts[Self::count_index(status)].files as u64)
    }

    /// Returns false if every entry of the manifest is known to have the status `Deleted`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn may_have_live_files(&self) -> bool {
        self.counts.is_none_or(|[added, existing, _]| added.files + existing.files > 0)
    }
}

/// Assigns row ids, starting at `first`, to the data manifests that have none. Returns how many ids
/// were assigned.
pub fn assign_row_ids(manifests: &mut [ManifestFile], first: u64) -> u64 {
    let mut used = 0;
    for manifest in manifests.iter_mut().filter(|m| !m.has_deletes && m.first_row_id.is_none()) {
        manifest.first_row_id = Some((first + used) as i64);
        used += manifest.counts.map_or(0, |[added, existing, _]| added.rows + existing.rows) as u64;
    }
    used
}

/// Decodes a manifest list.
pub fn read_manifest_list(bytes: &[u8]) -> Result<Vec<ManifestFile>> {
    let container = Container::open(bytes)?;
    let mut manifests = Vec::new();
    container.for_each_record((0, 1), |decoder, _| {
        read_manifest_file(decoder, &container.shape).map(|m| manifests.push(m))
    })?;
    Ok(manifests)
}

fn read_manifest_file(decoder: &mut Decoder<'_>, record: &Shape) -> Option<ManifestFile> {
    let mut manifest = ManifestFile::default();
    let mut counts = [Count::default(); 3];
    let mut counted = 0;
    for_each_field(decoder, record, |decoder, id, shape| {
        counted += usize::from(matches!(id, 504..=506 | 512..=514));
        match (id, shape) {
            (500, _) => manifest.path = decoder.string()?,
            (501, _) => manifest.length = decoder.long()?.try_into().ok()?,
            (502, _) => manifest.spec_id = decoder.long()?.try_into().ok()?,
            (503, _) => manifest.added_snapshot_id = decoder.long()?,
            (504..=506, _) => {
                counts[id as usize - 504].files = u32::try_from(decoder.long()?).ok()?.into();
            }
            (507, Shape::Array(item)) => {
                let summaries = manifest.partitions.insert(Vec::new());
                decoder.items(|d| read_summary(d, item).map(|summary| summaries.push(summary)))?;
            }
            (512..=514, _) => counts[id as usize - 512].rows = decoder.long()?,
            (515, _) => manifest.sequence_number = decoder.long()?,
            (516, _) => manifest.min_sequence_number = decoder.long()?,
            (517, _) => manifest.has_deletes = decoder.long()? != 0,
            (519, _) => manifest.key_metadata = Some(decoder.bytes()?.to_vec()),
            (520, _) => manifest.first_row_id = Some(decoder.long()?),
            _ => decoder.skip(shape)?,
        }
        Some(())
    })?;
    manifest.counts = (counted == 6).then_some(counts);
    (!manifest.path.is_empty()).then_some(manifest)
}

fn read_summary(decoder: &mut Decoder<'_>, record: &Shape) -> Option<FieldSummary> {
    let mut summary = FieldSummary::default();
    for_each_field(decoder, record, |decoder, id, shape| {
        match id {
            509 => summary.contains_null = decoder.fixed(1)? != [0],
            518 => summary.contains_nan = Some(decoder.fixed(1)? != [0]),
            510 => summary.lower = Some(decoder.bytes()?.to_vec()),
            511 => summary.upper = Some(decoder.bytes()?.to_vec()),
            _ => decoder.skip(shape)?,
        }
        Some(())
    })?;
    Some(summary)
}

/// Encodes the manifest list of `snapshot`. New manifests take the snapshot's sequence number.
/// `extra` has more entries for the file's header.
pub fn write_manifest_list(
    table: &TableMetadata,
    snapshot: &Snapshot,
    manifests: &[ManifestFile],
    extra: impl IntoIterator<Item = (&'static str, String)>,
) -> Result<Bytes> {
    let version = table.format_version();
    let parent = snapshot.parent_snapshot_id().map_or("null".to_owned(), |id| id.to_string());
    let mut header = vec![
        ("snapshot-id", snapshot.snapshot_id().to_string()),
        ("parent-snapshot-id", parent),
        ("format-version", (version as u8).to_string()),
    ];
    if version >= FormatVersion::V2 {
        header.push(("sequence-number", snapshot.sequence_number().to_string()));
    }
    header.extend(extra);
    let avro_schema = schema::manifest_list(version).to_string();
    let codec = Codec::for_manifests(table.properties())?;
    let mut writer = ContainerWriter::new(snapshot.manifest_list(), &avro_schema, &header, codec);
    for manifest in manifests {
        if version >= FormatVersion::V2 && manifest.counts.is_none() {
            return Err(Error::invalid(format!("{} has no file counts", manifest.path)));
        }
        writer.append_record(|out| {
            write_manifest_file(out, manifest, version, snapshot.sequence_number())
        })?;
    }
    writer.finish()
}

fn write_manifest_file(
    out: &mut Encoder,
    manifest: &ManifestFile,
    version: FormatVersion,
    sequence_number: i64,
) {
    let v2 = version >= FormatVersion::V2;
    out.bytes(manifest.path.as_bytes());
    out.long(manifest.length as i64);
    out.long(manifest.spec_id.into());
    if v2 {
        out.long(manifest.has_deletes.into());
        for number in [manifest.sequence_number, manifest.min_sequence_number] {
            out.long(if number == UNASSIGNED { sequence_number } else { number });
        }
    }
    out.long(manifest.added_snapshot_id);
    for index in 0..6 {
        let count =
            manifest.counts.map(|c| if index < 3 { c[index].files } else { c[index - 3].rows });
        if v2 { out.long(count.unwrap_or(0)) } else { out.optional(count, Encoder::long) }
    }
    out.optional(manifest.partitions.as_ref(), |out, summaries| {
        out.array(summaries, |out, summary| {
            out.boolean(summary.contains_null);
            out.optional(summary.contains_nan, Encoder::boolean);
            out.optional(summary.lower.as_deref(), Encoder::bytes);
            out.optional(summary.upper.as_deref(), Encoder::bytes);
        });
    });
    out.optional(manifest.key_metadata.as_deref(), Encoder::bytes);
    if version >= FormatVersion::V3 {
        out.optional(manifest.first_row_id, Encoder::long);
    }
}
