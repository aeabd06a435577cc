//! Partition specs and sort orders as text: `loc, day(ts), bucket(16, id)` and `ts desc, id`.

use iceberg::spec::{
    NestedFieldRef, NullOrder, PartitionSpec, Schema, SortDirection, SortField, SortOrder,
    Transform, UnboundPartitionField,
};

use super::schema::format_type;
use super::tokens::{Token, Tokens, quote_name};
use crate::error::refused;
use crate::schema::{Column, children};
use crate::{Error, Result};

/// Reads a partition spec for `schema`. Partition fields get the names that Java gives them, with a
/// number added where a column or another partition field has that name.
pub fn parse_partition_spec(text: &str, schema: &Schema) -> Result<PartitionSpec> {
    let mut tokens = Tokens::new(text)?;
    let mut taken = Vec::new();
    let fields = tokens.list(|tokens| {
        let (transform, source) = term(tokens, schema)?;
        let column = schema.name_by_field_id(source.id).unwrap_or(&source.name);
        let mut name = partition_field_name(transform, column);
        if transform != Transform::Identity {
            name = free_partition_name(&name, schema, &taken);
        }
        taken.push(name.clone());
        Ok(UnboundPartitionField { source_id: source.id, field_id: None, name, transform })
    })?;
    tokens.end("a comma")?;
    let builder = PartitionSpec::builder(schema.clone()).add_unbound_fields(fields);
    builder.and_then(|builder| builder.build()).map_err(refused)
}

/// The name that Java gives a partition field of a new table.
pub(crate) fn partition_field_name(transform: Transform, column: &str) -> String {
    match transform {
        Transform::Identity => column.to_owned(),
        Transform::Bucket(_) => format!("{column}_bucket"),
        Transform::Truncate(_) => format!("{column}_trunc"),
        Transform::Void => format!("{column}_null"),
        unit => format!("{column}_{unit}"),
    }
}

/// `name`, or the first of `name_2`, `name_3` and so on that is neither a column nor `taken`. Case
/// is ignored, as Spark and Hive ignore it.
pub(crate) fn free_partition_name(name: &str, schema: &Schema, taken: &[String]) -> String {
    let is_free = |name: &String| {
        schema.field_by_name_case_insensitive(name).is_none()
            && taken.iter().all(|other| !other.eq_ignore_ascii_case(name))
    };
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(is_free).unwrap_or_default()
}

/// Reads a sort order for `schema`. Nulls come first when ascending and last when descending,
/// unless it says `nulls first` or `nulls last`.
pub fn parse_sort_order(text: &str, schema: &Schema) -> Result<SortOrder> {
    let mut tokens = Tokens::new(text)?;
    let fields = tokens.list(|tokens| {
        let (transform, source) = term(tokens, schema)?;
        let ascending = tokens.eat("asc") || !tokens.eat("desc");
        let nulls_first = tokens.eat("nulls first") || (!tokens.eat("nulls last") && ascending);
        Ok(SortField {
            source_id: source.id,
            transform,
            direction: if ascending { SortDirection::Ascending } else { SortDirection::Descending },
            null_order: if nulls_first { NullOrder::First } else { NullOrder::Last },
        })
    })?;
    tokens.end("a comma")?;
    Ok(SortOrder { order_id: 1, fields })
}

fn term(tokens: &mut Tokens<'_>, schema: &Schema) -> Result<(Transform, NestedFieldRef)> {
    let (transform, source) = if tokens.peek(1) == Some(&Token::Symbol('(')) {
        call(tokens, schema)?
    } else {
        (Transform::Identity, tokens.column(schema)?)
    };
    if Column::find(schema, source.id).is_none()
        || transform.result_type(&source.field_type).is_err()
    {
        let ty = format_type(&source.field_type);
        return Err(Error::invalid(format!(
            "{transform} cannot be applied to column {:?}, whose type is {ty}",
            source.name
        )));
    }
    Ok((transform, source))
}

fn call(tokens: &mut Tokens<'_>, schema: &Schema) -> Result<(Transform, NestedFieldRef)> {
    let name = tokens.name()?.to_lowercase();
    tokens.expect("(")?;
    let mut number = None;
    if matches!(tokens.peek(0), Some(Token::Number(_))) {
        number = Some(tokens.count()?);
        tokens.expect(",")?;
    }
    let source = tokens.column(schema)?;
    if number.is_none() && tokens.eat(",") {
        number = Some(tokens.count()?);
    }
    tokens.expect(")")?;
    let transform = match (name.as_str(), number) {
        ("identity", None) => Transform::Identity,
        ("year" | "years", None) => Transform::Year,
        ("month" | "months", None) => Transform::Month,
        ("day" | "days", None) => Transform::Day,
        ("hour" | "hours", None) => Transform::Hour,
        ("void", None) => Transform::Void,
        ("bucket", Some(count @ 1..)) => Transform::Bucket(count),
        ("truncate", Some(width @ 1..)) => Transform::Truncate(width),
        _ => {
            return Err(Error::invalid(format!("{name}(...) is not a transform as written"))
                .with_hint(
                    "The transforms are year(c), month(c), day(c), hour(c), bucket(N, c), \
                 truncate(N, c) and void(c), where N is at least 1.",
                ));
        }
    };
    Ok((transform, source))
}

/// The dotted name of the field `id` among `fields`, as it must be typed.
fn typed_path(fields: &[NestedFieldRef], id: i32) -> Option<String> {
    fields.iter().find_map(|field| {
        if field.id == id {
            return Some(quote_name(&field.name));
        }
        let rest = typed_path(&children(&field.field_type), id)?;
        Some(format!("{}.{rest}", quote_name(&field.name)))
    })
}

fn format_term(transform: Transform, source_id: i32, schema: &Schema) -> String {
    let column = typed_path(schema.as_struct().fields(), source_id)
        .unwrap_or_else(|| format!("<dropped column {source_id}>"));
    match transform {
        Transform::Identity => column,
        Transform::Bucket(count) => format!("bucket({count}, {column})"),
        Transform::Truncate(width) => format!("truncate({width}, {column})"),
        other => format!("{other}({column})"),
    }
}

/// The text that [`parse_partition_spec`] reads back. It is empty for no partitioning.
pub fn format_partition_spec(spec: &PartitionSpec, schema: &Schema) -> String {
    let terms = spec.fields().iter().map(|f| format_term(f.transform, f.source_id, schema));
    terms.collect::<Vec<_>>().join(", ")
}

/// The text that [`parse_sort_order`] reads back. It is empty for no order.
pub fn format_sort_order(order: &SortOrder, schema: &Schema) -> String {
    let terms = order.fields.iter().map(|field| {
        let suffix = match (field.direction, field.null_order) {
            (SortDirection::Ascending, NullOrder::First) => "",
            (SortDirection::Ascending, NullOrder::Last) => " nulls last",
            (SortDirection::Descending, NullOrder::First) => " desc nulls first",
            (SortDirection::Descending, NullOrder::Last) => " desc",
        };
        format_term(field.transform, field.source_id, schema) + suffix
    });
    terms.collect::<Vec<_>>().join(", ")
}
