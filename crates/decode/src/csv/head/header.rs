//! Detects which of the first records of a CSV input is the header.

use calve_core::schema::find_field;
use calve_core::{Setting, message};

use crate::convert::{Rules, TypeSet};
use crate::csv::dialect::single_quote_advice;
use crate::csv::sample::Sample;
use crate::fault::{Fault, count_lines, excerpt};

/// The start of an input as one possible delimiter splits it, and the title rows above its header.
pub(super) struct Candidate<'a> {
    pub sample: Sample<'a>,
    /// How many of the first rows look like a title.
    pub titles: usize,
    /// Whether the header and the rows differ in width, by delimiters at the ends of their lines.
    has_uneven_header: bool,
    /// The columns that the input should have, where they are known.
    expected: Option<&'a [String]>,
    rules: &'a Rules,
}

impl<'a> Candidate<'a> {
    pub fn new(sample: Sample<'a>, expected: Option<&'a [String]>, rules: &'a Rules) -> Self {
        let titles = (0..sample.rows)
            .take_while(|row| {
                sample.records.width(*row) != sample.width || sample.is_one_cell(*row)
            })
            .count();
        let titles = if titles < sample.rows { titles } else { 0 };
        let mut candidate = Self { sample, titles, has_uneven_header: false, expected, rules };
        candidate.has_uneven_header = titles > 0 && candidate.is_last_title_the_header();
        candidate.titles -= usize::from(candidate.has_uneven_header);
        candidate
    }

    /// Whether the last row that looks like a title differs from the rows below it only by trailing
    /// delimiters, and those rows have no header of their own.
    fn is_last_title_the_header(&self) -> bool {
        let sample = &self.sample;
        let row = self.titles - 1;
        let width = sample.records.width(row);
        let differs_at_the_end = sample.has_trailing_delimiters(row + 1, width)
            || (width > sample.width && sample.records.is_empty_from(row, sample.width));
        let is_next_a_header = || {
            let is_full = sample.texts(row + 1).iter().take(width).all(|name| !name.is_empty());
            self.names_columns(row + 1) || (is_full && self.has_words_above_values(row + 1))
        };
        differs_at_the_end
            && (self.names_columns(row) || !(self.has_title_apart() || is_next_a_header()))
    }

    /// Whether all rows below any title have the same number of fields, and more than one.
    pub fn is_even(&self) -> bool {
        let Sample { records, rows, width, .. } = &self.sample;
        let first = self.titles + usize::from(self.has_uneven_header);
        *width > 1 && (first..*rows).all(|row| records.width(row) == *width)
    }

    pub fn names_columns(&self, row: usize) -> bool {
        self.expected.is_some_and(|expected| self.sample.names_columns(row, expected))
    }

    /// Whether the title ends in a single cell, or a blank line follows it.
    fn has_title_apart(&self) -> bool {
        let records = &self.sample.records;
        let last = records.span(self.titles - 1);
        let next = records.span(self.titles);
        self.sample.is_one_cell(self.titles - 1)
            || count_lines(&records.text[last.end..next.start]) > 1
    }

    /// Whether several fields of `row` hold a null marker, such as `NA`.
    fn has_null_markers(&self, row: usize) -> bool {
        let is_missing = |text: &&String| TypeSet::as_null_marker(text.as_bytes()).is_some();
        self.sample.texts(row).iter().filter(is_missing).count() > 1
    }

    /// Whether `row` has only words, and some columns below it have numbers or dates.
    fn has_words_above_values(&self, row: usize) -> bool {
        let like_data = self.sample.typed_like_data(row, self.rules);
        !like_data.is_empty() && !self.sample.has_typed_value(row, self.rules)
    }

    /// Returns the index of the header's row. `lines_before` counts the input's lines before the
    /// sample.
    pub fn header_row(&self, lines_before: u64) -> Result<usize, Fault> {
        let sample = &self.sample;
        let found = self.row_below_titles(lines_before);
        let comment = match found {
            Ok(row) => Some(row).filter(|row| self.may_be_comment(*row)),
            Err(_) => (0..self.titles)
                .find(|row| sample.dialect.possible_comment(sample.line(*row)).is_some()),
        };
        match comment {
            Some(row) => {
                Err(sample.dialect.comment_fault(sample.records.span(row).start, sample.line(row)))
            }
            None => found.and_then(|row| self.check_not_data(row).map(|()| row)),
        }
    }

    fn row_below_titles(&self, lines_before: u64) -> Result<usize, Fault> {
        let sample = &self.sample;
        let row = self.titles;
        if row == 0 || self.names_columns(0) {
            return Ok(0);
        }
        let is_wordy = self.has_words_above_values(row);
        // One word above numbers may be a first row's `n/a`, below a header that lacks a name.
        let is_sure = sample.typed_like_data(row, self.rules).len() > 1 || self.has_title_apart();
        if self.names_columns(row) || (is_wordy && is_sure && !self.has_null_markers(row)) {
            return Ok(row);
        }
        if !is_wordy && !sample.is_one_cell(0) {
            return Ok(0);
        }
        let lines =
            lines_before + count_lines(&sample.records.text[..sample.records.span(row).start]);
        let message = format!(
            "{} could be a title or the header, as the rows below it have {} fields",
            excerpt(sample.line(0)),
            sample.width
        );
        Err(Fault::new(sample.records.span(0).start, message)
            .with_advice(message!["Pass ", Setting::SkipRows.to(lines), " if it is a title."])
            .with_advice(message![
                format!(
                    "If it is the header, put quotes around values that hold {:?}, or pass ",
                    char::from(sample.delimiter())
                ),
                Setting::Delimiter,
                "."
            ]))
    }

