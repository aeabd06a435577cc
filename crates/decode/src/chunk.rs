//! A run of whole records.

use std::ops::Range;
use std::sync::Arc;

use calve_core::Error;
use calve_core::iceberg::spec::PrimitiveType;

use crate::csv::{CsvLayout, Dialect};
use crate::fault::{Fault, check_utf8, count_lines};
use crate::lookahead::Lookahead;
use crate::{Format, MessageTypes, Options, csv, json};

/// Whole records of one input, with everything that is needed to decode them.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub(crate) source: Arc<str>,
    pub(crate) layout: Arc<Layout>,
    pub(crate) bytes: Arc<Vec<u8>>,
    /// The number of the first line, or of the first message.
    pub(crate) first_line: u64,
    /// For records that were picked out of an input, the offset and the line of each one.
    pub(crate) lines: Vec<(u32, u64)>,
    /// For records that came as separate messages, where each one ends.
    pub(crate) message_ends: Option<Vec<u32>>,
    /// The sorted indexes of the messages that are tombstones, which hold a key to delete.
    pub(crate) tombstones: Option<Arc<[u32]>>,
    pub(crate) types: Option<Arc<MessageTypes>>,
    /// The sorted indexes of the messages that have Debezium's headers.
    pub(crate) from_debezium: Option<Arc<[u32]>>,
    /// The fields of the messages' keys, which are the source's own key.
    pub(crate) source_key: Option<Arc<[String]>>,
    /// Faults that the splitter found, in records that are bad only because of their position in
    /// the input, such as a last row of totals.
    pub(crate) splitter_faults: Vec<Fault>,
    /// Resolves ambiguous values from the rest of the input. Chunks of a stream have no lookahead.
    pub(crate) lookahead: Option<Arc<Lookahead>>,
}

/// The format of an input's records, as detected at the start of the input.
#[derive(Debug)]
pub(crate) enum Layout {
    Csv(CsvLayout),
    Json,
    Debezium,
    Text,
}

/// A record that could not be read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BadRecord {
    /// Why the record was rejected, with the input's name and the line.
    pub error: Error,
    /// The record's line number, or its index among the messages of the chunk.
    pub position: u64,
    /// The record's bytes, without the line end.
    pub bytes: Vec<u8>,
    /// The schema change that would let the table hold the record, if there is such a change.
    pub schema_change: Option<Box<SchemaChange>>,
    /// The record's byte range in its chunk, including the line end. It is `None` if every record
    /// of the input is bad.
    pub(crate) span: Option<Range<usize>>,
}

/// A schema change that a record needs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SchemaChange {
    /// New fields.
    Columns,
    /// A type promotion for the named field.
    Promotion(String, PrimitiveType),
}

impl BadRecord {
    /// Whether every record of the input is bad, as when a header has an unknown column.
    pub fn is_whole_input(&self) -> bool {
        self.span.is_none()
    }
}

impl From<BadRecord> for Error {
    fn from(bad: BadRecord) -> Self {
        bad.error
    }
}

impl Chunk {
    /// Makes a chunk of independent messages, so that a bad message cannot affect the next. CSV
    /// messages have no header, and a text message is one row.
    ///
    /// Each message in `bytes` is followed by a line feed, and `ends` has the offset after each
    /// line feed. The chunk shares `bytes` with the caller, and does not copy them.
    pub fn from_messages(
        format: Format,
        options: &Options,
        bytes: Arc<Vec<u8>>,
        ends: Vec<u32>,
    ) -> Result<Self, Error> {
        let is_ended =
            |end: &u32| end.checked_sub(1).and_then(|at| bytes.get(at as usize)) == Some(&b'\n');
        if bytes.len() >= 1 << 30
            || !ends.is_sorted_by(|a, b| a < b)
            || !ends.iter().all(is_ended)
            || ends.last().map_or(0, |end| *end as usize) != bytes.len()
        {
            return Err(Error::invalid("the ends of the messages do not match their bytes"));
        }
        let delimited = |default_delimiter: u8| {
            let mut dialect = Dialect::new(options.delimiter.unwrap_or(default_delimiter), options);
            // A message is one record, so its lines are not comments or rows unless the user says so.
            dialect.comment.get_or_insert_default();
            dialect.is_quote_stated = true;
            Layout::Csv(CsvLayout::without_header(dialect))
        };
        let layout = match format {
            Format::Csv => delimited(b','),
            Format::Tsv => delimited(b'\t'),
            Format::Json => Layout::Json,
            Format::Debezium => Layout::Debezium,
            Format::Text => Layout::Text,
        };
        Ok(Self { message_ends: Some(ends), ..Self::new("".into(), Arc::new(layout), bytes, 0) })
    }

