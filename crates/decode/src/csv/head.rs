//! Reads the start of a CSV input: its delimiter, any title, and its header.
//!
//! A choice is made only if the input, or the table's columns, leave one interpretation. Otherwise
//! the error names the setting that resolves the ambiguity.

mod header;

use calve_core::schema::MAX_COLUMNS;
use calve_core::{Setting, message};
use foldhash::{HashMap, HashSet};
use header::Candidate;

use super::sample::Sample;
use super::{CsvLayout, Dialect, whole_records_len};
use crate::convert::Rules;
use crate::fault::{Fault, check_utf8, count_lines, excerpt};
use crate::splitter::first_line_len;
use crate::{Format, Options};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// Everything that comes before the first record.
pub(crate) struct Head {
    pub len: usize,
    pub layout: CsvLayout,
    /// Whether the spaces after a delimiter are part of the delimiter, as in `1, Ada`.
    pub has_delimiter_spaces: bool,
    /// Notes for the user about what was detected.
    pub notes: Vec<String>,
}

/// Reads the head of `text`, which starts after any skipped rows. Returns `None` until `text` holds
/// a whole record.
pub(crate) fn read_head(
    text: &[u8],
    is_last: bool,
    format: Format,
    rules: &Rules,
    expected: Option<&[String]>,
) -> Result<Option<Head>, Fault> {
    if text[..text.len().min(256)].iter().filter(|byte| **byte == 0).count() * 4
        > text.len().min(256)
    {
        return Err(Fault::new(0, "the input is full of zero bytes, so it is not UTF-8 text")
            .with_advice(message![
                "Pass ",
                Setting::Encoding.to("utf-16le"),
                " if it is UTF-16, or ",
                Setting::Format,
                " if it is not CSV."
            ]));
    }
    // Excel reads and writes a first line that names the delimiter.
    let (len, named) = match (text, first_line_len(text)) {
        ([b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..], Some(len)) => (len, Some(*named)),
        _ => (0, None),
    };
    let lines_before = rules.options.skip_rows + u64::from(named.is_some());
    let head = detect_delimiter(&text[len..], is_last, format, named, rules, expected).and_then(
        |chosen| chosen.map(|chosen| build_head(&chosen, &rules.options, lines_before)).transpose(),
    );
    let head = head.map_err(|fault| {
        let offset = fault.offset() + len;
        fault.moved_to(offset)
    })?;
    Ok(head.map(|head| Head { len: head.len + len, ..head }))
}

/// Returns the start of `text`, split by the delimiter that fits it best.
fn detect_delimiter<'a>(
    text: &'a [u8],
    is_last: bool,
    format: Format,
    named_delimiter: Option<u8>,
    rules: &'a Rules,
    expected: Option<&'a [String]>,
) -> Result<Option<Candidate<'a>>, Fault> {
    let options = &*rules.options;
    let delimiter = options.delimiter.or(named_delimiter);
    let delimiters = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let dialects = delimiters.iter().map(|delimiter| Dialect::new(*delimiter, options));
    let mut samples = Vec::from_iter(dialects.map(|dialect| Sample::new(text, is_last, dialect)));
    if samples[0].rows == 0 {
        return whole_records_len(text, &samples[0].dialect, is_last).map(|_| None);
    }
    samples.retain(|sample| sample.rows > 0);
    let mut candidates =
        Vec::from_iter(samples.into_iter().map(|sample| Candidate::new(sample, expected, rules)));
    let chosen = match (format, delimiter) {
        (Format::Tsv, None) => choose_tab(&candidates, options, expected)?,
        _ => choose_delimiter(&candidates, options, expected)?,
    };
    let delimiter = chosen.sample.delimiter();
    candidates.retain(|candidate| candidate.sample.delimiter() == delimiter);
    Ok(candidates.pop())
}

fn build_head(chosen: &Candidate<'_>, options: &Options, lines_before: u64) -> Result<Head, Fault> {
    let sample = &chosen.sample;
    let text = chosen.sample.records.text;
    if sample.width.max(sample.records.width(0)) > MAX_COLUMNS {
        return Err(Fault::new(
            0,
            format!("there are more columns than the limit of {MAX_COLUMNS}"),
        ));
    }
    let row = if options.header.is_some() { 0 } else { chosen.header_row(lines_before)? };
    chosen.check_quotes(row)?;
    chosen.check_escapes(row)?;
    let mut layout = CsvLayout::without_header(sample.dialect.clone());
    let mut notes = Vec::new();
    if options.header == Some(false) {
        return Ok(Head { len: 0, layout, has_delimiter_spaces: false, notes });
    }
    let span = sample.records.span(row);
    let has_delimiter_spaces = sample.has_delimiter_spaces(row);
    check_utf8(&text[..span.end])?;
    layout.merges_rows(&sample.records, row)?;
    layout.lines_above = lines_before + count_lines(&text[..span.start]);
    if row > 0 {
        let title = excerpt(sample.line(0));
        let line = layout.lines_above + 1;
        notes.push(format!("skipped from {title} to the header on line {line}"));
    }
    if has_delimiter_spaces {
        notes.push("dropped the spaces after each delimiter".to_owned());
    }
    layout.header = sample.records.texts(row)?;
    layout.names = Some(distinct_names(&layout.header, &mut notes));
    let len = span.end + first_line_len(&text[span.end..]).unwrap_or(0);
    Ok(Head { len, layout, has_delimiter_spaces, notes })
}

