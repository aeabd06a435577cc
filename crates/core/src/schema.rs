//! Building schemas, and finding their columns by name or by field id.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::NullBuffer;
use iceberg::spec::{
    FormatVersion, ListType, Literal, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema,
    StructType, Type,
};

#[cfg(feature = "internal")]
pub use crate::arrow_types::{fields_for, marked_schema, without_nanos};
#[cfg(not(feature = "internal"))]
pub(crate) use crate::arrow_types::{fields_for, marked_schema, without_nanos};
use crate::error::refused;
use crate::{Error, Result, Setting, message};

/// The most fields that a new schema may have, nested ones included.
pub const MAX_COLUMNS: usize = 10_000;

/// The deepest that types, records and filters may nest.
pub const MAX_NESTING: usize = 32;

/// Makes a schema of `fields`, ignoring their ids. The fields of a struct are numbered before
/// their children, as Java numbers them.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) fn new_schema(fields: &[NestedFieldRef]) -> Result<Schema> {
    let mut last_id = 0;
    let fields = renumber(fields, &mut last_id)?;
    if last_id as usize > MAX_COLUMNS {
        return Err(Error::invalid(format!(
            "{last_id} columns are over the limit of {MAX_COLUMNS}"
        )));
    }
    Schema::builder().with_fields(fields).build().map_err(refused)
}

/// Fails if `schema` has a type or a default that format `version` lacks, or a column name that the
/// version reserves. Whatever is unchanged from the schema `before` is accepted, because other
/// engines write such tables.
pub(crate) fn check_version(
    schema: &Schema,
    before: Option<&Schema>,
    version: FormatVersion,
) -> Result<()> {
    use PrimitiveType as T;
    let is_new = |name| {
        let id = schema.field_id_by_name(name);
        id.is_some() && id != before.and_then(|before| before.field_id_by_name(name))
    };
    let mut reserved = crate::lineage::FIELDS.iter().filter(|_| version >= FormatVersion::V3);
    if let Some((_, name)) = reserved.find(|(_, name)| is_new(name)) {
        return Err(Error::invalid(format!(
            "from format version 3, the column name {name} is reserved"
        )));
    }
    let ids = (0..=schema.highest_field_id()).filter(|_| version < FormatVersion::V3);
    for field in ids.filter_map(|id| schema.field_by_id(id)) {
        let old = before.and_then(|before| before.field_by_id(field.id));
        let has_new = |default: fn(&NestedField) -> &Option<Literal>| {
            default(field).is_some() && old.is_none_or(|old| default(old) != default(field))
        };
        let what = match &*field.field_type {
            ty @ (Type::Primitive(T::TimestampNs | T::TimestamptzNs) | Type::Variant(_))
                if old.is_none_or(|old| *old.field_type != *ty) =>
            {
                format!("is of type {ty}")
            }
            _ if has_new(|field| &field.initial_default)
                || has_new(|field| &field.write_default) =>
            {
                "has a default".to_owned()
            }
            _ => continue,
        };
        let name = schema.name_by_field_id(field.id).unwrap_or(&field.name);
        return Err(Error::invalid(format!(
            "column {name:?} {what}, which needs format version 3"
        ))
        .with_advice(message!["Pass ", Setting::FormatVersion.to("3"), "."]));
    }
    Ok(())
}

pub(crate) fn renumber(
    fields: &[NestedFieldRef],
    last_id: &mut i32,
) -> Result<Vec<NestedFieldRef>> {
    let first_id = *last_id + 1;
    *last_id += fields.len() as i32;
    let mut names = HashSet::new();
    let renumbered = fields.iter().zip(first_id..).map(|(field, id)| {
        if !names.insert(&field.name) {
            return Err(Error::invalid(format!("there are two columns named {:?}", field.name)));
        }
        let inner = renumber(&children(&field.field_type), last_id)?;
        let field_type = Box::new(with_children(&field.field_type, inner));
        Ok(Arc::new(NestedField { id, field_type, ..NestedField::clone(field) }))
    });
    renumbered.collect()
}

/// The fields of a struct, the element of a list, or the key and the value of a map.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) fn children(ty: &Type) -> Vec<NestedFieldRef> {
    match ty {
        Type::Struct(fields) => fields.fields().to_vec(),
        Type::List(list) => vec![list.element_field.clone()],
        Type::Map(map) => vec![map.key_field.clone(), map.value_field.clone()],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

/// `ty`, with other [`children`].
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) fn with_children(ty: &Type, children: Vec<NestedFieldRef>) -> Type {
    match (ty, &children[..]) {
        (Type::Struct(_), _) => Type::Struct(StructType::new(children)),
        (Type::List(_), [element]) => Type::List(ListType::new(element.clone())),
        (Type::Map(_), [key, value]) => Type::Map(MapType::new(key.clone(), value.clone())),
        _ => ty.clone(),
    }
}

/// Returns the index of `name` among `names`: an exact match, or else the only name that differs by
/// letter case alone.
#[cfg_attr(feature = "internal", visibility::make(pub))]
pub(crate) fn find_field<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<usize> {
    names.clone().position(|known| known == name).or_else(|| {
        let lower = name.to_lowercase();
        let mut alike = names.enumerate().filter(|(_, known)| known.to_lowercase() == lower);
        alike.next().filter(|_| alike.next().is_none()).map(|(index, _)| index)
    })
}

/// The Arrow schema of a table's rows. Each field carries its id.
pub fn arrow_schema(schema: &Schema) -> Result<arrow_schema::SchemaRef> {
    iceberg::arrow::schema_to_arrow_schema(schema).map(Arc::new).map_err(refused)
}

/// The path to a field that is not inside a list or a map: its index in each enclosing struct.
#[derive(Clone, Debug)]
pub(crate) struct FieldPath(Vec<usize>);

impl FieldPath {
    pub fn find(fields: &StructType, id: i32) -> Option<Self> {
        fields.fields().iter().enumerate().find_map(|(index, field)| match &*field.field_type {
            _ if field.id == id => Some(Self(vec![index])),
            Type::Struct(inner) => Some(Self([vec![index], Self::find(inner, id)?.0].concat())),
            _ => None,
        })
    }

    /// The position of the top-level column that holds the field.
    pub fn root(&self) -> usize {
        self.0[0]
    }

    /// The field's values, null wherever a struct around it is null.
    pub fn values(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let mut array = batch.column(self.root()).clone();
        for index in &self.0[1..] {
            let child = array.as_struct().column(*index);
            let nulls = NullBuffer::union(array.nulls(), child.nulls());
            let data = child.to_data().into_builder().nulls(nulls).build();
            array = make_array(data.map_err(Error::internal)?);
        }
        Ok(array)
    }
}

/// A primitive field with one value for each row, by which rows can be partitioned or sorted.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub path: FieldPath,
    pub ty: PrimitiveType,
}

impl Column {
    pub fn find(schema: &Schema, id: i32) -> Option<Self> {
        let ty = schema.field_by_id(id)?.field_type.as_primitive_type()?.clone();
        Some(Self { path: FieldPath::find(schema.as_struct(), id)?, ty })
    }
}
