//! Assigns each value of an `INSERT` to a column of the table.

use calve_core::Result;
use calve_core::iceberg::spec::{NestedFieldRef, PrimitiveType, Transform};
use calve_core::syntax::format_type;
use calve_table::Table;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, TableFactor, Value};

use super::resolve_fields;
use crate::engine::cast_to_column;
use crate::error::mistake;
use crate::query::{alias, body, quoted, text};
use crate::syntax::{Insert, expression, query};

/// The values of an `INSERT`, and the columns that they go to.
pub(super) struct Assignment {
    /// The query that returns the values.
    pub query: Query,
    /// The table column for each column of the query's result.
    pub fields: Vec<NestedFieldRef>,
}

pub(super) fn assign_columns(insert: Insert, table: &Table) -> Result<Assignment> {
    let Insert { partition, columns, query: mut rows, .. } = insert;
    let table_fields = table.schema().as_struct().fields();
    let spec = table.metadata().spec().fields();
    let partition_names = || partition.iter().map(|(name, _)| name);
    for (name, field) in partition_names().zip(resolve_fields(table_fields, partition_names())?) {
        if !spec
            .iter()
            .any(|part| (part.source_id, part.transform) == (field.id, Transform::Identity))
        {
            return Err(mistake(
                name.span.start,
                format!("the table is not partitioned by the value of {:?}", field.name),
            ));
        }
    }
    let constants = partition.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let (names, mut values): (Vec<_>, Vec<_>) = constants.unzip();
    let mut fields = resolve_fields(table_fields, columns.iter().chain(&names))?;
    if columns.is_empty() {
        let others =
            Vec::from_iter(table_fields.iter().filter(|field| !fields.contains(field)).cloned());
        fields.splice(..0, others);
    }
    let mut inner = &mut *rows.body;
    while let SetExpr::Query(nested) = inner {
        inner = &mut nested.body;
    }
    if let SetExpr::Values(listed) = inner {
        for (index, field) in fields.iter().enumerate() {
            let mut column =
                Vec::from_iter(listed.rows.iter_mut().filter_map(|row| row.get_mut(index)));
            let mut all_have_column_type = true;
            for value in &mut column {
                all_have_column_type &= cast_literal(value, field)?;
            }
            for value in column.into_iter().filter(|_| !all_have_column_type) {
                *value = cast_to_column(value, field)?;
            }
        }
    }
    let mut constants = values.iter_mut().rev().zip(fields.iter().rev());
    constants.try_for_each(|(value, field)| cast_literal(value, field).map(drop))?;
    if values.is_empty() {
        return Ok(Assignment { query: *rows, fields });
    }
    let items = (1..=values.len()).map(|n| format!(", ${n} AS `calve:{n}`"));
    let mut outer = query(&format!("SELECT *{} FROM t", String::from_iter(items)), &values)?;
    body(&mut outer)?.from[0].relation = TableFactor::Derived {
        lateral: false,
        subquery: rows,
        alias: alias(quoted("rows")),
        sample: None,
    };
    Ok(Assignment { query: *outer, fields })
}

/// Casts a literal to its column's type, so that `007` in a string column keeps its zeros. Returns
/// whether `value` now has that type or is null. If that holds in every row, type coercion between
/// the rows cannot change a value.
fn cast_literal(value: &mut Expr, field: &NestedFieldRef) -> Result<bool> {
    use PrimitiveType as T;
    let Some(ty) = field.field_type.as_primitive_type() else { return Ok(false) };
    let digits = matches!(value, Expr::Value(_) | Expr::UnaryOp { .. }).then(|| value.to_string());
    let digits = digits
        .filter(|text| text.ends_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok());
    let is_text = matches!(value, Expr::Value(literal) if matches!(literal.value, Value::SingleQuotedString(_)));
    let type_name = format_type(&field.field_type);
    let (given, ty) = match (ty, digits) {
        (T::Float | T::Double, Some(digits)) => (text(&digits), "double"),
        (T::String, Some(digits)) => (text(&digits), "string"),
        (T::Int | T::Long | T::Decimal { .. }, Some(_)) => (value.clone(), &*type_name),
        (T::String, _) if is_text => return Ok(true),
        (T::String, _) => (value.clone(), "string"),
        (T::Date | T::Timestamp | T::Timestamptz, _) if matches!(value, Expr::TypedString(_)) => {
            (value.clone(), &*type_name)
        }
        _ if is_text => (value.clone(), &*type_name),
        _ => return Ok(matches!(value, Expr::Value(literal) if literal.value == Value::Null)),
    };
    *value = expression(&format!("CAST($1 AS {ty})"), &[given])?;
    Ok(true)
}
