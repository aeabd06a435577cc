//! Corrects future timestamps that a writer with a fast clock has left in a table.
//!
//! Java refuses metadata whose logs go back in time by more than a minute. So a writer has to carry
//! a future time forward, and a Java engine, which uses its own clock, cannot commit at all.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::TableMetadata;
use super::json::read_snapshot;
use crate::{Error, Result};

/// How far the clocks of a table's writers may differ. This is Java's tolerance.
pub const MAX_CLOCK_SKEW_MS: i64 = 60_000;

impl TableMetadata {
    /// Whether the table was last updated so far after `now_ms` that Java cannot commit to it.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn is_dated_after(&self, now_ms: i64) -> bool {
        self.last_updated_ms.saturating_sub(now_ms) > MAX_CLOCK_SKEW_MS
    }

    /// Returns this metadata with every timestamp after `now_ms` moved back to just before
    /// `now_ms`, keeping their order.
    #[cfg_attr(feature = "internal", visibility::make(pub))]
    pub(crate) fn backdated(&self, now_ms: i64) -> Result<Self> {
        let mut next = self.clone();
        let logged = self.snapshot_log.iter().map(|entry| entry.timestamp_ms);
        let logged = logged.chain(self.metadata_log.iter().map(|entry| entry.timestamp_ms));
        let all = logged.chain(self.snapshots().map(|snapshot| snapshot.timestamp_ms()));
        let (future, past): (BTreeSet<i64>, BTreeSet<i64>) =
            all.chain([self.last_updated_ms]).partition(|time| *time > now_ms);
        let future = Vec::from_iter(future);
        let first = (now_ms - future.len() as i64).max(past.last().map_or(0, |last| last + 1));
        let correct =
            |time: i64| future.binary_search(&time).map_or(time, |index| first + index as i64);
        next.last_updated_ms = correct(next.last_updated_ms);
        next.snapshot_log.iter_mut().for_each(|e| e.timestamp_ms = correct(e.timestamp_ms));
        next.metadata_log.iter_mut().for_each(|e| e.timestamp_ms = correct(e.timestamp_ms));
        for stored in next.snapshots.iter_mut().filter(|s| s.value.timestamp_ms() > now_ms) {
            let mut json: Json = serde_json::from_str(stored.json.get()).map_err(Error::corrupt)?;
            json["timestamp-ms"] = correct(stored.value.timestamp_ms()).into();
            stored.json = serde_json::value::to_raw_value(&json).map_err(Error::internal)?.into();
            stored.value = read_snapshot(&stored.json)?.into();
        }
        Ok(next)
    }
}
