//! Flink's and Spark's SQL over Apache Iceberg tables, and SQL transforms for a stream.
//!
//! This crate is a part of the `calve` binary. Its interface may change in any release.
//!
//! A `Session` runs the statements that `parse` finds in a script. A `Select` is a transform
//! for a `calve_ingest::JobSpec`. DataFusion plans and runs the queries, over Calve's own scans, and
//! every change goes through Calve's commit loop. None of its types is part of this interface.
//!
//! The futures here need a tokio runtime with its timer and its I/O enabled.

mod catalogs;
mod connector;
mod engine;
mod error;
mod metadata;
mod query;
mod run;
mod select;
mod session;
mod spelling;
mod syntax;

pub use {
    select::Select,
    session::{Outcome, Rows, Session},
    spelling::as_option,
    syntax::{Statement, is_complete, parse},
};
