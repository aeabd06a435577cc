//! Kafka messages, and their schemas. A typed input is a schema, a line `--`, and one message.

use calve_core::schema::new_schema;
use calve_core::syntax::parse_schema;
use calve_decode::{
    Chunk, Decoder, Format, MessageType, MessageTypes, Options, ProtoFile, ProtoSchema,
};

use crate::accepted;

/// Checks that each line, as a Kafka message, is decoded or rejected.
pub fn debezium(data: &[u8]) -> bool {
    let columns = "id int not null, n decimal(9, 2), m map<int, date>, at timestamptz, t time,
        b binary, u uuid, l list<struct<x double>>";
    let schema = parse_schema(columns).unwrap().into_builder().with_identifier_field_ids([1]);
    let options = Options::default();
    let decoder = Decoder::new(&schema.build().unwrap(), &options).unwrap();
    let bytes = [data, b"\n"].concat();
    let ends = (1..).zip(&bytes).filter(|(_, byte)| **byte == b'\n').map(|(end, _)| end).collect();
    let chunk = Chunk::from_messages(Format::Debezium, &options, bytes.into(), ends).unwrap();
    let parts =
        decoder.decode_isolating(&chunk).map(|part| accepted(part.map_err(|bad| bad.error)));
    parts.filter(Option::is_none).count() == 0
}

pub fn avro(data: &[u8]) -> bool {
    typed(data, Format::Json, |schema| {
        accepted(MessageType::avro(str::from_utf8(schema).ok()?, &[], false))
    })
}

pub fn json_schema(data: &[u8]) -> bool {
    typed(data, Format::Debezium, |schema| {
        accepted(MessageType::json_schema(str::from_utf8(schema).ok()?, true))
    })
}

pub fn protobuf(data: &[u8]) -> bool {
    typed(data, Format::Json, |text| {
        first_message(accepted(ProtoFile::parse("", str::from_utf8(text).ok()?))?)
    })
}

pub fn descriptor(data: &[u8]) -> bool {
    typed(data, Format::Json, |bytes| first_message(accepted(ProtoFile::from_descriptor(bytes))?))
}

fn first_message(file: ProtoFile) -> Option<MessageType> {
    accepted(ProtoSchema::new(vec![file], false).unwrap().message_at(&[0]))
}

/// Checks that the message is decoded or rejected, in the columns of its own schema and as text.
fn typed(data: &[u8], format: Format, parse: impl Fn(&[u8]) -> Option<MessageType>) -> bool {
    let Some(at) = data.windows(4).position(|line| line == b"\n--\n") else { return false };
    let Some(ty) = parse(&data[..at]) else { return false };
    let (options, mut types) = (Options::default(), MessageTypes::default());
    let index = types.add(Some(ty), 0, false);
    types.push(index);
    let bytes = [&data[at + 4..], b"\n"].concat();
    let ends = vec![bytes.len() as u32];
    let chunk =
        Chunk::from_messages(format, &options, bytes.into(), ends).unwrap().with_types(types);
    let Some(columns) = chunk.embedded_columns(&[], &options).pop() else { return false };
    let mut texts = columns.clone();
    for column in &mut texts {
        *std::sync::Arc::make_mut(column).field_type =
            calve_core::iceberg::spec::PrimitiveType::String.into();
    }
    let decode = |columns: &[_]| {
        let decoder = accepted(Decoder::new(&accepted(new_schema(columns))?, &options))?;
        accepted(decoder.decode(&chunk).map_err(|bad| bad.error))
    };
    decode(&texts);
    decode(&columns).is_some()
}
