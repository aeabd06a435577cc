//! What a source says of itself: whether it answers, and how far behind the job is.

use std::sync::Mutex;
use std::time::Duration;

use calve_table::Context;
use prometheus_client::metrics::counter::Counter;

use crate::lock;

/// A lag that was measured longer ago than this is no longer known.
const MAX_LAG_AGE: Duration = Duration::from_secs(15);

pub(crate) struct SourceMetrics {
    context: Context,
    /// The retries of the source. Each table counts its own.
    pub retries: Counter,
    outage: Mutex<Option<String>>,
    /// The lag, and when it was measured.
    lag: Mutex<Option<(Lag, Duration)>>,
}

#[derive(Clone, Copy)]
pub(super) struct Lag {
    pub unread: u64,
    pub uncommitted: u64,
}

impl SourceMetrics {
    pub(super) fn new(context: &Context) -> Self {
        let context = context.clone();
        Self {
            context,
            retries: Counter::default(),
            outage: Mutex::default(),
            lag: Mutex::default(),
        }
    }

    /// Says why the source cannot be reached, or that it can.
    pub fn set_outage(&self, cause: Option<String>) {
        if cause.is_some() {
            *lock(&self.lag) = None;
        }
        *lock(&self.outage) = cause;
    }

    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    pub fn set_lag(&self, unread: u64, uncommitted: u64) {
        *lock(&self.lag) = Some((Lag { unread, uncommitted }, self.context.host().monotonic()));
    }

    pub(super) fn outage(&self) -> Option<String> {
        lock(&self.outage).clone()
    }

    pub(super) fn lag(&self) -> Option<Lag> {
        let (lag, at) = (*lock(&self.lag))?;
        (self.context.host().monotonic() <= at + MAX_LAG_AGE).then_some(lag)
    }
}
