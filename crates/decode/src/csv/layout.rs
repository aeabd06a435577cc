//! The layout of one CSV input, and the checks that each of its records must pass.
//!
//! Inference and decoding both get their records from [`CsvLayout::rows`], so a record that is
//! refused for a new table is refused for an existing one too.

use calve_core::{Message, Setting, message};

use super::dialect::no_quote_advice;
use super::{Dialect, Records};
use crate::fault::{Fault, excerpt};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// What the start of a CSV input showed of the rest.
#[derive(Clone, Debug)]
pub(crate) struct CsvLayout {
    pub dialect: Dialect,
    /// The header as it was written. It is empty if there is none.
    pub header: Vec<String>,
    /// The header's names, made distinct. Without them, columns go by position.
    pub names: Option<Vec<String>>,
    /// How many lines of the input stand above the header.
    pub lines_above: u64,
    /// How many empty fields end each record, because its lines end in delimiters.
    pub trailing_fields: usize,
}

/// The records of a chunk, up to the first that is refused.
pub(crate) struct Rows<'a> {
    pub records: Records<'a>,
    pub fault: Option<Fault>,
    /// The offset of a record whose lines would each be a row if its quotes were ordinary text.
    pub first_merged: Option<usize>,
}

impl CsvLayout {
    pub fn without_header(dialect: Dialect) -> Self {
        Self { dialect, header: Vec::new(), names: None, lines_above: 0, trailing_fields: 0 }
    }

    /// The settings that keep this header and treat every line below it as data. A stated header is
    /// the first line, so any title above it must be skipped too.
    pub(super) fn header_settings(&self) -> Message {
        match self.lines_above {
            0 => Setting::Header.into(),
            lines => message![Setting::Header, " ", Setting::SkipRows.to(lines)],
        }
    }

    /// The records of `text`, which must have `columns` values each. Without that count, the first
    /// record gives it. `suspects` are faults that the splitter found in single records.
    pub fn rows<'a>(&self, text: &'a [u8], columns: Option<usize>, suspects: &[Fault]) -> Rows<'a> {
        let mut records = Records::read(text, &self.dialect);
        let width = match columns {
            Some(columns) => columns + self.trailing_fields,
            None if records.len() > 0 => records.width(0),
            None => 0,
        };
        let (is_notable, mut first_merged) = (self.notable_first_bytes(), None);
        let needs_full_check =
            records.has_quoted_line_end || self.trailing_fields > 0 || !suspects.is_empty();
        // Most records are cleared by their width and their first byte.
        let is_plain = |row: usize| {
            let start = records.span(row).start;
            let first =
                text.get(start + usize::from(Some(text[start]) == self.dialect.marks.quote));
            records.width(row) == width && first.is_some_and(|byte| !is_notable[usize::from(*byte)])
        };
        let mut doubtful = (0..records.len()).filter(|row| needs_full_check || !is_plain(*row));
        let refused = doubtful.find_map(|row| {
            let span = records.span(row);
            let suspect = suspects.iter().find(|fault| span.contains(&fault.offset()));
            let checked = suspect.cloned().map_or_else(|| self.check(&records, row, width), Err);
            let checked = checked.and_then(|()| self.merges_rows(&records, row));
            if let Ok(true) = checked {
                first_merged.get_or_insert(span.start);
            }
            Some((row, checked.err()?))
        });
        let (good, fault) =
            refused.map_or((records.len(), None), |(row, fault)| (row, Some(fault)));
        records.truncate(good);
        Rows { records, fault, first_merged }
    }

    /// For each byte, whether a comment or a copy of the header can start with it.
    fn notable_first_bytes(&self) -> [bool; 256] {
        let (mut is_notable, marks) = ([false; 256], self.dialect.marks);
        let first = self.header.first().and_then(|name| name.bytes().next());
        let first = first.unwrap_or(marks.delimiter);
        for byte in [b'#', b'/', b' ', BOM[0], first].into_iter().chain(marks.quote) {
            is_notable[usize::from(byte)] = true;
        }
        is_notable
    }

    fn check(&self, records: &Records<'_>, row: usize, width: usize) -> Result<(), Fault> {
        let (span, found) = (records.span(row), records.width(row));
        let (start, record) = (span.start, &records.text[span]);
        if self.repeats_header(records, row) {
            return Err(Fault::new(start, "the header appears again, as if files had been joined")
                .with_advice("Pass the files one by one."));
        }
        if self.dialect.looks_like_comment(record) {
            return Err(self.dialect.comment_fault(start, record));
        }
        let columns = width.saturating_sub(self.trailing_fields);
        if found == width && records.is_empty_from(row, columns) {
            return Ok(());
        }
        let fields = if found == 1 { "field" } else { "fields" };
        let expected = match self.names {
            _ if self.trailing_fields > 0 && found != width => {
                format!("the first rows have {width}")
            }
            Some(_) => format!("the header has {columns}"),
            None => format!("the schema has {columns}"),
        };
        let hint =
            self.dialect.width_hint(record, found, if found == width { columns } else { width });
        Err(Fault::new(start, format!("{} has {found} {fields}, and {expected}", excerpt(record)))
            .with_advice(hint))
    }

    /// Whether a record spells the header. After a byte order mark its quotes are still a part of
    /// its first field, so quotes are not compared.
    fn repeats_header(&self, records: &Records<'_>, row: usize) -> bool {
        let quote = self.dialect.marks.quote;
        let spells = |(field, name): (usize, &String)| {
            let raw = if field < records.width(row) { records.raw(row, field) } else { b"" };
            let raw = raw.strip_prefix(BOM).unwrap_or(raw).trim_ascii();
            let [raw, name] =
                [raw, name.as_bytes()].map(|text| text.iter().filter(|byte| Some(**byte) != quote));
            raw.eq(name)
        };
        self.header.len() > 1 && self.header.iter().enumerate().all(spells)
    }

    /// Whether a record has several lines that are each a whole row if quotes are ordinary text.
    ///
    /// That is a fault in TSV, which is often written with no quoting, and where the quotes stand
    /// alone as ditto marks do. Elsewhere in CSV the quotes nearly always mean what they say.
    pub(super) fn merges_rows(&self, records: &Records<'_>, row: usize) -> Result<bool, Fault> {
        let (span, marks) = (records.span(row), self.dialect.marks);
        let (start, record) = (span.start, &records.text[span]);
        if !records.has_quoted_line_end
            || self.dialect.is_quote_stated
            || memchr::memchr2(b'\n', b'\r', record).is_none()
        {
            return Ok(false);
        }
        let lines = || record.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|l| !l.is_empty());
        let width = records.width(row);
        if !lines().all(|line| memchr::memchr_iter(marks.delimiter, line).count() + 1 == width) {
            return Ok(false);
        }
        let has_ditto = |line: &[u8]| {
            line.split(|byte| *byte == marks.delimiter).any(|field| field.trim_ascii() == b"\"")
        };
        let has_dittos = width > 1 && lines().next().is_some_and(has_ditto);
        if marks.delimiter != b'\t' && !has_dittos {
            return Ok(true);
        }
        let message = format!(
            "{} could be one row with a quoted value, or {} rows",
            excerpt(record),
            lines().count()
        );
        Err(Fault::new(start, message).with_advice(no_quote_advice()).with_advice(message![
            "Pass ",
            Setting::Quote.to('"'),
            " if they enclose values."
        ]))
    }
}
