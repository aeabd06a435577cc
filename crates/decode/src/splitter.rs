//! Cuts an input into chunks of whole records, as its bytes arrive.

use std::sync::Arc;

use calve_core::Result;
use calve_core::iceberg::spec::Schema;

use crate::cell::Form;
use crate::chunk::{Chunk, Layout};
use crate::convert::Rules;
use crate::csv::Dialect;
use crate::fault::{Fault, count_lines};
use crate::lookahead::{Chunks, Lookahead};
use crate::{Format, Options, csv, json};

/// The maximum length of a record. A quote that never closes is detected after this many bytes.
pub const MAX_RECORD_BYTES: usize = 32 << 20;

/// The maximum length of a chunk. A cell stores its length in 30 bits.
const MAX_CHUNK_BYTES: usize = 1 << 29;

/// Splits one input into chunks. The delimiter and the header are detected from the first bytes, so
/// the first call should pass as many bytes as are available.
pub struct Splitter {
    source: Arc<str>,
    format: Format,
    rules: Rules,
    /// The columns that the input should have, where they are known.
    expected: Option<Vec<String>>,
    layout: Option<Arc<Layout>>,
    /// Whether to drop the spaces after each CSV delimiter.
    has_delimiter_spaces: bool,
    /// Whether any chunk so far has had a CSV row.
    has_rows: bool,
    /// The bytes of the previous CSV chunk, which help to detect a row of totals in the next chunk.
    previous: Arc<Vec<u8>>,
    is_live: bool,
    /// A second pass over the whole input, which is kept here until the lookahead takes it.
    second_pass: Option<Chunks>,
    lookahead: Option<Arc<Lookahead>>,
    json: json::Framer,
    /// The line on which the unconsumed bytes start.
    line: u64,
    notes: Vec<String>,
}

impl Splitter {
    /// Makes a splitter for the input called `source`. `schema` is the target schema, if it is
    /// known.
    pub fn new(source: &str, format: Format, options: &Options, schema: Option<&Schema>) -> Self {
        Self {
            source: source.into(),
            format,
            rules: Rules::new(options),
            expected: schema.map(|schema| crate::plan::input_columns(schema, options)),
            layout: None,
            has_delimiter_spaces: false,
            has_rows: false,
            previous: Arc::default(),
            is_live: false,
            second_pass: None,
            lookahead: None,
            json: json::Framer::default(),
            line: 1,
            notes: Vec::new(),
        }
    }

    /// Marks the input as a stream. Chunk boundaries then depend on timing, so no record affects
    /// how another record's values are read, and no record waits for the end of the input.
    #[must_use]
    pub fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    /// Supplies a second pass over the same input, which is read only as far as is needed to
    /// resolve an ambiguous value. Without a second pass, only the first chunk can resolve such a
    /// value.
    #[must_use]
    pub fn with_lookahead(
        self,
        chunks: impl Iterator<Item = Result<Chunk>> + Send + 'static,
    ) -> Self {
        Self { second_pass: Some(Box::new(chunks)), ..self }
    }

    /// Takes the whole records from the front of `buffer`, if it has any. The caller appends more
    /// input to the remainder, and calls again.
    pub fn split(&mut self, buffer: &mut Vec<u8>) -> Result<Option<Chunk>> {
        self.take_chunk(buffer, false)
            .map_err(|fault| fault.locate(&self.source, buffer, self.line))
    }

    /// Takes all of `buffer`, which is the end of the input.
    pub fn finish(&mut self, buffer: &mut Vec<u8>) -> Result<Chunk> {
        let last = self
            .take_chunk(buffer, true)
            .map_err(|fault| fault.locate(&self.source, buffer, self.line))?;
        // An input with nothing in it has no columns, like JSON with no records.
        Ok(last.unwrap_or_else(|| self.new_chunk(Arc::new(Layout::Json), Vec::new())))
    }

    /// Returns the notes for the user about what has been detected so far.
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    fn new_chunk(&mut self, layout: Arc<Layout>, bytes: Vec<u8>) -> Chunk {
        let first_line = self.line;
        self.line += count_lines(&bytes);
        Chunk::new(self.source.clone(), layout, Arc::new(bytes), first_line)
    }

