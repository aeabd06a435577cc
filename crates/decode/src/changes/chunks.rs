//! Reads the schemas and keys of change events before a table exists, and tracks which messages are
//! tombstones.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use calve_core::iceberg::spec::NestedFieldRef;

use super::events::{self, Change};
use crate::cell::Syntax;
use crate::chunk::Layout;
use crate::fault::Fault;
use crate::isolate::isolate_bad_records;
use crate::json::Lexer;
use crate::{BadRecord, Chunk, Format, Options};

impl Chunk {
    /// Marks the messages at these indexes as tombstones. A tombstone's bytes are the key that it
    /// deletes: a JSON object, with or without Kafka Connect's envelope, or the value of a
    /// single-column key.
    #[must_use]
    pub fn with_tombstones(self, mut messages: Vec<u32>) -> Self {
        messages.sort_unstable();
        Self { tombstones: (!messages.is_empty()).then(|| messages.into()), ..self }
    }

    /// Returns the columns of each distinct schema among the chunk's Debezium events, in order.
    /// Timestamps have microsecond precision, unless `has_nanos` allows nanoseconds.
    pub fn embedded_columns(&self, has_nanos: bool) -> Vec<Vec<NestedFieldRef>> {
        let read = |part: &Chunk| {
            part.read(|text| {
                let mut stated = Vec::new();
                let mut last = None;
                events::for_each(part, text, |event| {
                    let is_row =
                        matches!(event.change, Change::Upsert { .. } | Change::Delete { .. });
                    let address = |schema: &Option<Rc<_>>| schema.as_ref().map(Rc::as_ptr);
                    if is_row && address(&last) != address(&event.schema) {
                        last.clone_from(&event.schema);
                        stated.extend(event.row_encoding().map(|row| row.columns(has_nanos)));
                    }
                    Ok(())
                })
                .map(|()| stated)
            })
        };
        let mut all = Vec::new();
        if matches!(*self.layout, Layout::Debezium) {
            all.extend(isolate_bad_records(self, read).flatten().flatten());
        }
        all.dedup();
        all
    }

    /// Returns the field names in the key of a Kafka message, if the value is a Debezium event that
    /// changes a row and the key is a JSON object.
    pub fn key_fields(key: &[u8], value: &[u8]) -> Option<Vec<String>> {
        let bytes = Arc::new([value, b"\n", key, b"\n"].concat());
        let ends = vec![u32::try_from(value.len() + 1).ok()?, bytes.len().try_into().ok()?];
        let chunk = Self::from_messages(Format::Debezium, &Options::default(), bytes, ends).ok()?;
        let chunk = chunk.with_tombstones(vec![1]);
        let mut is_change = false;
        let mut names = Vec::new();
        let text = &chunk.bytes[..];
        let read = events::for_each(&chunk, text, |event| match event.change {
            Change::Tombstone(at) if text[at] == b'{' => Lexer { text, at }.items(b'}', |lexer| {
                let name = lexer.key()?.text(text, Syntax::Json)?;
                names.push(String::from_utf8_lossy(&name).into_owned());
                lexer.value(0).map(drop)
            }),
            _ => {
                is_change |= event.message == Some(0);
                Ok(())
            }
        });
        (read.is_ok() && is_change && !names.is_empty()).then_some(names)
    }

    /// Returns the index and the byte range of each message. The range includes the line feed.
    pub(crate) fn messages(&self) -> impl Iterator<Item = (u32, Range<usize>)> {
        let ends = self.message_ends.iter().flatten().map(|end| *end as usize);
        let spans = ends.scan(0, |start, end| Some(std::mem::replace(start, end)..end));
        (self.first_line as u32..).zip(spans)
    }

    pub(crate) fn is_tombstone(&self, message: u32) -> bool {
        self.tombstones.as_ref().is_some_and(|all| all.binary_search(&message).is_ok())
    }

    /// Whether the chunk has tombstones, and is in a format other than Debezium.
    pub(crate) fn has_plain_tombstones(&self) -> bool {
        self.tombstones.is_some()
            && !matches!(*self.layout, Layout::Debezium)
            && self.messages().any(|(message, _)| self.is_tombstone(message))
    }

    /// Runs `read` on a chunk of the messages that are not tombstones. Also returns the index that
    /// each of those messages has in this chunk.
    pub(crate) fn without_tombstones<T>(
        &self,
        read: impl FnOnce(&Chunk) -> Result<T, BadRecord>,
    ) -> Result<(T, Vec<u32>), BadRecord> {
        let (kept, spans): (Vec<_>, Vec<_>) =
            self.messages().filter(|(message, _)| !self.is_tombstone(*message)).unzip();
        let mut bytes = Vec::with_capacity(self.bytes.len());
        let mut ends = Vec::new();
        for span in &spans {
            bytes.extend_from_slice(&self.bytes[span.clone()]);
            ends.push(bytes.len() as u32);
        }
        let others = Chunk::new(self.source.clone(), self.layout.clone(), Arc::new(bytes), 0);
        match read(&Chunk { message_ends: Some(ends), ..others }) {
            Ok(value) => Ok((value, kept)),
            Err(bad) => {
                let at = bad.position as usize;
                let position = kept.get(at).map_or(self.first_line, |message| (*message).into());
                Err(BadRecord { position, span: bad.span.and(spans.get(at).cloned()), ..bad })
            }
        }
    }
}

/// Calls `visit` with a lexer at the new row of each event in `text` that has no schema.
pub(crate) fn for_each_schemaless_row(
    chunk: &Chunk,
    text: &[u8],
    mut visit: impl FnMut(&mut Lexer<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    events::for_each(chunk, text, |event| match event.change {
        Change::Upsert { after, .. } if event.row_encoding().is_none() => {
            visit(&mut Lexer { text, at: after })
        }
        _ => Ok(()),
    })
}
