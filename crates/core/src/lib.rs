//! The Apache Iceberg format as pure, synchronous functions.
//!
//! Everything here takes values and bytes and returns values and bytes. Nothing does I/O, starts
//! a thread or reads a clock: time and ids are arguments. It builds for `wasm32-unknown-unknown`.
//!
//! Schemas, partition specs, snapshots, updates and predicates are the types of the [`iceberg`]
//! crate, so tools built on that crate fit this one.
//!
//! Start from [`TableMetadata::from_bytes`], and go on to [`manifest::read_manifest_list`] and
//! [`manifest::read_manifest`]. Items that are hidden from these pages serve Calve's other crates,
//! and may change in any release.

pub mod expire;
pub mod manifest;
pub mod partition;
pub mod positions;
pub mod properties;
pub mod schema;
pub mod syntax;

#[doc(hidden)]
pub mod alter;
#[doc(hidden)]
pub mod conform;
#[doc(hidden)]
pub mod deletes;
#[doc(hidden)]
pub mod encode;
#[doc(hidden)]
pub mod evolve;
#[doc(hidden)]
pub mod filter;
#[doc(hidden)]
pub mod lineage;
#[doc(hidden)]
pub mod parquet;
#[doc(hidden)]
pub mod rows;
#[doc(hidden)]
pub mod snapshot;
#[doc(hidden)]
pub mod sort;
#[doc(hidden)]
pub mod stored;
#[doc(hidden)]
pub mod text;

mod arrow_types;
mod avro;
mod constant;
mod error;
mod metadata;
mod orc;
mod transform;
mod value;

pub use error::{Error, ErrorKind, Result};
pub use iceberg;
#[doc(hidden)]
pub use metadata::MAX_CLOCK_SKEW_MS;
pub use metadata::{TableDefinition, TableMetadata};
pub use value::{Partition, Value};