/// Returns the names of `header`, with an unused suffix such as `_2` on each repeated name.
fn distinct_names(header: &[String], notes: &mut Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = header.iter().map(|name| name.to_lowercase()).collect();
    let mut last_suffixes = HashMap::<&str, usize>::default();
    let mut names = Vec::with_capacity(header.len());
    for name in header {
        let suffix = last_suffixes.entry(name).or_default();
        *suffix += 1;
        if *suffix == 1 || name.is_empty() {
            names.push(name.clone());
            continue;
        }
        while !taken.insert(format!("{name}_{suffix}").to_lowercase()) {
            *suffix += 1;
        }
        let free = format!("{name}_{suffix}");
        notes.push(format!("the header has column {name:?} twice, so the later one is {free:?}"));
        names.push(free);
    }
    names
}

/// Chooses tabs for TSV, unless there are no tabs and another delimiter splits the rows evenly.
fn choose_tab<'s, 'a>(
    candidates: &'s [Candidate<'a>],
    options: &Options,
    expected: Option<&[String]>,
) -> Result<&'s Candidate<'a>, Fault> {
    let Some(tab) = candidates.iter().find(|candidate| candidate.sample.delimiter() == b'\t')
    else {
        return choose_delimiter(candidates, options, expected);
    };
    let other = candidates.iter().find(|candidate| candidate.is_even() && candidate.titles == 0);
    match other.filter(|_| tab.sample.width == 1 && !tab.names_columns(0)) {
        Some(other) if other.names_columns(0) => Ok(other),
        Some(other) if expected.is_none_or(|expected| expected.len() > 1) => {
            let other = char::from(other.sample.delimiter());
            Err(Fault::new(0, format!("there are no tabs, and the delimiter could be {other:?}"))
                .with_advice(message![
                    "Pass ",
                    Setting::Delimiter.to(other),
                    ", or ",
                    Setting::Delimiter.to("tab"),
                    " for one column."
                ]))
        }
        _ => Ok(tab),
    }
}

fn choose_delimiter<'s, 'a>(
    candidates: &'s [Candidate<'a>],
    options: &Options,
    expected: Option<&[String]>,
) -> Result<&'s Candidate<'a>, Fault> {
    let first_width = |candidate: &Candidate<'_>| candidate.sample.records.width(0);
    let fits_table = |candidate: &&Candidate<'_>| match expected {
        Some(expected) if options.header == Some(false) => first_width(candidate) == expected.len(),
        _ => candidate.names_columns(0),
    };
    if let Some(candidate) = candidates.iter().find(fits_table) {
        return Ok(candidate);
    }
    let even = || candidates.iter().filter(|candidate| candidate.is_even());
    let fewest_titles = even().map(|candidate| candidate.titles).min();
    match Vec::from_iter(even().filter(|candidate| Some(candidate.titles) == fewest_titles))[..] {
        [only]
            if only.titles == 0
                || candidates.iter().all(|other| {
                    first_width(other) < only.sample.width || std::ptr::eq(other, only)
                }) =>
        {
            Ok(only)
        }
        [a, b, ..] => {
            let [a, b] = [a, b].map(|candidate| char::from(candidate.sample.delimiter()));
            Err(Fault::new(0, format!("the delimiter could be {a:?} or {b:?}")).with_advice(
                message!["Pass ", Setting::Delimiter.to(a), " or ", Setting::Delimiter.to(b), "."],
            ))
        }
        // Uneven rows are reported when they are decoded. A comment says nothing of the delimiter.
        _ => {
            let widest = candidates.iter().rev().max_by_key(|candidate| {
                let sample = &candidate.sample;
                let is_comment = sample.dialect.looks_like_comment(sample.line(0));
                if is_comment { sample.width } else { first_width(candidate) }
            });
            Ok(widest.unwrap_or(&candidates[0]))
        }
    }
}
