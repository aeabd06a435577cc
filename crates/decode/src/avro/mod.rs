//! Avro's schemas, and records in its binary encoding.

mod binary;
mod schema;