    pub(crate) fn new(
        source: Arc<str>,
        layout: Arc<Layout>,
        bytes: Arc<Vec<u8>>,
        first_line: u64,
    ) -> Self {
        Self {
            source,
            layout,
            bytes,
            first_line,
            lines: Vec::new(),
            message_ends: None,
            tombstones: None,
            types: None,
            from_debezium: None,
            source_key: None,
            splitter_faults: Vec::new(),
            lookahead: None,
        }
    }

    /// The name of the input.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The bytes of the records.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the chunk holds anything but white space.
    pub fn has_records(&self) -> bool {
        !self.bytes.trim_ascii().is_empty()
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        let inside = self.message_ends.as_ref().map(|ends| {
            let inside = &ends[self.messages_before(range.start)..self.messages_before(range.end)];
            inside.iter().map(|end| end - range.start as u32).collect()
        });
        let splitter_faults =
            self.splitter_faults.iter().filter(|fault| range.contains(&fault.offset()));
        let [first, end] = [range.start + 1, range.end]
            .map(|offset| self.lines.partition_point(|(start, _)| (*start as usize) < offset));
        let lines = self.lines[first.min(end)..end].iter();
        Self {
            lines: lines.map(|(start, line)| (start - range.start as u32, *line)).collect(),
            splitter_faults: splitter_faults
                .map(|fault| fault.clone().moved_to(fault.offset() - range.start))
                .collect(),
            lookahead: self.lookahead.clone(),
            source: self.source.clone(),
            layout: self.layout.clone(),
            first_line: self.position_of(range.start),
            bytes: Arc::new(self.bytes[range].to_vec()),
            message_ends: inside,
            tombstones: self.tombstones.clone(),
            types: self.types.clone(),
            from_debezium: self.from_debezium.clone(),
            source_key: self.source_key.clone(),
        }
    }

    fn messages_before(&self, offset: usize) -> usize {
        self.message_ends
            .as_ref()
            .map_or(0, |ends| ends.partition_point(|end| *end as usize <= offset))
    }

    pub(crate) fn position_of(&self, offset: usize) -> u64 {
        if self.message_ends.is_some() {
            return self.first_line + self.messages_before(offset) as u64;
        }
        self.position_after((0, self.first_line), offset)
    }

    /// The line of `offset`, given an earlier offset and its line.
    pub(crate) fn position_after(&self, earlier: (usize, u64), offset: usize) -> u64 {
        let picked = &self.lines[..self.lines.partition_point(|(at, _)| *at as usize <= offset)];
        let (start, line) = picked.last().map_or(earlier, |(at, line)| (*at as usize, *line));
        line + count_lines(&self.bytes[start..offset])
    }

    /// Returns the index of each row's message, given the offset at which each row starts. Fails if
    /// a row runs from one message into the next.
    pub(crate) fn map_rows_to_messages(&self, starts: &[u32]) -> Result<Vec<u32>, Fault> {
        let Some(ends) = &self.message_ends else { return Ok(Vec::new()) };
        if let Layout::Csv(layout) = &*self.layout {
            csv::whole_records_len(&self.bytes, &layout.dialect, true)?;
        }
        let mut messages = Vec::with_capacity(starts.len());
        let mut start = 0;
        for (message, end) in (self.first_line as u32..).zip(ends) {
            let remaining = &starts[messages.len()..];
            let before_first = &self.bytes
                [start..remaining.first().map_or(*end, |first| *first.min(end)) as usize];
            if ends.len() > 1 && !before_first.trim_ascii().is_empty() {
                return Err(Fault::new(start, "a record runs on from the message before"));
            }
            messages.extend(remaining.iter().take_while(|start| *start < end).map(|_| message));
            start = *end as usize;
        }
        Ok(messages)
    }

