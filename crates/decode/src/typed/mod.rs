//! Values that have a writer's schema, and how they fill a table's columns.
//!
//! A [`Codec`] walks the bytes of one format, and gives each value with its type. A [`Binding`],
//! made once for each record type, says which column takes which field, and a [`Column`] appends
//! the value to Arrow buffers. JSON that has no schema takes the same way as [`Datum::Json`], so
//! that one batch may mix any formats.

mod binding;
mod builder;
mod columns;
mod nested;
mod render;
mod scalars;
mod schema;
mod times;
mod untyped;

pub(crate) use binding::{Binder, Bindings, Target};
pub(crate) use builder::{Column, Place};
pub use columns::with_stated_types;
pub(crate) use nested::Columns;
pub use schema::MessageType;
pub(crate) use schema::{
    Codec, Datum, Field, Kind, MAX_DEPTH, Record, TypeId, UNDECLARED, Value, Visit, WriterSchema,
    too_deep,
};
