//! Reads an Avro schema. Only what decides the encoding is checked: registries hold many schemas
//! whose names and defaults the specification would not allow.

use std::sync::Arc;

use calve_core::iceberg::spec::PrimitiveType;
use calve_core::{Error, Result};
use foldhash::HashMap;
use serde_json::Value as Json;

use super::binary::{Avro, Wire};
use crate::connect::{Annotation, integer, variable_decimal};
use crate::typed::{Field, Kind, MAX_DEPTH, MessageType, Record, TypeId, WriterSchema};

/// The most fields that one value of a record may have outside its arrays, maps and unions.
const MAX_FIELDS: u64 = 100_000;

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::bad_input(format!("it is not an Avro schema: {why}"))
}

impl MessageType {
    /// The type of messages that have the Avro `schema`. It may use the names that `references`
    /// define, each of which may use those before it. `is_debezium` says that the messages are
    /// Debezium's, whose timestamps have no zone.
    pub fn avro(schema: &str, references: &[&str], is_debezium: bool) -> Result<Self> {
        let mut parser = Parser { is_debezium, ..Parser::default() };
        let mut root = 0;
        for text in references.iter().chain([&schema]) {
            root = parser.parse(&serde_json::from_str(text).map_err(malformed)?, "")?;
        }
        let Parser { kinds, wires, named_by_connect, .. } = parser;
        let mut counts = vec![0; wires.len()];
        (0..wires.len()).try_for_each(|ty| count_fields(&wires, ty, 0, &mut counts).map(drop))?;
        let schema = Arc::new(WriterSchema::new(
            kinds,
            Box::new(Avro(wires, named_by_connect)),
            is_debezium,
        ));
        Ok(Self { schema, root, json_title: None })
    }
}

/// Records that hold each other can take no bytes, and yet any time to read.
fn count_fields(wires: &[Wire], ty: usize, depth: usize, counts: &mut [u64]) -> Result<u64> {
    let Wire::Record(fields) = &wires[ty] else { return Ok(1) };
    if counts[ty] == 0 {
        let each = fields.iter().map(|field| match depth < MAX_DEPTH {
            true => count_fields(wires, *field as usize, depth + 1, counts),
            false => Err(malformed("a record must hold itself, or nests too deeply")),
        });
        counts[ty] = 1 + each.sum::<Result<u64>>()?;
    }
    match counts[ty] <= MAX_FIELDS {
        true => Ok(counts[ty]),
        false => Err(malformed(format!("a record has more than the limit of {MAX_FIELDS} fields"))),
    }
}

#[derive(Default)]
struct Parser {
    is_debezium: bool,
    kinds: Vec<Kind>,
    wires: Vec<Wire>,
    names: HashMap<String, TypeId>,
    /// The full name of each named type, and the name of any other type.
    labels: Vec<String>,
    named_by_connect: Vec<TypeId>,
}

impl Parser {
    fn add(&mut self, label: &str, kind: Kind, wire: Wire) -> TypeId {
        self.labels.push(label.to_owned());
        self.kinds.push(kind);
        self.wires.push(wire);
        self.kinds.len() as TypeId - 1
    }

    fn parse(&mut self, schema: &Json, namespace: &str) -> Result<TypeId> {
        let name = match schema {
            Json::Array(branches) => return self.parse_union(branches, namespace),
            Json::Object(_) if !schema["type"].is_string() => {
                return self.parse(&schema["type"], namespace);
            }
            _ => schema
                .as_str()
                .or(schema["type"].as_str())
                .ok_or_else(|| malformed("a type is missing"))?,
        };
        let (kind, wire) = match name {
            "null" => (Kind::Untyped, Wire::Null),
            "boolean" => (Kind::Boolean, Wire::Boolean),
            "int" => (Kind::Int, Wire::Int),
            "long" => (Kind::Long, Wire::Long),
            "float" => (Kind::Float, Wire::Float),
            "double" => (Kind::Double, Wire::Double),
            "string" => (Kind::String, Wire::String),
            "bytes" => (Kind::Bytes, Wire::Bytes(None)),
            "array" if schema.is_object() => {
                let item = self.parse(&schema["items"], namespace)?;
                (Kind::List(self.plain(item)), Wire::Array(item))
            }
            "map" if schema.is_object() => {
                let key = self.add("string", Kind::String, Wire::String);
                let value = self.parse(&schema["values"], namespace)?;
                (Kind::Map(key, self.plain(value)), Wire::Map(key, value))
            }
            "record" | "error" | "enum" | "fixed" if schema.is_object() => {
                return self.parse_named(name, schema, namespace);
            }
            _ => {
                let known =
                    self.names.get(&full_name(name, namespace)).or_else(|| self.names.get(name));
                return known
                    .copied()
                    .ok_or_else(|| malformed(format!("the type {name:?} is not defined")));
            }
        };
        let (kind, wire) = self.with_logical_type(schema, kind, wire);
        let ty = self.add(name, kind, wire);
        self.named_by_connect.extend(schema.get("connect.name").map(|_| ty));
        Ok(ty)
    }

    /// The type of the values of `ty` that are not null.
    fn plain(&self, ty: TypeId) -> TypeId {
        let Wire::Union(branches, false) = &self.wires[ty as usize] else { return ty };
        let is_valued = |branch: &TypeId| !matches!(self.wires[*branch as usize], Wire::Null);
        branches.iter().copied().find(is_valued).unwrap_or(ty)
    }