    /// Whether the row that would be the header may be a comment instead. `#id,name` is a header,
    /// and so is `# of items,price` if numbers come right below it.
    fn may_be_comment(&self, row: usize) -> bool {
        let sample = &self.sample;
        let line = self.sample.line(row);
        if sample.dialect.possible_comment(line).is_none() || self.names_columns(row) {
            return false;
        }
        let has_space_after = |mark: u8| memchr::memmem::find(line, &[mark, b' ']).is_some();
        let is_prose =
            has_space_after(b':') || (has_space_after(b',') && !sample.has_delimiter_spaces(row));
        let has_next = row + 1 < sample.rows;
        let is_above_data = has_next && sample.has_typed_value(row + 1, self.rules);
        (is_prose && (line.starts_with(b"#") || !is_above_data))
            || (has_next && self.has_words_above_values(row + 1))
            || (sample.records.width(row) != sample.width && !self.has_uneven_header)
            || (sample.dialect.looks_like_comment(line) && !is_above_data)
    }

    fn check_not_data(&self, row: usize) -> Result<(), Fault> {
        let sample = &self.sample;
        let is_known = |name: &String| {
            find_field(self.expected.unwrap_or_default().iter().map(String::as_str), name).is_some()
        };
        if sample.texts(row).iter().any(is_known) {
            return Ok(());
        }
        let like_data = sample.typed_like_data(row, self.rules);
        if like_data.is_empty() || like_data.contains(&false) || self.names_years(row) {
            return Ok(());
        }
        let message = format!("{} looks like data, not like a header", excerpt(sample.line(row)));
        Err(Fault::new(sample.records.span(row).start, message).with_advice(message![
            "Pass ",
            Setting::NoHeader,
            " if it is data, or ",
            Setting::Header,
            " if it names the columns."
        ]))
    }

    /// Whether the numbers of `row` are years that name columns, as in `state,2021`. They are if
    /// several years are in order, or if each year is above many fractions as small as percentages.
    fn names_years(&self, row: usize) -> bool {
        let sample = &self.sample;
        let names = self.sample.texts(row);
        let year =
            |text: &String| text.parse().ok().filter(|year: &u16| (1900..2100).contains(year));
        let is_typed = |at: &usize| self.rules.infer_types(names[*at].as_bytes()).is_typed();
        let fields = Vec::from_iter((0..names.len()).filter(is_typed));
        let years: Option<Vec<_>> = fields.iter().map(|at| year(&names[*at])).collect();
        let rows = Vec::from_iter((row + 1..sample.rows).map(|below| sample.texts(below)));
        let below = || rows.iter().flat_map(|texts| fields.iter().filter_map(|at| texts.get(*at)));
        let is_small = |text: &String| text.parse().is_ok_and(|value: f64| value.abs() <= 100.0);
        let is_above_percentages = rows.len() >= 10
            && below().all(is_small)
            && 2 * below().filter(|text| text.contains('.')).count() > below().count();
        years.is_some_and(|years| {
            let are_in_order = years.len() > 2 && years.is_sorted_by(|a, b| a < b);
            is_above_percentages || (are_in_order && below().all(|text| year(text).is_none()))
        })
    }

    /// Fails if several rows from `first` on are broken by a backslash before a quote. Rejecting
    /// only those rows would leave the escapes in the values of the other rows.
    pub fn check_escapes(&self, first: usize) -> Result<(), Fault> {
        let Sample { dialect, records, rows, .. } = &self.sample;
        let escaped =
            (first..*rows).filter(|row| dialect.chars.has_escaped_quote(self.sample.line(*row)));
        let mut faults = escaped.filter_map(|row| Some((row, records.texts(row).err()?)));
        match (faults.next(), faults.next()) {
            (Some((row, _)), Some(_)) if !dialect.is_quote_stated => {
                let line = self.sample.line(row);
                let message = format!("{} has a backslash before a quote", excerpt(line));
                Err(Fault::new(records.span(row).start, message)
                    .with_advice(dialect.chars.quoting_advice(line)))
            }
            _ => Ok(()),
        }
    }

    /// Fails if single quotes enclose every name in row `first`, or every text below it.
    pub fn check_quotes(&self, first: usize) -> Result<(), Fault> {
        let Sample { dialect, records, rows, .. } = &self.sample;
        let all_enclosed = |rows: std::ops::Range<usize>| {
            let fields = rows.flat_map(|row| {
                (0..records.width(row))
                    .map(move |field| (row, records.raw(row, field).trim_ascii()))
            });
            let mut texts = fields.filter(|(_, raw)| {
                self.rules.infer_types(raw) == TypeSet::STRING_ONLY
                    && TypeSet::as_null_marker(raw).is_none()
            });
            let is_enclosed = |(_, raw): &(usize, &[u8])| matches!(raw, [b'\'', .., b'\'']);
            texts
                .next()
                .filter(|field| is_enclosed(field) && texts.all(|field| is_enclosed(&field)))
        };
        let enclosed = all_enclosed(first..first + 1).or_else(|| all_enclosed(first + 1..*rows));
        enclosed.filter(|_| !dialect.is_quote_stated).map_or(Ok(()), |(row, raw)| {
            let message = format!(
                "the single quotes of {} could enclose the value, or be part of it",
                excerpt(raw)
            );
            Err(Fault::new(records.span(row).start, message)
                .with_advice(single_quote_advice())
                .with_advice(message!["Pass ", Setting::Quote.to('"'), " to keep them."]))
        })
    }
}
