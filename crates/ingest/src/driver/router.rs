//! Chooses the sink for each batch.

use std::sync::Arc;

use tokio::sync::watch;

use crate::RawBatch;
use crate::sink::{Plan, TableSink};

/// The index of a sink among the driver's sinks.
pub(super) type SinkIndex = usize;

/// The sink whose positions the source resumes from, and which keeps the ledger.
pub(super) const PRIMARY_SINK: SinkIndex = 0;

pub(super) struct Router {
    plans: Vec<watch::Receiver<Arc<Plan>>>,
}

impl Router {
    pub fn new(sinks: &[TableSink<'_>]) -> Self {
        Self { plans: sinks.iter().map(TableSink::plan).collect() }
    }

    /// The sink that `batch` goes to. A [`SinkSpec`](crate::SinkSpec) names only one table.
    pub fn route(&self, _batch: &RawBatch) -> SinkIndex {
        PRIMARY_SINK
    }

    /// The newest plan of a sink.
    pub fn plan(&self, sink: SinkIndex) -> Arc<Plan> {
        self.plans[sink].borrow().clone()
    }
}
