//! Kafka Connect's schemas, and the JSON that they describe.

mod envelope;
mod logical;
mod schema;
mod values;

pub(crate) use envelope::{SchemaCache, has_envelope, read_envelope};
pub(crate) use logical::{Annotation, integer, variable_decimal};
pub(crate) use schema::no_schema;
pub(crate) use values::for_each_entry;
