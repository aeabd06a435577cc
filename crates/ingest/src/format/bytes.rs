//! Records in bytes: text from files, connections or messages, and typed messages.

use async_trait::async_trait;
use calve_core::{Error, Result};
use calve_decode::{Format, Labels};

use super::chunk::ChunkBatch;
use super::typing::Schemas;
use super::{Check, DecodeTarget, Observation, OnBadRecord, RecordDecoder, VisitLabeled};
use crate::batch::{ChangeBatch, Payload};
use crate::source::ReadRequest;
use crate::{FormatSpec, ProtobufSpec, RawBatch};

pub(super) struct BytesDecoder {
    /// The format of messages that are text. A chunk of a file knows its own.
    message_format: Format,
    schemas: Schemas,
}

impl BytesDecoder {
    pub fn new(format: &FormatSpec) -> Result<Self> {
        let message_format = format.text_format().unwrap_or(Format::Json);
        let schemas = match (format, format.registry()) {
            (FormatSpec::Protobuf(ProtobufSpec::File { path, message }), _) => {
                Schemas::Fixed(super::proto::load(path, message.as_deref())?)
            }
            #[cfg(feature = "kafka")]
            (_, Some(spec)) => {
                let registry = super::registry::Registry::new(spec, format.has_changes())?;
                Schemas::Registry(registry, format.text_format().is_some())
            }
            #[cfg(not(feature = "kafka"))]
            (_, Some(_)) => {
                return Err(Error::invalid("this build has no support for a schema registry"));
            }
            (_, None) => Schemas::Text(matches!(message_format, Format::Json | Format::Debezium)),
        };
        Ok(Self { message_format, schemas })
    }

    fn chunk<'a>(&self, batch: &'a RawBatch, request: &ReadRequest) -> Result<ChunkBatch<'a>> {
        match &batch.payload {
            Payload::Text(chunk) => Ok(ChunkBatch::from_chunk(chunk)),
            Payload::Messages(messages) => {
                ChunkBatch::from_messages(messages, self.message_format, request, &self.schemas)
            }
            _ => Err(Error::internal("the batch has no records in bytes")),
        }
    }
}

#[async_trait]
impl RecordDecoder for BytesDecoder {
    #[cfg(feature = "kafka")]
    async fn fetch_schemas(
        &self,
        batch: &RawBatch,
        link: &crate::source::SourceLink,
    ) -> Result<()> {
        match (&self.schemas, &batch.payload) {
            (Schemas::Registry(registry, _), Payload::Messages(messages)) => {
                registry.fetch_all(messages, link).await
            }
            _ => Ok(()),
        }
    }

    fn observe(
        &self,
        batch: &RawBatch,
        request: &ReadRequest,
        bad: OnBadRecord,
    ) -> Result<Observation> {
        self.chunk(batch, request)?.observe(request, bad)
    }

    fn label(
        &self,
        batch: &RawBatch,
        request: &ReadRequest,
        labels: &Labels,
        visit: &mut VisitLabeled<'_>,
    ) -> Result<()> {
        self.chunk(batch, request)?.label(labels, &request.options, visit)
    }

    fn decode(
        &self,
        batch: &RawBatch,
        target: &DecodeTarget,
        check: Option<&Check<'_>>,
    ) -> Result<ChangeBatch> {
        self.chunk(batch, &target.request)?.decode(target, check)
    }
}
