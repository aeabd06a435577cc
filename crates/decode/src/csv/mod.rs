//! Delimited text, as RFC 4180 has it and as people really save it.
//!
//! A record ends at `\n`, `\r\n` or `\r`. A quote opens a field only at the field's start, after
//! any spaces; elsewhere it is an ordinary character. Inside quotes, `""` is one quote.

mod dialect;
mod first_rows;
mod head;
mod layout;
mod records;
mod sample;
mod scan;
mod totals;

use std::borrow::Cow;

pub(crate) use dialect::{Dialect, SpecialChars};
pub(crate) use first_rows::inspect_first_rows;
pub(crate) use head::read_head;
pub(crate) use layout::CsvLayout;
pub(crate) use records::Records;
pub(crate) use totals::{find_totals_rows, is_totals_label, possible_totals_start};

use crate::fault::Fault;

/// Returns how many bytes at the front of `text` are whole records.
pub(crate) fn whole_records_len(
    text: &[u8],
    dialect: &Dialect,
    is_last: bool,
) -> Result<usize, Fault> {
    let mut end = 0;
    let scanned = scan::scan(text, dialect, |base, _, line_ends| {
        if line_ends != 0 {
            end = base + 64 - line_ends.leading_zeros() as usize;
        }
    });
    match scanned.unclosed_quote {
        _ if !is_last => Ok(end),
        Some(quote) => Err(Fault::new(quote, "a quote opens here and never closes")
            .with_advice(dialect.chars.quoting_advice(&text[quote..]))),
        None => Ok(text.len()),
    }
}

/// Returns the length of the first record of `text` including its line end, if it has a line end.
pub(crate) fn first_record_len(text: &[u8], dialect: &Dialect) -> Option<usize> {
    let mut first = None;
    scan::scan(text, dialect, |base, _, line_ends| {
        first = first.or((line_ends != 0).then(|| base + line_ends.trailing_zeros() as usize));
    });
    first.map(|at| at + crate::splitter::first_line_len(&text[at..]).unwrap_or(1))
}

/// Returns the column name for the field at `position`, whose header is `name`.
pub(crate) fn column_name(name: &str, position: usize) -> Cow<'_, str> {
    if name.is_empty() { format!("column_{}", position + 1).into() } else { name.into() }
}
