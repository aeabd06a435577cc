//! Writes position deletes: a delete file for each data file, which from format v3 is a deletion vector.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use calve_core::deletes::{Positions, position_schema, write_vector};
use calve_core::encode::{FileAssembler, FileLayout, LeafRows, Scratch};
use calve_core::iceberg::spec::{FormatVersion, SortOrder};
use calve_core::manifest::{Content, DataFile};
use calve_core::schema::arrow_schema;
use calve_core::{Error, Result};
use futures::stream::{self, StreamExt};

use crate::Table;

const BATCH_ROWS: usize = 8192;
const FILES_AT_ONCE: usize = 32;

impl Table {
    /// Writes position deletes for the given positions of each data file. On failure, no file is
    /// left behind.
    pub(crate) async fn write_position_deletes(
        &self,
        mut deletes: Vec<(DataFile, Arc<Positions>)>,
    ) -> Result<Vec<DataFile>> {
        deletes.retain(|(_, positions)| !positions.is_empty());
        if deletes.is_empty() {
            return Ok(Vec::new());
        }
        let mut template = DataFile::default();
        template.content = Content::PositionDeletes;
        let is_vector = self.metadata().format_version() >= FormatVersion::V3;
        let schema = position_schema()?;
        let properties = self.metadata().properties().for_deletes();
        let layout = Arc::new(FileLayout::new(&schema, &SortOrder::unsorted_order(), &properties)?);
        let write = |(data, positions): (DataFile, Arc<Positions>)| {
            let (layout, mut template) = (layout.clone(), template.clone());
            async move {
                (template.spec_id, template.referenced_data_file) = (data.spec_id, Some(data.path));
                let extension = if is_vector { "puffin" } else { layout.extension() };
                let mut entry = self.new_file(&template, data.partition, extension)?;
                let encode = move || match is_vector {
                    true => write_vector(&mut entry, &positions).map(|bytes| (bytes, entry)),
                    false => encode(layout, entry, &positions),
                };
                let (bytes, entry) = self.context.run(encode).await?;
                self.with_retries(|| self.files().put(&entry.path, bytes.clone()))
                    .await
                    .map(|()| entry)
            }
        };
        let results: Vec<_> =
            stream::iter(deletes).map(write).buffered(FILES_AT_ONCE).collect().await;
        let written = Vec::from_iter(results.iter().flatten().cloned());
        match results.into_iter().find_map(Result::err) {
            None => Ok(written),
            Some(error) => {
                self.discard(written).await;
                Err(error)
            }
        }
    }
}

fn encode(
    layout: Arc<FileLayout>,
    mut entry: DataFile,
    positions: &Positions,
) -> Result<(Bytes, DataFile)> {
    let schema = arrow_schema(&position_schema()?)?;
    let path = entry.referenced_data_file.clone().unwrap_or_default();
    let mut encoders = layout.encoders();
    let mut scratch = Scratch::default();
    let mut left = positions.iter().peekable();
    while left.peek().is_some() {
        let numbers = Int64Array::from_iter_values(Vec::from_iter(
            left.by_ref().take(BATCH_ROWS).map(|at| at as i64),
        ));
        let rows = Vec::from_iter(0..numbers.len() as u32);
        let paths = StringArray::from_iter_values(rows.iter().map(|_| &path));
        let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(paths), Arc::new(numbers)]);
        for (encoder, leaf) in
            encoders.iter_mut().zip(LeafRows::of(&batch.map_err(Error::internal)?))
        {
            encoder.append(&leaf, &rows, usize::MAX, &mut scratch)?;
        }
    }
    let chunks = encoders.into_iter().map(|encoder| encoder.finish(&mut scratch));
    let mut assembler = FileAssembler::new(layout);
    let mut parts = assembler.row_group(positions.len(), chunks.collect::<Result<_>>()?)?;
    parts.push(assembler.finish(&mut entry)?);
    Ok((parts.concat().into(), entry))
}
