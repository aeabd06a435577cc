//! Writes one input that is held entirely in memory to a table's data files.

use std::io::Read;

use calve_core::evolve::ColumnNames;
use calve_core::manifest::DataFile;
use calve_core::{Error, Result};
use calve_decode::{Decoder, Format, Options, Splitter};
use calve_table::{Table, Writer};

/// Records in a text format, such as CSV or JSON.
pub struct Text {
    name: String,
    format: Format,
    bytes: Vec<u8>,
}

impl Text {
    /// Creates the input from `bytes`, which are UTF-8, or UTF-16 with a byte order mark. Errors
    /// refer to the input as `name`.
    pub fn new(name: &str, format: Format, bytes: &[u8]) -> Result<Self> {
        let mut text = Self { name: name.to_owned(), format, bytes: Vec::new() };
        let mut utf8 =
            encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).build(bytes);
        utf8.read_to_end(&mut text.bytes).map_err(Error::bad_input)?;
        Ok(text)
    }

    /// Writes the records with `writer`, which must be a writer of `table`, and returns the files.
    pub async fn write(mut self, table: &Table, mut writer: Writer) -> Result<Vec<DataFile>> {
        let schema = table.schema();
        let mut options = Options::default();
        options.column_names = ColumnNames::of(table.metadata(), schema).into();
        let chunk = Splitter::new(&self.name, self.format, &options, Some(schema))
            .finish(&mut self.bytes)?;
        let decoder = Decoder::new(schema, &options)?;
        let written = async {
            for part in decoder.split_chunk(chunk) {
                writer.write(decoder.decode(&part)?.batch).await?;
            }
            writer.finish().await
        };
        let files = written.await;
        if files.is_err() {
            writer.abort().await;
        }
        files
    }
}
