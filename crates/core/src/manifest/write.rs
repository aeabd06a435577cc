//! Encodes a manifest, and summarizes it for the manifest list.

use bytes::Bytes;
use iceberg::spec::{FormatVersion, PrimitiveType};
use serde_json::json;

use super::list::{Count, FieldSummary};
use super::{Content, DataFile, ManifestEntry, ManifestFile, Status, UNASSIGNED, schema};
use crate::avro::{Codec, ContainerWriter, Encoder};
use crate::value::{canonicalize_nan, decimal_width};
use crate::{Error, Result, TableMetadata, Value};

/// Encodes a manifest of `entries` for snapshot `snapshot_id` of `table`, to be stored at `path`.
/// Returns its bytes and its entry for the manifest list.
///
/// The entries must share one spec, and be all data or all deletes.
pub fn write_manifest(
    table: &TableMetadata,
    path: String,
    snapshot_id: i64,
    entries: &[ManifestEntry],
) -> Result<(Bytes, ManifestFile)> {
    let kind = |entry: &ManifestEntry| (entry.file.spec_id, entry.file.content != Content::Data);
    let (spec_id, has_deletes) = entries.first().map_or((table.spec().spec_id(), false), kind);
    let spec = table.spec_by_id(spec_id)?;
    if !table.can_write_manifests(spec_id) {
        return Err(Error::unsupported(format!(
            "partition spec {spec_id} has a transform that Calve does not know, so it cannot change which of those files the table has"
        )));
    }
    let types = table.partition_types(spec)?;
    if entries
        .iter()
        .any(|e| kind(e) != (spec_id, has_deletes) || e.file.partition.len() != types.len())
    {
        return Err(Error::invalid("the files of a manifest must be of one kind and one spec"));
    }
    let version = table.format_version();
    let mut header = vec![
        ("schema", table.schema_as_stored().to_owned()),
        ("schema-id", table.schema().schema_id().to_string()),
        ("partition-spec", json!(spec.fields()).to_string()),
        ("partition-spec-id", spec_id.to_string()),
        ("format-version", (version as u8).to_string()),
    ];
    if version >= FormatVersion::V2 {
        header.push(("content", if has_deletes { "deletes" } else { "data" }.to_owned()));
    }
    let avro_schema = schema::manifest(version, spec, &types).to_string();
    let codec = Codec::for_manifests(table.properties())?;
    let mut writer = ContainerWriter::new(&path, &avro_schema, &header, codec);
    let mut counts = [Count::default(); 3];
    for entry in entries {
        writer.append_record(|encoder| write_entry(encoder, entry, version, &types))?;
        let count = &mut counts[ManifestFile::count_index(entry.status)];
        count.files += 1;
        count.rows += entry.file.record_count as i64;
    }
    let bytes = writer.finish()?;
    let assigned = entries.iter().filter(|e| e.is_live() && e.sequence_number != UNASSIGNED);
    let manifest = ManifestFile {
        path,
        length: bytes.len() as u64,
        spec_id,
        has_deletes,
        sequence_number: UNASSIGNED,
        min_sequence_number: assigned
            .map(|entry| entry.sequence_number)
            .min()
            .unwrap_or(UNASSIGNED),
        added_snapshot_id: snapshot_id,
        counts: Some(counts),
        partitions: types
            .iter()
            .enumerate()
            .map(|(index, ty)| summarize(entries, index, ty))
            .collect(),
        key_metadata: None,
        first_row_id: None,
    };
    Ok((bytes, manifest))
}

