//! Rows that look like data to the parser, and are not: units below the header, and totals at the
//! end.
//!
//! Only their place and their neighbours show them, so the splitter looks for them. Each becomes a
//! fault of its own record, whatever the table's types are.

use calve_core::text::parse_double;

use super::sample::{SAMPLE_ROWS, Sample};
use super::{CsvLayout, Records, column_name};
use crate::DecimalSeparator;
use crate::convert::{Fits, Rules, plain_number};
use crate::fault::{Fault, excerpt};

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

/// Fits `layout` to the trailing delimiters of the first rows, and gives the fault of a first row
/// that may be units. `line` is the line on which `text` starts, and `columns` is how many the
/// table has. Gives `None` if `text` has no rows.
pub(crate) fn inspect_first_rows(
    layout: &mut CsvLayout,
    text: &[u8],
    line: u64,
    columns: Option<usize>,
    rules: &Rules,
) -> Option<Vec<Fault>> {
    let sample = Sample::new(text, true, layout.dialect.clone());
    if sample.rows == 0 {
        return None;
    }
    if let Some(names) = &mut layout.names
        && names.iter().skip(sample.width).all(String::is_empty)
        && (0..sample.rows).all(|row| sample.records.width(row) <= sample.width)
    {
        names.truncate(sample.width);
    }
    let columns = layout.names.as_ref().map(Vec::len).or(columns);
    if let Some(columns) = columns.filter(|columns| sample.has_trailing_delimiters(0, *columns)) {
        layout.trailing_fields = sample.width - columns;
    }
    let is_suspect = rules.options.header.is_none() && is_second_header(&sample, layout, rules);
    Some(Vec::from_iter(is_suspect.then(|| second_header_fault(&sample, layout, line))))
}

/// Whether the first row has words where all rows below it have numbers or dates, as a row of
/// units has, or the header below a row of group names.
fn is_second_header(sample: &Sample<'_>, layout: &CsvLayout, rules: &Rules) -> bool {
    if sample.records.width(0) != sample.width || sample.has_typed_value(0, rules) {
        return false;
    }
    let (texts, below) = (sample.texts(0), sample.fits_below(0, rules));
    let (above_values, others): (Vec<_>, Vec<_>) =
        texts.iter().zip(below).partition(|(_, below)| below.is_typed());
    let is_bracketed = |text: &str| text.starts_with(['(', '[']) && text.ends_with([')', ']']);
    let is_word = |text: &str| {
        rules.fits(text.as_bytes()) == Fits::ONLY_TEXT
            && Fits::like_null(text.as_bytes()).is_none()
            && text.chars().find(|c| !"([".contains(*c)).is_some_and(|c| !c.is_ascii_digit())
            && (is_bracketed(text) || text.chars().filter(char::is_ascii_digit).count() <= 1)
    };
    // A row of units leaves the columns that have none empty, or puts each unit in brackets.
    let has_shape_of_units = texts.iter().any(|text| is_bracketed(text))
        || (texts.iter().any(String::is_empty) && others.iter().all(|(text, _)| text.is_empty()));
    let fills_gap = layout.header.iter().zip(&texts).any(|(a, b)| a.is_empty() && !b.is_empty());
    above_values.iter().any(|(text, _)| is_word(text))
        && (has_shape_of_units || (sample.rows > 2 && (above_values.len() > 1 || fills_gap)))
}

fn second_header_fault(sample: &Sample<'_>, layout: &CsvLayout, line: u64) -> Fault {
    let start = sample.records.span(0).start;
    let lines_above = line - 1 + crate::fault::count_lines(&sample.records.text[..start]);
    let header = layout.header.first().map_or("", String::as_str);
    let skip = match layout.dialect.possible_comment(header.as_bytes()) {
        Some(prefix) => format!("--comment '{prefix}' if the line above is a comment"),
        None => format!("--skip-rows {lines_above} if it names the columns"),
    };
    let keep = layout.header_flags();
    Fault::new(start, format!("{} could be a second header, or units", excerpt(sample.line(0))))
        .with_hint(format!("Pass {skip}, or {keep} if it is data. Otherwise remove it."))
}

/// The first field of `row` that holds anything, if it is a label of totals.
fn totals_label(records: &Records<'_>, row: usize) -> Option<usize> {
    let field =
        (0..records.width(row)).find(|at| !records.raw(row, *at).trim_ascii().is_empty())?;
    is_totals_label(str::from_utf8(records.raw(row, field)).ok()?).then_some(field)
}

/// Where the rows start that must wait for more input, because the last of `text` may be totals.
/// The rows just above that one wait with it, as it is judged by them.
pub(crate) fn possible_totals_start(layout: &CsvLayout, text: &[u8]) -> Option<usize> {
    // The last line is looked at first, so that other chunks are not scanned a second time.
    let is_blank =
        |byte: &u8| byte.is_ascii_whitespace() || *byte == layout.dialect.marks.delimiter;
    let filled = &text[..text.iter().rposition(|byte| !is_blank(byte))? + 1];
    let last_line = &filled[memchr::memrchr2(b'\n', b'\r', filled).map_or(0, |at| at + 1)..];
    let line = Records::read(last_line, &layout.dialect);
    totals_label(&line, line.len().checked_sub(1)?)?;
    let records = Records::read(text, &layout.dialect);
    records.len().checked_sub(1).map(|last| records.span(last.saturating_sub(SAMPLE_ROWS)).start)
}

/// The fault of the last row of an input, which `text` ends, if it may be totals.
/// `follows_rows` says that the input has rows before `text`.
///
/// It is data if its label is on an earlier row too, as in a breakdown by group, or if each of its
/// numbers is smaller than one above it, as for a company called Total.
pub(crate) fn totals_row(layout: &CsvLayout, text: &[u8], follows_rows: bool) -> Option<Fault> {
    possible_totals_start(layout, text)?;
    let records = Records::read(text, &layout.dialect);
    let last = records.len().checked_sub(1)?;
    let label = totals_label(&records, last)?;
    let above = || (0..last).filter(|row| records.width(*row) == records.width(last));
    if above().any(|row| records.raw(row, label) == records.raw(last, label)) {
        return None;
    }
    let could_be_sum = |field: usize, separator: DecimalSeparator| {
        let number = |row: usize| {
            let raw = str::from_utf8(records.cell(row, field).ok()?.raw(text)).ok()?;
            let digits = raw.trim_matches(|c: char| !c.is_ascii_digit() && c != '-');
            parse_double(&plain_number(digits.as_bytes(), separator)?)
        };
        number(last).is_some_and(|sum| {
            let terms = || above().filter_map(number);
            (terms().next().is_some() || (last == 0 && follows_rows))
                && (terms().all(|term| term <= sum) || terms().any(|term| term < 0.0))
        })
    };
    (label + 1..records.width(last)).find(|field| {
        could_be_sum(*field, DecimalSeparator::Point)
            || could_be_sum(*field, DecimalSeparator::Comma)
    })?;
    let name = layout.names.as_ref().and_then(|names| names.get(label)).map_or("", String::as_str);
    let shown = excerpt(records.cell(last, label).ok()?.raw(text));
    let message = format!("{shown} could start a row of totals, not of data");
    Some(
        Fault::new(records.span(last).start, message)
            .in_column(&column_name(name, label))
            .with_hint(format!(
                "Remove the row if it does. Pass {} if it is data.",
                layout.header_flags()
            )),
    )
}
