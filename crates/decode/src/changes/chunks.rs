//! The messages of a chunk: which are tombstones, which types they have, and what their schemas and
//! keys show before a table exists.

use std::ops::Range;
use std::sync::Arc;

use calve_core::iceberg::spec::NestedFieldRef;

use super::event::MARKERS;
use super::{Change, Event, for_each_event};
use crate::chunk::Layout;
use crate::fault::Fault;
use crate::isolate::isolate_bad_records;
use crate::typed::{Datum, MessageType, Value};
use crate::{BadRecord, Chunk, Options};

/// The types of some messages. A message that has none is text.
#[derive(Debug, Default)]
pub struct MessageTypes {
    /// Each type, and the length of the framing before the value in a message of that type.
    types: Vec<(Option<MessageType>, usize)>,
    of_message: Vec<u32>,
    has_binary: bool,
    has_binary_values: bool,
}

impl MessageTypes {
    /// Adds a type for keys or for values, whose messages start with `framing` bytes. Returns its index.
    pub fn add(&mut self, ty: Option<MessageType>, framing: usize, is_key: bool) -> u32 {
        let is_binary = framing > 0 || ty.as_ref().is_some_and(|ty| !ty.is_json());
        self.has_binary |= is_binary;
        self.has_binary_values |= is_binary && !is_key;
        self.types.push((ty, framing));
        self.types.len() as u32 - 1
    }

    /// Says that the next message has the type with this index.
    #[inline]
    pub fn push(&mut self, index: u32) {
        self.of_message.push(index);
    }
}

pub(super) fn is_untyped(row: &Value<'_>) -> bool {
    matches!(row.datum, Datum::Json(..))
}

/// The columns for rows of the type of `row`, in a table that has the `existing` ones.
pub(super) fn columns_of(
    row: &Value<'_>,
    existing: &[NestedFieldRef],
    is_debezium: bool,
    options: &Options,
) -> Vec<NestedFieldRef> {
    let mut columns = row.columns(existing, options);
    columns.retain(|column| !(is_debezium && MARKERS.contains(&column.name.as_str())));
    columns
}

impl Chunk {
    /// Marks the messages at these indexes as tombstones. A tombstone's bytes are the key that it
    /// deletes: a record, or the value of a single-column key.
    #[must_use]
    pub fn with_tombstones(self, mut messages: Vec<u32>) -> Self {
        messages.sort_unstable();
        Self { tombstones: (!messages.is_empty()).then(|| messages.into()), ..self }
    }

    /// Gives the messages their types.
    #[must_use]
    pub fn with_types(self, types: MessageTypes) -> Self {
        Self { types: Some(Arc::new(types)), ..self }
    }

    /// Gives the fields of the messages' keys, if the keys are records.
    #[must_use]
    pub fn with_source_key(self, fields: Option<Vec<String>>) -> Self {
        Self { source_key: fields.map(Into::into), ..self }
    }

    /// Says that the messages at these indexes, in order, have Debezium's headers. One that is no
    /// event is then a flattened row.
    #[must_use]
    pub fn with_debezium_headers(self, messages: Vec<u32>) -> Self {
        Self { from_debezium: Some(messages.into()), ..self }
    }

    pub(super) fn is_from_debezium(&self, message: u32) -> bool {
        self.from_debezium.as_ref().is_some_and(|all| all.binary_search(&message).is_ok())
    }

    /// Returns the columns of each distinct schema among the chunk's records, in order, for a table
    /// that has the `existing` columns.
    pub fn embedded_columns(
        &self,
        existing: &[NestedFieldRef],
        options: &Options,
    ) -> Vec<Vec<NestedFieldRef>> {
        let is_debezium = matches!(*self.layout, Layout::Debezium);
        let seen = std::cell::RefCell::new((foldhash::HashSet::default(), Vec::new()));
        let mut visit = |event: &Event<'_>| {
            let (types, all) = &mut *seen.borrow_mut();
            let row = event.change.row().filter(|_| !matches!(event.change, Change::Tombstone(_)));
            if let Some(row) =
                row.filter(|row| !is_untyped(row) && !types.contains(&(row.schema.id, row.ty)))
            {
                // Junk may happen to start with the id of any schema.
                row.walk(&mut |_, _| Ok(()))?;
                types.insert((row.schema.id, row.ty));
                all.push(columns_of(&row, existing, is_debezium, options));
            }
            Ok(())
        };
        let visit = std::cell::RefCell::new(&mut visit);
        let read = |part: &Chunk| {
            part.read(|text| for_each_event(part, text, existing, true, *visit.borrow_mut()))
        };
        if self.has_event_rows() {
            isolate_bad_records(self, read).for_each(drop);
        }
        seen.into_inner().1
    }

    /// Returns the index of the first message that changes a row and that `has_key`.
    pub fn first_change(&self, has_key: impl Fn(usize) -> bool) -> Option<usize> {
        let keyed = self
            .messages()
            .filter(|(message, _)| has_key(*message as usize) && !self.is_tombstone(*message));
        keyed.into_iter().find_map(|(message, span)| {
            let (part, mut is_change) = (self.slice(span), false);
            let read = part.read(|text| {
                for_each_event(&part, text, &[], true, &mut |event| {
                    is_change = event.change.row().is_some();
                    Ok(())
                })
            });
            (read.is_ok() && is_change).then_some(message as usize)
        })
    }

    /// Returns the names of the fields of the chunk's one tombstone, if its key is a record.
    pub fn key_fields(&self) -> Option<Vec<String>> {
        let mut names = Vec::new();
        let read = self.read(|text| {
            for_each_event(self, text, &[], false, &mut |event| {
                event.change.row().iter().try_for_each(|key| {
                    key.for_each_named(|name, _| {
                        names.push(String::from_utf8_lossy(name).into_owned());
                        Ok(())
                    })
                })
            })
        });
        (read.is_ok() && !names.is_empty()).then_some(names)
    }

    /// Calls `visit` with each row to store in `text` that is JSON with no schema.
    pub(crate) fn for_each_json_row(
        &self,
        text: &[u8],
        keeps_history: bool,
        mut visit: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for_each_event(self, text, &[], true, &mut |event| match event.change {
            Change::Delete { .. } if !keeps_history => Ok(()),
            Change::Row(&row)
            | Change::Upsert { after: row, .. }
            | Change::Delete { before: Some(row) }
                if let Datum::Json(json @ [b'{', ..], _) = row.datum =>
            {
                visit(json)
            }
            _ => Ok(()),
        })
    }

    /// Whether the rows must be read one record at a time, and not as plain text.
    pub(crate) fn has_event_rows(&self) -> bool {
        match *self.layout {
            Layout::Debezium => true,
            Layout::Json => {
                self.types.as_ref().is_some_and(|types| types.has_binary_values)
                    || crate::connect::has_envelope(&self.bytes)
            }
            _ => false,
        }
    }

    /// Whether some messages are not text.
    pub(crate) fn has_binary_messages(&self) -> bool {
        self.types.as_ref().is_some_and(|types| types.has_binary)
    }

    /// The type of a message, and the length of its framing.
    #[inline]
    pub(crate) fn message_type(&self, message: u32) -> (Option<&MessageType>, usize) {
        let find =
            |types: &'_ MessageTypes| Some(*types.of_message.get(message as usize)? as usize);
        let found = self.types.as_deref().and_then(|types| types.types.get(find(types)?));
        found.map_or((None, 0), |(ty, framing)| (ty.as_ref(), *framing))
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

    pub(crate) fn has_tombstones(&self) -> bool {
        self.tombstones.is_some() && self.messages().any(|(message, _)| self.is_tombstone(message))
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
