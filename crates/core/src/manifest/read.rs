//! Decodes a manifest.

use bytes::Bytes;
use iceberg::spec::PartitionSpec;

use super::metrics::{LOWER, MAP_IDS};
use super::{Content, DataFile, FileFormat, ManifestEntry, ManifestFile, Status};
use crate::avro::{Container, Decoder, Field, Shape};
use crate::value::decimal_from_bytes;
use crate::{Error, Partition, Result, Value};

/// Calls `visit` with each entry of `manifest`, whose content is `bytes` and whose spec is `spec`.
pub fn read_manifest(
    bytes: &[u8],
    manifest: &ManifestFile,
    spec: &PartitionSpec,
    visit: impl FnMut(ManifestEntry),
) -> Result<()> {
    read_manifest_part(bytes, manifest, spec, (0, 1), visit)
}

/// Like [`read_manifest`], for one of several parts that can be decoded in parallel. Parts 0 to
/// `parts - 1` hold all the entries, in order.
pub fn read_manifest_part(
    bytes: &[u8],
    manifest: &ManifestFile,
    spec: &PartitionSpec,
    (part, parts): (usize, usize),
    mut visit: impl FnMut(ManifestEntry),
) -> Result<()> {
    let container = Container::open(bytes).map_err(|error| error.at(&manifest.path))?;
    let mut next_row_id = manifest.first_row_id;
    // Row ids are counted from the first entry, so with row ids the first part reads every entry.
    let parts = if next_row_id.is_some() { 1 } else { parts.max(1) };
    let read = container.for_each_record((part, parts), |decoder, block| {
        let mut entry = read_entry(decoder, &container.shape, block, manifest, spec)?;
        if entry.is_live() && entry.file.first_row_id.is_none() {
            entry.file.first_row_id = next_row_id;
            next_row_id = next_row_id.map(|id| id.saturating_add_unsigned(entry.file.record_count));
        }
        visit(entry);
        Some(())
    });
    let count = read.map_err(|error| error.at(&manifest.path))?;
    // A file cut at the end of a block is valid Avro, so only the count shows what is missing.
    match manifest.counts.map(|counts| counts.iter().map(|c| c.files).sum::<i64>()) {
        Some(expected) if count < expected => Err(Error::corrupt(format!(
            "{}: there are {count} entries, and the manifest list counts {expected}",
            manifest.path
        ))),
        _ => Ok(()),
    }
}

/// Calls `read` with the id and the shape of each field of a record that is not null.
#[inline]
pub(super) fn for_each_field<'a>(
    decoder: &mut Decoder<'a>,
    record: &Shape,
    mut read: impl FnMut(&mut Decoder<'a>, i64, &Shape) -> Option<()>,
) -> Option<()> {
    let Shape::Record(fields) = record else { return None };
    fields.iter().try_for_each(|field| match decoder.branch(&field.shape)? {
        Shape::Null => Some(()),
        shape => read(decoder, field.id, shape),
    })
}

fn read_entry(
    decoder: &mut Decoder<'_>,
    record: &Shape,
    block: &Bytes,
    manifest: &ManifestFile,
    spec: &PartitionSpec,
) -> Option<ManifestEntry> {
    let mut entry = ManifestEntry {
        snapshot_id: manifest.added_snapshot_id,
        sequence_number: manifest.sequence_number,
        ..ManifestEntry::default()
    };
    entry.file.spec_id = manifest.spec_id;
    for_each_field(decoder, record, |decoder, id, shape| {
        match id {
            0 => entry.status = pick(decoder, &[Status::Existing, Status::Added, Status::Deleted])?,
            1 => entry.snapshot_id = decoder.long()?,
            2 => read_file(decoder, shape, block, spec, &mut entry.file)?,
            3 => entry.sequence_number = decoder.long()?,
            4 => entry.file_sequence_number = Some(decoder.long()?),
            _ => decoder.skip(shape)?,
        }
        Some(())
    })?;
    if entry.status == Status::Added || manifest.sequence_number == 0 {
        entry.file_sequence_number.get_or_insert(manifest.sequence_number);
    }
    // A data file in a delete manifest, or the reverse, would be silently skipped, so it is
    // refused.
    let is_misfiled = manifest.has_deletes == (entry.file.content == Content::Data);
    (!entry.file.path.is_empty() && !is_misfiled).then_some(entry)
}

fn pick<T: Copy>(decoder: &mut Decoder<'_>, choices: &[T]) -> Option<T> {
    choices.get(usize::try_from(decoder.long()?).ok()?).copied()
}

