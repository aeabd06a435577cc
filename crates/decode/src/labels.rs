//! Finds the records of a chunk, and in each one the values that choose its table. The records of
//! one table then make a chunk of their own.
//!
//! Nothing is converted, but a record that no table could hold is found to be bad here.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use calve_core::Error;
use calve_core::schema::find_field;

use crate::cell::{Cell, Form, Syntax};
use crate::changes::{Change, Event, for_each_event};
use crate::chunk::Layout;
use crate::csv::{CsvLayout, column_name};
use crate::decoder::TEXT_COLUMN;
use crate::fault::{Fault, count_lines};
use crate::isolate::isolate_bad_records;
use crate::json::{KnownKeys, Lexer};
use crate::typed::{Datum, Value};
use crate::{BadRecord, Chunk, Options};

/// A value that a record may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Label {
    /// A field of the record, or of a change event's row. In JSON, a dot leads into an object.
    Field(String),
    /// The schema of a change event's source table, or its database if it has no schema.
    SourceSchema,
    /// The name of a change event's source table.
    SourceTable,
    /// The full name of a typed message's record.
    RecordType,
}

/// The values to look for in each record.
pub struct Labels {
    /// The values, in the order in which they are returned.
    pub wanted: Vec<Label>,
    /// The names of the fields of CSV that has no header, if a schema states them.
    pub columns: Option<Vec<String>>,
}

/// A record that changes some table.
pub struct LabeledRecord<'a> {
    /// The record, without its line end.
    pub bytes: &'a [u8],
    /// The record's line number, or its index among the messages of the chunk.
    pub position: u64,
    /// The text of each wanted value. It is `None` if the value is missing, null or nested.
    pub values: &'a [Option<Cow<'a, [u8]>>],
    /// Whether the record only deletes a row.
    pub is_delete: bool,
}

/// The records of a part of a chunk.
struct Run {
    part: Chunk,
    syntax: Syntax,
    /// Where each record lies, whether it is a delete, and where its values start in `cells`.
    records: Vec<(Range<usize>, bool, usize)>,
    cells: Vec<Option<Cell>>,
    /// The values of events and typed messages, each with the index of the cell that it stands for.
    texts: foldhash::HashMap<usize, Vec<u8>>,
}

