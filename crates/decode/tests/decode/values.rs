//! Ambiguous values: codes, grouped numbers, dates in digits and sub-microsecond times.

use calve_core::Setting;
use calve_core::syntax::parse_schema;
use calve_decode::{DecimalSeparator, Decoder, Format, Options, Splitter};
use serde_json::{Value, json};

use crate::load::{Input, input, suggests};

/// A CSV file of one column.
fn column(values: &[&str]) -> Input {
    input(&format!("v\n\"{}\"\n", values.join("\"\n\"")))
        .with(|options| options.delimiter = Some(b','))
}

fn rows<T: Into<Value>>(values: impl IntoIterator<Item = T>) -> Value {
    values.into_iter().map(|value| Value::Array(vec![value.into()])).collect()
}

#[test]
fn codes_that_parse_as_numbers_are_strings() {
    for code in ["92343E102", "41E0127", "12e4", "0E0"] {
        column(&["594918104", code]).gives("v string", &rows(["594918104", code]));
        for ty in ["int", "long", "float", "double", "decimal(9, 2)"] {
            column(&[code]).is_refused_by(&format!("v {ty}"), "could be a code");
        }
    }
    column(&["1.5e-7", "2E+3", "1e3"]).gives("v double", &rows([1.5e-7, 2000.0, 1000.0]));
    input("{\"v\":25E2}").gives("v double", &rows([2500.0]));
}

#[test]
fn a_typographic_minus_is_a_minus() {
    column(&["\u{2212}20.25", "1"]).gives("v double", &rows([-20.25, 1.0]));
    input("id;v\n1;\u{2212}1.500\n").is_refused("id long, v double", Setting::DecimalSeparator);
}

#[test]
fn an_id_is_not_rounded_to_a_double() {
    column(&["9007199254740993"]).is_refused_by("v double", "would change");
    input("{\"v\":9007199254740993}").is_refused_by("v double", "would change");
}

#[test]
fn leading_zeros_are_dropped_only_where_someone_chose_a_number() {
    let zip = column(&["02134"]);
    zip.gives("v string", &rows(["02134"]));
    assert!(suggests(&zip.existing_table("v long").unwrap_err(), Setting::Schema));
    assert_eq!(zip.stated("v long").unwrap().rows, rows([2134]));
    assert_eq!(zip.existing_table("v int").unwrap().rows, rows([2134]));
    assert_eq!(column(&["09"]).existing_table("v long").unwrap().rows, rows([9]));
}

#[test]
fn a_point_that_may_group_thousands_is_refused_by_every_type() {
    let text = "id;qty\n1;2.000\n";
    for ty in ["int", "long", "float", "double", "decimal(9, 3)"] {
        input(text).is_refused(&format!("id long, qty {ty}"), Setting::DecimalSeparator);
    }
    input(text)
        .with(|options| options.decimal_separator = Some(DecimalSeparator::Comma))
        .gives("id long, qty long", &json!([[1, 2000]]));
    input("id;qty\n1;2.000\n2;0.25\n").gives("id long, qty double", &json!([[1, 2.0], [2, 0.25]]));
}

#[test]
fn two_separators_settle_their_column() {
    column(&["710,231", "4,779,736", "12"]).gives("v long", &rows([710_231, 4_779_736, 12]));
    column(&["1,500", "1,234.5"]).gives("v double", &rows([1500.0, 1234.5]));
    input("id;v\n1;1.500\n2;4.779.736\n")
        .gives("id long, v long", &json!([[1, 1500], [2, 4_779_736]]));
    input("a,b\n\"4,779,736\",\"1,500\"\n").is_refused("a long, b long", Setting::DecimalSeparator);
    column(&["1,2,3"]).gives("v string", &rows(["1,2,3"]));
}

