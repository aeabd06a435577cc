//! The schema of an Avro data file as Arrow fields, with the ids that Iceberg keeps in it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit, UnionFields, UnionMode};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::Value as Json;

use super::shape::last_part;

/// Returns the fields of a record schema. [`Shape::parse`](super::Shape::parse) must have accepted
/// the schema, which limits how far its named types expand.
pub(crate) fn arrow_fields(json: &[u8]) -> Option<Fields> {
    match data_type(&serde_json::from_slice(json).ok()?, &mut HashMap::new())? {
        DataType::Struct(fields) => Some(fields),
        _ => None,
    }
}

fn field(name: &str, ty: DataType, id: &Json) -> Field {
    let id = id.as_i64().map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    Field::new(name, ty, true).with_metadata(id.into_iter().collect())
}

fn map_of(pair: Fields) -> DataType {
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(pair), false)), false)
}

fn data_type(json: &Json, named: &mut HashMap<String, DataType>) -> Option<DataType> {
    use DataType as T;
    use TimeUnit::{Microsecond, Millisecond, Nanosecond};
    if let Json::Array(branches) = json {
        let branches = branches.iter().map(|branch| data_type(branch, named));
        let mut types: Vec<_> = branches.collect::<Option<_>>()?;
        types.retain(|ty| *ty != T::Null);
        // A union of several types cannot be read, but the file's other columns still can.
        let union = T::Union(UnionFields::empty(), UnionMode::Dense);
        return Some(if types.len() > 1 { union } else { types.pop().unwrap_or(T::Null) });
    }
    let Some(kind) = json.as_str().or(json["type"].as_str()) else {
        return data_type(json.get("type")?, named);
    };
    let ty = match (kind, json["logicalType"].as_str().unwrap_or_default()) {
        ("null", _) => T::Null,
        ("boolean", _) => T::Boolean,
        ("int", "date") => T::Date32,
        ("int", "time-millis") => T::Time32(Millisecond),
        ("int", _) => T::Int32,
        ("long", "time-micros") => T::Time64(Microsecond),
        ("long", "timestamp-millis" | "local-timestamp-millis") => T::Timestamp(Millisecond, None),
        ("long", "timestamp-micros" | "local-timestamp-micros") => T::Timestamp(Microsecond, None),
        ("long", "timestamp-nanos" | "local-timestamp-nanos") => T::Timestamp(Nanosecond, None),
        ("long", _) => T::Int64,
        ("float", _) => T::Float32,
        ("double", _) => T::Float64,
        ("bytes" | "fixed", "decimal") => T::Decimal128(
            json["precision"].as_u64()?.clamp(1, 38) as u8,
            json["scale"].as_u64().unwrap_or(0).try_into().ok()?,
        ),
        ("string" | "enum", _) => T::Utf8,
        ("bytes", _) => T::Binary,
        ("fixed", _) => T::FixedSizeBinary(json["size"].as_u64()?.try_into().ok()?),
        ("array", logical) => match data_type(&json["items"], named)? {
            T::Struct(pair) if logical == "map" && pair.len() == 2 => map_of(pair),
            item => T::List(field("element", item, &json["element-id"]).into()),
        },
        ("map", _) => map_of(Fields::from(vec![
            field("key", T::Utf8, &json["key-id"]),
            field("value", data_type(&json["values"], named)?, &json["value-id"]),
        ])),
        ("record", _) => {
            let fields = json["fields"].as_array()?.iter().map(|json| {
                // Where Avro forbids a field's name, Java makes one up and keeps the original here.
                let name = json["iceberg-field-name"].as_str().or(json["name"].as_str())?;
                Some(field(name, data_type(&json["type"], named)?, &json["field-id"]))
            });
            T::Struct(fields.collect::<Option<_>>()?)
        }
        (name, _) => return named.get(last_part(name)).cloned(),
    };
    if let Some(name) = json["name"].as_str() {
        named.insert(last_part(name).to_owned(), ty.clone());
    }
    Some(ty)
}
