//! Assigns field ids to the columns of a file that has none.
//!
//! The table's name mapping decides. Without a name mapping this follows Java: Parquet columns are
//! numbered from 1, and ORC and Avro columns are matched by the table's column names.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_schema::{DataType, FieldRef, Fields};
use iceberg::spec::{NestedFieldRef, Schema};
use serde::Deserialize;

use crate::conform::field_id;
use crate::manifest::{Content, DataFile, FileFormat};
use crate::properties::NAME_MAPPING;
use crate::schema::children;
use crate::{Error, Result, TableMetadata};

/// A field of a file.
pub(super) struct Node {
    pub field: FieldRef,
    pub id: Option<i32>,
    /// Whether the id was assigned by the mapping rather than stored in the file.
    pub is_mapped: bool,
    /// The fields of a struct, the element of a list, or the key and the value of a map.
    pub children: Vec<Node>,
    /// The indices of the field's primitive leaves, counted depth first over the whole file.
    pub leaves: Range<usize>,
}

impl Node {
    fn from_fields(fields: &[FieldRef], next_leaf: &mut usize) -> Vec<Self> {
        let node = |field: &FieldRef| {
            let first = *next_leaf;
            let children = match field.data_type() {
                DataType::Struct(fields) => Self::from_fields(fields, next_leaf),
                DataType::List(item) => Self::from_fields(std::slice::from_ref(item), next_leaf),
                DataType::Map(entry, _) => {
                    let entries = Self::from_fields(std::slice::from_ref(entry), next_leaf);
                    entries.into_iter().flat_map(|entry| entry.children).collect()
                }
                _ => {
                    *next_leaf += 1;
                    Vec::new()
                }
            };
            let id = field_id(field).filter(|id| *id >= 0);
            Self { field: field.clone(), id, is_mapped: false, children, leaves: first..*next_leaf }
        };
        fields.iter().map(node).collect()
    }

    fn lacks_id(&self) -> bool {
        self.id.is_none() || self.children.iter().any(Self::lacks_id)
    }

    fn has_id(&self) -> bool {
        self.id.is_some() || self.children.iter().any(Self::has_id)
    }

    fn assign_id(&mut self, mapped: Option<&Mapped>) {
        let Some(mapped) = mapped else { return };
        if self.id.is_none() {
            (self.id, self.is_mapped) = (mapped.field_id, true);
        }
        let roles: &[&str] = match self.field.data_type() {
            DataType::List(_) => &["element"],
            DataType::Map(..) => &["key", "value"],
            _ => &[],
        };
        for (index, child) in self.children.iter_mut().enumerate() {
            child.assign_id(named(
                mapped.fields(),
                roles.get(index).unwrap_or(&&**child.field.name()),
            ));
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Mapped {
    field_id: Option<i32>,
    names: Vec<String>,
    fields: Option<Vec<Mapped>>,
}

impl Mapped {
    fn fields(&self) -> &[Mapped] {
        self.fields.as_deref().unwrap_or_default()
    }
}

fn named<'a>(mapping: &'a [Mapped], name: &str) -> Option<&'a Mapped> {
    mapping.iter().find(|mapped| mapped.names.iter().any(|known| known == name))
}

/// Adds the names of `fields`, except those that are taken.
fn learn(mapping: &mut Vec<Mapped>, fields: &[NestedFieldRef]) {
    for field in fields {
        let is_free = named(mapping, &field.name).is_none();
        let index =
            mapping.iter().position(|m| m.field_id == Some(field.id)).unwrap_or_else(|| {
                mapping.push(Mapped { field_id: Some(field.id), names: Vec::new(), fields: None });
                mapping.len() - 1
            });
        mapping[index].names.extend(is_free.then(|| field.name.clone()));
        learn(mapping[index].fields.get_or_insert_default(), &children(&field.field_type));
    }
}

/// Visits each id with that of the field around it.
fn lineage(mapping: &[Mapped], parent: Option<i32>, visit: &mut impl FnMut(i32, Option<i32>)) {
    for (id, mapped) in mapping.iter().filter_map(|mapped| Some((mapped.field_id?, mapped))) {
        visit(id, parent);
        lineage(mapped.fields(), Some(id), visit);
    }
}

/// Resolves the column names of files to field ids. The name mapping is built when a file first
/// needs it.
pub(super) struct Mapping {
    json: Option<String>,
    /// The current schema, then the others, newest first.
    schemas: Vec<Arc<Schema>>,
    names: OnceLock<Result<Vec<Mapped>>>,
}

impl Mapping {
    pub fn new(table: &TableMetadata) -> Self {
        Self {
            json: table.properties().get(NAME_MAPPING).map(str::to_owned),
            schemas: table.schemas_newest_first().cloned().collect(),
            names: OnceLock::new(),
        }
    }

