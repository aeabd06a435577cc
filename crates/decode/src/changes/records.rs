//! Finds the events of a chunk, in JSON with or without Connect's envelope, and in typed messages.

use std::ops::Range;

use calve_core::iceberg::spec::NestedFieldRef;
use calve_core::{Setting, message};

use super::event::Fields;
use super::source_json::SourcePattern;
use super::{Change, Event, Source};
use crate::Chunk;
use crate::cell::{Cell, Form};
use crate::chunk::Layout;
use crate::connect::{SchemaCache, read_envelope};
use crate::fault::{Fault, check_utf8};
use crate::json::Lexer;
use crate::typed::{Datum, Kind, MessageType, TypeId, Value};

pub(crate) type VisitEvent<'v> = dyn FnMut(&Event<'_>) -> Result<(), Fault> + 'v;

struct Reader<'a, 'v> {
    chunk: &'a Chunk,
    /// The table's columns, if they are known.
    columns: &'a [NestedFieldRef],
    is_debezium: bool,
    schemas: SchemaCache,
    source: Source,
    pattern: SourcePattern,
    /// Copies of the `before` and the `after` of a typed event.
    rows: [Vec<u8>; 2],
    message: Option<u32>,
    visit: &'a mut VisitEvent<'v>,
}

/// Calls `visit` with each event in `text`, which is all of `chunk` or a prefix of it. A fault is
/// put at the start of its record. Unless it `reads_rows`, the only events are tombstones.
pub(crate) fn for_each_event(
    chunk: &Chunk,
    text: &[u8],
    columns: &[NestedFieldRef],
    reads_rows: bool,
    visit: &mut VisitEvent<'_>,
) -> Result<(), Fault> {
    let is_debezium = matches!(*chunk.layout, Layout::Debezium);
    let (schemas, source, rows) =
        (SchemaCache::new(is_debezium), Source::default(), Default::default());
    let mut reader = Reader {
        chunk,
        columns,
        is_debezium,
        schemas,
        source,
        pattern: SourcePattern::default(),
        rows,
        message: None,
        visit,
    };
    if chunk.message_ends.is_none() {
        return reader.read_json(text, 0, None);
    }
    for (message, span) in chunk.messages() {
        let is_tombstone = chunk.is_tombstone(message);
        if !is_tombstone && !reads_rows {
            continue;
        }
        let (ty, framing) = chunk.message_type(message);
        let span = (span.start + framing).min(span.end - 1)..span.end - 1;
        let (start, typed) = (span.start, ty.filter(|ty| !ty.is_json()));
        reader.message = Some(message);
        if typed.is_none() && chunk.has_binary_messages() {
            check_utf8(&text[span.clone()]).map_err(|fault| fault.moved_to(start))?;
        }
        match (typed, is_tombstone) {
            (Some(ty), _) => reader.read_typed(ty, text, span, is_tombstone),
            (None, true) => reader.read_key(text, span, ty),
            (None, false) => reader.read_json(&text[..span.end], start, ty),
        }
        .map_err(|fault| fault.moved_to(start))?;
    }
    Ok(())
}

/// The JSON object `raw` as a value of the type `ty`, if it has a type.
fn object<'a>(raw: &'a [u8], ty: Option<Value<'a>>) -> Value<'a> {
    match ty.filter(|ty| ty.record().is_some()) {
        Some(ty) if raw.starts_with(b"{") => Value { datum: Datum::Nested(raw), ..ty },
        _ => Value::json(raw, Cell::new(0, raw.len(), Form::Bare)),
    }
}

fn root(ty: &MessageType) -> Value<'_> {
    ty.schema.value(ty.root, Datum::Null)
}

