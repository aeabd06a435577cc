//! A row of a dead-letter table, and the batch that some rows become again.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, RecordBatch};
use calve_core::{Error, Result};
use calve_decode::{Chunk, Format, Splitter};

use crate::batch::{Payload, headers};
use crate::source::SourceLink;
use crate::{LogMessage, Partition, RawBatch};

pub(super) struct Letter {
    /// What the table's ledger calls the letter once it has been replayed.
    pub id: String,
    pub rejected_at_ms: i64,
    pub source: String,
    pub position: i64,
    pub record: Vec<u8>,
    key: Option<Vec<u8>>,
    /// The [encoded](headers::encode) headers.
    headers: Vec<u8>,
    pub timestamp_ms: Option<i64>,
    /// It is not known for a letter from before dead letters kept their messages whole.
    pub is_tombstone: Option<bool>,
    csv_header: Option<String>,
    /// The [`Load`](crate::sink::Load) that rejected the record, as JSON, if that was kept.
    pub load: Option<String>,
}

impl Letter {
    pub fn all_of(rows: &RecordBatch) -> Result<Vec<Self>> {
        let column =
            |name: &str, row: usize| rows.column_by_name(name).filter(|it| it.is_valid(row));
        let text =
            |name, row| Some(column(name, row)?.as_string_opt::<i32>()?.value(row).to_owned());
        let bytes =
            |name, row| Some(column(name, row)?.as_binary_opt::<i64>()?.value(row).to_vec());
        let millis = |name, row| {
            Some(
                column(name, row)?.as_primitive_opt::<TimestampMicrosecondType>()?.value(row)
                    / 1000,
            )
        };
        let letter = |row| {
            let (rejected_at_ms, source, record) =
                (millis("rejected_at", row)?, text("source", row)?, bytes("record", row)?);
            let position = column("position", row)?.as_primitive_opt::<Int64Type>()?.value(row);
            let name =
                [format!("{rejected_at_ms} {position} {source:?}").as_bytes(), &record].concat();
            Some(Self {
                id: format!("{:032x}", murmur3::murmur3_x64_128(&mut &name[..], 0).ok()?),
                key: bytes("key", row),
                headers: column("headers", row)
                    .and_then(|all| headers::from_list(all, row))
                    .unwrap_or_default(),
                timestamp_ms: millis("timestamp", row),
                is_tombstone: column("is_tombstone", row)
                    .and_then(|it| Some(it.as_boolean_opt()?.value(row))),
                csv_header: text("csv_header", row),
                load: text("load", row),
                rejected_at_ms,
                source,
                position,
                record,
            })
        };
        let letters = (0..rows.num_rows()).map(letter).collect::<Option<_>>();
        letters
            .ok_or_else(|| Error::corrupt("a dead letter lacks its time, its place or its record"))
    }

    /// The partition, if the record was a message.
    pub fn partition(&self) -> Option<Partition> {
        let (topic, index) = self.source.strip_prefix("topic ")?.rsplit_once(" partition ")?;
        Some(Partition::new(topic, index.parse().ok()?))
    }

    /// Whether `other` can be in the same batch.
    pub fn is_like(&self, other: &Self) -> bool {
        self.csv_header == other.csv_header
            && self.partition().is_some() == other.partition().is_some()
    }

    /// `error` as the failure of this letter.
    pub fn failure(&self, error: Error) -> Error {
        match self.partition() {
            Some(_) if !error.places().is_empty() => error,
            _ => error.at(format!("{}, position {}", self.source, self.position)),
        }
    }
}

/// A batch with one message for each of `letters`, which are alike.
pub(super) fn batch_of(letters: &[&Letter], link: &SourceLink) -> Result<RawBatch> {
    let Some(first) = letters.first().filter(|first| first.partition().is_none()) else {
        let mut batch = link.message_batch().keeping_tombstones();
        for letter in letters {
            let (is_tombstone, record) =
                (letter.is_tombstone == Some(true), Some(&letter.record[..]));
            let (value, key) =
                if is_tombstone { (None, record) } else { (record, letter.key.as_deref()) };
            let message = LogMessage {
                value,
                key,
                timestamp_ms: letter.timestamp_ms,
                ..LogMessage::new(letter.position, &[])
            };
            let write_headers = |out: &mut Vec<u8>| out.extend_from_slice(&letter.headers);
            letter
                .partition()
                .into_iter()
                .for_each(|it| batch.push_with(&it, message, write_headers));
        }
        return Ok(batch.finish());
    };
    let (mut bytes, mut ends) = (Vec::new(), Vec::new());
    for letter in letters {
        bytes.extend_from_slice(&letter.record);
        bytes.push(b'\n');
        ends.push(bytes.len() as u32);
    }
    let (format, mut options) = (link.input.format.text_format(), link.request.options.clone());
    let is_delimited = matches!(format, Some(Format::Csv | Format::Tsv));
    let chunk = match &first.csv_header {
        Some(header) => {
            options.header = Some(true);
            let mut splitter = Splitter::new(
                &first.source,
                format.filter(|_| is_delimited).unwrap_or(Format::Csv),
                &options,
                None,
            );
            splitter.finish(&mut format!("{header}\n").into_bytes())?.with_messages(bytes, ends)
        }
        None if is_delimited && options.header != Some(false) => {
            let why = calve_core::message![
                "the header of its file was not kept; pass ",
                calve_core::Setting::NoHeader,
                " if the fields are in the order of the table's columns"
            ];
            return Err(Error::described(calve_core::ErrorKind::BadInput, why));
        }
        None => {
            let usual = if options.header == Some(false) { Format::Csv } else { Format::Json };
            Chunk::from_messages(format.unwrap_or(usual), &options, bytes.into(), ends)?
        }
    };
    Ok(Payload::Text(chunk).into())
}