#[test]
fn a_value_is_settled_by_a_later_chunk_of_its_file() {
    let (options, schema) = (Options::default(), parse_schema("day date, n long").unwrap());
    let parts = ["day,n\n03/04/2026,\"1,500\"\n", "25/04/2026,\"4,779,736\"\n"];
    let splitter = || Splitter::new("input", Format::Csv, &options, Some(&schema));
    let chunks = |mut splitter: Splitter| {
        let first = splitter.split(&mut parts[0].into()).map(Option::unwrap);
        [first, splitter.finish(&mut parts[1].into())]
    };
    let decoder = Decoder::new(&schema, &options).unwrap();
    let decode_first = |splitter| decoder.decode(chunks(splitter)[0].as_ref().unwrap());

    let found = decode_first(splitter().with_lookahead(chunks(splitter()).into_iter()));
    let expected = input("day,n\n2026-04-03,1500\n").chunk(None).unwrap().0;
    assert_eq!(found.unwrap().batch, decoder.decode(&expected).unwrap().batch);
    assert!(suggests(&decode_first(splitter().live()).unwrap_err().error, Setting::TimeFormat));
}

#[test]
fn digits_that_also_spell_a_date_are_not_an_epoch() {
    for (text, pattern, time) in [
        ("2026030112", "%Y%m%d%H", "2026-03-01T12:00:00"),
        ("2503202612", "%d%m%Y%H", "2026-03-25T12:00:00"),
        ("2603011230", "%y%m%d%H%M", "2026-03-01T12:30:00"),
        ("20260301123005", "%Y%m%d%H%M%S", "2026-03-01T12:30:05"),
    ] {
        column(&[text]).is_refused_by("v timestamp", Setting::TimeFormat.to(pattern));
        input(&format!("{{\"v\":{text}}}")).is_refused_by("v timestamptz", Setting::TimeFormat);
        let told =
            column(&[text]).with(|options| options.time_formats = vec![pattern.parse().unwrap()]);
        told.gives("v timestamp", &rows([time]));
    }
    column(&["2026030112300599"]).is_refused_by("v timestamp", Setting::TimeFormat);
    let count = column(&["1772366400"]).existing_table("v timestamp").unwrap();
    assert_eq!(count.rows, rows(["2026-03-01T12:00:00"]));
}

#[test]
fn digits_below_the_microsecond_are_kept_or_dropped_on_request() {
    for digits in ["123456789", "1234567"] {
        let time = format!("2026-03-04T10:20:30.{digits}Z");
        for text in [format!("v\n{time}\n"), format!("{{\"v\":\"{time}\"}}")] {
            let nanos = rows([format!("2026-03-04T10:20:30.{digits:0<9}+00:00")]);
            input(&text)
                .with(|options| options.has_nanosecond_types = true)
                .gives("v timestamptz_ns", &nanos);

            let micros = rows(["2026-03-04T10:20:30.123456+00:00"]);
            input(&text)
                .with(|options| options.truncate_times = true)
                .gives("v timestamptz", &micros);

            let kept = input(&text).new_table().unwrap();
            assert_eq!(kept.rows, rows([time.as_str()]));
            for remedy in [Setting::TruncateTimes.into(), Setting::FormatVersion.to(3)] {
                assert!(kept.remedies.contains(&remedy), "{}", kept.notes);
                input(&text).is_refused_by("v timestamptz", remedy);
            }
        }
    }
}

#[test]
fn truncation_never_moves_a_time_forward() {
    let truncated = |text| column(&[text]).with(|options| options.truncate_times = true);
    truncated("1969-12-31T23:59:59.9999999")
        .gives("v timestamp", &rows(["1969-12-31T23:59:59.999999"]));
    truncated("10:20:30.1234569").gives("v time", &rows(["10:20:30.123456"]));
}

#[test]
fn advice_that_needs_no_setting_survives_a_front_end_without_settings() {
    for (value, schema, hint) in [
        ("02134", "v long", "A code needs a string column."),
        ("2026030112", "v timestamp", "It could be a date or a count since 1970."),
        (
            "2026-03-01T10:00:00+02:00",
            "v timestamp",
            "It has an offset, and the column has no zone.",
        ),
    ] {
        let error = column(&[value]).existing_table(schema).unwrap_err();
        assert!(error.remedies().next().is_some(), "{value}");
        assert_eq!(error.spelled(|_| None).hint(), Some(hint));
    }
}
