//! Runs a job. The driver owns the order of batches, the commit clock, backpressure, and resuming
//! after a fence. It knows no source and no format by name.

pub(crate) mod clock;
mod feed;
pub(crate) mod pass;
mod source_schema;
pub(crate) mod startup;
pub(crate) mod tables;

use std::sync::Arc;

use calve_core::{Error, ErrorKind, Result};
use calve_table::Context;
use tokio_util::sync::CancellationToken;

use crate::input::Input;
use crate::job::{self, Job, Listener};
use crate::{Event, Extent, JobSpec, Metrics, Report, SinkSpec};

/// A job that has been checked, and is ready to run.
pub struct Driver {
    spec: JobSpec,
    input: Arc<Input>,
    listener: Arc<Listener>,
}

impl Driver {
    /// Checks `spec`. An option that does not apply is an error, so none is silently ignored.
    pub fn new(spec: JobSpec, context: &Context) -> Result<Self> {
        let input = Arc::new(job::check(&spec, context)?);
        Ok(Self { spec, input, listener: Arc::new(|_| {}) })
    }

    /// Calls `listener` with each [`Event`]. It must not block.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    /// Whether the job commits on a clock, and not only at its end.
    pub fn is_stream(&self) -> bool {
        self.input.is_stream()
    }

    /// The job's metrics, which any thread may read during the run.
    pub fn metrics(&self) -> Arc<Metrics> {
        self.input.metrics.clone()
    }

    /// Runs the job to the end of its source, or until `stop` is cancelled. A stream that is stopped
    /// commits what it has read. A bounded load that is stopped commits nothing, and fails.
    ///
    /// Dropping the future is like a crash: the table stays as its last commit left it.
    pub async fn run(self, stop: &CancellationToken) -> Result<Report> {
        let Self { spec, input, listener } = self;
        input.metrics.set_commit_interval(input.commit_interval);
        let metrics = input.metrics.table(&spec.sink.table().label());
        let (stop_clone, event_times) = (stop.clone(), Default::default());
        let job = Job { spec, input, stop: stop_clone, listener, metrics, event_times, lane: None };
        let report = match &job.spec.sink {
            SinkSpec::Table(_) => Box::pin(startup::run(&job)).await?,
            SinkSpec::Routed(routed) => Box::pin(crate::routing::run(&job, routed)).await?,
        };
        if job.input.capabilities.extent == Extent::UntilEnd && stop.is_cancelled() {
            return Err(Error::new(
                ErrorKind::Interrupted,
                "the job was interrupted before the end",
            ));
        }
        Ok(report)
    }
}
