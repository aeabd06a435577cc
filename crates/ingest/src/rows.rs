//! Reads a source as Arrow batches, with no table and no positions.

use std::sync::Arc;

use arrow_array::RecordBatch;
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::Schema;
use calve_core::schema::arrow_schema;
use calve_core::{Error, Result};
use calve_decode::Decoder;
use calve_table::Context;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

use crate::format::{DecodeTarget, OnBadRecord};
use crate::inference::{self, Sample, SourceColumns};
use crate::input::Input;
use crate::source::{Purpose, ReadRequest, SourceEvent, SourceStream};
use crate::{FolderFiles, FolderSpec, FormatSpec, RecordOptions, SourceSpec};

/// The rows of a source, for a query. They can be read as often as the source can.
#[derive(Clone)]
pub struct SourceRows(Arc<DecodeTarget>);

impl SourceRows {
    /// Finds the columns of `source`. Unless `records` has a schema, the source is read once to infer
    /// them. A column that is text in `destination`, the table that the rows are meant for, then
    /// stays text.
    pub async fn open(
        source: &SourceSpec,
        format: &FormatSpec,
        records: &RecordOptions,
        destination: Option<&Schema>,
        context: &Context,
    ) -> Result<Self> {
        let input = Arc::new(Input::new(source, format, records, context)?);
        let is_watched = matches!(
            source,
            SourceSpec::Folder(FolderSpec { files: FolderFiles::Watched { .. }, .. })
        );
        if format.has_changes() || is_watched {
            return Err(Error::unsupported("changes and watched folders can only go to a table"));
        }
        let columns = match input.stated_schema()? {
            Some(schema) => SourceColumns::Declared(schema),
            None => discover_columns(&input).await?.keeping_text_of(destination)?,
        };
        let payload = input.payload_schema(columns.schema())?;
        let converter = match &columns {
            SourceColumns::Declared(_) => Decoder::new(&payload, &input.options)?,
            SourceColumns::Inferred(inferred) => Decoder::inferred(inferred, &input.options)?,
        };
        let request = ReadRequest::new(Purpose::Scan, &input.options);
        Ok(Self(Arc::new(DecodeTarget {
            converter,
            schema: input.with_metadata_columns(columns.schema().clone())?,
            request: Arc::new(ReadRequest { schema: Some(payload), ..request }),
            input,
            continues_after_rejection: false,
            unmatched: None,
            has_merged_sources: false,
            follows_source_key: false,
        })))
    }

    /// The columns.
    pub fn schema(&self) -> &Schema {
        &self.0.schema
    }

    /// The size of the source in bytes, if it is known.
    pub fn size(&self) -> Option<u64> {
        self.0.input.capabilities.size
    }

    /// The rows, in order. A bad record is an error.
    pub fn batches(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let DecodeTarget { input, request, .. } = &*self.0;
        let source = SourceStream::start(input, request.clone(), &CancellationToken::new());
        let (rows, context) = (self.clone(), input.context.clone());
        let decode = move |event: Result<SourceEvent>| {
            let rows = rows.clone();
            context.run(move || rows.decode(&event?))
        };
        let decoded = source.map(decode).buffered(input.context.host().parallelism() + 1);
        decoded.try_filter_map(|rows| async { Ok(rows) }).boxed()
    }

    fn decode(&self, event: &SourceEvent) -> Result<Option<RecordBatch>> {
        let SourceEvent::Batch(batch) = event else { return Ok(None) };
        let decoded = self.0.decode(batch, None)?;
        if let Some(record) = decoded.rejected.into_iter().next() {
            return Err(record.error);
        }
        let Some(changes) = decoded.changes.first() else { return Ok(None) };
        conform(&changes.rows, &arrow_schema(self.schema())?, Matching::Name).map(Some)
    }
}

/// The columns that the input declares, or else the ones that all its records fit.
async fn discover_columns(input: &Arc<Input>) -> Result<SourceColumns> {
    let (options, stop) = (&input.options, CancellationToken::new());
    let request = Arc::new(ReadRequest::new(Purpose::Sample, options));
    let mut source = SourceStream::start(input, request, &stop);
    match inference::sample(&mut source, OnBadRecord::Fail, None).await {
        Ok(Sample { columns: declared @ SourceColumns::Declared(_), .. }) => Ok(declared),
        _ => {
            drop(source);
            let inference =
                inference::infer_from_all(input, options, OnBadRecord::Fail, &stop).await?;
            Ok(SourceColumns::Inferred(inference.finish(options)?.accept_untyped_columns()))
        }
    }
}
