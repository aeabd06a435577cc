//! Decides whether a dead letter may be upserted: it must not replace a newer row, or bring back a row
//! that was deleted after it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, RecordBatch};
use calve_core::conform::{Matching, conform};
use calve_core::iceberg::spec::{NestedFieldRef, Schema};
use calve_core::schema::arrow_schema;
use calve_core::text::{cells, json_rows};
use calve_core::{Error, MAX_CLOCK_SKEW_MS, Result, Setting, message};
use calve_decode::Decoder;
use calve_table::Table;
use futures::TryStreamExt;

use super::letter::{Letter, batch_of};
use crate::format::DecodeTarget;
use crate::sink::soft_delete;
use crate::source::{ReadRequest, SourceLink};

/// The columns that show which message a row came from.
const ORIGIN_COLUMNS: [&str; 4] =
    ["kafka_topic", "kafka_partition", "kafka_offset", "kafka_timestamp"];

#[derive(Clone)]
pub(super) enum Verdict {
    Apply,
    /// The table has a newer row.
    Superseded,
    /// It is not known what came after the letter.
    Unknown(Error),
    /// The letter's key cannot be read.
    Rejected(Error),
}

/// The message that a row came from.
struct Origin {
    /// The position key of the partition.
    partition: String,
    offset: i64,
    timestamp_ms: Option<i64>,
}

/// For each key that this replay changes, the source of its letters. Only one source has an order.
pub(super) type KeySources = HashMap<String, String>;

/// The verdict on each of `letters`, which are alike, by the rows of `table`.
pub(super) async fn judge(
    letters: &[&Letter],
    table: &Table,
    sources: &mut KeySources,
    link: &SourceLink,
) -> Result<Vec<Verdict>> {
    let schema = table.schema();
    let holds_key = |field: &&NestedFieldRef| {
        let name = |id| schema.name_by_field_id(id).unwrap_or_default();
        schema
            .identifier_field_ids()
            .any(|id| id == field.id || name(id).starts_with(&format!("{}.", field.name)))
    };
    let fields = Vec::from_iter(schema.as_struct().fields().iter().filter(holds_key).cloned());
    if fields.iter().any(|field| !field.field_type.is_primitive()) {
        return Err(Error::unsupported(
            "the table's key is nested, so it is not known which row is newer",
        ));
    }
    let key = Schema::builder()
        .with_fields(fields)
        .with_identifier_field_ids(schema.identifier_field_ids());
    let key = key.build().map_err(Error::internal)?;

    let decoded = key_decoder(&key, link)?.decode(&batch_of(letters, link)?, None)?;
    let mut verdicts = vec![Verdict::Apply; letters.len()];
    for record in decoded.rejected {
        let index = super::index_of(&record);
        verdicts[index] = Verdict::Rejected(record.error);
    }
    // Each key that a letter touches, and whether the letter only deletes it.
    let mut touched = Vec::new();
    for changes in decoded.changes {
        let deletes = changes.deletes.map(|deletes| (deletes.keys, deletes.messages, true));
        for (rows, messages, is_delete) in
            [(changes.rows, changes.messages, false)].into_iter().chain(deletes)
        {
            touched.extend(
                key_texts(&rows, &key)?
                    .into_iter()
                    .zip(messages)
                    .map(|(key, at)| (key, at as usize, is_delete)),
            );
        }
    }
    let stored = stored_origins(table, &key, touched.iter().map(|(key, ..)| key.clone())).await?;
    let last_delete_ms = table.last_delete_ms();
    touched.sort_by_key(|(_, index, _)| *index);
    let mut last_index = None;
    for (key, index, is_delete) in touched {
        let letter = letters[index];
        let verdicts_on_rows =
            stored[&key].iter().map(|origin| against_row(letter, origin.as_ref()));
        let mut all = verdicts_on_rows.chain(
            (stored[&key].is_empty() && !is_delete).then(|| against_no_row(letter, last_delete_ms)),
        );
        let verdict = all.find(|it| !matches!(it, Verdict::Apply)).unwrap_or(Verdict::Apply);
        let is_first_key = last_index.replace(index) != Some(index);
        verdicts[index] = match (std::mem::replace(&mut verdicts[index], Verdict::Apply), verdict) {
            (Verdict::Apply, verdict) if is_first_key => verdict,
            (Verdict::Apply, Verdict::Superseded) | (Verdict::Superseded, Verdict::Apply) => {
                Verdict::Unknown(Error::bad_input(
                    "it changes two keys, of which only one has a newer row",
                ))
            }
            (Verdict::Apply | Verdict::Superseded, verdict) => verdict,
            (earlier, _) => earlier,
        };
        if matches!(verdicts[index], Verdict::Apply) {
            let source = sources.entry(key).or_insert_with(|| letter.source.clone());
            if *source != letter.source {
                let why = format!("its key also has a letter from {source}, which may be newer");
                verdicts[index] = Verdict::Unknown(Error::bad_input(why));
            }
        }
    }
    Ok(verdicts)
}

