//! Alterations of the schema.

use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{NestedField, NestedFieldRef, Schema, Transform, Type};

use super::{Alteration, Position};
use crate::error::refused;
use crate::evolve::promotes;
use crate::schema::{children, find_field, renumber, with_children};
use crate::syntax::format_type;
use crate::{Error, Result, TableMetadata};

type Fields = Vec<NestedFieldRef>;

pub(super) fn alter(table: &TableMetadata, alteration: &Alteration) -> Result<Vec<TableUpdate>> {
    let before = table.schema();
    let fields = altered_fields(table, alteration)?;
    let schema = Schema::builder()
        .with_schema_id(table.next_schema_id())
        .with_fields(fields)
        .with_identifier_field_ids(before.identifier_field_ids())
        .build()
        .map_err(refused)?;
    if schema.as_struct() == before.as_struct() {
        return Ok(Vec::new());
    }
    table.check_new_schema(&schema)?;
    let mut updates = super::properties::updates_for_schema(table, &schema);
    updates.push(TableUpdate::AddSchema { schema });
    updates.push(TableUpdate::SetCurrentSchema { schema_id: -1 });
    Ok(updates)
}

fn altered_fields(table: &TableMetadata, alteration: &Alteration) -> Result<Fields> {
    use Alteration as A;
    let all = table.schema().as_struct().fields().to_vec();
    match alteration {
        A::AddColumn(parent, field, position) => edit_struct(all, parent, &|fields| {
            let mut field = NestedField::clone(field);
            field.initial_default.clone_from(&field.write_default);
            if field.required && field.initial_default.is_none() {
                let why = "the rows that exist have no value for it";
                return Err(Error::invalid(format!("{:?} cannot be NOT NULL: {why}", field.name)));
            }
            check_name_unused(fields, &field.name)?;
            let numbered = renumber(&[field.into()], &mut table.last_column_id())?;
            numbered.into_iter().try_for_each(|field| place(fields, field, position))
        }),
        A::DropColumn(path) => edit_sibling(all, path, &|fields, index| {
            check_unused(table, &fields.remove(index))?;
            match fields.is_empty() {
                true => Err(Error::invalid("the last column of a table or a struct must stay")),
                false => Ok(()),
            }
        }),
        A::RenameColumn(path, name) => edit_sibling(all, path, &|fields, index| {
            let mut field = fields.remove(index);
            check_name_unused(fields, name)?;
            Arc::make_mut(&mut field).name.clone_from(name);
            fields.insert(index, field);
            Ok(())
        }),
        A::MoveColumn(path, position) => edit_sibling(all, path, &|fields, index| {
            let field = fields.remove(index);
            place(fields, field, position)
        }),
        A::WidenColumn(path, ty) => edit_field(all, path, &|field| widen(field, ty)),
        A::MakeOptional(path) => edit_field(all, path, &|field| {
            if table.schema().identifier_field_ids().any(|id| id == field.id) {
                return Err(Error::invalid(format!("{:?} is in the table's key", field.name)));
            }
            field.required = false;
            Ok(())
        }),
        A::CommentColumn(path, text) => edit_field(all, path, &|field| {
            field.doc = Some(text.clone());
            Ok(())
        }),
        _ => Ok(all),
    }
}

fn widen(field: &mut NestedField, ty: &Type) -> Result<()> {
    let (from, to) = (format_type(&field.field_type), format_type(ty));
    if from == to {
        return Ok(());
    }
    if !promotes(&field.field_type, ty) {
        let hint = "Iceberg widens int to long, float to double, and the precision of a decimal.";
        let message = format!("column {:?} cannot change from {from} to {to}", field.name);
        return Err(Error::invalid(message).with_hint(hint));
    }
    for default in [&mut field.initial_default, &mut field.write_default] {
        let json = default
            .as_ref()
            .map(|literal| crate::constant::literal_json(literal, &field.field_type));
        *default = json.and_then(|json| crate::constant::json_literal(&json, ty));
    }
    *field.field_type = ty.clone();
    Ok(())
}

fn position_of(fields: &[NestedFieldRef], name: &str) -> Result<usize> {
    find_field(fields.iter().map(|field| field.name.as_str()), name)
        .ok_or_else(|| Error::invalid(format!("there is no column {name:?}")))
}