impl Labels {
    /// Calls `visit` with each record of `chunk` in order, until it returns false. A record that
    /// changes no row, such as a heartbeat, is left out.
    pub fn for_each(
        &self,
        chunk: &Chunk,
        options: &Options,
        mut visit: impl FnMut(Result<LabeledRecord<'_>, BadRecord>) -> bool,
    ) {
        for run in isolate_bad_records(chunk, |part| self.read(part)) {
            let goes_on = match run {
                Ok(run) => run.for_each(&self.wanted, options, &mut visit),
                Err(bad) => visit(Err(bad)),
            };
            if !goes_on {
                return;
            }
        }
    }

    fn read(&self, part: &Chunk) -> Result<Run, BadRecord> {
        let (syntax, fields) = match &*part.layout {
            Layout::Csv(layout) => {
                (Syntax::Csv(layout.dialect.chars), self.csv_fields(layout, part)?)
            }
            Layout::Text => (Syntax::PLAIN, Vec::new()),
            Layout::Json | Layout::Debezium => (Syntax::Json, Vec::new()),
        };
        part.read(|text| {
            let (records, cells, texts) = Default::default();
            let mut run = Run { part: part.clone(), syntax, records, cells, texts };
            let has_event_rows = part.has_event_rows();
            let mut keys = KnownKeys::default();
            let mut read = |span: Range<usize>| match &*part.layout {
                _ if has_event_rows => Ok(()),
                Layout::Json | Layout::Debezium => self.read_json(text, span, &mut keys, &mut run),
                Layout::Csv(layout) => self.read_csv(text, span, layout, &fields, &mut run),
                Layout::Text => self.read_lines(text, span, &mut run),
            };
            match part.message_ends {
                Some(_) => (part.messages().filter(|(message, _)| !part.is_tombstone(*message)))
                    .try_for_each(|(_, span)| read(span.start..span.end - 1))?,
                None => read(0..text.len())?,
            }
            if part.tombstones.is_some() || has_event_rows {
                for_each_event(part, text, &[], has_event_rows, &mut |it| {
                    self.read_event(it, &mut run)
                })?;
                run.records.sort_by_key(|(span, ..)| span.start);
            }
            run.join_messages(self.wanted.len()).map(|()| run)
        })
    }

    /// The index of the field for each wanted value.
    fn csv_fields(&self, layout: &CsvLayout, part: &Chunk) -> Result<Vec<usize>, BadRecord> {
        let field = |label: &Label| {
            let Label::Field(name) = label else { return Ok(usize::MAX) };
            let found = match layout.names.as_ref().or(self.columns.as_ref()) {
                Some(names) => find_field(names.iter().map(String::as_str), name),
                None => (0..1 << 16).find(|at| column_name("", *at) == **name),
            };
            let missing = || Error::bad_input(format!("there is no column {name:?} to route by"));
            found.ok_or_else(|| part.reject_input(missing()))
        };
        self.wanted.iter().map(field).collect()
    }

    fn read_csv(
        &self,
        text: &[u8],
        span: Range<usize>,
        layout: &CsvLayout,
        fields: &[usize],
        run: &mut Run,
    ) -> Result<(), Fault> {
        let width = layout.names.as_ref().or(self.columns.as_ref()).map(Vec::len);
        let rows = layout.rows(&text[span.clone()], width, &run.part.splitter_faults);
        let moved = |fault: Fault| {
            let offset = span.start + fault.offset();
            fault.moved_to(offset)
        };
        for row in 0..rows.records.len() {
            let record = rows.records.span(row);
            run.begin(span.start + record.start..span.start + record.end, false);
            for field in fields {
                let cell =
                    (*field < rows.records.width(row)).then(|| rows.records.cell(row, *field));
                run.cells.push(cell.transpose().map_err(moved)?.map(|cell| {
                    let start = span.start + cell.start();
                    Cell::new(start, start + cell.len(), cell.form())
                }));
            }
        }
        // A message whose quote never closes has no row, and its table rejects it.
        if rows.records.len() == 0 && run.part.message_ends.is_some() && !span.is_empty() {
            run.begin(span.clone(), false);
            run.cells.extend(fields.iter().map(|_| None));
        }
        rows.fault.map(moved).map_or(Ok(()), Err)
    }

    fn read_lines(&self, text: &[u8], span: Range<usize>, run: &mut Run) -> Result<(), Fault> {
        let mut start = span.start;
        let is_message = run.part.message_ends.is_some();
        while start < span.end || (is_message && start == span.start) {
            let len = memchr::memchr(b'\n', &text[start..span.end]).filter(|_| !is_message);
            let end = len.map_or(span.end, |len| start + len);
            let line = text[start..end].strip_suffix(b"\r").unwrap_or(&text[start..end]);
            run.begin(start..end, false);
            run.cells.extend(self.wanted.iter().map(|label| {
                matches!(label, Label::Field(name) if name == TEXT_COLUMN)
                    .then(|| Cell::new(start, start + line.len(), Form::Quoted))
            }));
            start = end + 1;
        }
        Ok(())
    }

    fn read_json<'a>(
        &self,
        text: &'a [u8],
        span: Range<usize>,
        keys: &mut KnownKeys<'a>,
        run: &mut Run,
    ) -> Result<(), Fault> {
        let mut lexer = Lexer { text: &text[..span.end], at: span.start };
        while !lexer.is_done() {
            lexer.expect_record()?;
            let (start, first) = (lexer.at, run.cells.len());
            run.cells.resize(first + self.wanted.len(), None);
            self.read_object(&mut lexer, keys, &mut run.cells[first..])?;
            if text[start + 1..lexer.at - 1].trim_ascii().is_empty() {
                return Err(Fault::new(start, "the record has no field"));
            }
            run.records.push((start..lexer.at, false, first));
        }
        Ok(())
    }

