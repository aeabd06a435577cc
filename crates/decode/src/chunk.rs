//! A run of whole records.

use std::ops::Range;
use std::sync::Arc;

use calve_core::Error;
use calve_core::iceberg::spec::PrimitiveType;

use crate::csv::{CsvLayout, Dialect};
use crate::fault::{Fault, check_utf8, count_lines};
use crate::survey::Survey;
use crate::{Format, Options, csv, json};

/// Whole records of one input, with all that is needed to read them.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub(crate) source: Arc<str>,
    pub(crate) layout: Arc<Layout>,
    pub(crate) bytes: Arc<Vec<u8>>,
    /// The number of the first line, or of the first message.
    pub(crate) first_line: u64,
    /// For records that came as separate messages, where each one ends.
    pub(crate) message_ends: Option<Vec<u32>>,
    /// The numbers of the messages that hold a key to delete, in order.
    pub(crate) tombstones: Option<Arc<[u32]>>,
    /// The faults of records that only their place in the input shows to be bad.
    pub(crate) suspects: Vec<Fault>,
    /// What the input shows of values with two readings. Records of a stream have none.
    pub(crate) survey: Option<Arc<Survey>>,
}

/// What the start of an input showed of the rest.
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
    /// Why, with the input's name and the line.
    pub error: Error,
    /// Its line, or its index among the messages of the chunk.
    pub position: u64,
    /// Its bytes, without the line end.
    pub bytes: Vec<u8>,
    /// How the table could grow to hold it, if that is what it lacks.
    pub growth: Option<Box<Growth>>,
    /// Where it lies in its chunk, with its line end. It is `None` where all records of the input
    /// are at fault.
    pub(crate) span: Option<Range<usize>>,
}

/// A change of schema that a record asks for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Growth {
    /// New fields.
    Columns,
    /// A wider type for the field of this name.
    Wider(String, PrimitiveType),
}

impl BadRecord {
    /// Whether every record of the input is at fault, as with an unknown column in a header.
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
    /// A chunk of messages, each of which stands alone: a bad one cannot spoil the next. CSV has
    /// no header, and a message of text is one row.
    ///
    /// Each message in `bytes` is followed by a line feed, and `ends` has the offset after each.
    /// The chunk shares `bytes` with the caller, and does not copy them.
    pub fn of_messages(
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
        let delimited = |usual: u8| {
            let mut dialect = Dialect::new(options.delimiter.unwrap_or(usual), options);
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
            message_ends: None,
            tombstones: None,
            suspects: Vec::new(),
            survey: None,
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

    /// Whether it holds anything but white space.
    pub fn has_records(&self) -> bool {
        !self.bytes.trim_ascii().is_empty()
    }

    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let inside = self.message_ends.as_ref().map(|ends| {
            let inside = &ends[self.messages_before(range.start)..self.messages_before(range.end)];
            inside.iter().map(|end| end - range.start as u32).collect()
        });
        let suspects = self.suspects.iter().filter(|fault| range.contains(&fault.offset()));
        Self {
            suspects: suspects
                .map(|own| own.clone().moved_to(own.offset() - range.start))
                .collect(),
            survey: self.survey.clone(),
            source: self.source.clone(),
            layout: self.layout.clone(),
            first_line: self.position_of(range.start),
            bytes: Arc::new(self.bytes[range].to_vec()),
            message_ends: inside,
            tombstones: self.tombstones.clone(),
        }
    }

    fn messages_before(&self, offset: usize) -> usize {
        self.message_ends
            .as_ref()
            .map_or(0, |ends| ends.partition_point(|end| *end as usize <= offset))
    }

    pub(crate) fn position_of(&self, offset: usize) -> u64 {
        self.first_line
            + if self.message_ends.is_some() {
                self.messages_before(offset) as u64
            } else {
                count_lines(&self.bytes[..offset])
            }
    }

    /// The message of each row, given where each row starts. It is a fault if a row runs from one
    /// message into the next.
    pub(crate) fn messages_of(&self, starts: &[u32]) -> Result<Vec<u32>, Fault> {
        let Some(ends) = &self.message_ends else { return Ok(Vec::new()) };
        if let Layout::Csv(layout) = &*self.layout {
            csv::whole_records(&self.bytes, &layout.dialect, true)?;
        }
        let (mut messages, mut start) = (Vec::with_capacity(starts.len()), 0);
        for (message, end) in (self.first_line as u32..).zip(ends) {
            let own = &starts[messages.len()..];
            let before_first =
                &self.bytes[start..own.first().map_or(*end, |first| *first.min(end)) as usize];
            if ends.len() > 1 && !before_first.trim_ascii().is_empty() {
                return Err(Fault::new(start, "a record runs on from the message before"));
            }
            messages.extend(own.iter().take_while(|start| *start < end).map(|_| message));
            start = *end as usize;
        }
        Ok(messages)
    }

    /// Where the last record that is whole before `offset` ends.
    pub(crate) fn boundary_before(&self, offset: usize) -> usize {
        if let Some(ends) = &self.message_ends {
            return ends[..self.messages_before(offset)].last().map_or(0, |end| *end as usize);
        }
        let front = &self.bytes[..offset.min(self.bytes.len())];
        match &*self.layout {
            Layout::Csv(layout) => csv::whole_records(front, &layout.dialect, false).unwrap_or(0),
            Layout::Json | Layout::Debezium => json::standalone_records(front),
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
            Layout::Csv(layout) => csv::first_record(rest, &layout.dialect),
            Layout::Json | Layout::Debezium => json::first_record(rest),
            Layout::Text => memchr::memchr(b'\n', rest).map(|at| at + 1),
        };
        start..start + len.unwrap_or(rest.len())
    }

    /// Divides the chunk into parts of at most about `most` records each.
    pub(crate) fn divide(self, most: usize, parts: &mut Vec<Self>) {
        let records = match *self.layout {
            Layout::Json | Layout::Debezium => memchr::memchr_iter(b'{', &self.bytes).count(),
            _ => count_lines(&self.bytes) as usize,
        };
        let middle = (records > most).then(|| {
            let middle = self.boundary_before(self.bytes.len() / 2);
            if middle > 0 { middle } else { self.record_at(0).end }
        });
        match middle.filter(|middle| *middle < self.bytes.len()) {
            Some(middle) => [0..middle, middle..self.bytes.len()]
                .into_iter()
                .for_each(|half| self.part(half).divide(most, parts)),
            None => parts.push(self),
        }
    }

    /// Runs `read` on the chunk, and names the first bad record.
    pub(crate) fn read<T>(
        &self,
        mut read: impl FnMut(&[u8]) -> Result<T, Fault>,
    ) -> Result<T, BadRecord> {
        let mut fault = match check_utf8(&self.bytes) {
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
        // A JSON line that is cut short runs into the next, where the fault then shows.
        if fault.offset() >= span.end
            && self.message_ends.is_none()
            && let Err(own) = read(&self.bytes[..span.end])
        {
            span = self.record_at(own.offset());
            fault = own;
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
        let (position, growth) =
            (self.position_of(span.start + padding), fault.growth().map(Box::new));
        let error = if self.message_ends.is_some() {
            fault.into_error()
        } else {
            fault.locate(&self.source, &self.bytes, self.first_line)
        };
        Err(BadRecord { error, position, bytes: bytes.to_vec(), growth, span: Some(span) })
    }

    /// Names this input in a fault that all its records share.
    pub(crate) fn refuse(&self, error: Error) -> BadRecord {
        BadRecord {
            error: error.at(&self.source),
            position: self.first_line,
            bytes: Vec::new(),
            growth: None,
            span: None,
        }
    }
}
