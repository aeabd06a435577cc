//! The name mapping, `schema.name-mapping.default`, which assigns field ids by column name to data
//! files that have none.

use iceberg::spec::{NestedFieldRef, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::schema::children;
use crate::{Error, Result};

/// The table property that holds the name mapping as JSON.
pub(crate) const NAME_MAPPING: &str = "schema.name-mapping.default";

/// The mapping of one level: the table's columns, or the children of one nested field.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct NameMapping(Vec<MappedField>);

/// The names under which files may store one field.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", expecting = "struct Mapped")]
pub(crate) struct MappedField {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_id: Option<i32>,
    names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<NameMapping>,
    /// Keys that Calve does not know, which are written back unchanged.
    #[serde(flatten)]
    other: Map<String, Json>,
}

impl NameMapping {
    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json)
            .map_err(|error| Error::corrupt(error).at(format!("table property {NAME_MAPPING}")))
    }

    pub fn find_by_name(&self, name: &str) -> Option<&MappedField> {
        self.0.iter().find(|mapped| mapped.names.iter().any(|known| known == name))
    }

    pub fn find_by_id(&self, id: i32) -> Option<&MappedField> {
        self.0.iter().find(|mapped| mapped.field_id == Some(id))
    }

    fn find_or_add(&mut self, id: i32) -> &mut MappedField {
        let index = self.0.iter().position(|mapped| mapped.field_id == Some(id));
        let index = index.unwrap_or_else(|| {
            self.0.push(MappedField { field_id: Some(id), ..MappedField::default() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    /// Adds the names of `fields` at every depth. A name that is already mapped keeps its field.
    pub fn add_unused_names(&mut self, fields: &[NestedFieldRef]) {
        for field in fields {
            let is_unused = self.find_by_name(&field.name).is_none();
            let mapped = self.find_or_add(field.id);
            mapped.names.extend(is_unused.then(|| field.name.clone()));
            mapped.fields.get_or_insert_default().add_unused_names(&children(&field.field_type));
        }
    }

    /// Updates the mapping for a schema that changes from `before` to `fields`. As in Java, a new or
    /// renamed field gains its name, and any other field loses that name.
    pub fn apply_schema_change(&mut self, fields: &[NestedFieldRef], before: &Schema) {
        for field in fields {
            let is_field = |mapped: &MappedField| mapped.field_id == Some(field.id);
            if before.field_by_id(field.id).is_none_or(|old| old.name != field.name) {
                self.find_or_add(field.id);
                for mapped in &mut self.0 {
                    mapped.names.retain(|name| *name != field.name);
                    if is_field(mapped) {
                        mapped.names.push(field.name.clone());
                    }
                }
            }
            let inner = children(&field.field_type);
            if !inner.is_empty()
                && let Some(mapped) = self.0.iter_mut().find(|mapped| is_field(mapped))
            {
                mapped.fields.get_or_insert_default().apply_schema_change(&inner, before);
            }
        }
    }

    /// Calls `visit` with each field id at every depth, and with the id of the enclosing field.
    /// `parent` is the id of the field that encloses this level.
    pub fn for_each_id(&self, parent: Option<i32>, visit: &mut impl FnMut(i32, Option<i32>)) {
        for mapped in &self.0 {
            let Some(id) = mapped.field_id else { continue };
            visit(id, parent);
            if let Some(fields) = &mapped.fields {
                fields.for_each_id(Some(id), visit);
            }
        }
    }
}
