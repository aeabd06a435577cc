//! The text syntax of schemas, partition specs, sort orders and filters.
//!
//! Keywords and column names match in any letter case, unless two columns differ only by it. A
//! name with unusual characters goes in backquotes or double quotes, and text in single quotes.

mod filter;
mod layout;
mod schema;
mod tokens;

pub use filter::parse_filter;
pub use schema::{format_schema, parse_schema};
pub use {
    layout::{format_partition_spec, format_sort_order, parse_partition_spec, parse_sort_order},
    schema::format_type,
    tokens::parse_columns,
};

pub(crate) use layout::{free_partition_name, partition_field_name};
pub(crate) use tokens::{mentions, quote_name};
