//! Quotes, escapes, comments and stray delimiters: the right rows, or an error with a remedy.

use calve_core::Setting;
use calve_decode::Quote;
use csv::{QuoteStyle, WriterBuilder};
use fastrand::Rng;
use serde_json::json;

use crate::input::{pick, random_text};
use crate::load::{Input, input};

const ID_TEXT: &str = "id long, text string";

fn escaped(text: &str) -> Input {
    input(text).with(|options| options.escape = Some("\\".parse().unwrap()))
}

#[test]
fn a_quote_that_swallows_whole_rows_is_refused_in_tsv_and_as_a_ditto_mark() {
    for (text, rows) in [
        (
            "id\ttext\n1\t\"Blue Monday\n2\tOrchard\n3\tRemix 12\"",
            json!([[1, "\"Blue Monday"], [2, "Orchard"], [3, "Remix 12\""]]),
        ),
        ("id\ttext\r\n1\t\"a\r\n2\tb\"\r\n", json!([[1, "\"a"], [2, "b\""]])),
        ("id,text\n1,Oslo\n2,\"\n3,\"\n", json!([[1, "Oslo"], [2, "\""], [3, "\""]])),
        ("id,text\n1,Oslo\n2,\"\n", json!([[1, "Oslo"], [2, "\""]])),
        ("id\ttext\n1\t\"Weird\" Al\n", json!([[1, "\"Weird\" Al"]])),
    ] {
        input(text).is_refused(ID_TEXT, Setting::Quote.to("none"));
        input(text).with(|options| options.quote = Some(Quote::NONE)).gives(ID_TEXT, &rows);
    }
}

#[test]
fn a_quote_in_the_header_swallows_no_row() {
    input("id\t\"text\n1\t12\"\n2\ty\n").is_refused(ID_TEXT, Setting::Quote.to("none"));
}

#[test]
fn a_quoted_value_whose_lines_look_like_rows_gets_a_note_in_csv() {
    let file = input("id,text\n1,\"a\n2,b\"\n");
    file.gives(ID_TEXT, &json!([[1, "a\n2,b"]]));
    assert!(file.existing_table(ID_TEXT).unwrap().remedies.contains(&Setting::Quote.to("none")));
}

#[test]
fn a_quoted_line_break_that_hides_no_row_needs_no_setting() {
    for text in ["id\ttext\n1\t\"a\nb\"\n", "id,text\n1,\"a\nb\"\n"] {
        input(text).gives(ID_TEXT, &json!([[1, "a\nb"]]));
        assert_eq!(input(text).new_table().unwrap().notes, "");
    }
}

#[test]
fn single_quotes_around_every_text_are_refused_until_one_reading_is_chosen() {
    let text = "id,text\n1,'a'\n2,'it''s'\n";
    input(text).is_refused(ID_TEXT, Setting::Quote.to("'"));
    for (quote, values) in [("'", ["a", "it's"]), ("\"", ["'a'", "'it''s'"])] {
        let file = input(text).with(|options| options.quote = Some(quote.parse().unwrap()));
        file.gives(ID_TEXT, &json!([[1, values[0]], [2, values[1]]]));
    }
}

