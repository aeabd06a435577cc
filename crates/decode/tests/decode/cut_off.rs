//! Truncated JSON lines. Each line is framed by its neighbours alone, so many such lines take
//! linear time.

use calve_core::syntax::parse_schema;
use calve_decode::{Decoder, Format, Options, Splitter};

use crate::load::input;

const RECORD: &str = r#"{"id":1,"s":"a\"b","o":{"k":2},"l":[3,4]}"#;
const SCHEMA: &str = "id long, s string, o struct<k long>, l list<long>";

#[test]
fn a_stream_holds_back_only_its_last_lines() {
    for len in 1..RECORD.len() {
        let mut splitter = Splitter::new("input", Format::Json, &Options::default(), None).live();
        let (line, mut buffer) = (format!("{}\n", &RECORD[..len]), Vec::new());
        for _ in 0..200 {
            buffer.extend_from_slice(line.as_bytes());
            splitter.split(&mut buffer).unwrap();
            // Lines that end where a value may follow nest, up to the limit on nesting.
            assert!(buffer.len() <= 34 * line.len(), "{line:?} left {} bytes", buffer.len());
        }
    }
}

#[test]
fn each_is_one_bad_record_and_the_whole_lines_after_them_are_rows() {
    let decoder = Decoder::new(&parse_schema(SCHEMA).unwrap(), &Options::default()).unwrap();
    for cut in (1..RECORD.len()).map(|len| &RECORD[..len]) {
        let text = format!("{cut}\n").repeat(100) + &format!("{RECORD}\n").repeat(3);
        let chunk = input(&text).chunk(None).unwrap().0;
        let (mut rows, mut bad) = (0, Vec::new());
        for part in decoder.decode_isolating(&chunk) {
            match part {
                Ok(good) => rows += good.batch.num_rows(),
                Err(record) => bad.push(String::from_utf8(record.bytes).unwrap()),
            }
        }
        // After an opening bracket, the next line could be an item of the array.
        if cut.ends_with('[') {
            assert_eq!(rows + bad.iter().flat_map(|record| record.lines()).count(), 103, "{cut}");
        } else {
            assert_eq!((rows, bad), (3, vec![cut.to_owned(); 100]), "{cut}");
        }
    }
}

#[test]
fn indented_lines_do_not_swallow_their_neighbours() {
    let decoder = Decoder::new(&parse_schema(SCHEMA).unwrap(), &Options::default()).unwrap();
    let chunk = input(&format!("{{\"id\":1\n  {RECORD}\n  ").repeat(50)).chunk(None).unwrap().0;
    let rows = decoder.decode_isolating(&chunk).flatten().map(|good| good.batch.num_rows());
    assert_eq!(rows.sum::<usize>(), 50);
}