    /// Returns the end of the last record that is complete before `offset`.
    pub(crate) fn boundary_before(&self, offset: usize) -> usize {
        if let Some(ends) = &self.message_ends {
            return ends[..self.messages_before(offset)].last().map_or(0, |end| *end as usize);
        }
        let front = &self.bytes[..offset.min(self.bytes.len())];
        match &*self.layout {
            Layout::Csv(layout) => {
                csv::whole_records_len(front, &layout.dialect, false).unwrap_or(0)
            }
            Layout::Json | Layout::Debezium => json::standalone_records_len(front),
            Layout::Text => memchr::memrchr(b'\n', front).map_or(0, |at| at + 1),
        }
    }

    pub(crate) fn record_at(&self, offset: usize) -> Range<usize> {
        if let Some(ends) = &self.message_ends {
            let offset = offset.min(self.bytes.len().saturating_sub(1));
            return self.boundary_before(offset)
                ..ends.get(self.messages_before(offset)).map_or(0, |end| *end as usize);
        }
        let start = self.boundary_before(offset);
        let rest = &self.bytes[start..];
        let len = match &*self.layout {
            Layout::Csv(layout) => csv::first_record_len(rest, &layout.dialect),
            Layout::Json | Layout::Debezium => json::first_record_len(rest),
            Layout::Text => memchr::memchr(b'\n', rest).map(|at| at + 1),
        };
        start..start + len.unwrap_or(rest.len())
    }

    /// Splits the chunk into parts of at most about `max_records` records each.
    pub(crate) fn split_into(self, max_records: usize, parts: &mut Vec<Self>) {
        let records = match *self.layout {
            Layout::Json | Layout::Debezium => memchr::memchr_iter(b'{', &self.bytes).count(),
            _ => count_lines(&self.bytes) as usize,
        };
        let middle = (records > max_records).then(|| {
            let middle = self.boundary_before(self.bytes.len() / 2);
            if middle > 0 { middle } else { self.record_at(0).end }
        });
        match middle.filter(|middle| *middle < self.bytes.len()) {
            Some(middle) => [0..middle, middle..self.bytes.len()]
                .into_iter()
                .for_each(|half| self.slice(half).split_into(max_records, parts)),
            None => parts.push(self),
        }
    }

    /// Runs `read` on the chunk's bytes, and turns a fault into the first bad record.
    pub(crate) fn read<T>(
        &self,
        mut read: impl FnMut(&[u8]) -> Result<T, Fault>,
    ) -> Result<T, BadRecord> {
        let is_text = if self.has_binary_messages() { Ok(()) } else { check_utf8(&self.bytes) };
        let mut fault = match is_text {
            Ok(()) => match read(&self.bytes) {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            },
            Err(fault) if self.message_ends.is_some() => fault,
            Err(fault) => {
                read(&self.bytes[..self.boundary_before(fault.offset())]).err().unwrap_or(fault)
            }
        };
        let mut span = self.record_at(fault.offset());
        // A truncated JSON line runs into the next line, so the fault is reported one record late.
        if fault.offset() >= span.end
            && self.message_ends.is_none()
            && let Err(earlier) = read(&self.bytes[..span.end])
        {
            span = self.record_at(earlier.offset());
            fault = earlier;
        }
        let record = &self.bytes[span.clone()];
        let bytes = if self.message_ends.is_some() {
            record.strip_suffix(b"\n").unwrap_or(record)
        } else {
            record.trim_ascii()
        };
        let padding = if self.message_ends.is_some() {
            0
        } else {
            record.len() - record.trim_ascii_start().len()
        };
        let position = self.position_of(span.start + padding);
        let schema_change = fault.schema_change().map(Box::new);
        let error = if self.message_ends.is_some() {
            fault.into_error()
        } else {
            let line = self.position_of(fault.offset().min(self.bytes.len()));
            fault.locate(&self.source, &[], line)
        };
        Err(BadRecord { error, position, bytes: bytes.to_vec(), schema_change, span: Some(span) })
    }

    /// Wraps an error that applies to every record, and adds the input's name.
    pub(crate) fn reject_input(&self, error: Error) -> BadRecord {
        BadRecord {
            error: error.at(&self.source),
            position: self.first_line,
            bytes: Vec::new(),
            schema_change: None,
            span: None,
        }
    }
}
