//! Which column of its table each value of an `INSERT` goes to.

use calve_core::Result;
use calve_core::iceberg::spec::{NestedFieldRef, PrimitiveType, Transform};
use calve_core::syntax::format_type;
use calve_table::Table;
use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, TableFactor, Value};

use super::fields_named;
use crate::engine::cast_to_column;
use crate::error::mistake;
use crate::query::{alias, body, quoted, text};
use crate::syntax::{Insert, expression, query};

/// The query that gives the values of `insert`, and the column that each goes to.
pub(super) fn assignment(insert: Insert, table: &Table) -> Result<(Query, Vec<NestedFieldRef>)> {
    let Insert { partition, columns, query: mut rows, .. } = insert;
    let (all, spec) = (table.schema().as_struct().fields(), table.metadata().spec().fields());
    let named = || partition.iter().map(|(name, _)| name);
    for (name, field) in named().zip(fields_named(all, named())?) {
        if !spec.iter().any(|own| (own.source_id, own.transform) == (field.id, Transform::Identity))
        {
            return Err(mistake(
                name.span.start,
                format!("the table is not partitioned by the value of {:?}", field.name),
            ));
        }
    }
    let constants = partition.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let (names, mut values): (Vec<_>, Vec<_>) = constants.unzip();
    let mut fields = fields_named(all, columns.iter().chain(&names))?;
    if columns.is_empty() {
        let others = Vec::from_iter(all.iter().filter(|field| !fields.contains(field)).cloned());
        fields.splice(..0, others);
    }
    let mut inner = &mut *rows.body;
    while let SetExpr::Query(own) = inner {
        inner = &mut own.body;
    }
    if let SetExpr::Values(listed) = inner {
        for (at, field) in fields.iter().enumerate() {
            let mut column =
                Vec::from_iter(listed.rows.iter_mut().filter_map(|row| row.get_mut(at)));
            let mut is_settled = true;
            for value in &mut column {
                is_settled &= settle(value, field)?;
            }
            for value in column.into_iter().filter(|_| !is_settled) {
                *value = cast_to_column(value, field)?;
            }
        }
    }
    let mut constants = values.iter_mut().rev().zip(fields.iter().rev());
    constants.try_for_each(|(value, field)| settle(value, field).map(drop))?;
    if values.is_empty() {
        return Ok((*rows, fields));
    }
    let items = (1..=values.len()).map(|n| format!(", ${n} AS `calve:{n}`"));
    let mut outer = query(&format!("SELECT *{} FROM t", String::from_iter(items)), &values)?;
    body(&mut outer)?.from[0].relation = TableFactor::Derived {
        lateral: false,
        subquery: rows,
        alias: alias(quoted("rows")),
        sample: None,
    };
    Ok((*outer, fields))
}

/// Reads a literal as one of its column's type, so that `007` is text with its zeros. Says whether
/// `value` is now of that type or null, so that no other such row can change it.
fn settle(value: &mut Expr, field: &NestedFieldRef) -> Result<bool> {
    use PrimitiveType as T;
    let Some(ty) = field.field_type.as_primitive_type() else { return Ok(false) };
    let digits = matches!(value, Expr::Value(_) | Expr::UnaryOp { .. }).then(|| value.to_string());
    let digits = digits
        .filter(|own| own.ends_with(|c: char| c.is_ascii_digit()) && own.parse::<f64>().is_ok());
    let is_text =
        matches!(value, Expr::Value(own) if matches!(own.value, Value::SingleQuotedString(_)));
    let own = format_type(&field.field_type);
    let (given, ty) = match (ty, digits) {
        (T::Float | T::Double, Some(digits)) => (text(&digits), "double"),
        (T::String, Some(digits)) => (text(&digits), "string"),
        (T::Int | T::Long | T::Decimal { .. }, Some(_)) => (value.clone(), &*own),
        (T::String, _) if is_text => return Ok(true),
        (T::String, _) => (value.clone(), "string"),
        (T::Date | T::Timestamp | T::Timestamptz, _) if matches!(value, Expr::TypedString(_)) => {
            (value.clone(), &*own)
        }
        _ if is_text => (value.clone(), &*own),
        _ => return Ok(matches!(value, Expr::Value(own) if own.value == Value::Null)),
    };
    *value = expression(&format!("CAST($1 AS {ty})"), &[given])?;
    Ok(true)
}
