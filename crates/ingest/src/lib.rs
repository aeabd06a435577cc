//! Load files and streams into Apache Iceberg tables, exactly once.
//!
//! Describe a job with a [`JobSpec`], and run it with a [`Driver`]:
//!
//! ```text
//! Source -> RawBatch -> RecordDecoder -> ChangeBatch -> Transform -> TableSink -> commit
//! ```
//!
//! The driver takes batches in order, commits on a clock, and stores the source's positions in the
//! same snapshot as the rows. After a crash or a lost race, it resumes the source from the table's
//! positions. To load from a system of your own, implement [`Source`].
//!
//! The driver names no async runtime: it takes its clock and its threads from the
//! [`Host`](calve_table::Host) in the context.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use calve_connect::{Connector, NativeHost};
//! use calve_ingest::{CancellationToken, Driver, InputFile, JobSpec, SourceSpec, TableSpec};
//! use calve_table::Context;
//!
//! # async fn load() -> calve_core::Result<()> {
//! let context = Context::new(Arc::new(NativeHost::new()?));
//! let table = Connector::new(None, Default::default(), &context).table("warehouse/db/events")?;
//! let source = SourceSpec::Files(InputFile::expand(&["events/*.csv"])?);
//! let spec = JobSpec::new(source, TableSpec::new(table.catalog, table.name));
//! let report = Driver::new(spec, &context)?.run(&CancellationToken::new()).await?;
//! println!("loaded {} rows", report.rows);
//! # Ok(()) }
//! ```

#![deny(clippy::disallowed_methods)]

mod batch;
mod columns;
mod driver;
mod event;
mod event_time;
mod format;
#[cfg(feature = "kafka")]
mod http;
mod inference;
mod input;
mod job;
mod metrics;
mod routing;
mod rows;
mod sink;
mod source;
mod spec;
mod transform;

pub use async_trait::async_trait;
#[doc(hidden)]
pub use batch::RowMarks;
pub use batch::{Header, LogMessage, MessageBatchBuilder, MessageField, Partition, RawBatch};
pub use calve_decode::{
    BinaryEncoding, ColumnType, DecimalEncoding, DecimalSeparator, Escape, Quote, TimeFormat,
    TimeUnit, TimeZone,
};
pub use driver::Driver;
pub use event::{Event, Report};
pub use metrics::Metrics;
pub use routing::TableTemplate;
#[doc(hidden)]
pub use routing::{job_table_of, reset_routed_tables, routed_complete_through, routed_tables};
pub use rows::SourceRows;
#[doc(hidden)]
pub use sink::publishes_time;
pub use source::files::{InputFile, StoredObject};
pub use source::folder::{FolderFiles, FolderSpec, OnChanged};
#[doc(hidden)]
pub use source::kafka::keys::accept_gaps;
pub use source::kafka::{KafkaSpec, StartAt};
pub use source::replay::{ReplaySpec, ReplayTally};
pub use source::socket::SocketSpec;
pub use source::table::FollowSpec;
pub use source::{Capabilities, Checkpoint, Extent, ReadMark, Source, SourceSender};
pub use spec::{
    CsvOptions, DeadLetterSpec, DebeziumOptions, Encoding, EventTime, FormatSpec, JobSpec, Mode,
    ProtobufSpec, RecordOptions, RegistrySpec, RoutedSpec, SinkSpec, SourceSpec, TableSettings,
    TableSpec, UnknownColumns,
};
pub use tokio_util::sync::CancellationToken;
pub use transform::{BoundTransform, Transform};

/// Locks `mutex`. What a panic leaves behind is only ever a count or a cache.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
