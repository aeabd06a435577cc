//! The records of a chunk, indexed so that any column can be walked on its own.

use super::scan::scan;
use super::{Dialect, SpecialChars};
use crate::cell::{Cell, Form, Syntax};
use crate::fault::Fault;

/// One record, as the indexes in `bounds` before its first field and after its last field.
#[derive(Clone, Copy)]
struct Record {
    first: u32,
    last: u32,
}

pub(crate) struct Records<'a> {
    pub text: &'a [u8],
    chars: SpecialChars,
    /// The quote character, if the text has any.
    quote: Option<u8>,
    /// Whether any quoted value spans lines.
    pub has_quoted_line_end: bool,
    /// Zero, and then the offset after each delimiter and line end. A field lies between two
    /// consecutive bounds.
    bounds: Vec<u32>,
    records: Vec<Record>,
    /// How many lines were skipped as empty, and how many as holding only delimiters.
    blank_rows: [usize; 2],
}

impl<'a> Records<'a> {
    /// Indexes `text`, leaving out blank rows, comments and a last record with an open quote.
    pub fn read(text: &'a [u8], dialect: &Dialect) -> Self {
        let delimiter = dialect.chars.delimiter;
        let has_comments = dialect.has_comments();
        let mut bounds = Vec::with_capacity(text.len() / 6 + 64);
        let mut ends = Vec::with_capacity(text.len() / 64);
        bounds.push(0);
        let scanned = scan(
            text,
            dialect,
            #[inline(always)]
            |base, delimiters, mut line_ends| {
                let mut all = delimiters | line_ends;
                while line_ends != 0 {
                    let before = all & !(u64::MAX << line_ends.trailing_zeros());
                    ends.push(bounds.len() as u32 + before.count_ones());
                    line_ends &= line_ends - 1;
                }
                let count = bounds.len() + all.count_ones() as usize;
                // Eight bounds are always written, even if there are fewer, which saves a branch.
                while all != 0 {
                    bounds.extend_from_slice(&std::array::from_fn::<_, 8, _>(|_| {
                        let bound = base as u32 + all.trailing_zeros() + 1;
                        all &= all.wrapping_sub(1);
                        bound
                    }));
                }
                bounds.truncate(count);
            },
        );
        if scanned.unclosed_quote.is_none() {
            ends.push(bounds.len() as u32);
            bounds.push(text.len() as u32 + 1);
        }
        let (mut records, mut blank_rows, mut first) = (Vec::with_capacity(ends.len()), [0; 2], 0);
        for last in ends {
            let line = &text[bounds[first as usize] as usize..bounds[last as usize] as usize - 1];
            if has_comments && dialect.is_comment(line) {
                first = last;
                continue;
            }
            if line.iter().any(|byte| *byte != delimiter && *byte != b' ' && *byte != b'\t') {
                records.push(Record { first, last });
            } else {
                // Neither the end of the text nor the gap inside `\r\n` is a line.
                let (before, rest) = text.split_at(bounds[first as usize] as usize);
                let is_line = !(rest.is_empty() || (rest[0] == b'\n' && before.ends_with(b"\r")));
                blank_rows[usize::from(last - first > 1)] += usize::from(is_line);
            }
            first = last;
        }
        let has_quoted_line_end = scanned.has_quoted_line_end;
        let quote = dialect.chars.quote.filter(|quote| memchr::memchr(*quote, text).is_some());
        Self { text, chars: dialect.chars, quote, has_quoted_line_end, bounds, records, blank_rows }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// How many skipped lines could have been rows of `width` nulls.
    pub fn blank_rows(&self, width: usize) -> usize {
        self.blank_rows[usize::from(width > 1)]
    }

    pub fn width(&self, row: usize) -> usize {
        (self.records[row].last - self.records[row].first) as usize
    }

    /// Returns the byte range of a record, without its line end.
    pub fn span(&self, row: usize) -> std::ops::Range<usize> {
        let Record { first, last } = self.records[row];
        self.bounds[first as usize] as usize..self.bounds[last as usize] as usize - 1
    }

    /// Keeps only the first `rows` records.
    pub fn truncate(&mut self, rows: usize) {
        self.records.truncate(rows);
    }

    pub fn syntax(&self) -> Syntax {
        Syntax::Csv(self.chars)
    }

    /// The bytes of a field, with any quotes and spaces around it.
    pub fn raw(&self, row: usize, field: usize) -> &'a [u8] {
        let bound = self.records[row].first as usize + field;
        &self.text[self.bounds[bound] as usize..self.bounds[bound + 1] as usize - 1]
    }

