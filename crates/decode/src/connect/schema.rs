//! Reads a Connect schema, as the JSON converter writes it and as a JSON Schema.

use std::sync::Arc;

use calve_core::schema::{MAX_COLUMNS, MAX_NESTING};
use calve_core::{Error, Result};
use serde_json::Value as Json;

use super::values::{ConnectJson, Details};
use super::{Annotation, integer, variable_decimal};
use crate::typed::{Field, Kind, MessageType, Record, TypeId, WriterSchema};

/// The most types of one schema. An event has those of its row twice.
const MAX_TYPES: usize = 4 * MAX_COLUMNS;

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("the message's schema is not one of Kafka Connect: {why}"))
}

/// The schema of JSON that has none. Its one type is untyped.
pub(crate) fn no_schema() -> WriterSchema {
    Parser { kinds: vec![Kind::Untyped], details: vec![Details::default()], is_debezium: false }
        .finish()
}

impl MessageType {
    /// The type of a `schema` that the JSON converter has written.
    pub(super) fn connect(schema: &[u8], is_debezium: bool) -> Result<Self> {
        let mut parser = Parser { is_debezium, ..Parser::default() };
        let root = parser.parse(&serde_json::from_slice(schema).map_err(malformed)?)?;
        Ok(Self { schema: Arc::new(parser.finish()), root, json_title: Some("".into()) })
    }

    /// The type of messages that have the JSON Schema `schema`. Only if they are Debezium's does it
    /// give their values types. Other messages are read as any JSON is.
    pub fn json_schema(schema: &str, is_debezium: bool) -> Result<Self> {
        let wrong = |error| Error::bad_input(format!("it is not a JSON Schema: {error}"));
        let json: Json = serde_json::from_str(schema).map_err(wrong)?;
        let mut parser = Parser { is_debezium, ..Parser::default() };
        let root =
            parser.parse_json_schema(if is_debezium { &json } else { &Json::Null }, &json, 0)?;
        let json_title = Some(json["title"].as_str().unwrap_or_default().into());
        Ok(Self { schema: Arc::new(parser.finish()), root, json_title })
    }
}

#[derive(Default)]
struct Parser {
    is_debezium: bool,
    kinds: Vec<Kind>,
    details: Vec<Details>,
}

fn primitive(name: &str) -> Option<Kind> {
    Some(match name {
        "boolean" => Kind::Boolean,
        "int8" | "int16" | "int32" => Kind::Int,
        "int64" => Kind::Long,
        "float" | "float32" => Kind::Float,
        "double" | "float64" => Kind::Double,
        "string" => Kind::String,
        "bytes" => Kind::Bytes,
        _ => return None,
    })
}

fn record(name: &Json, fields: Vec<Field>) -> Kind {
    let full_name = name.as_str().unwrap_or_default().to_owned();
    Kind::Record(Record { decimal: variable_decimal(&full_name), full_name, fields })
}

impl Parser {
    fn finish(self) -> WriterSchema {
        WriterSchema::new(self.kinds, Box::new(ConnectJson(self.details)), true)
    }

    fn add(&mut self, plain: Kind, annotation: &Annotation<'_>, default: &Json) -> Result<TypeId> {
        if self.kinds.len() >= MAX_TYPES {
            return Err(malformed(format!("it has more than the limit of {MAX_TYPES} fields")));
        }
        let (kind, scale) = match (annotation.decimal(), plain) {
            (Some((precision, scale)), Kind::Bytes) => (Kind::decimal(precision, scale), scale),
            (None, Kind::Bytes) if annotation.is_decimal() => {
                return Err(malformed("a decimal has no scale"));
            }
            (_, plain) => (annotation.kind(&plain, self.is_debezium).unwrap_or(plain), 0),
        };
        let text =
            |default: &Json| default.as_str().map_or_else(|| default.to_string(), str::to_owned);
        self.details
            .push(Details { scale, default: Some(default).filter(|it| !it.is_null()).map(text) });
        self.kinds.push(kind);
        Ok(self.kinds.len() as TypeId - 1)
    }

    fn parse(&mut self, schema: &Json) -> Result<TypeId> {
        let plain = match schema["type"].as_str().ok_or_else(|| malformed("a field has no type"))? {
            "array" => Kind::List(self.parse(&schema["items"])?),
            "map" => Kind::Map(self.parse(&schema["keys"])?, self.parse(&schema["values"])?),
            "struct" => {
                let fields = schema["fields"].as_array().into_iter().flatten().map(|field| {
                    let name = field["field"].as_str().filter(|name| !name.is_empty());
                    Ok(Field::new(
                        name.ok_or_else(|| malformed("a field has no name"))?,
                        self.parse(field)?,
                    ))
                });
                record(&schema["name"], fields.collect::<Result<_>>()?)
            }
            other => {
                primitive(other).ok_or_else(|| malformed(format!("{other:?} is not a type")))?
            }
        };
        self.add(
            plain,
            &Annotation::new(&schema["name"], &schema["parameters"]),
            &schema["default"],
        )
    }

    /// Whatever the converter would not have written is untyped.
    fn parse_json_schema(&mut self, schema: &Json, whole: &Json, depth: usize) -> Result<TypeId> {
        let referred =
            schema["$ref"].as_str().and_then(|path| whole.pointer(path.strip_prefix('#')?));
        let branches = schema["oneOf"].as_array().into_iter().flatten();
        let valued =
            Vec::from_iter(branches.filter(|branch| branch["type"] != "null").chain(referred));
        let mut inner = |schema| self.parse_json_schema(schema, whole, depth + 1);
        let (ty, stated) = (schema["type"].as_str(), schema["connect.type"].as_str());
        let plain = match (ty, stated, &valued[..]) {
            _ if depth > 2 * MAX_NESTING => Kind::Untyped,
            (_, _, [only]) => return inner(only),
            (Some("array"), Some("map"), _) => {
                let entry = &schema["items"]["properties"];
                Kind::Map(inner(&entry["key"])?, inner(&entry["value"])?)
            }
            (Some("object"), Some("map"), _) => {
                let value = inner(&schema["additionalProperties"])?;
                Kind::Map(
                    self.add(
                        Kind::String,
                        &Annotation::new(&Json::Null, &Json::Null),
                        &Json::Null,
                    )?,
                    value,
                )
            }
            (Some("array"), ..) => Kind::List(inner(&schema["items"])?),
            (Some("object"), ..) if schema["properties"].is_object() => {
                let mut fields =
                    Vec::from_iter(schema["properties"].as_object().into_iter().flatten());
                fields.sort_by_key(|(_, field)| integer(&field["connect.index"]));
                let fields =
                    fields.into_iter().map(|(name, field)| Ok(Field::new(name, inner(field)?)));
                record(&schema["title"], fields.collect::<Result<_>>()?)
            }
            (Some("integer"), None, _) => Kind::Long,
            (Some("number"), None, _) => Kind::Double,
            _ => stated.or(ty).and_then(primitive).unwrap_or(Kind::Untyped),
        };
        self.add(
            plain,
            &Annotation::new(&schema["title"], &schema["connect.parameters"]),
            &schema["default"],
        )
    }
}
