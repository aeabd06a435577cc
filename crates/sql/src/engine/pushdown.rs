//! Converts DataFusion's filters to Iceberg predicates. A filter is converted only if the predicate
//! matches exactly the same rows.

use calve_core::iceberg::expr::{BinaryExpression, Predicate, PredicateOperator as Op, Reference};
use calve_core::iceberg::spec::{Datum, NestedFieldRef, PrimitiveType, Schema, Type};
use calve_core::schema::find_field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use super::OPAQUE;

/// Returns the conjunction of the `filters` that can be converted to predicates.
pub(crate) fn all_of(filters: &[Expr], schema: &Schema) -> Predicate {
    let each = filters.iter().filter_map(|filter| to_predicate(filter, schema));
    each.fold(Predicate::AlwaysTrue, Predicate::and)
}

/// Whether `plan` reads only `table`, and returns exactly the rows that pass the scan's filters.
pub(crate) fn is_fully_pushed_down(plan: &LogicalPlan, table: &str) -> bool {
    let mut node = plan;
    let mut conditions = Vec::new();
    loop {
        node = match node {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Filter(filter) => {
                conditions.extend(split_conjunction(&filter.predicate));
                &filter.input
            }
            LogicalPlan::TableScan(scan) => {
                return scan.table_name.table() == table
                    && conditions.iter().all(|condition| scan.filters.contains(condition));
            }
            _ => return false,
        }
    }
}

pub(super) fn to_predicate(filter: &Expr, schema: &Schema) -> Option<Predicate> {
    let inner = |filter| to_predicate(filter, schema);
    let negate = |predicate: Predicate, negated: bool| if negated { !predicate } else { predicate };
    Some(match filter {
        Expr::ScalarFunction(call) if call.name() == OPAQUE => inner(&call.args[0])?,
        Expr::Not(filter) => !inner(filter)?,
        Expr::IsNull(column) => to_reference(column, schema)?.0.is_null(),
        Expr::IsNotNull(column) => to_reference(column, schema)?.0.is_not_null(),
        Expr::Column(_) => match to_reference(filter, schema)? {
            (column, PrimitiveType::Boolean) => column.equal_to(Datum::bool(true)),
            _ => return None,
        },
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => inner(left)?.and(inner(right)?),
            Operator::Or => inner(left)?.or(inner(right)?),
            _ => compare(left, *op, right, schema)
                .or_else(|| compare(right, op.swap()?, left, schema))?,
        },
        Expr::InList(list) => {
            let (column, ty) = to_reference(&list.expr, schema)?;
            let values: Option<Vec<_>> =
                list.list.iter().map(|value| to_datum(value, &ty)).collect();
            negate(column.is_in(values.filter(|values| !values.is_empty())?), list.negated)
        }
        Expr::Like(like) if !like.case_insensitive && like.escape_char.is_none() => {
            let (column, PrimitiveType::String) = to_reference(&like.expr, schema)? else {
                return None;
            };
            let prefix = like.pattern.as_literal()?.try_as_str()??.strip_suffix('%')?;
            let prefix = Some(prefix).filter(|text| !text.contains(['%', '_', '\\']))?;
            negate(column.starts_with(Datum::string(prefix)), like.negated)
        }
        _ => return None,
    })
}

fn compare(column: &Expr, op: Operator, value: &Expr, schema: &Schema) -> Option<Predicate> {
    let (column, ty) = to_reference(column, schema)?;
    let op = match op {
        Operator::Eq => Op::Eq,
        Operator::NotEq => Op::NotEq,
        _ if ty == PrimitiveType::Uuid => return None,
        Operator::Lt => Op::LessThan,
        Operator::LtEq => Op::LessThanOrEq,
        Operator::Gt => Op::GreaterThan,
        Operator::GtEq => Op::GreaterThanOrEq,
        _ => return None,
    };
    Some(Predicate::Binary(BinaryExpression::new(op, column, to_datum(value, &ty)?)))
}

fn to_reference(expr: &Expr, schema: &Schema) -> Option<(Reference, PrimitiveType)> {
    let field = resolve_field(expr, schema)?;
    let name = schema.name_by_field_id(field.id)?;
    // A name with a dot may also be the path of another field.
    let name = Some(name).filter(|name| schema.field_id_by_name(name) == Some(field.id))?;
    Some((Reference::new(name), field.field_type.as_primitive_type()?.clone()))
}

fn resolve_field(expr: &Expr, schema: &Schema) -> Option<NestedFieldRef> {
    let named = |fields: &[NestedFieldRef], name: &str| {
        let at = find_field(fields.iter().map(|field| field.name.as_str()), name)?;
        Some(fields[at].clone())
    };
    match expr {
        Expr::Column(column) => named(schema.as_struct().fields(), &column.name),
        Expr::ScalarFunction(call) if call.name() == OPAQUE => resolve_field(&call.args[0], schema),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            let (root, names) = call.args.split_first()?;
            names.iter().try_fold(resolve_field(root, schema)?, |parent, name| {
                match &*parent.field_type {
                    Type::Struct(members) => {
                        named(members.fields(), name.as_literal()?.try_as_str()??)
                    }
                    _ => None,
                }
            })
        }
        _ => None,
    }
}

fn to_datum(value: &Expr, ty: &PrimitiveType) -> Option<Datum> {
    use {PrimitiveType as T, ScalarValue as S};
    let value = value.as_literal()?;
    let bytes = match (value, ty) {
        (S::Boolean(Some(value)), T::Boolean) => return Some(Datum::bool(*value)),
        (S::Int32(Some(value)), T::Int) | (S::Date32(Some(value)), T::Date) => {
            value.to_le_bytes().to_vec()
        }
        (S::Int64(Some(value)), T::Long)
        | (S::Time64Microsecond(Some(value)), T::Time)
        | (S::TimestampMicrosecond(Some(value), _), T::Timestamp | T::Timestamptz)
        | (S::TimestampNanosecond(Some(value), _), T::TimestampNs | T::TimestamptzNs) => {
            value.to_le_bytes().to_vec()
        }
        (S::Float32(Some(value)), T::Float) => value.to_le_bytes().to_vec(),
        (S::Float64(Some(value)), T::Double) => value.to_le_bytes().to_vec(),
        (S::Decimal128(Some(value), digits, places), T::Decimal { precision, scale })
            if (u32::from(*digits), *places as u32) == (*precision, *scale) =>
        {
            value.to_be_bytes().to_vec()
        }
        (_, T::String) => return Some(Datum::string(value.try_as_str()??)),
        (_, T::Uuid) => {
            let text = value.try_as_str()??;
            return Datum::uuid_from_str(text).ok().filter(|uuid| uuid.to_string() == text);
        }
        _ => return None,
    };
    Datum::try_from_bytes(&bytes, ty.clone()).ok()
}
