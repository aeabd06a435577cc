//! Converts the Avro schema of Debezium's events to the schema that Kafka Connect's JSON converter
//! would have written.

use std::collections::HashMap;

use serde_json::{Value as Json, json};

/// The start of an envelope for records of the Avro `schema`, up to the payload. The schema loses
/// its logical types, since the envelope says what the values mean.
pub(super) fn envelope(schema: &mut Json) -> String {
    let mut stated = translate(schema, &mut HashMap::new());
    // `before` is of the same type, and no other field is read.
    if let Some(fields) = stated["fields"].as_array_mut()
        && fields.iter().any(|field| field["field"] == "op")
    {
        fields.retain(|field| field["field"] == "after");
    }
    format!("{{\"schema\":{stated},\"payload\":")
}

fn translate(schema: &mut Json, names: &mut HashMap<String, Json>) -> Json {
    let short = |name: &str| name.rsplit('.').next().unwrap_or_default().to_owned();
    let of_type = |ty: &str| json!({ "type": ty });
    let parts = match schema {
        Json::Object(parts) => parts,
        Json::Array(variants) => {
            let valued = variants.iter_mut().filter(|variant| **variant != "null");
            return match &Vec::from_iter(valued.map(|variant| translate(variant, names)))[..] {
                [only] => only.clone(),
                _ => of_type("string"),
            };
        }
        name => {
            return match name.as_str().unwrap_or_default() {
                "int" => of_type("int32"),
                "long" => of_type("int64"),
                same @ ("boolean" | "float" | "double" | "bytes") => of_type(same),
                other => (names.get(other).or_else(|| names.get(&short(other))).cloned())
                    .unwrap_or_else(|| of_type("string")),
            };
        }
    };
    parts.remove("logicalType");
    let (kind, name) = (schema["type"].clone(), schema["name"].as_str().map(str::to_owned));
    let mut stated = match kind.as_str() {
        Some("record") => {
            let fields = schema["fields"].as_array_mut().into_iter().flatten();
            let fields = fields.filter(|field| field.is_object()).map(|field| {
                let mut stated = translate(&mut field["type"], names);
                stated["field"] = field["name"].clone();
                stated
            });
            json!({ "type": "struct", "fields": Vec::from_iter(fields) })
        }
        Some("array") => {
            json!({ "type": "array", "items": translate(&mut schema["items"], names) })
        }
        Some("map") => {
            let values = translate(&mut schema["values"], names);
            json!({ "type": "map", "keys": of_type("string"), "values": values })
        }
        Some("fixed") => of_type("bytes"),
        _ => translate(&mut schema["type"], names),
    };
    for (from, to) in [("connect.name", "name"), ("connect.parameters", "parameters")] {
        schema.get(from).into_iter().for_each(|value| stated[to] = value.clone());
    }
    if let Some(name) = name {
        let full = schema["namespace"].as_str().map(|space| format!("{space}.{name}"));
        names.extend([short(&name), full.unwrap_or(name)].map(|name| (name, stated.clone())));
    }
    stated
}
