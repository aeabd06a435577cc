//! Schemas in the metadata document. A column that Calve cannot read is set aside by name, so that
//! the others can still be read.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{Literal, NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::TableMetadata;
use crate::constant::{json_literal, literal_json};
use crate::schema::{check_version, children, with_children};
use crate::syntax::{format_schema, mentions, quote_name};
use crate::text::{format_value, parse_value};
use crate::{Error, Result};

const DEFAULTS: [&str; 2] = ["initial-default", "write-default"];

#[derive(Clone, Debug)]
pub(super) struct ReadableSchema {
    /// The columns whose types Calve supports.
    pub schema: Arc<Schema>,
    /// The name and the type of each column whose type Calve does not support.
    pub unsupported: Vec<(String, String)>,
    /// The name and the type of each column that is or holds an `unknown`. The `iceberg` crate
    /// lacks that type, so `schema` has `string` in its place. No file holds such a column, so it
    /// reads as null.
    pub unknown: Vec<(String, String)>,
}

impl From<Schema> for ReadableSchema {
    fn from(schema: Schema) -> Self {
        Self { schema: schema.into(), unsupported: Vec::new(), unknown: Vec::new() }
    }
}

impl TableMetadata {
    /// Fails if the current schema has a column that Calve cannot write.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn check_columns_writable(&self) -> Result<()> {
        let ReadableSchema { unsupported, unknown, .. } = &*self.schemas.current.value;
        unsupported
            .iter()
            .chain(unknown)
            .next()
            .map_or(Ok(()), |c| Err(unsupported_column(c, "write")))
    }

    /// Fails if `text`, a filter or a list of columns, names an
    /// [unsupported column](Self::unsupported_columns) of a schema.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn check_columns_readable(&self, schema_id: i32, text: &str) -> Result<()> {
        let mut columns = self.unsupported_columns(schema_id).iter();
        columns
            .find(|(name, _)| mentions(text, name))
            .map_or(Ok(()), |c| Err(unsupported_column(c, "read")))
    }

    /// Fails if the table's format version or its partition field names forbid what is new in
    /// `schema`.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn check_new_schema(&self, schema: &Schema) -> Result<()> {
        check_version(schema, Some(self.schema()), self.format_version())?;
        for field in self.spec().fields() {
            let namesake = schema.field_id_by_name(&field.name);
            if namesake.is_some_and(|id| id != field.source_id)
                && namesake != self.schema().field_id_by_name(&field.name)
            {
                return Err(Error::invalid(format!(
                    "a partition field is called {:?}",
                    field.name
                )));
            }
        }
        Ok(())
    }

    /// The JSON of the current schema, as the document has it.
    pub(crate) fn schema_as_stored(&self) -> &str {
        self.schemas.current.json.get()
    }

    /// The current schema as text. Columns of types that Calve cannot write come last.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn schema_text(&self) -> String {
        let ReadableSchema { schema, unsupported, unknown } = &*self.schemas.current.value;
        let fields = schema.as_struct().fields().iter();
        let writable = fields.filter(|field| unknown.iter().all(|(name, _)| *name != field.name));
        let writable = Schema::builder().with_fields(writable.cloned()).build();
        let writable = writable.iter().map(format_schema).filter(|text| !text.is_empty());
        let others = unknown.iter().chain(unsupported);
        let others = others.map(|(name, ty)| format!("{} {ty}", quote_name(name)));
        writable.chain(others).collect::<Vec<_>>().join(", ")
    }
}

fn unsupported_column((name, ty): &(String, String), verb: &str) -> Error {
    Error::unsupported(format!("column {name:?} is of type {ty}, which Calve cannot {verb}"))
}

pub(super) fn read_schema(json: &RawValue) -> Result<ReadableSchema> {
    #[derive(Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct SchemaJson {
        #[serde(default)]
        schema_id: i32,
        identifier_field_ids: Option<Vec<i32>>,
        fields: Vec<Json>,
    }
    fn is_supported(ty: &Type) -> bool {
        match ty {
            Type::Variant(_) | Type::Primitive(PrimitiveType::Fixed(0)) => false,
            Type::Primitive(PrimitiveType::Fixed(len)) => i32::try_from(*len).is_ok(),
            Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
                (1..=38).contains(precision) && scale <= precision
            }
            _ => children(ty).iter().all(|child| is_supported(&child.field_type)),
        }
    }
    let json: SchemaJson = serde_json::from_str(json.get()).map_err(Error::corrupt)?;
    let mut fields = Vec::new();
    let mut unsupported = Vec::new();
    let mut unknown = Vec::new();
    for stated in &json.fields {
        let name = stated["name"].as_str().ok_or_else(|| Error::corrupt("a column has no name"))?;
        let mut field = stated.clone();
        let mut has_unknown = false;
        normalize_json(&mut field, &mut has_unknown);
        let described = || (name.to_owned(), describe(stated));
        let mut defaults = HashMap::new();
        take_defaults(&mut field, &mut defaults);
        let field = NestedField::deserialize(field).ok();
        let field = field.filter(|field| is_supported(&field.field_type));
        match field.and_then(|field| with_defaults(&field, &defaults)) {
            Some(field) => {
                fields.push(field);
                unknown.extend(has_unknown.then(described));
            }
            None => unsupported.push(described()),
        }
    }
    let schema = Schema::builder().with_schema_id(json.schema_id).with_fields(fields);
    // A table with an unsupported column is never written, so it needs no identifier fields.
    let key = json.identifier_field_ids.filter(|_| unsupported.is_empty()).unwrap_or_default();
    let schema = schema.with_identifier_field_ids(key).build();
    let schema = schema.map_err(|error| Error::corrupt(error.message()))?.into();
    Ok(ReadableSchema { schema, unsupported, unknown })
}

