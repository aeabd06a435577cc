//! Passes a batch through `calve-decode` as one chunk of text, and traces each result back to its
//! line or its message.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use calve_core::{Error, Result};
use calve_decode::{
    BadRecord, Chunk, Decoded, Format, Inference, Labels, MAX_RECORD_BYTES, Options,
};

use super::{Check, DecodeTarget, Observation, OnBadRecord, VisitLabeled};
use crate::batch::{ChangeBatch, Changes, Deletes, MessageBatch, RejectedRecord};
use crate::source::ReadRequest;

/// Stands in the chunk for a message that is already rejected. It is not UTF-8, so it fails to
/// decode in every format.
const REJECTED: &[u8] = b"\xff";

/// Appends to its last argument the text of a message's value or, if its second argument is true,
/// of a tombstone's key.
pub(super) type Convert<'a> = dyn Fn(&[u8], bool, &mut Vec<u8>) -> Result<()> + 'a;

/// What must be done to messages to make them text.
#[derive(Clone, Copy)]
pub(super) enum Conversion<'a> {
    None,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    Each(&'a Convert<'a>),
}

impl Conversion<'_> {
    fn write(self, payload: &[u8], is_key: bool, text: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::None => text.extend_from_slice(payload),
            Self::Each(convert) => convert(payload, is_key, text)?,
        }
        Ok(())
    }
}

pub(super) struct TextBatch<'a> {
    chunk: Cow<'a, Chunk>,
    /// The messages that the chunk was made from, if it was.
    messages: Option<&'a MessageBatch>,
    /// Why some of the messages were rejected before they were decoded, by index.
    failures: BTreeMap<usize, Error>,
}

impl<'a> TextBatch<'a> {
    pub fn from_chunk(chunk: &'a Chunk) -> Self {
        Self { chunk: Cow::Borrowed(chunk), messages: None, failures: BTreeMap::new() }
    }

    /// The chunk shares the messages' bytes unless some message must be rewritten.
    pub fn from_messages(
        messages: &'a MessageBatch,
        format: Format,
        request: &ReadRequest,
        conversion: Conversion<'_>,
    ) -> Result<Self> {
        let skips_keys = !request.decodes_keys() && !messages.tombstones.is_empty();
        let may_be_rejected =
            messages.bytes.len() > MAX_RECORD_BYTES || request.required_key_column.is_some();
        let mut failures = BTreeMap::new();
        let (bytes, ends) = match conversion {
            Conversion::None if !skips_keys && !may_be_rejected => {
                (messages.bytes.clone(), messages.ends.clone())
            }
            _ => {
                let mut bytes = Vec::with_capacity(messages.bytes.len());
                let mut ends = Vec::with_capacity(messages.len());
                for index in 0..messages.len() {
                    let start = bytes.len();
                    if let Err(error) = write_text(messages, index, request, conversion, &mut bytes)
                    {
                        failures.insert(index, error);
                        bytes.truncate(start);
                        bytes.extend_from_slice(REJECTED);
                    }
                    bytes.push(b'\n');
                    ends.push(bytes.len() as u32);
                }
                (Arc::new(bytes), ends)
            }
        };
        let chunk = Chunk::from_messages(format, &request.options, bytes, ends)?;
        let chunk = Cow::Owned(chunk.with_tombstones(messages.tombstones.clone()));
        Ok(Self { chunk, messages: Some(messages), failures })
    }

    pub fn observe(&self, options: &Options, bad: OnBadRecord) -> Result<Observation> {
        let inference = match bad {
            OnBadRecord::Fail => Inference::from_chunk(&self.chunk, options)?,
            OnBadRecord::Skip => Inference::from_valid_records(&self.chunk, options)?,
        };
        let embedded_columns = self.chunk.embedded_columns(options.has_nanosecond_types);
        Ok(Observation { inference, embedded_columns, key_fields: None })
    }