    fn parse_union(&mut self, branches: &[Json], namespace: &str) -> Result<TypeId> {
        if branches.iter().any(Json::is_array) {
            return Err(malformed("a union holds a union"));
        }
        let branches =
            branches.iter().map(|it| self.parse(it, namespace)).collect::<Result<Vec<_>>>()?;
        let valued = branches.iter().filter(|ty| !matches!(self.wires[**ty as usize], Wire::Null));
        let short = |ty: &TypeId| self.labels[*ty as usize].rsplit('.').next().unwrap_or_default();
        let mut uses = HashMap::<_, usize>::default();
        valued.clone().for_each(|ty| *uses.entry(short(ty).to_lowercase()).or_default() += 1);
        let field = |ty: &TypeId| match uses[&short(ty).to_lowercase()] {
            1 => Field::new(short(ty), *ty),
            _ => Field::new(self.labels[*ty as usize].replace('.', "_"), *ty),
        };
        let fields = Vec::from_iter(valued.map(field));
        let has_several = fields.len() > 1;
        let kind = if has_several {
            Kind::Union(Record { fields, ..Record::default() })
        } else {
            Kind::Untyped
        };
        Ok(self.add("union", kind, Wire::Union(branches, has_several)))
    }

    fn parse_named(&mut self, sort: &str, schema: &Json, namespace: &str) -> Result<TypeId> {
        let name =
            schema["name"].as_str().ok_or_else(|| malformed(format!("a {sort} has no name")))?;
        let full_name = full_name(name, schema["namespace"].as_str().unwrap_or(namespace));
        let ty = self.add(&full_name, Kind::Untyped, Wire::Record(Vec::new()));
        self.names.insert(full_name.clone(), ty);
        let list = |key: &str| {
            schema[key].as_array().ok_or_else(|| malformed(format!("{name} has no {key}")))
        };
        let (kind, wire) = match sort {
            "enum" => {
                let symbols =
                    list("symbols")?.iter().map(|it| it.as_str().unwrap_or_default().to_owned());
                let symbols = Vec::from_iter((0..).zip(symbols));
                (Kind::Enum(symbols.clone()), Wire::Enum(symbols.len()))
            }
            "fixed" => {
                let size = integer(&schema["size"]).and_then(|size| usize::try_from(size).ok());
                let size = size.filter(|size| *size <= crate::MAX_RECORD_BYTES);
                let size = size.ok_or_else(|| {
                    malformed(format!("{name} has no size that a message could hold"))
                })?;
                self.with_logical_type(schema, Kind::Fixed(size), Wire::Bytes(Some(size)))
            }
            _ => {
                let namespace = full_name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
                let (mut fields, mut types) = (Vec::new(), Vec::new());
                for field in list("fields")? {
                    let name = field["name"].as_str().filter(|name| !name.is_empty());
                    let name = name.ok_or_else(|| malformed("a field has no name"))?;
                    // A logical type is often written on the field, beside the name of its base type.
                    let is_plain =
                        matches!(field["type"].as_str(), Some("int" | "long" | "bytes" | "string"));
                    let ty =
                        self.parse(if is_plain { field } else { &field["type"] }, namespace)?;
                    fields.push(Field::new(name, self.plain(ty)));
                    types.push(ty);
                }
                let decimal = variable_decimal(&full_name);
                (Kind::Record(Record { full_name, fields, decimal }), Wire::Record(types))
            }
        };
        (self.kinds[ty as usize], self.wires[ty as usize]) = (kind, wire);
        Ok(ty)
    }

    /// A logical type that is unknown, or that does not suit its base type, is ignored.
    fn with_logical_type(&self, schema: &Json, kind: Kind, wire: Wire) -> (Kind, Wire) {
        let logical = schema["logicalType"].as_str().unwrap_or_default();
        let decimal = |precision, scale| match wire {
            Wire::Bytes(len) => Some((Kind::decimal(precision, scale), Wire::Decimal(len, scale))),
            _ => None,
        };
        let connect = annotation(schema);
        if let Some(decimal) =
            connect.decimal().and_then(|(precision, scale)| decimal(precision, scale))
        {
            return decimal;
        }
        if let Some(kind) =
            connect.kind(&kind, self.is_debezium).filter(|_| self.is_debezium || logical.is_empty())
        {
            return (kind, wire);
        }
        let (is_local, instant) =
            logical.strip_prefix("local-").map_or((false, logical), |rest| (true, rest));
        let timestamp = |unit| Kind::Timestamp { unit, has_zone: !is_local };
        let kind = match (instant, &kind) {
            ("decimal", _) => {
                let scale = integer(&schema["scale"]).unwrap_or(0);
                return decimal(integer(&schema["precision"]), scale).unwrap_or((kind, wire));
            }
            ("big-decimal", Kind::Bytes) => {
                return (Kind::Decimal(PrimitiveType::String), Wire::BigDecimal);
            }
            ("uuid", Kind::String | Kind::Fixed(16)) => Kind::Uuid,
            ("duration", Kind::Fixed(12)) => Kind::Bytes,
            ("date", Kind::Int) => Kind::Date,
            ("time-millis", Kind::Int) => Kind::Time(6),
            ("time-micros", Kind::Long) => Kind::Time(3),
            ("timestamp-millis", Kind::Long) => timestamp(6),
            ("timestamp-micros", Kind::Long) => timestamp(3),
            ("timestamp-nanos", Kind::Long) => timestamp(0),
            _ => kind,
        };
        (kind, wire)
    }
}

fn annotation(schema: &Json) -> Annotation<'_> {
    Annotation::new(&schema["connect.name"], &schema["connect.parameters"])
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.strip_prefix('.') {
        Some(name) => name.to_owned(),
        None if name.contains('.') || namespace.is_empty() => name.to_owned(),
        None => format!("{namespace}.{name}"),
    }
}
