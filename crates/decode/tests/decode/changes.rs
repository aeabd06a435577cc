//! Damaged events and tombstones: none panics, and none changes how its neighbours are read.

use calve_core::ErrorKind;
use calve_core::syntax::parse_schema;
use calve_core::text::json_rows;
use calve_decode::{Chunk, Decoded, Decoder, Format, Options};
use fastrand::Rng;

use crate::input::{mutated, pick};

const ROW: &str = r#"{"type":"struct","field":"after","fields":[{"type":"int32","field":"id"},
{"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"},"field":"n"},
{"type":"map","keys":{"type":"int32"},"values":{"type":"int32","name":"io.debezium.time.Date"},"field":"m"}]}"#;

fn decoder() -> Decoder {
    let schema = parse_schema("id int not null, n decimal(9, 2), m map<int, date>").unwrap();
    let schema = schema.into_builder().with_identifier_field_ids([1]).build().unwrap();
    Decoder::new(&schema, &Options::default()).unwrap()
}

/// Decodes `messages`, and returns the changes and the errors. Each message is paired with whether
/// it is a tombstone.
fn read(decoder: &Decoder, format: Format, messages: &[(Vec<u8>, bool)]) -> [Vec<String>; 2] {
    let (mut bytes, mut ends, mut tombstones) = (Vec::new(), Vec::new(), Vec::new());
    for (message, is_tombstone) in messages {
        tombstones.extend(is_tombstone.then_some(ends.len() as u32));
        bytes.extend([message, &b"\n"[..]].concat());
        ends.push(bytes.len() as u32);
    }
    let chunk = Chunk::from_messages(format, &Options::default(), bytes.into(), ends).unwrap();
    let (chunk, mut parts, mut bad) = (chunk.with_tombstones(tombstones), Vec::new(), Vec::new());
    for part in decoder.decode_isolating(&chunk) {
        match part {
            Ok(part) => parts.push(part),
            Err(record) => {
                assert_eq!(record.error.kind(), ErrorKind::BadInput, "{}", record.error);
                assert_eq!(record.bytes, messages[record.position as usize].0);
                bad.push(record.error.to_string());
            }
        }
    }
    let Some(all) = Decoded::concat(parts).unwrap() else { return [Vec::new(), bad] };
    let text =
        |batch, columns| json_rows(batch, parse_schema(columns).unwrap().as_struct()).unwrap();
    let rows = text(&all.batch, "id int, n decimal(9, 2), m map<int, date>");
    let Some(deletes) = &all.deletes else { return [rows, bad] };
    let (mut rows, mut keys) = (rows.into_iter(), text(&deletes.keys, "id int").into_iter());
    let next = |is_delete: &bool| if *is_delete { keys.next() } else { rows.next() }.unwrap();
    let changes = deletes.is_delete.iter().map(next).collect();
    assert_eq!((rows.next(), keys.next()), (None, None));
    [changes, bad]
}

#[test]
fn messages_together_are_read_as_each_alone() {
    let update = r#"{"before":{"id":1},"after":{"id":2,"n":"/4M=","m":[[3,4]]},"op":"u"}"#;
    let enveloped =
        format!(r#"{{"schema":{{"type":"struct","fields":[{ROW}]}},"payload":{update}}}"#);
    let keys = [r#"{"id":5}"#, "6", r#"{"schema":{"type":"int32"},"payload":7}"#];
    let (decoder, rng) = (decoder(), &mut Rng::with_seed(1));
    assert_eq!(
        read(&decoder, Format::Debezium, &[(enveloped.clone().into(), false)])[0],
        [r#"{"id":1}"#, r#"{"id":2,"n":-1.25,"m":{"3":"1970-01-05"}}"#]
    );
    for (format, values) in [
        (Format::Debezium, vec![update, &enveloped, r#"{"op":"d","before":{"id":3}}"#, "null"]),
        (Format::Json, vec![r#"{"id":1,"n":2.5}"#, r#"{"id":2} {"id":3}"#]),
        (Format::Csv, vec!["1,2.5,", "2,,{}"]),
    ] {
        for _ in 0..300 {
            let messages = Vec::from_iter((0..6).map(|_| {
                let is_tombstone = rng.u8(..3) == 0;
                let intact = pick(rng, if is_tombstone { &keys } else { &values }).as_bytes();
                let damaged = mutated(rng, intact, b"{}[]\",:\\ \n0-.eu\x00\xff");
                (if rng.bool() { damaged } else { intact.to_vec() }, is_tombstone)
            }));
            let alone = Vec::from_iter(messages.chunks(1).map(|one| read(&decoder, format, one)));
            let joined =
                [0, 1].map(|at| Vec::from_iter(alone.iter().flat_map(|result| result[at].clone())));
            assert_eq!(read(&decoder, format, &messages), joined, "{messages:?}");
        }
    }
}
