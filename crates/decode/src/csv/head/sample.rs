//! The first records of a CSV input, and which of them is the header.

use calve_core::schema::find_field;

use crate::cell::{Form, Syntax};
use crate::convert::{Fits, Rules};
use crate::csv::{Records, whole_records};
use crate::fault::{Fault, count_lines, excerpt};

/// How many records, and about how many bytes, the choices rest on.
const SAMPLE_ROWS: usize = 50;
const SAMPLE_BYTES: usize = 64 << 10;

/// The first records, as one delimiter would split them.
pub(super) struct Sample<'a> {
    text: &'a [u8],
    pub delimiter: u8,
    pub records: Records<'a>,
    pub rows: usize,
    /// The most common width.
    pub width: usize,
    /// How many of the first rows look like a title.
    pub titles: usize,
}

impl<'a> Sample<'a> {
    pub fn new(all: &'a [u8], is_last: bool, delimiter: u8) -> Self {
        let mut len = SAMPLE_BYTES;
        let (text, records) = loop {
            let part = &all[..len.min(all.len())];
            let is_all = part.len() == all.len();
            let text = if is_all && is_last {
                part
            } else {
                &part[..whole_records(part, delimiter, false).unwrap_or(0)]
            };
            let records = Records::read(text, delimiter);
            if is_all || records.len() >= 4 {
                break (text, records);
            }
            len *= 4;
        };
        let rows = records.len().min(SAMPLE_ROWS);
        let widths = || (0..rows).map(|row| records.width(row));
        let width = widths()
            .max_by_key(|width| widths().filter(|other| other == width).count())
            .unwrap_or(0);
        let mut sample = Self { text, delimiter, records, rows, width, titles: 0 };
        let titles = (0..rows)
            .take_while(|row| sample.records.width(*row) != width || sample.is_one_cell(*row))
            .count();
        sample.titles = if titles < rows { titles } else { 0 };
        sample
    }

    pub fn texts(&self, row: usize) -> Result<Vec<String>, Fault> {
        let text = |field| {
            let text = self.records.cell(row, field)?.text(self.text, Syntax::Csv)?;
            Ok(String::from_utf8_lossy(&text).trim().to_owned())
        };
        (0..self.records.width(row)).map(text).collect()
    }

    /// Whether all rows below any title have the same several fields.
    pub fn is_even(&self) -> bool {
        self.width > 1 && (self.titles..self.rows).all(|row| self.records.width(row) == self.width)
    }

    /// Whether a space follows every delimiter from `first` on, unless a quote or nothing does.
    pub fn is_spaced(&self, first: usize) -> bool {
        let mut bare = (first..self.rows)
            .flat_map(|row| (1..self.records.width(row)).map(move |field| (row, field)))
            .filter_map(|(row, field)| self.records.cell(row, field).ok())
            .filter(|cell| cell.form() == Form::Bare)
            .peekable();
        bare.peek().is_some() && bare.all(|cell| cell.raw(self.text).starts_with(b" "))
    }

    /// Whether the second row has words where all rows below it have numbers or dates, as a row of
    /// units has, or the header below a row of group names.
    fn has_second_header(&self, rules: &Rules) -> bool {
        if self.rows < 4 || self.records.width(1) != self.records.width(0) {
            return false;
        }
        let (Ok(first), Ok(second)) = (self.texts(0), self.texts(1)) else { return false };
        let typed = self.fits_below(1, rules).into_iter().zip(&second);
        let own: Vec<&[u8]> =
            typed.filter(|(fits, _)| fits.is_typed()).map(|(_, own)| own.as_bytes()).collect();
        let is_word = |own: &&[u8]| {
            rules.fits(own) == Fits::ONLY_TEXT
                && Fits::like_null(own).is_none()
                && !own.iter().any(u8::is_ascii_digit)
        };
        let fills_gap = first.iter().zip(&second).any(|(a, b)| a.is_empty() && !b.is_empty());
        (own.len() > 1 || fills_gap)
            && own.iter().any(is_word)
            && !second.iter().any(|own| rules.fits(own.as_bytes()).is_typed())
    }

    /// Whether only the row's first field holds anything, as in a title.
    fn is_one_cell(&self, row: usize) -> bool {
        self.texts(row).is_ok_and(|texts| texts[1..].iter().all(String::is_empty))
    }

