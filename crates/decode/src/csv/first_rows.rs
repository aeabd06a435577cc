//! Inspects the first rows below a header for trailing delimiters and for a row of units.
//!
//! A row of units looks like data to the parser, so the splitter looks for it. The row becomes a
//! bad record, whatever the table's types are.

use calve_core::{Setting, message};

use super::CsvLayout;
use super::sample::Sample;
use crate::convert::{Rules, TypeSet};
use crate::fault::{Fault, excerpt};

/// Units that identify a row of units, even above a single column of numbers.
const UNITS: &str = "% $ € £ USD EUR GBP °C °F degC degF deg mm cm m km m2 m3 m/s km/h mph mg kg ml \
    ms sec min hPa kPa Pa Hz kW kWh MW MWh mV mA ppm mg/L";

/// Adapts `layout` to the trailing delimiters of the first rows, and returns a fault if the first
/// row may be units. Returns `None` if `text` has no rows.
///
/// `line` is the line on which `text` starts, and `columns` is the table's number of columns.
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
    let may_be_header = rules.options.header.is_none() && is_second_header(&sample, layout, rules);
    Some(Vec::from_iter(may_be_header.then(|| second_header_fault(&sample, layout, line))))
}

/// Whether the first row has words where all rows below it have numbers or dates. That is true of a
/// row of units, and of the real header below a row of group names.
fn is_second_header(sample: &Sample<'_>, layout: &CsvLayout, rules: &Rules) -> bool {
    if sample.records.width(0) != sample.width || sample.has_typed_value(0, rules) {
        return false;
    }
    let texts = sample.texts(0);
    let below = sample.infer_types_below(0, rules);
    let (above_values, others): (Vec<_>, Vec<_>) =
        texts.iter().zip(below).partition(|(_, below)| below.is_typed());
    let is_bracketed = |text: &str| text.starts_with(['(', '[']) && text.ends_with([')', ']']);
    let is_word = |text: &str| {
        rules.infer_types(text.as_bytes()) == TypeSet::STRING_ONLY
            && TypeSet::as_null_marker(text.as_bytes()).is_none()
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
    // One piece of advice, because "Otherwise" means nothing if a front end drops the settings.
    let advice = message!["Pass ", skip, ", or ", keep, " if it is data. Otherwise remove it."];
    Fault::new(start, format!("{} could be a second header, or units", excerpt(sample.line(0))))
        .with_advice(advice)
}
