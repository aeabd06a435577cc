//! Avro messages in Confluent's framing: a zero byte, a schema id, and the record.
//!
//! Each record is converted to JSON, so that it meets the table by the same rules as other input.

mod connect;
mod json;
mod registry;

use std::collections::BTreeSet;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use calve_core::{Error, Result};
use calve_decode::{Format, Labels};
use registry::{Registry, Schemas};

use super::chunk::{Conversion, TextBatch, key_fields};
use super::{Check, DecodeTarget, Observation, OnBadRecord, RecordDecoder, VisitLabeled};
use crate::batch::{ChangeBatch, DeclaredColumns, MessageBatch, Payload};
use crate::source::{Purpose, ReadRequest, SourceLink};
use crate::{RawBatch, RegistrySpec};

pub(super) struct AvroDecoder {
    registry: Registry,
    is_debezium: bool,
}

/// The schema id and the record in `payload`, if it has Confluent's framing.
fn unframe(payload: &[u8]) -> Option<(u32, &[u8])> {
    let &[0, a, b, c, d, ref record @ ..] = payload else { return None };
    Some((u32::from_be_bytes([a, b, c, d]), record))
}

fn messages_of(batch: &RawBatch) -> Result<&MessageBatch> {
    match &batch.payload {
        Payload::Messages(messages) => Ok(messages),
        _ => Err(Error::internal("Avro input is not messages")),
    }
}

/// The distinct schema ids of the messages that have a value, in order.
fn value_schema_ids(messages: &MessageBatch) -> Vec<u32> {
    let values = (0..messages.len()).filter(|index| !messages.is_tombstone(*index));
    let mut seen = BTreeSet::new();
    let ids = values.filter_map(|index| Some(unframe(messages.payload(index))?.0));
    ids.filter(|id| seen.insert(*id)).collect()
}

impl AvroDecoder {
    pub fn new(registry: &RegistrySpec, is_debezium: bool) -> Result<Self> {
        Ok(Self { registry: Registry::new(registry, is_debezium)?, is_debezium })
    }

    fn text<'a>(&self, messages: &'a MessageBatch, request: &ReadRequest) -> Result<TextBatch<'a>> {
        let format = if self.is_debezium { Format::Debezium } else { Format::Json };
        let schemas = self.registry.schemas();
        let convert = |payload: &[u8], is_key, text: &mut Vec<u8>| {
            write_json(&schemas, payload, is_key, text)
        };
        TextBatch::from_messages(messages, format, request, Conversion::Each(&convert))
    }
}

/// Appends a message's value or key to `text`. A key that does not start with a zero byte is not
/// Avro, and is taken as it is.
fn write_json(schemas: &Schemas, payload: &[u8], is_key: bool, text: &mut Vec<u8>) -> Result<()> {
    if is_key && !payload.starts_with(&[0]) {
        text.extend_from_slice(payload);
        return Ok(());
    }
    let (id, record) = unframe(payload).ok_or_else(|| {
        Error::bad_input("the message does not start with a zero byte and a schema id")
    })?;
    let fetched = schemas.get(&id).ok_or_else(|| Error::internal("a schema was not fetched"))?;
    let writer = fetched.as_ref().as_ref().map_err(Error::clone)?;
    let Some(envelope) = &writer.envelope else {
        return json::to_json(&writer.schema, record, hex::encode, text);
    };
    text.extend_from_slice(envelope.as_bytes());
    json::to_json(&writer.schema, record, |bytes| BASE64.encode(bytes), text)?;
    text.push(b'}');
    Ok(())
}

#[async_trait]
impl RecordDecoder for AvroDecoder {
    async fn fetch_schemas(&self, batch: &RawBatch, link: &SourceLink) -> Result<()> {
        let messages = messages_of(batch)?;
        let mut ids = value_schema_ids(messages);
        let keys: Vec<&[u8]> = match link.request.purpose {
            Purpose::Sample if self.is_debezium => {
                (0..messages.len()).filter_map(|index| messages.key(index)).collect()
            }
            _ if link.request.decodes_keys() => {
                messages.tombstones.iter().map(|index| messages.payload(*index as usize)).collect()
            }
            _ => Vec::new(),
        };
        ids.extend(BTreeSet::from_iter(keys.into_iter().filter_map(|key| Some(unframe(key)?.0))));
        for id in ids {
            self.registry.fetch(id, link).await?;
        }
        Ok(())
    }

    /// The JSON repeats each field's name, and for Debezium also the field's schema. These limits
    /// keep it to about the size of a batch of text.
    fn max_values(&self) -> usize {
        if self.is_debezium { 1 << 11 } else { 1 << 15 }
    }

    fn declared_columns(&self, batch: &RawBatch) -> Vec<DeclaredColumns> {
        let (Payload::Messages(messages), false) = (&batch.payload, self.is_debezium) else {
            return Vec::new();
        };
        let schemas = self.registry.schemas();
        let columns = |id| Some(schemas.get(&id)?.as_ref().as_ref().ok()?.columns.clone());
        value_schema_ids(messages).into_iter().filter_map(columns).collect()
    }

    fn observe(
        &self,
        batch: &RawBatch,
        request: &ReadRequest,
        bad: OnBadRecord,
    ) -> Result<Observation> {
        let messages = messages_of(batch)?;
        let text = self.text(messages, request)?;
        let schemas = self.registry.schemas();
        let convert = |payload: &[u8], is_key, text: &mut Vec<u8>| {
            write_json(&schemas, payload, is_key, text)
        };
        let key_fields =
            self.is_debezium.then(|| key_fields(messages, Conversion::Each(&convert))).flatten();
        Ok(Observation { key_fields, ..text.observe(&request.options, bad)? })
    }

    fn label(
        &self,
        batch: &RawBatch,
        request: &ReadRequest,
        labels: &Labels,
        visit: &mut VisitLabeled<'_>,
    ) -> Result<()> {
        self.text(messages_of(batch)?, request)?.label(labels, &request.options, visit)
    }

    fn decode(
        &self,
        batch: &RawBatch,
        target: &DecodeTarget,
        check: Option<&Check<'_>>,
    ) -> Result<ChangeBatch> {
        self.text(messages_of(batch)?, &target.request)?.decode(target, check)
    }
}
