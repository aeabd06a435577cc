//! Tables that keep their deleted rows. A table property says so, and every later upsert obeys it.

use calve_core::evolve::union;
use calve_core::iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use calve_core::{Error, ErrorKind, Result, Setting, TableDefinition, message};
use calve_table::{Commit, Table};

/// The column that says when a row was deleted. It is null in a live row.
pub(crate) const COLUMN: &str = "_deleted_at";
const COMMENT: &str = "When the source deleted the row";
const PROPERTY: &str = "calve.upsert.soft-delete";

pub(crate) fn is_own_column(field: &NestedFieldRef) -> bool {
    field.name == COLUMN && field.doc.as_deref() == Some(COMMENT)
}

pub(crate) fn is_set_in(table: &Table) -> bool {
    table
        .metadata()
        .properties()
        .get(PROPERTY)
        .is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub(crate) fn with_column(schema: &Schema, last_id: i32) -> Result<Schema> {
    let ty = Type::Primitive(PrimitiveType::Timestamptz);
    let column = NestedField::optional(0, COLUMN, ty.clone()).with_doc(COMMENT);
    let schema = union(schema, &[column.into()], false, last_id)?;
    match schema.field_by_name(COLUMN) {
        Some(column) if *column.field_type == ty && !column.required => Ok(schema),
        _ => Err(Error::described(
            ErrorKind::InvalidArgument,
            message![
                Setting::SoftDelete,
                format!(" needs the column {COLUMN} to be an optional timestamptz")
            ],
        )),
    }
}

/// Makes a new table keep its deleted rows. Returns its columns.
pub(crate) fn define(schema: &Schema, definition: &mut TableDefinition) -> Result<Schema> {
    definition.properties.insert(PROPERTY.to_owned(), "true".to_owned());
    with_column(schema, 0)
}

/// Makes an existing table keep its deleted rows, unless it does.
pub(crate) async fn set_in(table: &mut Table) -> Result<()> {
    let schema = with_column(table.schema(), table.metadata().last_column_id())?;
    if schema.as_struct() != table.schema().as_struct() {
        table.evolve(schema);
    } else if is_set_in(table) {
        return Ok(());
    }
    let mut commit = Commit::default();
    commit.properties.extend([(PROPERTY.to_owned(), "true".to_owned())]);
    table.commit(commit).await.map(drop)
}
