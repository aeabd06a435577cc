//! An Avro schema, reduced to what decoding needs.

use std::collections::HashMap;

use serde_json::Value as Json;

/// How a value is laid out.
#[derive(Clone, Debug)]
pub(crate) enum Shape {
    Null,
    Boolean,
    /// An int or a long.
    Long,
    /// The position of one of these symbols.
    Enum(Vec<String>),
    Float,
    Double,
    /// A string, bytes, or with `len` a fixed. `logical` is its logical type, or empty.
    Bytes {
        len: Option<usize>,
        logical: String,
    },
    Record(Vec<Field>),
    Array(Box<Shape>),
    Map(Box<Shape>),
    Union(Vec<Shape>),
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    /// The Iceberg field id, or -1.
    pub id: i64,
    pub shape: Shape,
}

impl Shape {
    /// Returns `None` for JSON that is not a schema, or that defines a type in terms of itself.
    pub fn parse(json: &[u8]) -> Option<Self> {
        Self::from_json(&serde_json::from_slice(json).ok()?, &mut Names::default())
    }

    fn from_json(json: &Json, named: &mut Names) -> Option<Self> {
        if let Json::Array(branches) = json {
            let branches = branches.iter().map(|branch| Self::from_json(branch, named));
            return branches.collect::<Option<_>>().map(Shape::Union);
        }
        let Some(kind) = json.as_str().or(json["type"].as_str()) else {
            return Self::from_json(json.get("type")?, named);
        };
        let logical = json["logicalType"].as_str().unwrap_or_default().to_owned();
        let shape = match kind {
            "null" => Shape::Null,
            "boolean" => Shape::Boolean,
            "int" | "long" => Shape::Long,
            "enum" => Shape::Enum(serde_json::from_value(json["symbols"].clone()).ok()?),
            "float" => Shape::Float,
            "double" => Shape::Double,
            "string" | "bytes" => Shape::Bytes { len: None, logical },
            "fixed" => Shape::Bytes { len: Some(json["size"].as_u64()?.try_into().ok()?), logical },
            "array" => Shape::Array(Self::from_json(&json["items"], named)?.into()),
            "map" => Shape::Map(Self::from_json(&json["values"], named)?.into()),
            "record" => {
                let fields = json["fields"].as_array()?.iter().map(|field| {
                    let id = field["field-id"].as_i64().unwrap_or(-1);
                    Some(Field { id, shape: Self::from_json(&field["type"], named)? })
                });
                Shape::Record(fields.collect::<Option<_>>()?)
            }
            name => return named.expand(name),
        };
        if let Some(name) = json["name"].as_str() {
            named.shapes.insert(last_part(name).to_owned(), shape.clone());
        }
        Some(shape)
    }

    fn node_count(&self) -> usize {
        1 + match self {
            Shape::Record(fields) => fields.iter().map(|field| field.shape.node_count()).sum(),
            Shape::Union(branches) => branches.iter().map(Shape::node_count).sum(),
            Shape::Array(item) | Shape::Map(item) => item.node_count(),
            Shape::Enum(symbols) => symbols.len() / 64,
            _ => 0,
        }
    }
}

/// The named types of a schema so far.
#[derive(Default)]
struct Names {
    shapes: HashMap<String, Shape>,
    /// How many schema nodes have been copied to replace references to named types.
    expanded: usize,
}

impl Names {
    /// A few kilobytes of types that name one another could otherwise fill all memory.
    const MAX_EXPANDED: usize = 10_000;

    fn expand(&mut self, name: &str) -> Option<Shape> {
        let shape = self.shapes.get(last_part(name))?;
        self.expanded += shape.node_count();
        (self.expanded <= Self::MAX_EXPANDED).then(|| shape.clone())
    }
}

pub(super) fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}