/// Rewrites JSON of a field or a type that the spec allows but the `iceberg` crate rejects.
fn normalize_json(json: &mut Json, has_unknown: &mut bool) {
    let Some(object) = json.as_object_mut() else { return };
    object.retain(|key, value| !(DEFAULTS.contains(&key.as_str()) && value.is_null()));
    let ty =
        object.get("type").filter(|ty| ty.is_string()).and_then(|ty| Type::deserialize(ty).ok());
    for (key, value) in object {
        match (key.as_str(), &mut *value, &ty) {
            ("type" | "element" | "key" | "value", Json::String(name), _) if name == "unknown" => {
                (*value, *has_unknown) = ("string".into(), true);
            }
            ("type" | "element" | "key" | "value", ..) => normalize_json(value, has_unknown),
            ("fields", Json::Array(fields), _) => {
                fields.iter_mut().for_each(|field| normalize_json(field, has_unknown));
            }
            (key, stated, Some(whole @ Type::Primitive(ty)))
                if DEFAULTS.contains(&key)
                    && Literal::try_from_json(stated.clone(), whole).is_err() =>
            {
                let text = stated.as_str().map_or_else(|| stated.to_string(), str::to_owned);
                if let Some(value) = parse_value(&text, ty) {
                    *stated = format_value(&value, ty).into();
                }
            }
            _ => {}
        }
    }
}

/// The initial default and the write default of each field, by field id.
type Defaults = HashMap<i64, [Option<Json>; 2]>;

/// Moves the defaults out of a field or a type, since the `iceberg` crate cannot read them all.
fn take_defaults(json: &mut Json, defaults: &mut Defaults) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(|item| take_defaults(item, defaults)),
        Json::Object(object) => {
            if let Some(id) = object.get("id").and_then(Json::as_i64) {
                defaults.insert(id, DEFAULTS.map(|key| object.remove(key)));
            }
            object.values_mut().for_each(|value| take_defaults(value, defaults));
        }
        _ => {}
    }
}

/// Returns `field` with its defaults restored, or `None` if a default is not of its field's type.
fn with_defaults(field: &NestedField, defaults: &Defaults) -> Option<NestedFieldRef> {
    let inner = children(&field.field_type);
    let inner = inner.iter().map(|child| with_defaults(child, defaults)).collect::<Option<_>>()?;
    let field_type = Box::new(with_children(&field.field_type, inner));
    let default =
        |index: usize| match defaults.get(&field.id.into()).and_then(|pair| pair[index].as_ref()) {
            Some(json) => json_literal(json, &field_type).map(Some),
            None => Some(None),
        };
    let (initial_default, write_default) = (default(0)?, default(1)?);
    Some(Arc::new(NestedField { field_type, initial_default, write_default, ..field.clone() }))
}

/// A field's type and its default, from its JSON.
fn describe(field: &Json) -> String {
    fn name(ty: &Json) -> String {
        match ty["type"].as_str() {
            Some("list") => format!("list<{}>", name(&ty["element"])),
            Some("map") => format!("map<{}, {}>", name(&ty["key"]), name(&ty["value"])),
            Some("struct") => {
                let fields = ty["fields"].as_array().into_iter().flatten().map(|field| {
                    let name = quote_name(field["name"].as_str().unwrap_or_default());
                    format!("{name} {}", describe(field))
                });
                format!("struct<{}>", fields.collect::<Vec<_>>().join(", "))
            }
            _ => ty.as_str().map_or_else(|| ty.to_string(), str::to_owned),
        }
    }
    let default = DEFAULTS.iter().map(|key| &field[key]).find(|value| !value.is_null());
    name(&field["type"]) + &default.map_or(String::new(), |value| format!(" default {value}"))
}

/// The JSON of a schema. The defaults are written here, because the `iceberg` crate panics on
/// zoned times before 1970, and fills a struct's default with nulls.
pub(super) fn schema_json(schema: &Schema) -> Result<Json> {
    fn without_defaults(fields: &[NestedFieldRef]) -> Vec<NestedFieldRef> {
        let field = |field: &NestedFieldRef| {
            let ty =
                with_children(&field.field_type, without_defaults(&children(&field.field_type)));
            let doc = field.doc.clone();
            NestedField { doc, ..NestedField::new(field.id, &field.name, ty, field.required) }
                .into()
        };
        fields.iter().map(field).collect()
    }
    fn add_defaults(json: &mut Json, schema: &Schema) {
        match json {
            Json::Array(items) => items.iter_mut().for_each(|item| add_defaults(item, schema)),
            Json::Object(object) => {
                object.values_mut().for_each(|value| add_defaults(value, schema));
                let id = object.get("id").and_then(Json::as_i64);
                let Some(field) = id.and_then(|id| schema.field_by_id(id as i32)) else { return };
                for (key, value) in
                    DEFAULTS.iter().zip([&field.initial_default, &field.write_default])
                {
                    let value = value.as_ref().map(|value| literal_json(value, &field.field_type));
                    object.extend(value.map(|value| ((*key).to_owned(), value)));
                }
            }
            _ => {}
        }
    }
    let without = Schema::builder()
        .with_schema_id(schema.schema_id())
        .with_fields(without_defaults(schema.as_struct().fields()))
        .with_identifier_field_ids(schema.identifier_field_ids())
        .build();
    let mut json =
        serde_json::to_value(without.map_err(Error::internal)?).map_err(Error::internal)?;
    add_defaults(&mut json, schema);
    Ok(json)
}
