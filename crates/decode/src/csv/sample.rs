//! A sample of the first records of CSV text, from which the dialect and the header are detected.

use calve_core::schema::find_field;

use super::{Dialect, Records, whole_records_len};
use crate::cell::Form;
use crate::convert::{Rules, TypeSet};

/// How many records, and about how many bytes, are sampled.
const SAMPLE_ROWS: usize = 50;
const SAMPLE_BYTES: usize = 64 << 10;

/// The first records, as one dialect would split them.
pub(super) struct Sample<'a> {
    pub dialect: Dialect,
    pub records: Records<'a>,
    pub rows: usize,
    /// The most common width.
    pub width: usize,
}

impl<'a> Sample<'a> {
    pub fn new(all: &'a [u8], is_last: bool, dialect: Dialect) -> Self {
        let mut len = SAMPLE_BYTES;
        let records = loop {
            let part = &all[..len.min(all.len())];
            let is_all = part.len() == all.len();
            let text = if is_all && is_last {
                part
            } else {
                &part[..whole_records_len(part, &dialect, false).unwrap_or(0)]
            };
            let records = Records::read(text, &dialect);
            if is_all || records.len() >= 4 {
                break records;
            }
            len *= 4;
        };
        let rows = records.len().min(SAMPLE_ROWS);
        let widths = || (0..rows).map(|row| records.width(row));
        let width = widths()
            .max_by_key(|width| widths().filter(|other| other == width).count())
            .unwrap_or(0);
        Self { dialect, records, rows, width }
    }

    pub fn delimiter(&self) -> u8 {
        self.dialect.chars.delimiter
    }

    /// The bytes of a record.
    pub fn line(&self, row: usize) -> &'a [u8] {
        &self.records.text[self.records.span(row)]
    }

    /// Returns the text of each field of a record, or no fields if the record's quotes are broken.
    pub fn texts(&self, row: usize) -> Vec<String> {
        self.records.texts(row).unwrap_or_default()
    }

    /// Whether a space follows every delimiter from row `first` on. Quoted and empty fields do not
    /// count.
    pub fn has_delimiter_spaces(&self, first: usize) -> bool {
        let mut bare = (first..self.rows)
            .flat_map(|row| (1..self.records.width(row)).map(move |field| (row, field)))
            .filter_map(|(row, field)| self.records.cell(row, field).ok())
            .filter(|cell| cell.form() == Form::Bare)
            .peekable();
        bare.peek().is_some() && bare.all(|cell| cell.raw(self.records.text).starts_with(b" "))
    }

    /// Whether only the row's first field holds anything, as in a title.
    pub fn is_one_cell(&self, row: usize) -> bool {
        self.records.texts(row).is_ok_and(|texts| texts[1..].iter().all(String::is_empty))
    }

    /// Whether the rows from `first` on have `columns` values, and then only delimiters.
    ///
    /// One row with exactly `columns` fields rules out trailing delimiters. The longer rows may
    /// then have an unquoted delimiter inside a value, and an empty last value.
    pub fn has_trailing_delimiters(&self, first: usize, columns: usize) -> bool {
        self.width > columns
            && (first..self.rows).all(|row| match self.records.width(row) {
                width if width == self.width => self.records.is_empty_from(row, columns),
                width => width != columns,
            })
    }

    /// Whether each name in `row` is one of the `expected` columns.
    pub fn names_columns(&self, row: usize, expected: &[String]) -> bool {
        let exact: foldhash::HashSet<&String> = expected.iter().collect();
        let is_known = |name: &String| {
            name.is_empty()
                || exact.contains(name)
                || find_field(expected.iter().map(String::as_str), name).is_some()
        };
        self.records.texts(row).is_ok_and(|names| names.iter().all(is_known))
    }

    /// Returns the types that can hold each column's values below `row`.
    pub fn infer_types_below(&self, row: usize, rules: &Rules) -> Vec<TypeSet> {
        let mut types = vec![TypeSet::ANY; self.records.width(row)];
        for below in row + 1..self.rows {
            types
                .iter_mut()
                .zip(self.texts(below))
                .for_each(|(types, text)| *types = types.and(rules.infer_types(text.as_bytes())));
        }
        types
    }

    /// For each column that is typed below `row`, returns whether the value in `row` has that type
    /// too.
    pub fn typed_like_data(&self, row: usize, rules: &Rules) -> Vec<bool> {
        let columns = self.infer_types_below(row, rules).into_iter().zip(self.texts(row));
        columns
            .filter(|(types, _)| types.is_typed())
            .map(|(types, text)| {
                !text.is_empty() && types.and(rules.infer_types(text.as_bytes())).is_typed()
            })
            .collect()
    }

    /// Whether any field of `row` fits a type other than string.
    pub fn has_typed_value(&self, row: usize, rules: &Rules) -> bool {
        self.texts(row).iter().any(|text| rules.infer_types(text.as_bytes()).is_typed())
    }
}
