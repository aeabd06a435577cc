//! The description of a job: a source, a format and a sink. It never changes during a run.

mod format;
mod routed;
mod sink;
mod source;

use std::sync::Arc;
use std::time::Duration;

pub use format::{
    CsvOptions, DebeziumOptions, Encoding, FormatSpec, ProtobufSpec, RecordOptions, RegistrySpec,
    UnknownColumns,
};
pub use routed::{RoutedSpec, TableSettings};
pub use sink::{DeadLetterSpec, Mode, SinkSpec, TableSpec};
pub use source::SourceSpec;

use crate::Transform;

/// What a job reads, how it decodes the records, and where it writes them.
///
/// A job is a *stream* if its source is not [bounded](crate::Extent::Bounded), or if it has
/// [`commit_every`](Self::commit_every). Any other job is one commit: if it fails or is stopped, it
/// changes nothing and creates no table.
#[derive(Clone)]
#[non_exhaustive]
pub struct JobSpec {
    /// What to read.
    pub source: SourceSpec,
    /// The format of the source's bytes.
    pub format: FormatSpec,
    /// How records of any format become rows.
    pub records: RecordOptions,
    /// What reshapes the rows on their way to the sink.
    pub transform: Option<Arc<dyn Transform>>,
    /// Where the rows go.
    pub sink: SinkSpec,
    /// The name under which the table keeps the source's positions. A source that
    /// [can replay](crate::Capabilities::can_replay) needs one, unless it has a default.
    pub name: Option<String>,
    /// How often to commit while there are rows. For a stream the default is 5 seconds.
    pub commit_every: Option<Duration>,
    /// The column that the job's complete time follows. By default it follows the clock.
    pub event_time: Option<EventTime>,
    /// Whether the records of several source tables, or of several routing values, may meet in one
    /// table.
    pub merge_sources: bool,
}

/// A column that holds the time at which each record's event happened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EventTime {
    /// The name of a timestamp or date column of the source.
    pub column: String,
    /// How far a row's time may be behind the newest time in its partition.
    pub lateness: Duration,
}

impl EventTime {
    /// Follows `column`, and allows no lateness.
    pub fn new(column: impl Into<String>) -> Self {
        Self { column: column.into(), lateness: Duration::ZERO }
    }
}

impl JobSpec {
    /// A job that loads `source` into `sink`, with every default.
    pub fn new(source: SourceSpec, sink: impl Into<SinkSpec>) -> Self {
        Self {
            source,
            format: FormatSpec::default(),
            records: RecordOptions::default(),
            transform: None,
            sink: sink.into(),
            name: None,
            commit_every: None,
            event_time: None,
            merge_sources: false,
        }
    }
}