    fn names(&self) -> Result<&[Mapped]> {
        let names = self.names.get_or_init(|| {
            let mut derived = Vec::new();
            self.schemas.iter().for_each(|schema| learn(&mut derived, schema.as_struct().fields()));
            let Some(json) = &self.json else { return Ok(derived) };
            let stated: Vec<Mapped> = serde_json::from_str(json).map_err(|error| {
                Error::corrupt(error).at(format!("table property {NAME_MAPPING}"))
            })?;
            // A field never moves to another struct. Some of Hive's migrations numbered the mapping
            // differently from the schema, and the ids of such a mapping would put values in the
            // wrong columns.
            let mut parents = HashMap::new();
            let mut fits = true;
            lineage(&derived, None, &mut |id, parent| _ = parents.insert(id, parent));
            lineage(&stated, None, &mut |id, parent| {
                fits &= parents.get(&id).is_none_or(|known| *known == parent);
            });
            Ok(if fits { stated } else { derived })
        });
        names.as_deref().map_err(Error::clone)
    }

    /// Returns the `fields` of `file`, each with its stored or mapped field id, if it has one.
    pub fn assign_ids(
        &self,
        fields: &Fields,
        file: &DataFile,
        wanted: &Schema,
    ) -> Result<Vec<Node>> {
        let mut nodes = Node::from_fields(fields, &mut 0);
        let by_name = |nodes: &mut [Node], names: &[Mapped]| {
            nodes.iter_mut().for_each(|node| node.assign_id(named(names, node.field.name())));
        };
        if nodes.iter().any(Node::has_id) {
            if self.json.is_some() && nodes.iter().any(Node::lacks_id) {
                by_name(&mut nodes, self.names()?);
            }
        } else if file.content == Content::PositionDeletes {
            let mut reserved = Vec::new();
            learn(&mut reserved, wanted.as_struct().fields());
            by_name(&mut nodes, &reserved);
        } else if self.json.is_none() && file.format == FileFormat::Parquet {
            assign_ids_by_position(&mut nodes, self.names()?)?;
        } else {
            by_name(&mut nodes, self.names()?);
            if !nodes.is_empty() && !nodes.iter().any(Node::has_id) {
                return Err(unmapped("the table knows none of its column names"));
            }
        }
        Ok(nodes)
    }
}

fn assign_ids_by_position(nodes: &mut [Node], names: &[Mapped]) -> Result<()> {
    for (node, id) in nodes.iter_mut().zip(1..) {
        let name = node.field.name();
        if named(names, name).is_some_and(|mapped| mapped.field_id != Some(id)) {
            return Err(unmapped(&format!("column {name:?} is not where the table has it")));
        }
        node.assign_id(names.iter().find(|mapped| mapped.field_id == Some(id)));
    }
    Ok(())
}

fn unmapped(why: &str) -> Error {
    Error::unsupported(format!("the file has no field ids, and {why}"))
        .with_hint(format!("Name the file's columns in the table property {NAME_MAPPING}."))
}
