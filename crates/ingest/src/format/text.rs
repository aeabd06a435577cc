//! CSV, JSON, lines of text and Debezium's JSON events, from files, connections or messages.

use calve_core::{Error, Result};
use calve_decode::{Format, Labels};

use super::chunk::{Conversion, TextBatch, key_fields};
use super::{Check, DecodeTarget, Observation, OnBadRecord, RecordDecoder, VisitLabeled};
use crate::RawBatch;
use crate::batch::{ChangeBatch, Payload};
use crate::source::ReadRequest;

pub(super) struct TextDecoder {
    /// The format of messages. A chunk of a file knows its own.
    message_format: Format,
}

impl TextDecoder {
    pub fn new(message_format: Format) -> Self {
        Self { message_format }
    }

    fn text<'a>(&self, batch: &'a RawBatch, request: &ReadRequest) -> Result<TextBatch<'a>> {
        match &batch.payload {
            Payload::Text(chunk) => Ok(TextBatch::from_chunk(chunk)),
            Payload::Messages(messages) => {
                TextBatch::from_messages(messages, self.message_format, request, Conversion::None)
            }
            _ => Err(Error::internal("the batch is not text")),
        }
    }
}

impl RecordDecoder for TextDecoder {
    fn observe(
        &self,
        batch: &RawBatch,
        request: &ReadRequest,
        bad: OnBadRecord,
    ) -> Result<Observation> {
        let text = self.text(batch, request)?;
        let key_fields = match (&batch.payload, self.message_format) {
            (Payload::Messages(messages), Format::Debezium) => {
                key_fields(messages, Conversion::None)
            }
            _ => None,
        };
        Ok(Observation { key_fields, ..text.observe(&request.options, bad)? })
    }

    fn label(
        &self,
        batch: &RawBatch,
        request: &ReadRequest,
        labels: &Labels,
        visit: &mut VisitLabeled<'_>,
    ) -> Result<()> {
        self.text(batch, request)?.label(labels, &request.options, visit)
    }

    fn decode(
        &self,
        batch: &RawBatch,
        target: &DecodeTarget,
        check: Option<&Check<'_>>,
    ) -> Result<ChangeBatch> {
        self.text(batch, &target.request)?.decode(target, check)
    }
}
