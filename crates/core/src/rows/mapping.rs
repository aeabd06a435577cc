//! Assigns field ids to the columns of a file that has none.
//!
//! The table's name mapping decides. Without a name mapping this follows Java: Parquet columns are
//! numbered from 1, and ORC and Avro columns are matched by the table's column names.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_schema::{DataType, FieldRef, Fields};
use iceberg::spec::Schema;

use crate::conform::field_id;
use crate::manifest::{Content, DataFile, FileFormat};
use crate::name_mapping::{MappedField, NAME_MAPPING, NameMapping};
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

    fn assign_id(&mut self, mapped: Option<&MappedField>) {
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
            let name = roles.get(index).copied().unwrap_or(child.field.name());
            let found = mapped.fields.as_ref().and_then(|fields| fields.find_by_name(name));
            child.assign_id(found);
        }
    }
}

/// Resolves the column names of files to field ids. The name mapping is built when a file first
/// needs it.
pub(super) struct FieldIdResolver {
    json: Option<String>,
    /// The current schema, then the others, newest first.
    schemas: Vec<Arc<Schema>>,
    names: OnceLock<Result<NameMapping>>,
}

impl FieldIdResolver {
    pub fn new(table: &TableMetadata) -> Self {
        Self {
            json: table.properties().get(NAME_MAPPING).map(str::to_owned),
            schemas: table.schemas_newest_first().cloned().collect(),
            names: OnceLock::new(),
        }
    }

    fn names(&self) -> Result<&NameMapping> {
        let names = self.names.get_or_init(|| {
            let mut derived = NameMapping::default();
            self.schemas
                .iter()
                .for_each(|schema| derived.add_unused_names(schema.as_struct().fields()));
            let Some(json) = &self.json else { return Ok(derived) };
            let stated = NameMapping::parse(json)?;
            // A field never moves to another struct. Some of Hive's migrations numbered the mapping
            // differently from the schema, and the ids of such a mapping would put values in the
            // wrong columns.
            let mut parents = HashMap::new();
            let mut fits = true;
            derived.for_each_id(None, &mut |id, parent| _ = parents.insert(id, parent));
            stated.for_each_id(None, &mut |id, parent| {
                fits &= parents.get(&id).is_none_or(|known| *known == parent);
            });
            Ok(if fits { stated } else { derived })
        });
        names.as_ref().map_err(Error::clone)
    }

    /// Returns the `fields` of `file`, each with its stored or mapped field id, if it has one.
    pub fn assign_ids(
        &self,
        fields: &Fields,
        file: &DataFile,
        wanted: &Schema,
    ) -> Result<Vec<Node>> {
        let mut nodes = Node::from_fields(fields, &mut 0);
        let by_name = |nodes: &mut [Node], names: &NameMapping| {
            nodes.iter_mut().for_each(|node| node.assign_id(names.find_by_name(node.field.name())));
        };
        if nodes.iter().any(Node::has_id) {
            if self.json.is_some() && nodes.iter().any(Node::lacks_id) {
                by_name(&mut nodes, self.names()?);
            }
        } else if file.content == Content::PositionDeletes {
            let mut reserved = NameMapping::default();
            reserved.add_unused_names(wanted.as_struct().fields());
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

fn assign_ids_by_position(nodes: &mut [Node], names: &NameMapping) -> Result<()> {
    for (node, id) in nodes.iter_mut().zip(1..) {
        let name = node.field.name();
        if names.find_by_name(name).is_some_and(|mapped| mapped.field_id != Some(id)) {
            return Err(unmapped(&format!("column {name:?} is not where the table has it")));
        }
        node.assign_id(names.find_by_id(id));
    }
    Ok(())
}

fn unmapped(why: &str) -> Error {
    Error::unsupported(format!("the file has no field ids, and {why}"))
        .with_hint(format!("Name the file's columns in the table property {NAME_MAPPING}."))
}
