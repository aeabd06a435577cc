//! A row of totals at the end of an input, which looks like data to the parser.
//!
//! Only the row's position and its neighbours identify it, so the splitter looks for it. The row
//! becomes a bad record, whatever the table's types are.

use calve_core::message;
use calve_core::text::parse_double;

use super::{CsvLayout, Records, column_name};
use crate::DecimalSeparator;
use crate::convert::normalize_number;
use crate::fault::{Fault, excerpt};

/// How many of the last rows may be totals. An average or a footnote often follows the totals.
const LAST_ROWS: usize = 3;

/// What spreadsheets write at the start of a row of sums.
const TOTALS: [&str; 12] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "totale",
    "totalt",
    "totaal",
    "total general",
    "summe",
    "gesamt",
    "合计",
];

/// Whether `text` is the label of a row of sums, such as `Total:` or `TOTAL (3 items)`.
pub(crate) fn is_totals_label(text: &str) -> bool {
    let label = text.split(['(', ':']).next().unwrap_or_default().trim_matches(['"', ' ', '*']);
    TOTALS.iter().any(|total| total.eq_ignore_ascii_case(label))
}

/// Returns the field of `row` that has a totals label, alone or in a phrase such as `Total sales`.
fn label_field(records: &Records<'_>, row: usize) -> Option<usize> {
    let is_label = |text: &str| {
        let mut words = text.trim_matches(['"', ' ']).split(' ');
        is_totals_label(text)
            || [words.next(), words.next_back()].into_iter().flatten().any(is_totals_label)
    };
    (0..records.width(row)).find(|at| str::from_utf8(records.raw(row, *at)).is_ok_and(is_label))
}

/// Whether one of the last lines of `text` has a totals label. Only those lines are scanned.
fn ends_with_label(layout: &CsvLayout, text: &[u8]) -> bool {
    let lines = text.rsplit(|byte| matches!(byte, b'\n' | b'\r'));
    let lines = lines.filter(|line| {
        line.iter()
            .any(|byte| !byte.is_ascii_whitespace() && *byte != layout.dialect.chars.delimiter)
    });
    let mut last_lines = lines.take(LAST_ROWS).map(|line| Records::read(line, &layout.dialect));
    last_lines.any(|line| line.len() > 0 && label_field(&line, 0).is_some())
}

/// Returns the start of the rows that must wait for more input, because `text` may end in totals.
pub(crate) fn possible_totals_start(layout: &CsvLayout, text: &[u8]) -> Option<usize> {
    let records = ends_with_label(layout, text).then(|| Records::read(text, &layout.dialect))?;
    (records.len() > 0).then(|| records.span(records.len().saturating_sub(LAST_ROWS)).start)
}

/// Returns a fault for each of the input's last rows that may be totals. `text` is the end of the
/// input, and `before` has the records just before `text`.
pub(crate) fn find_totals_rows(layout: &CsvLayout, before: &[u8], text: &[u8]) -> Vec<Fault> {
    if !ends_with_label(layout, text) {
        return Vec::new();
    }
    let text = &[before, text].concat();
    let records = Records::read(text, &layout.dialect);
    let has_header = layout.names.is_some();
    let fault = |row: usize| {
        let label = label_field(&records, row)
            .filter(|label| may_be_totals(&records, row, *label, !before.is_empty(), has_header))?;
        let name =
            layout.names.as_ref().and_then(|names| names.get(label)).map_or("", String::as_str);
        let shown = excerpt(records.cell(row, label).ok()?.raw(text));
        let keep = match has_header {
            true => message!["Pass ", layout.header_settings()],
            false => "Put it in a file of its own".into(),
        };
        let message = format!("{shown} could start a row of totals, not of data");
        Some(
            Fault::new(records.span(row).start.checked_sub(before.len())?, message)
                .in_column(&column_name(name, label))
                .with_advice("Remove the row if it does.")
                .with_advice(keep.and(" if it is data.")),
        )
    };
    (records.len().saturating_sub(LAST_ROWS)..records.len()).filter_map(fault).collect()
}

/// Whether a number after the `label` of `row` could be the sum of the numbers above it.
///
/// A label that is on other rows too is data, as in a breakdown by group. A last row that starts
/// with a plain label only needs to have the largest number, because it may hold averages or
/// rounded sums. That looser test applies only if the input `has_header`, since otherwise no
/// setting can declare the row to be data.
///
/// `is_partial` means that the input may have rows before `records`, which add to a sum.
fn may_be_totals(
    records: &Records<'_>,
    row: usize,
    label: usize,
    is_partial: bool,
    has_header: bool,
) -> bool {
    let alike = || (0..records.len()).filter(|other| records.width(*other) == records.width(row));
    if alike().any(|other| other != row && records.raw(other, label) == records.raw(row, label)) {
        return false;
    }
    let is_plain = has_header
        && row + 1 == records.len()
        && (0..label).all(|field| records.raw(row, field).trim_ascii().is_empty())
        && str::from_utf8(records.raw(row, label)).is_ok_and(is_totals_label);
    let could_be_sum = |field: usize, separator: DecimalSeparator| {
        let number = |row: usize| {
            let raw = str::from_utf8(records.cell(row, field).ok()?.raw(records.text)).ok()?;
            let digits = raw.trim_matches(|c: char| !c.is_ascii_digit() && c != '-');
            parse_double(&normalize_number(digits.as_bytes(), separator)?)
        };
        let terms = Vec::from_iter(alike().take_while(|other| *other < row).filter_map(number));
        let sum = terms.iter().sum::<f64>();
        let nonzero = terms.iter().filter(|term| **term > 0.0).count();
        number(row).is_some_and(|total| match is_plain {
            true => {
                !terms.is_empty()
                    && (terms.iter().all(|term| *term <= total)
                        || terms.iter().any(|term| *term < 0.0))
            }
            false => nonzero > 1 && total >= 0.999 * sum && (total <= 1.001 * sum || is_partial),
        })
    };
    (label + 1..records.width(row)).any(|field| {
        could_be_sum(field, DecimalSeparator::Point) || could_be_sum(field, DecimalSeparator::Comma)
    })
}
