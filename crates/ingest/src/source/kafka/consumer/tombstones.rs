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

/// The records of a compacted partition that came while the job was not reading it.
pub(super) struct Backlog {
    pub end: i64,
    pub retention_ms: i64,
    /// The tombstones that the table lacks were written after this time.
    pub since_ms: i64,
}

impl Backlog {
    /// Whether a tombstone that the table lacks may be gone by `now_ms`.
    pub fn has_expired(&self, now_ms: i64) -> bool {
        now_ms.saturating_sub(self.since_ms) > self.retention_ms
    }

    /// Passes a record that has the time `timestamp_ms`. All that follows it was written later.
    pub fn pass(&mut self, timestamp_ms: Option<i64>, now_ms: i64) {
        if let Some(time_ms) = timestamp_ms.filter(|time_ms| *time_ms <= now_ms) {
            self.since_ms = self.since_ms.max(time_ms);
        }
    }
}