    /// Whether a record has nothing but spaces from `field` on.
    pub fn is_empty_from(&self, row: usize, field: usize) -> bool {
        (field..self.width(row)).all(|field| self.raw(row, field).trim_ascii().is_empty())
    }

    /// Returns the text of each field of a record, without the spaces around it.
    pub fn texts(&self, row: usize) -> Result<Vec<String>, Fault> {
        let text = |field| {
            let text = self.cell(row, field)?.text(self.text, self.syntax())?;
            Ok(String::from_utf8_lossy(&text).trim().to_owned())
        };
        (0..self.width(row)).map(text).collect()
    }

    pub fn cell(&self, row: usize, field: usize) -> Result<Cell, Fault> {
        let bound = self.records[row].first as usize + field;
        let cell = match self.quote {
            Some(quote) => self.cell_at(bound, quote)?,
            None => self.bare_cell_at(bound),
        };
        Ok(self.chars.escape.map_or(cell, |escape| self.with_escapes(cell, escape)))
    }

    #[inline(always)]
    fn cell_at(&self, bound: usize, quote: u8) -> Result<Cell, Fault> {
        let cell = self.bare_cell_at(bound);
        match self.text.get(cell.start()) {
            Some(first) if (*first == quote || *first == b' ') && cell.len() > 0 => {
                self.quoted_cell(cell.start(), cell.start() + cell.len())
            }
            _ => Ok(cell),
        }
    }

    #[inline(always)]
    fn bare_cell_at(&self, bound: usize) -> Cell {
        let start = self.bounds[bound] as usize;
        let end = self.bounds[bound + 1] as usize - 1;
        Cell::new(start, end, if start == end { Form::Null } else { Form::Bare })
    }

    /// Fills `cells` with one field of every record.
    pub fn read_column(&self, field: usize, cells: &mut Vec<Cell>) -> Result<(), Fault> {
        cells.resize(self.len(), Cell::null(0));
        let bounds = self.records.iter().map(|record| record.first as usize + field);
        if let Some(quote) = self.quote {
            for (cell, bound) in cells.iter_mut().zip(bounds) {
                *cell = self.cell_at(bound, quote)?;
            }
        } else {
            // Not looking at the text saves a cache miss for each cell of a wide file.
            cells.iter_mut().zip(bounds).for_each(|(cell, bound)| *cell = self.bare_cell_at(bound));
        }
        if let Some(escape) = self.chars.escape {
            cells.iter_mut().for_each(|cell| *cell = self.with_escapes(*cell, escape));
        }
        Ok(())
    }

    /// Checks the quotes of a field that is not loaded, because a stray quote could hide whole
    /// rows.
    pub fn check_ignored(&self, field: usize) -> Result<(), Fault> {
        (0..if self.has_quoted_line_end { self.len() } else { 0 })
            .filter(|row| memchr::memchr2(b'\n', b'\r', self.raw(*row, field)).is_some())
            .try_for_each(|row| self.cell(row, field)?.text(self.text, self.syntax()).map(drop))
    }

    /// Returns the cell of a field that starts with a quote or a space.
    #[inline(never)]
    fn quoted_cell(&self, start: usize, end: usize) -> Result<Cell, Fault> {
        let field = &self.text[start..end];
        let padding = field.iter().take_while(|byte| **byte == b' ').count();
        match (field[padding..].trim_ascii_end(), self.chars.quote) {
            ([first, inside @ .., last], Some(quote)) if *first == quote && *last == quote => {
                let form = if inside.contains(&quote) { Form::Escaped } else { Form::Quoted };
                Ok(Cell::new(start + padding + 1, start + padding + 1 + inside.len(), form))
            }
            ([first, ..], Some(quote)) if *first == quote => {
                Err(self.chars.stray_quote_fault(field).moved_to(start))
            }
            _ => Ok(Cell::new(start, end, Form::Bare)),
        }
    }

    /// Marks a cell as escaped if it holds the escape character. Programs that escape with a
    /// backslash write null as `\N`.
    fn with_escapes(&self, cell: Cell, escape: u8) -> Cell {
        match cell.raw(self.text) {
            b"\\N" if escape == b'\\' && cell.form() == Form::Bare => Cell::null(cell.start()),
            raw if raw.contains(&escape) => {
                Cell::new(cell.start(), cell.start() + cell.len(), Form::Escaped)
            }
            _ => cell,
        }
    }
}
