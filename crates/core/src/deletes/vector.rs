//! Deletion vectors, and the Puffin files that hold them.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::json;

use super::Positions;
use crate::avro::crc;
use crate::manifest::{Content, DataFile, FileFormat};
use crate::{Error, Result};

const PUFFIN_MAGIC: &[u8] = b"PFA1";
const VECTOR_MAGIC: &[u8] = &[0xd1, 0xd3, 0x39, 0x64];
/// The reserved field `_pos`, which Java names as the field of every vector.
const ROW_POSITION_ID: i32 = 2_147_483_645;

/// Decodes the blob of a deletion vector that should hold `count` positions.
pub fn read_vector(blob: &[u8], count: u64) -> Result<Positions> {
    let decode = || {
        let (length, rest) = blob.split_first_chunk::<4>()?;
        let (body, stored) = rest.split_last_chunk::<4>()?;
        let is_whole = u32::from_be_bytes(*length) as usize == body.len() && crc(body) == *stored;
        Positions::deserialize_from(body.strip_prefix(VECTOR_MAGIC).filter(|_| is_whole)?).ok()
    };
    let positions = decode().filter(|positions| positions.len() == count);
    positions.ok_or_else(|| Error::corrupt("a deletion vector is damaged"))
}

/// Encodes a Puffin file, to be stored at `path`, with a deletion vector for each data file.
/// Returns its bytes and a delete file entry for each vector.
pub fn write_vectors(
    path: &str,
    deletes: &[(DataFile, Arc<Positions>)],
) -> Result<(Bytes, Vec<DataFile>)> {
    let mut out = PUFFIN_MAGIC.to_vec();
    let mut entries = Vec::new();
    let mut blobs = Vec::new();
    for (data, positions) in deletes {
        let offset = out.len();
        let mut body = VECTOR_MAGIC.to_vec();
        positions.serialize_into(&mut body).map_err(Error::internal)?;
        out.extend(u32::try_from(body.len()).map_err(Error::internal)?.to_be_bytes());
        out.extend(&body);
        out.extend(crc(&body));
        blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [ROW_POSITION_ID],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": offset,
            "length": out.len() - offset,
            "properties": {
                "referenced-data-file": data.path,
                "cardinality": positions.len().to_string(),
            },
        }));
        entries.push(DataFile {
            content: Content::PositionDeletes,
            path: path.to_owned(),
            format: FileFormat::Puffin,
            spec_id: data.spec_id,
            partition: data.partition.clone(),
            record_count: positions.len(),
            referenced_data_file: Some(data.path.clone()),
            content_offset: Some(offset as i64),
            content_size: Some((out.len() - offset) as i64),
            ..DataFile::default()
        });
    }
    let writer = format!("calve {}", env!("CARGO_PKG_VERSION"));
    let footer = json!({"blobs": blobs, "properties": {"created-by": writer}}).to_string();
    let length = (footer.len() as u32).to_le_bytes();
    let flags = [0; 4];
    out.extend([PUFFIN_MAGIC, footer.as_bytes(), &length, &flags, PUFFIN_MAGIC].concat());
    entries.iter_mut().for_each(|entry| entry.size = out.len() as u64);
    Ok((out.into(), entries))
}
