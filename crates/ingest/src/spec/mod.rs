//! The description of a job: a source, a format and a sink. It never changes during a run.

mod format;
mod sink;
mod source;

use std::sync::Arc;
use std::time::Duration;

pub use format::{
    CsvOptions, DebeziumOptions, Encoding, FormatSpec, RecordOptions, RegistrySpec, UnknownColumns,
};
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
        }
    }
}
