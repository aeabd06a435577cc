//! The former names of a table's columns, and the names that a new column may not have.
//!
//! A producer goes on writing a column's old name after the table has renamed it. Those values
//! belong in the renamed column, and must not become nulls or a second column.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{FormatVersion, NestedField, NestedFieldRef, Schema, Type};

use crate::TableMetadata;
use crate::schema::{children, find_field, with_children};

/// The former and the reserved column names of a table.
#[derive(Clone, Debug, Default)]
pub struct ColumnNames {
    /// The former names of each field, by field id.
    former: HashMap<i32, Vec<String>>,
    /// The paths that a new column cannot have, each with the reason.
    reserved: HashMap<String, &'static str>,
}

impl ColumnNames {
    /// Collects the names of `table`. `current` is its current schema, or the schema that is about
    /// to become current.
    pub fn of(table: &TableMetadata, current: &Schema) -> Self {
        let mut names = Self::default();
        let mut seen = HashSet::new();
        // A name belongs to the last field that had it, even if that field has been dropped.
        for schema in std::iter::once(current).chain(table.schemas_newest_first().map(|s| &**s)) {
            names.add_former(schema.as_struct().fields(), 0, current, &mut seen);
        }
        let paths = (0..=current.highest_field_id()).filter_map(|id| current.name_by_field_id(id));
        let dotted = paths.filter(|path| path.contains('.'));
        let has_lineage = table.format_version() >= FormatVersion::V3;
        let lineage = crate::lineage::FIELDS.iter().filter(|_| has_lineage);
        let partition_fields = table.spec().fields().iter();
        names.reserved = dotted
            .map(|path| (path, "another column has that path, counting dots as nesting"))
            .chain(lineage.map(|(_, name)| (*name, "from format version 3 that name is reserved")))
            .chain(
                partition_fields
                    .map(|field| (field.name.as_str(), "a partition field is called so")),
            )
            .map(|(path, reason)| (path.to_owned(), reason))
            .collect();
        names
    }

    fn add_former(
        &mut self,
        fields: &[NestedFieldRef],
        parent_id: i32,
        current: &Schema,
        seen: &mut HashSet<(i32, String)>,
    ) {
        for field in fields {
            let is_last_owner = seen.insert((parent_id, field.name.clone()));
            if is_last_owner
                && current.field_by_id(field.id).is_some_and(|now| now.name != field.name)
            {
                self.former.entry(field.id).or_default().push(field.name.clone());
            }
            self.add_former(&children(&field.field_type), field.id, current, seen);
        }
    }

    /// The names that the field with this id has had, and that no other field has taken since.
    pub fn former(&self, id: i32) -> &[String] {
        self.former.get(&id).map_or(&[], Vec::as_slice)
    }

    /// Returns the index in `fields` of the field called `name`, or else of the field that once had
    /// that name.
    pub fn position(&self, fields: &[NestedFieldRef], name: &str) -> Option<usize> {
        let had_name = |field: &NestedFieldRef| {
            find_field(self.former(field.id).iter().map(String::as_str), name).is_some()
        };
        find_field(fields.iter().map(|field| field.name.as_str()), name)
            .or_else(|| fields.iter().position(had_name))
    }

    /// Whether any field has been renamed.
    pub fn has_former(&self) -> bool {
        !self.former.is_empty()
    }

    /// Returns the reason why a new column cannot have `path`, if it is reserved.
    pub fn why_reserved(&self, path: &str) -> Option<&'static str> {
        self.reserved.get(path).copied()
    }

    /// Prepares the fields `found` in some input for a [`union`](super::union) with `schema`. A
    /// former name is replaced by the current name, and a field that cannot be added is left out.
    pub fn resolve(&self, schema: &Schema, found: &[NestedFieldRef]) -> Vec<NestedFieldRef> {
        self.resolve_in(schema.as_struct().fields(), found, "", &mut HashSet::new())
    }

    fn resolve_in(
        &self,
        existing: &[NestedFieldRef],
        found: &[NestedFieldRef],
        parent: &str,
        new_paths: &mut HashSet<String>,
    ) -> Vec<NestedFieldRef> {
        let resolve = |field: &NestedFieldRef| {
            let known = self.position(existing, &field.name).map(|index| &existing[index]);
            let name = known.unwrap_or(field).name.clone();
            let path = if parent.is_empty() { name.clone() } else { format!("{parent}.{name}") };
            if known.is_none()
                && (self.reserved.contains_key(&path) || !new_paths.insert(path.clone()))
            {
                return None;
            }
            let ty = &*field.field_type;
            let inner = children(&field.field_type);
            let resolved = match (known.map(|known| &*known.field_type), ty) {
                // Inference takes a JSON map for a struct, whose keys are data and not names.
                (Some(Type::Map(map)), Type::Struct(_)) => {
                    let value = std::slice::from_ref(&map.value_field);
                    let as_value = |entry: &NestedFieldRef| {
                        Arc::new(NestedField { name: value[0].name.clone(), ..(**entry).clone() })
                    };
                    let entries = inner.iter().flat_map(|entry| {
                        let resolved =
                            self.resolve_in(value, &[as_value(entry)], &path, &mut HashSet::new());
                        resolved.into_iter().map(|field| {
                            Arc::new(NestedField { name: entry.name.clone(), ..(*field).clone() })
                        })
                    });
                    entries.collect()
                }
                (known, _) => self.resolve_in(
                    &known.map(children).unwrap_or_default(),
                    &inner,
                    &path,
                    new_paths,
                ),
            };
            if resolved.is_empty() && !inner.is_empty() {
                return None;
            }
            let field_type = Box::new(with_children(ty, resolved));
            Some(Arc::new(NestedField { name, field_type, ..NestedField::clone(field) }))
        };
        found.iter().filter_map(resolve).collect()
    }
}
