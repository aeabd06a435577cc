//! Tells whether compaction may have removed a tombstone that an upsert has yet to read.
//!
//! A compacted topic keeps each tombstone for at least `delete.retention.ms`. Kafka does not say what an
//! empty offset once held, so one that may be older than that counts as a lost delete.

use std::collections::{BTreeMap, BTreeSet};

use calve_core::Result;

use super::cluster::Cluster;
use super::topic_configs::{TopicConfig, topic_configs};

/// For how many milliseconds each compacted one of `topics` keeps its tombstones. A topic whose settings
/// the broker does not give is left out, and named in a warning unless it is among `warned`.
pub(super) fn retentions(
    cluster: &Cluster<'_>,
    topics: &[&str],
    warned: &mut BTreeSet<String>,
) -> Result<BTreeMap<String, i64>> {
    if topics.is_empty() {
        return Ok(BTreeMap::new());
    }
    let client = cluster.client_for_advice()?;
    let configs = topic_configs(cluster.admin(&client), topics);
    let unknown = topics.iter().copied().filter(|topic| !configs.contains_key(*topic));
    let unknown = Vec::from_iter(unknown.filter(|topic| warned.insert((*topic).to_owned())));
    if !unknown.is_empty() {
        tracing::warn!(
            "Kafka did not give the settings of {}, so tombstones that compaction has removed go unnoticed; the job needs the right DescribeConfigs",
            unknown.join(", ")
        );
    }
    let retention = |config: &TopicConfig| {
        config.get("cleanup.policy").filter(|policy| policy.contains("compact"))?;
        config.get("delete.retention.ms")?.parse().ok()
    };
    Ok(configs
        .into_iter()
        .filter_map(|(topic, config)| Some((topic, retention(&config)?)))
        .collect())
}

/// A running job learns only every few seconds that it has caught up, so a shorter lag means nothing.
const MIN_RUNNING_LAG_MS: i64 = 10_000;

/// The records of a compacted partition that the job has yet to read.
pub(super) struct Backlog {
    pub retention_ms: i64,
    /// The records before this offset came while the job was stopped.
    stopped_until: i64,
    resumed_at_ms: i64,
    /// The tombstones that the table lacks were written after this time.
    since_ms: i64,
}

impl Backlog {
    /// The backlog of a job that resumes at `now_ms`, when the partition ends at `end`. A job that has
    /// read none of the partition has no `caught_up_ms`, and needs no earlier tombstone.
    pub fn new(retention_ms: i64, caught_up_ms: Option<i64>, end: i64, now_ms: i64) -> Self {
        let (stopped_until, since_ms) = caught_up_ms.map_or((0, now_ms), |time_ms| (end, time_ms));
        Self { retention_ms, stopped_until, resumed_at_ms: now_ms, since_ms }
    }

    /// Whether a tombstone at offset `next` may be gone by `now_ms`.
    pub fn has_expired(&self, next: i64, now_ms: i64) -> bool {
        if next < self.stopped_until {
            return now_ms.saturating_sub(self.since_ms) > self.retention_ms;
        }
        let lag_ms = now_ms.saturating_sub(self.since_ms.max(self.resumed_at_ms));
        lag_ms > self.retention_ms.max(MIN_RUNNING_LAG_MS)
    }

    /// Notes that all that is unread was written after `time_ms`.
    pub fn pass(&mut self, time_ms: Option<i64>, now_ms: i64) {
        if let Some(time_ms) = time_ms.filter(|time_ms| *time_ms <= now_ms) {
            self.since_ms = self.since_ms.max(time_ms);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Backlog;

    const HOUR: i64 = 3_600_000;

    #[test]
    fn a_stop_counts_only_for_the_records_that_came_during_it() {
        let backlog = Backlog::new(HOUR, Some(0), 100, 2 * HOUR);
        assert!(backlog.has_expired(99, 2 * HOUR));
        assert!(!backlog.has_expired(100, 3 * HOUR));
        assert!(backlog.has_expired(100, 3 * HOUR + 1));
    }

    #[test]
    fn a_first_load_has_as_long_as_tombstones_last() {
        let backlog = Backlog::new(HOUR, None, 100, 5 * HOUR);
        assert!(!backlog.has_expired(50, 6 * HOUR));
        assert!(backlog.has_expired(50, 6 * HOUR + 1));
    }

    #[test]
    fn progress_renews_the_time_unless_it_is_dated_in_the_future() {
        let mut backlog = Backlog::new(HOUR, None, 0, 0);
        backlog.pass(Some(HOUR), HOUR);
        backlog.pass(Some(9 * HOUR), HOUR);
        assert!(!backlog.has_expired(7, 2 * HOUR));
        assert!(backlog.has_expired(7, 2 * HOUR + 1));
    }
}
