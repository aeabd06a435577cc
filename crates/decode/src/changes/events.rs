//! Finds the changes in a chunk: Debezium's events, and Kafka's tombstones.
//!
//! A record is skipped only if it is known to change no row. Any other record that is not a change
//! is a fault.

use std::ops::Range;
use std::rc::Rc;

use calve_core::{Setting, message};

use super::envelope::Encoding;
use crate::Chunk;
use crate::cell::{Cell, Form};
use crate::chunk::Layout;
use crate::fault::{Fault, excerpt};
use crate::json::Lexer;

/// The maximum number of distinct schemas that are cached for one chunk.
const MAX_CACHED_SCHEMAS: usize = 16;

/// One change event. Its positions are offsets in the chunk's text.
pub(crate) struct Event {
    pub start: usize,
    pub end: usize,
    pub source: SourceTable,
    /// The index of the event's message, if the chunk holds messages.
    pub message: Option<u32>,
    pub(super) schema: Option<Rc<Encoding>>,
    pub change: Change,
}

/// Where a Debezium event comes from. Not every connector has every part.
#[derive(Clone, Copy, Default)]
pub(crate) struct SourceTable {
    pub server: Option<Cell>,
    pub database: Option<Cell>,
    pub schema: Option<Cell>,
    pub table: Option<Cell>,
}

impl SourceTable {
    /// Reads the object that the lexer is at.
    fn read(lexer: &mut Lexer<'_>, depth: usize) -> Result<Self, Fault> {
        let mut source = Self::default();
        lexer.items(b'}', |lexer| {
            let (key, value) = (lexer.key()?.raw(lexer.text), lexer.value(depth + 1)?);
            let part = match key {
                b"name" => &mut source.server,
                b"db" => &mut source.database,
                b"schema" | b"keyspace" => &mut source.schema,
                b"table" | b"collection" => &mut source.table,
                _ => return Ok(()),
            };
            *part = Some(value).filter(|value| value.len() > 0);
            Ok(())
        })?;
        Ok(source)
    }

    pub fn parts(&self) -> impl Iterator<Item = Cell> + use<> {
        [self.server, self.database, self.schema, self.table].into_iter().flatten()
    }
}

pub(crate) enum Change {
    Upsert {
        before: Option<usize>,
        after: usize,
    },
    Delete {
        before: Option<usize>,
    },
    /// A message's key, which is JSON.
    Tombstone(usize),
    /// A message's key, which is the text of one value.
    BareTombstone(Range<usize>),
}

impl Event {
    /// The encoding of the table's rows, if the event came with a schema.
    pub(super) fn row_encoding(&self) -> Option<&Encoding> {
        let schema = self.schema.as_deref()?;
        match self.change {
            Change::Tombstone(_) | Change::BareTombstone(_) => Some(schema),
            _ => schema.field("after", 1).or_else(|| schema.field("before", 0)),
        }
    }
}

/// The keys that have been seen in a record, from which the kind of record follows.
#[derive(Default)]
struct SeenKeys {
    source: SourceTable,
    schema: Option<Rc<Encoding>>,
    op: Option<Range<usize>>,
    before: Option<usize>,
    after: Option<usize>,
    /// Whether the record has only a null `payload`, and perhaps a `schema`.
    is_null: bool,
    has_transaction_status: bool,
    has_transaction_counts: bool,
    has_ddl: bool,
    has_source: bool,
    /// Whether the record has any key that a heartbeat lacks.
    has_content: bool,
    has_time: bool,
}

impl SeenKeys {
    fn is_transaction_marker(&self) -> bool {
        self.has_transaction_status && self.has_transaction_counts
    }

    fn is_schema_change(&self) -> bool {
        self.has_ddl && self.has_source
    }
}

/// Parses events. It caches each schema with its text, so that a repeated schema is only compared.
#[derive(Default)]
struct EventParser<'a>(Vec<(&'a [u8], Rc<Encoding>)>);

impl<'a> EventParser<'a> {
    fn read_schema(&mut self, lexer: &mut Lexer<'a>) -> Result<Option<Rc<Encoding>>, Fault> {
        if lexer.peek() != b'{' {
            return lexer.value(0).map(|_| None);
        }
        let start = lexer.at;
        let rest = &lexer.text[lexer.at..];
        if let Some((text, schema)) = self.0.iter().rfind(|(text, _)| rest.starts_with(text)) {
            lexer.at += text.len();
            return Ok(Some(schema.clone()));
        }
        let text = lexer.value(0)?.raw(lexer.text);
        let schema = Rc::new(Encoding::parse(text).map_err(|e| Fault::from_error(start, e))?);
        self.0.truncate(MAX_CACHED_SCHEMAS - 1);
        self.0.push((text, schema.clone()));
        Ok(Some(schema))
    }

