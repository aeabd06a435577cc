//! What the handles of one writer are waiting for.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use calve_core::{Error, ErrorKind};

use crate::{Table, lock};

/// The retries of a table's handle and its clones. It keeps none of their caches alive.
#[derive(Debug, Default)]
pub struct Health {
    retries: AtomicU64,
    outages: Mutex<Vec<Weak<Error>>>,
    /// Until the first commit, a refusal is a mistake in the job's settings and not an outage.
    outlasts_refusals: AtomicBool,
}

/// A failure that an operation is still retrying. Dropping this ends the outage.
pub(crate) type Outage = Arc<Error>;

impl Health {
    /// How many attempts were repeated after a conflict or an outage.
    pub fn retries(&self) -> u64 {
        self.retries.load(Ordering::Relaxed)
    }

    /// The failure of an operation that is still being retried, if there is one.
    pub fn outage(&self) -> Option<Error> {
        lock(&self.outages).iter().find_map(Weak::upgrade).map(|error| Error::clone(&error))
    }

    /// Makes a handle that retries forever also retry a [refusal](Error::is_refusal).
    pub fn outlast_refusals(&self) {
        self.outlasts_refusals.store(true, Ordering::Relaxed);
    }
}

impl Table {
    /// The health of this handle and its clones.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn health(&self) -> &Arc<Health> {
        &self.shared.health
    }

    /// Whether this handle waits for `error` to pass, however long that takes.
    pub(crate) fn outlasts(&self, error: &Error) -> bool {
        self.retries_forever
            && error.kind() == ErrorKind::Io
            && (!error.is_refusal() || self.health().outlasts_refusals.load(Ordering::Relaxed))
    }

    /// Counts a retry. Unless `error` is a conflict, it is logged, and returned as an outage.
    pub(crate) fn note_retry(&self, error: &Error) -> Option<Outage> {
        let health = self.health();
        health.retries.fetch_add(1, Ordering::Relaxed);
        if error.kind() == ErrorKind::Conflict {
            return None;
        }
        match self.name.levels() {
            [] => tracing::warn!("trying again: {error}"),
            _ => tracing::warn!("trying again: table {}: {error}", self.name),
        }
        let outage = Arc::new(error.clone());
        let mut outages = lock(&health.outages);
        outages.retain(|earlier| earlier.strong_count() > 0);
        outages.push(Arc::downgrade(&outage));
        Some(outage)
    }
}
