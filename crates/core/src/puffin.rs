//! Puffin files that hold one blob.

use bytes::Bytes;
use serde_json::json;

use crate::{Error, Result};

const MAGIC: &[u8] = b"PFA1";

/// Where the blob starts in its file.
pub const BLOB_OFFSET: usize = MAGIC.len();

/// Encodes a file with `blob`. `description` has the blob's type, fields and properties.
pub fn write(blob: &[u8], mut description: serde_json::Value) -> Bytes {
    description["snapshot-id"] = json!(-1);
    description["sequence-number"] = json!(-1);
    description["offset"] = json!(BLOB_OFFSET);
    description["length"] = json!(blob.len());
    let writer = format!("calve {}", env!("CARGO_PKG_VERSION"));
    let footer = json!({"blobs": [description], "properties": {"created-by": writer}}).to_string();
    let length = (footer.len() as u32).to_le_bytes();
    let flags = [0; 4];
    [MAGIC, blob, MAGIC, footer.as_bytes(), &length, &flags, MAGIC].concat().into()
}

/// The blob of a file that [`write`] has encoded.
pub fn read(file: &[u8]) -> Result<&[u8]> {
    let blob = || {
        let rest = file.strip_prefix(MAGIC)?.strip_suffix(MAGIC)?;
        let (rest, length) = rest.split_last_chunk::<4>()?.0.split_last_chunk::<4>()?;
        rest[..rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?].strip_suffix(MAGIC)
    };
    blob().ok_or_else(|| Error::corrupt("the Puffin file is damaged or cut short"))
}