/// Fails if a field is called `name` in any letter case, because Spark cannot tell such names
/// apart.
fn check_name_unused(fields: &[NestedFieldRef], name: &str) -> Result<()> {
    match fields.iter().find(|field| field.name.to_lowercase() == name.to_lowercase()) {
        Some(field) => Err(Error::invalid(format!("there is a column {:?} already", field.name))),
        None => Ok(()),
    }
}

fn place(fields: &mut Fields, field: NestedFieldRef, position: &Position) -> Result<()> {
    let index = match position {
        Position::Last => fields.len(),
        Position::First => 0,
        Position::After(name) => position_of(fields, name)? + 1,
    };
    fields.insert(index, field);
    Ok(())
}

fn check_unused(table: &TableMetadata, field: &NestedField) -> Result<()> {
    let mut partitions = table.spec().fields().iter().filter(|f| f.transform != Transform::Void);
    let user = if table.schema().identifier_field_ids().any(|id| id == field.id) {
        "key"
    } else if partitions.any(|used| used.source_id == field.id) {
        "partitioning"
    } else if table.spec().fields().iter().any(|used| used.source_id == field.id) {
        "partition spec, which in format version 1 keeps its dropped fields"
    } else if table.sort_order().fields.iter().any(|used| used.source_id == field.id) {
        "sort order"
    } else {
        return children(&field.field_type).iter().try_for_each(|child| check_unused(table, child));
    };
    Err(Error::invalid(format!("column {:?} is in the table's {user}", field.name)))
}

/// Applies `edit` to the field at `path`, which may be a list's element or a map's value.
fn edit_field(
    mut fields: Fields,
    path: &[String],
    edit: &dyn Fn(&mut NestedField) -> Result<()>,
) -> Result<Fields> {
    let (name, rest) = path.split_first().ok_or_else(|| Error::invalid("no column is named"))?;
    let index = position_of(&fields, name)?;
    let field = Arc::make_mut(&mut fields[index]);
    let inner = children(&field.field_type);
    let implied = match (&*field.field_type, rest.first().map(|next| next.to_lowercase())) {
        (_, None) => return edit(field).map(|()| fields),
        (Type::Map(_), Some(next)) if next == "key" => {
            return Err(Error::invalid(format!("the keys of map {name:?} cannot be altered")));
        }
        (Type::Map(_), Some(next)) => Some("value").filter(|part| *part != next),
        (Type::List(_), Some(next)) => Some("element").filter(|part| *part != next),
        _ => None,
    };
    let rest = Vec::from_iter(implied.map(str::to_owned).into_iter().chain(rest.iter().cloned()));
    *field.field_type = with_children(&field.field_type, edit_field(inner, &rest, edit)?);
    Ok(fields)
}

/// Applies `edit` to the fields of the struct at `path`.
fn edit_struct(
    mut fields: Fields,
    path: &[String],
    edit: &dyn Fn(&mut Fields) -> Result<()>,
) -> Result<Fields> {
    if path.is_empty() {
        return edit(&mut fields).map(|()| fields);
    }
    edit_field(fields, path, &|field| {
        let inside = match &*field.field_type {
            Type::Struct(_) => Vec::new(),
            Type::List(list) => vec![list.element_field.name.clone()],
            Type::Map(map) => vec![map.value_field.name.clone()],
            _ => {
                return Err(Error::invalid(format!("column {:?} is not a struct", path.join("."))));
            }
        };
        let inner = edit_struct(children(&field.field_type), &inside, edit)?;
        *field.field_type = with_children(&field.field_type, inner);
        Ok(())
    })
}

/// Applies `edit` to the struct that holds the field at `path`, and to that field's position.
fn edit_sibling(
    fields: Fields,
    path: &[String],
    edit: &dyn Fn(&mut Fields, usize) -> Result<()>,
) -> Result<Fields> {
    let (name, parent) = path.split_last().ok_or_else(|| Error::invalid("no column is named"))?;
    edit_struct(fields, parent, &|fields| {
        let index = position_of(fields, name)?;
        edit(fields, index)
    })
}
