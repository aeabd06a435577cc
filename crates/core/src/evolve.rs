//! Evolves a schema: new optional fields at any depth, and the type promotions that Iceberg allows.
//!
//! Files written before a change stay valid after it, because no field changes its id.

mod names;

use std::sync::Arc;

use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
pub use names::ColumnNames;

use crate::error::refused;
use crate::schema::{MAX_COLUMNS, children, find_field, renumber, with_children};
use crate::{Error, Result};

/// Returns `schema` with each field of `found` that it lacks, matched by name. New fields are
/// optional, and numbered after `last_id`. With `widen`, a field takes its type from `found` if
/// that is a valid promotion, and its comment if it has none.
pub fn union(
    schema: &Schema,
    found: &[NestedFieldRef],
    widen: bool,
    last_id: i32,
) -> Result<Schema> {
    let mut last_id = last_id.max(schema.highest_field_id());
    let fields = merge(schema.as_struct().fields(), found, widen, &mut last_id)?;
    let grown = rebuild(schema, fields)?;
    if field_count(&grown) > MAX_COLUMNS {
        return Err(Error::bad_input(format!(
            "there would be more columns than the limit of {MAX_COLUMNS}"
        )));
    }
    Ok(grown)
}

/// `schema` with the field called `path` promoted to `ty`, if that is allowed.
pub fn promote(schema: &Schema, path: &str, ty: &PrimitiveType) -> Result<Schema> {
    fn visit(fields: &[NestedFieldRef], id: Option<i32>, ty: &Type) -> Vec<NestedFieldRef> {
        let field = |field: &NestedFieldRef| match &*field.field_type {
            current if Some(field.id) == id && promotes(current, ty) => retyped(field, ty.clone()),
            current => retyped(field, with_children(current, visit(&children(current), id, ty))),
        };
        fields.iter().map(field).collect()
    }
    rebuild(
        schema,
        visit(
            schema.as_struct().fields(),
            schema.field_id_by_name(path),
            &Type::Primitive(ty.clone()),
        ),
    )
}

/// How many fields `schema` has, nested ones included.
pub fn field_count(schema: &Schema) -> usize {
    fn count(fields: &[NestedFieldRef]) -> usize {
        fields.iter().map(|field| 1 + count(&children(&field.field_type))).sum()
    }
    count(schema.as_struct().fields())
}

/// Whether files written with `written` mean the same under `schema`, and `schema` lacks none of its
/// comments.
pub fn covers(schema: &Schema, written: &Schema) -> bool {
    (0..=written.highest_field_id()).filter_map(|id| written.field_by_id(id)).all(|field| {
        let is_alike = |current: &NestedFieldRef| match (&*field.field_type, &*current.field_type) {
            (ty @ Type::Primitive(_), wider) => ty == wider || promotes(ty, wider),
            (a, b) => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        schema.name_by_field_id(field.id) == written.name_by_field_id(field.id)
            && schema
                .field_by_id(field.id)
                .is_some_and(|it| is_alike(it) && (it.doc.is_some() || field.doc.is_none()))
    })
}

fn rebuild(schema: &Schema, fields: Vec<NestedFieldRef>) -> Result<Schema> {
    let builder = Schema::builder().with_schema_id(schema.schema_id()).with_fields(fields);
    builder
        .with_identifier_field_ids(schema.identifier_field_ids())
        .build()
        .map_err(|error| Error::bad_input(refused(error)))
}

fn retyped(field: &NestedField, ty: Type) -> NestedFieldRef {
    Arc::new(NestedField { field_type: Box::new(ty), ..field.clone() })
}

pub(crate) fn promotes(from: &Type, to: &Type) -> bool {
    use PrimitiveType as T;
    match (from.as_primitive_type(), to.as_primitive_type()) {
        (Some(T::Int), Some(T::Long)) | (Some(T::Float), Some(T::Double)) => true,
        (
            Some(T::Decimal { precision, scale }),
            Some(T::Decimal { precision: more, scale: same }),
        ) => more > precision && scale == same,
        _ => false,
    }
}

fn merge(
    existing: &[NestedFieldRef],
    found: &[NestedFieldRef],
    widen: bool,
    last_id: &mut i32,
) -> Result<Vec<NestedFieldRef>> {
    let mut fields = existing.to_vec();
    let mut new = Vec::new();
    for field in found {
        let Some(index) = find_field(existing.iter().map(|known| known.name.as_str()), &field.name)
        else {
            new.push(Arc::new(NestedField { required: false, ..NestedField::clone(field) }));
            continue;
        };
        let ty = match (&*fields[index].field_type, &*field.field_type) {
            (ty, wider) if widen && promotes(ty, wider) => wider.clone(),
            (ty @ Type::Struct(_), Type::Struct(_))
            | (ty @ Type::List(_), Type::List(_))
            | (ty @ Type::Map(_), Type::Map(_)) => with_children(
                ty,
                merge(&children(ty), &children(&field.field_type), widen, last_id)?,
            ),
            // Inference takes a JSON map for a struct. Its values may have grown.
            (ty @ Type::Map(_), Type::Struct(entries)) => {
                let values = entries.fields().iter().map(|entry| {
                    Arc::new(NestedField { name: "value".to_owned(), ..NestedField::clone(entry) })
                });
                with_children(ty, merge(&children(ty), &Vec::from_iter(values), widen, last_id)?)
            }
            (ty, _) => ty.clone(),
        };
        fields[index] = retyped(&fields[index], ty);
        if widen && fields[index].doc.is_none() {
            Arc::make_mut(&mut fields[index]).doc.clone_from(&field.doc);
        }
    }
    fields.extend(renumber(&new, last_id)?);
    Ok(fields)
}