#[test]
fn backslash_escapes_are_refused_until_they_are_named() {
    for (field, value) in [
        (r#""say \"hi\" now""#, "say \"hi\" now"),
        (r#""say \"hi\"""#, "say \"hi\""),
        (r#""12\"""#, "12\""),
        (r#""a \"b\", c""#, "a \"b\", c"),
        (r"a\,b", "a,b"),
    ] {
        let text = format!("id,text\n1,x\n2,{field}\n3,y\n");
        input(&text).is_refused(ID_TEXT, Setting::Escape);
        escaped(&text).gives(ID_TEXT, &json!([[1, "x"], [2, value], [3, "y"]]));
    }
}

#[test]
fn a_backslash_is_text_unless_it_is_the_escape() {
    escaped("id\ttext\n1\ta\\b\\f\\v\\Z\n")
        .with(|options| options.quote = Some("none".parse().unwrap()))
        .gives(ID_TEXT, &json!([[1, "a\u{8}\u{c}\u{b}\u{1a}"]]));
    input("id,text\n1,\"C:\\new\\\"\n").gives(ID_TEXT, &json!([[1, "C:\\new\\"]]));
    escaped("id,text\n1,C:\\new\n2,\\N\n").gives(ID_TEXT, &json!([[1, "C:\\new"], [2, null]]));
    escaped("id\ttext\n1\ta\\tb\\nc\\\\\n")
        .with(|options| options.quote = Some(Quote::NONE))
        .gives(ID_TEXT, &json!([[1, "a\tb\nc\\"]]));
}

#[test]
fn what_the_csv_crate_writes_with_other_marks_is_read_alike() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..500 {
        let (quote, is_doubled) = (pick(rng, &["\"", "'"]), rng.bool());
        let mut writer = WriterBuilder::new()
            .quote(quote.as_bytes()[0])
            .double_quote(is_doubled)
            .quote_style(QuoteStyle::Always)
            .from_writer(b"a,b\n".to_vec());
        let parts = ["x", "some words", "é", ",", "\"", "'", "\n", "\n# no comment", "#"];
        let rows = Vec::from_iter((0..5).map(|_| [0; 2].map(|_| random_text(rng, &parts, 12))));
        rows.iter().for_each(|row| writer.write_record(row).unwrap());
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let file = input(&format!("{text}# it's \"done\n")).with(|options| {
            options.quote = Some(quote.parse().unwrap());
            options.escape = (!is_doubled).then(|| "\\".parse().unwrap());
            options.comment = Some("#".into());
        });
        let found = file.existing_table("a string, b string").unwrap().rows;
        assert_eq!(found, json!(rows), "{text:?}");
    }
}

#[test]
fn comments_are_refused_until_they_are_named() {
    let (schema, rows) = ("site string, name string", json!([["A1", "x"], ["A2", "y"]]));
    for (text, prefix) in [
        ("# Source: office, room 4\nsite,name\nA1,x\nA2,y\n", "# "),
        ("site,name\nA1,x\n# checked\nA2,y\n", "# "),
        ("site,name\nA1,x\n# checked, twice\nA2,y\n", "# "),
        ("site,name\nA1,x\n#checked, twice\nA2,y\n", "#"),
        ("% Source: office, room 4\nsite,name\nA1,x\nA2,y\n", "% "),
        ("site,name\nA1,x\nA2,y\n#end\n", "#"),
        ("site,name\nA1,x\n// checked\nA2,y\n", "// "),
    ] {
        input(text).is_refused(schema, Setting::Comment.to(prefix));
        input(text).with(|options| options.comment = Some(prefix.into())).gives(schema, &rows);
    }
}

#[test]
fn a_hash_can_start_data() {
    input("color,n\n#fff,1\n#000,2\n")
        .gives("color string, n long", &json!([["#fff", 1], ["#000", 2]]));
    assert_eq!(input("#,name\n1,a\n").new_table().unwrap().rows, json!([[1, "a"]]));
    input("what,n\n# of items,1\n")
        .with(|options| options.comment = Some(String::new()))
        .gives("what string, n long", &json!([["# of items", 1]]));
}

#[test]
fn delimiters_at_the_ends_of_lines_make_no_column() {
    for text in [
        "sym,bid\nAAA,10,\nBBB,11,\n",
        "sym,bid,\nAAA,10\nBBB,11\n",
        "sym,bid,\nAAA,10,\nBBB,11,\n",
        "sym;bid\r\nAAA;10;;\r\nBBB;11;;\r\n",
        "sym\tbid\t\t\nAAA\t10\nBBB\t11",
    ] {
        input(text).gives("sym string, bid long", &json!([["AAA", 10], ["BBB", 11]]));
    }
}

#[test]
fn an_extra_field_with_a_value_is_never_dropped() {
    let text = format!("sym,bid\n{}CCC,1,2\n", "AAA,10,\n".repeat(60));
    input(&text).is_refused("sym string, bid long", "line 62");
    // The longer row may hold a comma that lacks its quotes.
    input("name,city\nAl,Oslo\nBo,Rome\nSmith, Jo,\n")
        .is_refused("name string, city string", "line 4");
}
