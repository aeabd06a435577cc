//! The layout of one CSV input, and the checks that each of its records must pass.
//!
//! Inference and decoding both get their records from [`CsvLayout::rows`], so a record that is
//! rejected for a new table is rejected for an existing table too.

use calve_core::{Message, Setting, message};

use super::dialect::no_quote_advice;
use super::{Dialect, Records};
use crate::fault::{Fault, excerpt};

const BOM: &[u8] = "\u{feff}".as_bytes();

/// The dialect and the header that were detected at the start of a CSV input.
#[derive(Clone, Debug)]
pub(crate) struct CsvLayout {
    pub dialect: Dialect,
    /// The header as it was written. It is empty if there is none.
    pub header: Vec<String>,
    /// The header's names, made distinct. Without a header, columns are matched by position.
    pub names: Option<Vec<String>>,
    /// How many lines of the input come before the header.
    pub lines_above: u64,
    /// How many empty fields end each record, because the input's lines end in delimiters.
    pub trailing_fields: usize,
}

/// The records of a chunk, up to the first record that is rejected.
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

    /// Returns the settings that keep this header and treat every line below it as data. An
    /// explicit header must be the first line, so any title above it must be skipped too.
    pub(super) fn header_settings(&self) -> Message {
        match self.lines_above {
            0 => Setting::Header.into(),
            lines => message![Setting::Header, " ", Setting::SkipRows.to(lines)],
        }
    }

    /// Returns the records of `text`, which must have `columns` values each. If `columns` is
    /// `None`, the first record sets the count. `splitter_faults` are faults that the splitter
    /// found in single records.
    pub fn rows<'a>(
        &self,
        text: &'a [u8],
        columns: Option<usize>,
        splitter_faults: &[Fault],
    ) -> Rows<'a> {
        let mut records = Records::read(text, &self.dialect);
        let width = match columns {
            Some(columns) => columns + self.trailing_fields,
            None if records.len() > 0 => records.width(0),
            None => 0,
        };
        let is_notable = self.notable_first_bytes();
        let mut first_merged = None;
        let needs_full_check =
            records.has_quoted_line_end || self.trailing_fields > 0 || !splitter_faults.is_empty();
        // Most records need no check beyond their width and their first byte.
        let is_plain = |row: usize| {
            let start = records.span(row).start;
            let first =
                text.get(start + usize::from(Some(text[start]) == self.dialect.chars.quote));
            records.width(row) == width && first.is_some_and(|byte| !is_notable[usize::from(*byte)])
        };
        let mut to_check = (0..records.len()).filter(|row| needs_full_check || !is_plain(*row));
        let rejected = to_check.find_map(|row| {
            let span = records.span(row);
            let known_fault = splitter_faults.iter().find(|fault| span.contains(&fault.offset()));
            let checked =
                known_fault.cloned().map_or_else(|| self.check(&records, row, width), Err);
            let checked = checked.and_then(|()| self.merges_rows(&records, row));
            if let Ok(true) = checked {
                first_merged.get_or_insert(span.start);
            }
            Some((row, checked.err()?))
        });
        let (good, fault) =
            rejected.map_or((records.len(), None), |(row, fault)| (row, Some(fault)));
        records.truncate(good);
        Rows { records, fault, first_merged }
    }

    /// For each byte, whether a comment or a copy of the header can start with it.
    fn notable_first_bytes(&self) -> [bool; 256] {
        let (mut is_notable, chars) = ([false; 256], self.dialect.chars);
        let first = self.header.first().and_then(|name| name.bytes().next());
        let first = first.unwrap_or(chars.delimiter);
        for byte in [b'#', b'/', b' ', BOM[0], first].into_iter().chain(chars.quote) {
            is_notable[usize::from(byte)] = true;
        }
        is_notable
    }

    fn check(&self, records: &Records<'_>, row: usize, width: usize) -> Result<(), Fault> {
        let span = records.span(row);
        let found = records.width(row);
        let start = span.start;
        let record = &records.text[span];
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
            self.dialect.width_advice(record, found, if found == width { columns } else { width });
        Err(Fault::new(start, format!("{} has {found} {fields}, and {expected}", excerpt(record)))
            .with_advice(hint))
    }

    /// Whether a record spells the header. After a byte order mark its quotes are still a part of
    /// its first field, so quotes are not compared.
    fn repeats_header(&self, records: &Records<'_>, row: usize) -> bool {
        let quote = self.dialect.chars.quote;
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
    /// Such a record is a fault in TSV, which is often written with no quoting, and wherever a
    /// quote stands alone like a ditto mark. In other CSV the quotes nearly always enclose a value.
    pub(super) fn merges_rows(&self, records: &Records<'_>, row: usize) -> Result<bool, Fault> {
        let span = records.span(row);
        let chars = self.dialect.chars;
        let start = span.start;
        let record = &records.text[span];
        if !records.has_quoted_line_end
            || self.dialect.is_quote_stated
            || memchr::memchr2(b'\n', b'\r', record).is_none()
        {
            return Ok(false);
        }
        let lines = || record.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|l| !l.is_empty());
        let width = records.width(row);
        if !lines().all(|line| memchr::memchr_iter(chars.delimiter, line).count() + 1 == width) {
            return Ok(false);
        }
        let has_ditto = |line: &[u8]| {
            line.split(|byte| *byte == chars.delimiter).any(|field| field.trim_ascii() == b"\"")
        };
        let has_dittos = width > 1 && lines().next().is_some_and(has_ditto);
        if chars.delimiter != b'\t' && !has_dittos {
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
