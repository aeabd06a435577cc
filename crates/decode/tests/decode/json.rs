//! JSON, against `serde_json`.

use std::collections::BTreeMap;

use calve_core::syntax::parse_schema;
use calve_core::text::json_rows;
use calve_core::{ErrorKind, Result};
use calve_decode::{Format, Options};
use fastrand::Rng;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value, json};

use crate::input::{decode, mutated, pick, random_text};

const SCHEMA: &str = "s string, n long, x double, b boolean, l list<struct<s string, n list<long>>>, m map<string, string>";

fn string(rng: &mut Rng) -> String {
    let parts = [
        "x",
        "words",
        "é",
        "😀",
        "\"",
        "\\",
        "/",
        "\n",
        "\t",
        "\u{8}\u{c}\r",
        "\u{1}",
        "{",
        "}\n{",
        "]",
    ];
    random_text(rng, &parts, 6)
}

fn or_null(rng: &mut Rng, value: fn(&mut Rng) -> Value) -> Value {
    if rng.u8(..5) == 0 { Value::Null } else { value(rng) }
}

fn list(rng: &mut Rng, item: fn(&mut Rng) -> Value) -> Value {
    (0..rng.usize(..3)).map(|_| or_null(rng, item)).collect()
}

fn record(rng: &mut Rng) -> Value {
    let long = |rng: &mut Rng| json!(rng.i64(..) >> rng.u8(..64));
    let item = |rng: &mut Rng| json!({"s": string(rng), "n": or_null(rng, |rng| list(rng, |rng| json!(rng.i8(..))))});
    let mut fields = [
        ("s", or_null(rng, |rng| json!(string(rng)))),
        ("n", or_null(rng, long)),
        ("x", or_null(rng, |rng| json!((rng.f64() - 0.5) * 10_f64.powi(rng.i32(-30..30))))),
        ("b", or_null(rng, |rng| json!(rng.bool()))),
        ("l", if rng.bool() { list(rng, item) } else { Value::Null }),
        (
            "m",
            or_null(rng, |rng| (0..rng.usize(..3)).map(|_| (string(rng), string(rng))).collect()),
        ),
    ];
    rng.shuffle(&mut fields);
    fields.into_iter().collect()
}

/// Returns random records, and their text as lines, pretty-printed or in an array. The text leaves
/// out some null fields.
pub fn document(rng: &mut Rng) -> (Vec<Value>, String) {
    let records = Vec::from_iter((0..rng.usize(1..5)).map(|_| record(rng)));
    let mut written = records.clone();
    for record in &mut written {
        record.as_object_mut().unwrap().retain(|_, value| !value.is_null() || rng.bool());
    }
    let text = match rng.u8(..4) {
        0 => Vec::from_iter(written.iter().map(Value::to_string))
            .join(pick(rng, &["\n", "\r\n", "\n\n", " ", ""])),
        1 => written.iter().map(|record| format!("{record:#}\n")).collect(),
        2 => Value::from(written).to_string(),
        _ => format!("{:#}", Value::from(written)).replace(pick(rng, &["  ", "\0"]), ""),
    };
    (
        records,
        if rng.bool() {
            text
        } else {
            text.replace('😀', r"\ud83d\uDE00").replace('é', r"\u00e9").replace('/', r"\/")
        },
    )
}

fn read_with_calve(
    rng: &mut Rng,
    text: &[u8],
    schema: &str,
    options: &Options,
) -> Result<Vec<Value>> {
    let schema = parse_schema(schema).unwrap();
    let batches = decode(rng, text, Format::Json, options, &schema)?;
    let rows = batches.iter().flat_map(|batch| json_rows(batch, schema.as_struct()).unwrap());
    Ok(rows.map(|row| serde_json::from_str(&row).unwrap()).collect())
}

/// Returns how many records `serde_json` finds, if it accepts the text.
fn count_with_serde(text: &[u8]) -> Option<usize> {
    type Record = BTreeMap<String, Box<RawValue>>;
    let stream = Deserializer::from_slice(text);
    match text.trim_ascii_start().first() {
        Some(b'[') => stream.into_iter::<Vec<Record>>().map(|array| Some(array.ok()?.len())).sum(),
        _ => stream.into_iter::<Record>().map(|record| record.ok().map(|_| 1)).sum(),
    }
}

#[test]
fn values_are_those_that_were_written() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..600 {
        let (records, text) = document(rng);
        assert_eq!(
            read_with_calve(rng, text.as_bytes(), SCHEMA, &Options::default()).unwrap(),
            records,
            "{text}"
        );
    }
}

#[test]
fn damaged_text_is_accepted_exactly_when_serde_accepts_it() {
    let (rng, mut options, mut accepted) = (&mut Rng::with_seed(2), Options::default(), 0);
    // With its only column a constant, the schema takes any record.
    (options.ignore_unknown, options.constants) = (true, vec![("absent".into(), "x".into())]);
    for _ in 0..400 {
        let (_, intact) = document(rng);
        for _ in 0..12 {
            let text = mutated(rng, intact.as_bytes(), b"{}[]\",:\\ \n\t\x0c\x00\xff01-+.eEux");
            let found = read_with_calve(rng, &text, "absent string", &options);
            let found = found.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::BadInput));
            accepted += usize::from(found.is_ok());
            assert_eq!(
                found.ok().map(|rows| rows.len()),
                count_with_serde(&text),
                "{}",
                text.escape_ascii()
            );
        }
    }
    assert!(accepted > 300, "only {accepted} were accepted");
}

#[test]
fn it_departs_from_serde_only_on_purpose() {
    let read = |text: &str| {
        read_with_calve(&mut Rng::with_seed(3), text.as_bytes(), SCHEMA, &Options::default())
    };
    for word in ["NaN", "Infinity", "-Infinity"] {
        assert_eq!(read(&format!(r#"{{"x":{word}}}"#)).unwrap()[0]["x"], word);
    }
    for twice in [r#"{"n":1,"n":1}"#, r#"{"l":[{"s":"","\u0073":""}]}"#, r#"{"m":{"k":"","k":""}}"#]
    {
        assert!(read(twice).unwrap_err().to_string().contains("twice"), "{twice}");
    }
}