fn read_file(
    decoder: &mut Decoder<'_>,
    record: &Shape,
    block: &Bytes,
    spec: &PartitionSpec,
    file: &mut DataFile,
) -> Option<()> {
    use {Content as C, FileFormat as F};
    for_each_field(decoder, record, |decoder, id, shape| {
        match id {
            134 => {
                file.content = pick(decoder, &[C::Data, C::PositionDeletes, C::EqualityDeletes])?
            }
            100 => file.path = decoder.string()?,
            101 => {
                let name = decoder.bytes()?;
                let mut formats = [F::Parquet, F::Orc, F::Avro, F::Puffin].into_iter();
                file.format = formats.find(|f| name.eq_ignore_ascii_case(f.name().as_bytes()))?;
            }
            102 => file.partition = read_partition(decoder, shape, spec)?,
            103 => file.record_count = decoder.long()?.try_into().ok()?,
            104 => file.size = decoder.long()?.try_into().ok()?,
            131 => file.key_metadata = Some(decoder.bytes()?.to_vec()),
            132 => decoder.items(|d| d.long().map(|offset| file.split_offsets.push(offset)))?,
            135 => decoder.items(|d| d.long().map(|id| file.equality_ids.push(id as i32)))?,
            140 => file.sort_order_id = Some(decoder.long()? as i32),
            142 => file.first_row_id = Some(decoder.long()?),
            143 => file.referenced_data_file = Some(decoder.string()?),
            144 => file.content_offset = Some(decoder.long()?),
            145 => file.content_size = Some(decoder.long()?),
            _ => match MAP_IDS.iter().position(|known| *known == id) {
                Some(map) => {
                    file.metrics.maps[map] = take_map(decoder, shape, block, map >= LOWER)?
                }
                None => decoder.skip(shape)?,
            },
        }
        Some(())
    })
}

/// Returns the encoded bytes of a metrics map. A map whose layout is not the spec's is dropped.
fn take_map(
    decoder: &mut Decoder<'_>,
    shape: &Shape,
    block: &Bytes,
    of_bytes: bool,
) -> Option<Bytes> {
    let start = decoder.0;
    let pair = match shape {
        Shape::Array(item) => {
            if let Shape::Record(pair) = &**item {
                &pair[..]
            } else {
                &[]
            }
        }
        _ => &[],
    };
    match (pair, of_bytes) {
        ([Field { shape: Shape::Long, .. }, Field { shape: Shape::Long, .. }], false) => {
            decoder.blocks(|decoder, count| decoder.skip_longs(2 * count))?;
        }
        (
            [Field { shape: Shape::Long, .. }, Field { shape: Shape::Bytes { len: None, .. }, .. }],
            true,
        ) => {
            decoder.items(|decoder| decoder.long().and_then(|_| decoder.bytes()).map(drop))?;
        }
        _ => return decoder.skip(shape).map(|()| Bytes::new()),
    }
    Some(block.slice_ref(&start[..start.len() - decoder.0.len()]))
}

/// Reads a partition tuple. Values are matched to the spec by field id, or by position where an
/// early v1 writer renumbered the fields.
fn read_partition(
    decoder: &mut Decoder<'_>,
    record: &Shape,
    spec: &PartitionSpec,
) -> Option<Partition> {
    let Shape::Record(fields) = record else { return None };
    let position =
        |field: &Field| spec.fields().iter().position(|f| i64::from(f.field_id) == field.id);
    let by_id = fields.iter().all(|field| position(field).is_some());
    let mut partition = vec![None; spec.fields().len()];
    for (index, field) in fields.iter().enumerate() {
        let value = read_value(decoder, &field.shape)?;
        if let Some(slot) = partition.get_mut(if by_id { position(field)? } else { index }) {
            *slot = value;
        }
    }
    Some(partition)
}

fn read_value(decoder: &mut Decoder<'_>, shape: &Shape) -> Option<Option<Value<'static>>> {
    Some(Some(match decoder.branch(shape)? {
        Shape::Null => return Some(None),
        Shape::Boolean => Value::Int((decoder.fixed(1)? != [0]).into()),
        Shape::Long => Value::Int(decoder.long()?),
        Shape::Float => Value::Float(f32::from_le_bytes(decoder.fixed(4)?.try_into().ok()?).into()),
        Shape::Double => Value::Float(f64::from_le_bytes(decoder.fixed(8)?.try_into().ok()?)),
        Shape::Bytes { len, logical } => {
            let bytes = if let Some(len) = len { decoder.fixed(*len) } else { decoder.bytes() }?;
            match (logical.as_str(), len) {
                ("decimal", _) => Value::Decimal(decimal_from_bytes(bytes)?),
                ("uuid", None) => Value::Bytes(
                    uuid::Uuid::try_parse_ascii(bytes).ok()?.as_bytes().to_vec().into(),
                ),
                _ => Value::Bytes(bytes.to_vec().into()),
            }
        }
        _ => return None,
    }))
}