/// Visits the JSON at `cell` as a value of the type `ty`, if it has a type.
fn read_cell(
    text: &[u8],
    cell: Cell,
    ty: Option<&MessageType>,
    mut visit: impl FnMut(&Value<'_>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let quotes = usize::from(matches!(cell.form(), Form::Quoted | Form::Escaped));
    match ty.filter(|_| cell.form() != Form::Null) {
        Some(ty) => ty.read(
            &text[cell.start() - quotes..cell.start() + cell.len() + quotes],
            &mut |_, it| visit(it),
        ),
        None => visit(&Value::json(text, cell)),
    }
}

impl Reader<'_, '_> {
    #[inline(always)]
    fn emit(&mut self, span: &Range<usize>, change: Change<'_>) -> Result<(), Fault> {
        let (start, end, message) = (span.start, span.end, self.message);
        (self.visit)(&Event { start, end, message, source: &self.source, change })
            .map_err(|it| it.moved_to(start))
    }

    #[inline]
    fn read_typed(
        &mut self,
        ty: &MessageType,
        text: &[u8],
        span: Range<usize>,
        is_key: bool,
    ) -> Result<(), Fault> {
        ty.read(&text[span.clone()], &mut |_, value| match (is_key, self.is_debezium) {
            (false, true) if value.is_null() => Ok(()),
            _ if value.is_null() => Err(Fault::new(0, "the message holds only a null")),
            (false, false) => self.emit(&span, Change::Row(value)),
            (false, true) => self.read_typed_event(value, &span),
            (true, _) => {
                self.source.clear();
                self.emit(&span, Change::Tombstone(*value))
            }
        })
    }

    fn read_typed_event(&mut self, record: &Value<'_>, span: &Range<usize>) -> Result<(), Fault> {
        let (mut fields, mut bytes) = (Fields::default(), std::mem::take(&mut self.rows));
        let mut types: [Option<TypeId>; 2] = [None; 2];
        self.source.clear();
        record.for_each_named(|name, value| {
            if let (b"before" | b"after", Datum::Nested(row)) = (name, value.datum) {
                let at = usize::from(name == b"after");
                bytes[at].clear();
                bytes[at].extend_from_slice(row);
                types[at] = Some(value.ty);
            }
            fields.set(name, value, &mut self.source)
        })?;
        let rows =
            [0, 1].map(|at| types[at].map(|ty| record.schema.value(ty, Datum::Nested(&bytes[at]))));
        let change = fields.into_change(*record, rows, record.is_object())?;
        change.map_or(Ok(()), |change| self.emit(span, change))?;
        self.rows = bytes;
        Ok(())
    }

    /// Reads a key: a JSON object or string, any value in an envelope, or else bare text.
    fn read_key(
        &mut self,
        text: &[u8],
        span: Range<usize>,
        ty: Option<&MessageType>,
    ) -> Result<(), Fault> {
        let key = &text[span.clone()];
        let mut lexer = Lexer { text: key, at: 0 };
        let is_json = ty.is_some() || matches!(lexer.peek(), b'{' | b'"');
        let envelope = is_json.then(|| read_envelope(&mut lexer, &mut self.schemas).ok()).flatten();
        self.source.clear();
        let Some(envelope) = envelope.filter(|_| lexer.is_done()) else {
            // Bytes of a binary format would pass for text, and delete nothing.
            let is_binary = key.first().is_some_and(|it| it.is_ascii_control() && *it != b'\t');
            if is_binary || key.starts_with(b"Struct{") {
                return Err(Fault::new(0, "the tombstone's key is neither JSON nor a plain value")
                    .with_advice(message![
                        "Use Connect's JSON converter for keys, or pass ",
                        Setting::SchemaRegistry,
                        "."
                    ]));
            }
            return self.emit(
                &span,
                Change::Tombstone(Value::json(key, Cell::new(0, key.len(), Form::Quoted))),
            );
        };
        let (schema, cell) = envelope
            .map_or_else(|| Ok((None, Lexer { text: key, at: 0 }.value(0)?)), Ok::<_, Fault>)?;
        read_cell(key, cell, schema.as_ref().map(|it| &it.1).or(ty), |key| {
            self.emit(&span, Change::Tombstone(*key))
        })
    }

    fn read_json(&mut self, text: &[u8], at: usize, ty: Option<&MessageType>) -> Result<(), Fault> {
        let lexer = &mut Lexer { text, at };
        while !lexer.is_done() {
            // Tools that dump a topic write `null` for a tombstone. The delete event before the
            // tombstone has the key.
            if self.is_debezium && lexer.word(b"null") {
                continue;
            }
            lexer.expect_record()?;
            if self.is_debezium {
                self.read_json_event(lexer, ty)
            } else {
                self.read_json_row(lexer)
            }?;
        }
        Ok(())
    }

    fn read_json_row(&mut self, lexer: &mut Lexer<'_>) -> Result<(), Fault> {
        let (text, start) = (lexer.text, lexer.at);
        let envelope = read_envelope(lexer, &mut self.schemas)?;
        let span = start..lexer.at;
        // A table may have been made for whole envelopes.
        let is_for_envelopes = |row: &Value<'_>| {
            let has_own =
                row.record().is_some_and(|row| row.fields.iter().any(|it| it.name == "payload"));
            !has_own && self.columns.iter().any(|column| column.name == "payload")
        };
        let row = match &envelope {
            Some((Some(schema), payload)) if payload.raw(text).starts_with(b"{") => {
                Some(object(payload.raw(text), Some(root(&schema.1))))
            }
            _ => None,
        };
        let row = row.filter(|row| row.record().is_some() && !is_for_envelopes(row));
        self.emit(&span, Change::Row(&row.unwrap_or_else(|| object(&text[span.clone()], None))))
    }

    fn read_json_event(
        &mut self,
        lexer: &mut Lexer<'_>,
        ty: Option<&MessageType>,
    ) -> Result<(), Fault> {
        let (text, start) = (lexer.text, lexer.at);
        let (mut fields, mut rows) = (Fields::default(), [None; 2]);
        let (mut schema, mut payload, mut has_others) = (None, None, false);
        let Self { schemas, source, pattern, .. } = self;
        source.clear();
        lexer.items(b'}', |lexer| {
            match (lexer.key_inline()?.raw(text), lexer.peek()) {
                (b"schema", b'{') if !has_others => schema = Some(schemas.read(lexer)?),
                (b"schema", b'n') if !has_others => drop(lexer.value(0)?),
                (b"payload", b'n') if !has_others => {
                    payload = Some(lexer.value(0).map(|_| &text[..0])?)
                }
                (b"payload", b'{') if !has_others => {
                    let start = lexer.at;
                    lexer.items(b'}', |lexer| {
                        let name = lexer.key_inline()?.raw(text);
                        read_member(lexer, name, &mut fields, &mut rows, (source, pattern))
                    })?;
                    payload = Some(&text[start..lexer.at]);
                }
                (name, _) => {
                    has_others = read_member(lexer, name, &mut fields, &mut rows, (source, pattern))
                        .map(|()| true)?
                }
            }
            Ok(())
        })?;
        let span = start..lexer.at;
        let ty = schema.as_ref().map(|entry| &entry.1).or(ty).map(root);
        let members = ty.and_then(|ty| ty.record()).map_or(&[][..], |record| &record.fields);
        let member = |name: &str| {
            Some(ty?.schema.value(members.iter().find(|it| it.name == name)?.ty, Datum::Null))
        };
        let row_type = member("after").or_else(|| member("before"));
        let record = match payload.filter(|_| !has_others) {
            Some([]) if members.is_empty() || row_type.is_some() => return Ok(()),
            Some([]) => {
                return Err(Fault::new(start, "the record is a flattened delete, and has no key")
                    .with_advice(
                        "Set the transform's delete.tombstone.handling.mode to rewrite.",
                    ));
            }
            payload => object(payload.unwrap_or(&text[span.clone()]), ty),
        };
        let may_be_row = matches!(record.kind(), Kind::Record(_)) && row_type.is_none()
            || self.message.is_some_and(|message| self.chunk.is_from_debezium(message));
        let rows = rows.map(|row| row.map(|raw| object(raw, row_type)));
        let change =
            fields.into_change(record, rows, may_be_row).map_err(|fault| fault.moved_to(start))?;
        change.map_or(Ok(()), |change| self.emit(&span, change))
    }
}

/// Reads the value of the member `name` of an event.
#[inline]
fn read_member<'t>(
    lexer: &mut Lexer<'t>,
    name: &[u8],
    fields: &mut Fields,
    rows: &mut [Option<&'t [u8]>; 2],
    (source, pattern): (&mut Source, &mut SourcePattern),
) -> Result<(), Fault> {
    let (first, text, start) = (lexer.peek(), lexer.text, lexer.at);
    if name == b"source" && first == b'{' {
        fields.set_source();
        return pattern.read(lexer, source);
    }
    let is_row = matches!(name, b"before" | b"after");
    // A row is checked when its fields are read.
    let cell = (is_row && first == b'{').then(|| lexer.flat_object()).flatten();
    let value = Value::json(text, cell.map_or_else(|| lexer.value_inline(1), Ok)?);
    if is_row {
        rows[usize::from(name == b"after")] = (!value.is_null()).then(|| &text[start..lexer.at]);
    }
    fields.set(name, &value, source).map_err(|fault| fault.moved_to(start))
}
