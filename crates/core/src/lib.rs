//! The Apache Iceberg format as pure, synchronous functions.
//!
//! Everything here takes values and bytes and returns values and bytes. Nothing does I/O, starts
//! a thread or reads a clock: time and ids are arguments. It builds for `wasm32-unknown-unknown`.
//!
//! Schemas, partition specs, snapshots, updates and predicates are the types of the [`iceberg`]
//! crate, so tools built on that crate fit this one.
//!
//! Start from [`TableMetadata::from_bytes`], and go on to [`manifest::read_manifest_list`] and
//! [`manifest::read_manifest`]. The `internal` feature serves Calve's other crates. What it adds
//! may change in any release.

#![deny(clippy::disallowed_methods)]
// Without the feature, what only Calve's other crates use is dead code.
#![cfg_attr(not(feature = "internal"), allow(dead_code, unused_imports))]

pub mod expire;
pub mod manifest;
pub mod partition;
pub mod positions;
pub mod properties;
pub mod schema;
pub mod syntax;

#[cfg(feature = "internal")]
pub mod alter;
#[cfg(not(feature = "internal"))]
mod alter;
#[cfg(feature = "internal")]
pub mod conform;
#[cfg(not(feature = "internal"))]
mod conform;
#[cfg(feature = "internal")]
pub mod deletes;
#[cfg(not(feature = "internal"))]
mod deletes;
#[cfg(feature = "internal")]
pub mod encode;
#[cfg(not(feature = "internal"))]
mod encode;
#[cfg(feature = "internal")]
pub mod evolve;
#[cfg(not(feature = "internal"))]
mod evolve;
#[cfg(feature = "internal")]
pub mod filter;
#[cfg(not(feature = "internal"))]
mod filter;
#[cfg(feature = "internal")]
pub mod lineage;
#[cfg(not(feature = "internal"))]
mod lineage;
#[cfg(feature = "internal")]
pub mod parquet;
#[cfg(not(feature = "internal"))]
mod parquet;
#[cfg(feature = "internal")]
pub mod puffin;
#[cfg(not(feature = "internal"))]
mod puffin;
#[cfg(feature = "internal")]
pub mod rows;
#[cfg(not(feature = "internal"))]
mod rows;
#[cfg(feature = "internal")]
pub mod snapshot;
#[cfg(not(feature = "internal"))]
mod snapshot;
#[cfg(feature = "internal")]
pub mod sort;
#[cfg(not(feature = "internal"))]
mod sort;
#[cfg(feature = "internal")]
pub mod stored;
#[cfg(not(feature = "internal"))]
mod stored;
#[cfg(feature = "internal")]
pub mod text;
#[cfg(not(feature = "internal"))]
mod text;

mod arrow_types;
mod avro;
mod constant;
mod error;
mod metadata;
mod name_mapping;
mod orc;
mod transform;
mod value;

pub use error::{Error, ErrorKind, ErrorPlace, Message, Remedy, Result, Setting};
pub use iceberg;
#[cfg(feature = "internal")]
pub use metadata::MAX_CLOCK_SKEW_MS;
#[cfg(not(feature = "internal"))]
pub(crate) use metadata::MAX_CLOCK_SKEW_MS;
pub use metadata::{TableDefinition, TableMetadata};
pub use snapshot::UpsertCounts;
pub use value::{Partition, Value};