    pub fn decode(&self, target: &DecodeTarget, check: Option<&Check<'_>>) -> Result<ChangeBatch> {
        let (converter, chunk) = (&target.converter, &*self.chunk);
        let parts: Box<dyn Iterator<Item = Result<Decoded, BadRecord>>> = match check {
            None => Box::new(converter.decode_isolating(chunk)),
            Some(check) => Box::new(converter.decode_isolating_with(chunk, |decoded| {
                check(&self.changes(&decoded, target)?).map(|()| decoded)
            })),
        };
        let mut good = Vec::new();
        let mut rejected = Vec::new();
        for part in parts {
            match part {
                Ok(decoded) => good.push(decoded),
                Err(bad) if bad.is_whole_input() => return Err(bad.error),
                Err(bad) => {
                    rejected.push(self.rejected(bad));
                    if !target.continues_after_rejection {
                        break;
                    }
                }
            }
        }
        let changes = Decoded::concat(good)?.map(|all| self.changes(&all, target)).transpose()?;
        Ok(ChangeBatch { changes, rejected })
    }

    /// `decoded`, with the columns that the messages' metadata fills.
    fn changes(&self, decoded: &Decoded, target: &DecodeTarget) -> Result<Changes> {
        let with_metadata = |rows: &RecordBatch, indexes: &[u32]| match self.messages {
            Some(messages) => {
                target.input.metadata.append_to(rows, messages, indexes, &target.schema)
            }
            None => Ok(rows.clone()),
        };
        let deletes = decoded.deletes.as_ref().map(|deletes| {
            let keys = with_metadata(&deletes.keys, &deletes.messages);
            keys.map(|keys| Deletes {
                keys,
                is_delete: deletes.is_delete.clone(),
                messages: deletes.messages.clone(),
            })
        });
        Ok(Changes {
            rows: with_metadata(&decoded.batch, &decoded.messages)?,
            deletes: deletes.transpose()?,
            partial: None,
            blank_rows: decoded.blank_rows,
            messages: decoded.messages.clone(),
            source_tables: decoded.source_tables.clone(),
        })
    }

    pub fn label(
        &self,
        labels: &Labels,
        options: &Options,
        visit: &mut VisitLabeled<'_>,
    ) -> Result<()> {
        let mut refusal = None;
        labels.for_each(&self.chunk, options, |record| match record {
            Err(bad) if bad.is_whole_input() => {
                refusal = Some(bad.error);
                false
            }
            other => visit(other.map_err(|bad| self.rejected(bad))),
        });
        refusal.map_or(Ok(()), Err)
    }

    fn rejected(&self, bad: BadRecord) -> RejectedRecord {
        let BadRecord { error, position, bytes, schema_change, .. } = bad;
        let rejected = match self.messages {
            Some(messages) => {
                let failure = self.failures.get(&(position as usize)).cloned();
                messages.rejected(position as usize, failure.unwrap_or(error))
            }
            None => RejectedRecord::of_line(&self.chunk, position, bytes, error),
        };
        RejectedRecord { schema_change, ..rejected }
    }
}

/// Appends the text of one message to `text`, or returns why the message is rejected.
fn write_text(
    messages: &MessageBatch,
    index: usize,
    request: &ReadRequest,
    conversion: Conversion<'_>,
    text: &mut Vec<u8>,
) -> Result<()> {
    let (payload, is_key) = (messages.payload(index), messages.is_tombstone(index));
    if let (Some(column), None) = (&request.required_key_column, messages.key(index)) {
        let why = format!("the message has no key, and column {column:?} is required");
        return Err(Error::bad_input(why));
    }
    if payload.len() > MAX_RECORD_BYTES {
        let limit = MAX_RECORD_BYTES >> 20;
        return Err(Error::bad_input(format!(
            "the message is longer than the limit of {limit} MiB"
        )));
    }
    if is_key && !request.decodes_keys() {
        return Conversion::None.write(b"{}", is_key, text);
    }
    conversion.write(payload, is_key, text)
}

/// The fields in the key of the first Debezium event that shows them.
pub(super) fn key_fields(
    messages: &MessageBatch,
    conversion: Conversion<'_>,
) -> Option<Vec<String>> {
    let as_json = |payload: &[u8], is_key| {
        let mut json = Vec::new();
        conversion.write(payload, is_key, &mut json).ok().map(|()| json)
    };
    (0..messages.len()).find_map(|index| {
        let key = as_json(messages.key(index)?, true)?;
        Chunk::key_fields(&key, &as_json(messages.payload(index), false)?)
    })
}
