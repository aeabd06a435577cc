//! Load files and streams into Apache Iceberg tables.
//!
//! This crate is a part of the `calve` binary. Its interface may change in any release.
//!
//! One thread reads the sources and cuts them into chunks. The host's threads decode the chunks
//! and encode their rows, both at once. The futures here need a tokio runtime with its timer.

mod columns;
mod event;
mod hive;
mod input;
mod job;
#[cfg(feature = "kafka")]
mod kafka;
mod ledger;
mod maintain;
mod messages;
mod metrics;
mod mode;
mod object;
mod pipeline;
mod read;
mod renamed;
mod rows;
mod run;
mod schema;
mod settings;
mod source;
mod source_schema;
mod transform;

#[doc(hidden)]
pub use {
    event::{Event, Report, Stop},
    input::{Encoding, InputFormat},
    job::Ingest,
    metrics::Metrics,
    mode::Mode,
    object::Object,
    rows::SourceRows,
    settings::{DeadLetterTable, KafkaOptions, OnChanged, StartAt},
    source::Source,
    transform::{BoundTransform, Transform},
};