    fn read_object(
        &mut self,
        lexer: &mut Lexer<'a>,
        seen: &mut SeenKeys,
        depth: usize,
    ) -> Result<(), Fault> {
        lexer.items(b'}', |lexer| {
            let key = lexer.key()?.raw(lexer.text);
            let first = lexer.peek();
            let start = lexer.at;
            match (key, first, depth) {
                (b"schema", b'{' | b'n', 0) => {
                    return self.read_schema(lexer).map(|s| seen.schema = s);
                }
                (b"payload", b'{', 0) => return self.read_object(lexer, seen, 1),
                (b"source", b'{', _) => {
                    (seen.has_source, seen.has_content, seen.is_null) = (true, true, false);
                    return SourceTable::read(lexer, depth).map(|source| seen.source = source);
                }
                _ => {}
            }
            let value = lexer.value(depth)?;
            let raw = value.raw(lexer.text);
            let is_null = value.form() == Form::Null;
            match key {
                b"op" => seen.op = Some(value.start()..value.start() + value.len()),
                b"before" => seen.before = (!is_null).then_some(start),
                b"after" => seen.after = (!is_null).then_some(start),
                b"ddl" | b"tableChanges" => seen.has_ddl = true,
                b"source" | b"databaseName" => seen.has_source = true,
                b"status" => seen.has_transaction_status = matches!(raw, b"BEGIN" | b"END"),
                b"event_count" | b"data_collections" => seen.has_transaction_counts = true,
                _ => {}
            }
            seen.is_null = key == b"payload" && is_null && depth == 0 && !seen.has_content;
            let is_time = matches!(key, b"ts_ms" | b"ts_us" | b"ts_ns");
            seen.has_time |= is_time;
            seen.has_content |= !is_time;
            Ok(())
        })
    }

    fn read_event(&mut self, lexer: &mut Lexer<'a>) -> Result<Option<Event>, Fault> {
        let start = lexer.at;
        let mut seen = SeenKeys::default();
        // Tools that dump a topic write `null` for a tombstone. The delete event before the
        // tombstone has the key.
        if lexer.word(b"null") {
            return Ok(None);
        }
        lexer.expect_record()?;
        self.read_object(lexer, &mut seen, 0)?;
        let changes_no_row =
            seen.is_null || seen.is_transaction_marker() || seen.is_schema_change();
        let SeenKeys { source, schema, op, before, after, .. } = seen;
        let reject = |why: &str| Err(Fault::new(start, why));
        let change = match (op.map(|op| &lexer.text[op]), after) {
            (Some(b"m"), _) => return Ok(None),
            (None, None) if changes_no_row || (seen.has_time && !seen.has_content) => {
                return Ok(None);
            }
            (None, _) => {
                return Err(Fault::new(
                    start,
                    "the record has no \"op\", so it is not a Debezium event",
                )
                .with_advice(message![
                    "For rows that are already flattened, pass ",
                    Setting::Format.to("json"),
                    " ",
                    Setting::Mode.to("upsert"),
                    "."
                ]));
            }
            (Some(b"t"), _) => {
                return Err(Fault::new(
                    start,
                    "the source table was truncated, which Calve does not apply",
                )
                .with_advice(
                    "To follow it, empty the table, and load the source anew from a snapshot.",
                ));
            }
            (Some(b"d"), _) => Change::Delete { before },
            (Some(b"u"), Some(after)) => Change::Upsert { before, after },
            (Some(b"c" | b"r"), Some(after)) => Change::Upsert { before: None, after },
            (Some(b"c" | b"r" | b"u"), None) => return reject("the event has no \"after\""),
            (Some(op), _) => return reject(&format!("{} is not an op of Debezium", excerpt(op))),
        };
        if [before, after].into_iter().flatten().any(|at| lexer.text[at] != b'{') {
            return reject("\"before\" and \"after\" must be objects or null");
        }
        Ok(Some(Event { start, end: lexer.at, source, message: None, schema, change }))
    }

    /// Reads the key at `span`: a JSON object or string, any value in an envelope, or else bare
    /// text.
    fn read_tombstone(&mut self, text: &'a [u8], span: Range<usize>) -> Result<Event, Fault> {
        let (start, end, source) = (span.start, span.end, SourceTable::default());
        let text = &text[..span.end];
        let mut lexer = Lexer { text, at: start };
        let first = lexer.peek();
        let mut at = lexer.at;
        let mut schema = None;
        if !(matches!(first, b'{' | b'"') && lexer.value(0).is_ok() && lexer.is_done()) {
            let change = Change::BareTombstone(span);
            return Ok(Event { start, end, source, message: None, schema, change });
        }
        let (mut parts, mut has_others) = ([None; 2], false);
        if first == b'{' {
            Lexer { text, at }.items(b'}', |lexer| {
                match (lexer.key()?.raw(text), lexer.peek()) {
                    (b"schema", b'{' | b'n') => parts[0] = Some(lexer.at),
                    (b"payload", _) => parts[1] = Some(lexer.at),
                    _ => has_others = true,
                }
                lexer.value(0).map(drop)
            })?;
        }
        if let ([Some(stated), Some(payload)], false) = (parts, has_others) {
            (schema, at) = (self.read_schema(&mut Lexer { text, at: stated })?, payload);
        }
        Ok(Event { start, end, source, message: None, schema, change: Change::Tombstone(at) })
    }
}

/// Calls `visit` with each change in `text`, which is all of `chunk` or a prefix of it. In a format
/// other than Debezium, the only changes are tombstones.
pub(crate) fn for_each(
    chunk: &Chunk,
    text: &[u8],
    mut visit: impl FnMut(Event) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut parser = EventParser::default();
    let has_events = matches!(*chunk.layout, Layout::Debezium);
    let mut read = |message: Option<u32>, span: Range<usize>| {
        if message.is_some_and(|message| chunk.is_tombstone(message)) {
            return visit(Event {
                message,
                ..parser.read_tombstone(text, span.start..span.end - 1)?
            });
        }
        let mut lexer = Lexer { text: &text[..span.end], at: span.start };
        while has_events && !lexer.is_done() {
            let event = parser.read_event(&mut lexer)?;
            event.map_or(Ok(()), |event| visit(Event { message, ..event }))?;
        }
        Ok(())
    };
    match chunk.message_ends {
        Some(_) => chunk.messages().try_for_each(|(message, span)| read(Some(message), span)),
        None => read(None, 0..text.len()),
    }
}
