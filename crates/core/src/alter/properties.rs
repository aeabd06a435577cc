//! Keeps the properties that name columns in step with the schema.

use std::collections::HashMap;

use iceberg::TableUpdate;
use iceberg::spec::Schema;
use serde_json::json;

use crate::TableMetadata;
use crate::name_mapping::{NAME_MAPPING, NameMapping};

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
    if let Some(mut mapping) = mapping.and_then(|text| NameMapping::parse(text).ok()) {
        mapping.apply_schema_change(schema.as_struct().fields(), table.schema());
        updates.insert(NAME_MAPPING.to_owned(), json!(mapping).to_string());
    }
    let remove = (!removals.is_empty()).then_some(TableUpdate::RemoveProperties { removals });
    remove
        .into_iter()
        .chain((!updates.is_empty()).then_some(TableUpdate::SetProperties { updates }))
        .collect()
}
