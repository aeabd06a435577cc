//! Deletion vectors, and the Puffin files that hold them.

use bytes::Bytes;
use serde_json::json;

use super::Positions;
use crate::avro::crc;
use crate::manifest::{DataFile, FileFormat};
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

/// Encodes a Puffin file with one deletion vector, for the data file that `entry` references, and
/// fills in the rest of `entry`.
///
/// Vectors could share a file, but are replaced one by one. Java's incremental snapshot expiry deletes
/// the file of a replaced vector, whatever else that file holds.
pub fn write_vector(entry: &mut DataFile, positions: &Positions) -> Result<Bytes> {
    let mut out = PUFFIN_MAGIC.to_vec();
    let offset = out.len();
    let mut body = VECTOR_MAGIC.to_vec();
    positions.serialize_into(&mut body).map_err(Error::internal)?;
    out.extend(u32::try_from(body.len()).map_err(Error::internal)?.to_be_bytes());
    out.extend(&body);
    out.extend(crc(&body));
    let blob = json!({
        "type": "deletion-vector-v1",
        "fields": [ROW_POSITION_ID],
        "snapshot-id": -1,
        "sequence-number": -1,
        "offset": offset,
        "length": out.len() - offset,
        "properties": {
            "referenced-data-file": entry.referenced_data_file,
            "cardinality": positions.len().to_string(),
        },
    });
    (entry.format, entry.record_count) = (FileFormat::Puffin, positions.len());
    entry.content_offset = Some(offset as i64);
    entry.content_size = Some((out.len() - offset) as i64);
    let writer = format!("calve {}", env!("CARGO_PKG_VERSION"));
    let footer = json!({"blobs": [blob], "properties": {"created-by": writer}}).to_string();
    let length = (footer.len() as u32).to_le_bytes();
    let flags = [0; 4];
    out.extend([PUFFIN_MAGIC, footer.as_bytes(), &length, &flags, PUFFIN_MAGIC].concat());
    entry.size = out.len() as u64;
    Ok(out.into())
}