/// Returns the summary of one partition field, or `None` if engines would read its bounds
/// differently. A summary without bounds means that every value is null, so in that case the
/// manifest gets no summaries at all.
fn summarize(entries: &[ManifestEntry], index: usize, ty: &PrimitiveType) -> Option<FieldSummary> {
    let all = || entries.iter().map(|entry| entry.file.partition[index].as_ref());
    let values = || all().flatten().filter(|value| !value.is_nan());
    let (lower, upper) =
        (values().min_by(|a, b| a.total_cmp(b)), values().max_by(|a, b| a.total_cmp(b)));
    if *ty == PrimitiveType::Uuid {
        // Java orders a UUID as two signed numbers.
        let signed = |value: &&Value<'_>| {
            let mut bytes = value.to_bytes(ty);
            bytes.iter_mut().step_by(8).for_each(|byte| *byte ^= 0x80);
            bytes
        };
        ((values().min_by_key(signed), values().max_by_key(signed)) == (lower, upper))
            .then_some(())?;
    }
    Some(FieldSummary {
        contains_null: all().any(|value| value.is_none()),
        contains_nan: Some(all().flatten().any(Value::is_nan)),
        lower: lower.map(|value| value.to_bytes(ty)),
        upper: upper.map(|value| value.to_bytes(ty)),
    })
}

fn write_entry(
    out: &mut Encoder,
    entry: &ManifestEntry,
    version: FormatVersion,
    types: &[PrimitiveType],
) {
    out.long(match entry.status {
        Status::Existing => 0,
        Status::Added => 1,
        Status::Deleted => 2,
    });
    if version == FormatVersion::V1 {
        out.long(entry.snapshot_id);
    } else {
        out.optional(Some(entry.snapshot_id), Encoder::long);
        for number in [Some(entry.sequence_number), entry.file_sequence_number] {
            out.optional(number.filter(|number| *number != UNASSIGNED), Encoder::long);
        }
    }
    write_file(out, &entry.file, version, types);
}

fn write_file(out: &mut Encoder, file: &DataFile, version: FormatVersion, types: &[PrimitiveType]) {
    let (v2, v3) = (version >= FormatVersion::V2, version >= FormatVersion::V3);
    if v2 {
        out.long(file.content as i64);
    }
    out.bytes(file.path.as_bytes());
    out.bytes(file.format.name().as_bytes());
    for (value, ty) in file.partition.iter().zip(types) {
        out.optional(value.as_ref(), |out, value| write_value(out, value, ty));
    }
    out.long(file.record_count as i64);
    out.long(file.size as i64);
    if !v2 {
        // The block size is required in v1, and ignored by every reader.
        out.long(64 << 20);
    }
    for map in &file.metrics.maps {
        out.optional((!map.is_empty()).then_some(&map[..]), Encoder::fixed);
    }
    out.optional(file.key_metadata.as_deref(), Encoder::bytes);
    write_numbers(out, &file.split_offsets);
    if v2 {
        write_numbers(out, &file.equality_ids);
    }
    out.optional(file.sort_order_id.map(i64::from), Encoder::long);
    if v3 {
        out.optional(file.first_row_id, Encoder::long);
    }
    if v2 {
        out.optional(file.referenced_data_file.as_deref().map(str::as_bytes), Encoder::bytes);
    }
    if v3 {
        out.optional(file.content_offset, Encoder::long);
        out.optional(file.content_size, Encoder::long);
    }
}

fn write_numbers<T: Copy + Into<i64>>(out: &mut Encoder, numbers: &[T]) {
    let numbers = Some(numbers).filter(|numbers| !numbers.is_empty());
    out.optional(numbers, |out, numbers| out.array(numbers, |out, n| out.long((*n).into())));
}

fn write_value(out: &mut Encoder, value: &Value<'_>, ty: &PrimitiveType) {
    match (value, ty) {
        (Value::Int(v), PrimitiveType::Boolean) => out.boolean(*v != 0),
        (Value::Int(v), _) => out.long(*v),
        (Value::Float(v), _) => out.fixed(&Value::Float(canonicalize_nan(*v)).to_bytes(ty)),
        (Value::Decimal(v), PrimitiveType::Decimal { precision, .. }) => {
            out.fixed(&v.to_be_bytes()[16 - decimal_width(*precision)..]);
        }
        (_, PrimitiveType::Uuid | PrimitiveType::Fixed(_)) => out.fixed(&value.to_bytes(ty)),
        _ => out.bytes(&value.to_bytes(ty)),
    }
}
