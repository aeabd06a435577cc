//! Formats: how a source's bytes become changes to a table.
//!
//! A file or a connection is first *framed* into batches of whole records, on the source's thread.
//! Messages and typed rows need no framing. A [`RecordDecoder`] then decodes each batch on one of
//! the host's workers.

mod bytes;
mod chunk;
mod confluent;
mod dependents;
mod framing;
mod proto;
#[cfg(feature = "kafka")]
mod registry;
mod rows;
mod source_key;
mod typing;

use std::sync::Arc;

use async_trait::async_trait;
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::{Error, Result};
use calve_decode::{Decoder, Inference, LabeledRecord, Labels};
pub(crate) use framing::{ByteInput, Framer, path_columns_note};
pub(crate) use rows::reject_row;

use crate::batch::{ChangeBatch, Changes, DeclaredColumns, Payload, RejectedRecord};
use crate::input::Input;
use crate::source::{ReadRequest, SourceLink};
use crate::{FormatSpec, RawBatch};

/// Decodes one format. It does not know where the bytes came from, or where the rows go.
///
/// What becomes of a record must depend only on the record and the target: a batch may be cut
/// anywhere, and is decoded again after a change of schema.
#[async_trait]
pub(crate) trait RecordDecoder: Send + Sync {
    /// Fetches the schemas that `batch` refers to. The driver calls this for each batch in order,
    /// before any other method sees the batch, so those methods need no I/O.
    async fn fetch_schemas(&self, _batch: &RawBatch, _link: &SourceLink) -> Result<()> {
        Ok(())
    }

    /// The columns of each schema that `batch` was written with. This must be quick.
    fn declared_columns(&self, _batch: &RawBatch) -> Vec<DeclaredColumns> {
        Vec::new()
    }

    /// What the records of `batch` show of their columns.
    fn observe(
        &self,
        batch: &RawBatch,
        request: &ReadRequest,
        bad: OnBadRecord,
    ) -> Result<Observation>;

    /// Calls `visit` with each record of `batch` and the values that choose its table, until `visit`
    /// returns false. A message comes as it was sent, whatever was made of it to find the values.
    fn label(
        &self,
        _batch: &RawBatch,
        _request: &ReadRequest,
        _labels: &Labels,
        _visit: &mut VisitLabeled<'_>,
    ) -> Result<()> {
        Err(Error::internal("the batch has no records in bytes"))
    }

    /// The changes that `batch` makes. A record for which `check` fails is rejected too. Fails if
    /// no record of the input can be read, as when a header has an unknown column.
    fn decode(
        &self,
        batch: &RawBatch,
        target: &DecodeTarget,
        check: Option<&Check<'_>>,
    ) -> Result<ChangeBatch>;
}

/// A test that some changes can be written. It may see a record more than once.
pub(crate) type Check<'a> = dyn Fn(&Changes) -> Result<()> + 'a;

pub(crate) type VisitLabeled<'a> =
    dyn FnMut(Result<LabeledRecord<'_>, RejectedRecord>) -> bool + 'a;

/// What inference does with a record that cannot be parsed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnBadRecord {
    Fail,
    Skip,
}

/// What some records show of their columns.
#[derive(Default)]
pub(crate) struct Observation {
    /// The types that the values suggest.
    pub inference: Inference,
    /// The columns of each schema that the records carry inside them or refer to.
    pub embedded_columns: Vec<Vec<NestedFieldRef>>,
    /// The fields of the messages' keys, if the records are change events.
    pub key_fields: Option<Vec<String>>,
}

/// The columns that records are decoded into.
pub(crate) struct DecodeTarget {
    /// Converts values to the columns that the records fill.
    pub converter: Decoder,
    /// Those columns, and also the ones that the messages' metadata fills.
    pub schema: Schema,
    pub request: Arc<ReadRequest>,
    pub input: Arc<Input>,
    /// Whether decoding goes on after a rejected record.
    pub continues_after_rejection: bool,
    /// A record that an earlier reading found to need a row which the table lacks.
    pub unmatched: Option<RejectedRecord>,
    /// Whether the table has had events of several source tables.
    pub has_merged_sources: bool,
    /// Whether the table's key is meant to be that of the messages.
    pub follows_source_key: bool,
}

/// The decoders of a job.
pub(crate) struct Decoders {
    /// The decoder of the job's format, for the batches that are not typed rows already.
    bytes: bytes::BytesDecoder,
}

impl Decoders {
    pub fn new(format: &FormatSpec) -> Result<Self> {
        Ok(Self { bytes: bytes::BytesDecoder::new(format)? })
    }

    /// The decoder for `batch`. One folder may hold both text and Parquet.
    pub fn of(&self, batch: &RawBatch) -> &dyn RecordDecoder {
        match batch.payload {
            Payload::Text(_) | Payload::Messages(_) => &self.bytes,
            Payload::Rows(_) | Payload::Columns(_) | Payload::Rejected(_) | Payload::Empty => {
                &rows::RowDecoder
            }
        }
    }
}

impl DecodeTarget {
    /// Decodes `batch` with the decoder of its format.
    pub fn decode(&self, batch: &RawBatch, check: Option<&Check<'_>>) -> Result<ChangeBatch> {
        self.input.decoders.of(batch).decode(batch, self, check)
    }

    /// Splits `batch` into batches that each decode to a few megabytes. Short records of a wide
    /// table grow a thousandfold when their nulls are filled in.
    pub fn split(&self, batch: RawBatch) -> Vec<RawBatch> {
        match batch.payload {
            Payload::Text(chunk) if batch.letters.is_none() => {
                let parts = self.converter.split_chunk(chunk).into_iter();
                parts.map(|part| Payload::Text(part).into()).collect()
            }
            _ => vec![batch],
        }
    }
}
