//! The targets for text that people type: the values of flags, and SQL.

use calve_core::filter::Filter;
use calve_core::syntax::{
    format_partition_spec, format_schema, format_sort_order, parse_columns, parse_filter,
    parse_partition_spec, parse_schema, parse_sort_order,
};
use calve_core::text::parse_value;

use crate::accepted;

const COLUMNS: &str = "b boolean, i int, l long, f float, d double, n decimal(38, 9), day date,
    t time, ts timestamp, tz timestamptz, ns timestamp_ns, s string, u uuid, x fixed(2), y binary,
    p struct<q int, `r s` string>, a list<int>";

/// Parses any text as each flag and as a value of each type. Checks that a formatted schema,
/// partition spec or sort order parses back unchanged.
pub fn flags(data: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(data) else { return false };
    let table = parse_schema(COLUMNS).unwrap();
    let schema = accepted(parse_schema(text)).map(|schema| {
        assert_eq!(parse_schema(&format_schema(&schema)).unwrap(), schema);
    });
    let spec = accepted(parse_partition_spec(text, &table)).map(|spec| {
        let printed = format_partition_spec(&spec, &table);
        assert_eq!(parse_partition_spec(&printed, &table).unwrap(), spec);
    });
    let order = accepted(parse_sort_order(text, &table)).map(|order| {
        assert_eq!(parse_sort_order(&format_sort_order(&order, &table), &table).unwrap(), order);
    });
    let filter =
        accepted(parse_filter(text, &table).and_then(|predicate| Filter::bind(&predicate, &table)));
    let columns = accepted(parse_columns(text, &table));
    let types =
        table.as_struct().fields().iter().filter_map(|field| field.field_type.as_primitive_type());
    // Any text is a valid string, so a second type must accept the text too.
    let is_value = types.filter_map(|ty| parse_value(text, ty)).count() > 1;
    schema.or(spec).or(order).is_some() || filter.is_some() || columns.is_some() || is_value
}

pub fn sql(data: &[u8]) -> bool {
    let Ok(script) = str::from_utf8(data) else { return false };
    let statements = calve_sql::parse(script).into_iter().map(accepted);
    (statements.filter(Option::is_none).count() == 0) & calve_sql::is_complete(script)
}
