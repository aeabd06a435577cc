//! The JSON documents that Calve keeps in a table, or beside one.

use serde::Deserialize;

use crate::{Error, Result};

/// The field that every version of a document has.
#[derive(Deserialize)]
pub(crate) struct Head {
    version: u32,
}

impl Head {
    pub fn check(&self, version: u32) -> Result<()> {
        if self.version == version {
            return Ok(());
        }
        let found = self.version;
        Err(Error::unsupported(format!("it is of version {found}, which needs a newer Calve")))
    }
}

/// Reads a document that must be of `version`. Any other version is refused by its number, whatever
/// its layout.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a [u8], version: u32) -> Result<T> {
    serde_json::from_slice::<Head>(json).map_err(Error::corrupt)?.check(version)?;
    serde_json::from_slice(json).map_err(Error::corrupt)
}