    /// Reads the object that the lexer is at, and fills in the cell of each field that it has.
    fn read_object<'a>(
        &self,
        lexer: &mut Lexer<'a>,
        keys: &mut KnownKeys<'a>,
        cells: &mut [Option<Cell>],
    ) -> Result<(), Fault> {
        let mut missing = cells.len();
        lexer.items(b'}', |lexer| {
            let (key, value) = (keys.read(lexer)?, lexer.value_inline(1)?);
            if missing == 0 {
                return Ok(());
            }
            for (label, cell) in self.wanted.iter().zip(&mut *cells) {
                if let (Label::Field(name), None) = (label, &cell) {
                    *cell = find_in_member(lexer.text, key, value, name.as_bytes())?;
                    missing -= usize::from(cell.is_some());
                }
            }
            Ok(())
        })
    }

    fn read_event(&self, event: &Event<'_>, run: &mut Run) -> Result<(), Fault> {
        let is_delete = !matches!(event.change, Change::Upsert { .. } | Change::Row(_));
        run.begin(event.start..event.end, is_delete);
        for label in &self.wanted {
            let name = |name: &[u8]| (!name.is_empty()).then(|| name.to_vec());
            let text = match (label, event.change.row()) {
                (Label::Field(path), Some(row)) => find_field_text(&row, path.as_bytes())?,
                (Label::SourceSchema, _) => name(event.source.schema()),
                (Label::SourceTable, _) => name(event.source.table()),
                _ => None,
            };
            if let (Label::Field(path), Change::Upsert { before: Some(before), .. }) =
                (label, event.change)
                && find_field_text(&before, path.as_bytes())?.is_some_and(|old| Some(old) != text)
            {
                return Err(Fault::new(event.start, "the update moves its row to another table"));
            }
            run.texts.extend(text.map(|text| (run.cells.len(), text)));
            run.cells.push(None);
        }
        Ok(())
    }
}

