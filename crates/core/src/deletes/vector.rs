//! Deletion vectors, and the Puffin files that hold them.

use bytes::Bytes;
use serde_json::json;

use super::Positions;
use crate::avro::crc;
use crate::manifest::{DataFile, FileFormat};
use crate::{Error, Result, puffin};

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
    let mut body = VECTOR_MAGIC.to_vec();
    positions.serialize_into(&mut body).map_err(Error::internal)?;
    let length = u32::try_from(body.len()).map_err(Error::internal)?.to_be_bytes();
    let blob = [&length, &body[..], &crc(&body)].concat();
    let description = json!({
        "type": "deletion-vector-v1",
        "fields": [ROW_POSITION_ID],
        "properties": {
            "referenced-data-file": entry.referenced_data_file,
            "cardinality": positions.len().to_string(),
        },
    });
    let file = puffin::write(&blob, description);
    (entry.format, entry.record_count) = (FileFormat::Puffin, positions.len());
    entry.content_offset = Some(puffin::BLOB_OFFSET as i64);
    entry.content_size = Some(blob.len() as i64);
    entry.size = file.len() as u64;
    Ok(file)
}
