//! An inferred schema decodes the input that it came from, and keeps the digits of its numbers.

use calve_core::text::cells;
use calve_decode::{Decoder, Format, Inference};
use fastrand::Rng;

use crate::input::{chunks, csv_options, pick};

const NUMBERS: [&str; 22] = [
    "0",
    "7",
    "-12",
    "1.5",
    "1.50",
    "-0.25",
    "1e3",
    "2.5E-7",
    "0.1",
    "0.30000000000000004",
    "9007199254740992",
    "9007199254740993",
    "9223372036854775807",
    "-9223372036854775808",
    "9223372036854775808",
    "12345678901234567890",
    "0.12345678901234567890123",
    "1e999",
    "1e-999",
    "123456789012.345",
    "1731508712229224",
    "1234567890123456.789",
];
const CSV_ONLY: [&str; 12] =
    ["", "", " ", "007", "+47", " 8 ", "TRUE", "NA", "NaN", "x", "\"1\"", "2026-03-31"];
const JSON_ONLY: [&str; 14] = [
    "null",
    "null",
    "true",
    "NaN",
    "\"\"",
    "\"1\"",
    "\"NA\"",
    "[]",
    "[1,null]",
    "[[1.5]]",
    "{}",
    "{\"k\":1}",
    "{\"K\":{}}",
    "[{\"k\":\"x\"},{}]",
];
const TIMES: [&str; 7] = [
    "\"2026-03-31\"",
    "\"2026-03-31 03:17:37\"",
    "\"1969-03-31T03:17:37.260514+02:00\"",
    "\"2026-03-31T03:17:37.123456789\"",
    "\"03:17:37\"",
    "\"25/04/2026\"",
    "\"4/25/2026 9:05\"",
];

/// Returns a number's sign, its significant digits and its power of ten.
fn normalize(text: &str) -> (bool, String, i32) {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let all = format!("{}{fraction}", whole.trim_start_matches('-'));
    let (from_first, digits) = (all.trim_start_matches('0'), all.trim_matches('0'));
    let power = exponent.parse::<i32>().unwrap() + from_first.len() as i32 - fraction.len() as i32;
    (text.starts_with('-'), digits.to_owned(), if digits.is_empty() { 0 } else { power })
}

fn check(format: Format, others: &[&'static str], line: fn(&str) -> String, header: &str) {
    let (rng, options) = (&mut Rng::with_seed(1), csv_options(b','));
    for _ in 0..3000 {
        let kinds = [0; 2].map(|_| pick(rng, &[&NUMBERS[..], others, &TIMES]));
        let values = Vec::from_iter((0..rng.usize(1..4)).map(|at| pick(rng, kinds[at / 2])));
        let text = header.to_owned() + &String::from_iter(values.iter().map(|value| line(value)));
        let chunks = chunks(rng, text.as_bytes(), format, &options).unwrap();
        let mut inference = Inference::default();
        for chunk in &chunks {
            inference.merge(Inference::from_chunk(chunk, &options).unwrap()).unwrap();
        }
        let inferred = inference.finish(&options).unwrap_or_else(|error| panic!("{text}: {error}"));
        let (decoder, mut found) = (Decoder::inferred(&inferred, &options).unwrap(), Vec::new());
        for chunk in &chunks {
            let decoded =
                decoder.decode(chunk).unwrap_or_else(|bad| panic!("{text}: {}", bad.error));
            let ty = &inferred.schema().as_struct().fields()[0].field_type;
            found.extend(cells(decoded.batch.column(0), ty).unwrap());
        }
        assert_eq!(found.len(), values.len(), "{text}");
        for (value, found) in values.iter().zip(&found) {
            if NUMBERS.contains(value) {
                assert_eq!(normalize(found.as_ref().unwrap()), normalize(value), "{text}");
            } else if ["007", "+47"].contains(value) {
                assert_eq!(found.as_deref(), Some(*value), "{text}");
            }
        }
    }
}

#[test]
fn of_csv() {
    check(Format::Csv, &CSV_ONLY, |value| format!("{value},padding\n"), "v,w\n");
}

#[test]
fn of_json() {
    check(Format::Json, &JSON_ONLY, |value| format!("{{\"v\":{value},\"w\":true}}\n"), "");
}
