//! Keeps the properties that name columns in step with the schema.

use std::collections::HashMap;

use iceberg::TableUpdate;
use iceberg::spec::{NestedFieldRef, Schema};
use serde_json::{Value as Json, json};

use crate::TableMetadata;
use crate::properties::NAME_MAPPING;
use crate::schema::children;

/// Returns the property updates that `table` needs when its schema becomes `schema`.
pub(super) fn updates_for_schema(table: &TableMetadata, schema: &Schema) -> Vec<TableUpdate> {
    let mut removals = Vec::new();
    let mut updates = HashMap::new();
    for (key, value) in table.properties().iter().filter(|(key, _)| key.starts_with("write.")) {
        let Some((setting, column)) = key.split_once(".column.") else { continue };
        let Some(id) = table.schema().field_id_by_name(column) else { continue };
        let renamed = schema.name_by_field_id(id);
        if renamed != table.schema().name_by_field_id(id) {
            removals.push(key.to_owned());
            updates.extend(renamed.map(|name| (format!("{setting}.column.{name}"), value.into())));
        }
    }
    let mapping = table.properties().get(NAME_MAPPING);
    if let Some(mut mapping) = mapping.and_then(|text| serde_json::from_str(text).ok()) {
        map_names(&mut mapping, schema.as_struct().fields(), table.schema());
        updates.insert(NAME_MAPPING.to_owned(), json!(mapping).to_string());
    }
    let remove = (!removals.is_empty()).then_some(TableUpdate::RemoveProperties { removals });
    remove
        .into_iter()
        .chain((!updates.is_empty()).then_some(TableUpdate::SetProperties { updates }))
        .collect()
}

/// As in Java, a new or renamed field gains its name, and any other field loses it.
fn map_names(mapping: &mut Vec<Json>, fields: &[NestedFieldRef], before: &Schema) {
    for field in fields {
        let is_own = |entry: &Json| entry["field-id"] == field.id;
        if before.field_by_id(field.id).is_none_or(|old| old.name != field.name) {
            if !mapping.iter().any(is_own) {
                mapping.push(json!({"field-id": field.id, "names": []}));
            }
            for entry in mapping.iter_mut() {
                let gains = is_own(entry).then(|| json!(field.name));
                if let Some(names) = entry.get_mut("names").and_then(Json::as_array_mut) {
                    names.retain(|name| *name != field.name);
                    names.extend(gains);
                }
            }
        }
        let inner = children(&field.field_type);
        if let Some(entry) = mapping.iter_mut().find(|entry| is_own(entry) && !inner.is_empty()) {
            let mut nested = entry["fields"].as_array().cloned().unwrap_or_default();
            map_names(&mut nested, &inner, before);
            entry["fields"] = json!(nested);
        }
    }
}