/// The text of the plain value at `path` in `record`.
fn find_field_text(record: &Value<'_>, path: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
    let mut found = None;
    record.for_each_named(|name, value| {
        let is_plain = !matches!(
            value.datum,
            Datum::Null | Datum::Nested(_) | Datum::Json([b'{' | b'[', ..], Form::Bare)
        );
        match path.strip_prefix(name).filter(|_| found.is_none()) {
            Some([]) if is_plain => found = Some(value.render(true)?),
            Some([b'.', rest @ ..]) => found = find_field_text(value, rest)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(found)
}

/// The plain value at `path`, if that starts with the member `key`.
#[inline]
fn find_in_member(text: &[u8], key: Cell, value: Cell, path: &[u8]) -> Result<Option<Cell>, Fault> {
    if key.form() != Form::Escaped && key.raw(text).first() != path.first() {
        return Ok(None);
    }
    let opens = |bracket| value.form() == Form::Bare && text[value.start()] == bracket;
    match path.strip_prefix(&*key.text(text, Syntax::Json)?) {
        Some([]) if !opens(b'{') && !opens(b'[') => Ok(Some(value)),
        Some([b'.', rest @ ..]) if opens(b'{') => {
            let mut found = None;
            Lexer { text, at: value.start() }.items(b'}', |lexer| {
                let (key, value) = (lexer.key()?, lexer.value(0)?);
                found = found.or(find_in_member(text, key, value, rest)?);
                Ok(())
            })?;
            Ok(found)
        }
        _ => Ok(None),
    }
}

impl Run {
    /// Starts a record, whose cells are pushed next.
    fn begin(&mut self, span: Range<usize>, is_delete: bool) {
        self.records.push((span, is_delete, self.cells.len()));
    }

    /// Makes the records of each message one record, since a message has only one position.
    fn join_messages(&mut self, count: usize) -> Result<(), Fault> {
        let Some(ends) = &self.part.message_ends else { return Ok(()) };
        let text = &self.part.bytes[..];
        let values = |first: usize| {
            (first..first + count).map(|at| {
                self.cells[at]
                    .map(|cell| cell.raw(text))
                    .or_else(|| self.texts.get(&at).map(Vec::as_slice))
            })
        };
        let mut joined = Vec::<(Range<usize>, bool, usize)>::with_capacity(self.records.len());
        let (mut start, mut ends) = (0, ends.iter().map(|end| *end as usize).peekable());
        for (span, is_delete, first) in &self.records {
            while let Some(end) = ends.next_if(|end| *end <= span.start) {
                start = end;
            }
            match joined.last_mut().filter(|(message, ..)| message.start == start) {
                Some((_, _, other)) if !values(*other).eq(values(*first)) => {
                    return Err(Fault::new(span.start, "the message has records for two tables"));
                }
                Some((_, are_deletes, _)) => *are_deletes &= is_delete,
                None => {
                    joined.push((start..ends.peek().map_or(0, |end| end - 1), *is_delete, *first))
                }
            }
        }
        self.records = joined;
        Ok(())
    }

    fn for_each(
        &self,
        wanted: &[Label],
        options: &Options,
        visit: &mut impl FnMut(Result<LabeledRecord<'_>, BadRecord>) -> bool,
    ) -> bool {
        let text = &self.part.bytes[..];
        let mut values = Vec::with_capacity(wanted.len());
        let (mut counted, mut position) = (0, self.part.first_line);
        self.records.iter().all(|(span, is_delete, first)| {
            let passed = &text[std::mem::replace(&mut counted, span.start)..span.start];
            match &self.part.message_ends {
                Some(ends) => {
                    let rest = &ends[(position - self.part.first_line) as usize..];
                    position +=
                        rest.iter().take_while(|end| **end as usize <= counted).count() as u64;
                }
                None => position += count_lines(passed),
            }
            let (bytes, syntax) = (&text[span.clone()], self.syntax);
            values.clear();
            values.extend(wanted.iter().zip(*first..).map(|(label, at)| {
                match (label, self.cells[at]) {
                    (_, Some(cell)) => Some(cell)
                        .filter(|it| !it.means_null(text, syntax, options))?
                        .text(text, syntax)
                        .ok(),
                    (Label::RecordType, _) => {
                        let (ty, framing) = self.part.message_type(position as u32);
                        let ty = ty.filter(|_| !self.part.is_tombstone(position as u32))?;
                        ty.record_name(bytes.get(framing..)?).map(|name| name.as_bytes().into())
                    }
                    _ => self.texts.get(&at).map(|text| text.as_slice().into()),
                }
            }));
            visit(Ok(LabeledRecord { bytes, position, values: &values, is_delete: *is_delete }))
        })
    }
}

impl Chunk {
    /// A chunk of the same input with other records: those in `bytes`, each followed by a line feed.
    /// `lines` has the offset of each record, and its line in the input.
    #[must_use]
    pub fn with_records(&self, bytes: Vec<u8>, lines: Vec<(u32, u64)>) -> Self {
        let first_line = lines.first().map_or(self.first_line, |(_, line)| *line);
        let chunk =
            Self::new(self.source.clone(), self.layout.clone(), Arc::new(bytes), first_line);
        Self { lines, lookahead: self.lookahead.clone(), ..chunk }
    }

    /// A chunk of the same input with other records, as [messages](Self::from_messages).
    #[must_use]
    pub fn with_messages(&self, bytes: Vec<u8>, ends: Vec<u32>) -> Self {
        Self { message_ends: Some(ends), first_line: 0, ..self.with_records(bytes, Vec::new()) }
    }

    /// Whether `other` was cut from the same input.
    pub fn is_of_same_input(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.layout, &other.layout) && Arc::ptr_eq(&self.source, &other.source)
    }

    /// The header of a CSV input, as a line in the input's own dialect.
    pub fn header(&self) -> Option<String> {
        let Layout::Csv(CsvLayout { names: Some(names), dialect, .. }) = &*self.layout else {
            return None;
        };
        let field = |name: &String| match dialect.chars.quote.map(char::from) {
            Some(quote) => {
                format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}")))
            }
            None => name.clone(),
        };
        let delimiter = char::from(dialect.chars.delimiter).to_string();
        Some(Vec::from_iter(names.iter().map(field)).join(&delimiter))
    }
}