    /// Whether the title ends in a single cell, or a blank line follows it.
    fn has_title_apart(&self) -> bool {
        let (last, next) = (self.records.span(self.titles - 1), self.records.span(self.titles));
        self.is_one_cell(self.titles - 1) || count_lines(&self.text[last.end..next.start]) > 1
    }

    /// Whether several fields of `row` hold a word for a missing value.
    fn has_missing(&self, row: usize) -> bool {
        let is_missing = |text: &&String| Fits::like_null(text.as_bytes()).is_some();
        self.texts(row).is_ok_and(|texts| texts.iter().filter(is_missing).count() > 1)
    }

    pub fn names_columns(&self, row: usize, expected: &[String]) -> bool {
        let exact: foldhash::HashSet<&String> = expected.iter().collect();
        let is_known = |name: &String| {
            name.is_empty()
                || exact.contains(name)
                || find_field(expected.iter().map(String::as_str), name).is_some()
        };
        self.texts(row).is_ok_and(|names| names.iter().all(is_known))
    }

    /// What each column fits below `row`.
    fn fits_below(&self, row: usize, rules: &Rules) -> Vec<Fits> {
        let below = (row + 1..self.rows).filter_map(|row| self.texts(row).ok());
        let mut fits = vec![Fits::ANYTHING; self.records.width(row)];
        for texts in below {
            fits.iter_mut()
                .zip(texts)
                .for_each(|(fits, text)| *fits = fits.and(rules.fits(text.as_bytes())));
        }
        fits
    }

    /// For each column that holds something other than text below `row`, whether `row` does too.
    fn typed_like_data(&self, row: usize, rules: &Rules) -> Vec<bool> {
        let own = self.texts(row).unwrap_or_default();
        let typed =
            self.fits_below(row, rules).into_iter().zip(own).filter(|(fits, _)| fits.is_typed());
        typed
            .map(|(fits, own)| !own.is_empty() && fits.and(rules.fits(own.as_bytes())).is_typed())
            .collect()
    }

    pub fn header_row(&self, expected: Option<&[String]>, rules: &Rules) -> Result<usize, Fault> {
        let first = self.records.span(0);
        let line = excerpt(&self.text[first.clone()]);
        let names_columns =
            |row| expected.is_some_and(|expected| self.names_columns(row, expected));
        if self.titles > 0 && !names_columns(0) {
            let like_data = self.typed_like_data(self.titles, rules);
            let is_plain = self.texts(self.titles).is_ok_and(|names| {
                names.iter().all(|name| !rules.fits(name.as_bytes()).is_typed())
            });
            let is_wordy = is_plain && !like_data.is_empty() && !like_data.contains(&true);
            // One word above numbers may be a first row's `n/a`, below a header that lacks a name.
            let is_sure = like_data.len() > 1 || self.has_title_apart();
            if names_columns(self.titles) || (is_wordy && is_sure && !self.has_missing(self.titles))
            {
                return Ok(self.titles);
            }
            if is_wordy || self.is_one_cell(0) {
                let lines = count_lines(&self.text[..self.records.span(self.titles).start])
                    + rules.options.skip_rows;
                return Err(Fault::new(first.start, format!("{line} could be a title or the header, as the rows below it have {} fields", self.width))
                    .with_hint(format!("Pass --skip-rows {lines} if it is a title. If it is the header, put quotes around values that hold {:?}, or pass --delimiter.", char::from(self.delimiter))));
            }
        }
        let like_data = self.typed_like_data(0, rules);
        if expected.is_none() && !like_data.is_empty() && !like_data.contains(&false) {
            return Err(Fault::new(
                first.start,
                format!("{line} looks like data, not like a header"),
            )
            .with_hint("Pass --no-header if it is data, or --header if it names the columns."));
        }
        if expected.is_none() && self.has_second_header(rules) {
            let second = self.records.span(1);
            let lines = count_lines(&self.text[..second.start]) + rules.options.skip_rows;
            return Err(Fault::new(second.start, format!("{} could be a second header, or units", excerpt(&self.text[second])))
                .with_hint(format!("Pass --skip-rows {lines} if it names the columns, or --header if it is data. Otherwise remove it.")));
        }
        Ok(0)
    }
}
