//! Passes a batch through `calve-decode` as one chunk, and traces each result back to its line or its
//! message.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::RecordBatch;
use calve_core::{Error, ErrorPlace, Result, Setting, message};
use calve_decode::{
    BadRecord, Chunk, Decoded, Dependent, Format, HistoryEntry, Inference, Labels,
    MAX_RECORD_BYTES, Options,
};

use super::dependents::partial_rows;
use super::source_key::SourceKeys;
use super::typing::{Schemas, Typing};
use super::{Check, DecodeTarget, Observation, OnBadRecord, VisitLabeled};
use crate::batch::{ChangeBatch, Changes, Deletes, MessageBatch, RejectedRecord, headers};
use crate::source::ReadRequest;

/// Stands in the chunk for a message that is already rejected. It is not UTF-8, so it fails to
/// decode in every format.
const REJECTED: &[u8] = b"\xff";

pub(super) struct ChunkBatch<'a> {
    chunk: Cow<'a, Chunk>,
    /// The messages that the chunk was made from, if it was.
    messages: Option<&'a MessageBatch>,
    /// Why some of the messages were rejected before they were decoded, by index.
    failures: BTreeMap<usize, Error>,
    /// The fields of the first change event's key.
    key_fields: Option<Vec<String>>,
    source_keys: SourceKeys,
}

impl<'a> ChunkBatch<'a> {
    pub fn from_chunk(chunk: &'a Chunk) -> Self {
        Self {
            chunk: Cow::Borrowed(chunk),
            messages: None,
            failures: BTreeMap::new(),
            key_fields: None,
            source_keys: SourceKeys::default(),
        }
    }

    /// The chunk shares the messages' bytes unless some message must be rewritten.
    pub fn from_messages(
        messages: &'a MessageBatch,
        format: Format,
        request: &ReadRequest,
        schemas: &Schemas,
    ) -> Result<Self> {
        let (mut typing, mut failures) = (Typing::new(schemas, messages), BTreeMap::new());
        let mut rewritten: Option<(Vec<u8>, Vec<u32>)> = None;
        let decodes_keys = request.decodes_keys();
        for index in 0..messages.len() {
            let (payload, is_key) = (messages.payload(index), messages.is_tombstone(index));
            let bytes = match check_message(messages, index, request) {
                Ok(()) if !is_key || decodes_keys => typing.push(index, payload, is_key)?,
                other => {
                    typing.push_text();
                    other.map(|()| &b"{}"[..])
                }
            };
            let bytes = bytes.unwrap_or_else(|error| {
                failures.insert(index, error);
                REJECTED
            });
            if rewritten.is_none() && !std::ptr::eq(bytes, payload) {
                let (mut all, ends) =
                    (Vec::with_capacity(messages.bytes.len()), messages.ends[..index].to_vec());
                all.extend_from_slice(
                    &messages.bytes[..ends.last().map_or(0, |end| *end as usize)],
                );
                rewritten = Some((all, ends));
            }
            if let Some((all, ends)) = &mut rewritten {
                all.extend_from_slice(bytes);
                all.push(b'\n');
                ends.push(all.len() as u32);
            }
        }
        let shared = || (messages.bytes.clone(), messages.ends.clone());
        let (bytes, ends) = rewritten.map_or_else(shared, |(bytes, ends)| (Arc::new(bytes), ends));
        let mut chunk = Chunk::from_messages(format, &request.options, bytes, ends)?
            .with_tombstones(messages.tombstones.clone())
            .with_types(typing.finish());
        let (mut key_fields, mut source_keys) = (None, SourceKeys::default());
        if format == Format::Debezium {
            let is_marked = |index: &u32| {
                let mut all = headers::decode(messages.headers(*index as usize));
                all.any(|(name, _)| name.starts_with("__debezium."))
            };
            chunk =
                chunk.with_debezium_headers((0..messages.len() as u32).filter(is_marked).collect());
            source_keys = SourceKeys::of(messages, schemas);
            let first = chunk.first_change(|index| messages.key(index).is_some());
            key_fields = first.and_then(|index| source_keys.fields(index).map(<[_]>::to_vec));
            chunk = chunk.with_source_key(key_fields.clone());
        }
        let (chunk, messages) = (Cow::Owned(chunk), Some(messages));
        Ok(Self { chunk, messages, failures, key_fields, source_keys })
    }

    pub fn observe(self, request: &ReadRequest, bad: OnBadRecord) -> Result<Observation> {
        let options = &request.options;
        let inference = match (bad, self.failures.first_key_value().zip(self.messages)) {
            (OnBadRecord::Skip, _) => Inference::from_valid_records(&self.chunk, options)?,
            (OnBadRecord::Fail, None) => Inference::from_chunk(&self.chunk, options)?,
            (OnBadRecord::Fail, Some(((index, why), messages))) => {
                return Err(messages.rejected(*index, why.clone()).error);
            }
        };
        let existing =
            request.schema.as_ref().map_or(&[][..], |schema| schema.as_struct().fields());
        let embedded_columns = self.chunk.embedded_columns(existing, options);
        Ok(Observation { inference, embedded_columns, key_fields: self.key_fields })
    }

