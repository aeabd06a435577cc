//! What the first rows below a header show: delimiters that end each line, and a row of units.
//!
//! Units look like data to the parser, so the splitter looks for them. They become a fault of their
//! own record, whatever the table's types are.

use calve_core::{Setting, message};

use super::CsvLayout;
use super::sample::Sample;
use crate::convert::{Fits, Rules};
use crate::fault::{Fault, excerpt};

/// Units that show a row to be one of units, even above a single column of numbers.
const UNITS: &str = "% $ € £ USD EUR GBP °C °F degC degF deg mm cm m km m2 m3 m/s km/h mph mg kg ml \
    ms sec min hPa kPa Pa Hz kW kWh MW MWh mV mA ppm mg/L";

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
    let is_blank = |text: &str| matches!(text, "" | "-");
    // A row of units leaves the columns that have none empty, or puts each unit in brackets.
    let has_shape_of_units = texts.iter().any(|text| is_bracketed(text))
        || (texts.iter().any(|text| is_blank(text))
            && others.iter().all(|(text, _)| is_blank(text)))
        || above_values.iter().any(|(text, _)| UNITS.split(' ').any(|unit| unit == *text));
    let fills_gap = layout.header.iter().zip(&texts).any(|(a, b)| a.is_empty() && !b.is_empty());
    above_values.iter().any(|(text, _)| is_word(text))
        && (has_shape_of_units
            || above_values.len() > 2
            || (sample.rows > 2 && (above_values.len() > 1 || fills_gap)))
}

fn second_header_fault(sample: &Sample<'_>, layout: &CsvLayout, line: u64) -> Fault {
    let start = sample.records.span(0).start;
    let lines_above = line - 1 + crate::fault::count_lines(&sample.records.text[..start]);
    let header = layout.header.first().map_or("", String::as_str);
    let skip = match layout.dialect.possible_comment(header.as_bytes()) {
        Some(prefix) => message![Setting::Comment.to(prefix), " if the line above is a comment"],
        None => message![Setting::SkipRows.to(lines_above), " if it names the columns"],
    };
    let keep = layout.header_settings();
    Fault::new(start, format!("{} could be a second header, or units", excerpt(sample.line(0))))
        .with_advice(message!["Pass ", skip, ", or ", keep, " if it is data."])
        .with_advice("Otherwise remove it.")
}