fn against_row(letter: &Letter, origin: Option<&Origin>) -> Verdict {
    let partition = letter.partition().map(|partition| partition.position_key());
    match origin.filter(|row| Some(&row.partition) == partition.as_ref()) {
        Some(row) if row.offset >= letter.position => Verdict::Superseded,
        // A topic that was created again has lower offsets for newer messages.
        Some(row) if letter.is_tombstone.is_some() && row.timestamp_ms <= letter.timestamp_ms => {
            Verdict::Apply
        }
        _ => Verdict::Unknown(
            Error::bad_input("its key has a row, which may be newer").with_advice(message![
                "A row shows its age if it came from the same Kafka partition, through a job with ",
                Setting::WithMetadata,
                "."
            ]),
        ),
    }
}

fn against_no_row(letter: &Letter, last_delete_ms: Option<i64>) -> Verdict {
    let may_be_deleted =
        last_delete_ms >= Some(letter.rejected_at_ms.saturating_sub(MAX_CLOCK_SKEW_MS));
    if may_be_deleted || letter.is_tombstone.is_none() {
        return Verdict::Unknown(Error::bad_input(
            "its key has no row, and may have been deleted after it",
        ));
    }
    Verdict::Apply
}

/// Decodes only the columns of `key`, whatever else a record has.
fn key_decoder(key: &Schema, link: &SourceLink) -> Result<DecodeTarget> {
    let mut options = link.request.options.clone();
    (options.ignore_unknown, options.allows_null_rows, options.evolve) = (true, true, false);
    options.constants.retain(|(name, _)| key.field_by_name_case_insensitive(name).is_some());
    options
        .time_units
        .retain(|unit| unit.column().is_none_or(|it| key.field_by_name(it).is_some()));
    options.scales.retain(|(name, _)| key.field_by_name(name).is_some());
    let payload = link.input.payload_schema(key)?;
    let request = ReadRequest {
        schema: Some(payload.clone()),
        applies_tombstones: true,
        ..ReadRequest::new(link.request.purpose, &options)
    };
    Ok(DecodeTarget {
        converter: Decoder::new(&payload, &options)?,
        schema: key.clone(),
        request: Arc::new(request),
        input: link.input.clone(),
        continues_after_rejection: true,
        unmatched: None,
        has_merged_sources: false,
        follows_source_key: false,
    })
}

fn key_texts(rows: &RecordBatch, key: &Schema) -> Result<Vec<String>> {
    json_rows(&conform(rows, &arrow_schema(key)?, Matching::KnownName)?, key.as_struct())
}

/// The origins of the live rows that each of `keys` has in `table`.
async fn stored_origins(
    table: &Table,
    key: &Schema,
    keys: impl Iterator<Item = String>,
) -> Result<HashMap<String, Vec<Option<Origin>>>> {
    let mut stored = HashMap::from_iter(keys.map(|key| (key, Vec::new())));
    let origin_fields = ORIGIN_COLUMNS.map(|name| table.schema().field_by_name(name));
    let mut names = Vec::from_iter(
        key.as_struct()
            .fields()
            .iter()
            .chain(origin_fields.into_iter().flatten())
            .map(|it| &it.name),
    );
    let deleted_at = table.schema().field_by_name(soft_delete::COLUMN);
    let deleted_at = deleted_at.filter(|_| soft_delete::is_set_in(table)).map(|it| &it.name);
    names.extend(deleted_at);
    names.sort();
    names.dedup();
    let mut batches = table.scan().select(&names)?.batches().await?;
    while let Some(rows) = batches.try_next().await? {
        for (row, key) in key_texts(&rows, key)?.iter().enumerate() {
            let marks = deleted_at.and_then(|name| rows.column_by_name(name));
            let is_live = marks.is_none_or(|marks| marks.is_null(row));
            let Some(origins) = stored.get_mut(key).filter(|_| is_live) else { continue };
            let text = |field: Option<&NestedFieldRef>| {
                let value = rows.column_by_name(&field?.name)?.slice(row, 1);
                cells(&value, &field?.field_type).ok()?.pop()?
            };
            let times = rows.column_by_name(ORIGIN_COLUMNS[3]).filter(|it| it.is_valid(row));
            let times = times.and_then(|it| it.as_primitive_opt::<TimestampMicrosecondType>());
            let timestamp_ms = times.map(|times| times.value(row) / 1000);
            origins.push(match origin_fields.map(text) {
                [Some(topic), Some(index), Some(offset), _] => {
                    let partition = format!("{topic}/{index}");
                    offset.parse().ok().map(|offset| Origin { partition, offset, timestamp_ms })
                }
                _ => None,
            });
        }
    }
    Ok(stored)
}
