//! Reads compiled `.proto` files. The numbers here are those of `google/protobuf/descriptor.proto`.

use calve_core::{Error, Result};

use super::definitions::{FieldDefinition, MAX_DECLARATION_DEPTH, Message, ProtoFile};
use super::wire::{Raw, for_each_raw};
use crate::fault::Fault;

/// The name of each scalar type, by its number. The others have a name of their own.
const SCALARS: [&str; 19] = [
    "", "double", "float", "int64", "uint64", "int32", "fixed64", "fixed32", "bool", "string", "",
    "", "bytes", "uint32", "", "sfixed32", "sfixed64", "sint32", "sint64",
];

const LABEL_REQUIRED: u64 = 2;
const LABEL_REPEATED: u64 = 3;
const PRESENCE_IMPLICIT: u64 = 2;
const CONFLUENT_FIELD_META: u32 = 1088;

fn malformed(fault: Fault) -> Error {
    fault.into_error().at("it is not a descriptor")
}

impl ProtoFile {
    /// Reads a `FileDescriptorSet`, as `protoc` writes it.
    pub fn from_descriptor_set(bytes: &[u8]) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        each(bytes, 1, |bytes| file(bytes).map(|file| files.push(file))).map_err(malformed)?;
        Ok(files)
    }

    /// Reads one `FileDescriptorProto`.
    pub fn from_descriptor(bytes: &[u8]) -> Result<Self> {
        file(bytes).map_err(malformed)
    }
}

/// Visits each message in the field `wanted`.
fn each(
    bytes: &[u8],
    wanted: u32,
    mut visit: impl FnMut(&[u8]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    for_each_raw(bytes, |number, raw| if number == wanted { visit(raw.bytes()) } else { Ok(()) })
}

fn text(raw: Raw<'_>) -> String {
    String::from_utf8_lossy(raw.bytes()).into_owned()
}

/// Whether fields have presence, if the features in the field `features` of `options` say.
fn presence(options: &[u8], features: u32) -> Result<Option<bool>, Fault> {
    let mut found = None;
    each(options, features, |features| {
        for_each_raw(features, |number, raw| {
            found = if number == 1 { Some(raw.number() != PRESENCE_IMPLICIT) } else { found };
            Ok(())
        })
    })?;
    Ok(found)
}

fn file(bytes: &[u8]) -> Result<ProtoFile, Fault> {
    let mut file = ProtoFile::default();
    for_each_raw(bytes, |number, raw| {
        match number {
            1 => file.name = text(raw),
            2 => file.package.name = text(raw),
            3 => file.imports.push(text(raw)),
            4 => file.package.messages.push(message(raw.bytes(), 0)?),
            5 => file.package.enums.push(symbols(raw.bytes())?),
            7 => file.package.extensions.push(field(raw.bytes())?),
            8 => {
                file.is_implicit |= presence(raw.bytes(), 50)? == Some(false);
                file.java_package = name_and_value(raw.bytes())?.0;
            }
            12 => file.is_implicit |= raw.bytes() == b"proto3",
            _ => {}
        }
        Ok(())
    })?;
    Ok(file)
}

fn message(bytes: &[u8], depth: usize) -> Result<Message, Fault> {
    if depth >= MAX_DECLARATION_DEPTH {
        return Err(Fault::new(
            0,
            format!("messages nest deeper than the limit of {MAX_DECLARATION_DEPTH} levels"),
        ));
    }
    let mut all = Message::default();
    for_each_raw(bytes, |number, raw| {
        match number {
            1 => all.name = text(raw),
            2 => all.fields.push(field(raw.bytes())?.1),
            3 => all.messages.push(message(raw.bytes(), depth + 1)?),
            4 => all.enums.push(symbols(raw.bytes())?),
            6 => all.extensions.push(field(raw.bytes())?),
            7 => for_each_raw(raw.bytes(), |number, raw| {
                all.is_map_entry |= number == 7 && raw.number() != 0;
                Ok(())
            })?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(all)
}

/// Returns the message that the field extends, if any, and the field.
fn field(bytes: &[u8]) -> Result<(String, FieldDefinition), Fault> {
    let (mut extended, mut field, mut scalar) = (String::new(), FieldDefinition::default(), "");
    for_each_raw(bytes, |number, raw| {
        match (number, raw.number()) {
            (1, _) => field.name = text(raw),
            (2, _) => extended = text(raw),
            (3, number) => field.number = number as u32,
            (4, LABEL_REPEATED) => field.is_repeated = true,
            (4, LABEL_REQUIRED) | (17, 1) => field.has_presence = Some(true),
            (5, ty) => scalar = SCALARS.get(ty as usize).copied().unwrap_or_default(),
            (6, _) => field.type_name = text(raw),
            (8, _) => {
                field.has_presence = presence(raw.bytes(), 21)?.or(field.has_presence);
                each(raw.bytes(), CONFLUENT_FIELD_META, |meta| {
                    each(meta, 2, |entry| {
                        name_and_value(entry)
                            .map(|(key, value)| field.set_parameter(&key, &text(value)))
                    })
                })?;
            }
            (9, index) => field.oneof = Some(index as usize),
            _ => {}
        }
        Ok(())
    })?;
    if !scalar.is_empty() {
        field.type_name = scalar.to_owned();
    }
    Ok((extended, field))
}

/// The fields 1 and 2 of a message.
fn name_and_value(bytes: &[u8]) -> Result<(String, Raw<'_>), Fault> {
    let mut pair = (String::new(), Raw::Varint(0));
    for_each_raw(bytes, |number, raw| {
        match number {
            1 => pair.0 = text(raw),
            2 => pair.1 = raw,
            _ => {}
        }
        Ok(())
    })?;
    Ok(pair)
}

fn symbols(bytes: &[u8]) -> Result<(String, Vec<(i64, String)>), Fault> {
    let mut symbols = Vec::new();
    each(bytes, 2, |symbol| {
        name_and_value(symbol)
            .map(|(name, number)| symbols.push(((number.number() as i32).into(), name)))
    })?;
    Ok((name_and_value(bytes)?.0, symbols))
}
