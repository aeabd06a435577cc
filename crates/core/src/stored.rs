//! The JSON documents that Calve keeps in a table, or beside one.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The field that every version of a document has.
#[derive(Deserialize)]
pub(crate) struct Head {
    pub version: u32,
}

impl Head {
    pub fn check(&self, newest: u32) -> Result<()> {
        if (1..=newest).contains(&self.version) {
            return Ok(());
        }
        let found = self.version;
        Err(Error::unsupported(format!("it is of version {found}, which needs a newer Calve")))
    }
}

/// Reads a document of any version up to `newest`. A later version is refused by its number,
/// whatever its layout.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], newest: u32) -> Result<T> {
    serde_json::from_slice::<Head>(json).map_err(Error::corrupt)?.check(newest)?;
    serde_json::from_slice(json).map_err(Error::corrupt)
}

/// Compresses a document for [`parse_compressed`].
pub fn compress(json: &[u8]) -> Result<Vec<u8>> {
    zstd::bulk::compress(json, 1).map_err(Error::internal)
}

/// As [`parse`], for a document that is compressed with zstd.
pub fn parse_compressed<T: DeserializeOwned>(bytes: &[u8], newest: u32) -> Result<T> {
    parse(&zstd::decode_all(bytes).map_err(Error::corrupt)?, newest)
}