    fn take_chunk(&mut self, buffer: &mut Vec<u8>, is_last: bool) -> Result<Option<Chunk>, Fault> {
        if buffer.len() > MAX_CHUNK_BYTES {
            return Err(Fault::new(0, "more than 512 MiB was given to split at once"));
        }
        let is_first = self.layout.is_none();
        if is_first {
            self.layout = self.read_preamble(buffer, is_last)?.map(Arc::new);
        }
        let end = match self.layout.as_deref() {
            None => 0,
            Some(Layout::Csv(layout)) => csv::whole_records_len(buffer, &layout.dialect, is_last)?,
            Some(Layout::Json | Layout::Debezium) => {
                self.json.whole_records_len(buffer, is_last)?
            }
            Some(Layout::Text) if is_last => buffer.len(),
            Some(Layout::Text) => memchr::memrchr(b'\n', buffer).map_or(0, |at| at + 1),
        };
        if buffer.len() - end > MAX_RECORD_BYTES {
            let start = buffer.len() - buffer[end..].trim_ascii_start().len();
            let hint = match self.layout.as_deref() {
                Some(Layout::Csv(layout)) => layout.dialect.chars.quoting_advice(&buffer[start..]),
                _ => "Look there for a quote or a bracket that never closes.".into(),
            };
            return Err(Fault::new(
                start,
                format!("a record is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20),
            )
            .with_advice(hint));
        }
        let end = match self.layout.as_deref() {
            Some(Layout::Csv(layout)) if !is_last && self.looks_for_totals() => {
                let waiting = csv::possible_totals_start(layout, &buffer[..end]);
                waiting.filter(|start| end - start < MAX_RECORD_BYTES).unwrap_or(end)
            }
            _ => end,
        };
        // The first chunk is returned even if it is empty, so that its header is checked.
        let Some(layout) = self.layout.clone().filter(|_| end > 0 || is_first) else {
            return Ok(None);
        };
        let rest = buffer.split_off(end);
        let records = match (std::mem::replace(buffer, rest), &*layout) {
            (records, Layout::Csv(layout)) if self.has_delimiter_spaces => {
                strip_delimiter_spaces(&records, &layout.dialect)
            }
            (records, _) => records,
        };
        let mut chunk = self.new_chunk(layout, records);
        self.inspect_csv(&mut chunk, is_last);
        if self.lookahead.is_none() && !self.is_live && chunk.has_records() {
            let rest = self.second_pass.take().filter(|_| !is_last).into_iter().flatten();
            let chunks = std::iter::once(Ok(chunk.clone())).chain(rest);
            self.lookahead = Some(Arc::new(Lookahead::new(Box::new(chunks), &self.rules)));
        }
        Ok(Some(Chunk { lookahead: self.lookahead.clone(), ..chunk }))
    }

    fn looks_for_totals(&self) -> bool {
        !self.is_live && self.rules.options.header != Some(true)
    }

    /// Checks for units in the first rows of a CSV input and totals in its last rows, if `chunk`
    /// has those rows.
    fn inspect_csv(&mut self, chunk: &mut Chunk, is_last: bool) {
        let Layout::Csv(layout) = &*chunk.layout else { return };
        let before = std::mem::replace(&mut self.previous, chunk.bytes.clone());
        if is_last && self.looks_for_totals() {
            chunk.splitter_faults.extend(csv::find_totals_rows(layout, &before, &chunk.bytes));
        }
        if self.has_rows {
            return;
        }
        let mut layout = layout.clone();
        let columns = self.expected.as_ref().map(Vec::len);
        let text = &chunk.bytes;
        let line = chunk.first_line;
        if let Some(found) = csv::inspect_first_rows(&mut layout, text, line, columns, &self.rules)
        {
            // In a stream, timing decides which rows arrive together, and timing must not decide
            // whether a row is rejected.
            chunk.splitter_faults.extend(found.into_iter().filter(|_| !self.is_live));
            chunk.layout = Arc::new(Layout::Csv(layout));
            (self.layout, self.has_rows) = (Some(chunk.layout.clone()), true);
        }
    }

    /// Consumes everything before the first record, once enough input has arrived.
    fn read_preamble(
        &mut self,
        buffer: &mut Vec<u8>,
        is_last: bool,
    ) -> Result<Option<Layout>, Fault> {
        const BOM: &[u8] = "\u{feff}".as_bytes();
        if BOM.starts_with(buffer) && !is_last {
            return Ok(None);
        }
        if self.line == 1 && buffer.starts_with(BOM) {
            buffer.drain(..BOM.len());
        }
        let mut skipped = 0;
        while self.line <= self.rules.options.skip_rows {
            let Some(len) = first_line_len(&buffer[skipped..]) else { break };
            skipped += len;
            self.line += 1;
        }
        buffer.drain(..skipped);
        if self.line <= self.rules.options.skip_rows {
            return Ok(None);
        }
        match self.format {
            Format::Json => return Ok(Some(Layout::Json)),
            Format::Debezium => return Ok(Some(Layout::Debezium)),
            Format::Text => return Ok(Some(Layout::Text)),
            Format::Csv | Format::Tsv => {}
        }
        let expected = self.expected.as_deref();
        let Some(head) = csv::read_head(buffer, is_last, self.format, &self.rules, expected)?
        else {
            return Ok(None);
        };
        self.line += count_lines(&buffer[..head.len]);
        self.notes.extend(head.notes.iter().map(|note| format!("{}: {note}", self.source)));
        self.has_delimiter_spaces = head.has_delimiter_spaces;
        buffer.drain(..head.len);
        Ok(Some(Layout::Csv(head.layout)))
    }
}

/// Returns the whole CSV records in `text` without the spaces that follow their delimiters.
fn strip_delimiter_spaces(text: &[u8], dialect: &Dialect) -> Vec<u8> {
    let records = csv::Records::read(text, dialect);
    let mut kept = Vec::new();
    let mut from = 0;
    for row in 0..records.len() {
        let cells = (1..records.width(row)).filter_map(|field| records.cell(row, field).ok());
        for cell in cells.filter(|cell| cell.form() == Form::Bare) {
            kept.extend_from_slice(&text[from..cell.start()]);
            from = cell.start() + cell.raw(text).iter().take_while(|byte| **byte == b' ').count();
        }
    }
    kept.extend_from_slice(&text[from..]);
    kept
}

/// Returns the length of the first line including its line end, if the line is complete.
pub(crate) fn first_line_len(text: &[u8]) -> Option<usize> {
    let at = memchr::memchr2(b'\n', b'\r', text)?;
    match text[at..] {
        [b'\r'] => None,
        [b'\r', b'\n', ..] => Some(at + 2),
        _ => Some(at + 1),
    }
}