    pub fn decode(&self, target: &DecodeTarget, check: Option<&Check<'_>>) -> Result<ChangeBatch> {
        let parts = target.converter.decode_isolating_with(&self.chunk, |decoded| {
            decoded.truncate.iter().try_for_each(|_| self.check_truncate(&decoded, target))?;
            if target.follows_source_key {
                self.source_keys.check(&decoded, &target.schema)?;
            }
            if check.is_some() || target.unmatched.is_some() {
                let changes = self.changes(&decoded, target)?;
                check.iter().try_for_each(|check| check(&changes))?;
            }
            Ok(decoded)
        });
        let (mut runs, mut run, mut rejected) = (Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            match part {
                Ok(decoded) => {
                    let is_last = decoded.truncate.is_some();
                    run.push(decoded);
                    if is_last {
                        runs.push(std::mem::take(&mut run));
                    }
                }
                Err(bad) if bad.is_whole_input() => return Err(bad.error),
                Err(bad) => {
                    rejected.push(self.rejected(bad));
                    if !target.continues_after_rejection {
                        break;
                    }
                }
            }
        }
        runs.push(run);
        let runs = runs.into_iter().filter_map(|run| Decoded::concat(run).transpose());
        let changes = runs.map(|run| self.changes(&run?, target)).collect::<Result<_>>()?;
        Ok(ChangeBatch { changes, rejected })
    }

    /// Fails unless the rows that the table has before a truncate are those that the source lost.
    fn check_truncate(&self, decoded: &Decoded, target: &DecodeTarget) -> Result<()> {
        let input = &target.input;
        let is_in_key = |(name, _): &&(String, String)| {
            let column = target.schema.field_by_name_case_insensitive(name);
            column.is_some_and(|column| {
                target.schema.identifier_field_ids().any(|id| id == column.id)
            })
        };
        let why: calve_core::Message = if input.capabilities.is_replay {
            "the table has had other rows since".into()
        } else if let Some((name, _)) = input.options.constants.iter().find(is_in_key) {
            format!("the table may also have rows with other values of {name:?}").into()
        } else if input.merges_sources || target.has_merged_sources {
            message![
                "with ",
                Setting::MergeSources,
                " the table also has the rows of other sources"
            ]
        } else if self.messages.is_some_and(|messages| input.has_partitions(messages)) {
            "its topic has several partitions, so it is not known which rows came before".into()
        } else {
            return Ok(());
        };
        let table = decoded.source_tables.first().map_or("the source table", String::as_str);
        Err(Error::described(calve_core::ErrorKind::BadInput, message![format!("{table} was truncated, and "), why])
            .with_advice("To follow it, delete its rows from the table, and have the connector take a new snapshot."))
    }

    /// `decoded`, with the columns that the messages' metadata and the events fill.
    fn changes(&self, decoded: &Decoded, target: &DecodeTarget) -> Result<Changes> {
        let with_metadata = |rows: &RecordBatch, indexes: &[u32], history: &[HistoryEntry]| {
            target.input.metadata.append_to(
                rows,
                self.messages.zip(Some(indexes)),
                history,
                &target.schema,
            )
        };
        let deletes = decoded.deletes.as_ref().map(|deletes| {
            let keys = with_metadata(&deletes.keys, &deletes.messages, &[]);
            keys.map(|keys| Deletes {
                keys,
                is_delete: deletes.is_delete.clone(),
                messages: deletes.messages.clone(),
            })
        });
        let reject = |Dependent { position, bytes, .. }: &Dependent, error: Error| match self
            .messages
        {
            Some(messages) => messages.rejected(*position as usize, error),
            None => {
                let place =
                    ErrorPlace::Line { input: self.chunk.source().to_owned(), line: *position };
                RejectedRecord::of_line(&self.chunk, *position, bytes.clone(), error.located(place))
            }
        };
        Ok(Changes {
            rows: with_metadata(&decoded.batch, &decoded.messages, &decoded.history)?,
            deletes: deletes.transpose()?,
            partial: partial_rows(decoded, self.messages, target, reject)?,
            blank_rows: decoded.blank_rows,
            messages: decoded.messages.clone(),
            source_tables: decoded.source_tables.clone(),
            truncate: decoded.truncate,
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

/// Returns why a message is rejected whatever it holds.
#[inline]
fn check_message(messages: &MessageBatch, index: usize, request: &ReadRequest) -> Result<()> {
    if let Some(column) =
        request.required_key_column.as_ref().filter(|_| messages.key(index).is_none())
    {
        let why = format!("the message has no key, and column {column:?} is required");
        return Err(Error::bad_input(why));
    }
    if messages.bytes.len() > MAX_RECORD_BYTES && messages.payload(index).len() > MAX_RECORD_BYTES {
        let limit = MAX_RECORD_BYTES >> 20;
        return Err(Error::bad_input(format!(
            "the message is longer than the limit of {limit} MiB"
        )));
    }
    Ok(())
}
