//! CSV, against the `csv` crate.

use arrow_array::cast::AsArray;
use calve_core::syntax::parse_schema;
use calve_core::{ErrorKind, Result};
use calve_decode::Format;
use csv::{QuoteStyle, ReaderBuilder, StringRecord, Terminator, WriterBuilder};
use fastrand::Rng;

use crate::input::{csv_options, decode, pick, random_text};

type Rows = Vec<Vec<String>>;

fn read_with_calve(rng: &mut Rng, text: &str, delimiter: u8) -> Result<Rows> {
    let schema = parse_schema("a string, b string").unwrap();
    let mut rows = Vec::new();
    let mut options = csv_options(delimiter);
    options.quote = Some("\"".parse().unwrap());
    for batch in decode(rng, text.as_bytes(), Format::Csv, &options, &schema)? {
        let row = |row| {
            batch
                .columns()
                .iter()
                .map(|column| column.as_string::<i32>().value(row).to_owned())
                .collect()
        };
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok(rows)
}

/// Returns the `csv` crate's records, without the blank rows that Calve skips.
fn read_with_csv_crate(text: &str, delimiter: u8) -> Rows {
    let mut reader =
        ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(text.as_bytes());
    let (mut record, mut rows) = (StringRecord::new(), Vec::new());
    while reader.read_record(&mut record).unwrap() {
        let span = record.position().unwrap().byte() as usize..reader.position().byte() as usize;
        if text[span].bytes().any(|byte| byte != delimiter && !byte.is_ascii_whitespace()) {
            rows.push(record.iter().map(str::to_owned).collect());
        }
    }
    rows
}

/// Whether every quoted field is closed, and ends there. The `csv` crate checks neither.
fn quotes_are_sound(text: &str) -> bool {
    enum In {
        Start,
        Bare,
        Quotes,
        Closed,
    }
    let end = text.chars().try_fold(In::Start, |state, c| match (state, c) {
        (In::Quotes, '"') => Some(In::Closed),
        (In::Quotes, _) | (In::Start | In::Closed, '"') => Some(In::Quotes),
        (_, ',' | '\n' | '\r') => Some(In::Start),
        (In::Closed, _) => None,
        _ => Some(In::Bare),
    });
    !matches!(end, None | Some(In::Quotes))
}

#[test]
fn what_the_crate_writes_is_read_alike() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..600 {
        let delimiter = pick(rng, b",;\t|");
        let mut writer = WriterBuilder::new()
            .delimiter(delimiter)
            .quote_style(pick(rng, &[QuoteStyle::Necessary, QuoteStyle::Always]))
            .terminator(pick(
                rng,
                &[Terminator::CRLF, Terminator::Any(b'\n'), Terminator::Any(b'\r')],
            ))
            .from_writer(Vec::new());
        writer.write_record(["a", "b"]).unwrap();
        for _ in 0..rng.usize(..20) {
            let max_parts = pick(rng, &[1, 4, 70]);
            let parts = ["x", "word", "é", "😀", " ", ",", ";", "\t", "\"", "\n", "\r\n", "\\"];
            writer.write_record([0; 2].map(|_| random_text(rng, &parts, max_parts))).unwrap();
        }
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let text = if rng.bool() { text.trim_end_matches(['\r', '\n']) } else { &text };
        assert_eq!(
            read_with_calve(rng, text, delimiter).unwrap(),
            read_with_csv_crate(text, delimiter),
            "{text:?}"
        );
    }
}

#[test]
fn arbitrary_text_is_read_alike_or_refused_for_a_reason() {
    let (rng, mut accepted) = (&mut Rng::with_seed(2), 0);
    for _ in 0..8000 {
        // The first row moves the rest across the edge of a 64-byte block.
        let mut text = format!("a,b\n{},y\n", "x".repeat(rng.usize(40..60)));
        for _ in 0..rng.usize(1..3) {
            let [a, b] = [0; 2]
                .map(|_| random_text(rng, &["x", "x", "é", "\"", "\"", "\"\"", "\",\"", "\n"], 3));
            text += &format!("{a},{b}{}", pick(rng, &["\n", "\r\n", "\r", ""]));
        }
        let expected = Some(read_with_csv_crate(&text, b','))
            .filter(|rows| quotes_are_sound(&text) && rows.iter().all(|row| row.len() == 2));
        let found = read_with_calve(rng, &text, b',')
            .inspect_err(|error| assert_eq!(error.kind(), ErrorKind::BadInput));
        accepted += usize::from(found.is_ok());
        assert_eq!(found.ok(), expected, "{text:?}");
    }
    assert!(accepted > 500, "only {accepted} were accepted");
}

#[test]
fn spaces_around_quotes_are_padding() {
    let rows = read_with_calve(&mut Rng::with_seed(3), "a,b\n  \"x,y\" , z \n", b',').unwrap();
    assert_eq!(rows, [["x,y", " z "]]);
}
