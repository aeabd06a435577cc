//! Rows that are not data are refused alike by a new table, an existing table and a stated schema.

use calve_core::Setting;
use calve_core::syntax::parse_schema;
use calve_decode::{Decoder, Format, Options, Splitter};
use serde_json::json;

use crate::load::input;

#[test]
fn a_repeated_header() {
    for text in ["a,b\nx,y\na,b\nz,w\n", "a,b\nx,y\n\"a\",\"b\"\n", "a,b\nx,y\n\u{feff}a,b\n"] {
        input(text).is_refused("a string, b string", "line 3: the header appears again");
    }
}

#[test]
fn a_row_of_units() {
    for text in [
        "Station\nyr,tmax\n,degC\n2001,1.5\n",
        "yr,tmax\n,degC\n2001,1.5\n",
        "yr,tmax\n-,°C\n2001,1.5\n",
        "yr,tmax\nyear,mm\n2001,1.5\n",
        "yr,tmax\n(a),(m/s2)\n2001,1.5\n",
        "yr,tmax\nyear,degC\n2001,1.5\n2002,2.5\n",
    ] {
        for schema in ["yr string, tmax string", "yr long, tmax double"] {
            input(text).is_refused(schema, "could be a second header, or units");
        }
    }
}

#[test]
fn a_last_row_of_totals() {
    for label in ["Total", "TOTAL:", "Grand total", "\"Total (2 items)\""] {
        let text = format!("item,n,price\npen,3,3.0\nink,4,4.0\n{label},7,7.0\n\n");
        input(&text).is_refused("item string, n long, price double", "row of totals");
        input(&text).is_refused_by("item string, n string, price string", "row of totals");
        let stated = input(&text).with(|options| options.header = Some(true));
        assert_eq!(stated.new_table().unwrap().rows[2][1], 7);
    }
}

#[test]
fn totals_with_no_header() {
    let headless = |text| input(text).with(|options| options.header = Some(false));
    headless("pen,3\nink,4\nTotal,7\n").is_refused("c1 string, c2 long", "row of totals");
    for data in ["Shell,3\nBP,4\nTotal,9\n", "Total,7\n"] {
        assert_eq!(
            headless(data).new_table().unwrap().rows.as_array().unwrap().len(),
            data.lines().count()
        );
    }
}

#[test]
fn totals_under_a_longer_label_or_above_a_footnote() {
    for end in
        ["Total sales,7\n", "Shop total,7\n", "Total,7\nAverage,3.5\n", "Total,7\nSource: shop,\n"]
    {
        let text = format!("item,n\npen,3\nink,4\n{end}");
        input(&text).is_refused("item string, n double", "line 4, column \"item\"");
    }
}

#[test]
fn a_last_row_that_cannot_be_totals_is_data() {
    let schema = "name string, n long";
    input("name,n\nUp,2\nJaws,3\nTotal Recall,9\n")
        .gives(schema, &json!([["Up", 2], ["Jaws", 3], ["Total Recall", 9]]));
    input("name,n\nShell,9\nTotal,4\n").gives(schema, &json!([["Shell", 9], ["Total", 4]]));
    input("name,n\nTotal,1\nx,2\nTotal,3\n")
        .gives(schema, &json!([["Total", 1], ["x", 2], ["Total", 3]]));
}

#[test]
fn totals_are_found_wherever_the_input_is_cut() {
    let (text, options) = (b"item,n\npen,3\nink,4\nTotal,7\n", Options::default());
    let schema = parse_schema("item string, n long").unwrap();
    let decoder = Decoder::new(&schema, &options).unwrap();
    for cut in 0..=text.len() {
        let mut splitter = Splitter::new("input", Format::Csv, &options, Some(&schema));
        let mut buffer = text[..cut].to_vec();
        let mut chunks = Vec::from_iter(splitter.split(&mut buffer).unwrap());
        buffer.extend_from_slice(&text[cut..]);
        chunks.push(splitter.finish(&mut buffer).unwrap());
        let parts = chunks.iter().flat_map(|chunk| decoder.decode_isolating(chunk));
        let bad =
            Vec::from_iter(parts.filter_map(Result::err).map(|bad| (bad.position, bad.bytes)));
        assert_eq!(bad, [(4, b"Total,7".to_vec())], "cut at {cut}");
    }
}

#[test]
fn data_in_the_place_of_the_header() {
    input("1,a\n2,b\n").is_refused("id long, name string", Setting::NoHeader);
}

#[test]
fn years_can_name_columns() {
    let wide = input("land,2019,2020,2021\nNO,5,6,7\n").new_table().unwrap();
    assert_eq!(wide.rows, json!([["NO", 5, 6, 7]]));
    let shares = input(&format!("state,2021\n{}", "AK,-14.5\n".repeat(10))).new_table().unwrap();
    assert_eq!(shares.schema, "state string, `2021` double");
    for below in ["of,15\n", "car,850.5\n", "film,1999\n"] {
        let text = format!("the,2021\n{}", below.repeat(10));
        input(&text).is_refused("word string, n double", Setting::NoHeader);
    }
}

#[test]
fn a_record_with_no_known_key_is_not_a_row_of_nulls() {
    let ignoring = |text| input(text).with(|options| options.ignore_unknown = true);
    ignoring("{\"id\":1}\n{\"other\":2}\n")
        .is_refused_by("id long", "line 2: the record has no key");
    ignoring("other,more\nx,y\n").is_refused_by("id long", "nor any other");
    let kept = ignoring("{\"id\":null,\"other\":2}\n{}\n").existing_table("id long").unwrap();
    assert_eq!(kept.rows, json!([[null], [null]]));
}
