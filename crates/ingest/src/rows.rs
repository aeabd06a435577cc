//! Reads a job's sources as batches, with no table and no positions.

use std::sync::Arc;

use arrow_array::RecordBatch;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::schema::arrow_schema;
use calve_core::{Error, Result};
use calve_decode::Decoder;
use calve_table::Context;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::Ingest;
use crate::pipeline::Letter;
use crate::read::{Piece, Purpose, Reader};
use crate::schema::{self, Found};

/// The rows of some sources. They can be read as often as the sources can.
#[derive(Clone)]
pub struct SourceRows {
    job: Ingest,
    schema: Arc<Schema>,
    payload: Arc<Schema>,
    decoder: Arc<Decoder>,
}

impl Ingest {
    /// The rows of the sources. Without a [`schema`](Self::schema), they are read once to infer it.
    /// A column that is text in `like`, the table that they are meant for, then stays text.
    pub async fn rows(&self, like: Option<&Schema>, context: &Context) -> Result<SourceRows> {
        self.check()?;
        if self.is_debezium() || self.is_watching() {
            return Err(Error::unsupported("changes and watched folders can only go to a table"));
        }
        let found = match self.stated_schema()? {
            Some(schema) => Found::Stated(schema),
            None => {
                let mut reader = Reader::start(self, Purpose::Sample, None, context.memory())?;
                match schema::from_start(self, &mut reader).await {
                    Ok(stated @ Found::Stated(_)) => stated,
                    _ => {
                        let whole = schema::of_everything(self, context).await?;
                        Found::Inferred(whole.finish(&self.options)?.settled()).like(like)?
                    }
                }
            }
        };
        let payload = self.payload_schema(found.schema())?;
        let decoder = Arc::new(match &found {
            Found::Stated(_) => Decoder::new(&payload, &self.decode_options(None))?,
            Found::Inferred(inferred) => Decoder::inferred(inferred, &self.options)?,
        });
        let schema = Arc::new(found.schema().clone());
        Ok(SourceRows { job: self.clone(), schema, payload, decoder })
    }
}

impl SourceRows {
    /// The columns.
    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// The size of the sources in bytes, where it is known.
    pub fn size(&self) -> Option<u64> {
        self.job.total_bytes()
    }

    /// The rows, in order. A bad record is an error.
    pub fn batches(&self, context: &Context) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let payload = Some(self.payload.clone());
        let reader = Reader::start(&self.job, Purpose::Look, payload, context.memory())?;
        let pieces =
            stream::unfold(reader, |mut reader| async { Some((reader.next().await?, reader)) });
        let (rows, context) = (Arc::new(self.clone()), context.clone());
        let ahead = context.host().parallelism() + 1;
        let decode = move |piece: Result<Piece>| {
            let rows = rows.clone();
            context.run(move || rows.decode(&piece?))
        };
        Ok(pieces.map(decode).buffered(ahead).try_filter_map(|rows| async { Ok(rows) }).boxed())
    }

    fn decode(&self, piece: &Piece) -> Result<Option<RecordBatch>> {
        if let Piece::Rows(rows) = piece {
            return self.decoder.conform(&rows.batch).map(Some).map_err(|e| e.at(rows.place()));
        }
        let Some(chunk) = piece.chunk() else { return Ok(None) };
        let decoded = self.decoder.decode(chunk).map_err(|bad| Letter::new(piece, bad).error)?;
        let Piece::Messages(messages) = piece else { return Ok(Some(decoded.batch)) };
        let batch = match self.job.kafka.with_metadata {
            true => messages.with_metadata(&decoded.batch, &decoded.messages, &self.schema)?,
            false => decoded.batch,
        };
        conform(&batch, &arrow_schema(&self.schema)?, Matching::Name).map(Some)
    }
}
